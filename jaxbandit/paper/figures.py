"""What each of the paper's figures compares. Copy one, change it, and run it:

    results = jaxbandit.sweep(study.agents, study.envs, study.horizon)

An agent with `m` ignores conversions later than that, which is the paper's censored setting.
The paper runs OTFLinTS without drawing it, and does not run greedy.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxbandit.agents import BootstrapLinTS, Greedy, OTFLinTS, OTFLinUCB
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.envs import Linear, delays


class Study(NamedTuple):
    title: str
    agents: Sequence[Agent]
    envs: Mapping[str, Environment]
    horizon: int = 3000


def world(delay: delays.Delay, theta: str = "fixed") -> Linear:
    """10 arms of 5 features. An interchangeable law lets the figures share compiled programs."""
    return Linear(dim=5, arms=10, theta=theta, delay=delays.interchangeable(delay))


AGENTS: list[Agent] = [
    BootstrapLinTS(),
    BootstrapLinTS(m=500),
    BootstrapLinTS(m=100),
    OTFLinUCB(m=500),
    OTFLinUCB(m=100),
    OTFLinTS(m=500),
    OTFLinTS(m=100),
    Greedy(),
]

FIGURES = {
    1: Study(
        "Geometric delays",
        AGENTS,
        {f"mean {mean}": world(delays.Geometric(mean)) for mean in (100, 500, 1000)},
    ),
    2: Study(
        "Pareto delays",
        AGENTS,
        {f"alpha {alpha}": world(delays.Pareto(alpha)) for alpha in (0.2, 0.5, 0.8)},
    ),
    3: Study(
        "Criteo's delays",
        [
            BootstrapLinTS(),
            BootstrapLinTS(m=2000),
            OTFLinUCB(m=2000),
            OTFLinTS(m=2000, sigma=1),
            Greedy(),
        ],
        {"100 seconds a round": world(delays.Criteo())},
        horizon=10_000,
    ),
    4: Study(
        "Fixed delays",
        AGENTS,
        {f"{ticks} rounds": world(delays.Fixed(ticks)) for ticks in (250, 500, 1000)},
    ),
    5: Study(
        "Packet loss",
        AGENTS,
        {f"{p:.0%} lost": world(delays.PacketLoss(p)) for p in (0.25, 0.5, 0.75)},
    ),
    6: Study(
        "Uniform delays",
        AGENTS,
        {"150 to 299 rounds": world(delays.Uniform(150, 300))},
    ),
    7: Study(
        "Student's t delays, 1 degree of freedom",
        AGENTS,
        {f"scale {scale}": world(delays.Student(1, scale)) for scale in (1, 100, 500)},
    ),
    8: Study(
        "Artificial rows (n_prior is 10 unless named)",
        [
            *(BootstrapLinTS(m=500, n_prior=rows) for rows in (1, 10, 100, 1000)),
            OTFLinUCB(m=500),
            Greedy(),
        ],
        {"geometric delays of mean 100, random theta": world(delays.Geometric(100), "random")},
    ),
}
