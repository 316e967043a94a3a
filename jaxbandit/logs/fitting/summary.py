"""A report as text for a person."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.cells import cell_len

from jaxbandit.logs.reading.conversion_log import ConversionLog
from jaxbandit.models.fitting import FEW

if TYPE_CHECKING:
    from jaxbandit.logs.fitting.report import Report

_MOST_LINES, _LONGEST_NAME = 60, 40
_NOTES = {
    "extrapolated": "* Extrapolated: too few of its rows have reached the horizon.",
    "poorly_determined": f"? Poorly determined: fewer than {FEW} conversions.",
}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def of_report(report: "Report") -> str:
    interval, log = f"{100 * report.level:g}% interval", report.log
    groups = list(report.groups.itertuples())
    total = [next(pd.DataFrame([report.overall]).itertuples())] * (len(groups) > 1)
    parts = [
        repr(log),
        table(
            ["Group", "Rows", "Converted", "So far", "Rate", interval, "To come", ""],
            map(_group_line, groups),
            map(_group_line, total),
        ),
        *_notes(report.groups, report.backtest),
    ]
    if report.effects is not None:
        headings = ["Feature", "Value", "Against", "Odds ratio", interval]
        parts.append(table(headings, map(_effect_line, report.effects.itertuples()), names=3))
        if report.groups["extrapolated"].all():
            parts.append("No group has reached the horizon, so these hold only for the ages seen.")
    if report.backtest is not None and report.backtest_as_of is not None:
        lines = list(map(_backtest_line, report.backtest.itertuples()))
        parts += [
            f"Backtest: the log as of {log.clock.spell_moment(report.backtest_as_of)}, and what "
            "its rows then did.",
            table(
                ["Group", "Rows", "So far", "Forecast", interval, "Actual", ""],
                lines[:-1],
                lines[-1:] * (len(lines) > 2),
            ),
        ]
    return "\n\n".join(parts)


def of_allocation(
    log: ConversionLog, arms: pd.DataFrame, level: float, forgot_before: float | None
) -> str:
    headings = ["Arm", "Share", "Rows", "Converted", "So far", "Rate", f"{100 * level:g}% interval"]
    lines = map(_arm_line, arms.itertuples())
    new = ", ".join(repr(shown(arm)) for arm in arms["arm"][arms["rows"] == 0][:_MOST_LINES])
    notes = [*_notes(arms), *[f"Not in the log, and so explored as new: {new}."] * bool(new)]
    if forgot_before is not None:
        notes.append(
            f"The arms changed against each other around {log.clock.spell_moment(forgot_before)}. "
            "The shares forget the rows before that, and the rates do not."
        )
    return "\n\n".join([repr(log), table([*headings, ""], lines), *notes])


def table(
    headings: list[str],
    lines: Iterable[Sequence[str]],
    total: Iterable[Sequence[str]] = (),
    names: int = 1,
) -> str:
    """Aligned columns, of which the first `names` are text. A long table is cut short."""
    lines = list(lines)
    rows = [headings, *lines[:_MOST_LINES], *total]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column < names else padding + cell

    text = ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]
    if len(lines) > _MOST_LINES:
        text.insert(1 + _MOST_LINES, f"and {len(lines) - _MOST_LINES:,} more")
    return "\n".join(text)


def shown(name: str) -> str:
    """A name from a user's file, without the characters that a terminal would obey."""
    name = name if len(name) <= _LONGEST_NAME else f"{name[:24]}...{name[-13:]}"
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], name) or "(empty)"


def percent(rate: float) -> str:
    return f"{rate:.{4 if 0 < rate < 0.001 else 2}%}"


def _estimate(row: Any) -> list[str]:
    if not row.rows:
        return [""] * 3
    interval = f"{percent(row.low)} to {percent(row.high)}"
    return [percent(row.observed_rate), percent(row.rate), interval]


def _group_line(row: Any) -> list[str]:
    return [shown(row.group), *_counts(row), *_estimate(row), f"{row.to_come:,.1f}", _marks(row)]


def _arm_line(row: Any) -> list[str]:
    return [shown(row.arm), f"{row.share:.1%}", *_counts(row), *_estimate(row), _marks(row)]


def _counts(row: Any) -> list[str]:
    return [f"{row.rows:,}", f"{row.conversions:,}"]


def _marks(row: Any) -> str:
    return "*" * bool(row.extrapolated) + "?" * bool(row.poorly_determined)


def _backtest_line(row: Any) -> list[str]:
    actual = percent(row.actual_rate), "*" * row.extrapolated
    return [shown(row.group), f"{row.rows:,}", *_estimate(row), *actual]


def _effect_line(row: Any) -> list[str]:
    against = "" if row.value.startswith("+") and not row.against else shown(row.against)
    ratios = f"{row.odds_ratio:.3g}", f"{row.low:.3g} to {row.high:.3g}"
    return [shown(row.feature), shown(row.value), against, *ratios]


def _notes(*tables: pd.DataFrame | None) -> list[str]:
    """What the marks in these tables mean."""
    notes = [
        note
        for column, note in _NOTES.items()
        if any(t is not None and column in t and t[column].any() for t in tables)
    ]
    return ["\n".join(notes)] * bool(notes)
