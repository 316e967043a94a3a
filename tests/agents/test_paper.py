from functools import cache

import pytest

from experiments.fidelity import REFERENCES, final_regrets, z_score
from jaxbandit.agents import BootstrapLinTS, OTFLinUCB, Random
from jaxbandit.simulation.labels import label_of

pytestmark = pytest.mark.slow
measured = cache(final_regrets)
# The censored agent would be one more long compile, and another test follows it round by round.
ROWS = [row for row in REFERENCES if row.agent != BootstrapLinTS(m=500)]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{label_of(row.agent)}-{row[1]}")
def test_regret_matches_other_code_within_sampling_error(row):
    replicas = 16 if isinstance(row.agent, BootstrapLinTS) else 100
    assert abs(z_score(measured(row.agent, row.mean_delay, replicas), row)) < 3


def test_the_theorems_width_loses_to_random_play():
    theorem = measured(OTFLinUCB(m=500, width="theorem"), 100, 4)
    assert theorem.mean() == pytest.approx(612, rel=0.03)
    assert theorem.min() > measured(Random(), 100, 100).max()
