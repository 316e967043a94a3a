"""Tests the claims of Gigli & Stella's section 4: python -m experiments.paper_claims

It rewrites docs/paper.md from the heading below on. Delete the folder of runs to measure anew.
With --no-make it reports only the runs that are in that folder.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from experiments.paper_runs import POINTS, Interval, Runs, World, holds, verdict
from jaxbandit import envs
from jaxbandit.agents import BootstrapLinTS, ConversionTS, Greedy, OTFLinTS, OTFLinUCB, Random

HEADING = "## All settings together\n"
AGENTS = {
    "BTS": BootstrapLinTS(),
    **{f"BTS{m}": BootstrapLinTS(m=m) for m in (2000, 500, 100)},
    **{f"BTS500 n_prior={n}": BootstrapLinTS(m=500, n_prior=n) for n in (1, 100, 1000)},
    **{f"BTS D_max={ticks}": BootstrapLinTS(max_delay=ticks) for ticks in (100, 2000)},
    **{f"UCB{m}": OTFLinUCB(m=m) for m in (2000, 500, 100)},
    "TS2000": OTFLinTS(m=2000, sigma=1),
    **{f"TS{m}": OTFLinTS(m=m) for m in (500, 100)},
    "greedy": Greedy(),
    "conversion-ts": ConversionTS(),
    "random": Random(),
}
UCB, TS = ("UCB500", "UCB100"), ("TS500", "TS100")  # a tuple stands for its best in each world
OTHERS = ("greedy", "conversion-ts", "random")

GEOMETRIC = [World(envs.Geometric(mean)) for mean in (100, 500, 1000)]
FIXED = [World(envs.Fixed(ticks)) for ticks in (250, 500, 1000)]
PARETO = [World(envs.Pareto(alpha)) for alpha in (0.2, 0.5, 0.8)]
LOSS = [World(envs.PacketLoss(p)) for p in (0.25, 0.5, 0.75)]
UNIFORM = [World(envs.Uniform(150, 300))]
STUDENT = [World(envs.Student(1, scale)) for scale in (1, 100, 500)]
LIGHT_TAILED = World(envs.Student(5, 100))
CRITEO = World(envs.Criteo(), horizon=10_000)
ALL = GEOMETRIC + FIXED + PARETO + LOSS + UNIFORM + STUDENT
SLOW = [*GEOMETRIC[1:], PARETO[0], *STUDENT[1:]]  # a tenth of the delays or more exceed 500


def random_theta(*worlds: World) -> list[World]:
    return [world._replace(theta="random") for world in worlds]


VARIED = random_theta(GEOMETRIC[0])


class Side(NamedTuple):
    """An agent's regret in a world, between two shares of the horizon."""

    agent: str | tuple[str, ...]
    world: World
    start: float = 0
    end: float = 1


Check = tuple[Side, str, Side]


def each(worlds: list[World], first, relation: str, *seconds, end: float = 1) -> list[Check]:
    return [
        (Side(first, world, end=end), relation, Side(second, world, end=end))
        for world in worlds
        for second in seconds
    ]


def across(agent: str, first: World, relation: str, *seconds: World) -> list[Check]:
    return [(Side(agent, first), relation, Side(agent, second)) for second in seconds]


def linear(world: World, *agents: str) -> list[Check]:
    """The second half costs as much as the first."""
    return [(Side(agent, world, 0.5, 1), "≈", Side(agent, world, 0, 0.5)) for agent in agents]


# For each heading: the worlds in its table of regrets, and its claims.
SECTIONS: dict[str, tuple[list[World], dict[str, list[Check]]]] = {
    HEADING.strip("# \n"): (
        [],
        {
            "BTS is among the best everywhere: tested as ahead of all four OTF agents": each(
                ALL, "BTS", "<", UCB + TS
            ),
            "OTFLinTS is among the worst everywhere: tested as behind OTFLinUCB": each(
                ALL, TS, ">", UCB
            ),
            "Censoring costs BTS, where a tenth of the delays or more exceed 500": each(
                SLOW, "BTS500", ">", "BTS"
            ),
            "A lower m costs it more there": each(SLOW, "BTS100", ">", "BTS500"),
            "No one m suits OTFLinUCB": each(PARETO[1:2], "UCB100", "<", "UCB500")
            + each(GEOMETRIC[1:2], "UCB100", ">", "UCB500"),
        },
    ),
    "Geometric delays": (
        GEOMETRIC + VARIED,
        {
            "BTS and BTS500 lead": each(GEOMETRIC, "BTS", "<", UCB)
            + each(GEOMETRIC, "BTS500", "<", UCB, "BTS100"),
            "At mean 100, BTS100 is ahead of both UCBs halfway": each(
                GEOMETRIC[:1], "BTS100", "<", *UCB, end=0.5
            ),
            "It ends level with them": each(GEOMETRIC[:1], "BTS100", "≈", *UCB),
            "At longer delays it beats UCB100": each(GEOMETRIC[1:], "BTS100", "<", "UCB100"),
            "At mean 100, UCB100 beats UCB500": each(GEOMETRIC[:1], "UCB100", "<", "UCB500"),
        },
    ),
    "Fixed delays": (
        FIXED + random_theta(FIXED[0]),
        {
            "Regret is linear when m is below the delay": [
                *linear(FIXED[0], "BTS100", "UCB100"),
                *linear(FIXED[2], "UCB500"),
            ],
            "Otherwise BTS has the lower regret": each(FIXED, "BTS", "<", "UCB500")
            + each(FIXED[:2], "BTS500", "<", "UCB500"),
        },
    ),
    "Pareto delays": (
        PARETO + random_theta(PARETO[1]),
        {
            "The heaviest tail costs most": across("BTS", PARETO[0], ">", *PARETO[1:]),
            "BTS leads at every alpha": each(PARETO, "BTS", "<", UCB),
            "BTS100 trails BTS500 at 0.2 and 0.5": each(PARETO[:2], "BTS100", ">", "BTS500"),
            "UCB500 trails the rest there": each(PARETO[:2], "UCB500", ">", "UCB100", "BTS100"),
        },
    ),
    "Packet loss": (
        LOSS + random_theta(LOSS[1]),
        {
            "BTS beats both UCBs": each(LOSS, "BTS", "<", UCB) + each(LOSS[2:], "BTS100", "<", UCB),
            "UCB500 is the worse UCB": each(LOSS, "UCB500", ">", "UCB100"),
            "At 0.75 all are still learning at the end": [
                (Side(agent, LOSS[2], 0.75, 1), "<", Side(agent, LOSS[2], 0.5, 0.75))
                for agent in ("BTS", *UCB)
            ],
        },
    ),
    "Uniform delays": (
        UNIFORM + random_theta(*UNIFORM),
        {
            "As with fixed delays, regret is linear at m=100": linear(*UNIFORM, "UCB100", "TS100"),
            "Otherwise BTS has the lower regret": each(UNIFORM, "UCB500", ">", "BTS", "BTS500"),
        },
    ),
    "Student's t delays": (
        [*STUDENT, LIGHT_TAILED, *random_theta(STUDENT[1])],
        {
            "The degrees of freedom hardly matter": [
                check
                for agent in ("BTS", *UCB)
                for check in across(agent, STUDENT[1], "≈", LIGHT_TAILED)
            ],
            "At scale 1, UCB500 trails": each(STUDENT[:1], "UCB500", ">", "UCB100", "BTS100"),
            "The rest are level there": each(STUDENT[:1], "BTS", "≈", "BTS500", "BTS100", "UCB100"),
            "At scales 100 and 500, BTS100 suffers": each(STUDENT[1:], "BTS100", ">", "BTS500"),
            "There BTS500 is level with BTS": each(STUDENT[1:], "BTS500", "≈", "BTS"),
            "At scale 500, UCB100 trails": each(STUDENT[2:], "UCB100", ">", "UCB500", "BTS100"),
        },
    ),
    "Criteo's delays": (
        [CRITEO],
        {"BTS is far ahead": each([CRITEO], "BTS2000", "<", "UCB2000", "TS2000")},
    ),
    "Sensitivity to n_prior": (
        GEOMETRIC[:1] + VARIED,
        {
            "The fixed theta flatters a large n_prior": each(
                GEOMETRIC[:1], "BTS500 n_prior=1000", "<", "BTS500"
            ),
            "At 10, a random theta changes little": across("BTS500", *VARIED, "≈", GEOMETRIC[0]),
            "1 and 10 are level": each(VARIED, "BTS500 n_prior=1", "≈", "BTS500"),
            "100 is worse": each(VARIED, "BTS500 n_prior=100", ">", "BTS500"),
            "100 is ahead of UCB500 on the way, and ends level": [
                *each(VARIED, "BTS500 n_prior=100", "<", "UCB500", end=0.5),
                *each(VARIED, "BTS500 n_prior=100", "≈", "UCB500"),
            ],
            "1000 loses to UCB500": each(VARIED, "BTS500 n_prior=1000", ">", "UCB500"),
        },
    ),
    "Sensitivity to D_max": (
        GEOMETRIC[:2],
        {
            "D_max hardly matters (section 3.3)": each(GEOMETRIC[:2], "BTS D_max=100", "≈", "BTS")
            + each(GEOMETRIC[:2], "BTS D_max=2000", "≈", "BTS"),
        },
    ),
}
_MOST_SHOWN = 5
_MARKS = {True: "", False: " **(no)**", None: " **(open)**"}


def measured(runs: Runs, side: Side) -> tuple[str, np.ndarray]:
    """The agent's name, and each replica's regret."""

    def regret(name: str) -> np.ndarray:
        curves = np.pad(runs.regret(AGENTS[name], side.world), ((0, 0), (1, 0)))
        return curves[:, round(side.end * POINTS)] - curves[:, round(side.start * POINTS)]

    names = [side.agent] if isinstance(side.agent, str) else side.agent
    return min(((name, regret(name)) for name in names), key=lambda named: named[1].mean())


def claim_row(runs: Runs, claim: str, checks: list[Check]) -> list[str]:
    def where(side: Side) -> str:
        first, last = (round(share * side.world.horizon) for share in side[2:])
        return f"{side.world}" + ("" if side[2:] == (0, 1) else f", rounds {first}-{last}")

    found, missing = [], []
    for left, relation, right in checks:
        (name, first), (other, second) = measured(runs, left), measured(runs, right)
        test = f"{where(left)}: {name} {relation} {other}"
        if name == other:
            test = f"{name}: {where(left)} {relation} {where(right)}"
        outcome, gap = holds(first, relation, second), Interval.of(first - second)
        if np.isnan(gap.mean):
            missing.append(f"{test}, {gap}")
            continue
        found.append((outcome, abs(gap.mean), f"{test}, {gap:+}{_MARKS[outcome]}"))
    lines = [line for *_, line in found]
    if len(found) > _MOST_SHOWN:
        passed = sorted(row[1:] for row in found if row[0])
        lines = [
            f"{len(passed)} of {len(found)} hold; the narrowest is {line}" for _, line in passed[:1]
        ]
        lines += [line for outcome, _, line in found if not outcome]
    judged = verdict([outcome for outcome, *_ in found])
    return [
        claim,
        judged + (", as far as run" if found and missing else ""),
        "<br>".join(lines + missing),
    ]


def regret_rows(runs: Runs, worlds: list[World]) -> Iterator[list[str]]:
    """The agents that the claims have used, with the rivals beside them."""
    criteo = worlds == [CRITEO]
    ours, rivals = ("BTS2000", ("UCB2000", "TS2000")) if criteo else ("BTS", UCB + TS)

    def final(agent: str | tuple[str, ...], world: World) -> np.ndarray:
        return measured(runs, Side(agent, world))[1]

    for name, agent in AGENTS.items():
        shown = [
            name in (ours, *rivals, *OTHERS) or (agent, world) in runs.used for world in worlds
        ]
        if any(shown):
            cells = zip(worlds, shown, strict=True)
            yield [name, *(f"{Interval.of(final(name, w))}" if show else "" for w, show in cells)]
    for name, other in [("the best OTF", rivals), *zip(OTHERS[:2], OTHERS, strict=False)]:
        gaps = (Interval.of(final(ours, world) - final(other, world)) for world in worlds)
        yield [f"**{ours} minus {name}**", *(f"{gap:+}" for gap in gaps)]


def table(header: list[str], rows) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def report(runs: Runs) -> str:
    parts = []
    for heading, (worlds, claims) in SECTIONS.items():
        runs.used.clear()
        rows = [claim_row(runs, *claim) for claim in claims.items()]
        parts += [f"## {heading}", table(["Claim", "Verdict", "Paired differences"], rows)]
        if worlds:
            parts.append(table(["Regret", *map(str, worlds)], regret_rows(runs, worlds)))
    return "\n\n".join(parts) + "\n"


def main(
    replicas: int = 200,
    runs: Path = Path("results/claims"),
    page: Path = Path("docs/paper.md"),
    make: bool = True,
) -> None:
    introduction = page.read_text("utf-8").partition(HEADING)[0]
    page.write_text(introduction + report(Runs(runs, replicas, make)), "utf-8")


if __name__ == "__main__":
    typer.run(main)
