"""Checks that an agent keeps to the protocol. They run while a round is traced, at no cost."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit.core.records import Decision, Info
from jaxbandit.core.settings import SettingError


def check_player(given: Any, role: str, method: str) -> None:
    """That `given` is an agent or an environment that JAX can trace."""
    name = type(given).__name__
    if isinstance(given, type) or not hasattr(given, method):
        raise SettingError(f"{given!r} is no {role}: pass an instance that has `{method}`")
    if jax.tree_util.all_leaves([given]):
        raise SettingError(f"decorate {name} with @jaxbandit.pytree")
    for path, leaf in jax.tree_util.tree_leaves_with_path(given):
        if not hasattr(leaf, "dtype") and not isinstance(leaf, int | float):
            raise SettingError(
                f"{name}{jax.tree_util.keystr(path)} is no number or array: declare the field with "
                "jaxbandit.static(), or decorate its class with @jaxbandit.pytree"
            )


def arm_of(agent: Any, decision: Any) -> Array:
    """The arm in what `select` returned."""
    arm = decision.arm if isinstance(decision, Decision) else None
    if (
        arm is None
        or isinstance(arm, tuple)
        or not _form(arm).startswith(("int", "uint"))
        or jnp.ndim(arm)
    ):
        raise SettingError(
            f"{type(agent).__name__}.select must return Decision(arm) with one integer arm, "
            f"or what choose_best returns, not {jax.tree.map(_form, decision)}"
        )
    return jnp.asarray(arm, jnp.int32)


def is_unscored(agent: Any, decision: Decision) -> Array:
    """Whether every score was NaN. The library's agents count their failed fits instead."""
    if decision.probabilities is None or type(agent).__module__.startswith("jaxbandit."):
        return jnp.bool_(False)
    return jnp.isnan(decision.probabilities).any()


def state_and_info(agent: Any, before: Any, returned: Any) -> tuple[Any, Info]:
    """The two parts of what `update` returned."""
    name = f"{type(agent).__name__}.update"
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Info)):
        raise SettingError(f"{name} must return (state, jaxbandit.Info())")
    old, new = (jax.tree.map(_form, state) for state in (before, returned[0]))
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise SettingError(
            f"{name} must keep the shapes and dtypes that init gave the state, "
            f"but turned {old} into {new}"
        )
    return returned


def _form(leaf: Any) -> str:
    return f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}"
