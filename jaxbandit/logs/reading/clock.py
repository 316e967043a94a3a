"""What a log's times mean, and how moments and durations are typed and shown."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs.reading.dates import date_order, read_dates
from jaxbandit.logs.reading.files import Wanted
from jaxbandit.logs.reading.sheet import Sheet, Spelling
from jaxbandit.logs.times import DAY, read_length

_SHOWN = {"days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
_TWENTY_YEARS = 20 * 365 * DAY


class Clock(NamedTuple):
    """Every time in a log is a float: Unix seconds for dates, or else the file's own numbers."""

    dates: bool
    unit: float | None  # the seconds in 1.0, if known
    order: str | None = None  # of day and month in the file

    def moment(self, option: str, value: Any) -> float:
        """The time that a user gave: a date, a date-time or a number."""
        if not self.dates and np.isfinite(number := pd.to_numeric(str(value), errors="coerce")):
            return float(number)
        if self.unit is None:
            raise SettingError(
                f"the log's times are numbers, so {option} must be one, not {value!r}. "
                "If they are Unix times, give their `unit`, such as s or ms"
            )
        cell = pd.DataFrame({"time": [str(value)]})
        sheet = Sheet(cell, Wanted(["time"]), Spelling(date_order=self.order))
        sheet.name = option
        seconds = read_dates(sheet, "time", date_order(sheet, ["time"])).values[0]
        if np.isnan(seconds):
            raise SettingError(
                f"{option} must be like 2026-05-31 or 2026-05-31T18:00, not {value!r}"
            )
        return float(seconds / self.unit)

    def check_covers(self, option: str, given: Any, start: np.ndarray) -> None:
        """A date means nothing beside numbers that count from another day than 1 January 1970."""
        if self.dates or self.unit is None or pd.notna(pd.to_numeric(str(given), errors="coerce")):
            return
        if abs(self.moment(option, given) - (first := start.min())) * self.unit > _TWENTY_YEARS:
            raise SettingError(
                f"{option} is a date, but as Unix time the log's first start, {first:.15g}, is in "
                f"{self.as_time(first).year}. If it counts from another day, as Excel's numbers "
                f"do, give {option} as such a number"
            )

    def duration(self, option: str, value: Any) -> float:
        """The length that a user gave: 90d, 12h, a timedelta, or a number for numeric times."""
        length, has_unit = read_length(option, value)
        if not length or (self.dates and not has_unit):
            form = "like 90d or 12h" if self.dates else "a number"
            raise SettingError(f"{option} must be {form}, and above 0, not {value!r}")
        if not has_unit:
            return length
        if self.unit is None:
            raise SettingError(
                f"the log's times are numbers, so give {option} as a number of the same unit, "
                f"not {value!r}. Or say what they count with `unit`, such as s or d"
            )
        return length / self.unit

    def moments(self, times: Any) -> Any:
        """Times as pandas has them: timestamps in UTC, or numbers."""
        if not self.dates:
            return times
        return pd.to_datetime(np.round(times * 1e6).astype("datetime64[us]"), utc=True)

    def as_time(self, times: Any) -> Any:
        """The same, with numbers of a known unit taken as Unix times."""
        return times if self.unit is None else Clock(True, 1).moments(times * self.unit)

    def scale(self, duration: float) -> tuple[float, str]:
        """A unit in which this duration reads well, and its name."""
        if self.unit is None:
            return 1.0, ""
        name = next((n for n, s in _SHOWN.items() if duration * self.unit >= 2 * s), "seconds")
        return _SHOWN[name] / self.unit, name

    def spell_moment(self, time: float) -> str:
        if not self.dates:
            return f"{time:.15g}"
        return self.moments(np.float64(time)).isoformat().replace("+00:00", "Z")

    def for_json(self, time: float | None) -> str | float | None:
        return self.spell_moment(time) if self.dates and time is not None else time

    def spell_duration(self, duration: float) -> str:
        length, name = self.scale(duration)
        return f"{duration / length:,.10g} {name}".strip()
