"""An agent's state, kept level with the rounds in a ledger."""

import contextlib
import dataclasses
import math
import time
import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.agents import bootstrap_ts
from jaxbandit.agents.cohort_base import CohortAgent
from jaxbandit.core.protocols import Agent
from jaxbandit.core.records import Feedback, Info, Spec
from jaxbandit.core.settings import LARGEST_WHOLE, RunError, SettingError
from jaxbandit.logs.compiling import quickly, strongly_typed
from jaxbandit.logs.feedback import FLOAT, Stream, as_feedback, event_type, packed_row, rows_of
from jaxbandit.logs.live.arms import Roster
from jaxbandit.logs.live.categories import Flags
from jaxbandit.logs.live.ledger import Ledger, Round
from jaxbandit.logs.live.rules import MOST_BATCH, Rules
from jaxbandit.logs.saving.archive import from_bytes, to_bytes
from jaxbandit.logs.saving.outline import Foreign
from jaxbandit.simulation import contract, hardware
from jaxbandit.simulation.fingerprint import fingerprint

_REPLAY_SECONDS = 0.5  # of learning between snapshots, which is what reopening has to repeat
_SNAPSHOT_BYTES_A_SECOND = 10e6  # of learning, so that a large state is written less often
_QUICK_UPDATES = 64  # the most for which other writers are kept waiting
_SMALL = 2**17  # bytes of state
_LARGEST_SNAPSHOT = 9e8  # bytes; SQLite takes 1e9 in one value


class Learner:
    """The state follows from the ledger alone, so every writer and every restart has the same."""

    def __init__(self, agent: Agent, rules: Rules) -> None:
        self.agent, self.rules, self._fingerprint = agent, rules, fingerprint(agent)
        self.state: Any = None
        self.spec: Spec
        self.round: Round | None = None  # None until there is a state, and while it changes
        self.flags = Flags(())
        self._maker = ""  # of the state: the agent, and the times that rounds were undone
        self._suits: Spec | None = None  # the needs that the state was last found to meet
        self._updates = 0
        self._unsaved = 0.0  # seconds of learning

    def catch_up(self, ledger: Ledger, roster: Roster, *, if_quick: bool = False) -> bool:
        """Learn the rounds that are new, in a larger state if this one has no room.

        Gives whether it has, which with `if_quick` it does only if that is little work.
        """
        self.ledger, self.flags = ledger, Flags.of(ledger, self.rules.features)
        maker = f"{' '.join(self._fingerprint)} {ledger.fact('undone')}"
        if maker != self._maker:
            self._maker, self.round = maker, None
        latest = ledger.round()
        self._restore()
        needed = self.rules.spec(roster.slots, len(roster.all), latest.decisions, self.flags.added)
        if self.round is None or (needed != self._suits and self._outgrown_by(needed)):
            if if_quick:
                return False
            batch = needed.batch if self.round is None else self.spec.batch
            self._rebuild(dataclasses.replace(needed, batch=batch), latest)
        self._suits = needed
        if if_quick and self.round and self._is_far(self.round, latest):
            return False
        while self.round and self.round.number < latest.number:
            if self._learn(self.round, ledger.round(self.round.number + 1)) is not None:
                if if_quick:
                    return False
                self._rebuild(self.spec, latest)
        return True

    def _is_far(self, after: Round, until: Round) -> bool:
        if after == until:
            return False
        many = _QUICK_UPDATES * self.spec.batch
        rounds = until.number - after.number
        return rounds > _QUICK_UPDATES or self.ledger.has_many_between(after, until, many)

    def save_if_due(self) -> None:
        if self.round is None or self._unsaved < _REPLAY_SECONDS:
            return
        size = hardware.size_of(self.state)
        if size <= min(_LARGEST_SNAPSHOT, self._unsaved * _SNAPSHOT_BYTES_A_SECOND):
            leaves = jax.tree.leaves(self.state)
            saved = to_bytes((self.spec, self._updates, _layout(self.state), leaves))
            self.ledger.set_snapshot(self.round.number, self._maker, saved)
            self._unsaved = 0

    def _outgrown_by(self, needed: Spec) -> bool:
        """A state whose size does not depend on the decisions or the ids can stay."""
        roomier = dataclasses.replace(needed, batch=self.spec.batch)
        new, old = (_layout(blueprint(self.agent, spec)) for spec in (roomier, self.spec))
        return (needed.arms, needed.dim) != (self.spec.arms, self.spec.dim) or new != old

    def _restore(self) -> None:
        """Skip ahead to the snapshot. One that is damaged or of another layout is passed over."""
        snapshot = self.ledger.snapshot(self._maker, self.round.number if self.round else -1)
        if snapshot is None:
            return
        with contextlib.suppress(SettingError, Foreign):
            spec, updates, layout, leaves = from_bytes(snapshot[1], "the snapshot")
            if layout == _layout(shapes := blueprint(self.agent, spec)):
                self.spec, self.state = spec, jax.tree.unflatten(jax.tree.structure(shapes), leaves)
                self.round, self._updates = self.ledger.round(snapshot[0]), updates
                self._suits, self._unsaved = None, 0

    def _rebuild(self, spec: Spec, latest: Round) -> None:
        """Start afresh, and learn all the rounds as one."""
        furthest = -1
        while True:
            self.round = self.state = None
            check_room(self.agent, spec)
            self.spec = spec
            self.state = _init(np.uint32(self.rules.seed), self.agent, spec)
            self._updates, self._unsaved = 0, math.inf
            reached = self._learn(Round(), latest)
            if reached is None:
                return
            # The room for decisions that are waiting may go by the batch, as ZeroAfter's does.
            if reached <= furthest or 2 * spec.batch > MOST_BATCH:
                raise RunError(
                    f"{type(self.agent).__name__} has no room for more than {furthest:,} of these "
                    "decisions. The store holds them all: open it with an agent that has more "
                    "room, such as a kernel agent with a larger `pending`."
                )
            furthest, spec = reached, dataclasses.replace(spec, batch=2 * spec.batch)

    def _learn(self, after: Round, until: Round) -> int | None:
        """Gives None or, if the agent ran out of room, the decisions that it took."""
        started, taken, self.round = time.perf_counter(), after.decisions, None
        first, newest = self.ledger.time_of(0), self.ledger.time_of(until.decisions - 1)
        if first is not None and newest is not None:
            clocks, ticks = (after.clock, until.clock), partial(self.rules.ticks, first=first)
            with self.ledger.events(after, until, self.spec.dim - self.flags.added) as stored:
                played, arrived = map(self._with_flags, stored)
                for feedback, last in as_feedback(
                    played, arrived, clocks, newest, self.spec, ticks
                ):
                    overflowed = self._feed(feedback, last)
                    taken += int(feedback.played.valid.sum()) - overflowed
                    if overflowed:
                        return taken
        self.round = until
        self._unsaved += time.perf_counter() - started
        return None

    def _with_flags(self, stored: Stream) -> Stream:
        dim, added = self.spec.dim, self.flags.added

        def expanded(count: int) -> np.ndarray:
            events = stored(count)
            rows = rows_of(events["row"].tobytes(), len(events), dim - added)
            events = events.astype(event_type(dim))
            events["row"] = self.flags.expanded(rows).astype(FLOAT).view(packed_row(dim))[:, 0]
            return events

        return expanded if added else stored

    def _feed(self, feedback: Feedback, last: bool) -> int:
        """Gives the number of decisions that found no room."""
        if isinstance(self.state, bootstrap_ts.State) and not last:
            self.state, counts = _only_record(self.state, feedback)
        else:
            seed = np.uint32(self.rules.seed)
            # A restart waits for the compiler, whose optimiser would save a small state little.
            small = isinstance(self.agent, CohortAgent) and hardware.size_of(self.state) < _SMALL
            update = quickly(_updated, donate_argnames="state") if small else _update
            self.state, counts = update(seed, self._updates, self.agent, self.state, feedback)
        self._updates += 1
        info = Info(*np.asarray(counts).tolist())
        _report(self.agent, info)
        return int(info.overflowed)


def blueprint(agent: Agent, spec: Spec) -> Any:
    """The shapes of the agent's state."""
    return _init.eval_shape(np.uint32(0), agent, spec)


def check_room(agent: Agent, spec: Spec) -> None:
    """That the agent takes this problem, and that its state fits in memory."""
    hardware.require_memory(
        3 * hardware.size_of(blueprint(agent, spec)),
        hardware.device_memory(),
        f"the state of {type(agent).__name__}",
        "Use an agent of fixed size or, if its size goes by the window, a longer tick.",
    )


def _layout(state: Any) -> list[str]:
    return [
        f"{jax.tree_util.keystr(path)} {leaf.dtype}{leaf.shape}"
        for path, leaf in jax.tree_util.tree_leaves_with_path(state)
    ]


def _report(agent: Agent, info: Info) -> None:
    name = type(agent).__name__
    if info.failed:
        warnings.warn(f"a fit by {name} had no finite result", RuntimeWarning, stacklevel=2)
    if info.imprecise:
        message = f"features are too large for {name} in float32: scale them"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _key(seed: Array, number: Any) -> Array:
    """From a stream apart from the decisions', whose ids stay below this."""
    return jax.random.fold_in(jax.random.key(seed), LARGEST_WHOLE + number)


def _counts(info: Info) -> Array:
    return jnp.array([jnp.int32(count) for count in info])


@jax.jit
def _init(seed: Array, agent: Agent, spec: Spec) -> Any:
    return strongly_typed(agent.init(_key(seed, 0), spec))


def _updated(
    seed: Array, number: int, agent: Agent, state: Any, feedback: Feedback
) -> tuple[Any, Array]:
    returned = agent.update(_key(seed, 1 + number), state, feedback)
    state, info = contract.state_and_info(agent, state, returned)
    return strongly_typed(state), _counts(info)


_update = jax.jit(_updated, donate_argnames="state")


@partial(jax.jit, donate_argnames="state")
def _only_record(state: bootstrap_ts.State, feedback: Feedback) -> tuple[Any, Array]:
    """A bootstrap refits on all of its history, so only the last of several refits matters."""
    history, info = state.history.record(feedback)
    return dataclasses.replace(state, history=history), _counts(info)
