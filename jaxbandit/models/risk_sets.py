"""Who is still at risk at each time, which Kaplan-Meier and Cox both rest on."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.segments import running_sum_within
from jaxbandit.models.covariates import Score, required_group
from jaxbandit.models.curves import StepCurve
from jaxbandit.models.laws import capped_exp, interval_terms
from jaxbandit.models.log import Log

_CERTAIN = 1e7  # the odds of converting where all who are at risk do
_FOR_EVER = float(jnp.finfo(jnp.float32).max)
_IMPOSSIBLE = -100.0  # a log chance


class RiskSets(NamedTuple):
    """A log in order of time within each stratum.

    H jumps at each time that has a conversion. The first row at a time holds the log of its jump.
    """

    log: Log
    stratum: Array
    first: Array  # for each row, the first with its stratum and time
    events: Array  # at each first row, the weight converted at that time
    end: Array  # [strata] past which S is 0; NaN for one without rows
    grouped: bool

    @staticmethod
    def of(log: Log, by_group: bool, closed_tail: bool) -> "RiskSets":
        row = jnp.arange(len(log.time), dtype=jnp.int32)
        stratum = required_group(log) if by_group else jnp.zeros_like(row)
        new = (log.time != jnp.roll(log.time, 1)) | (stratum != jnp.roll(stratum, 1))
        first = lax.cummax(jnp.where(new, row, 0))
        events = jnp.where(first == row, running_sum_within(log.events, first, reverse=True), 0)
        end = jnp.full(log.groups if by_group else 1, -1 if closed_tail else _FOR_EVER, jnp.float32)
        end = end.at[stratum].max(jnp.where(events > 0, log.time, -1))
        if by_group:
            end = jnp.where(log.by_group(log.weight) > 0, end, jnp.nan)
        return RiskSets(log, stratum, first, events, end, by_group)

    def at_risk(self, mass: Array) -> Array:
        """At each first row, the mass of the rows with that time or a later one."""
        return running_sum_within(mass, self.stratum, reverse=True)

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
        return jnp.where(self.log.converted, 1, -jnp.expm1(-to_come))

    def jumps(self, log_jumps: Array) -> Array:
        return jnp.where(self.events > 0, capped_exp(log_jumps), 0)

    def cumulative(self, log_jumps: Array) -> Array:
        """H at each row's time."""
        return running_sum_within(self.jumps(log_jumps), self.stratum)

    def survival(self, log_jumps: Array, scores: Array | float = 0.0) -> Array:
        survival = jnp.exp(-self.cumulative(log_jumps) * capped_exp(scores))
        return jnp.where(self._ruled_out, 0, survival)

    def tick_terms(self, log_jumps: Array, scores: Array | float = 0.0) -> Array:
        """For a converted row the log chance of its very time; else ln S."""
        risk, total = capped_exp(scores), self.cumulative(log_jumps)
        earlier = jnp.where(self._follows, total[self.first - 1], 0)
        terms = interval_terms(
            earlier * risk, self.jumps(log_jumps)[self.first] * risk, self.log.converted
        )
        return jnp.where(self._ruled_out, _IMPOSSIBLE, terms)

    def breslow_terms(self, log_jumps: Array, scores: Array) -> Array:
        """The same, with the jump in H times S in that chance's place."""
        total = self.cumulative(log_jumps) * capped_exp(scores)
        terms = jnp.where(self.log.converted, log_jumps[self.first] + scores, 0) - total
        return jnp.where(self._ruled_out, _IMPOSSIBLE, terms)

    def curve(self, log_jumps: Array, score: Score) -> StepCurve:
        group = self.stratum if self.grouped else None
        return StepCurve(self.log.time, group, self.cumulative(log_jumps), self.end, score)

    @property
    def _follows(self) -> Array:
        """Whether a row's stratum has earlier times."""
        return (self.first > 0) & (self.stratum[self.first - 1] == self.stratum)

    @property
    def _ruled_out(self) -> Array:
        return self.log.time > (self.end[self.stratum] if self.grouped else self.end[0])

    def _where_events(self, jumps: Array) -> Array:
        return jnp.where(self.events > 0, jnp.log(jumps), 0)
