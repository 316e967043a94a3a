"""From the ledger's events to an agent's feedback, however many there are."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from jaxbandit.core.records import Feedback, Plays, Spec
from jaxbandit.logs.live.ledger import rows_of

_TIME = itemgetter(0)
_AGE_SPREAD = 1 / 8


def as_feedback(
    events: tuple[Iterator[tuple], ...],
    clocks: tuple[int, int],
    newest: int,
    spec: Spec,
    ticks: Callable[[Any], Any],
) -> Iterator[tuple[Feedback, bool]]:
    """`Ledger.events` as feedback in order of time, each with whether it is the last.

    The clock goes from the first of `clocks` to the second, and on the way waits at the first event
    that is still to come. `newest` is the time of the last decision.
    """

    def alike_in_age(played: list[tuple]) -> int:
        """An agent may treat the decisions of one update as a cohort."""
        oldest = ticks(_TIME(played[0]))
        limit = oldest + _AGE_SPREAD * (ticks(newest) - oldest)
        return bisect_right(played, limit, key=lambda row: ticks(_TIME(row)))

    for played, arrived, following in _in_step(events[0], events[1], spec.batch, alike_in_age):
        clock: Any = clocks[1] if following is None else np.clip(ticks(following), *clocks)
        times, *decisions, values = zip(*arrived, strict=True) if arrived else [()] * 6
        arrivals = _plays(decisions, spec, ticks)
        feedback = Feedback(
            played=_plays(list(zip(*played, strict=True)) or [()] * 4, spec, ticks),
            arrived=arrivals,
            value=_padded(values, spec, np.float32),
            delay=_padded(ticks(np.array(times, np.int64)), spec, np.int32) - arrivals.time,
            clock=np.int32(clock),
        )
        yield feedback, following is None


def _in_step(
    decisions: Iterator[tuple],
    conversions: Iterator[tuple],
    most: int,
    together: Callable[[list[tuple]], int],
) -> Iterator[tuple[list[tuple], list[tuple], int | None]]:
    """Up to `most` of each at a time, and the time of the event that follows them.

    At equal times decisions go first, so no conversion is ahead of its own.
    """
    played: list[tuple] = []
    arrived: list[tuple] = []
    while True:
        played += islice(decisions, most + 1 - len(played))
        arrived += islice(conversions, most + 1 - len(arrived))
        plays, arrivals = min(most, together(played)) if played else 0, most
        if len(played) > plays:
            arrivals = min(most, bisect_left(arrived, _TIME(played[plays]), key=_TIME))
        if len(arrived) > most:
            plays = min(plays, bisect_right(played, _TIME(arrived[most]), key=_TIME))
        going = played[:plays], arrived[:arrivals]
        del played[:plays], arrived[:arrivals]
        following = min(map(_TIME, played[:1] + arrived[:1]), default=None)
        yield *going, following
        if following is None:
            return


def _plays(columns: Sequence[tuple], spec: Spec, ticks: Callable[[Any], Any]) -> Plays:
    times, ids, arms, features = columns
    rows = _padded(rows_of(b"".join(features), len(ids), spec.dim), spec, np.float32)
    return Plays(
        valid=_padded(np.ones(len(ids)), spec, bool),
        id=_padded(ids, spec, np.int32),
        time=_padded(ticks(np.array(times, np.int64)), spec, np.int32),
        arm_id=_padded(arms, spec, np.int32),
        shared=rows[:, : spec.shared_dim],
        features=rows[:, spec.shared_dim :],
    )


def _padded(values: Any, spec: Spec, dtype: type) -> Any:
    values = np.asarray(values, dtype)
    slots: np.ndarray = np.zeros((spec.batch, *values.shape[1:]), dtype)
    slots[: len(values)] = values
    return slots
