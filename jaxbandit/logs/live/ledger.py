"""What a live store records. Events are the record, and the agent's state is only a shortcut."""

import enum
import json
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.core.settings import LARGEST_WHOLE
from jaxbandit.logs.feedback import FLOAT, Stream, event_type, packed_row
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.live.store import Store
from jaxbandit.logs.times import MISSING

MOST_ID = 10**15  # a spreadsheet keeps 15 digits
_ROWS_AT_ONCE = 65_536
_TAG = "coalesce((SELECT tag FROM tags WHERE first <= d.id ORDER BY first DESC LIMIT 1), 0)"
_ID = f"d.id + {LARGEST_WHOLE} * {_TAG}"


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
    """Every method runs inside a transaction.

    A decision's id is its number and a tag. Each opening draws a new tag, so the ids that a lost or
    copied store gave out name no other decision.
    """

    _own_tag: tuple[int, int] = (-1, -1)  # its first decision, and itself

    def begin(self, settings: dict[str, Any], agent: bytes) -> None:
        self.lay_out()
        self.sql.execute("INSERT INTO settings VALUES (?, ?)", (json.dumps(settings), agent))

    def settings(self) -> tuple[dict[str, Any], bytes]:
        text, agent = self.sql.execute("SELECT json, agent FROM settings").fetchone()
        settings = json.loads(text)
        if self.version == 1:  # whose default was 0
            settings["lag"] = settings["lag"] or None
        return settings, agent

    def set_settings(self, settings: dict[str, Any]) -> None:
        self.sql.execute("UPDATE settings SET json = ?", (json.dumps(settings),))

    def set_agent(self, agent: bytes) -> None:
        self.sql.execute("UPDATE settings SET agent = ?", (agent,))

    def arms(self) -> list[Arm]:
        return [Arm(*row) for row in self.sql.execute("SELECT * FROM arms ORDER BY id")]

    def put_arms(self, arms: Iterable[Arm]) -> None:
        self.sql.executemany("REPLACE INTO arms VALUES (?, ?, ?, ?, ?)", arms)

    def count(self) -> int:
        """The decisions so far, and so the next number."""
        return self.sql.execute("SELECT coalesce(max(id) + 1, 0) FROM decisions").fetchone()[0]

    def time_of(self, number: int) -> int | None:
        row = self.one("SELECT time FROM decisions WHERE id = ?", number)
        return None if row is None else row[0]

    def latest_time(self) -> int | None:
        return (self.one("SELECT time FROM decisions ORDER BY id DESC LIMIT 1") or [None])[0]

    def first_after(self, time: int) -> int:
        """The number of the first decision that is later."""
        return bisect_right(range(self.count()), time, key=lambda n: self.time_of(n) or 0)

    def restamp(self, first: int, time: int) -> None:
        """Give the decisions from `first` on another time, and undo what was learned since."""
        kept = "INSERT OR IGNORE INTO stamps SELECT id, time FROM decisions WHERE id >= ?"
        self.sql.execute(kept, (first,))
        self.sql.execute(
            """UPDATE conversions
            SET time = time - max((SELECT d.time FROM decisions d WHERE d.id = decision) - ?, 0)
            WHERE decision >= ?""",
            (time, first),
        )
        self.sql.execute("UPDATE decisions SET time = ? WHERE id >= ?", (time, first))
        self.sql.execute("DELETE FROM rounds WHERE decisions >= ?", (first,))
        last = (self.round().number,)
        self.sql.execute("UPDATE conversions SET round = NULL WHERE round > ?", last)
        self.set_fact("undone", (self.fact("undone") or 0) + 1)
        self.set_fact("heard", None)

    def keep_stamps(self, numbers: np.ndarray, stamps: np.ndarray) -> None:
        pairs = zip(numbers.tolist(), stamps.tolist(), strict=True)
        self.sql.executemany("INSERT INTO stamps VALUES (?, ?)", pairs)

    def restamped(self) -> int:
        return self.sql.execute("SELECT count(*) FROM stamps").fetchone()[0]

    def fact(self, name: str) -> int | None:
        return (self.one("SELECT value FROM facts WHERE name = ?", name) or [None])[0]

    def set_fact(self, name: str, value: int | None) -> None:
        self.sql.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def next_ids(self, count: int) -> np.ndarray:
        """For decisions that are about to be added."""
        if not self.one("SELECT 1 FROM tags WHERE first = ? AND tag = ?", *self._own_tag):
            self._own_tag = self.count(), new_tag()
            self.sql.execute("REPLACE INTO tags VALUES (?, ?)", self._own_tag)
        [tag] = self.sql.execute("SELECT tag FROM tags ORDER BY first DESC LIMIT 1").fetchone()
        return tag * LARGEST_WHOLE + self.count() + np.arange(count)

    def adopt_ids(self, ids: np.ndarray) -> None:
        """Another store's, for the same decisions."""
        tags = ids // LARGEST_WHOLE
        firsts = np.flatnonzero(np.diff(tags, prepend=-1))
        pairs = zip(firsts.tolist(), tags[firsts].tolist(), strict=True)
        self.sql.executemany("REPLACE INTO tags VALUES (?, ?)", pairs)

    def add_requests(self, names: Iterable[str], ids: np.ndarray) -> None:
        pairs = zip(names, (ids % LARGEST_WHOLE).tolist(), strict=True)
        self.sql.executemany("INSERT INTO requests VALUES (?, ?)", pairs)

    def answers(self, names: Iterable[str]) -> list[tuple[int, int, float]]:
        """For each of the caller's own ids, the decision's id, arm and propensity, or -1."""
        query = f"""SELECT {_ID}, d.arm, d.propensity
            FROM requests r JOIN decisions d ON d.id = r.decision WHERE r.id = ?"""
        return [self.one(query, name) or (-1, -1, -1) for name in names]

    def requests(self) -> dict[int, str]:
        return dict(self.sql.execute("SELECT decision, id FROM requests"))

    def text_features(self) -> dict[str, int]:
        """The number of values that each has had."""
        return dict(self.sql.execute("SELECT * FROM text_features"))

    def texts(self, feature: str) -> list[str]:
        query = "SELECT value FROM texts WHERE feature = ? ORDER BY number"
        return [text for [text] in self.sql.execute(query, (feature,))]

    def numbers_of(self, feature: str, texts: Sequence[str]) -> list[int]:
        """A new text takes the next number."""
        size, numbers = self.text_features().get(feature, 0), []
        for text in texts:
            query = "SELECT number FROM texts WHERE feature = ? AND value = ?"
            if (found := self.one(query, feature, text)) is None:
                found, size = (size,), size + 1
                self.sql.execute("INSERT INTO texts VALUES (?, ?, ?)", (feature, text, *found))
                self.sql.execute("REPLACE INTO text_features VALUES (?, ?)", (feature, size))
            numbers.append(found[0])
        return numbers

    def add_decisions(
        self, times: np.ndarray, arms: np.ndarray, propensities: np.ndarray, rows: np.ndarray
    ) -> None:
        ids, rows = self.count() + np.arange(len(times)), np.ascontiguousarray(rows, FLOAT)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            numbers = (column[part].tolist() for column in (ids, times, arms, propensities))
            features = map(bytearray, rows[part]) if rows.size else repeat(bytearray())
            self.sql.executemany(
                "INSERT INTO decisions VALUES (?, ?, ?, ?, ?)",
                zip(*numbers, features, strict=False),
            )

    def add_conversions(
        self, ids: np.ndarray, times: np.ndarray, values: np.ndarray, rules: Rules, stamped: bool
    ) -> list[Outcome]:
        """Of several for one decision the earliest counts, whatever their order here.

        One that was not `stamped` has the system's time, which may be behind its decision's.
        """
        outcomes = [Outcome.UNKNOWN] * len(ids)
        order = np.lexsort((times, ids))
        columns = (column.tolist() for column in (order, ids[order], times[order], values[order]))
        for place, id, time, value in zip(*columns, strict=True):
            outcomes[place] = self._add_conversion(id, time, value, rules, stamped)
        for outcome in set(outcomes) - {Outcome.ACCEPTED}:
            self.set_fact(outcome, (self.fact(outcome) or 0) + outcomes.count(outcome))
        if (heard := self.fact("heard")) is not None:
            accepted = np.array([outcome is Outcome.ACCEPTED for outcome in outcomes], bool)
            behind = np.maximum(heard - times[accepted], 0)[:, None].tolist()
            self.sql.executemany("INSERT INTO reports VALUES (NULL, ?)", behind)
        return outcomes

    def _add_conversion(
        self, id: int, time: int, value: float, rules: Rules, stamped: bool
    ) -> Outcome:
        tag, number = divmod(id, LARGEST_WHOLE)
        found = self.one(f"SELECT time, {_TAG} FROM decisions d WHERE id = ?", number)
        if found is None or found[1] != tag:
            return Outcome.UNKNOWN
        if time < (decided := found[0]):
            [stamp] = self.one("SELECT time FROM stamps WHERE decision = ?", number) or [decided]
            if stamped and not rules.could_follow(time, min(stamp, decided)):
                return Outcome.BEFORE_ITS_DECISION
            time = decided + max(time - stamp, 0) * (stamp < decided)
        if self.one("SELECT 1 FROM conversions WHERE decision = ?", number):
            return Outcome.DUPLICATE
        if rules.window is not None and time - decided > rules.window:
            self.sql.execute("INSERT OR IGNORE INTO late VALUES (?, ?)", (number, time))
            return Outcome.LATE
        self.sql.execute("INSERT INTO conversions VALUES (?, ?, ?, NULL)", (number, time, value))
        return Outcome.ACCEPTED

    def outcomes(self) -> dict[str, int]:
        [accepted] = self.sql.execute("SELECT count(*) FROM conversions").fetchone()
        return {str(name): self.fact(name) or 0 for name in Outcome} | {"accepted": accepted}

    def latest_conversions(self, now: int, count: int) -> list[int]:
        """The times of those that came last and are not in the future, the latest first."""
        waiting = "round IS NULL AND time <= ?1 ORDER BY time DESC"
        learned = "round > 0 AND time <= ?1 ORDER BY round DESC, time DESC"
        query = "SELECT time FROM conversions INDEXED BY conversions_by_round WHERE {} LIMIT ?2"
        parts = (self.sql.execute(query.format(part), (now, count)) for part in (waiting, learned))
        return sorted((time for part in parts for [time] in part), reverse=True)[:count]

    def reports(self) -> int:
        return self.sql.execute("SELECT coalesce(max(number), 0) FROM reports").fetchone()[0]

    def reported_behind(self, numbers: np.ndarray) -> np.ndarray:
        """How long each of these reports was from before the latest that the agent had met."""
        query = "SELECT behind FROM reports WHERE number = ?"
        return np.array([self.one(query, number) for number in numbers.tolist()])

    def has_many_between(self, after: Round, until: Round, many: int) -> bool:
        """Whether there are more than `many` decisions or conversions."""
        query = "SELECT 1 FROM conversions WHERE round > ? AND round <= ? LIMIT 1 OFFSET ?"
        played = until.decisions - after.decisions
        return played > many or bool(self.one(query, after.number, until.number, many))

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
            f"""SELECT {_ID}, d.time, d.arm, d.propensity, coalesce(c.time, :none), c.value,
                coalesce(l.time, :none), d.features
            FROM decisions d LEFT JOIN conversions c ON c.decision = d.id
            LEFT JOIN late l ON l.decision = d.id ORDER BY d.id""",
            {"none": MISSING},
        )
        names = ["id", "start", "arm", "propensity", "converted", "value", "late", "features"]
        formats = ["i8", "i8", "i4", "f8", "i8", "f8", "i8", packed_row(dim)]
        return np.fromiter(rows, list(zip(names, formats, strict=True)), self.count())


def new_tag() -> int:
    """Not 0, which the decisions of format 1 have."""
    return 1 + secrets.randbelow(MOST_ID // LARGEST_WHOLE - 1)
