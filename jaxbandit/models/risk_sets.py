"""Who is still at risk at each time, which Kaplan-Meier and Cox both rest on."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.segments import Runs, running_sum_within
from jaxbandit.core.settings import is_traced
from jaxbandit.models.covariates import Score, required_group
from jaxbandit.models.curves import StepCurve
from jaxbandit.models.laws import capped_exp, interval_terms
from jaxbandit.models.log import SHORT, Log

_CERTAIN = 1e7  # the odds of converting where all who are at risk do
_FOR_EVER = float(jnp.finfo(jnp.float32).max)
_IMPOSSIBLE = -100.0  # a log chance


class RiskSets(NamedTuple):
    """A log cut at knots: the start of each stratum, and each time in it that has a conversion.

    The parameters are the logs of H's jumps at the knots.
    """

    log: Log
    rows: Runs  # from each knot to the next
    time: Array  # [knots]
    stratum: Array  # [knots]
    events: Array  # [knots]
    end: Array  # [strata] past which S is 0; NaN for one without rows
    ruled_out: Array  # [rows] that are past it
    grouped: bool

    @staticmethod
    def arrange(log: Log, by_group: bool) -> Log:
        """The log in order and, where that saves much, with its knots counted."""
        log = log.in_order(by_group)
        if is_traced(log) or len(log.time) <= SHORT:
            return log
        room = 2 ** int(_starts(np, log, by_group).sum()).bit_length()
        return replace(log, knots=min(room, len(log.time)))

    @staticmethod
    def of(log: Log, by_group: bool, closed_tail: bool) -> "RiskSets":
        knot = jnp.cumsum(_starts(jnp, log, by_group), dtype=jnp.int32) - 1
        knots = log.knots or len(knot)
        rows, stratum = Runs.of(knot, knots), log.group if by_group else jnp.zeros_like(knot)
        assert stratum is not None
        time = jnp.full(knots, _FOR_EVER, jnp.float32).at[knot].min(log.time)
        strata, events = jnp.full(knots, stratum[-1]).at[knot].set(stratum), rows.totals(log.events)
        end = jnp.full(log.groups if by_group else 1, -1 if closed_tail else _FOR_EVER, jnp.float32)
        end = end.at[strata].max(jnp.where(events > 0, time, -1))
        if by_group:
            end = jnp.where(log.by_group(log.weight) > 0, end, jnp.nan)
        return RiskSets(log, rows, time, strata, events, end, log.time > end[stratum], by_group)

    def at_risk(self, mass: Array) -> Array:
        """At each knot, the mass of the rows with that time or a later one."""
        return running_sum_within(self.rows.totals(mass), self.stratum, reverse=True)

    def product_limit(self, converts: Array) -> Array:
        """Kaplan-Meier's jumps: -ln(1 - events / at risk)."""
        survivors = self.at_risk(self.log.weight * converts) - self.events
        odds = self.events / jnp.maximum(survivors, self.events / _CERTAIN)
        return self._where_events(jnp.log1p(odds))

    def breslow(self, converts: Array, scores: Array) -> Array:
        """Breslow's jumps: events / (at risk, each weighted by e to its score)."""
        at_risk = self.at_risk(self.log.weight * converts * capped_exp(scores))
        return self._where_events(self.events / at_risk)

    def guess(self, closed_tail: bool) -> Array:
        """A first `converts`, which is the last too if nothing but the stratum matters."""
        everyone = jnp.ones_like(self.log.weight)
        if not closed_tail:
            return everyone
        jumps = self.jumps(self.product_limit(everyone))
        to_come = running_sum_within(jumps, self.stratum, reverse=True) - jumps
        return jnp.where(self.log.converted, 1, self.rows.spread(-jnp.expm1(-to_come)))

    def jumps(self, log_jumps: Array) -> Array:
        return jnp.where(self.events > 0, capped_exp(log_jumps), 0)

    def cumulative(self, log_jumps: Array) -> Array:
        """H at each knot."""
        return running_sum_within(self.jumps(log_jumps), self.stratum)

    def survival(self, log_jumps: Array, scores: Array | float = 0.0) -> Array:
        total = self.rows.spread(self.cumulative(log_jumps))
        return jnp.where(self.ruled_out, 0, jnp.exp(-total * capped_exp(scores)))

    def tick_terms(self, log_jumps: Array, scores: Array | float = 0.0) -> Array:
        """For a converted row the log chance of its very time; else ln S."""
        follows = jnp.diff(self.stratum, prepend=-1) == 0
        earlier = jnp.where(follows, jnp.roll(self.cumulative(log_jumps), 1), 0)
        before, rise = (
            self.rows.spread(a) * capped_exp(scores) for a in (earlier, self.jumps(log_jumps))
        )
        return jnp.where(
            self.ruled_out, _IMPOSSIBLE, interval_terms(before, rise, self.log.converted)
        )

    def breslow_terms(self, log_jumps: Array, scores: Array) -> Array:
        """The same, with the jump in H times S in that chance's place."""
        total = self.rows.spread(self.cumulative(log_jumps)) * capped_exp(scores)
        terms = jnp.where(self.log.converted, self.rows.spread(log_jumps) + scores, 0) - total
        return jnp.where(self.ruled_out, _IMPOSSIBLE, terms)

    def curve(self, log_jumps: Array, score: Score) -> StepCurve:
        group = self.stratum if self.grouped else None
        return StepCurve(self.time, group, self.cumulative(log_jumps), self.end, score)

    def _where_events(self, jumps: Array) -> Array:
        return jnp.where(self.events > 0, jnp.log(jumps), 0)


def _starts(xp: Any, log: Log, by_group: bool) -> Array:
    """Whether each row starts a knot. Among rows with one time, the converted come first."""
    starts = xp.asarray(log.converted) & (xp.diff(log.time, prepend=-1) != 0)
    if by_group:
        return starts | (xp.diff(required_group(log), prepend=-1) != 0)
    return starts | (xp.arange(len(starts)) == 0)
