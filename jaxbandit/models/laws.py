"""Differentiable delay laws. Any parameter may be a scalar, or differ by row.

Each is given by its hazard h(t) and cumulative hazard H(t) = -ln S(t).
"""

import math
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.pytree import pytree
from jaxbandit.core.segments import look_up
from jaxbandit.core.settings import SettingError, static
from jaxbandit.models.ticks import on_tick

_TINY = 1e-18  # its square, which a second derivative divides by, is still above 0
_CAP = 25.0  # on an exponent
_NARROW = 1 / 64  # of H; a smaller difference in it has lost digits


class Law(Protocol):
    @property
    def flat(self) -> bool:
        """Whether the hazard is constant within a tick."""

    def place(self, time: Array, nudge: Any = 0) -> Any:
        """What depends on the times alone, so that a fit works it out once.

        A hazard that jumps is read `nudge` later, clear of any edge that rounding blurs.
        """

    def hazards(self, place: Any) -> tuple[Array, Array]:
        """H and ln h there."""

    def shifted(self, score: Array) -> Self:
        """The law of rows whose covariates have this score."""


@pytree
class ExponentialLaw:
    """H(t) = t / scale."""

    log_scale: Array
    flat: ClassVar[bool] = True

    def place(self, time: Array, nudge: Any = 0) -> Array:
        return time

    def hazards(self, place: Array) -> tuple[Array, Array]:
        return place * capped_exp(-self.log_scale), -self.log_scale

    def shifted(self, score: Array) -> Self:
        return replace(self, log_scale=self.log_scale + score)


@pytree
class _LogTimeLaw:
    """A law of z = shape x (ln t - ln scale)."""

    log_scale: Array
    log_shape: Array
    flat: ClassVar[bool] = False

    def place(self, time: Array, nudge: Any = 0) -> tuple[Array, Array]:
        # These laws have no density at 0, so that is taken halfway to the next time there is.
        shortest = jnp.where(time > 0, time, jnp.inf).min()
        stand_in = jnp.where(jnp.isfinite(shortest), shortest / 2, 1)
        return jnp.log(jnp.where(time > 0, time, stand_in)), time > 0

    def hazards(self, place: tuple[Array, Array]) -> tuple[Array, Array]:
        log_time, begun = place
        z = capped_exp(self.log_shape) * (log_time - self.log_scale)
        total, log_hazard = self._standard(z)
        return jnp.where(begun, total, 0), log_hazard + self.log_shape - log_time

    def shifted(self, score: Array) -> Self:
        return replace(self, log_scale=self.log_scale + score)

    def _standard(self, z: Array) -> tuple[Array, Array]:
        raise NotImplementedError


@pytree
class WeibullLaw(_LogTimeLaw):
    """H(t) = (t / scale) ** shape."""

    def _standard(self, z: Array) -> tuple[Array, Array]:
        return capped_exp(z), jnp.minimum(z, _CAP)


@pytree
class LognormalLaw(_LogTimeLaw):
    """ln t is normal, with mean `log_scale` and standard deviation 1 / shape."""

    def _standard(self, z: Array) -> tuple[Array, Array]:
        near = jnp.clip(z, -10, 10)  # past this float32 loses the tail, and z^2 / 2 takes over
        tail = lax.erfc(jnp.where(z < 0, -near, near) / math.sqrt(2)) / 2
        total = jnp.where(z < 0, -jnp.log1p(-tail), -jnp.log(tail))
        beyond = (z * z - near * near) / 2
        log_hazard = total - (near * near + math.log(2 * math.pi)) / 2 - jnp.where(z < 0, beyond, 0)
        return total + jnp.where(z > 0, beyond, 0), log_hazard


@pytree
class StepLaw:
    """A hazard that is constant between edges. The first bin starts at 0; the last has no end."""

    edges: Array  # [bins - 1], ascending
    log_hazard: Array  # [bins]
    log_ratio: Array | float = 0.0  # multiplies a row's hazard
    flat: bool = static(False)
    """Promises that every edge is a whole tick, which saves work."""

    def __post_init__(self) -> None:
        vars(self).update(edges=jnp.asarray(self.edges), log_hazard=jnp.asarray(self.log_hazard))
        if self.edges.ndim != 1 or self.log_hazard.shape != (len(self.edges) + 1,):
            raise SettingError(
                "StepLaw needs a list of edges and one more log hazard than that, "
                f"not shapes {self.edges.shape} and {self.log_hazard.shape}"
            )

    def place(self, time: Array, nudge: Any = 0) -> tuple[Array, Array]:
        index = jnp.searchsorted(self.edges, time + nudge, side="right")
        return index, jnp.maximum(time - jnp.pad(self.edges, (1, 0))[index], 0)

    def hazards(self, place: tuple[Array, Array]) -> tuple[Array, Array]:
        index, into = place
        widths = jnp.diff(self.edges, prepend=0)
        before = jnp.pad(jnp.cumsum(capped_exp(self.log_hazard[:-1]) * widths), (1, 0))
        log_hazard = look_up(jnp.minimum(self.log_hazard, _CAP), index)
        total = look_up(before, index) + jnp.exp(log_hazard) * into
        return total * capped_exp(self.log_ratio), log_hazard + jnp.minimum(self.log_ratio, _CAP)

    def shifted(self, score: Array) -> Self:
        return replace(self, log_ratio=self.log_ratio + score)


class Timed(NamedTuple):
    """Times placed for a law. With a tick, a time t stands for all from t to t + tick."""

    tick: Array | None
    start: Any
    # These two only for a law whose hazard changes within a tick.
    middle: Any = None
    end: Any = None

    @staticmethod
    def of(law: Law, time: Array, tick: Array | None) -> "Timed":
        if tick is None:
            return Timed(None, law.place(time))
        time = on_tick(time, tick)
        if law.flat:
            return Timed(tick, law.place(time, nudge=tick / 2))
        places = (law.place(time + share * tick) for share in (0, 0.5, 1))
        return Timed(tick, *places)

    def outlasted(self, law: Law) -> Array:
        """-ln P(delay > time)."""
        total, log_hazard = law.hazards(self.start)
        return total if self.tick is None else total + self._rise(law, total, log_hazard)

    def terms(self, law: Law, converted: Array) -> Array:
        """For a converted row the log of its density, or of its tick's chance; else ln S."""
        total, log_hazard = law.hazards(self.start)
        exact = jnp.where(converted, log_hazard, 0) - total
        if self.tick is None:
            return exact
        in_ticks = interval_terms(total, self._rise(law, total, log_hazard), converted)
        return jnp.where(self.tick > 0, in_ticks, exact)

    def _rise(self, law: Law, total: Array, log_hazard: Array) -> Array:
        """What H gains within each tick, given H and ln h at its start."""
        assert self.tick is not None
        if self.end is None:
            return self.tick * capped_exp(log_hazard)
        at_middle = self.tick * capped_exp(law.hazards(self.middle)[1])
        difference = law.hazards(self.end)[0] - total
        return jnp.where(difference < _NARROW * total, at_middle, difference)


def interval_terms(before: Array, rise: Array, converted: Array) -> Array:
    """The log chance of converting in an interval over which H rises, or else of outlasting it."""
    return jnp.where(converted, jnp.log(-jnp.expm1(-jnp.maximum(rise, _TINY))), -rise) - before


def capped_exp(x: Array | float) -> Array:
    """Finite, since infinity times a weight of 0 would spoil a sum."""
    return jnp.exp(jnp.minimum(x, _CAP))
