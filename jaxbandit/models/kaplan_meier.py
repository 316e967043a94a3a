"""The weighted Kaplan-Meier delay model.

S(t) is the product over event times u <= t of 1 - events(u) / at_risk(u). The pending rows' ages
cut time into stretches, within which only events leave the risk set. So a stretch's part of the
product telescopes to (at risk at its end) / (at risk at its start), and a refit costs one step for
each pending row, however many rows have converted.

Take events at 1, 2 and 6, and rows pending at ages 5 and 3, all of weight 1:

    stretch         (3, 5]         (-1, 3]
    events left     1, then 1      3, then 1
    censored        1              2
    share           2 / 2          3 / 5        so S(3) = S(5) = 3 / 5
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbandit.core.pytree import pytree
from jaxbandit.core.vectors import largest, running_product_from_end, running_sum, take, tally
from jaxbandit.models.em import Fitter
from jaxbandit.models.log import Converted, Log, Rows, with_pending


class SurvivalCurve(NamedTuple):
    """S(t) = P(delay > t), a step function."""

    time: Array  # of each row of the log, in its order
    survival: Array  # at that time

    def __call__(self, time: ArrayLike) -> Array:
        knots, survival = lax.sort_key_val(self.time, self.survival)
        steps = jnp.searchsorted(knots, jnp.asarray(time), side="right")
        return jnp.where(steps > 0, survival[steps - 1], 1)


class _Events(NamedTuple):
    """The converted rows, tabulated by the rank of their time."""

    rows: Rows
    rank: Callable[[Array], Array]  # 0 for the latest time, and highest for time -1
    later: Array  # by rank, the weight of the events after that time


@pytree
class KaplanMeier:
    """One delay law of any shape for all rows, started as if every pending row will convert.

    Its parameters are S at each pending row's age, then a 1 for time -1.
    """

    def summarise(self, converted: Converted) -> _Events:
        rows, ticks = converted.rows, converted.log.ticks
        if ticks is not None and ticks <= 16 * len(rows.time):
            return _by_counting(rows, ticks, converted.extent)
        return _by_sorting(rows)

    def bind(self, events: _Events, pending: Rows) -> Fitter:
        cuts = events.rank(jnp.append(pending.time, -1))
        events_left = events.later[cuts]
        cuts_at_rank = tally(jnp.zeros_like(events.later, jnp.int32), cuts[:-1], 1)
        stretch_of_rank = running_sum(cuts_at_rank, count=cuts[-1] + 1)

        def refit(_: Array | None, converts: Array) -> Array:
            censored = running_sum(pending.weight * converts)
            at_end, at_start = events_left[:-1] + censored, events_left[1:] + censored
            # Exactly 1 without events: a GPU's division rounds, and tied ages would compound that.
            share = jnp.where(at_end < at_start, at_end / at_start, 1)
            return running_product_from_end(jnp.append(share, 1))

        def on_converted(survival: Array, rows: Rows) -> Array:
            # Within a stretch S is linear in the events left. Past the oldest age it falls to 0.
            fall, lost = jnp.diff(survival, prepend=0), jnp.diff(events_left, prepend=0)
            slope = jnp.where(lost > 0, fall / lost, 0)
            rank = events.rank(rows.time)
            stretch = take(stretch_of_rank, rank)
            intercept = take(survival - slope * events_left, stretch)
            return intercept + take(slope, stretch) * take(events.later, rank)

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


def _by_counting(rows: Rows, ticks: int, extent: Array) -> _Events:
    """A time's rank is the ticks from it to the latest event."""
    latest = largest(jnp.where(rows.weight > 0, rows.time, 0), ticks)

    def rank(time: Array) -> Array:
        return jnp.clip(latest - time, 0, latest + 1)

    # An event is later than the times from the next rank on.
    table = tally(jnp.zeros(ticks + 1, jnp.float32), rank(rows.time) + 1, rows.weight, extent)
    return _Events(rows, rank, running_sum(table, count=latest + 2))


def _by_sorting(rows: Rows) -> _Events:
    """A time's rank is the number of rows with a later one."""
    negated, weight = lax.sort_key_val(-rows.time, rows.weight)

    def rank(time: Array) -> Array:
        return jnp.searchsorted(negated, -time.astype(negated.dtype))

    return _Events(rows, rank, running_sum(jnp.pad(weight, (1, 0))))
