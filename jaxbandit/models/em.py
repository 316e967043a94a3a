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
    tolerance: float | None = None,
    max_iterations: int = 1000,
    check_every: int = 1,
) -> Fit:
    """Alternate equation 1 with both models' weighted fits.

    It stops once an iteration moves no row's p F(time) by more than `tolerance`. By default that
    is 1e-4 of the share of rows converted: the paper's 1e-3 stops far too early at rates near 1%.
    The rule is tested every `check_every` iterations, since each test makes a GPU wait for the
    host; the limit of iterations is rounded up to a multiple of that.
    """
    if tolerance is not None:
        tolerance = check_real("tolerance", tolerance, at_least=0)
    limit, stride = (
        check_whole("max_iterations", max_iterations),
        check_whole("check_every", check_every),
    )
    return _jitted(stride, log, conversion, delay, tolerance, limit)


class _Params(NamedTuple):
    rate: Any
    delay: Any


class _Progress(NamedTuple):
    params: _Params
    iterations: Array
    converged: Array


@partial(jax.jit, static_argnums=0)
def _jitted(stride: int, *args: Any) -> Fit:
    return lanes.in_turn_on_cpu(partial(_fit, stride))(*args)


def _fit(
    stride: int, log: Log, conversion: Model, delay: Model, tolerance: Array | None, limit: Array
) -> Fit:
    converted = Converted.of(log)
    rate_summary, delay_summary = conversion.summarise(converted), delay.summarise(converted)
    if tolerance is None:
        tolerance = 1e-4 * jnp.nan_to_num(converted.rows.weight.sum() / log.weight.sum())

    def run(pending: Rows) -> Fit:
        rates, delays = conversion.bind(rate_summary, pending), delay.bind(delay_summary, pending)
        end = lax.while_loop(
            lambda progress: ~progress.converged & (progress.iterations < limit),
            partial(_advance, rates, delays, converted, pending, stride, tolerance),
            _Progress(_Params(rates.start, delays.start), jnp.int32(0), jnp.bool_(False)),
        )
        fitted = rates.finish(end.params.rate), delays.finish(end.params.delay)
        return Fit(*fitted, end.iterations, end.converged)

    return with_pending(log, converted.extent, run)


def _advance(
    rates: Fitter,
    delays: Fitter,
    converted: Converted,
    pending: Rows,
    stride: int,
    tolerance: Array,
    progress: _Progress,
) -> _Progress:
    """`stride` iterations, then the stopping rule on the last of them."""

    def on_pending(params: _Params) -> tuple[Array, Array]:
        return rates.on_pending(params.rate), delays.on_pending(params.delay)

    def on_converted(params: _Params, rows: Rows) -> tuple[Array, Array]:
        return rates.on_converted(params.rate, rows), delays.on_converted(params.delay, rows)

    def iterate(_: Array, last_two: tuple[_Params, _Params]) -> tuple[_Params, _Params]:
        params = last_two[1]
        converts = converts_later(*on_pending(params))
        return params, _Params(
            rates.refit(params.rate, converts), delays.refit(params.delay, converts)
        )

    start = progress.params, progress.params
    old, new = lax.fori_loop(0, stride, iterate, start, unroll=not lanes.on_cpu())

    def include(move: Array, rows: Rows) -> Array:
        return jnp.maximum(
            move, _largest_move(rows, on_converted(old, rows), on_converted(new, rows))
        )

    move = _largest_move(pending, on_pending(old), on_pending(new))
    # Converted rows take no part in an iteration, so look at them only when all else holds.
    likely = lanes.largest_of_lanes(move <= tolerance)
    move = lax.cond(likely, partial(converted.fold, include), lambda move: move, move)
    return _Progress(new, progress.iterations + stride, move <= tolerance)


def _largest_move(rows: Rows, *fits: tuple[Array, Array]) -> Array:
    """The most that a row's p F(time) differs between two fits, each given as (p, S)."""
    before, after = (rate * (1 - survival) for rate, survival in fits)
    return jnp.where(rows.weight > 0, jnp.abs(after - before), 0).max()
