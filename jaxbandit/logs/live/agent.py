"""Any agent, run for real: decisions by request, conversions by id, and nothing lost."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxbandit import agents
from jaxbandit.core.protocols import Agent
from jaxbandit.core.settings import LARGEST_WHOLE, SettingError
from jaxbandit.logs.live import frames, inputs
from jaxbandit.logs.live.arms import Roster, read_arms
from jaxbandit.logs.live.beliefs import LiveBeliefs
from jaxbandit.logs.live.choice import choose
from jaxbandit.logs.live.learner import Learner, check_room
from jaxbandit.logs.live.ledger import Ledger, Round
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.reading.conversion_log import ConversionLog
from jaxbandit.logs.saving.archive import fingerprint, from_bytes, to_bytes
from jaxbandit.logs.saving.outline import Foreign
from jaxbandit.logs.times import as_time
from jaxbandit.simulation import contract

_UNSEEN_SHARE = 0.01  # of all decisions, which may wait for the agent while nothing else happens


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

    `features` names the numbers that describe a request. Conversions later than `window` do not
    count. The agent's time moves in steps of `tick`, and stays `lag` behind for conversions that
    are reported late. It works on `batch` requests at once. `rewards` is as in `Spec`.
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
        self._revision: int | None = None  # of the file, when the arms were last read
        try:
            with self._ledger.transaction(write=True):
                if self._ledger.is_blank:
                    self._create(named, agent, given)
                self._open(named, agent, given)
        except BaseException:
            self.close()
            raise

    def decide(
        self, requests: Any = None, *, time: Any = None, among: Any = None, arm_features: Any = None
    ) -> Any:
        """Choose arms, at `time` or now.

        One request is None or its features, and gets a `Choice`. A batch is a count, a data frame
        or a matrix, and gets a frame with the same fields. `among` names the arms on offer, or maps
        names to a flag for each request. `arm_features` maps names to features for this call.
        """
        rows = inputs.read_requests(requests, self._rules.features)
        shared = np.atleast_2d(rows)
        given = None if time is None else self._rules.times("time", time)
        if self._learner.round is None:
            with self._transaction(write=False):  # it may take long, and holds up no writer
                self._catch_up()
        with self._transaction(write=True):
            context = self._roster.context(shared, among, arm_features)
            times = self._times_of_decisions(given, len(shared))
            ids, arms, propensities = self._decide(context, times)
            names = self._roster.names[arms]
        if rows.ndim == 1:
            return Choice(int(ids[0]), names[0], float(propensities[0]))
        index = requests.index if isinstance(requests, pd.DataFrame) else None
        columns = {"id": ids, "arm": names, "propensity": propensities.astype(float)}
        return pd.DataFrame(columns, index)

    def convert(self, id: Any, time: Any = None, *, value: Any = None) -> Any:
        """Report that a decision converted, at `time` or now, and get the `Outcome`.

        Many ids take one time or one each, and get a series of outcomes.
        """
        ids, rules, ledger = inputs.read_ids(id), self._rules, self._ledger
        values = inputs.for_each("value", inputs.read_values(value, rules.rewards), len(ids))
        given = None if time is None else rules.times("time", time)
        with self._transaction(write=True):
            times = self._given_or_now(given, len(ids))
            if (first := ledger.time_of(0)) is not None:
                rules.check_span("time", times, first)
            outcomes = ledger.add_conversions(ids, times, values, rules.window)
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
        log: pd.DataFrame | ConversionLog,
        *,
        start: str = "start",
        converted: str = "converted",
        arm: str = "arm",
    ) -> pd.DataFrame:
        """Fill an empty store with past decisions. Gives each row's `id` and `outcome`."""
        with self._transaction(write=True):
            self._revision = None
            columns = start, converted, arm
            return frames.import_log(self._ledger, self._rules, self._roster, log, *columns)

    def log(self) -> pd.DataFrame:
        """Every decision, in order of id, and what has come of it."""
        with self._transaction(write=False):
            return frames.export_log(self._ledger, self._rules, self._roster)

    def beliefs(self, level: float = 0.95) -> LiveBeliefs:
        """What ConversionTS had learned by the latest decision: rates, delays and days."""
        if not isinstance(agent := self.agent, agents.ConversionTS):
            raise SettingError(f"only ConversionTS has beliefs to show, not {type(agent).__name__}")
        with self._transaction(write=False):
            self._catch_up()
            found, first = agent.beliefs(self._learner.state, level), self._ledger.time_of(0)
            return LiveBeliefs.of(found, self._roster, self._rules, first or 0)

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
        with self._transaction(write=False):
            self._catch_up()
            return jax.tree.map(jnp.copy, self._learner.state)

    @property
    def decisions(self) -> int:
        """How many there have been."""
        with self._transaction(write=False):
            return self._ledger.count()

    def close(self) -> None:
        self._ledger.close()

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
        self._rules = rules = Rules(**settings)
        rules.confirm(given)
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
        self._learner = Learner(_or_default(stored if agent is None else agent), rules, ledger)

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[None]:
        with self._ledger.lock:
            self._learning = False
            try:
                with self._ledger.transaction(write=write):
                    if (revision := self._ledger.revision()) != self._revision:
                        if (arms := self._ledger.arms()) != self._roster.all:
                            self._roster = Roster(arms, self._rules.arm_dim)
                        self._revision = revision
                    yield
            except BaseException:
                if self._learning:  # from a round that has now been undone
                    self._learner.round = None
                raise

    def _given_or_now(self, given: np.ndarray | None, count: int) -> np.ndarray:
        if given is None:
            return np.full(count, self._rules.now(self._ledger.time_of(self._ledger.count() - 1)))
        return inputs.for_each("time", given, count)

    def _times_of_decisions(self, given: np.ndarray | None, count: int) -> np.ndarray:
        ledger, times = self._ledger, self._given_or_now(given, count)
        if ledger.count() + count > LARGEST_WHOLE:
            raise SettingError(f"a store holds up to {LARGEST_WHOLE:,} decisions")
        first, latest = ledger.time_of(0), ledger.time_of(ledger.count() - 1)
        ordered = times if latest is None else np.append(latest, times)
        if len(back := np.flatnonzero(np.diff(ordered) < 0)):
            later, earlier = (as_time(t, self._rules.dated) for t in ordered[back[0] :][:2])
            raise SettingError(f"decisions must be in order of time, but {earlier} follows {later}")
        if count:
            self._rules.check_leap(ordered)
            self._rules.check_span("time", times, int(times[0]) if first is None else first)
        return times

    def _decide(self, context: Any, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not len(times):
            return times, times, times
        ledger, learner = self._ledger, self._learner
        self._catch_up()  # first on its own, as after a restart
        self._end_round_if_due(int(times[0]))
        player = learner.agent, learner.state, learner.spec
        arms, propensities, rows = choose(self._rules.seed, ledger.count(), *player, context)
        learner.save_if_due()
        return ledger.add_decisions(times, arms, propensities, rows), arms, propensities

    def _end_round_if_due(self, now: int) -> None:
        """When the clock has moved, a conversion has come, or enough decisions have built up."""
        ledger, rules = self._ledger, self._rules
        if (first := ledger.time_of(0)) is None:
            return
        last, count = ledger.round(), ledger.count()
        known = now - rules.lag  # later conversions wait, since only some have been reported
        clock = max(rules.ticks(known, first), 0)
        built_up = count - last.decisions >= min(rules.batch, _UNSEEN_SHARE * count)
        if built_up or clock > last.clock or ledger.has_news(known):
            self._learning = True
            ledger.add_round(Round(last.number + 1, count, clock), known)
            self._catch_up()

    def _catch_up(self) -> None:
        self._learner.catch_up(self._roster.slots, len(self._roster.all))


def _or_default(agent: Agent | None) -> Agent:
    """A store keeps None for the default, and so takes a later release's own settings for it."""
    return agents.ConversionTS() if agent is None else agent
