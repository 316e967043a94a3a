import jax
import numpy as np
import pytest

from jaxbandit.core import lanes
from jaxbandit.core.segments import look_up, running_sum_within, totals_by


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize(("size", "segments"), [(1, 1), (100, 30), (40_000, 7)])
def test_running_sums_start_again_in_each_segment(monkeypatch, on_cpu, size, segments):
    monkeypatch.setattr(lanes, "on_cpu", lambda: on_cpu)
    rng = np.random.default_rng(size)
    segment = np.sort(rng.integers(0, segments, size))
    x = rng.random(size) * 1e6 ** (segment % 2)  # a small segment follows a large one
    parts = np.split(x, np.flatnonzero(np.diff(segment)) + 1)
    forwards, backwards = jax.jit(
        lambda *a: (running_sum_within(*a), running_sum_within(*a, reverse=True))
    )(x, segment)
    np.testing.assert_allclose(forwards, np.concatenate([a.cumsum() for a in parts]), rtol=1e-5)
    expected = np.concatenate([a[::-1].cumsum()[::-1] for a in parts])
    np.testing.assert_allclose(backwards, expected, rtol=1e-5)


def test_millions_of_terms_keep_their_digits():
    index, x = np.arange(3_000_000) % 2, np.full(3_000_000, 0.1)
    np.testing.assert_allclose(
        jax.jit(totals_by, static_argnums=2)(index, x, 2), 150_000, rtol=1e-4
    )
    gradient = jax.jit(jax.grad(lambda table, index, x: (look_up(table, index) * x).sum()))
    np.testing.assert_allclose(gradient(np.ones(2), index, x), 150_000, rtol=1e-4)
