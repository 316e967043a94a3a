"""Holds rewards until they are due, at a cost that does not grow with the length of a run."""

import math
from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Feedback, Plays, Spec
from jaxbandit.core.settings import LARGEST_WHOLE, SettingError, static
from jaxbandit.core.vectors import earlier_equals, fetch, put, tally


@pytree
class Mailbox:
    """A calendar with a page for each tick, listing the decisions whose rewards come then.

    A reward that finds its page full moves to the next page with room. With a window, pages and
    decisions are reused in a ring: the last page that a reward can need is new in the round that
    sends it, so it has room for the whole batch.
    """

    pages: Array  # [ring * slots] decision ids
    counts: Array  # [ring, 2] the ids on each page, and the rewards due then wherever listed
    numbers: Array  # [ring * batch, 1 + dim] each decision's reward and row
    integers: Array  # [ring * batch, 2] its delay and arm id
    tick: Array
    overdue: Array
    clock: Array
    spec: Spec = static()

    @staticmethod
    def empty(spec: Spec, slots: int | None = None) -> "Mailbox":
        """`slots` rewards can arrive in one round: by default six deviations above a batch."""
        if spec.horizon is None:
            raise SettingError("a simulated environment needs a spec with a horizon")
        slots = slots or spec.batch + 6 * math.isqrt(spec.batch) + 1
        if slots < spec.batch:
            raise SettingError(f"a batch of {spec.batch} needs as many slots, not {slots}")
        ring = spec.horizon if spec.window is None else min(spec.horizon, spec.window + 1)
        if ring * slots >= 2 * LARGEST_WHOLE - slots:
            raise SettingError(f"{ring:,} rounds of rewards are too many to hold: set a window")
        zero = jnp.int32(0)
        return Mailbox(
            pages=jnp.zeros(ring * slots, jnp.int32),
            counts=jnp.zeros((ring, 2), jnp.int32),
            numbers=jnp.zeros((ring * spec.batch, 1 + spec.dim), jnp.float32),
            integers=jnp.zeros((ring * spec.batch, 2), jnp.int32),
            tick=zero,
            overdue=zero,
            clock=zero,
            spec=spec,
        )

    def exchange(
        self, contexts: Context, arms: Array, reward: Array, delay: Array
    ) -> tuple["Mailbox", Feedback]:
        """Send this tick's rewards on their way, and deliver those that are due."""
        batch = self.spec.batch
        if delay.shape != (batch,) or not jnp.issubdtype(delay.dtype, jnp.integer):
            raise SettingError(f"delays must be {batch} integers, not {delay.dtype}{delay.shape}")
        request = jnp.arange(batch, dtype=jnp.int32)
        played = Plays(
            valid=jnp.ones(batch, bool),
            id=self.tick * batch + request,
            time=jnp.full(batch, self.tick),
            arm_id=contexts.arm_id[request, arms],
            shared=contexts.shared,
            features=contexts.features[request, arms],
        )
        return self._send(
            played, reward, jnp.minimum(delay, LARGEST_WHOLE).astype(jnp.int32)
        )._deliver(played)

    def _send(self, played: Plays, reward: Array, delay: Array) -> "Mailbox":
        spec, ring, slots = self.spec, len(self.counts), len(self.pages) // len(self.counts)
        assert spec.horizon is not None
        shown, rounds_left = (delay >= 0) & (delay < ring), spec.horizon - self.tick
        if spec.rewards == "conversions":
            shown &= reward > 0

        def page_of(wait: Array) -> Array:
            in_time = shown & (wait < rounds_left)
            return jnp.where(in_time, (self.tick + wait) % ring, ring)

        # The page delivered last round is wiped now, since XLA writes in place only before reads.
        counts = put(self.counts, (self.tick[None] - 1) % ring, 0)

        def place(wait: Array) -> tuple[Array, Array]:
            page = page_of(wait)
            return wait, jnp.where(page < ring, fetch(counts, page)[:, 0] + earlier_equals(page), 0)

        wait, line = lax.while_loop(
            lambda placed: (placed[1] >= slots).any(),
            lambda placed: place(jnp.where(placed[1] >= slots, placed[0] + 1, placed[0])),
            place(delay),
        )
        counts = tally(counts, page_of(wait), jnp.array([1, 0]))
        stored = played.id % len(self.numbers)
        numbers = jnp.concatenate([reward[:, None], played.rows], axis=1)
        integers = jnp.stack([delay, played.arm_id], axis=1)
        return replace(
            self,
            pages=put(self.pages, page_of(wait) * slots + line, played.id),
            counts=tally(counts, page_of(delay), jnp.array([0, 1])),
            numbers=put(self.numbers, stored, numbers),
            integers=put(self.integers, stored, integers),
        )

    def _deliver(self, played: Plays) -> tuple["Mailbox", Feedback]:
        spec, ring, slots = self.spec, len(self.counts), len(self.pages) // len(self.counts)
        page, line = self.tick % ring, jnp.arange(slots, dtype=jnp.int32)
        [[listed, due]] = fetch(self.counts, page[None])
        valid = line < listed
        # Empty slots read zeros, or they would show an agent rewards that are still on their way.
        ids = fetch(self.pages, jnp.where(valid, page * slots + line, len(self.pages)))
        stored = jnp.where(valid, ids % len(self.numbers), len(self.numbers))
        numbers, (delay, arm_id) = fetch(self.numbers, stored), fetch(self.integers, stored).T
        shared, features = jnp.split(numbers[:, 1:], [spec.shared_dim], axis=1)
        arrived = Plays(valid, ids, ids // spec.batch, arm_id, shared, features)

        overdue = self.overdue + due - listed
        clock = jnp.where(overdue == 0, self.tick + 1, self.clock)
        mailbox = replace(self, tick=self.tick + 1, overdue=overdue, clock=clock)
        return mailbox, Feedback(played, arrived, numbers[:, 0], delay, clock)
