"""Ways to climb an objective over a pytree of parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxbandit.core.linalg import dot, gram_solver

Objective = Callable[[Any], Array]
Stretch = Callable[[Any], Any]  # linear; along its outputs the objective's curvature is about 1

LBFGS = optax.lbfgs()
_ROUNDING = 1e-6  # of an objective in float32
_SHORTEST_STEP = 2.0**-16
_REMEMBERED = 5
_PATIENCE = 20  # steps in which a line search gains nothing that float32 can show


def no_worse(value: Array, before: Array) -> Array:
    """False for NaN too."""
    return value >= before - _ROUNDING * jnp.abs(before)


def newton_step(objective: Objective, params: Any, stretch: Stretch) -> Any:
    """One Newton step, shortened until it does no harm."""
    before, gradient = jax.value_and_grad(objective)(params)
    step = stretch(*jax.linear_transpose(stretch, params)(gradient))

    def moved(share: Array) -> Any:
        return jax.tree.map(lambda a, b: a + share * b, params, step)

    def too_long(share: Array) -> Array:
        return (share > 0) & ~no_worse(objective(moved(share)), before)

    def shorten(share: Array) -> Array:
        return jnp.where(share > _SHORTEST_STEP, share / 2, 0)

    return moved(lax.while_loop(too_long, shorten, jnp.float32(1)))


class Climb(NamedTuple):
    params: Any
    steps: Array
    slope: Array  # the length of the gradient there
    gained: Array  # more than rounding could


class _Climbing(NamedTuple):
    here: Climb
    state: optax.OptState
    loss: Array
    gradient: Any
    flattest: Array  # the least slope so far
    mark: Array  # the loss when it or the slope last fell clearly
    idle: Array  # steps since then


def climb(
    objective: Objective,
    params: Any,
    optimizer: optax.GradientTransformation,
    tolerance: Array | float,
    max_steps: Array | float,
) -> Climb:
    """Run an optax optimiser until the gradient is shorter than `tolerance`, or it stalls."""
    optimizer = optax.with_extra_args_support(optimizer)
    start = optimizer.init(params)
    searches = optax.tree.get(start, "grad") is not None  # and so has evaluated its next point

    def loss(params: Any) -> Array:
        return -objective(params)

    def advance(old: _Climbing) -> _Climbing:
        update, state = optimizer.update(
            old.gradient,
            old.state,
            old.here.params,
            value=old.loss,
            grad=old.gradient,
            value_fn=loss,
        )
        params = optax.apply_updates(old.here.params, update)
        if searches:
            value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        else:
            value, gradient = jax.value_and_grad(loss)(params)
        gained = ~no_worse(-first.loss, -value)
        here = Climb(params, old.here.steps + 1, optax.tree.norm(gradient), gained)
        idle = searches & no_worse(-old.mark, -value) & (here.slope >= old.flattest)
        flattest, mark = jnp.minimum(old.flattest, here.slope), jnp.where(idle, old.mark, value)
        return _Climbing(here, state, value, gradient, flattest, mark, (old.idle + 1) * idle)

    def unfinished(now: _Climbing) -> Array:
        return (now.here.slope > tolerance) & (now.here.steps < max_steps) & (now.idle < _PATIENCE)

    value, gradient = jax.value_and_grad(loss)(params)
    zero, slope = jnp.int32(0), optax.tree.norm(gradient)
    first = _Climbing(
        Climb(params, zero, slope, jnp.bool_(False)), start, value, gradient, slope, value, zero
    )
    return lax.while_loop(unfinished, advance, first).here


class Anderson(NamedTuple):
    """Anderson's acceleration of an iteration x -> g(x) that climbs, slowly, to a fixed point."""

    outputs: Array  # [remembered + 1, size] the latest g(x), newest first
    residuals: Array  # likewise g(x) - x
    known: Array  # how many of those are filled
    trust: Array  # the share of a leap that is taken

    @staticmethod
    def empty(params: Any) -> "Anderson":
        zeros = jnp.zeros((_REMEMBERED + 1, ravel_pytree(params)[0].size), jnp.float32)
        return Anderson(zeros, zeros, jnp.int32(0), jnp.float32(1))

    def leap(self, objective: Objective, old: Any, new: Any) -> tuple["Anderson", Any]:
        """From `new` = g(`old`), extrapolate to the fixed point, unless that does harm."""
        output, unravel = ravel_pytree(new)
        residual = output - ravel_pytree(old)[0]
        outputs = jnp.concatenate([output[None], self.outputs[:-1]])
        residuals = jnp.concatenate([residual[None], self.residuals[:-1]])
        filled = jnp.arange(_REMEMBERED)[:, None] < self.known
        changes = jnp.where(filled, jnp.diff(residuals, axis=0), 0)
        mix = gram_solver(dot(changes, changes.T))(dot(changes, residual))
        leap = -dot(mix, jnp.diff(outputs, axis=0))
        # Where the objective is not concave, the nearest fixed point is a saddle behind us.
        leap = jnp.where(dot(leap, residual) < 0, -leap, leap)
        tries = jnp.stack([output, output + self.trust * leap])
        plain, bold = lax.map(lambda flat: objective(unravel(flat)), tries)
        taken = no_worse(bold, plain)
        trust = jnp.where(taken, jnp.minimum(2 * self.trust, 1), self.trust / 4)
        memory = Anderson(outputs, residuals, self.known + 1, trust)
        return memory, unravel(jnp.where(taken, tries[1], output))
