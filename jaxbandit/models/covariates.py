"""How a row's features or group become one score, for conversions and delays alike."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxbandit.core.ascent import LBFGS
from jaxbandit.core.lanes import on_cpu
from jaxbandit.core.linalg import dot, moments, whitening
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, static, whole
from jaxbandit.models.log import Log

_MOST_INDICATORS = 256


@pytree
class Network:
    """A differentiable function of your own: `apply(params, x)` gives one row's score."""

    params: Any
    apply: Callable[[Any, Array], Array] = static()
    optimizer: optax.GradientTransformation = static(LBFGS)
    """Trains it in each M-step of the EM."""
    steps: int = whole(10)
    """Steps of the optimiser in each M-step."""

    def __post_init__(self) -> None:
        if not callable(self.apply):
            raise SettingError("Network takes the parameters, then a function apply(params, x)")

    def __call__(self, features: Array) -> Array:
        """Scores for features of shape [..., dim]."""
        rows = features.reshape(-1, features.shape[-1])
        with jax.default_matmul_precision(None if on_cpu() else "highest"):
            scores = jax.vmap(self.apply, (None, 0))(self.params, rows)
        if scores.size != len(rows):
            raise SettingError(f"apply must give one number a row, not shape {scores.shape[1:]}")
        return scores.reshape(features.shape[:-1])


@pytree
class Score:
    """A fitted score. A linear one is 0 at the log's mean row."""

    coefficients: Array  # for each feature or group, in the features' own units
    centre: Array
    network: Network | None
    by: str = static()

    def __call__(self, features: Array | None, group: Array | None) -> Array:
        if self.by == "nothing":
            return jnp.float32(0)
        if self.by == "group":
            return of_group(jnp.where(self.centre > 0, self.coefficients - self.offset, 0), group)
        if features is None:
            if self.network is None and not len(self.centre):
                return jnp.float32(0)
            raise SettingError("this model depends on the features, so give them")
        features = jnp.asarray(features)
        if self.network is not None:
            return self.network(features)
        return dot(features - jnp.broadcast_to(self.centre, features.shape), self.coefficients)

    @property
    def offset(self) -> Array:
        """What the score lacks of the plain product with the coefficients."""
        return dot(self.centre, self.coefficients)


class Design(NamedTuple):
    """Centred and whitened columns, on which no fit depends on a feature's unit or origin."""

    columns: Array  # [dim, rows]
    centre: Array
    basis: Array
    by: str

    @staticmethod
    def of(log: Log, by: str) -> "Design":
        raw = log.columns if by == "features" else _indicators(log, by)
        if not len(raw):
            return Design(raw, jnp.zeros(0, jnp.float32), jnp.zeros((0, 0), jnp.float32), by)
        share = log.weight / log.weight.sum()
        # Measured from one of its own values, a constant feature is exactly 0.
        origin = raw[:, jnp.argmax(log.weight)]
        apart = jnp.where(log.weight[None] > 0, raw - origin[:, None], 0)
        span = jnp.abs(apart).max(axis=1)  # keeps squares within float32's range
        unit = jnp.where(span > 0, 1 / span, 0)
        mean = dot(apart, share)
        columns = (apart - mean[:, None]) * unit[:, None]
        # What is left of nearly collinear features shows only once the rest is whitened.
        first = whitening(moments(columns, share)[1])
        columns = dot(first, columns)
        left, squares = moments(columns, share)  # `left` is what rounding left of the mean
        second = whitening(squares - jnp.outer(left, left), again=True)
        return Design(dot(second, columns), origin + mean, dot(second, first) * unit[None], by)

    def score(self, slopes: Array) -> Score:
        """The score with these slopes on the whitened columns."""
        return Score(dot(slopes, self.basis), self.centre, None, self.by)


def network_score(network: Network, params: Any) -> Score:
    nothing = jnp.zeros(0, jnp.float32)
    return Score(nothing, nothing, replace(network, params=params), "features")


def required_group(log: Log) -> Array:
    if log.group is None:
        raise SettingError("this model depends on the group, so give one: Log.of(..., group=...)")
    return log.group


def of_group(table: Array, group: Array | None) -> Array:
    """A group's entry, or NaN for a group that the log did not have."""
    if group is None:
        raise SettingError("this model depends on the group, so give one: group=...")
    return jnp.asarray(table).at[group].get(mode="fill", wrap_negative_indices=False)


def _indicators(log: Log, by: str) -> Array:
    if by == "nothing":
        return log.columns[:0]
    if log.groups > _MOST_INDICATORS:
        raise SettingError(
            f"a regression by group takes up to {_MOST_INDICATORS} groups, not {log.groups:,}. "
            "PerArm() and KaplanMeier(by='group') take any number."
        )
    return jax.nn.one_hot(required_group(log), log.groups, dtype=jnp.float32, axis=0)
