import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit.models import Log


@pytest.mark.parametrize(
    ("time", "weight", "resolution"),
    [
        ([3, 5, 1, 70], 6, 1),
        ([3, 5, 1, 70], 1, 0),  # no tie
        ([0, 500, 1, 700], 1, 1),
        ([0, 5.5, 1, 70], 1, 0),
        ([3, 5, 1, 70.5], 6, 4e-4),
    ],
)
@pytest.mark.parametrize("unit", [1, 86400, 1 / 7])
def test_whole_ticks_are_noticed_in_any_unit_and_under_jit(time, weight, resolution, unit):
    rows = np.array(time) * unit, np.full(4, weight)
    assert (found(*rows) or 0) == pytest.approx(resolution * unit)
    assert jax.jit(found)(*rows).item() == pytest.approx(resolution * unit)


def found(time, weight):
    return Log.of(None, time, [1, 1, 0, 0], weight).resolution


def test_a_table_may_mix_flags_and_numbers():
    table = pd.get_dummies(pd.DataFrame({"price": [1.5, 2], "shop": ["a", "b"]}))
    assert Log.of(table, [0, 1], [True, False]).columns.tolist() == [[1.5, 2], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": [0, -1]}, "time must be at least 0, not -1"),
        ({"time": []}, r"time must have shape \[rows\]"),
        ({"features": [[1], [np.nan]]}, "features must be finite"),
        ({"features": [1, 2]}, r"shape \[2, dim\]"),
        ({"features": np.zeros((2, 6000))}, "number of features must be at most 5,000"),
        ({"converted": [0, 2]}, "converted must be at most 1"),
        ({"converted": [0, 0.5]}, "converted must be a whole number"),
        ({"converted": ["yes", "no"]}, "converted must be numbers"),
        ({"group": ["a", "b"]}, "number the categories"),
        ({"time": np.array([0, 1], "m8[D]")}, "divide by a unit"),
        ({"weight": [1, 1, 1]}, r"weight must have shape \(2,\)"),
        ({"weight": [0, 0]}, "every weight is 0"),
        ({"group": [0, -1]}, "group must be at least 0"),
        ({"group": [0, 3], "groups": 3}, "group must be below 3"),
        ({"resolution": -1}, "resolution must be at least 0"),
    ],
)
def test_bad_logs_are_named(change, message):
    with pytest.raises(jb.SettingError, match=message):
        Log.of(**{"features": [[1], [2]], "time": [0, 1], "converted": [1, 0], **change})
