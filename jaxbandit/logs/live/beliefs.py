"""What a store's ConversionTS believes, by the names of its arms and in the store's own times."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxbandit.agents.beliefs import Beliefs
from jaxbandit.logs.live.arms import Roster
from jaxbandit.logs.live.rules import Rules
from jaxbandit.logs.times import as_duration, as_time, as_times


@dataclass(frozen=True)
class LiveBeliefs:
    """`Beliefs` as tables."""

    arms: pd.DataFrame  # `rate`, `low` and `high`, for each arm on offer
    delays: pd.DataFrame  # the share of each arm's conversions within the delay in the index
    days: pd.DataFrame  # the `effect` on all arms of the decisions from `start` to `end`
    forgot_at: Any  # when it last forgot, or None
    forgot_before: Any  # the time of the change that it then found, or None
    chance_of_change: float  # that the arms have changed since

    @staticmethod
    def of(beliefs: Beliefs, roster: Roster, rules: Rules, first: int) -> "LiveBeliefs":
        """`first` is the time of the first decision."""
        found = jax.device_get(beliefs)

        def micros(ticks: Any) -> Any:
            return (np.int64(ticks) + first // rules.tick) * rules.tick

        def moment(tick: int) -> Any:
            return None if tick < 0 else as_time(micros(tick), rules.dated)

        # An arm that the agent has no row for is one that it has never played.
        names, ids = pd.Index(roster.active, name="arm"), [a.id for a in roster.active.values()]
        rows = pd.Series(range(len(found.arm_id)), found.arm_id)[found.arm_id >= 0].reindex(ids)
        if len(found.arm_id) == 1:
            rows = rows.fillna(0)
        rates = pd.DataFrame({name: getattr(found, name) for name in ("rate", "low", "high")})
        arms, curves = (
            table.reindex(rows).set_axis(names).astype(float)
            for table in (rates, pd.DataFrame(found.converted_by))
        )
        delays = [as_duration(int(ticks) * rules.tick, rules.dated) for ticks in found.delay]
        kept = found.first_tick >= 0
        days = {
            "start": as_times(micros(found.first_tick[kept]), rules.dated),
            "end": as_times(micros(found.last_tick[kept] + 1), rules.dated),
            "effect": found.day_effect[kept].astype(float),
        }
        return LiveBeliefs(
            arms,
            curves.T.set_axis(pd.Index(delays, name="delay")),
            pd.DataFrame(days),
            moment(found.forgot_at),
            moment(found.forgot_before),
            float(found.chance_of_change),
        )
