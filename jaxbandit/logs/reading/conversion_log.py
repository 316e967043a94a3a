"""A checked log, as it stood at one time."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.clock import Clock
from jaxbandit.logs.reading.files import MOST_ROWS

_NAMED = 3  # rows for each fault, in a summary
_SLACK = 0.05  # of the horizon, and of the rows


class Origin(NamedTuple):
    """What a live store says of its own log. Durations are in millionths."""

    window: int | None = None
    lag: int = 0
    rewards: str = "conversions"
    categorical: tuple[str, ...] = ()
    arms: tuple[str, ...] | None = None  # on offer


@dataclass(frozen=True, repr=False)
class ConversionLog:
    """The rows that had started by `as_of`, and what was known of them then.

    All times are floats in the unit of `clock`: Unix seconds for dates, or the file's own numbers.
    `rows` is indexed by the file's row numbers, or like the data frame, and has these columns:

    - `start`, and `id` and `weight` if the log has them
    - `converted`: whether it has converted with a delay of at most `within`
    - `late`: whether it has converted, but after that
    - `time`: the delay if it has converted, late or not, and otherwise its age
    - `group`: a categorical, with the names as the file spells them
    """

    rows: pd.DataFrame
    features: pd.DataFrame  # floats and categoricals, row for row
    as_of: float | None  # None in a log of durations alone, whose rows all start at 0
    within: float
    clock: Clock
    rejected: pd.DataFrame  # file, row, id, reason, cells
    later_rows: int = 0  # that started after `as_of`
    later_conversions: int = 0  # of `rows`, which came after `as_of`
    silence: tuple[float, float] | None = None  # a span in which conversions were due, but absent
    whole: "ConversionLog | None" = None  # with what came after an as-of time that was not given
    origin: Origin | None = None

    @property
    def weight(self) -> np.ndarray:
        """The decisions that each row stands for."""
        if "weight" in self.rows:
            return self.rows["weight"].to_numpy()
        return np.broadcast_to(np.int64(1), len(self.rows))

    def count(self, chosen: Any = True) -> int:
        """The decisions in these rows."""
        return int(self.weight.sum(where=np.asarray(chosen)))

    def expanded(self) -> "ConversionLog":
        """With a row for each decision."""
        if "weight" not in self.rows:
            return self
        if self.count() > MOST_ROWS:
            raise SettingError(
                f"the weights add up to {self.count():,}, and only fit takes over {MOST_ROWS:,}"
            )
        rows = np.repeat(np.arange(len(self.rows)), self.weight)
        each = self.rows.drop(columns="weight").iloc[rows]
        return replace(self, rows=each, features=self.features.iloc[rows])

    def of_conversions(self) -> "ConversionLog":
        """The log, unless it is of a store with another kind of reward."""
        if self.origin and self.origin.rewards != "conversions":
            raise SettingError(
                f"only conversions have rates, and this store has {self.origin.rewards} rewards"
            )
        return self

    @property
    def pending(self) -> np.ndarray:
        """Whether each row can still convert in time."""
        return (~self.rows["converted"] & (self.rows["time"] < self.within)).to_numpy()

    def at(self, as_of: float) -> "ConversionLog":
        """The log as it stood at an earlier time, with the same horizon."""
        started = (self.rows["start"] <= as_of).to_numpy()
        if not started.any():
            first = self.clock.spell_moment(self.rows["start"].min())
            raise SettingError(
                f"no row had started by {self.clock.spell_moment(as_of)}: the first is at {first}"
            )
        rows, features = (f if started.all() else f[started] for f in (self.rows, self.features))
        age = as_of - rows["start"]
        seen = rows["time"] <= age + rounding(as_of)
        later = (rows["converted"] | rows["late"]) & ~seen
        rows = rows.assign(
            time=rows["time"].where(seen, age),
            converted=rows["converted"] & seen,
            late=rows["late"] & seen,
            group=rows["group"].cat.remove_unused_categories(),
        )
        return replace(
            self,
            rows=rows,
            features=features,
            as_of=as_of,
            later_rows=self.later_rows + self.count(~started),
            later_conversions=int(self.weight[started][later].sum()),
            silence=None,
            whole=None,
        )

    def limited_to(self, within: float) -> "ConversionLog":
        """The log with another horizon."""
        time, ever = self.rows["time"], self.rows["converted"] | self.rows["late"]
        time = time.mask((time - within).abs() <= rounding(self.as_of or within), within)
        rows = self.rows.assign(
            time=time, converted=ever & (time <= within), late=ever & (time > within)
        )
        return replace(self, rows=rows, within=within)

    def ages(self) -> np.ndarray:
        """Each row's age, for an agent, which takes every row to have been watched until now."""
        if self.as_of is None:
            raise SettingError("this needs `start`: durations alone do not say when rows began")
        ages = self.as_of - self.rows["start"].to_numpy()
        lost = self.pending & (ages - self.rows["time"].to_numpy() > _SLACK * self.within)
        if lost.mean() > _SLACK:
            raise SettingError(
                f"{counted(int(lost.sum()), 'row')} left the log unconverted, well before the "
                "as-of time and the horizon. Only fit allows for that"
            )
        return ages

    def frame(self) -> pd.DataFrame:
        """`start`, `converted` (a time, late or not), `arm`, `id` if there is one, and features."""
        self.ages()
        log = (self.whole or self).expanded()
        rows, start = log.rows, log.rows["start"].to_numpy()
        end = np.where(rows["converted"] | rows["late"], start + rows["time"].to_numpy(), np.nan)
        times = {"start": self.clock.as_time(start), "converted": self.clock.as_time(end)}
        return log.features.assign(**rows.filter(["id"]), **times, arm=rows["group"].array)

    def facts(self) -> dict:
        """What every report on this log states, ready for JSON."""
        return {
            "rows": self.count(),
            "conversions": self.count(self.rows["converted"]),
            "as_of": self.clock.for_json(self.as_of),
            "within": self.within,
            "unit_seconds": self.clock.unit,
            "late_conversions": self.count(self.rows["late"]),
            "later_rows": self.later_rows,
            "later_conversions": self.later_conversions,
            "silence": self.silence and list(map(self.clock.for_json, self.silence)),
            "rejected_rows": len(self.rejected),
        }

    def __repr__(self) -> str:
        facts, within = self.facts(), self.clock.spell_duration(self.within)
        when = "" if self.as_of is None else f"As of {self.clock.spell_moment(self.as_of)}: "
        rows = counted(facts["rows"], "row")
        conversions = counted(facts["conversions"], "conversion")
        lines = [f"{when}{rows}, with {conversions} within {within}."]
        if self.silence:
            first, last = map(self.clock.spell_moment, self.silence)
            taken = "not yet reported" if self.silence[0] == self.as_of else "none, as asked"
            lines.append(f"Conversions from {first} to {last} are absent, and taken as {taken}.")
        if late := facts["late_conversions"]:
            lines.append(f"Too late to count: {counted(late, 'conversion')}.")
        if self.later_rows or self.later_conversions:
            lines.append(
                f"After the as-of time, and not used: {counted(self.later_rows, 'row')} and "
                f"{counted(self.later_conversions, 'conversion')} of earlier rows."
            )
        for (file, reason), rejected in self.rejected.groupby(["file", "reason"], sort=False):
            lines.append(f"Left out of {file}: {counted(len(rejected), 'row')}, {reason}.")
            lines += [f"  row {r.row}: {r.cells}" for r in rejected.head(_NAMED).itertuples()]
            lines += [f"  and {len(rejected) - _NAMED:,} more"] * (len(rejected) > _NAMED)
        return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def rounding(time: float) -> float:
    """How far float64 may move a difference of times near this one."""
    return 4 * float(np.spacing(abs(time)))
