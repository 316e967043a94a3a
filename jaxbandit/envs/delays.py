"""Delay laws. Each draws whole ticks; a delay of 0 is seen by the very next round."""

from dataclasses import fields
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit.core.draws import normal, split, uniform
from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import LARGEST_WHOLE, SettingError, check_real, real

NEVER = LARGEST_WHOLE  # no run is this long
_EXACT = 2**24  # float32 holds every whole number up to here

# Quantiles (probability: seconds) of the click-to-conversion delays in Criteo's attribution data
# (Diemert et al. 2017), after the kernel smoothing of Vernade et al. (2020).
_CRITEO = {
    0.0: 1, 0.01: 22, 0.025: 39, 0.05: 67, 0.1: 153, 0.15: 395, 0.2: 1_234, 0.25: 5_733,
    0.3: 37_960, 0.35: 84_269, 0.4: 137_189, 0.45: 207_445, 0.5: 291_351, 0.55: 385_723,
    0.6: 495_801, 0.65: 618_745, 0.7: 772_176, 0.75: 949_527, 0.8: 1_150_494, 0.85: 1_393_997,
    0.9: 1_664_276, 0.95: 2_016_520, 0.975: 2_269_403, 0.99: 2_443_317, 1.0: 2_591_997,
}  # fmt: skip
_CRITEO_SECONDS_A_TICK = 100


class Delay(Protocol):
    def sample(self, key: Array, size: int) -> Array:
        """Draw `size` delays as int32, at most `NEVER`."""


def _ticks(delay: Array) -> Array:
    return jnp.minimum(delay, NEVER).astype(jnp.int32)


class _RoundedDown:
    """A law of real durations."""

    def durations(self, key: Array, size: int) -> Array:
        raise NotImplementedError

    def sample(self, key: Array, size: int) -> Array:
        return _ticks(self.durations(key, size))


def durations(law: Delay, key: Array, size: int) -> Array:
    """Draws before they are rounded down, which is when to stretch them."""
    return getattr(law, "durations", law.sample)(key, size).astype(jnp.float32)


@pytree
class Geometric:
    """Geometric on 1, 2, 3, ..."""

    mean: float = real(at_least=1)

    def sample(self, key: Array, size: int) -> Array:
        return _ticks(1 + jnp.log(uniform(key, size)) / jnp.log1p(-1 / self.mean))


@pytree
class Fixed:
    """Always the same delay."""

    ticks: float = real(integral=True, at_least=0, at_most=_EXACT)

    def sample(self, key: Array, size: int) -> Array:
        return _ticks(jnp.full(size, self.ticks))


@pytree
class Uniform:
    """Uniform on low, ..., high - 1."""

    low: float = real(integral=True, at_least=0, at_most=_EXACT)
    high: float = real(integral=True, at_least=1, at_most=_EXACT)

    def __post_init__(self) -> None:
        check_real("Uniform: high - low", self.high - self.low, above=0)

    def sample(self, key: Array, size: int) -> Array:
        return jax.random.randint(key, (size,), jnp.int32(self.low), jnp.int32(self.high), "int32")


@pytree
class Pareto(_RoundedDown):
    """Pareto with minimum 1, rounded down: P(delay >= t) = t ** -alpha."""

    alpha: float = real(above=0)

    def durations(self, key: Array, size: int) -> Array:
        return uniform(key, size) ** (-1 / self.alpha)


@pytree
class PacketLoss:
    """No delay, except that a share p of the rewards never arrives."""

    p: float = real(at_least=0, at_most=1)

    def sample(self, key: Array, size: int) -> Array:
        return _ticks(jnp.where(uniform(key, size) < self.p, NEVER, 0))


@pytree
class Student:
    """The absolute value of a scaled Student's t, rounded to the nearest tick."""

    df: float = real(above=0)
    scale: float = real(above=0)

    def sample(self, key: Array, size: int) -> Array:
        # The polar form needs no rejection loop, unlike jax.random.t.
        radial, angular = uniform(key, 2, size)
        radius = jnp.sqrt(self.df * jnp.expm1(-2 / self.df * jnp.log(radial)))
        return _ticks(jnp.round(self.scale * radius * jnp.sin(jnp.pi / 2 * angular)))


@pytree
class Weibull(_RoundedDown):
    """Weibull, rounded down: P(delay >= t) = exp(-(t / scale) ** shape)."""

    scale: float = real(above=0)
    shape: float = real(above=0)

    def durations(self, key: Array, size: int) -> Array:
        return self.scale * (-jnp.log(uniform(key, size))) ** (1 / self.shape)


@pytree
class Lognormal(_RoundedDown):
    """The exponential of N(mu, sigma squared), rounded down."""

    mu: float = real()
    sigma: float = real(at_least=0)

    def durations(self, key: Array, size: int) -> Array:
        return jnp.exp(self.mu + self.sigma * normal(key, size))


@pytree
class Criteo(_RoundedDown):
    """Criteo's click-to-conversion delays (Diemert et al. 2017), at 100 seconds a tick."""

    def durations(self, key: Array, size: int) -> Array:
        probability, log_seconds = np.array(list(_CRITEO)), np.log(list(_CRITEO.values()))
        start, width, rise = np.float32(
            [[probability[:-1]], [np.diff(probability)], [np.diff(log_seconds)]]
        )
        # Linear interpolation in log time as a sum of ramps, which needs no search.
        ramps = jnp.clip((uniform(key, size, 1) - start) / width, 0, 1)
        return jnp.exp((ramps * rise).sum(axis=1)) / _CRITEO_SECONDS_A_TICK


@pytree
class Spike(_RoundedDown):
    """A share of the delays is exactly `ticks`, as after a free trial. The others are Weibull."""

    ticks: float = real(integral=True, at_least=0, at_most=_EXACT)
    share: float = real(at_least=0, at_most=1)
    scale: float = real(5.0, above=0)
    shape: float = real(0.8, above=0)

    def durations(self, key: Array, size: int) -> Array:
        lot_key, others_key = split(key)
        others = Weibull(self.scale, self.shape).durations(others_key, size)
        return jnp.where(uniform(lot_key, size) < self.share, self.ticks, others)


@pytree
class Empirical(_RoundedDown):
    """Drawn with replacement from delays of your own, rounded down."""

    delays: Array | np.ndarray = real(at_least=0, ndim=1)

    def __post_init__(self) -> None:
        if np.size(self.delays) == 0:
            raise SettingError("Empirical: delays must be a list of one or more numbers")

    def durations(self, key: Array, size: int) -> Array:
        return jax.random.choice(key, jnp.asarray(self.delays), (size,))


_FAMILIES: tuple[type, ...] = (
    Geometric, Fixed, Uniform, Pareto, PacketLoss, Student, Weibull, Lognormal, Criteo
)  # fmt: skip


@pytree
class _Interchangeable:
    """One of the built-in laws, picked by a leaf."""

    family: int
    laws: tuple

    def sample(self, key: Array, size: int) -> Array:
        return lax.switch(self.family, [partial(law.sample, size=size) for law in self.laws], key)

    def durations(self, key: Array, size: int) -> Array:
        draws = [partial(durations, law, size=size) for law in self.laws]
        return lax.switch(self.family, draws, key)

    @property
    def spelled_as(self) -> Delay:
        return self.laws[self.family]


def interchangeable(law: Delay) -> Delay:
    """A law with the same draws, which shares its compiled programs with the other families."""
    if type(law) not in _FAMILIES:
        names = ", ".join(family.__name__ for family in _FAMILIES)
        raise SettingError(f"only these laws are interchangeable: {names}; not {law!r}")
    # The others never run, so any valid settings do.
    laws = [
        law if type(law) is family else family(*range(1, 1 + len(fields(family))))
        for family in _FAMILIES
    ]
    return _Interchangeable(_FAMILIES.index(type(law)), tuple(laws))
