"""A campaign: a few arms with low rates, which may come and go, convert slowly, or drift."""

from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core import draws
from jaxbandit.core.linalg import dot
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Spec, Truth
from jaxbandit.core.settings import SettingError, added, is_traced, real, whole
from jaxbandit.envs import common
from jaxbandit.envs.delays import NEVER, Delay, Weibull, durations
from jaxbandit.envs.mailbox import Mailbox

_TABLE = 4096
_ARMS = 8
_WEEK, _WORKDAYS = 7, 5
_TICKS: dict[str, Any] = {"integral": True, "at_least": 1, "at_most": 2**24}


class State(NamedTuple):
    arm_id: Array  # [arms]
    traits: Array  # [arms, 2 + features], standard normal: quality, slowness, then taste
    delays: Array  # [laws x _TABLE] draws from each law, ascending
    in_time: Array  # [arms] how many of its own the arm stretches to no more than the window
    mailbox: Mailbox


@pytree
class Campaign:
    """Arms without features, each converting within the window at rate x exp(spread x normal)."""

    arms: int = whole(_ARMS)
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
    delay: Delay | tuple[Delay, ...] = field(default_factory=lambda: Weibull(5, 0.8))
    """The law of the delays, or several that the arms take in turn. Conditioned on the window."""
    window: int = whole(30, at_least=0, at_most=2**24)
    """The longest delay."""
    rates: Array | np.ndarray | None = added(real(None, ndim=1, above=0, at_most=1))
    """Each arm's first rate. They stand in for `arms`, `rate` and `spread`."""
    segment: float = added(real(0.0, at_least=0, at_most=1))
    """Make the first feature a flag, which this share of the users has."""
    season: float = added(real(0.0, at_least=0, at_most=10))
    """The height of a sine wave in all arms' log rates."""
    season_ticks: float = added(real(30, above=0))
    """Its period."""
    weekend: float = added(real(1.0, above=0))
    """A factor on all rates in the last two of every seven ticks."""
    trend: float = added(real(0.0, at_least=-1, at_most=1))
    """What a tick adds to all arms' log rates."""
    sale: float = added(real(1.0, above=0))
    """A factor on all rates during a sale."""
    sale_ticks: float = added(real(5, **_TICKS))
    """The length of a sale."""
    sale_every: float = added(real(40, **_TICKS))
    """A sale ends every so many ticks."""
    outage_ticks: float = added(real(0, integral=True, at_least=0, at_most=2**24))
    """The length of an outage. Conversions that happen during one are never shown."""
    outage_every: float = added(real(50, **_TICKS))
    """An outage ends every so many ticks."""

    def __post_init__(self) -> None:
        if isinstance(self.delay, list):
            object.__setattr__(self, "delay", tuple(self.delay))
        for law in self._laws or [self.delay]:
            common.check_delay(self, law)
        if self.rates is not None:
            if self.arms not in (_ARMS, len(self.rates)) or not len(self.rates):
                raise SettingError(f"Campaign: {len(self.rates)} rates for {self.arms} arms")
            object.__setattr__(self, "arms", len(self.rates))
        if len(self._laws) > self.arms:
            raise SettingError(f"Campaign: {len(self._laws)} delay laws for {self.arms} arms")
        for name, used in (("sale", self.sale != 1), ("outage", True)):
            length, period = getattr(self, f"{name}_ticks"), getattr(self, f"{name}_every")
            if not is_traced(used, length, period) and used and length >= period:
                raise SettingError(f"Campaign: {name}_ticks must be below {name}_every")
        if not (self.features or is_traced(self.segment) or self.segment == 0):
            raise SettingError("Campaign: a segment is the first of the features, so set features")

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
        if self.rates is not None:
            middle, spread = self._log_normal()
            traits = traits.at[:, 0].set((jnp.log(self.rates) - jnp.log(middle)) / spread)
        tables = jnp.stack([durations(law, table_key, _TABLE) for law in self._laws])
        delays = jnp.sort(tables).ravel()
        arm_id = jnp.arange(self.arms, dtype=jnp.int32)
        return State(arm_id, traits, delays, self._in_time(delays, traits), Mailbox.empty(spec))

    def observe(self, key: Array, state: State) -> Context:
        batch = state.mailbox.spec.batch
        users = draws.normal(key, batch, self.features)
        if self.features:
            flags = users[:, :1] < jax.scipy.special.ndtri(jnp.float32(self.segment))
            is_flag = (self.segment > 0) & (jnp.arange(self.features)[None] == 0)
            users = jnp.where(is_flag, flags.astype(jnp.float32), users)
        return Context(
            shared=users,
            features=jnp.zeros((batch, self.arms, 0), jnp.float32),
            mask=jnp.ones((batch, self.arms), bool),
            arm_id=jnp.broadcast_to(state.arm_id, (batch, self.arms)),
        )

    def step(
        self, key: Array, state: State, contexts: Context, arms: Array
    ) -> tuple[State, Feedback, Truth]:
        reward_key, delay_key, change_key = draws.split(key, 3)
        tick = state.mailbox.tick
        rates = self._rates(state.traits, contexts.shared, tick)
        rates = jnp.broadcast_to(rates, contexts.mask.shape)
        reward = common.draw_conversions(reward_key, rates, arms)
        row = draws.uniform(delay_key, len(arms)) * state.in_time[arms]
        row = row.astype(jnp.int32) + arms % len(self._laws) * _TABLE
        delay = state.delays[row] * self._stretch(state.traits)[arms]
        # A law with nothing inside the window puts everything at its end.
        delay = jnp.minimum(delay, self.window).astype(jnp.int32)
        lost = _in_last(self.outage_ticks, self.outage_every, tick + delay)
        delay = jnp.where(lost, NEVER, delay)
        mailbox, feedback = state.mailbox.exchange(contexts, arms, reward, delay)
        truth = Truth(common.regret_of(rates, contexts, arms), reward, delay)
        return self._moved_on(change_key, state._replace(mailbox=mailbox)), feedback, truth

    @property
    def _laws(self) -> tuple[Delay, ...]:
        return self.delay if isinstance(self.delay, tuple) else (self.delay,)

    def _log_normal(self) -> tuple[Array | float, Array | float]:
        """The median and the spread from which rates are drawn."""
        if self.rates is None:
            return self.rate, self.spread
        logs = jnp.log(self.rates)
        return jnp.exp(logs.mean()), jnp.maximum(logs.std(), 1e-6)

    def _day_effect(self, tick: Array) -> Array:
        """What the day adds to every arm's log rate."""
        return (
            self.trend * tick
            + self.season * jnp.sin(2 * jnp.pi * tick / self.season_ticks)
            + jnp.where(tick % _WEEK >= _WORKDAYS, jnp.log(self.weekend), 0)
            + jnp.where(_in_last(self.sale_ticks, self.sale_every, tick), jnp.log(self.sale), 0)
        ).astype(jnp.float32)

    def _rates(self, traits: Array, users: Array, tick: Array) -> Array:
        middle, spread = self._log_normal()
        score = spread * traits[None, :, 0] + self._day_effect(tick)
        if self.features:
            score = score + self.effect * self.features**-0.5 * dot(users, traits[:, 2:].T)
        return jnp.minimum(middle * jnp.exp(score), 1)

    def _stretch(self, traits: Array) -> Array:
        return jnp.exp(self.delay_spread * traits[:, 1])

    def _in_time(self, delays: Array, traits: Array) -> Array:
        longest, slot = (self.window + 1) / self._stretch(traits), jnp.arange(self.arms)
        by_law = jax.vmap(jnp.searchsorted, (0, None))(delays.reshape(-1, _TABLE), longest)
        return by_law[slot % len(self._laws), slot]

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


def _in_last(ticks: float, every: float, tick: Array) -> Array:
    """Whether `tick` is among the last `ticks` of a cycle of `every`."""
    return tick % jnp.int32(every) >= jnp.int32(every - ticks)
