"""The weighted Kaplan-Meier delay model.

S(t) is the product over event times u <= t of 1 - events(u) / at_risk(u). Between the ages of two
neighbouring pending rows only events leave the risk set, so that stretch of the product telescopes
to (at risk at its end) / (at risk at its start). A refit therefore costs one step for each pending
row, however many rows have converted.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.pytree import pytree
from jaxbandit.core.vectors import running_product_from_end, running_sum, take, tally
from jaxbandit.models.em import Fitter
from jaxbandit.models.log import Converted, Log, Rows, with_pending


class SurvivalCurve(NamedTuple):
    """S(t) = P(delay > t), a step function."""

    time: Array  # of each row of the log, in its order
    survival: Array  # at that time

    def __call__(self, time: ArrayLike) -> Array:
        knots, survival = jax.lax.sort_key_val(self.time, self.survival)
        steps = jnp.searchsorted(knots, jnp.asarray(time), side="right")
        return jnp.where(steps > 0, survival[steps - 1], 1)


class _Events(NamedTuple):
    """The converted rows, tabulated by the rank of their time, latest first."""

    rows: Rows
    rank: Callable[[Array], Array]
    ranks: Array  # how many are in use; the last is that of time -1
    later: Array  # by rank, the weight of the events after that time


@pytree
class KaplanMeier:
    """One delay law of any shape for all rows, started as if every pending row will convert.

    Its parameters are S at each pending row's age, then a 1 for time -1.
    """

    def summarise(self, converted: Converted) -> _Events:
        rank, size = _ranking(converted)
        ranks = rank(jnp.array(-1)) + 1
        _, time, weight = converted.rows
        table = tally(jnp.zeros(size, jnp.float32), rank(time) + 1, weight, converted.extent)
        return _Events(converted.rows, rank, ranks, running_sum(table, ranks))

    def bind(self, events: _Events, pending: Rows) -> Fitter:
        ends = events.rank(jnp.append(pending.time, -1))  # of the stretches
        left = events.later[ends]
        ending = tally(jnp.zeros_like(events.later, jnp.int32), ends[:-1], 1)
        as_old = running_sum(ending, events.ranks)

        def refit(_: Array | None, converts: Array) -> Array:
            censored = running_sum(pending.weight * converts)
            share = _ratio(left[:-1] + censored, left[1:] + censored)
            return running_product_from_end(jnp.append(share, 1))

        def on_converted(survival: Array, rows: Rows) -> Array:
            # Within a stretch S is linear in the events left, and it reaches 0 in the last one.
            fall, lost = jnp.diff(survival, prepend=0), jnp.diff(left, prepend=0)
            slope = jnp.where(lost > 0, fall / lost, 0)
            rank = events.rank(rows.time)
            stretch = take(as_old, rank)
            base = take(survival - slope * left, stretch)
            return base + take(slope, stretch) * take(events.later, rank)

        def finish(survival: Array) -> SurvivalCurve:
            return SurvivalCurve(events.rows.time, on_converted(survival, events.rows).clip(0, 1))

        start = refit(None, jnp.ones_like(pending.weight))
        return Fitter(start, refit, lambda survival: survival[:-1], on_converted, finish)


def kaplan_meier(
    time: ArrayLike, event: ArrayLike, weight: ArrayLike | None = None
) -> SurvivalCurve:
    """The weighted Kaplan-Meier curve. A row censored at an event's time is still at risk."""
    return _plain_curve(Log.of(np.zeros((np.size(time), 0)), time, event, weight))


@jax.jit
def _plain_curve(log: Log) -> SurvivalCurve:
    converted = Converted.of(log)
    events = KaplanMeier().summarise(converted)

    def curve(pending: Rows) -> SurvivalCurve:
        fitter = KaplanMeier().bind(events, pending)
        return fitter.finish(fitter.start)

    return with_pending(log, converted.extent, curve)


def _ranking(converted: Converted) -> tuple[Callable[[Array], Array], int]:
    """A function that numbers times from the latest event back, and a bound on its values."""
    time, weight = converted.rows.time, converted.rows.weight
    if converted.ticks is not None and converted.ticks <= 16 * len(time):
        latest = jnp.where(weight > 0, time, 0).max()
        return lambda t: jnp.clip(latest - t, 0, latest + 1), converted.ticks + 1
    descending = jnp.sort(-time)
    return lambda t: jnp.searchsorted(descending, -t.astype(time.dtype)), len(time) + 1


def _ratio(left: Array, at_risk: Array) -> Array:
    """The share that survives a stretch: all of it when nobody is at risk."""
    return jnp.where(at_risk > 0, left / at_risk, 1)
