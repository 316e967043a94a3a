"""A live store's log as a data frame, in both directions."""

import reprlib
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxbandit.core.settings import LARGEST_WHOLE, SettingError
from jaxbandit.logs import columns
from jaxbandit.logs.feedback import rows_of
from jaxbandit.logs.live import categories, inputs
from jaxbandit.logs.live.arms import Roster
from jaxbandit.logs.live.ledger import Ledger, Outcome
from jaxbandit.logs.live.reporting import Reporting
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.reading import reader
from jaxbandit.logs.reading.attribution import plain_ids
from jaxbandit.logs.reading.conversion_log import ConversionLog, Origin
from jaxbandit.logs.times import MISSING, as_time, as_times

PENDING, LEFT_OUT = "pending", "left-out"


def export_log(ledger: Ledger, rules: Rules, roster: Roster) -> pd.DataFrame:
    names = rules.features + rules.arm_columns
    table, texts = ledger.table(len(names)), ledger.text_features()
    fields: dict[str, Any] = {
        "id": table["id"],
        "start": as_times(table["start"], rules.dated),
        "arm": roster.names[table["arm"]],
        "propensity": table["propensity"],
        "converted": as_times(table["converted"], rules.dated),
    }
    if rules.rewards != "conversions":
        fields["value"] = table["value"]
    if rules.window is not None:
        fields["late"] = as_times(table["late"], rules.dated)
    if requests := ledger.requests():
        fields["request_id"] = pd.Series(requests).reindex(range(len(table))).to_numpy()
    features = rows_of(table["features"].tobytes(), len(table), len(names))
    for name, column in zip(names, features.T, strict=True):
        if name in texts:
            column = pd.Categorical.from_codes(column.astype(int), pd.Index(ledger.texts(name)))
        fields[name] = column
    log, lag = pd.DataFrame(fields), Reporting(rules).lag(ledger)
    origin = Origin(rules.window, lag, rules.rewards, (*texts, "request_id"), (*roster.active,))
    log.attrs["live"] = origin._asdict()
    return log


def log_at(path: Path) -> pd.DataFrame:
    """The log of a store that is left as it is, whatever its format and its agent."""
    with closing(Ledger(path, create=False)) as ledger, ledger.transaction(write=False):
        ledger.lay_out(to_read_only=True)
        rules = Rules(**ledger.settings()[0])
        return export_log(ledger, rules, Roster(ledger.arms(), rules.arm_dim))


def read_past(source: Any, rules: Rules, named: dict[str, Any], how: dict[str, Any]) -> Any:
    """A log with all that this store can use of it."""
    if isinstance(source, ConversionLog):
        return reader.as_log(source, **how)
    source, origin = reader.out_of_a_store(source)
    carry = ["propensity", "value", *rules.arm_columns, *["id", "request_id"] * bool(origin)]
    source = source.reset_index(drop=True) if isinstance(source, pd.DataFrame) else source
    return reader.read(source, features=rules.features, carry=carry, **named | how)


def import_log(ledger: Ledger, rules: Rules, roster: Roster, past: ConversionLog) -> pd.DataFrame:
    """Record a log in an empty ledger. Gives each row's id and outcome."""
    if count := ledger.count():
        raise SettingError(
            f"only an empty store can start from a log: this has {count:,} decisions"
        )
    log = _with_plain_flags(past.frame())
    log["arm"] = log["arm"].where(log["arm"] != "")
    starts = rules.times("the log's start", log["start"])
    ends = rules.times("the log's conversion time", log["converted"], optional=True)
    if rules.ticks(starts.max(), starts.min()) > LARGEST_WHOLE // 2:
        first, last = (as_time(t, rules.dated) for t in (starts.min(), starts.max()))
        raise SettingError(
            f"the log runs from {first} to {last}, which is over half of the ticks that a store "
            "has. Correct any mistyped start, or use a longer tick"
        )
    seen, values = ends != MISSING, None
    if rules.rewards != "conversions":
        values = columns.column_of(log, "value")[seen]
    elif (
        "value" in log and "value" not in rules.features and _are_rewards(past, log["value"][seen])
    ):
        seen &= (log["value"] > 0).to_numpy()
    rules.check_span("the log's conversion time", ends[seen], int(starts.min()))
    values = inputs.for_each("value", inputs.read_values(values, rules.rewards), int(seen.sum()))
    propensities = np.full(len(log), np.nan)
    if "propensity" in log:
        propensities = columns.read_propensities(log["propensity"])
    arms, arm_rows = _arms_of(ledger, rules, roster, log, "arm")
    numbers = categories.numbered(ledger, rules.features, log)
    rows = np.hstack([columns.feature_columns(numbers, rules.features, (len(log),)), arm_rows])

    order, ids = _order_and_ids(ledger, past, log, starts)
    ledger.add_decisions(starts[order], arms[order], propensities[order], rows[order])
    names = log.get("id" if "id" in past.rows else "request_id", pd.Series()).astype(object)
    names = names.fillna("")
    if len(named := np.flatnonzero((names != "") & ~names.duplicated(keep=False))):
        ledger.add_requests(plain_ids(names.to_numpy()[named]), ids[named])
    outcomes = np.full(len(log), PENDING, object)
    outcomes[seen] = as_text(ledger.add_conversions(ids[seen], ends[seen], values, rules, True))
    return pd.DataFrame({"id": ids, "outcome": outcomes}, log.index)


def for_every_row(imported: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """With the frame's own labels, and its rows that were left out."""
    absent = pd.DataFrame({"id": -1, "outcome": LEFT_OUT}, range(len(index)))
    rows = pd.concat([imported, absent.drop(imported.index)]).sort_index(kind="stable")
    return rows.set_axis(index[rows.index])


def _order_and_ids(
    ledger: Ledger, past: ConversionLog, log: pd.DataFrame, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A store's whole log keeps both."""
    order = np.arange(len(log))
    if past.origin and "id" in past.features:
        ids = (past.whole or past).features["id"].to_numpy(np.int64)
        if np.array_equal(ids % LARGEST_WHOLE, order):
            ledger.adopt_ids(ids)
            return order, ids
    # Rows of one date may be sorted by outcome, which an agent would take for a change over time.
    order = np.random.default_rng(0).permutation(order)
    order, ids = order[np.argsort(starts[order], kind="stable")], np.empty(len(log), np.int64)
    ids[order] = ledger.next_ids(len(log))
    return order, ids


def _are_rewards(past: ConversionLog, values: pd.Series) -> bool:
    """Whether the rows that seem to have converted are all the outcomes, the zeros too."""
    return past.origin is not None or bool(values.isin([0, 1]).all())


def _with_plain_flags(log: pd.DataFrame) -> pd.DataFrame:
    """The reader takes True and False for text, and a request takes them for 1 and 0."""
    flags = {}
    for name, column in log.select_dtypes("category").drop(columns="arm").items():
        if (texts := column.cat.categories.str.lower()).isin(["true", "false"]).all():
            flags[str(name)] = (texts == "true")[column.cat.codes]
    return log.assign(**flags)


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
