"""BootstrapLinTS: Algorithm 1 of Gigli & Stella (2024), "Bootstrap Your Conversions"."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.common import default_m, require_arm_features
from jaxbandit.core import draws
from jaxbandit.core.choice import choose_best
from jaxbandit.core.history import History
from jaxbandit.core.lanes import ALIGNMENT, map_over
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import SettingError, real, static, whole
from jaxbandit.core.vectors import prepend
from jaxbandit.models import KaplanMeier, Linear, LinearRate, Log, fit_em, poisson_weights

_MOST_MEMBERS = 8
_EM = {"max_iterations": 200, "check_every": 4}


@pytree
class State:
    history: History
    members: LinearRate  # [members, dim]: this round's draws from the bootstrap
    max_delay: int = static()
    longest_age: int | None = static()


@pytree
class BootstrapLinTS:
    """Thompson sampling by refitting conversions and delays to a new resample every round.

    The resample is Poisson, not multinomial, and the paper's stopping rule is tested every
    fourth iteration, so a fit runs at least as long as in the paper.
    """

    m: int | None = whole(None)
    """Ignore conversions later than this. By default, use all that the environment shows."""
    n_prior: int = whole(10)
    """Artificial rows in each resample."""
    max_delay: int | None = whole(None)
    """Artificial times lie below this. By default the window, or 500 without one."""
    members: int | None = whole(None)
    """Resamples fitted each round. By default one for each request, up to 8."""
    tolerance: float = real(1e-3, above=0)
    """EM stops when no row's p F(time) moves by this much."""

    def init(self, key: Array, spec: Spec) -> State:
        require_arm_features(self, spec)
        if spec.rewards != "conversions":
            raise SettingError("BootstrapLinTS needs conversions, not real-valued rewards")
        window = _least(self.m, spec.window)
        members = self.members or min(spec.batch, _MOST_MEMBERS)
        spare = -(spec.capacity + self.n_prior) % ALIGNMENT  # so that the log vectorises
        return State(
            History.empty(replace(spec, capacity=spec.capacity + spare), window),
            LinearRate(jnp.zeros((members, spec.dim), jnp.float32)),
            max_delay=self.max_delay or default_m(window),
            longest_age=_least(window, spec.horizon),
        )

    def select(self, key: Array, state: State, context: Context) -> Decision:
        # All arms share F, so the largest p(x) is also the largest p(x) F(horizon).
        return choose_best(key, state.members(context.rows), context.mask)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        history, info = state.history.record(feedback)
        draw = partial(self._draw, replace(state, history=history), feedback.clock)
        keys = draws.split(key, len(state.members.theta))
        theta, iterations, converged = map_over(draw, keys)
        finite = jnp.isfinite(theta).all(axis=1)
        members = LinearRate(jnp.where(finite[:, None], theta, 0))
        info = info._replace(
            iterations=iterations.sum(), unconverged=(~converged).sum(), failed=(~finite).sum()
        )
        return replace(state, history=history, members=members), info

    def _draw(self, state: State, clock: Array, key: Array) -> tuple[Array, Array, Array]:
        """Lines 4 to 12: add artificial rows to the history, resample, and fit."""
        prior_key, resample_key = draws.split(key)
        dim = len(state.history.columns)
        artificial = _artificial_rows(prior_key, self.n_prior, dim, state.max_delay)
        observed = state.history.columns, *state.history.outcomes(clock)
        columns, time, converted, present = map(prepend, artificial, observed)
        weight = jnp.where(present, poisson_weights(resample_key, len(time)), 0)

        ticks = None if state.longest_age is None else max(state.longest_age + 1, state.max_delay)
        log = Log(columns, time, converted, weight, ticks, ordered_from=self.n_prior)
        # The artificial rows point in all directions, so the features need no whitening.
        fit = fit_em(log, Linear(whiten=False), KaplanMeier(), tolerance=self.tolerance, **_EM)
        # Labels that are all alike say nothing about the arms: theta = 0 plays at random.
        all_converted = (converted | (weight == 0)).all()
        return jnp.where(all_converted, 0, fit.conversion.theta), fit.iterations, fit.converged


def _artificial_rows(key: Array, rows: int, dim: int, max_delay: int) -> tuple[Array, ...]:
    """Each row has its own x and theta, converts with chance x . theta, and has a uniform time."""
    uniform = draws.uniform(key, 2 * dim + 2, rows)
    x, theta = (v / jnp.linalg.norm(v, axis=0, keepdims=True) for v in jnp.split(uniform[2:], 2))
    converted = uniform[0] < (x * theta).sum(axis=0)
    return x, (uniform[1] * max_delay).astype(jnp.int32), converted, jnp.ones(rows, bool)


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)
