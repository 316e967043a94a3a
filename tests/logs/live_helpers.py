"""Agents that show what a live wrapper tells them, and a full disk."""

from contextlib import contextmanager
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest

import jaxbandit as jb
from jaxbandit.core import draws
from jaxbandit.logs.live import ledger

ARMS = ["a", "b", "c"]


def number_decisions_from_0(patch=None):
    """So that a test can name a decision by its place."""
    (patch or pytest.MonkeyPatch()).setattr(ledger, "new_tag", lambda: 0)


class Notes(NamedTuple):
    time: jax.Array  # of each decision, or -1
    arm_id: jax.Array
    delay: jax.Array  # or -1
    credited: jax.Array  # the arrival's arm id, its row's sum and its value
    told_at: jax.Array  # the clock before the arrival came
    update: jax.Array  # the first id in the update that held the decision
    clock: jax.Array
    breaches: jax.Array  # of the protocol
    digest: jax.Array  # of every key and of how events were grouped


@jb.pytree
class Witness:
    """Notes everything down by decision. Its choices depend on all that it was ever told."""

    def init(self, key, spec):
        absent, zero = jnp.full(spec.capacity, -1), jnp.int32(0)
        credited = jnp.zeros((spec.capacity, 3))
        return Notes(absent, absent, absent, credited, absent, absent, zero, zero, zero)

    def select(self, key, state, context):
        liked = (context.arm_id + state.digest) % 3 > 0
        return jb.choose_best(key, liked.astype(float), context.mask)

    def update(self, key, state, feedback):
        played, arrived, size = feedback.played, feedback.arrived, len(state.time)
        new, old = (jnp.where(plays.valid, plays.id, size) for plays in (played, arrived))
        time = state.time.at[new].set(played.time)
        expected = (state.time >= 0).sum() + jnp.arange(len(new))
        breaches = (
            (played.valid & (played.id != expected)).sum()
            + (arrived.valid & (time[old] != arrived.time)).sum()
            + (arrived.valid & (state.delay[old] >= 0)).sum()
            + (feedback.clock < state.clock)
        )
        credit = jnp.stack([arrived.arm_id, arrived.rows.sum(axis=1), feedback.value], axis=1)
        digest = 31 * state.digest + draws.integers(key) + (old * jnp.arange(len(old))).sum()
        notes = Notes(
            time,
            state.arm_id.at[new].set(played.arm_id),
            state.delay.at[old].set(feedback.delay),
            state.credited.at[old].set(credit),
            state.told_at.at[old].set(state.clock),
            state.update.at[new].set(played.id[0]),
            feedback.clock,
            state.breaches + breaches,
            digest + new.sum(),
        )
        return notes, jb.Info(overflowed=(played.valid & (played.id >= size)).sum())


@jb.pytree
class Coin:
    """Plays slot 1 with chance `p`, and otherwise slot 0, without saying so."""

    p: float = jb.real(0.2)

    def init(self, key, spec):
        return None

    def select(self, key, state, context):
        return jb.Decision((draws.uniform(key) < self.p).astype(int))

    def update(self, key, state, feedback):
        return None, jb.Info()


@contextmanager
def small_files():
    """As on a full disk, no file can grow past 10 kB."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
