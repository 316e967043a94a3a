"""What each of ConversionTS's tuned numbers is worth: python -m experiments.leaderboard.ablation

The numbers are swapped for traced values while the program is built, so that it compiles once.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from experiments.benchmark.timing import cells, heading
from experiments.leaderboard import drawn
from jaxbandit.core.settings import in_32_bits
from jaxbandit.simulation.hardware import cores
from jaxbandit.simulation.rollout import begin, play_round

SEED = 2  # neither the one for tuning nor the one for the report
OTHER_VALUES = {
    "exploration": (0.3, 1),
    "floor": (0, 0.3),
    "alarm": (3, 1000),
    "ARM_VARIANCE": (0.05, 0.8),
    "SLOPE_VARIANCE": (2,),
    "GUESS_WEIGHT": (20,),
    "NARROWEST": (1,),
    "FIRST_WIDTH": (1,),
    "PLENTY": (100,),
    "SUREST": (0,),
    "PRIOR_CONVERSIONS": (20,),
    "LEAST_VARIANCE": (0.03,),
    "ODD": (1e-30,),
    "NEIGHBOURS": (0.01,),
    "SWEEPS": (0, 1),
    "JUMP": (1,),
    "SHARED_ODDS": (0.25,),
    "SURE": (0.8,),
    "FAR": (2,),
}
_AGENT = jb.agents.ConversionTS()
_MODULES = [
    module
    for name, module in sys.modules.items()
    if name.startswith(
        ("jaxbandit.models.cohorts.", "jaxbandit.agents.rate_ts", "jaxbandit.agents.conv")
    )
]


def _homes(name: str) -> list[Any]:
    return [home for home in (_AGENT, *_MODULES) if hasattr(home, name)]


@partial(jax.jit, static_argnums=(3, 4))
def _regret(number: int, values: dict[str, Any], env: Any, horizon: int, batch: int) -> jax.Array:
    key, spec = jax.random.key(number), env.spec(horizon, batch)
    agent = jb.agents.ConversionTS(**{name: values[name] for name in values if name.islower()})

    def play(run: Any, index: jax.Array) -> tuple[Any, jax.Array]:
        run, (_, truth) = play_round(key, agent, env, spec, run, index)
        return run, truth.regret.sum()

    with ExitStack() as patches:
        for name in filter(str.isupper, values):
            for module in _homes(name):
                patches.enter_context(mock.patch.object(module, name, values[name]))
        return jax.lax.scan(play, begin(key, agent, env, spec), jnp.arange(horizon))[1].sum()


def _log_regrets(values: dict[str, Any], envs: list[Any], *sizes: int) -> np.ndarray:
    """Tracing is done by one thread, since it patches modules. Runs are then side by side."""
    given = jax.tree.map(lambda a: in_32_bits(np.asarray(a)), [(values, env) for env in envs])
    programs = [_regret.lower(0, *each, *sizes) for each in given]

    def in_world(number: int) -> float:
        program = programs[number].compile()
        return np.log(np.mean([program(2 * number + r, *given[number]) for r in range(2)]))

    with ThreadPoolExecutor(cores()) as pool:
        return np.array(list(pool.map(in_world, range(len(envs)))))


def main() -> None:
    worlds = jb.envs.random_campaigns(60, SEED)
    changes = np.array([world.changes for world in worlds])
    linear = [jb.envs.Linear(theta="random", delay=jb.envs.Geometric(200))] * 16

    def measured(values: dict[str, Any]) -> list[np.ndarray]:
        campaigns = _log_regrets(values, [w.env for w in worlds], drawn.TICKS[-1], drawn.BATCH)
        return [campaigns[~changes], campaigns[changes], _log_regrets(values, linear, 3000, 1)]

    def ratio(logs: np.ndarray) -> str:
        return f"{np.exp(logs.mean()):.2f} ± {logs.std(ddof=1) / len(logs) ** 0.5:.2f}"

    defaults = {name: getattr(_homes(name)[0], name) for name in OTHER_VALUES}
    usual = measured(defaults)
    heading("Number", "Default", "Tried", "Steady", "Changing", "Linear")
    for name, others in OTHER_VALUES.items():
        for other in map(type(defaults[name]), others):
            found = measured(defaults | {name: other})
            ratios = (ratio(new - old) for new, old in zip(found, usual, strict=True))
            cells(f"`{name}`", f"{defaults[name]:.3g}", f"{other:g}", *ratios)


if __name__ == "__main__":
    main()
