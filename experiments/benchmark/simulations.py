"""Whole runs, environment included."""

from dataclasses import replace

import jax

import jaxbandit as jb
from experiments.benchmark import plain_bootstrap, plain_minmax
from experiments.benchmark.timing import cells, heading, row, spell, swept, timed
from experiments.leaderboard import peers
from jaxbandit import agents, envs
from jaxbandit.agents.cohort_base import CohortAgent
from jaxbandit.agents.kernel_base import KernelAgent
from jaxbandit.agents.rate_ts import RateTS
from jaxbandit.cli.specs import KINDS
from jaxbandit.core.lanes import on_cpu

PAPER = envs.Linear(delay=envs.Geometric(100))
KERNEL = envs.Kernel(delay=envs.Uniform(1, 101))
_KEEP_HISTORY = KernelAgent | agents.BootstrapTS | agents.BootstrapLinTS | agents.EnsembleTS


def _replicas(on_one_core: int) -> int:
    return on_one_core if on_cpu() else 1024


def papers_agents() -> None:
    agent = agents.BootstrapLinTS()
    plain = {"lifelines and scikit-learn": plain_bootstrap.run(0, 3000, refit_every=30)[1]}
    row("BootstrapLinTS, a replica", swept(agent, PAPER, 3000, replicas=_replicas(32)), plain)
    run = jax.jit(lambda key: jb.simulate(key, agent, PAPER, 3000).regret)
    row("the same in your own `jit`", timed(lambda: run(jax.random.key(0)))[1], plain)
    slow = replace(PAPER, delay=envs.Geometric(1000))
    timing = swept(agent, slow, 3000, replicas=_replicas(8))
    row("the same with a mean delay of 1,000", timing._replace(compile=None))
    agent = agents.KernelMinMax()
    plain = {"NumPy": plain_minmax.run(1000, agent.alpha, agent.ridge)[1]}
    row("MinMax, a replica of T=1,000", swept(agent, KERNEL, 1000, replicas=4), plain)


def conversion_ts() -> None:
    """The peers are spared the environment: its outcomes are worked out beforehand."""
    settings = {
        "Vowpal Wabbit": peers.Setting(peers.Wabbit, ("--squarecb",), 3),
        "bayesianbandits": peers.Setting(peers.Bayesian, ("normal", 1), 3),
    }
    for job, env, horizon, batch in [
        ("a replica", PAPER, 3000, 1),
        ("a campaign of 90 x 2,000", envs.Campaign(), 90, 2000),
    ]:
        replay = peers.Replay(env, horizon, batch, seed=0, replica=0)
        theirs = {
            name: timed(lambda r=replay, s=setting: peers.regret(r, s), 1)[1].warm
            for name, setting in settings.items()
        }
        ours = swept(agents.ConversionTS(), env, horizon, batch=batch, replicas=_replicas(32))
        row(f"ConversionTS, {job}", ours, theirs)
    for horizon in (300, 3000):
        ours = swept(agents.ConversionTS(), envs.Logistic(), horizon, batch=1000, replicas=2)
        row(f"a decision in the logistic world, {horizon:,} x 1,000", ours.per(1000 * horizon))


# dim, arms, horizon, replicas
_SIZES = [(2, 2, 100, 10_000), (5, 10, 3000, 4), (200, 2000, 100, 1), (5, 10, 10**6, 1)]


def every_agent() -> None:
    """The time of a decision, and of compiling, in the world that suits each agent."""
    heading("Agent", *(f"d={d}, K={k:,}, T={t:,}" for d, k, t, _ in _SIZES))
    for name, kind in KINDS["agent"].items():
        if kind is not agents.ZeroAfter:
            cells(f"`{name}`", *(_cell(kind(), *sizes) for sizes in _SIZES))
            jax.clear_caches()


def _cell(agent: jb.Agent, dim: int, arms: int, horizon: int, replicas: int) -> str:
    env = replace(KERNEL if isinstance(agent, KernelAgent) else PAPER, dim=dim, arms=arms)
    by_id = isinstance(agent, CohortAgent) and not isinstance(agent, RateTS)
    if isinstance(agent, _KEEP_HISTORY):
        if horizon > 10_000:
            return ""
        replicas = max(1, replicas // 100)
    try:
        timing = swept(agent, envs.Campaign(arms) if by_id else env, horizon, 1, replicas=replicas)
    except jb.SettingError:
        return "refused"
    return f"{spell(timing.warm / horizon)} ({timing.compile:.0f} s)"
