"""The steps of a call to decide: settle its times, let the agent learn, choose, and record."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.protocols import Agent
from jaxbandit.core.records import Context
from jaxbandit.core.settings import LARGEST_WHOLE, SettingError
from jaxbandit.logs.live import inputs, stamps
from jaxbandit.logs.live.arms import Roster
from jaxbandit.logs.live.choice import choose, only
from jaxbandit.logs.live.learner import Learner
from jaxbandit.logs.live.ledger import Ledger, Round
from jaxbandit.logs.live.reporting import Reporting
from jaxbandit.logs.live.rules import Rules

_UNSEEN_SHARE = 0.01  # of all decisions, which may wait for the agent while nothing else happens
Answers = tuple[np.ndarray, np.ndarray, np.ndarray]  # ids, arms and propensities


class Decider:
    """`answer` runs inside a transaction that writes, and `catch_up_aside` outside of any."""

    def __init__(self, agent: Agent, rules: Rules, ledger: Ledger) -> None:
        self._rules, self._ledger = rules, ledger
        self.learner, self.reporting = Learner(agent, rules), Reporting(rules)

    def answer(
        self, roster: Roster, context: Context, given: np.ndarray | None, names: list[str] | None
    ) -> Answers | None:
        """The first answers to requests that have had one, and new ones to the rest."""
        count, ledger = len(context.shared), self._ledger
        stamped = np.array([self._rules.now()]) if given is None else given
        stamped = inputs.for_each("time", stamped, count)
        if names is None:
            return self._decide(roster, context, stamped, given is not None)
        if len(names) != count:
            raise SettingError(f"request_id must be {count:,} ids, not {len(names):,}")
        unseen = np.array([answer[0] < 0 for answer in ledger.answers(names)], bool)
        new = np.flatnonzero(unseen & ~pd.Index(names).duplicated())
        if not (made := self._decide(roster, only(context, new), stamped[new], given is not None)):
            return None
        ledger.add_requests((names[place] for place in new), made[0])
        found = np.array(ledger.answers(names), float).reshape(count, 3).T
        return found[0].astype(np.int64), found[1].astype(int), found[2]

    def _decide(
        self, roster: Roster, context: Context, stamped: np.ndarray, given: bool
    ) -> Answers | None:
        """None if the agent first has much to learn, for which no writer should wait."""
        if not len(stamped):
            return stamped, stamped, stamped
        ledger, learner, rules = self._ledger, self.learner, self._rules
        if (first := ledger.count()) + len(stamped) > LARGEST_WHOLE:
            raise SettingError(f"a store holds up to {LARGEST_WHOLE:,} decisions")
        times = stamps.times_of_decisions(ledger, rules, stamped, given)
        catch_up = partial(learner.catch_up, ledger, roster, if_quick=True)
        # First on its own, as after a restart.
        if not catch_up() or (self._end_round_if_due(int(times[0])) and not catch_up()):
            return None
        arms, propensities, features = self._choose(first, context)
        learner.save_if_due()
        ids, moved = ledger.next_ids(len(times)), np.flatnonzero(times - stamped >= rules.moment)
        ledger.add_decisions(times, arms, propensities, np.hstack([context.shared, features]))
        ledger.keep_stamps(first + moved, stamped[moved])
        return ids, arms, propensities

    def _choose(self, first: int, context: Context) -> Answers:
        learner = self.learner
        shared: Any = learner.flags.expanded(np.asarray(context.shared))
        player = learner.agent, learner.state, learner.spec
        return choose(self._rules.seed, first, *player, context._replace(shared=shared))

    def _end_round_if_due(self, now: int) -> bool:
        """When the clock has moved, a conversion has come, or enough decisions have built up."""
        ledger, rules = self._ledger, self._rules
        if (first := ledger.time_of(0)) is None:
            return False
        last, count = ledger.round(), ledger.count()
        # Later conversions wait, since only some have been reported.
        known, heard = self.reporting.complete_to(ledger, now)
        clock = max(rules.ticks(known, first), last.clock)
        built_up = count - last.decisions >= min(rules.batch, _UNSEEN_SHARE * count)
        if due := built_up or clock > last.clock or ledger.has_news(known):
            ledger.add_round(Round(last.number + 1, count, clock), known)
            ledger.set_fact("heard", heard)
        return due

    def catch_up_aside(self, context: Context | None = None) -> None:
        """On a connection that only reads. With a context, also compile its choice."""
        path = self._ledger.path
        with closing(Ledger(path, create=False)) as ledger, ledger.transaction(write=False):
            self.learner.catch_up(ledger, Roster(ledger.arms(), self._rules.arm_dim))
        if context is not None:
            self._choose(0, only(context, np.arange(min(len(context.shared), 2))))
