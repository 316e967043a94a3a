"""A campaign: a few arms with low rates, which may come and go, convert slowly, or drift."""

from dataclasses import field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import real, whole
from jaxbandit.envs import common
from jaxbandit.envs.delays import Delay, Weibull, durations
from jaxbandit.envs.mailbox import Mailbox

_TABLE = 4096


class State(NamedTuple):
    arm_id: Array  # [arms]
    traits: Array  # [arms, 2 + features], standard normal: quality, slowness, then taste
    delays: Array  # [_TABLE] draws from the law, ascending
    in_time: Array  # [arms] how many of them the arm stretches to no more than the window
    mailbox: Mailbox


@pytree
class Campaign:
    """Arms without features, each converting within the window at rate x exp(spread x normal)."""

    arms: int = whole(8)
    """Arms on offer."""
    rate: float = real(0.04, above=0, at_most=1)
    """The median arm's rate."""
    spread: float = real(0.4, at_least=0, at_most=10)
    """The standard deviation of the arms' log rates."""
    delay_spread: float = real(0.0, at_least=0, at_most=10)
    """Likewise of the log of a factor on each arm's delays."""
    rotate: int = whole(0, at_least=0)
    """Every so many ticks, a new arm replaces the oldest."""
    features: int = whole(0, at_least=0)
    """Standard normal features of each user."""
    effect: float = real(0.4, at_least=0, at_most=10)
    """The typical standard deviation of an arm's log rate over users."""
    drift: float = real(0.0, at_least=0, at_most=1)
    """How far an arm's log rate wanders in a tick, as a share of `spread`."""
    change: float = real(0, integral=True, at_least=0, at_most=2**24)
    """Every so many ticks, all rates are drawn anew."""
    delay: Delay = field(default_factory=lambda: Weibull(5, 0.8))
    """The law of the delays, which is conditioned on the window."""
    window: int = whole(30, at_least=0, at_most=2**24)
    """The longest delay."""

    def __post_init__(self) -> None:
        common.check_delay(self)

    def spec(self, horizon: int, batch: int) -> Spec:
        return Spec(
            arms=self.arms,
            shared_dim=self.features,
            batch=batch,
            capacity=horizon * batch,
            horizon=horizon,
            window=self.window,
            arm_ids=self.arms + (horizon // self.rotate if self.rotate else 0),
            live_arms=self.arms,
        )

    def init(self, key: Array, spec: Spec) -> State:
        trait_key, table_key = draws.split(key)
        traits = draws.normal(trait_key, self.arms, 2 + self.features)
        delays = jnp.sort(durations(self.delay, table_key, _TABLE))
        arm_id = jnp.arange(self.arms, dtype=jnp.int32)
        return State(arm_id, traits, delays, self._in_time(delays, traits), Mailbox.empty(spec))

    def observe(self, key: Array, state: State) -> Context:
        batch = state.mailbox.spec.batch
        return Context(
            shared=draws.normal(key, batch, self.features),
            features=jnp.zeros((batch, self.arms, 0), jnp.float32),
            mask=jnp.ones((batch, self.arms), bool),
            arm_id=jnp.broadcast_to(state.arm_id, (batch, self.arms)),
        )

    def step(
        self, key: Array, state: State, contexts: Context, arms: Array
    ) -> tuple[State, Feedback, Truth]:
        reward_key, delay_key, change_key = draws.split(key, 3)
        rates = jnp.broadcast_to(self._rates(state.traits, contexts.shared), contexts.mask.shape)
        reward = common.draw_conversions(reward_key, rates, arms)
        row = draws.uniform(delay_key, len(arms)) * state.in_time[arms]
        delay = state.delays[row.astype(jnp.int32)] * self._stretch(state.traits)[arms]
        # A law with nothing inside the window puts everything at its end.
        delay = jnp.minimum(delay, self.window).astype(jnp.int32)
        mailbox, feedback = state.mailbox.exchange(contexts, arms, reward, delay)
        truth = Truth(common.regret_of(rates, contexts, arms), reward, delay)
        return self._moved_on(change_key, state._replace(mailbox=mailbox)), feedback, truth

    def _rates(self, traits: Array, users: Array) -> Array:
        score = self.spread * traits[None, :, 0]
        if self.features:
            score = score + self.effect * self.features**-0.5 * dot(users, traits[:, 2:].T)
        return jnp.minimum(self.rate * jnp.exp(score), 1)

    def _stretch(self, traits: Array) -> Array:
        return jnp.exp(self.delay_spread * traits[:, 1])

    def _in_time(self, delays: Array, traits: Array) -> Array:
        return jnp.searchsorted(delays, (self.window + 1) / self._stretch(traits))

    def _moved_on(self, key: Array, state: State) -> State:
        """The arms of the next tick. Drift leaves every trait standard normal."""
        tick, period = state.mailbox.tick, jnp.int32(self.change)
        fresh = draws.normal(key, *state.traits.shape)
        share = jnp.where((period > 0) & (tick % jnp.maximum(period, 1) == 0), 1, self.drift)
        share = jnp.where(jnp.arange(fresh.shape[1])[None] == 1, 0, share)  # slowness stays
        state = state._replace(traits=jnp.sqrt(1 - share**2) * state.traits + share * fresh)
        if not self.rotate:
            return state
        retires = (tick % self.rotate == 0) & (state.arm_id == state.arm_id.min())
        traits = jnp.where(retires[:, None], fresh, state.traits)
        return state._replace(
            arm_id=jnp.where(retires, state.arm_id + self.arms, state.arm_id),
            traits=traits,
            in_time=self._in_time(state.delays, traits),
        )
