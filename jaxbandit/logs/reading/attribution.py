"""Which decision each conversion counts for, where rows have ids."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbandit.logs.reading import rejects as faults
from jaxbandit.logs.reading.rejects import Rejects
from jaxbandit.logs.reading.timeline import Timeline, are_whole_days, in_step
from jaxbandit.logs.times import DAY


class Credit(NamedTuple):
    """The rule. Without `attribute` an id is one decision, whose first exposure counts."""

    attribute: str | None  # "first" or "last" of the id's decisions within the horizon
    within: float
    unmatched: float  # the share of conversions that may belong to no decision


def in_one_table(
    rejects: Rejects, times: Timeline, ids: np.ndarray | None, group: np.ndarray, credit: Credit
) -> Timeline:
    """A join repeats a decision for each order, and an order for each decision."""
    start, converted = times.start, times.converted
    by_day = times.last_seen is None and are_whole_days(converted, start, times.clock)
    if not credit.attribute:
        converted = in_step(converted, start) if by_day else converted
        rejects.add(faults.BEFORE_START, converted < start, ~np.isnan(converted))
    if ids is None:
        return times._replace(converted=converted)

    person = np.where(ids == "", -1 - np.arange(len(ids)), pd.factorize(ids)[0])
    orders = np.flatnonzero(rejects.kept & ~np.isnan(converted))
    sound = rejects.kept.copy()
    _keep_decisions(rejects, person, start, group, converted, credit)
    buyer, time = person[orders], times.converted[orders]
    row, time = _credited(rejects.kept, person, start, buyer, time, by_day, credit)
    if credit.attribute:  # an order before all of its person's rows is named, and the rows stay
        distinct, unmatched = np.zeros((2, len(start)), bool)
        distinct[orders] = ~pd.DataFrame({"buyer": buyer, "time": converted[orders]}).duplicated()
        unmatched[orders] = row < 0
        decisions, rejects.kept = rejects.kept, sound
        rejects.add(
            faults.NO_DECISION._replace(tolerated=credit.unmatched), distinct & unmatched, distinct
        )
        rejects.kept = decisions
    converted = _earliest(row, time, len(start))
    if times.last_seen is None:
        return times._replace(converted=converted)
    last_seen = pd.Series(times.last_seen).groupby(person).transform("max").to_numpy()
    last_seen = np.where(np.isnan(converted), last_seen, np.nan)
    return times._replace(converted=converted, last_seen=last_seen)


def across_two_files(
    rejects: Rejects,
    arrivals: Rejects,
    times: Timeline,
    ids: tuple[np.ndarray, np.ndarray],
    group: np.ndarray,
    credit: Credit,
) -> Timeline:
    """A decision's first possible conversion counts."""
    start, time, arrived = times.start, times.converted, ~np.isnan(times.converted)
    rejects.add(faults.NO_ID, ids[0] == "")
    codes = pd.factorize(pd.Index([*plain_ids(ids[0]), *plain_ids(ids[1])]))[0]
    person, buyer = codes[: len(start)], codes[len(start) :]
    _keep_decisions(rejects, person, start, group, start, credit)
    first = pd.Series(start[rejects.kept]).groupby(person[rejects.kept]).min()
    began = first.reindex(buyer).to_numpy()
    by_day = are_whole_days(time, began, times.clock)
    row, time = _credited(rejects.kept, person, start, buyer, time, by_day, credit)

    unmatched = arrived & (row < 0)
    unknown = unmatched & (np.isnan(began) | bool(credit.attribute))
    arrivals.add(faults.BEFORE_THE_LOG, unknown & (time < first.min()))
    arrivals.add(faults.UNKNOWN_ID._replace(tolerated=credit.unmatched), unknown, arrived)
    arrivals.add(faults.BEFORE_START, unmatched, arrived)
    spoiled = buyer[~arrivals.kept & ~unknown]
    order = np.argsort(time, kind="stable")
    repeated = np.zeros(len(time), bool)
    repeated[order] = pd.Index(row[order]).duplicated() & (row[order] >= 0)
    arrivals.add(faults.REPEATED_CONVERSION, repeated)

    converted = _earliest(row, time, len(start))
    # As in one table, a row whose only conversion cannot be right is not taken for pending.
    rejects.kept &= ~(np.isin(person, spoiled) & np.isnan(converted))
    return times._replace(converted=converted)


def _keep_decisions(
    rejects: Rejects,
    person: np.ndarray,
    start: np.ndarray,
    group: np.ndarray,
    converted: np.ndarray,
    credit: Credit,
) -> None:
    """Leave out the rows that only repeat a decision, whatever their order in the file."""
    rows = np.flatnonzero(rejects.kept)
    rows = rows[pd.Index(person[rows]).duplicated(keep=False)]
    rows = rows[np.lexsort((converted[rows], group[rows], start[rows]))]
    table = pd.DataFrame({"person": person[rows], "start": start[rows], "group": group[rows]})
    repeated, moved = np.zeros((2, len(person)), bool)
    if credit.attribute:
        # Rows that are equal in their order too are several clicks on one day.
        orders = table.assign(order=converted[rows]).groupby(list(table))["order"]
        repeated[rows] = converted[rows] > orders.transform("min")
    else:
        repeated[rows] = table["person"].duplicated()
        moved[rows] = table["group"] != table.groupby("person")["group"].transform("first")
    rejects.add(faults.OTHER_GROUP, moved)
    rejects.add(faults.JOINED_AGAIN if credit.attribute else faults.REPEATED_ID, repeated)


def _credited(
    kept: np.ndarray,
    person: np.ndarray,
    start: np.ndarray,
    buyer: np.ndarray,
    time: np.ndarray,
    by_day: bool,
    credit: Credit,
) -> tuple[np.ndarray, np.ndarray]:
    """Each conversion's row, or -1, and its time."""
    rows = np.flatnonzero(kept & np.isin(person, buyer))
    decisions = pd.DataFrame({"person": person[rows], "at": start[rows], "row": rows})
    decisions = decisions.sort_values("at", kind="stable")

    def nearest(at: np.ndarray, **how: object) -> np.ndarray:
        asked = pd.DataFrame({"person": buyer, "at": at}).dropna().sort_values("at")
        found = pd.merge_asof(asked, decisions, on="at", by="person", **how)  # type: ignore[arg-type]
        answer = np.full(len(at), -1)
        answer[asked.index] = found["row"].fillna(-1)
        return answer

    row = nearest(time + by_day * DAY, allow_exact_matches=not by_day)
    if credit.attribute == "first":
        first = nearest(time - credit.within, direction="forward")
        row = np.where((row >= 0) & (first >= 0) & (start[first] <= start[row]), first, row)
    return row, in_step(time, np.where(row >= 0, start[row], np.nan)) if by_day else time


def _earliest(row: np.ndarray, time: np.ndarray, rows: int) -> np.ndarray:
    earliest = np.full(rows, np.nan)
    np.fmin.at(earliest, row[row >= 0], time[row >= 0])
    return earliest


def plain_ids(ids: np.ndarray) -> list[str]:
    """A column of whole numbers with a gap in it is often saved as 12.0."""
    return [key[:-2] if key.endswith(".0") and key[:-2].isdecimal() else key for key in ids]
