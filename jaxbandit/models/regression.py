"""The part that all smooth models share: base parameters, shifted in each row by a score."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit.core.ascent import Stretch, climb, newton_step
from jaxbandit.core.linalg import combine, dot, inverse_root, moments
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, one_of, real
from jaxbandit.models.covariates import Design, Network, Score, network_score
from jaxbandit.models.log import Log
from jaxbandit.models.pair import Fitter

FAINT = 1e-3


def faint(squares: Array) -> Array:
    """A penalty that keeps a fit finite where the data cannot, and otherwise goes unnoticed.

    It grows slowly, since one outlier can make whitened parameters huge.
    """
    return FAINT / 2 * jnp.log1p(squares)


class Family(NamedTuple):
    """What is particular to one model. Its functions take the base and each row's score."""

    start: Array  # of the base
    level: Array  # the change of the base that equals adding 1 to every score
    predict: Callable[[Array, Array], Array]
    log_terms: Callable[[Array, Array], Array]
    complete: Callable[
        [Array, Array], Array
    ]  # from `log_terms` and `converts`: each row's part of Q
    stretch: Callable[..., Stretch]  # of the base, given `converts` and each row's curvature too
    penalty: Callable[[Array], Array | float]
    finish: Callable[[Array, Score], Any]
    polish: Callable[[Array, Array, Array], Array] = lambda base, score, converts: base
    constant: Array | float = 0.0


class _Params(NamedTuple):
    base: Array
    slopes: Array
    network: Any


@pytree
class Regression:
    """The settings of a model with covariates."""

    by: str = one_of("features", "nothing", "group")
    """What it depends on."""
    penalty: float = real(0.0, at_least=0)
    """Costs half this times the variance of a linear score, or a network's sum of squares."""
    network: Network | None = None
    """A function of the features, in place of the linear one."""

    def __post_init__(self) -> None:
        if self.network is None:
            return
        name = type(self).__name__
        if not isinstance(self.network, Network):
            raise SettingError(f"{name}: network must be Network(params, apply)")
        if self.by == "group":
            raise SettingError(f"{name}: a network takes the features, so by cannot be group")
        object.__setattr__(self, "by", "features")

    def _fitter(self, log: Log, family: Family) -> Fitter:
        design = Design.of(log, self.by if self.network is None else "nothing")
        if self.network is not None:  # which need not be finite on padding
            real_row = log.columns[:, jnp.argmax(log.weight), None]
            log = replace(log, columns=jnp.where(log.weight[None] > 0, log.columns, real_row))
        bound = _Bound(self, log, design, family)
        weights = None if self.network is None else jax.tree.map(jnp.float32, self.network.params)
        return Fitter(
            start=_Params(family.start, jnp.zeros(len(design.columns), jnp.float32), weights),
            predict=lambda params: family.predict(params.base, bound.scores(params)),
            refit=bound.refit,
            finish=lambda params: family.finish(params.base, bound.fitted_score(params)),
            log_terms=lambda params: family.log_terms(params.base, bound.scores(params)),
            stretch=bound.stretch,
            penalty=bound.penalty,
            constant=family.constant,
            exact=self.network is None,
        )


class _Bound(NamedTuple):
    model: Regression
    log: Log
    design: Design
    family: Family

    def fitted_score(self, params: _Params) -> Score:
        if self.model.network is None:
            return self.design.score(params.slopes)
        return network_score(self.model.network, params.network)

    def scores(self, params: _Params) -> Array:
        if self.model.network is not None:
            return self.fitted_score(params)(self.log.columns.T, None)
        return combine(params.slopes, self.design.columns) if len(params.slopes) else jnp.float32(0)

    def penalty(self, params: _Params) -> Array:
        squares = optax.tree.norm((params.slopes, params.network), squared=True)
        return self.family.penalty(params.base) + self.model.penalty / 2 * squares + faint(squares)

    def complete(self, base: Array, scores: Array, converts: Array) -> Array:
        terms = self.family.complete(self.family.log_terms(base, scores), converts)
        return (self.log.weight * terms).sum()

    def stretch(self, params: _Params, converts: Array) -> Stretch:
        """Slopes turn about the mean row, weighted by curvature, which parts them from the base."""
        scores = jnp.broadcast_to(self.scores(params), converts.shape)
        slope = jax.grad(lambda scores: self.complete(params.base, scores, converts))
        curvature = jnp.maximum(-jax.jvp(slope, (scores,), (jnp.ones_like(scores),))[1], 0)
        of_base = self.family.stretch(params.base, scores, converts, curvature)
        dim, total = len(params.slopes), curvature.sum() + FAINT
        pivot, root = params.slopes, jnp.eye(dim, dtype=jnp.float32)
        if dim:
            pivot = dot(self.design.columns, curvature) / total
            ridge = self.model.penalty + FAINT / (1 + dot(params.slopes, params.slopes))
            root = inverse_root(moments(self.design.columns, curvature, pivot)[1] + ridge * root)

        def stretch(step: _Params) -> _Params:
            slopes = dot(step.slopes, root)
            base = of_base(step.base) - self.family.level * dot(pivot, slopes)
            return _Params(base, slopes, optax.tree.scale(total**-0.5, step.network))

        return stretch

    def refit(self, params: _Params, converts: Array) -> _Params:
        """Steps that never lower Q, the expected complete log-likelihood."""

        def expected(params: _Params) -> Array:
            return self.complete(params.base, self.scores(params), converts) - self.penalty(params)

        if self.model.network is not None:
            params = self._train(self.model.network, expected, params)
        stretch, weights = self.stretch(params, converts), params.network
        params = newton_step(
            lambda rest: expected(rest._replace(network=weights)),
            params._replace(network=None),
            stretch,
        )._replace(network=weights)
        return params._replace(base=self.family.polish(params.base, self.scores(params), converts))

    def _train(self, network: Network, expected: Callable, params: _Params) -> _Params:
        def objective(weights: Any) -> Array:
            return expected(params._replace(network=weights)) / (1 + self.log.events.sum())

        trained = climb(objective, params.network, network.optimizer, 1e-6, network.steps).params
        gains = objective(trained) > objective(params.network)  # or Adam would wander for ever
        return params._replace(network=optax.tree.where(gains, trained, params.network))
