"""A live store's log as a data frame, in both directions."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import SettingError
from jaxbandit.logs import columns
from jaxbandit.logs.feedback import rows_of
from jaxbandit.logs.live import inputs
from jaxbandit.logs.live.arms import Roster
from jaxbandit.logs.live.ledger import Ledger, Outcome
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.times import MISSING, as_times

PENDING = "pending"


def export_log(ledger: Ledger, rules: Rules, roster: Roster) -> pd.DataFrame:
    names = rules.features + rules.arm_columns
    table = ledger.table(len(names))
    fields = {
        "id": np.arange(len(table)),
        "start": as_times(table["start"], rules.dated),
        "arm": roster.names[table["arm"]],
        "propensity": table["propensity"],
        "converted": as_times(table["converted"], rules.dated),
    }
    if rules.rewards != "conversions":
        fields["value"] = table["value"]
    if rules.window is not None:
        fields["late"] = as_times(table["late"], rules.dated)
    features = rows_of(table["features"].tobytes(), len(table), len(names))
    log = pd.DataFrame(fields | dict(zip(names, features.T, strict=True)))
    log.attrs["live"] = {"window": rules.window, "lag": rules.lag, "rewards": rules.rewards}
    return log


def import_log(
    ledger: Ledger, rules: Rules, roster: Roster, log: Any, start: str, converted: str, arm: str
) -> pd.DataFrame:
    """Record a log in an empty ledger. Gives each row's id and outcome."""
    log = columns.as_frame(log)
    if count := ledger.count():
        raise SettingError(
            f"only an empty store can start from a log: this has {count:,} decisions"
        )
    starts = rules.times(start, columns.column_of(log, start))
    ends = rules.times(converted, columns.column_of(log, converted), optional=True)
    if "late" in log and "live" in log.attrs:
        ends = np.where(ends == MISSING, rules.times("late", log["late"], optional=True), ends)
    seen = ends != MISSING
    if (seen & (ends < starts)).sum() > max(seen.sum() / 2, 1):
        raise SettingError(
            f"most of {converted!r} is before {start!r}. It must hold times, not flags or delays, "
            "and be empty where there is no conversion."
        )
    for name, times in ((start, starts), (converted, ends[seen])):
        rules.check_span(name, times, int(starts.min(initial=-MISSING - 1)))
    values = None if rules.rewards == "conversions" else columns.column_of(log, "value")[seen]
    values = inputs.for_each("value", inputs.read_values(values, rules.rewards), int(seen.sum()))
    propensities = np.full(len(log), np.nan)
    if "propensity" in log:
        propensities = columns.read_propensities(log["propensity"])
    arms, arm_rows = _arms_of(ledger, rules, roster, log, arm)
    rows = np.hstack([columns.feature_columns(log, rules.features, (len(log),)), arm_rows])

    order = np.arange(len(log))
    if not np.array_equal(log.get("id", ()), order):  # a store's own log keeps its ids
        order = np.random.default_rng(0).permutation(order)
    # Rows of one date may be sorted by outcome, which an agent would take for a change over time.
    order = order[np.argsort(starts[order], kind="stable")]
    ids = np.empty(len(log), np.int64)
    ids[order] = ledger.add_decisions(starts[order], arms[order], propensities[order], rows[order])
    outcomes = np.full(len(log), PENDING, object)
    outcomes[seen] = as_text(ledger.add_conversions(ids[seen], ends[seen], values, rules.window))
    return pd.DataFrame({"id": ids, "outcome": outcomes}, log.index)


def as_text(outcomes: list[Outcome]) -> np.ndarray:
    return np.array([str(outcome) for outcome in outcomes], object)


def _arms_of(
    ledger: Ledger, rules: Rules, roster: Roster, log: pd.DataFrame, column: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's arm id and arm features. Arms that are not in use are recorded as retired."""
    codes, names = columns.read_arm_column(columns.column_of(log, column))
    former = [name for name in names if name not in roster.active]
    has_features = all(name in log for name in rules.arm_columns)
    if former and not has_features:
        raise SettingError(
            f"the features of {reprlib.repr(former)} are unknown: add those arms first, or give "
            f"the log the columns {', '.join(rules.arm_columns)}"
        )
    added = roster.new(dict.fromkeys(former, np.zeros(rules.arm_dim)))
    ledger.put_arms(arm._replace(slot=0, retired=True) for arm in added)
    by_name = roster.active | {arm.name: arm for arm in added}
    arms = [by_name[name] for name in names]
    if has_features:
        rows = columns.feature_columns(log, rules.arm_columns, (len(log),))
    else:
        rows = rows_of(b"".join(arm.features for arm in arms), len(arms), rules.arm_dim)[codes]
    return np.array([arm.id for arm in arms], np.int64)[codes], rows
