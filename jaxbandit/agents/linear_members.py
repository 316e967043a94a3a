"""Stored draws from a posterior over linear scores, and the scores that they give a request."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.linalg import dot
from jaxbandit.core.records import Context
from jaxbandit.core.roster import Roster, look_up_by_id

UNTRIED = 1e30  # the score of an arm that has yet to be played
_FEW_TERMS = 12


class Members(NamedTuple):
    """Each scores an arm by own . (1, shared) + common . features."""

    own: Array  # [members, 1 + shared_dim, columns], as `columns_for` counts them
    common: Array  # [members, arm_dim]
    standards: Array  # [2, dim] a feature first loses the one, and is multiplied by the other
    floor: Array  # the share of requests that get any arm at random

    @staticmethod
    def of_arms(scores: Array) -> "Members":
        """From [members, columns] scores that depend on no features."""
        no_features = jnp.zeros((2, 0), jnp.float32)
        return Members(scores[:, None], scores[:, :0], no_features, jnp.float32(0))

    def scores(self, member: Array, roster: Roster | None, context: Context) -> Array:
        """[arms], from one member."""
        shared, features = self._standardised(context)
        scores = jnp.zeros(len(context.mask), jnp.float32) + _combined(
            self.common[member], features
        )
        if not self.own.size:
            return scores
        return scores + _of_slots(roster, context, _combined(shared, self.own[member]), UNTRIED)

    def all_scores(self, roster: Roster | None, context: Context) -> Array:
        """[arms, members], which vectorises. Requests for the same arms share the look-up."""
        (count, terms, _), (shared, features) = self.own.shape, self._standardised(context)
        scores = jnp.zeros((len(context.mask), count), jnp.float32)
        if len(features):
            scores += dot(features.T, self.common.T)
        if not terms:
            return scores
        of_slots = jax.vmap(jax.vmap(partial(_of_slots, roster, context)), (0, None), -1)
        own = of_slots(self.own, UNTRIED * jnp.eye(terms, dtype=jnp.float32)[0])
        return scores + dot(shared, own.reshape(terms, -1)).reshape(scores.shape)

    def _standardised(self, context: Context) -> tuple[Array, Array]:
        """1 and the shared features, and the [arm_dim, arms] others: those that are used."""
        (centre, factor), arm_dim = self.standards, self.common.shape[1]
        first = len(centre) - arm_dim
        shared = (context.shared[:first] - centre[:first]) * factor[:first]
        features = (context.features.T[:arm_dim] - centre[first:, None]) * factor[first:, None]
        return jnp.pad(shared, (1, 0), constant_values=1), features


def _of_slots(
    roster: Roster | None, context: Context, values: Array, stray: Array | float
) -> Array:
    """From a value for each column, each slot's.

    An id that the spec ruled out gets `stray`, so that it is played, and counted as overflowed.
    """
    if roster is None:
        return look_up_by_id(context.arm_id, values, jnp.float32(stray))
    return roster.look_up(context.arm_id, *jnp.split(values, [len(roster.ids)]))


def _combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. A few terms are spelled out, since that fuses under vmap."""
    if len(weights) > _FEW_TERMS:
        return dot(weights, rows)
    return sum((weights[i] * rows[i] for i in range(len(weights))), jnp.float32(0))
