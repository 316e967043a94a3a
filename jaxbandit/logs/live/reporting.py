"""The time up to which a store has been told of all conversions. Later silence is no evidence."""

import numpy as np

from jaxbandit.logs.live.ledger import Ledger
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.times import LONGEST_OUTAGE, MILLION
from jaxbandit.models.fitting import FEW

_RECENT = 32  # conversions, whose pace shows whether a silence is chance
_STRAYS, _GAPS = 2, 12  # once in 2,000 times, that many usual gaps hold no more conversions
_PERIODS, _SAMPLE, _MOST = 5, 40, 0.95


class Reporting:
    """Reports may stop for a while, as between uploads, and they may come out of order."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._lateness = rules, (0, 0)

    def complete_to(self, ledger: Ledger, now: int) -> tuple[int, int | None]:
        """That time, and the time up to which reports have begun to come, if that is known."""
        if self._rules.lag is not None or (heard := self.heard_to(ledger, now)) is None:
            return now - (self._rules.lag or 0), None
        heard = max(heard, now - self.longest_wait(ledger, now))
        return heard - self.lag(ledger), heard

    def longest_wait(self, ledger: Ledger, now: int) -> int:
        """Numbers have no days, so there it is a tenth of the window or of the store's age."""
        if self._rules.dated:
            return int(LONGEST_OUTAGE * MILLION)
        return (self._rules.window or now - (ledger.time_of(0) or 0)) // 10

    def lag(self, ledger: Ledger) -> int:
        """The given one, or how far behind earlier reports nearly all reports come.

        It is the median over periods of the later half of them, so one backfill does not count.
        """
        if self._rules.lag is not None:
            return self._rules.lag
        count = ledger.reports()
        count -= count % 2 ** max(count.bit_length() - 5, 0)  # so that it is seldom worked out
        if count >= FEW and count != self._lateness[0]:
            sample = np.linspace(count // 2, count, _PERIODS * _SAMPLE).astype(int)
            behind = ledger.reported_behind(sample).reshape(_PERIODS, _SAMPLE)
            self._lateness = count, int(np.median(np.quantile(behind, _MOST, axis=1)))
        return self._lateness[1]

    def heard_to(self, ledger: Ledger, now: int) -> int | None:
        """Now, unless the silence since the latest conversions is too long to be chance."""
        if self._rules.rewards != "conversions":
            return None
        if len(times := ledger.latest_conversions(now, _RECENT)[_STRAYS:]) < FEW:
            return None
        gap = (times[0] - times[-1]) // (len(times) - 1)
        return min(now, times[0] + max(_GAPS * gap, self._rules.tick))
