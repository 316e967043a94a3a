"""DelayedUCB of Vernade, Cappé and Perchet (2017), for a delay law that is known."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.agents.cohort_base import CohortAgent, State, arms_only, per_arm
from jaxbandit.agents.linear_members import UNTRIED, Members
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Spec
from jaxbandit.core.settings import SettingError, real, whole
from jaxbandit.models.cohorts.delays import Delays
from jaxbandit.models.cohorts.sums import Cohorts

_TABLE = 1024


@pytree
class DelayedUCB(CohortAgent):
    """Play the largest C / M + sqrt(N / M) sqrt(ln t / 2M), M summing F(age) over N plays."""

    revised: ClassVar[dict] = {}  # see `Checkpoint`
    exploration: float = real(1.0, at_least=0)
    """A factor on the bonus: the paper's sqrt(1 + epsilon). Low rates call for far less."""
    delay: Any = None
    """A delay law, which is conditioned on the window. Without one, the pooled law is learned."""
    refit_every: int | None = whole(1)
    """Rounds between refits."""

    def __post_init__(self) -> None:
        if self.delay is not None and not hasattr(self.delay, "sample"):
            raise SettingError(f"DelayedUCB: delay must be a delay law, not {self.delay!r}")

    def _start(self, spec: Spec) -> tuple[Cohorts, Members, Array | None]:
        delays = None if self.delay is None else self.delay.sample(jax.random.key(0), _TABLE)
        return *arms_only(spec, members=1), delays

    def _refit(self, key: Array, state: State, clock: Array) -> State:
        cohorts, delays = state.cohorts, state.belief
        if delays is None:
            pooled = cohorts.conversions.sum(axis=1)[:, None], cohorts.delays.sum(axis=0)[None]
            share = Delays.fit(cohorts.edges, cohorts.lived(clock), *pooled).matured[:, 0]
        else:
            shown, age = delays < cohorts.edges[-1], cohorts.timeline.mean_ages(clock)
            in_time = shown[None] & (delays[None] <= age[:, None])
            share = in_time.sum(axis=1) / jnp.maximum(shown.sum(), 1)
        plays = per_arm(state, cohorts.plays)
        seen, played = per_arm(state, cohorts.conversions).sum(axis=0), plays.sum(axis=0)
        matured = jnp.maximum(dot(share, plays), 1e-6)
        bonus = jnp.sqrt(played * jnp.log(2 + cohorts.sums.decisions.sum()) / 2) / matured
        index = jnp.where(played > 0, seen / matured + self.exploration * bonus, UNTRIED)
        return state._replace(
            cohorts=cohorts.faded(jnp.float32(1)), members=Members.of_arms(index[None])
        )
