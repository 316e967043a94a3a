"""The incremental BootstrapLinTS that Gigli & Stella (2024) propose in their section 5.2."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.agents.artificial import PaperPrior
from jaxbandit.agents.common import default_m, least, require_arm_features
from jaxbandit.core import draws
from jaxbandit.core.choice import choose_best
from jaxbandit.core.history import History
from jaxbandit.core.linalg import dot, gram_solver, moments
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import SettingError, whole
from jaxbandit.core.vectors import prepend, running_product_from_end, running_sum, take, tally
from jaxbandit.models import Log, converts_later
from jaxbandit.models.linear import linear_rate
from jaxbandit.models.resampling import poisson_weights


class State(NamedTuple):
    history: History
    seeds: Array  # [members, 2] of each member's artificial rows and weights, which last
    theta: Array  # [members, dim]
    survival: Array  # [members, ticks] S, from the longest time down to 0
    turn: Array


@pytree
class EnsembleTS:
    """Ensemble sampling (Lu & Van Roy 2017) with BootstrapLinTS's models.

    Each member has its own artificial rows and its own Poisson weight for each decision, both for
    good. Members take turns at one EM iteration, from where they left off.
    """

    members: int = whole(8)
    """Each request follows one at random."""
    m: int | None = whole(None)
    """Ignore conversions later than this. By default, use all that the environment shows."""
    n_prior: int = whole(10)
    """Artificial rows of each member."""
    steps: int | None = whole(None)
    """EM iterations in a round. By default one for each request, up to one for each member."""

    def init(self, key: Array, spec: Spec) -> State:
        require_arm_features(self, spec)
        window = least(self.m, spec.window)
        longest = least(window, spec.horizon)
        if longest is None or spec.rewards == "values":
            raise SettingError("EnsembleTS needs conversions, and a window, a horizon or m")
        return State(
            History.empty(spec, window),
            draws.integers(key, self.members, 2).astype(jnp.uint32),
            jnp.zeros((self.members, spec.dim), jnp.float32),
            jnp.ones((self.members, max(longest + 1, default_m(window))), jnp.float32),
            jnp.int32(0),
        )

    def select(self, key: Array, state: State, context: Context) -> Decision:
        return choose_best(key, linear_rate(state.theta, context.rows.T), context.mask)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        history, info = state.history.record(feedback)
        steps = self.steps or min(len(feedback.played.id), self.members)

        def step(_: Array, state: State) -> State:
            turn = state.turn
            log = self._resample(state.seeds[turn], history, feedback.clock)
            theta, survival = _em_iteration(log, state.theta[turn], state.survival[turn])
            return state._replace(
                theta=lax.dynamic_update_index_in_dim(state.theta, theta, turn, 0),
                survival=lax.dynamic_update_index_in_dim(state.survival, survival, turn, 0),
                turn=(turn + 1) % self.members,
            )

        state = lax.fori_loop(0, steps, step, state._replace(history=history))
        return state, info._replace(iterations=steps, failed=~jnp.isfinite(state.theta).all())

    def _resample(self, seed: Array, history: History, clock: Array) -> Log:
        prior_key, weight_key = draws.split(jax.random.wrap_key_data(seed, impl="threefry2x32"))
        time, converted, present = history.outcomes(clock)
        real = Log(history.columns, time, converted, present.astype(jnp.float32))
        real = replace(real, weight=real.weight * poisson_weights(weight_key, len(time)))
        prior = PaperPrior(self.n_prior, default_m(history.window))
        return prior.draw(prior_key, real).per_row(prepend, real)


def _em_iteration(log: Log, theta: Array, survival: Array) -> tuple[Array, Array]:
    """Equation 1, then least squares and Kaplan-Meier on a table of ticks."""
    row = jnp.clip(len(survival) - 1 - log.time, 0, len(survival) - 1)
    later = converts_later(linear_rate(theta, log.columns), take(survival, row))
    mass = log.weight * jnp.where(log.converted, 1, later)
    theta = gram_solver(moments(log.columns, log.weight)[1])(dot(log.columns, mass))
    events, leaving = (tally(jnp.zeros_like(survival), row, a) for a in (log.events, mass))
    hazard = events / jnp.maximum(running_sum(leaving), 1e-30)
    return theta, running_product_from_end(jnp.maximum(1 - hazard, 0))
