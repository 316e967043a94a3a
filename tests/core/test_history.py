import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.core.history import History
from tests.plain import feedback

FIRST, SECOND, THIRD = (0, 0, [1, 2]), (1, 1, [3, 4]), (2, 2, [5, 6])


def recorded(*rounds, capacity=4, window=None):
    history = History.empty(jb.Spec(arms=2, arm_dim=2, capacity=capacity), window)
    for seen in rounds:
        history, info = history.record(seen)
    return history, info


@pytest.mark.parametrize("order", [1, -1])
def test_each_conversion_credits_its_own_decision_in_any_order(order):
    arrivals = [feedback(9, arrived=[(*THIRD, 0)]), feedback(9, arrived=[(*FIRST, 7)])]
    history, _ = recorded(feedback(3, [FIRST, SECOND, THIRD]), *arrivals[::order])
    time, converted, present = history.outcomes(10)
    assert history.columns.T[:3].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert time[:3].tolist() == [7, 8, 0]
    assert converted.tolist() == [True, False, True, False]
    assert present.tolist() == [True, True, True, False]


def test_a_window_of_10_counts_age_10_and_not_11():
    rounds = feedback(3, [FIRST, SECOND]), feedback(50, arrived=[(*FIRST, 10), (*SECOND, 11)])
    time, converted, _ = recorded(*rounds, window=10)[0].outcomes(50)
    assert (time[:2].tolist(), converted[:2].tolist()) == ([10, 10], [True, False])


def test_a_full_history_is_counted_and_can_grow():
    history, info = recorded(feedback(3, [FIRST, SECOND, THIRD]), capacity=2)
    assert (info.overflowed, history.time.tolist()) == (1, [0, 1])
    history, info = history.grown(3).record(feedback(3, [THIRD]))
    assert (info.overflowed, history.time.tolist()) == (0, [0, 1, 2])
    with pytest.raises(jb.SettingError, match="cannot shrink"):
        history.grown(2)


def test_a_row_with_nan_is_counted_and_left_out():
    history, info = recorded(feedback(2, [(0, 0, [np.nan, 1]), SECOND]))
    assert info.non_finite == 1
    assert np.isfinite(history.columns).all()
    assert history.outcomes(2)[2].tolist() == [False, True, False, False]


def test_a_conversion_counts_only_with_a_known_id_and_once_the_clock_reaches_it():
    history, _ = recorded(feedback(2, [FIRST, SECOND], [(-1, 0, [0, 0], 0), (*SECOND, 7)]))
    assert history.outcomes(8)[1].tolist() == [False] * 4
    assert history.outcomes(9)[1].tolist() == [False, True, False, False]
