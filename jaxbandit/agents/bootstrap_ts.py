"""Algorithm 1 of Gigli & Stella (2024), "Bootstrap Your Conversions", for any pair of models."""

from dataclasses import field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit import models
from jaxbandit.agents.artificial import PaperPrior, scaled_prior, scaled_rows
from jaxbandit.agents.common import least, named, require_arm_features
from jaxbandit.agents.members import Member, fit_member
from jaxbandit.core import draws
from jaxbandit.core.choice import choose_best
from jaxbandit.core.history import History
from jaxbandit.core.lanes import ALIGNMENT, largest_of_lanes, map_over
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import SettingError, check_real, one_of, real, static, whole
from jaxbandit.core.vectors import prepend
from jaxbandit.models.pair import check_pair
from jaxbandit.models.regression import Regression
from jaxbandit.models.resampling import poisson_weights

CONVERSIONS = {"linear": models.Linear, "logistic": models.Logistic, "per-arm": models.PerArm}
DELAYS = {
    "kaplan-meier": models.KaplanMeier,
    "step-hazard": models.StepHazard,
    "cox": models.Cox,
    "exponential": models.Exponential,
    "weibull": models.Weibull,
    "lognormal": models.Lognormal,
}
_MOST_MEMBERS = 8
_REQUESTS_A_REFIT = 25


@pytree
class State:
    history: History
    members: Member  # stacked: the latest draws from the bootstrap
    rounds: Array
    spec: Spec = static()


@pytree
class BootstrapTS:
    """Thompson sampling by refitting any conversion and delay models to resampled histories."""

    conversion: Any = field(default_factory=models.Logistic)
    """A conversion model, or its name."""
    delay: Any = field(default_factory=models.StepHazard)
    """A delay model, or its name."""
    delay_by: str = one_of("model", "nothing", "features", "arm")
    """What the delays depend on, if not what the delay model itself says."""
    delay_penalty: float = real(20.0, at_least=0)
    """Added to the penalty on a linear score of the delays, whose noise would explore too much."""
    members: int | None = whole(None)
    """Resamples fitted at a time. By default one for each request of a batch, up to 8."""
    refit_every: int | None = whole(None)
    """Rounds between refits. By default, enough for 25 requests."""
    prior: float | PaperPrior = 0.5
    """Artificial conversions for each arm, or for each end of each feature."""
    m: int | None = whole(None)
    """Ignore conversions later than this. By default, use all that the environment shows."""
    horizon: int | None = whole(None, at_least=0)
    """Score by the chance to convert within this. By default the window, or else the oldest age."""
    tolerance: float | None = real(None, above=0)
    """Fit by EM until no row's p F(time) moves by this much. By default, well within the noise."""

    def __post_init__(self) -> None:
        conversion = named("BootstrapTS: conversion", self.conversion, CONVERSIONS)
        delay = named("BootstrapTS: delay", self.delay, DELAYS)
        check_pair(conversion, delay)
        prior = self.prior
        if not isinstance(prior, PaperPrior):
            prior = check_real("BootstrapTS: prior", prior, above=0)
        vars(self).update(conversion=conversion, delay=delay, prior=prior)
        self._delay_model()

    def init(self, key: Array, spec: Spec) -> State:
        if spec.rewards == "values":
            raise SettingError("a bootstrap agent needs conversions, not real-valued rewards")
        dim = spec.dim if self._uses("features") else 0
        arms = (spec.arm_ids or spec.arms) if self._uses("group") else 0
        if not arms:
            require_arm_features(self, spec if dim else replace(spec, arm_dim=0))
        extra = self.prior.rows if isinstance(self.prior, PaperPrior) else scaled_rows(dim, arms)
        spare = -(spec.capacity + extra) % ALIGNMENT  # so that the log vectorises
        roomy = replace(spec, capacity=spec.capacity + spare)
        history = History.empty(roomy, least(self.m, spec.window), arms or None)
        state = State(history, None, jnp.int32(0), spec)  # type: ignore[arg-type]
        shapes = jax.eval_shape(self._refit, key, state, jnp.int32(0))[0]
        return replace(state, members=jax.tree.map(jnp.zeros_like, shapes))

    def select(self, key: Array, state: State, context: Context) -> Decision:
        scores = map_over(lambda member: member.scores(context), state.members)
        return choose_best(key, scores, context.mask)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        history, recorded = state.history.record(feedback)
        refit = partial(self._refit, key, replace(state, history=history), feedback.clock)
        period = self.refit_every or -(-_REQUESTS_A_REFIT // state.spec.batch)
        if period == 1:
            members, fitted = refit()
        else:
            due, kept = state.rounds % period == 0, (state.members, jax.tree.map(jnp.int32, Info()))
            fresh = lax.cond(largest_of_lanes(due), refit, lambda: kept)
            members, fitted = jax.tree.map(partial(jnp.where, due), fresh, kept)
        info = jax.tree.map(jnp.add, recorded, fitted)
        return State(history, members, state.rounds + 1, state.spec), info

    def _refit(self, key: Array, state: State, clock: Array) -> tuple[Member, Info]:
        keys = draws.split(key, self.members or min(state.spec.batch, _MOST_MEMBERS))
        members, infos = map_over(partial(self._draw, state, clock), keys)
        return members, jax.tree.map(lambda count: count.sum(dtype=jnp.int32), infos)

    def _draw(self, state: State, clock: Array, key: Array) -> tuple[Member, Info]:
        """Lines 4 to 12: draw an artificial history, resample the real one, and fit to both."""
        prior_key, resample_key = draws.split(key)
        history = state.history
        time, converted, present = history.outcomes(clock)
        columns = history.columns if self._uses("features") else history.columns[:0]
        weight, tick = present.astype(jnp.float32), jnp.float32(1)
        real = models.Log(columns, time, converted, weight, history.arm_id, tick, history.arms or 1)
        if isinstance(self.prior, PaperPrior):
            artificial = self.prior.draw(prior_key, real)
        else:
            artificial = scaled_prior(prior_key, real, history.ages(clock), self.prior)
        log = artificial.per_row(prepend, real)
        copies = poisson_weights(resample_key, len(log.time))
        if not isinstance(self.prior, PaperPrior):  # its weights are random already, and never 0
            copies = jnp.where(jnp.arange(len(copies)) < len(artificial.time), 1, copies)

        horizon = least(self.horizon, history.window)
        return fit_member(
            replace(log, weight=log.weight * copies),
            self.conversion,
            self._delay_model(),
            self.tolerance,
            horizon=jnp.maximum(clock - 1, 0) if horizon is None else jnp.int32(horizon),
            ticks=self._ticks(state),
            ordered_from=len(artificial.time),
        )

    def _ticks(self, state: State) -> int | None:
        """A bound on the times of real and artificial rows, if there is one."""
        longest = least(state.history.window, state.spec.horizon)
        artificial = self.prior.max_delay if isinstance(self.prior, PaperPrior) else 0
        return None if longest is None else max(longest + 1, artificial)

    def _delay_model(self) -> Any:
        delay = self.delay
        if self.delay_by != "model":
            delay = replace(delay, by="group" if self.delay_by == "arm" else self.delay_by)
        if isinstance(delay, Regression) and delay.network is None:
            delay = replace(delay, penalty=delay.penalty + self.delay_penalty)
        return delay

    def _uses(self, covariates: str) -> bool:
        return covariates in (self.conversion.by, self._delay_model().by)
