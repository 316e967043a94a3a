"""Figures of a fitted log."""

from typing import TYPE_CHECKING

import numpy as np

from jaxbandit.plots.style import COLOURS, legend, tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jaxbandit.logs.fitting.report import Report


def delays(report: "Report") -> "Figure":
    """The share converted by each age in the largest groups, with the interval at the horizon."""
    from jaxbandit.logs.fitting.summary import shown

    (figure, axes), groups = _figure(report), report.groups[: len(COLOURS)]
    length, unit = report.log.clock.scale(report.log.within)
    age, lines = report.curves.index.to_numpy() / length, []
    for index, group in enumerate(groups.to_dict("records")):
        curve, colour = report.curves[group["group"]].to_numpy(), COLOURS[index]
        own, borrowed = (age <= group["seen_to"] / length), (age >= group["seen_to"] / length)
        lines += axes.step(np.append(0, age[own]), np.append(0, curve[own]), colour, where="post")
        axes.plot(age[borrowed], curve[borrowed], ":", color=colour)
        beside = age[-1] * (1.02 + 0.015 * index)
        axes.plot([beside, beside], [group["low"], group["high"]], color=colour, alpha=0.6)
        axes.plot(beside, group["rate"], ".", color=colour)
    axes.set(xlabel=f"Age in {unit}" if unit else "Age", ylabel="Converted by that age")
    axes.set(xlim=(0, None), ylim=(0, min(axes.get_ylim()[1], 2 * groups["rate"].max() or 1)))
    title = [f"Bars: {100 * report.level:g}% intervals"]
    title += ["Dotted: extrapolated"] * bool(groups["extrapolated"].any())
    title += [f"The {len(groups)} largest groups"] * (len(groups) < len(report.groups))
    legend(figure, lines, list(map(shown, groups["group"])), "\n".join(title))
    return figure


def cohorts(report: "Report") -> "Figure":
    """For the rows that started in each period, the share converted and the share yet to come."""
    from matplotlib.dates import ConciseDateFormatter

    (figure, axes), table = _figure(report), report.cohorts
    width, so_far = table["end"] - table["start"], table["observed_rate"]
    bars = [
        axes.bar(
            table["start"], top - bottom, width, bottom, align="edge", color=colour, ec="white"
        )
        for bottom, top, colour in [(so_far, table["rate"], "#A9D3EC"), (0, so_far, COLOURS[0])]
    ]
    if report.log.clock.dates:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    within = report.log.clock.spell_duration(report.log.within)
    axes.set(xlabel="Start", ylabel=f"Converted within {within}")
    axes.set_ylim(0, 1.08 * table["rate"].max() or 1)
    legend(figure, bars, ["Still to come", "So far"])
    return figure


def _figure(report: "Report") -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(8, 3.8), dpi=110, layout="constrained")
    axes, log = figure.add_subplot(), report.log
    if log.as_of is not None:
        axes.set_title(f"As of {log.clock.spell_moment(log.as_of)}", fontsize="medium", loc="left")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes)
    return figure, axes
