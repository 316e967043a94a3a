"""From recorded events to an agent's feedback, however many there are."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from jaxbandit.core.records import Feedback, Plays, Spec

Stream = Callable[[int], np.ndarray]  # gives up to that many more events, in order of `when`
FLOAT = np.dtype("<f4")
_AGE_SPREAD = 1 / 8


@cache
def event_type(dim: int) -> np.dtype:
    """A decision or its conversion happens `when`. The next four fields are the decision's."""
    fields = [("when", "i8"), ("time", "i8"), ("id", "i4"), ("arm", "i4")]
    return np.dtype([*fields, ("row", packed_row(dim)), ("value", "f4")])


def packed_row(dim: int) -> str:
    return f"V{dim * FLOAT.itemsize}" if dim else "S1"


def rows_of(packed: bytes, count: int, dim: int) -> np.ndarray:
    """[count, dim] features, from their stored form."""
    return np.frombuffer(packed, FLOAT, count * dim).reshape(count, dim)


def as_feedback(
    decisions: Stream,
    conversions: Stream,
    clocks: tuple[int, int],
    newest: int,
    spec: Spec,
    ticks: Callable[[Any], Any] = lambda times: times,
) -> Iterator[tuple[Feedback, bool]]:
    """Feedback in order of time, each with whether it is the last.

    The clock goes from the first of `clocks` to the second, and on the way waits at the first event
    that is still to come. `newest` is the time of the last decision.
    """

    def alike_in_age(played: np.ndarray) -> int:
        """An agent may treat the decisions of one update as a cohort."""
        times = ticks(played["when"])
        return int((times <= times[0] + _AGE_SPREAD * (ticks(newest) - times[0])).sum())

    for played, arrived, following in _in_step(decisions, conversions, spec.batch, alike_in_age):
        clock: Any = clocks[1] if following is None else np.clip(ticks(following), *clocks)
        feedback = Feedback(
            played=_plays(played, spec, ticks),
            arrived=_plays(arrived, spec, ticks),
            value=_padded(arrived["value"], spec, np.float32),
            delay=_padded(ticks(arrived["when"]) - ticks(arrived["time"]), spec, np.int32),
            clock=np.int32(clock),
        )
        yield feedback, following is None


def _in_step(
    decisions: Stream, conversions: Stream, most: int, together: Callable[[np.ndarray], int]
) -> Iterator[tuple[np.ndarray, np.ndarray, int | None]]:
    """Up to `most` of each at a time, and the time of the event that follows them.

    At equal times decisions go first, so no conversion is ahead of its own.
    """
    played, arrived = decisions(most + 1), conversions(most + 1)
    while True:
        plays, arrivals = min(most, together(played)) if len(played) else 0, most
        if len(played) > plays:
            arrivals = min(most, arrived["when"].searchsorted(played["when"][plays]))
        if len(arrived) > most:
            plays = min(plays, played["when"].searchsorted(arrived["when"][most], "right"))
        heads = [*played["when"][plays:][:1], *arrived["when"][arrivals:][:1]]
        yield played[:plays], arrived[:arrivals], min(heads, default=None)
        if not heads:
            return
        played = np.concatenate([played[plays:], decisions(plays)])
        arrived = np.concatenate([arrived[arrivals:], conversions(arrivals)])


def _plays(events: np.ndarray, spec: Spec, ticks: Callable[[Any], Any]) -> Plays:
    rows = _padded(rows_of(events["row"].tobytes(), len(events), spec.dim), spec, np.float32)
    return Plays(
        valid=_padded(np.ones(len(events)), spec, bool),
        id=_padded(events["id"], spec, np.int32),
        time=_padded(ticks(events["time"]), spec, np.int32),
        arm_id=_padded(events["arm"], spec, np.int32),
        shared=rows[:, : spec.shared_dim],
        features=rows[:, spec.shared_dim :],
    )


def _padded(values: np.ndarray, spec: Spec, dtype: type) -> Any:
    slots: np.ndarray = np.zeros((spec.batch, *values.shape[1:]), dtype)
    slots[: len(values)] = values
    return slots
