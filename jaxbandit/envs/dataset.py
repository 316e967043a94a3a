"""A labelled table as a bandit."""

from dataclasses import field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.columns import check_group, check_numbers
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import SettingError, is_traced, one_of, real, whole
from jaxbandit.envs import common
from jaxbandit.envs.delays import Criteo, Delay
from jaxbandit.envs.mailbox import Mailbox

_MOST_CLASSES = 1000


class State(NamedTuple):
    rows: Array  # of the next requests
    mailbox: Mailbox


@pytree
class Dataset:
    """Each request is a random row of a table, each arm a class, and only the right one pays.

    An arm's features are the row's, in a block of that arm's own, so that any agent can serve.
    """

    features: Any
    """[rows, dim] numbers."""
    labels: Any
    """Each row's class, as any values."""
    rewards: str = one_of("values", "conversions")
    """Show every reward, or only those of 1."""
    rate: float = real(1.0, above=0, at_most=1)
    """The chance that the right arm pays."""
    noise: float = real(0.0, at_least=0)
    """The standard deviation of Gaussian noise on values."""
    delay: Delay = field(default_factory=Criteo)
    """The law of the delays."""
    window: int | None = whole(None, at_least=0)
    """Rewards later than this are never shown."""
    arms: int | None = whole(None, at_least=2, at_most=_MOST_CLASSES)
    """The classes, if the labels are numbered from 0 already."""

    def __post_init__(self) -> None:
        common.check_delay(self, self.delay)
        features, labels, arms = check_numbers("features", self.features), self.labels, self.arms
        if (
            np.ndim(features) != 2
            or not np.size(features)
            or np.shape(labels) != features.shape[:1]
        ):
            raise SettingError(
                "Dataset: features and labels must have shapes [rows, dim] and [rows], "
                f"not {np.shape(features)} and {np.shape(labels)}"
            )
        if arms is None:
            if is_traced(labels):
                raise SettingError("Dataset: labels are traced, so give the number of arms too")
            classes, labels = np.unique(np.asarray(labels), return_inverse=True)
            if not 2 <= (arms := len(classes)) <= _MOST_CLASSES:
                raise SettingError(f"Dataset needs 2 to {_MOST_CLASSES:,} classes, not {arms:,}")
        if self.rewards == "conversions" and not is_traced(self.noise) and self.noise:
            raise SettingError("Dataset: conversions have no noise; lower the rate instead")
        vars(self).update(features=features, labels=check_group(labels, arms), arms=arms)

    @property
    def dim(self) -> int:
        """Features of each arm."""
        return self.arms * self.features.shape[1]

    def spec(self, horizon: int, batch: int) -> Spec:
        return replace(common.spec_of(self, horizon, batch), rewards=self.rewards)

    def init(self, key: Array, spec: Spec) -> State:
        return State(draws.integers(key, spec.batch) % len(self.labels), Mailbox.empty(spec))

    def observe(self, key: Array, state: State) -> Context:
        rows, arms = jnp.asarray(self.features)[state.rows], state.mailbox.spec.arms
        own = jnp.eye(arms, dtype=bool)[None, :, :, None]
        blocks = jnp.where(own, rows[:, None, None], 0).reshape(len(rows), arms, -1)
        return common.requests(jnp.moveaxis(blocks, -1, 0), jnp.zeros((len(rows), arms)), 1)

    def step(
        self, key: Array, state: State, contexts: Context, arms: Array
    ) -> tuple[State, Feedback, Truth]:
        reward_key, noise_key, delay_key, row_key = draws.split(key, 4)
        labels = jnp.asarray(self.labels).astype(jnp.int32)[state.rows]
        means = self.rate * jax.nn.one_hot(labels, state.mailbox.spec.arms, dtype=jnp.float32)
        reward = common.draw_conversions(reward_key, means, arms)
        reward += self.noise * draws.normal(noise_key, len(arms))
        delay = self.delay.sample(delay_key, len(arms))
        mailbox, feedback = state.mailbox.exchange(contexts, arms, reward, delay)
        rows = draws.integers(row_key, len(arms)) % len(self.labels)
        return (
            State(rows, mailbox),
            feedback,
            Truth(common.regret_of(means, contexts, arms), reward, delay),
        )
