"""Times that are whole ticks, where a time t stands for all from t to t + tick.

A tick of None means exact times. So does one of 0, which is what a traced log gets, since its
values cannot decide what is compiled.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.settings import check_real, is_traced

_FINE = 1e-4  # of the mean delay
_MANY, _COMMON = 5, 0.05  # a heavy tie has more conversions than this, and this share of them
_LEVELS = np.linspace(0.02, 0.98, 25, dtype=np.float32)  # quantiles, one of which lies in it


def stated_tick(resolution: float) -> Any:
    tick = check_real("resolution", resolution, at_least=0)
    return tick if is_traced(tick) or tick > 0 else None


def evident_tick(time: Any, converted: Any, weight: Any) -> Any:
    """The tick that a log's own times call for.

    A delay that many share has a probability, and no density. It gets the tick that all times are
    multiples of or, failing that, one too fine to move any other time.
    """
    xp = jnp if is_traced(time, converted, weight) else np
    delays, counts = xp.asarray(time), weight * converted
    if xp is np:
        delays, counts = delays[counts > 0], counts[counts > 0].astype(float)
        if not len(delays):
            return None
    order = xp.argsort(delays, stable=False)
    delays, counts = delays[order], counts[order]
    seen = xp.cumsum(counts)
    ties = tie_weights(delays, counts, delays[xp.searchsorted(seen, _LEVELS * seen[-1])])
    tied = ((ties > _MANY) & (ties >= _COMMON * counts.sum())).any()
    instant = ((delays == 0) & (counts > 0)).any()
    if xp is np and not (tied or instant):
        return None
    time = time * (weight > 0)
    longest = time.max() + (time.max() == 0)
    shortest = xp.where(time > 0, time, longest).min()
    ticks = time / shortest
    whole = (xp.abs(ticks - xp.round(ticks)) <= xp.minimum(1e-6 * ticks, 0.01)).all()
    mean = (counts * delays).sum() / xp.maximum(counts.sum(), 1e-30)
    fine = _FINE * xp.where(mean > 0, mean, longest)
    return stated_tick(xp.where(whole & (tied | instant), shortest, xp.where(tied, fine, 0)))


def tie_weights(times: Any, weights: Any, at: Any) -> Any:
    """For each of `at`, the total weight with that very time. `times` ascend."""
    xp = jnp if is_traced(times, weights, at) else np
    totals = xp.pad(xp.cumsum(weights), (1, 0))
    return totals[xp.searchsorted(times, at, "right")] - totals[xp.searchsorted(times, at, "left")]


def on_tick(time: Array, tick: Array | None) -> Array:
    """The start of the tick that holds each time."""
    if tick is None:
        return time
    ticks = jnp.floor(time / jnp.where(tick > 0, tick, 1) * (1 + 1e-6))  # despite rounding
    return jnp.where(tick > 0, jnp.minimum(ticks * tick, time), time)
