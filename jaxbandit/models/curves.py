"""Fitted delay models. Calling one gives S(time | x) = P(delay > time)."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbandit.core.pytree import pytree
from jaxbandit.models.covariates import Score, of_group
from jaxbandit.models.laws import Law, Timed, capped_exp


@pytree
class LawCurve:
    """A delay law, shifted by each row's score."""

    law: Law  # where the score is 0
    score: Score
    resolution: Array | None

    def __call__(
        self, time: ArrayLike, features: Array | None = None, group: Array | None = None
    ) -> Array:
        time, score = jnp.broadcast_arrays(
            jnp.asarray(time, jnp.float32), self.score(features, group)
        )
        # No law is that slow, and infinity itself would give NaN.
        timed = Timed.of(self.law, jnp.clip(time, 0, 1e25), self.resolution)
        return jnp.where(time < 0, 1, jnp.exp(-timed.outlasted(self.law.shifted(score))))

    @property
    def coefficients(self) -> Array:
        return self.score.coefficients

    def only_at(self, time: Array) -> "LawCurve":
        """A small model that agrees with this one at `time`."""
        return self


@pytree
class StepCurve:
    """S = exp(-H(t) e^score), where H is a step function for all rows or for each group."""

    time: Array  # [knots], ascending within each group
    group: Array | None  # [knots], ascending
    cumulative: Array  # [knots], H from that time on
    end: Array  # [groups], past which S is 0
    score: Score

    def __call__(
        self, time: ArrayLike, features: Array | None = None, group: Array | None = None
    ) -> Array:
        time = jnp.nan_to_num(jnp.asarray(time, jnp.float32), nan=jnp.nan)  # finite, as `end` is
        end = self.end[0] if self.group is None else of_group(self.end, group)
        total = self._cumulative(time, group)
        time, end, total, score = jnp.broadcast_arrays(
            time, end, total, self.score(features, group)
        )
        survival = jnp.where(time > end, 0, jnp.exp(-total * capped_exp(score)))
        return jnp.where(jnp.isnan(time + end), jnp.nan, survival)

    @property
    def coefficients(self) -> Array:
        return self.score.coefficients

    def only_at(self, time: Array) -> "StepCurve":
        """A small model that agrees with this one at `time`."""
        groups = jnp.arange(len(self.end), dtype=jnp.int32)
        times = jnp.full(len(groups), time, jnp.float32)
        group = None if self.group is None else groups
        return replace(self, time=times, group=group, cumulative=self._cumulative(times, groups))

    def _cumulative(self, time: Array, group: Array | None) -> Array:
        knots = jnp.zeros(len(self.time), jnp.int32) if self.group is None else self.group
        time, group = jnp.broadcast_arrays(time, jnp.asarray(0 if self.group is None else group))

        def halve(bit: Array, passed: Array) -> Array:
            last = passed + (1 << (bits - 1 - bit)) - 1
            behind = (knots[last] < group) | (knots[last] == group) & (self.time[last] <= time)
            return jnp.where(behind & (last < len(knots)), last + 1, passed)

        bits = len(knots).bit_length()
        last = lax.fori_loop(jnp.int32(0), bits, halve, jnp.zeros(time.shape, jnp.int32)) - 1
        return jnp.where((last >= 0) & (knots[last] == group), self.cumulative[last], 0)
