"""The times of decisions. They never run backwards, and no one stamp can hold up the rest."""

import time

import numpy as np

from jaxbandit.core.settings import LARGEST_WHOLE, SettingError
from jaxbandit.logs.live.ledger import Ledger
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.times import DAY, MILLION, as_time

_A_DAY = int(DAY) * MILLION
_LONGEST_LEAP = 183 * _A_DAY
_RESET_CLOCK = 30 * 365 * _A_DAY  # a system that has lost its time counts from 1970


def times_of_decisions(ledger: Ledger, rules: Rules, stamps: np.ndarray, given: bool) -> np.ndarray:
    """The times to record. A stamp from before the latest time is moved up to it.

    That is unless it shows the latest to have been a stray, or was `given` and is far behind.
    """
    first, behind_is_fine = int(stamps[0]), not given
    if (latest := ledger.latest_time()) is not None:
        if first < latest - rules.moment:
            behind_is_fine |= _settle_a_leap(ledger, rules, first, latest, len(stamps))
        elif _began_with_a_stray(ledger, rules, first, latest):
            ledger.restamp(0, first)
    latest, origin = ledger.latest_time(), ledger.time_of(0)
    times = np.maximum.accumulate(np.append(first if latest is None else latest, stamps))
    back = np.flatnonzero(times[1:] - stamps >= rules.moment)
    if len(back) and not (behind_is_fine and stamps[back].min() >= first):
        earlier, later = (as_time(t[back[0]], rules.dated) for t in (stamps, times))
        raise SettingError(f"decisions must be in order of time, but {earlier} follows {later}")
    reached = np.maximum(times[:-1], _present())
    if rules.dated and len(leaps := times[1:][times[1:] - reached > _LONGEST_LEAP]):
        raise SettingError(
            f"{as_time(leaps[0], rules.dated)} is over half a year after both the present and "
            "the decision before it"
        )
    rules.check_span("time", times, first if origin is None else origin)
    return times[1:]


def _settle_a_leap(ledger: Ledger, rules: Rules, stamp: int, latest: int, count: int) -> bool:
    """Take back the latest times, if they leapt ahead only just now and this stamp does not follow.

    Either may be the stray. So it takes a call of like size that goes on from the time before the
    leap, or else two calls in a row. Gives whether the stamp is to be moved up to the latest.
    """
    ahead = ledger.first_after(stamp + rules.moment)
    leapt_to, before = ledger.time_of(ahead) or 0, ledger.time_of(ahead - 1)
    leap = leapt_to - stamp
    if latest - leapt_to > max(rules.moment, leap / 100):
        return False
    if before is None:
        believable = stamp > _RESET_CLOCK if rules.dated else leap > 1000 * rules.moment
    else:
        believable = stamp >= before - rules.moment
        earlier = ledger.time_of(ledger.first_after(before - 1) - 1)
        if stamp == before and earlier is not None and leap <= before - earlier:
            return True
    if not believable or _is_present(rules, latest):
        return False
    in_future = rules.dated and latest > _present() + rules.moment
    alike = 2 * count >= ledger.count() - ahead and (before is not None or in_future)
    if ledger.fact("doubted_at") == ledger.count():
        stamp = min(stamp, ledger.fact("doubted_by") or stamp)
    elif not alike:
        ledger.set_fact("doubted_at", ledger.count() + count)
        ledger.set_fact("doubted_by", stamp)
        return True
    ledger.restamp(ahead, stamp if before is None else max(stamp, before))
    return False


def _began_with_a_stray(ledger: Ledger, rules: Rules, stamp: int, latest: int) -> bool:
    """Whether the only time so far is so long ago that the clock would soon run out."""
    if rules.ticks(stamp, latest) < LARGEST_WHOLE // 2 or not _is_present(rules, stamp):
        return False
    return latest - (ledger.time_of(0) or 0) <= rules.moment


def _is_present(rules: Rules, stamp: int) -> bool:
    return rules.dated and -rules.moment <= _present() - stamp <= _A_DAY


def _present() -> int:
    return time.time_ns() // 1000
