"""Each arm's share of the next traffic: ConversionTS lives through the log, and is then asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxbandit.agents import ConversionTS
from jaxbandit.core.records import Context, Feedback, Spec
from jaxbandit.core.settings import LARGEST_WHOLE, RunError, SettingError, check_real
from jaxbandit.logs.compiling import quickly, strongly_typed
from jaxbandit.logs.feedback import Stream, as_feedback, event_type
from jaxbandit.logs.fitting import summary
from jaxbandit.logs.fitting.counts import Counts
from jaxbandit.logs.fitting.rates import Rates
from jaxbandit.logs.fitting.report import rate_table
from jaxbandit.logs.reading.conversion_log import ConversionLog
from jaxbandit.logs.reading.files import Source
from jaxbandit.logs.reading.reader import as_log, listed
from jaxbandit.logs.times import LONGEST_OUTAGE
from jaxbandit.models.fitting import FEW

MOST_ARMS = 5000
_TICKS = 4096  # in the horizon at most, whatever the log's unit of time
_MEMBERS, _SETTLING, _AVERAGED = 256, 8, 32  # draws at a refit, and refits after the last event
_NO_ALARM = 1e9
_WIDTH = 0.75  # of the draws: above the default, since a split stands until the next log
_QUICK_CELLS = 2**21  # batch x arms; past it, an optimised program repays its compile


@dataclass(frozen=True, repr=False)
class Allocation:
    """What `allocate` found. Printing it gives a summary."""

    log: ConversionLog
    level: float
    arms: pd.DataFrame  # `arm`, `share`, and the columns of `Report.groups`; largest share first
    forgot_before: float | None = None  # the arms changed then, and earlier rows have no say

    def __repr__(self) -> str:
        return summary.of_allocation(self.log, self.arms, self.level, self.forgot_before)


def allocate(
    source: ConversionLog | Source,
    *,
    arm: str | int | None = None,
    among: str | Sequence[str] | None = None,
    half_life: Any = None,
    level: float = 0.95,
    **how: Any,
) -> Allocation:
    """Split the next traffic as ConversionTS would, had it made the log's decisions.

    `source` is a log that was read `by` its arms, a live store, or a file or data frame with the
    column `arm` and the arguments of `read`. `among` names the arms on offer, which may include new
    ones. With a `half_life`, a row's weight halves at that age.
    """
    level = check_real("level", level, above=0, below=1)
    log = as_log(source, **how if arm is None else how | {"by": arm}).of_conversions()
    if arm is None and "by" not in how and log is not source and log.origin is None:
        raise SettingError("name the column of arms with `arm`")
    log = _heeding_a_long_silence(log)
    if len(log.features.columns):
        raise SettingError("allocate gives all requests one split, so it takes no features")
    logged = log.rows["group"].cat.categories
    if among is None and log.origin:
        among = log.origin.arms
    offered = (
        logged.drop("", errors="ignore") if among is None else pd.Index(listed(among)).unique()
    )
    names = logged.append(offered.difference(logged))
    if not len(offered) or len(names) > MOST_ARMS:
        raise SettingError(
            f"allocate takes 1 to {MOST_ARMS:,} arms, not {len(offered) and len(names):,}"
        )
    tick = _tick(log)
    if half_life is not None:
        half_life = log.clock.duration("`half_life`", half_life) / tick

    agent = ConversionTS(exploration=_WIDTH, members=_MEMBERS, refit_every=1, half_life=half_life)
    chances, forgot_before = _shares(agent, log.expanded(), tick, names.isin(offered))
    shares = pd.DataFrame({"arm": names, "share": chances})
    counts = Counts.of(log)
    rates = rate_table(log, counts, Rates.of(counts, level))[:-1].drop(columns="group")
    unseen = {"low": 0.0, "high": 1.0, "extrapolated": True, "poorly_determined": True}
    unseen |= dict.fromkeys(["rows", "conversions", "pending", "to_come", "seen_to"], 0)
    new = pd.DataFrame(unseen, index=shares.index[len(rates) :], columns=rates.columns)
    rates = pd.concat([rates, new.astype(rates.dtypes)])
    arms = shares.join(rates).sort_values(["share", "rate"], ascending=False, ignore_index=True)
    return Allocation(log, level, arms, forgot_before)


def _heeding_a_long_silence(log: ConversionLog) -> ConversionLog:
    """Past the longest outage it counts, until other arms have had the traffic to share in it."""
    if not (log.silence and log.whole and log.as_of is not None):
        return log
    rows = log.whole.rows.assign(weight=log.whole.weight)
    later = rows[rows["start"] > log.as_of].groupby("group", observed=True)["weight"].sum()
    due_from_others = (later.sum() - later.max()) * log.count(log.rows["converted"]) / log.count()
    wait = LONGEST_OUTAGE / log.clock.unit if log.clock.unit else log.within / 10
    until = min(log.silence[1], rows["start"].max()) - wait
    if until > log.as_of and due_from_others < FEW:
        return log.whole.at(until).limited_to(log.within)
    return log


def _tick(log: ConversionLog) -> float:
    """The step in which the delays were recorded, such as days, unless that is very fine."""
    finest, delays = log.within / _TICKS, log.rows["time"][log.rows["converted"]].to_numpy()
    gaps = np.diff(np.unique(delays), prepend=0)
    step = gaps[gaps >= finest].min(initial=log.within)
    on_steps = np.allclose(delays / step, np.rint(delays / step), rtol=0, atol=1e-4)
    return step if on_steps and len(delays) >= FEW else finest


def _in_ticks(times: Any, tick: float) -> np.ndarray:
    """Rounded down, but not for the want of a last digit."""
    return np.minimum(np.asarray(times) / tick + 1e-3, LARGEST_WHOLE - 2).astype(np.int64)


def _shares(
    agent: ConversionTS, log: ConversionLog, tick: float, offered: np.ndarray
) -> tuple[np.ndarray, float | None]:
    """The agent's choice probabilities over its last refits, and the time of any change."""
    played, arrived, now = _events(log, tick)
    slots = max(8, len(offered))
    batch = int(2 ** np.clip(np.ceil(np.log2(len(played) / 64)), 10, 16))
    spec = Spec(arms=slots, arm_ids=slots, batch=batch, window=int(_in_ticks(log.within, tick)))
    mask, nothing = np.pad(offered, (0, slots - len(offered))), np.zeros((slots, 0), np.float32)
    request: Any = nothing[0], nothing, mask, np.arange(slots, dtype=np.int32)
    step = quickly(_step) if batch * slots <= _QUICK_CELLS else jax.jit(_step)
    state = quickly(_init)(agent, spec)
    chances: list[np.ndarray] = []

    def learn(agent: ConversionTS, feedback: Feedback) -> None:
        nonlocal state
        state, chance, failed = step(len(chances), agent, state, feedback, Context(*request))
        if failed:
            raise RunError("ConversionTS found no finite fit to this log")
        chances.append(np.asarray(chance, float)[: len(offered)])

    def rounds(decisions: np.ndarray, conversions: np.ndarray) -> Iterator[Feedback]:
        streams, newest = (_stream(decisions), _stream(conversions)), played["when"][-1]
        return (feedback for feedback, _ in as_feedback(*streams, (0, now + 1), newest, spec))

    # Whether the world changed is judged at the end: a false alarm on the way would cost rows.
    for feedback in rounds(played, arrived):
        learn(replace(agent, alarm=_NO_ALARM), feedback)
    [silence] = rounds(played[:0], arrived[:0])
    for _ in range(_SETTLING + _AVERAGED):
        learn(agent, silence)
    shares = np.mean(chances[-_AVERAGED:], axis=0)
    watch, changed_at = state.belief.watch, None
    if watch.changes:
        remembered = _in_ticks(log.ages(), tick) <= now - int(watch.kept_from)
        changed_at = float(log.rows["start"][remembered].min())
    return shares / shares.sum(), changed_at


def _events(log: ConversionLog, tick: float) -> tuple[np.ndarray, np.ndarray, int]:
    """The decisions, the conversions that count, and the present, in ticks."""
    rows, arms = log.rows, len(log.rows["group"].cat.categories)
    age = _in_ticks(log.ages(), tick)
    now, never = int(age.max()), _TICKS + 1
    delay = np.where(rows["converted"], np.minimum(_in_ticks(rows["time"], tick), age), never)
    # Sorted, so that the file's order plays no part. Then shuffled within each tick, or rows that
    # were sorted by their outcome would look like a change over time.
    shape = now + 1, arms, never + 1
    places: Any = now - age, rows["group"].cat.codes, delay
    keys = np.ravel_multi_index(places, shape)
    keys.sort()
    ticks, rng = keys // (arms * (never + 1)), np.random.default_rng(0)
    keys = keys[np.argsort(ticks + rng.random(len(keys)) / 2, kind="stable")]

    played = np.zeros(len(keys), event_type(0))
    played["time"], played["arm"], delay = np.unravel_index(keys, shape)
    played["when"], played["id"], played["value"] = ticks, np.arange(len(keys)), 1
    arrived = played[delay < never]
    arrived["when"] += delay[delay < never]
    return played, arrived[np.argsort(arrived["when"], kind="stable")], now


def _stream(events: np.ndarray) -> Stream:
    def following(count: int) -> np.ndarray:
        nonlocal events
        taken, events = events[:count], events[count:]
        return taken

    return following


def _init(agent: ConversionTS, spec: Spec) -> Any:
    return strongly_typed(agent.init(jax.random.key(0), spec))


def _step(
    number: int, agent: ConversionTS, state: Any, feedback: Feedback, request: Context
) -> tuple[Any, Array | None, Any]:
    key = jax.random.key(number)
    state, info = agent.update(key, state, feedback)
    return strongly_typed(state), agent.select(key, state, request).probabilities, info.failed
