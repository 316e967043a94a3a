"""Bootstrap intervals on anything that a fit gives."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core import lanes
from jaxbandit.core.settings import SettingError, check_real, check_whole, is_traced
from jaxbandit.models.em import EM
from jaxbandit.models.fitting import FEW, Fit, Job, fit_arranged, stated_horizon
from jaxbandit.models.gradient import Gradient
from jaxbandit.models.guesses import typical_time
from jaxbandit.models.log import Log
from jaxbandit.models.pair import ConversionModel, DelayModel
from jaxbandit.models.resampling import SCHEMES, exponential_weights, resample_counts, resample_rows
from jaxbandit.models.ticks import on_tick

_RATE = attrgetter("rate")
_CELLS_AT_ONCE = 2**24  # of resamples x rows x features, which bounds the memory


class Interval(NamedTuple):
    """Percentiles of a statistic over the resamples. The first four have its structure."""

    estimate: Any  # from the log itself
    low: Any
    high: Any
    draws: Any  # with the resamples on a new first axis
    unconverged: Array  # fits among them
    fit: Fit  # to the log itself


def bootstrap(
    key: Array,
    log: Log,
    conversion: ConversionModel | None = None,
    delay: DelayModel | None = None,
    method: EM | Gradient | None = None,
    *,
    horizon: float | None = None,
    statistic: Callable[[Fit], Any] = _RATE,
    resamples: int = 200,
    scheme: str = "poisson",
    level: float = 0.9,
) -> Interval:
    """Refit on resamples of `log`, and give an interval on `statistic(fit)`, any pytree of arrays.

    The models, `method` and `horizon` are as in `fit`. By default the statistic is the rate within
    the horizon.
    """
    job = Job.of(log, conversion, delay, method, horizon)
    resamples = check_whole("resamples", resamples, at_least=2, at_most=10**6)
    level = check_real("level", level, above=0, below=1)
    if scheme not in SCHEMES:
        raise SettingError(f"scheme must be {' or '.join(SCHEMES)}, not {scheme!r}")
    counted = is_traced(log.weight) or not np.isin(np.asarray(log.weight), (0, 1)).all()
    by_group = statistic is not _RATE and "group" in (job.conversion.by, job.delay.by)
    log = job.delay.arrange(
        log.joined(_doubts(log.padded(), by_group, job.delay.by == "group")).padded()
    )
    log = jax.device_put(log)

    # Resample 0 is the log itself, which saves compiling a second program.
    most = max(1, _CELLS_AT_ONCE // (len(log.time) * (len(log.columns) + 4)))
    chunks = -(-(resamples + 1) // most)
    width, parts = -(-(resamples + 1) // chunks), []
    for first in range(0, resamples + 1, width):
        fits = _refit(scheme, counted, key, job, log, np.arange(first, first + width))
        if first == 0:
            fit = _first(fits)
        # Waiting keeps the chunks from piling up in memory.
        parts.append(jax.block_until_ready((jax.vmap(statistic)(fits), fits.converged)))
    estimate, low, high, draws, unconverged = _summary(resamples, level, parts)
    return Interval(estimate, low, high, draws, unconverged, fit)


@partial(jax.jit, static_argnums=(0, 1))
def _refit(scheme: str, counted: bool, key: Array, job: Job, log: Log, numbers: Array) -> Fit:
    """The fits to the resamples with these numbers."""
    count = jnp.maximum(log.weight, 0)
    job = job._replace(horizon=stated_horizon(replace(log, weight=count), job.horizon))

    def refit(number: Array) -> Fit:
        row_key, doubt_key = jax.random.split(jax.random.fold_in(key, number))
        if counted:
            weight = resample_counts(row_key, count, scheme)
        else:
            weight = resample_rows(row_key, count > 0, scheme)
        doubts = (log.weight < 0) & (log.converted == (number % 2 == 0))
        weight = jnp.where(doubts, exponential_weights(doubt_key, len(count)), weight)
        weight = jnp.where((number > 0) & weight.any(), weight, count)
        return fit_arranged(job, replace(log, weight=weight))

    # In turn on a CPU, no fit waits for the slowest.
    return jax.lax.map(refit, numbers) if lanes.on_cpu() else jax.vmap(refit)(numbers)


@partial(jax.jit, static_argnums=(1, 2))
def _doubts(log: Log, by_group: bool, own_delays: bool) -> Log:
    """A converted and a pending artificial row for each group, marked by weight -1 if needed.

    No resample of a group without conversions has any, so its interval would be [0, 0]. Adding the
    two rows in turn gives the mid-P interval of a small count instead.
    """
    sorted_by = log if by_group else replace(log, group=None)
    rows, conversions = (jnp.atleast_1d(sorted_by.by_group(w)) for w in (log.weight, log.events))
    # Rows for every one of many groups would add up, and widen an interval on their total.
    needed = (rows > 0) & ((jnp.minimum(conversions, rows - conversions) < FEW) | (len(rows) == 1))
    sums = jax.lax.map(
        lambda column: jnp.atleast_1d(sorted_by.by_group(column * log.weight)), log.columns
    )
    present = log.weight > 0
    soonest = jnp.where(present & (log.time > 0), log.time, log.time.max()).min()
    delay = jnp.full(len(rows), on_tick(typical_time(log), log.resolution))
    if by_group and not own_delays:  # so many at one time would bend the shared curve
        seen = jnp.cumsum(log.events)
        delay = log.time[
            jnp.searchsorted(seen, (jnp.arange(len(rows)) + 0.5) / len(rows) * seen[-1])
        ]
    delay = jnp.where(conversions.any(), delay, soonest)
    return replace(
        log,
        columns=jnp.tile(sums / jnp.where(rows > 0, rows, 1)[None], 2),
        time=jnp.append(delay, jnp.maximum(delay, jnp.where(present, log.time, 0).max())),
        converted=jnp.arange(2 * len(rows)) < len(rows),
        weight=jnp.tile(-needed.astype(jnp.float32), 2),
        group=None if log.group is None else jnp.tile(jnp.arange(len(rows), dtype=jnp.int32), 2),
    )


@jax.jit
def _first(fits: Fit) -> Fit:
    return jax.tree.map(lambda a: a[0], fits)


@partial(jax.jit, static_argnums=0)
def _summary(resamples: int, level: float, parts: list) -> tuple[Any, Any, Any, Any, Array]:
    values, converged = jax.tree.map(lambda *a: jnp.concatenate(a), *parts)
    draws, converged = jax.tree.map(lambda a: a[1 : resamples + 1], (values, converged))
    # The k-th of n draws has k / (n + 1) of the distribution below it.
    ranks = (1 + jnp.array([-level, level])) / 2 * (resamples + 1)
    low, high = (
        jax.tree.map(partial(jnp.quantile, q=q, axis=0), draws)
        for q in jnp.clip((ranks - 1) / (resamples - 1), 0, 1)
    )
    return _first(values), low, high, draws, (~converged).sum()
