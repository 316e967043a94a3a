"""Regret curves."""

import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxbandit.plots.style import COLOURS, legend, tidy
from jaxbandit.simulation.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DASHES = ["-", "--", ":", "-."]
_MOST_COLUMNS = 3


def regret(results: Results) -> "Figure":
    """Mean cumulative regret with a band of one standard error, a panel for each environment."""
    from matplotlib.figure import Figure

    columns = min(len(results.envs), _MOST_COLUMNS)
    rows = math.ceil(len(results.envs) / columns)
    figure = Figure(figsize=(2.5 + 5 * columns, 0.5 + 4 * rows), dpi=130, layout="constrained")
    for panel, env in enumerate(results.envs, 1):
        axes = figure.add_subplot(rows, columns, panel)
        for index, agent in enumerate(results.agents):
            rounds, mean, se = (np.append(0, values) for values in results.curve(agent, env))
            lap, colour = divmod(index, len(COLOURS))
            axes.plot(rounds, mean, _DASHES[lap % len(_DASHES)], color=COLOURS[colour])
            axes.fill_between(rounds, mean - se, mean + se, color=COLOURS[colour], alpha=0.2, lw=0)
        axes.set_title(textwrap.fill(env, 60), fontsize="medium", parse_math=False)
        axes.set(xlabel="Round", ylabel="Cumulative regret", xlim=(0, results.rounds[-1]))
        axes.set_ylim(bottom=0)
        tidy(axes)
    replicas = results.regret.shape[2]
    title = f"Mean of {replicas:,} replicas\n± 1 standard error" if replicas > 1 else "One replica"
    legend(figure, axes.lines, results.agents, title)
    return figure
