"""Regret curves."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandit.plots.style import COLOURS, legend, tidy
from jaxbandit.simulation.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DASHES = ["-", "--", ":", "-."]
_MOST_COLUMNS = 3
_ALGORITHMS = ["bootstrap-lin-ts", "otf-lin-ucb", "otf-lin-ts", "greedy", "random", "conversion-ts"]
_OWN_COLOURS = dict(zip(_ALGORITHMS, COLOURS, strict=False))


def regret(results: Results, dashes: Mapping[str, Any] | None = None) -> "Figure":
    """Mean cumulative regret with a band of one standard error, a panel for each environment.

    An algorithm has one colour, and its settings differ in their lines. `dashes` gives agents
    Matplotlib line styles of your choice.
    """
    from matplotlib.figure import Figure

    styles = _styles(results.agents)
    columns = min(len(results.envs), _MOST_COLUMNS)
    rows = math.ceil(len(results.envs) / columns)
    figure = Figure(figsize=(2.5 + 5 * columns, 0.5 + 4 * rows), dpi=130, layout="constrained")
    for panel, env in enumerate(results.envs, 1):
        axes = figure.add_subplot(rows, columns, panel)
        for agent, (colour, dash) in zip(results.agents, styles, strict=True):
            rounds, mean, se = (np.append(0, values) for values in results.curve(agent, env))
            axes.plot(rounds, mean, linestyle=(dashes or {}).get(agent, dash), color=colour)
            axes.fill_between(rounds, mean - se, mean + se, color=colour, alpha=0.2, lw=0)
        axes.set_title(textwrap.fill(env, 60), fontsize="medium", parse_math=False)
        axes.set(xlabel="Round", ylabel="Cumulative regret", xlim=(0, results.rounds[-1]))
        axes.set_ylim(bottom=0)
        tidy(axes)
    replicas = results.regret.shape[2]
    title = f"Mean of {replicas:,} replicas\n± 1 standard error" if replicas > 1 else "One replica"
    legend(figure, axes.lines, results.agents, title)
    return figure


def _styles(agents: list[str]) -> list[tuple[str, str]]:
    """Each agent's colour and line. The main algorithms keep their colours in every figure."""
    names = [re.split(r":| \(\d+\)$", agent)[0] for agent in agents]
    # A large grid has more settings than there are kinds of line.
    names = [n if names.count(n) <= len(_DASHES) else a for n, a in zip(names, agents, strict=True)]
    colours = {name: _OWN_COLOURS[name] for name in names if name in _OWN_COLOURS}
    spare = cycle(colour for colour in COLOURS if colour not in colours.values())
    styles, uses = [], Counter[str]()
    for name in names:
        colour = colours[name] = colours.get(name) or next(spare)
        styles.append((colour, _DASHES[uses[colour] % len(_DASHES)]))
        uses[colour] += 1
    return styles
