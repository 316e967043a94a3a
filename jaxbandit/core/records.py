"""The records that agents and environments exchange. Time is in whole ticks from 0."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.pytree import pytree
from jaxbandit.core.settings import SettingError, one_of, whole


@pytree
class Spec:
    """The fixed sizes and rules of a problem, told to an agent once."""

    arms: int = whole()
    """Arm slots in a context."""
    arm_dim: int = whole(0, at_least=0)
    """Features of each arm."""
    shared_dim: int = whole(0, at_least=0)
    """Features of the request, common to all arms."""
    batch: int = whole(1)
    """Requests between two updates."""
    capacity: int = whole(1024)
    """Decisions that an agent with a history must have room for."""
    horizon: int | None = whole(None)
    """A bound on the clock, where one is known."""
    window: int | None = whole(None, at_least=0)
    """The longest delay that is ever shown."""
    rewards: str = one_of("conversions", "binary", "values")
    """Only rewards of 1 arrive; or all arrive, and are 0 or 1; or all arrive, as any numbers."""
    arm_ids: int | None = whole(None)
    """Every arm's id is below this. Without it, a bootstrap takes only ids below `arms`."""
    live_arms: int | None = whole(None)
    """The most arms in use at one time, if that is fewer than `arm_ids`."""

    @property
    def dim(self) -> int:
        """The length of a row: shared features, then the arm's."""
        return self.shared_dim + self.arm_dim


class Context(NamedTuple):
    """One request. An environment gives a batch of them, stacked along a first axis."""

    shared: Array  # [shared_dim]
    features: Array  # [arms, arm_dim]
    mask: Array  # [arms], True where the arm may be played
    arm_id: Array  # [arms], the arm that fills each slot

    def checked(self) -> "Context":
        """As arrays, or an error if this is not one request."""
        parts = Context(*map(jnp.asarray, self))
        shared, features, mask, arm_id = shapes = [part.shape for part in parts]
        if len(shared) != 1 or len(features) != 2 or not features[:1] == mask == arm_id:
            raise SettingError(
                "a Context is one request, of shapes [shared_dim], [arms, arm_dim], [arms] and "
                f"[arms], not {shapes}. For a batch, vmap `select`"
            )
        return parts

    @property
    def rows(self) -> Array:
        """[arms, dim]: the shared features beside each arm's own."""
        self = self.checked()
        shared = jnp.broadcast_to(self.shared, (len(self.mask), len(self.shared)))
        return jnp.concatenate([shared, self.features], axis=-1)


class Decision(NamedTuple):
    """An agent's answer to one request. Under jit, unread probabilities cost nothing."""

    arm: Array  # the slot, or -1 if every arm was masked
    probabilities: Array | None = None  # [arms] given the state, where they have a closed form

    @property
    def propensity(self) -> Array | None:
        """The probability that the chosen arm had."""
        if self.probabilities is None:
            return None
        return jnp.take_along_axis(self.probabilities, self.arm[..., None], axis=-1)[..., 0]


class Plays(NamedTuple):
    """Decisions that were carried out, in a fixed number of slots."""

    valid: Array  # [slots], False in an empty slot, whose other fields mean nothing
    id: Array  # [slots], numbered 0, 1, 2, ... in order of time
    time: Array  # [slots]
    arm_id: Array  # [slots]
    shared: Array  # [slots, shared_dim]
    features: Array  # [slots, arm_dim], of the chosen arm

    @property
    def rows(self) -> Array:
        """[slots, dim], laid out like `Context.rows`."""
        return jnp.concatenate([self.shared, self.features], axis=-1)

    @property
    def usable(self) -> Array:
        """[slots]: filled, and with finite features."""
        return self.valid & jnp.isfinite(self.rows).all(axis=-1)

    @property
    def usable_rows(self) -> Array:
        """`rows`, with zeros in the slots that are not usable."""
        return jnp.where(self.usable[:, None], self.rows, 0)


class Feedback(NamedTuple):
    """All that an agent may learn from one round."""

    played: Plays  # this round's decisions
    arrived: Plays  # the decisions whose rewards just came in
    value: Array  # [arrival slots]
    delay: Array  # [arrival slots]
    clock: Array  # every reward with time + delay < clock has now been delivered


class Truth(NamedTuple):
    """What only the recorder sees of a round, for each request."""

    regret: Array  # the best available arm's mean minus the chosen arm's
    reward: Array  # whether or not it is ever shown
    delay: Array


class Info(NamedTuple):
    """Counts from one update, or their sums over a run."""

    iterations: Array | int = 0  # of the solver
    unconverged: Array | int = 0  # fits that stopped at their limit of iterations
    failed: Array | int = 0  # fits with no finite result
    non_finite: Array | int = 0  # inputs that held NaN or infinity
    overflowed: Array | int = 0  # decisions that found no room
    imprecise: Array | int = 0  # decisions whose features are too large for float32
    illegal: Array | int = 0  # choices of an arm that was not on offer
    invalid: Array | int = 0  # outcomes with a negative delay or a regret that is not finite
    forgot: Array | int = 0  # times that the agent dropped its past, since the arms had changed
    unscored: Array | int = 0  # requests for which every score was NaN
