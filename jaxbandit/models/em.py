"""Expectation-maximisation for delayed conversions (Gigli & Stella 2024, section 2)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core import lanes
from jaxbandit.core.settings import check_real, check_whole
from jaxbandit.models.log import Converted, Log, Rows, with_pending


class Fitter(NamedTuple):
    """A model bound to one log.

    A conversion model predicts p(x); a delay model predicts S(time | x).
    """

    start: Any  # the first parameters
    refit: Callable[[Any, Array], Any]  # the M-step, from each pending row's chance to convert
    on_pending: Callable[[Any], Array]
    on_converted: Callable[[Any, Rows], Array]
    finish: Callable[[Any], Any]  # the fitted model that the caller gets


class Model(Protocol):
    def summarise(self, converted: Converted) -> Any:
        """Reduce the converted rows to what the M-step needs of them."""

    def bind(self, summary: Any, pending: Rows) -> Fitter:
        """Prepare to fit the log that has this summary and these pending rows."""


class Fit(NamedTuple):
    """A fitted pair of models. Only the product p(x) F(t) is identified, not p(x) alone."""

    conversion: Any  # features -> p(x)
    delay: Any  # time -> S(time)
    iterations: Array
    converged: Array

    def within(self, features: Array, time: Array) -> Array:
        """The probability of converting with a delay of at most `time`."""
        return self.conversion(features) * (1 - self.delay(time))


def converts_later(rate: Array, survival: Array) -> Array:
    """Equation 1: a pending row converts with probability p S / (1 - p + p S)."""
    later = rate * survival
    return later / jnp.maximum(1 - rate + later, 1e-30)


def fit_em(
    log: Log,
    conversion: Model,
    delay: Model,
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 200,
    check_every: int = 1,
) -> Fit:
    """Alternate equation 1 with both models' weighted fits.

    It stops once an iteration moves no row's p F(time) by `tolerance`. That is tested every
    `check_every` iterations, since each test makes a GPU wait for the host; the limit of
    iterations is rounded up to a multiple of it.
    """
    tolerance = check_real("tolerance", tolerance, at_least=0)
    limit = check_whole("max_iterations", max_iterations)
    return _jitted(
        check_whole("check_every", check_every), log, conversion, delay, tolerance, limit
    )


@partial(jax.jit, static_argnums=0)
def _jitted(stride: int, *args: Any) -> Fit:
    return lanes.in_turn_on_cpu(partial(_fit, stride))(*args)


def _fit(
    stride: int, log: Log, conversion: Model, delay: Model, tolerance: float, limit: int
) -> Fit:
    converted = Converted.of(log)
    rate_summary, delay_summary = conversion.summarise(converted), delay.summarise(converted)

    def run(pending: Rows) -> Fit:
        rates, delays = conversion.bind(rate_summary, pending), delay.bind(delay_summary, pending)

        def on_pending(params: tuple) -> tuple[Array, Array]:
            return rates.on_pending(params[0]), delays.on_pending(params[1])

        def iterate(_: Array, pair: tuple) -> tuple:
            params = pair[1]
            converts = converts_later(*on_pending(params))
            return params, (rates.refit(params[0], converts), delays.refit(params[1], converts))

        def advance(carry: tuple) -> tuple:
            params, iterations, _ = carry
            pair = lax.fori_loop(0, stride, iterate, (params, params), unroll=not lanes.on_cpu())

            def move_of_converted(largest: Array, rows: Rows) -> Array:
                fits = [
                    (rates.on_converted(a, rows), delays.on_converted(b, rows)) for a, b in pair
                ]
                return jnp.maximum(largest, _largest_move(rows, *fits))

            move = _largest_move(pending, *map(on_pending, pair))
            # Converted rows take no part in an iteration, so look at them only when all else holds.
            move = lax.cond(
                lanes.largest_of_lanes(move < tolerance),
                lambda: converted.fold(move_of_converted, move),
                lambda: move,
            )
            return pair[1], iterations + stride, move < tolerance

        params, iterations, converged = lax.while_loop(
            lambda carry: ~carry[2] & (carry[1] < limit),
            advance,
            ((rates.start, delays.start), jnp.int32(0), jnp.bool_(False)),
        )
        return Fit(rates.finish(params[0]), delays.finish(params[1]), iterations, converged)

    return with_pending(log, converted.extent, run)


def _largest_move(rows: Rows, *fits: tuple[Array, Array]) -> Array:
    """The most that a row's p F(time) differs between two fits, each given as (p, S)."""
    before, after = (rate * (1 - survival) for rate, survival in fits)
    return jnp.where(rows.weight > 0, jnp.abs(after - before), 0).max()
