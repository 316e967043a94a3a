"""The paper's pair of models, with M-steps that cost only what the pending rows cost.

No EM iteration changes a converted row's weight, so least squares needs just their sums.
Kaplan-Meier's S(t) is the product over event times u <= t of 1 - events(u) / at_risk(u). The
pending rows' ages cut time into stretches, within which only events leave the risk set. So a
stretch's part of the product telescopes to (at risk at its end) / (at risk at its start).

Take events at 1, 2 and 6, and rows pending at ages 5 and 3, all of weight 1:

    stretch         (3, 5]         (-1, 3]
    events left     1, then 1      3, then 1
    censored        1              2
    share           2 / 2          3 / 5        so S(3) = S(5) = 3 / 5
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core import lanes
from jaxbandit.core.linalg import gram_solver, moments
from jaxbandit.core.vectors import largest, running_product_from_end, running_sum, take, tally
from jaxbandit.models.em import EM, largest_move
from jaxbandit.models.kaplan_meier import KaplanMeier
from jaxbandit.models.linear import Linear, LinearRate, least_squares, linear_rate
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter, Pair, Params
from jaxbandit.models.pending import Converted, Rows, with_pending

_TICKS_A_ROW = 16  # past this, a table of all ticks costs more than a sort


def suits(conversion: Any, delay: Any, log: Log, ticks: int) -> bool:
    """Whether `fit_rate` can fit these models to a log whose times are below `ticks`."""
    linear = type(conversion) is Linear and not conversion.intercept
    pooled = type(delay) is KaplanMeier and delay.by == "nothing"
    return linear and pooled and ticks <= _TICKS_A_ROW * len(log.time)


@partial(jax.jit, static_argnums=(2, 3))
def fit_rate(em: EM, log: Log, ticks: int, ordered_from: int) -> tuple[LinearRate, Array, Array]:
    """The linear rate, the iterations, and whether they converged.

    Times must be integers below `ticks`, and pending rows from `ordered_from` on oldest first.
    The features are rescaled but not whitened.
    """
    return lanes.in_turn_on_cpu(partial(_fit_rate, ticks, ordered_from))(em, log)


def _fit_rate(ticks: int, ordered_from: int, em: EM, log: Log) -> tuple[LinearRate, Array, Array]:
    def add(totals: tuple[Array, Array], rows: Rows) -> tuple[Array, Array]:
        return jax.tree.map(jnp.add, totals, moments(rows.columns, rows.weight))

    converted, dim = Converted.of(log), len(log.columns)
    zeros = jnp.zeros(dim, jnp.float32), jnp.zeros((dim, dim), jnp.float32)
    (seen, gram), events = converted.fold(add, zeros), _Events.of(converted, ticks)

    def run(pending: Rows) -> tuple[Array, Array, Array]:
        solve = gram_solver(gram + moments(pending.columns, pending.weight)[1])
        rates = least_squares(
            pending.columns, pending.weight, solve, seen, LinearRate.through_origin
        )
        delays, survival = _telescoped(events, pending)

        def move_of_converted(old: Params, new: Params) -> Array:
            def include(move: Array, rows: Rows) -> Array:
                fits = [
                    (linear_rate(params.rate, rows.columns), survival(params.delay, rows.time))
                    for params in (old, new)
                ]
                return jnp.maximum(move, largest_move(rows.weight, *fits))

            return converted.fold(include, jnp.float32(0))

        pair = Pair(rates._replace(start=solve(seen)), delays, jnp.bool_(False), pending.weight)
        params, iterations, converged = em.solve(pair, move_of_converted)
        return params.rate, iterations, converged

    theta, iterations, converged = with_pending(log, ordered_from, converted.extent, run)
    return LinearRate.through_origin(theta), iterations, converged


class _Events(NamedTuple):
    """The converted rows, tabulated by rank: the ticks from a time to the latest event."""

    rank: Callable[[Array], Array]
    later: Array  # by rank, the weight of the events after that time

    @staticmethod
    def of(converted: Converted, ticks: int) -> "_Events":
        rows, extent = converted
        latest = largest(jnp.where(rows.weight > 0, rows.time, 0), ticks)

        def rank(time: Array) -> Array:
            return jnp.clip(latest - time, 0, latest + 1)

        # An event is later than the times from the next rank on.
        table = tally(jnp.zeros(ticks + 1, jnp.float32), rank(rows.time) + 1, rows.weight, extent)
        return _Events(rank, running_sum(table, count=latest + 2))


def _telescoped(events: _Events, pending: Rows) -> tuple[Fitter, Callable[[Array, Array], Array]]:
    """Kaplan-Meier as S at each pending age and then at time -1, and from that S at any time."""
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

    def at(survival: Array, time: Array) -> Array:
        # Within a stretch S is linear in the events left. Past the oldest age it falls to 0.
        fall, lost = jnp.diff(survival, prepend=0), jnp.diff(events_left, prepend=0)
        slope = jnp.where(lost > 0, fall / lost, 0)
        rank = events.rank(time)
        stretch = take(stretch_of_rank, rank)
        intercept = take(survival - slope * events_left, stretch)
        return intercept + take(slope, stretch) * take(events.later, rank)

    start = refit(None, jnp.ones_like(pending.weight))
    return Fitter(start, lambda survival: survival[:-1], refit, lambda _: None), at
