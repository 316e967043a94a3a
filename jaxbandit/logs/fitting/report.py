"""Fits a real log: rates by group, scores for pending rows, cohorts and a backtest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError, check_real
from jaxbandit.logs.fitting import summary
from jaxbandit.logs.fitting.cohorts import cohorts
from jaxbandit.logs.fitting.counts import Counts
from jaxbandit.logs.fitting.effects import fit_effects, shared_out
from jaxbandit.logs.fitting.rates import Rates
from jaxbandit.logs.reading.conversion_log import ConversionLog, rounding
from jaxbandit.logs.reading.files import Source
from jaxbandit.logs.reading.reader import WHOLE_LOG, as_log
from jaxbandit.models.fitting import FEW


@dataclass(frozen=True, repr=False)
class Report:
    """What `fit` found. Printing it gives a summary, and docs/logs.md describes each table."""

    log: ConversionLog
    level: float
    groups: pd.DataFrame
    overall: pd.Series  # a row like those of `groups`, for the whole log
    curves: pd.DataFrame  # the share converted by each age, a column for each group
    scores: np.ndarray  # each row's chance to convert yet, and in time
    effects: pd.DataFrame | None = None
    backtest: pd.DataFrame | None = None  # a row for each group, and last the whole log's
    backtest_as_of: float | None = None

    @property
    def pending(self) -> pd.DataFrame:
        """The rows that can still convert in time, each with its chance to."""
        clock, is_pending = self.log.clock, self.log.pending
        rows = self.log.rows[is_pending]
        age = pd.to_timedelta(rows["time"], unit="s") if clock.dates else rows["time"]
        return rows.drop(columns=["time", "converted", "late"]).assign(
            start=clock.moments(rows["start"].to_numpy()), age=age, score=self.scores[is_pending]
        )

    @property
    def cohorts(self) -> pd.DataFrame:
        """The rate so far and the expected one, by the time at which rows started."""
        return cohorts(self.log, self.scores)

    @property
    def rejected(self) -> pd.DataFrame:
        return self.log.rejected

    def __repr__(self) -> str:
        return summary.of_report(self)


def fit(
    source: ConversionLog | Source, *, backtest: Any = None, level: float = 0.95, **how: Any
) -> Report:
    """Each group's rate of converting within the horizon, corrected for what is yet to arrive.

    `source` is a log from `read`, or a file, data frame or live store with the arguments of `read`.
    `backtest` is an earlier time, whose forecast is then set beside what happened.
    """
    level = check_real("level", level, above=0, below=1)
    log = as_log(source, **how).of_conversions()
    cut = None if backtest is None else _backtest_time(log, backtest)

    counts = Counts.of(log)
    rates = Rates.of(counts, level)
    group, pending = log.rows["group"].cat.codes.to_numpy(), log.pending
    scores, effects = np.zeros(len(group)), None
    scores[pending] = rates.converts_later(group[pending], counts.cell[pending])
    if len(log.features.columns):
        effects, odds = fit_effects(log, counts, level)
        to_come = np.bincount(group, log.weight * scores)
        scores[pending] = shared_out(to_come, odds[pending], group[pending], log.weight[pending])

    table = rate_table(log, counts, rates)
    groups = table[:-1].sort_values("rows", ascending=False, kind="stable", ignore_index=True)
    curves = pd.DataFrame(rates.curves.T, pd.Index(counts.knots, name="age"), table["group"][:-1])
    tested = None if cut is None else _backtest(log, cut, level)
    return Report(log, level, groups, table.iloc[-1], curves, scores, effects, tested, cut)


def rate_table(log: ConversionLog, counts: Counts, rates: Rates) -> pd.DataFrame:
    """A row for each group, and last their total."""
    rows, conversions = _totalled(counts.rows), _totalled(counts.converted.sum(axis=1))
    expected = np.maximum(_totalled(counts.rows * rates.curves[:, -1]), conversions)
    reach = np.where(rates.own, counts.knots, 0).max(axis=1)
    pending = _count_by_group(log, log.pending)
    rate = np.where(pending > 0, expected, conversions) / rows
    return pd.DataFrame(
        {
            "group": [*log.rows["group"].cat.categories, WHOLE_LOG],
            "rows": rows,
            "conversions": conversions,
            "pending": pending,
            "observed_rate": conversions / rows,
            "rate": rate,
            "low": rates.low,
            "high": rates.high,
            "to_come": np.where(pending > 0, expected - conversions, 0),
            "seen_to": np.append(reach, reach.min()),
            "extrapolated": np.append(rates.extrapolated, rates.extrapolated.any()),
            "poorly_determined": conversions < FEW,
        }
    )


def _backtest_time(log: ConversionLog, given: Any) -> float:
    if log.as_of is None:
        raise SettingError("`backtest` needs `start`: durations alone do not say when rows began")
    log.clock.check_covers("`backtest`", given, log.rows["start"].to_numpy())
    cut, latest = log.clock.moment("`backtest`", given), log.as_of - log.within
    if cut > latest + rounding(log.as_of):
        raise SettingError(
            f"`backtest` must be {log.clock.spell_moment(latest)} or earlier, so that its rows "
            f"have had their {log.clock.spell_duration(log.within)} by the as-of time. "
            "Or shorten `within`"
        )
    return cut


def _backtest(log: ConversionLog, cut: float, level: float) -> pd.DataFrame:
    then = log.at(cut)
    counts = Counts.of(then)
    table = rate_table(then, counts, Rates.of(counts, level))
    in_the_end = log.rows["converted"][log.rows["start"] <= cut].to_numpy()
    table["actual_rate"] = _count_by_group(then, in_the_end) / table["rows"]
    kept = ["group", "rows", "observed_rate", "rate", "low", "high", "actual_rate", "extrapolated"]
    groups = table[:-1].sort_values("rows", ascending=False, kind="stable")
    return pd.concat([groups, table[-1:]], ignore_index=True)[kept]


def _count_by_group(log: ConversionLog, chosen: np.ndarray) -> np.ndarray:
    group = log.rows["group"].cat
    counts = np.bincount(group.codes[chosen], log.weight[chosen], len(group.categories))
    return _totalled(counts.astype(np.int64))


def _totalled(values: np.ndarray) -> np.ndarray:
    return np.append(values, values.sum())
