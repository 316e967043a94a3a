"""The tables of a live store. Events are the record, and the agent's state is only a shortcut."""

import enum
import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.logs.feedback import FLOAT, Stream, event_type, packed_row
from jaxbandit.logs.live.store import Store
from jaxbandit.logs.times import MISSING

# Times are millionths, as in `logs/times.py`. Features are little-endian float32.
SCHEMA = """
CREATE TABLE settings (json TEXT NOT NULL, agent BLOB NOT NULL);
CREATE TABLE arms (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, slot INTEGER NOT NULL, features BLOB NOT NULL,
    retired INTEGER NOT NULL);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time INTEGER NOT NULL, arm INTEGER NOT NULL, propensity REAL,
    features BLOB NOT NULL);
CREATE TABLE conversions (
    decision INTEGER PRIMARY KEY, time INTEGER NOT NULL, value REAL NOT NULL, round INTEGER);
CREATE INDEX conversions_by_round ON conversions (round, time);
CREATE TABLE late (decision INTEGER PRIMARY KEY, time INTEGER NOT NULL);
CREATE TABLE rounds (
    number INTEGER PRIMARY KEY, decisions INTEGER NOT NULL, clock INTEGER NOT NULL);
CREATE TABLE snapshot (round INTEGER NOT NULL, maker TEXT NOT NULL, state BLOB NOT NULL)
"""
_ROWS_AT_ONCE = 65_536


class Outcome(enum.StrEnum):
    """What became of a reported conversion. Each is equal to its text."""

    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    LATE = "late"
    UNKNOWN = "unknown"
    BEFORE_ITS_DECISION = "before-its-decision"


class Arm(NamedTuple):
    id: int
    name: str
    slot: int
    features: bytes
    retired: bool


class Round(NamedTuple):
    """A moment at which the agent learned. It had then seen this many decisions in all."""

    number: int = 0
    decisions: int = 0
    clock: int = 0


class Ledger(Store):
    """Every method runs inside a transaction."""

    def begin(self, settings: dict[str, Any], agent: bytes) -> None:
        self.lay_out(SCHEMA)
        self.sql.execute("INSERT INTO settings VALUES (?, ?)", (json.dumps(settings), agent))

    def settings(self) -> tuple[dict[str, Any], bytes]:
        text, agent = self.sql.execute("SELECT json, agent FROM settings").fetchone()
        return json.loads(text), agent

    def set_agent(self, agent: bytes) -> None:
        self.sql.execute("UPDATE settings SET agent = ?", (agent,))

    def arms(self) -> list[Arm]:
        return [Arm(*row) for row in self.sql.execute("SELECT * FROM arms ORDER BY id")]

    def put_arms(self, arms: Iterable[Arm]) -> None:
        self.sql.executemany("REPLACE INTO arms VALUES (?, ?, ?, ?, ?)", arms)

    def count(self) -> int:
        """The decisions so far, and so the next id."""
        return self.sql.execute("SELECT coalesce(max(id) + 1, 0) FROM decisions").fetchone()[0]

    def time_of(self, id: int) -> int | None:
        row = self.one("SELECT time FROM decisions WHERE id = ?", id)
        return None if row is None else row[0]

    def add_decisions(
        self, times: np.ndarray, arms: np.ndarray, propensities: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Gives their ids."""
        ids, rows = self.count() + np.arange(len(times)), np.ascontiguousarray(rows, FLOAT)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            numbers = (column[part].tolist() for column in (ids, times, arms, propensities))
            features = map(bytearray, rows[part]) if rows.size else repeat(bytearray())
            self.sql.executemany(
                "INSERT INTO decisions VALUES (?, ?, ?, ?, ?)",
                zip(*numbers, features, strict=False),
            )
        return ids

    def add_conversions(
        self, ids: np.ndarray, times: np.ndarray, values: np.ndarray, window: int | None
    ) -> list[Outcome]:
        """Of several for one decision the earliest counts, whatever their order here."""
        outcomes = [Outcome.UNKNOWN] * len(ids)
        order = np.lexsort((times, ids))
        columns = (column.tolist() for column in (order, ids[order], times[order], values[order]))
        for place, id, time, value in zip(*columns, strict=True):
            outcomes[place] = self._add_conversion(id, time, value, window)
        return outcomes

    def _add_conversion(self, id: int, time: int, value: float, window: int | None) -> Outcome:
        decided = self.time_of(id)
        if decided is None:
            return Outcome.UNKNOWN
        if time < decided:
            return Outcome.BEFORE_ITS_DECISION
        if self.one("SELECT 1 FROM conversions WHERE decision = ?", id):
            return Outcome.DUPLICATE
        if window is not None and time - decided > window:
            self.sql.execute("INSERT OR IGNORE INTO late VALUES (?, ?)", (id, time))
            return Outcome.LATE
        self.sql.execute("INSERT INTO conversions VALUES (?, ?, ?, NULL)", (id, time, value))
        return Outcome.ACCEPTED

    def has_news(self, now: int) -> bool:
        """Whether a conversion is waiting for a round. One dated after `now` is not due yet."""
        return bool(self.one("SELECT 1 FROM conversions WHERE round IS NULL AND time <= ?", now))

    def add_round(self, round: Round, now: int) -> None:
        self.sql.execute("INSERT INTO rounds VALUES (?, ?, ?)", round)
        self.sql.execute(
            "UPDATE conversions SET round = ? WHERE round IS NULL AND time <= ?",
            (round.number, now),
        )

    def round(self, number: int | None = None) -> Round:
        """By default the latest."""
        if number is None:
            return Round(*self.one("SELECT * FROM rounds ORDER BY number DESC LIMIT 1") or ())
        return Round(*self.one("SELECT * FROM rounds WHERE number = ?", number) or ())

    @contextmanager
    def events(self, after: Round, until: Round, dim: int) -> Iterator[tuple[Stream, Stream]]:
        """The decisions and the conversions between two rounds."""
        played = self.sql.execute(
            """SELECT time, time, id, arm, features, 0
            FROM decisions WHERE id >= ? AND id < ? ORDER BY id""",
            (after.decisions, until.decisions),
        )
        arrived = self.sql.execute(
            """SELECT c.time, d.time, d.id, d.arm, d.features, c.value
            FROM conversions c CROSS JOIN decisions d ON d.id = c.decision
            WHERE c.round > ? AND c.round <= ? ORDER BY c.time, c.decision""",
            (after.number, until.number),
        )

        def stream(rows: Iterator[tuple]) -> Stream:
            return lambda count: np.fromiter(islice(rows, count), event_type(dim))

        # A query that is left half read would pin this connection to the past.
        with closing(played), closing(arrived):
            yield stream(played), stream(arrived)

    def snapshot(self, maker: str, after: int) -> tuple[int, bytes] | None:
        """The round and the state, if it is by this maker and from after that round."""
        query = "SELECT round, state FROM snapshot WHERE round > ? AND maker = ?"
        return self.one(query, after, maker)

    def set_snapshot(self, round: int, maker: str, state: bytes) -> None:
        self.sql.execute("DELETE FROM snapshot")
        self.sql.execute("INSERT INTO snapshot VALUES (?, ?, ?)", (round, maker, state))

    def table(self, dim: int) -> np.ndarray:
        """Every decision and what has come of it, as a structured array."""
        rows = self.sql.execute(
            """SELECT d.time, d.arm, d.propensity, coalesce(c.time, :none), c.value,
                coalesce(l.time, :none), d.features
            FROM decisions d LEFT JOIN conversions c ON c.decision = d.id
            LEFT JOIN late l ON l.decision = d.id ORDER BY d.id""",
            {"none": MISSING},
        )
        names = ["start", "arm", "propensity", "converted", "value", "late", "features"]
        formats = ["i8", "i4", "f8", "i8", "f8", "i8", packed_row(dim)]
        return np.fromiter(rows, list(zip(names, formats, strict=True)), self.count())
