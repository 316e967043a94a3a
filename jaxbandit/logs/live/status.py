"""Whether a store is healthy."""

import time
from dataclasses import dataclass
from typing import Any

from jaxbandit.logs.live.ledger import Ledger, Outcome
from jaxbandit.logs.live.reporting import Reporting
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.times import DAY, MILLION, as_duration, as_time
from jaxbandit.models.fitting import FEW

_MANY_DECISIONS, _MANY_REFUSED = 10_000, 0.1
_CAUSES = {
    Outcome.UNKNOWN: "name no decision of this store",
    Outcome.BEFORE_ITS_DECISION: "are dated before their decisions: check their time zone",
    Outcome.LATE: "are past the window",
}


@dataclass(frozen=True, repr=False)
class Status:
    """What a store holds, how up to date it is, and what looks wrong."""

    decisions: int
    outcomes: dict[str, int]  # the reports that had each `Outcome`
    latest_decision: Any  # a time, or None
    complete_to: Any  # conversions are taken to be all in up to this time
    lag: Any  # given, or learned
    restamped: int  # decisions whose stamps were strays
    problems: list[str]

    @property
    def healthy(self) -> bool:
        return not self.problems

    @staticmethod
    def of(ledger: Ledger, rules: Rules, reporting: Reporting) -> "Status":
        count, outcomes, latest = ledger.count(), ledger.outcomes(), ledger.latest_time()
        lag, restamped = as_duration(reporting.lag(ledger), rules.dated), ledger.restamped()
        reports = sum(outcomes.values())
        problems = [
            f"{outcomes[outcome]:,} of {reports:,} reports {cause}"
            for outcome, cause in _CAUSES.items()
            if outcomes[outcome] >= max(FEW, _MANY_REFUSED * reports)
        ]
        if count >= _MANY_DECISIONS and not outcomes[Outcome.ACCEPTED]:
            problems.append("no conversion has been accepted")
        if latest is None:
            return Status(count, outcomes, None, None, lag, restamped, problems)

        complete, heard = (
            reporting.complete_to(ledger, latest)[0],
            reporting.heard_to(ledger, latest),
        )
        if heard is not None and latest - heard > reporting.longest_wait(ledger, latest) / 2:
            problems.append(f"conversions have stopped since {as_time(heard, rules.dated)}")
        if rules.dated and latest > (time.time() + DAY) * MILLION:
            problems.append("the latest decision is dated in the future")
        times = (as_time(moment, rules.dated) for moment in (latest, complete))
        return Status(count, outcomes, *times, lag, restamped, problems)  # type: ignore[call-arg]

    def __repr__(self) -> str:
        held = f"{self.decisions:,} decisions, {self.outcomes[Outcome.ACCEPTED]:,} conversions"
        if self.complete_to is not None:
            held += f", complete to {self.complete_to}"
        return f"{held}; " + ("; ".join(self.problems) or "healthy")
