"""Algorithm 1 of Yang, Yang & Ren (2021), which all the kernel agents follow.

They differ in what they put in the place of the rewards that are still awaited.
"""

from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit import models
from jaxbandit.agents.common import named, require_arm_features
from jaxbandit.core import tiles
from jaxbandit.core.choice import choose_best
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Spec
from jaxbandit.core.settings import SettingError, check_real, real, whole
from jaxbandit.core.vectors import extent, true_places
from jaxbandit.models.awaited import Awaited
from jaxbandit.models.kernels import check_kernel
from jaxbandit.models.online_kernel import Exact, Nystrom

KERNELS = {
    "rbf": models.RBF,
    "matern": models.Matern,
    "linear": models.LinearKernel,
    "polynomial": models.Polynomial,
}
_MOST_PENDING = 4096
_EMPTY = -1


@pytree
class Paper:
    """The paper's alpha, sqrt(ln(2 K T / delta) / 2)."""

    delta: float = real(0.1, above=0, below=1)

    def value(self, spec: Spec) -> Array:
        return jnp.sqrt(jnp.log(2.0 * spec.arms * spec.capacity / jnp.float32(self.delta)) / 2)


class State(NamedTuple):
    form: Exact | Nystrom  # the regression on all rows played
    ids: Array  # [slots] of the decisions whose rewards are awaited
    awaited: Awaited | None
    targets: Array  # the labels, with this round's guesses
    lowest: Array  # of the returned rewards
    returned: Array
    alpha: Array
    recent: Any = None  # what one agent adds

    @property
    def filled(self) -> Array:
        return self.ids != _EMPTY


@pytree
class KernelAgent:
    """Plays the largest mean + (alpha + ridge) x width, and at random until a reward returns."""

    alpha: float | Paper = 0.03
    """How much to explore. "paper" is the paper's value."""
    ridge: float = real(0.1, above=0)
    """The penalty on the function's squared norm."""
    kernel: Any = field(default_factory=models.RBF)
    """A kernel, or its name."""
    length_scale: float | None = real(None, above=0)
    """In place of the kernel's own."""
    landmarks: int | None = whole(None, at_most=4096)
    """Use the fixed-size form, with room for this many. By default, the exact form."""
    pending: int | None = whole(None, at_most=32_768)
    """Room for rewards that are awaited. By default all, up to 4,096."""

    tracks: ClassVar[str] = "nothing"  # of the awaited rewards: or their covariance, or precision

    def __post_init__(self) -> None:
        owner = type(self).__name__
        alpha = named(f"{owner}: alpha", self.alpha, {"paper": Paper}, "a number")
        if not isinstance(alpha, Paper):
            alpha = check_real(f"{owner}: alpha", alpha, at_least=0)
        vars(self).update(alpha=alpha, kernel=named(f"{owner}: kernel", self.kernel, KERNELS))
        check_kernel(owner, self.kernel)
        if self.length_scale is not None and not hasattr(self.kernel, "length_scale"):
            raise SettingError(f"{owner}: this kernel has no length scale")

    def init(self, key: Array, spec: Spec) -> State:
        require_arm_features(self, spec)
        if spec.rewards == "conversions":
            raise SettingError(
                f"{type(self).__name__} needs every reward, but this environment shows only "
                "conversions. To count silence as 0 after a wait, wrap it: ZeroAfter(ticks, agent) "
                "or, on the command line, zero-after:TICKS,agent=SPEC"
            )
        slots = self._slots(spec)
        form: Exact | Nystrom
        if self.landmarks is None:
            form = Exact.empty(spec.capacity, spec.dim, slots)
        else:
            form = Nystrom.empty(self.landmarks, spec.dim, slots, self.ridge)
        zero = jnp.int32(0)
        return State(
            form=form,
            ids=jnp.full(slots, _EMPTY, jnp.int32),
            awaited=None
            if self.tracks == "nothing"
            else Awaited.empty(slots, self.tracks == "precision"),
            targets=form.targets(jnp.zeros(slots, jnp.float32), zero),
            lowest=jnp.float32(0),
            returned=zero,
            alpha=self.alpha.value(spec)
            if isinstance(self.alpha, Paper)
            else jnp.float32(self.alpha),
        )

    def select(self, key: Array, state: State, context: Context) -> Decision:
        return choose_best(
            key, self.scores(state, context.rows) * (state.returned > 0), context.mask
        )

    def scores(self, state: State, rows: Array) -> Array:
        """Lines 12 and 13: the index of each row."""
        mean, variance = state.form.predict(self.model, state.targets, rows)
        return mean + self._reach(state) * jnp.sqrt(variance)

    def update(self, key: Array, state: State, feedback: Feedback) -> tuple[State, Info]:
        feedback = jax.tree.map(jnp.asarray, feedback)  # NumPy cannot take a loop's index
        played, arrived = feedback.played, feedback.arrived
        finite = jnp.isfinite(feedback.value)
        state, overflowed = self._record(state, feedback, arrived.usable & finite)
        guesses = jnp.where(state.filled, self._guesses(key, state), 0)
        state = state._replace(targets=state.form.targets(guesses, extent(state.filled)))
        return state, Info(
            non_finite=(played.valid & ~played.usable).sum() + (arrived.valid & ~finite).sum(),
            overflowed=overflowed,
            imprecise=self.model.too_fine(played.usable_rows).sum(),
            failed=~jnp.isfinite(state.targets).all(),
        )

    @property
    def model(self) -> models.KernelRidge:
        kernel = self.kernel
        if self.length_scale is not None:
            kernel = replace(kernel, length_scale=self.length_scale)
        return models.KernelRidge(kernel, self.ridge)

    def _guesses(self, key: Array, state: State) -> Array:
        """A label for each slot."""
        raise NotImplementedError

    def _reach(self, state: State) -> Array:
        """The paper's width is sigma / sqrt(ridge), so this many sigmas make its bound."""
        return (state.alpha + self.ridge) * lax.rsqrt(jnp.float32(self.ridge))

    def _slots(self, spec: Spec) -> int:
        return tiles.room_for(self.pending or min(spec.capacity, _MOST_PENDING))

    def _record(self, state: State, feedback: Feedback, arrives: Array) -> tuple[State, Array]:
        """Lines 14 and 7. Also gives the number of plays that found no room."""
        played, arrived = feedback.played, feedback.arrived
        wanted = played.usable.sum(dtype=jnp.int32)
        fitting = jnp.minimum(
            wanted, jnp.minimum(state.form.room, (~state.filled).sum(dtype=jnp.int32))
        )
        state = each_of(
            played.usable, fitting, lambda i, s: self._add(s, played.rows[i], played.id[i]), state
        )

        def reveal(i: Array, state: State) -> State:
            slot = jnp.argmax(state.ids == arrived.id[i])
            return self._reveal(state, slot, feedback.value[i])

        known = arrives & (arrived.id >= 0) & (arrived.id[:, None] == state.ids[None]).any(axis=1)
        return each_of(known, known.sum(dtype=jnp.int32), reveal, state), wanted - fitting

    def _add(self, state: State, row: Array, id: Array) -> State:
        slot = jnp.argmin(state.filled)
        ids = state.ids.at[slot].set(id)
        used = extent(ids != _EMPTY)
        form, forecast = state.form.add(self.model, row, slot, used)
        awaited = state.awaited
        if awaited is not None:
            forecast = forecast._replace(weights=jnp.where(state.filled, forecast.weights, 0))
            awaited = awaited.add(slot, forecast, self.ridge, used)
        return state._replace(form=form, ids=ids, awaited=awaited)

    def _reveal(self, state: State, slot: Array, reward: Array) -> State:
        ids, awaited = state.ids.at[slot].set(_EMPTY), state.awaited
        if awaited is not None:
            awaited = awaited.reveal(slot, reward, self.ridge, ids != _EMPTY, extent(state.filled))
        return state._replace(
            form=state.form.reveal(slot, reward),
            ids=ids,
            awaited=awaited,
            lowest=jnp.where(state.returned > 0, jnp.minimum(state.lowest, reward), reward),
            returned=state.returned + 1,
        )


def each_of(flags: Array, count: Array, step: Any, state: State) -> State:
    """Apply `step(index, state)` at the first `count` true flags."""
    places = true_places(flags, extent(flags))
    return lax.fori_loop(jnp.int32(0), count, lambda n, state: step(places[n], state), state)
