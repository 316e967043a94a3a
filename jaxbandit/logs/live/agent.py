"""Any agent, run for real: decisions by request, conversions by id, and nothing lost."""

import dataclasses
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxbandit import agents
from jaxbandit.core.protocols import Agent
from jaxbandit.core.settings import LARGEST_WHOLE, RunError, SettingError
from jaxbandit.logs.live import categories, frames, inputs
from jaxbandit.logs.live.arms import Roster, read_arms
from jaxbandit.logs.live.beliefs import LiveBeliefs
from jaxbandit.logs.live.deciding import Decider
from jaxbandit.logs.live.learner import check_room
from jaxbandit.logs.live.ledger import Ledger, Outcome
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.live.schema import VERSION
from jaxbandit.logs.live.status import Status
from jaxbandit.logs.reading.reader import default_columns
from jaxbandit.logs.saving.archive import from_bytes, to_bytes
from jaxbandit.logs.saving.outline import Foreign
from jaxbandit.logs.times import MILLION, lacks_a_zone
from jaxbandit.simulation import contract
from jaxbandit.simulation.fingerprint import fingerprint

_WIDEST_ZONE = 14 * 3600 * MILLION
_SOME = 0.1  # of a call's conversions


class Choice(NamedTuple):
    """The answer to one request."""

    id: int
    arm: str
    propensity: float


class Live:
    """An agent whose events are kept in a SQLite file. A call that returns is on disk.

    It opens the store at `path`, or makes one with these `arms`: names, or a mapping from names to
    features. A store keeps its settings, so the path alone reopens it. Only the agent can change,
    and a new one learns from every event so far. It is ConversionTS unless one is given.

    `features` names the numbers and texts that describe a request. Conversions later than `window`
    do not count. The agent's time moves in steps of `tick`, and waits for conversions that are
    reported late: by `lag` if that is given, and otherwise by as long as the reports show. It works
    on `batch` requests at once. `rewards` is as in `Spec`.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        arms: Iterable[str] | Mapping[str, Any] | None = None,
        *,
        agent: Agent | None = None,
        features: Sequence[str] | None = None,
        window: Any = None,
        tick: Any = None,
        lag: Any = None,
        rewards: str | None = None,
        batch: int | None = None,
        seed: int | None = None,
    ) -> None:
        durations = {"window": window, "tick": tick, "lag": lag}
        given = Rules.read(features=features, rewards=rewards, batch=batch, seed=seed, **durations)
        named = {} if arms is None else read_arms(arms)
        if agent is not None:
            contract.check_player(agent, "agent", "select")
        self._ledger = Ledger(path, create=bool(named))
        self._revision: object = None  # of the file, when the arms were last read
        self._learning = threading.RLock()  # threads that only report conversions never wait on it
        try:
            with self._ledger.transaction(write=True):
                if self._ledger.is_blank:
                    self._create(named, agent, given)
                self._open(named, agent, given)
        except BaseException:
            self.close()
            raise

    def decide(
        self,
        requests: Any = None,
        *,
        time: Any = None,
        among: Any = None,
        arm_features: Any = None,
        request_id: Any = None,
    ) -> Any:
        """Choose arms, at `time` or now.

        One request is None or its features, and gets a `Choice`. A batch is a count, a data frame
        or a matrix, and gets a frame with the same fields. `among` names the arms on offer, or maps
        names to a flag for each request. `arm_features` maps names to features for this call. A
        request whose `request_id` has been seen gets its first answer again.
        """
        rules, table = self._rules, inputs.by_name(requests, self._rules.features)
        given = None if time is None else rules.times("time", time)
        names = None if request_id is None else inputs.read_request_ids(request_id)
        with self._learning:
            while True:
                with self._transaction(write=True, learns=True):
                    numbers = categories.numbered(self._ledger, rules.features, table)
                    rows = inputs.read_requests(numbers, rules.features)
                    context = self._roster.context(np.atleast_2d(rows), among, arm_features)
                    if answers := self._decider.answer(self._roster, context, given, names):
                        ids, arms, propensities = answers
                        chosen = self._roster.names[arms]
                        break
                self._decider.catch_up_aside(context)
        if rows.ndim == 1:
            return Choice(int(ids[0]), chosen[0], float(propensities[0]))
        index = requests.index if isinstance(requests, pd.DataFrame) else None
        columns = {"id": ids, "arm": chosen, "propensity": propensities.astype(float)}
        return pd.DataFrame(columns, index)

    def convert(
        self, id: Any = None, time: Any = None, *, value: Any = None, request_id: Any = None
    ) -> Any:
        """Report that a decision converted, at `time` or now, and get the `Outcome`.

        Name it by its `id`, or by its `request_id`. Many take one time or one each, and get a
        series of outcomes.
        """
        if id is not None and request_id is not None:
            raise SettingError("give id or request_id, not both")
        rules, ledger = self._rules, self._ledger
        names = None if request_id is None else inputs.read_request_ids(request_id)
        ids = inputs.read_ids(id) if names is None else np.zeros(len(names), np.int64)
        values = inputs.for_each("value", inputs.read_values(value, rules.rewards), len(ids))
        given = np.array([rules.now()]) if time is None else rules.times("time", time)
        times = inputs.for_each("time", given, len(ids))
        with self._transaction(write=True):
            if names is not None:
                id, ids[:] = request_id, [answer[0] for answer in ledger.answers(names)]
            if time is not None and (first := ledger.time_of(0)) is not None:
                rules.check_span("time", times, first)
            outcomes = ledger.add_conversions(ids, times, values, rules, time is not None)
            if Outcome.BEFORE_ITS_DECISION in outcomes and lacks_a_zone(time):
                self._refuse_local_times(ids, times, outcomes)
        if np.ndim(id) == 0:
            return outcomes[0]
        index = id.index if isinstance(id, pd.Series) else None
        return pd.Series(frames.as_text(outcomes), index, name="outcome")

    def add_arm(self, name: str, features: Any = ()) -> None:
        """Offer a new arm from now on. A retired name comes back as a new arm."""
        with self._transaction(write=True):
            self._ledger.put_arms(self._roster.new(read_arms({name: features})))
            self._revision = None

    def retire_arm(self, name: str) -> None:
        """Stop offering an arm. Its decisions can still convert."""
        with self._transaction(write=True):
            self._ledger.put_arms([self._roster[name]._replace(retired=True)])
            self._revision = None

    def start_from(
        self,
        log: Any,
        *,
        start: str = "start",
        converted: str = "converted",
        arm: str = "arm",
        **how: Any,
    ) -> pd.DataFrame:
        """Fill an empty store with past decisions. Gives each row's `id` and `outcome`.

        `log` is anything that `read` takes, with its other arguments, or a log that it has read.
        """
        if isinstance(log, pd.DataFrame) and not len(log):
            return pd.DataFrame({"id": [], "outcome": []}, log.index)
        named = default_columns(how, start, converted) | {"by": arm}
        past = frames.read_past(log, self._rules, named, how)
        with self._transaction(write=True):
            self._revision = None
            rows = frames.import_log(self._ledger, self._rules, self._roster, past)
        return frames.for_every_row(rows, log.index) if isinstance(log, pd.DataFrame) else rows

    def status(self) -> Status:
        """What the store holds, how up to date its conversions are, and whether it is healthy."""
        with self._transaction(write=False):
            return Status.of(self._ledger, self._rules, self._decider.reporting)

    def log(self) -> pd.DataFrame:
        """Every decision, in order of time, and what has come of it."""
        with self._transaction(write=False):
            return frames.export_log(self._ledger, self._rules, self._roster)

    def beliefs(self, level: float = 0.95) -> LiveBeliefs:
        """What ConversionTS had learned by the latest decision: rates, delays and days."""
        if not isinstance(agent := self.agent, agents.ConversionTS):
            raise SettingError(f"only ConversionTS has beliefs to show, not {type(agent).__name__}")
        found = agent.beliefs(self.state, level)
        with self._transaction(write=False):
            return LiveBeliefs.of(found, self._roster, self._rules, self._ledger.time_of(0) or 0)

    @property
    def arms(self) -> list[str]:
        """The arms on offer."""
        with self._transaction(write=False):
            return list(self._roster.active)

    @property
    def agent(self) -> Agent:
        return self._learner.agent

    @property
    def state(self) -> Any:
        """A copy of the agent's state, as it was for the latest decision."""
        self._ledger.check_open()
        with self._learning:
            self._decider.catch_up_aside()
            return jax.tree.map(jnp.copy, self._learner.state)

    @property
    def decisions(self) -> int:
        """How many there have been."""
        with self._transaction(write=False):
            return self._ledger.count()

    def close(self) -> None:
        self._ledger.close()

    def __repr__(self) -> str:
        try:
            return f"<Live {self._ledger.path.name}: {self.status()}>"
        except (RunError, SettingError) as error:
            return f"<Live: {error}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create(
        self, arms: dict[str, np.ndarray], agent: Agent | None, given: dict[str, Any]
    ) -> None:
        rules = Rules(arm_dim=len(next(iter(arms.values()))), **given)
        check_room(_or_default(agent), rules.spec(len(arms), len(arms), 0))
        self._ledger.begin(dataclasses.asdict(rules), to_bytes(agent))
        self._ledger.put_arms(Roster([], rules.arm_dim).new(arms))

    def _open(self, arms: Iterable[str], agent: Agent | None, given: dict[str, Any]) -> None:
        ledger = self._ledger
        settings, saved = ledger.settings()
        Rules(**settings).confirm(given)
        self._rules = rules = Rules(**settings | given)
        if ledger.version < VERSION or rules.lag != settings["lag"]:
            ledger.lay_out()
            ledger.set_settings(dataclasses.asdict(rules))
        self._roster = roster = Roster(ledger.arms(), rules.arm_dim)
        if unknown := sorted(set(arms).difference(roster.names)):
            raise SettingError(f"{ledger.path} has no arm {unknown[0]!r}: add it with add_arm")
        try:
            stored = _or_default(from_bytes(saved, f"the agent in {ledger.path}", like=agent))
        except (Foreign, SettingError) as error:
            if agent is None:
                cause = f"its agent needs {error}" if isinstance(error, Foreign) else error
                raise SettingError(f"pass agent= to open {ledger.path}: {cause}") from None
            stored = None
        if agent is not None and fingerprint(agent) != fingerprint(stored):
            check_room(agent, rules.spec(roster.slots, len(roster.all), ledger.count()))
            ledger.set_agent(to_bytes(agent))
        self._decider = Decider(_or_default(stored if agent is None else agent), rules, ledger)
        self._learner = self._decider.learner

    @contextmanager
    def _transaction(self, *, write: bool, learns: bool = False) -> Iterator[None]:
        learned = self._learner.round
        try:
            with self._ledger.transaction(write=write):
                if (revision := self._ledger.revision()) != self._revision:
                    if (arms := self._ledger.arms()) != self._roster.all:
                        self._roster = Roster(arms, self._rules.arm_dim)
                    self._revision = revision
                yield
        except BaseException:
            if learns and self._learner.round != learned:  # perhaps from a round that is undone
                self._learner.round = None
            raise

    def _refuse_local_times(
        self, ids: np.ndarray, times: np.ndarray, outcomes: list[Outcome]
    ) -> None:
        early = np.flatnonzero([outcome is Outcome.BEFORE_ITS_DECISION for outcome in outcomes])
        decided = [self._ledger.time_of(id % LARGEST_WHOLE) for id in ids[early].tolist()]
        by_hours = np.count_nonzero(np.array(decided) - times[early] <= _WIDEST_ZONE)
        if by_hours > _SOME * len(ids):
            raise SettingError(
                f"{by_hours:,} of {len(ids):,} times are hours before their decisions. A time "
                "without a zone is UTC: give its zone, as datetime.now().astimezone() does"
            )


def _or_default(agent: Agent | None) -> Agent:
    """A store keeps None for the default, and so takes a later release's own settings for it."""
    return agents.ConversionTS() if agent is None else agent
