import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb


@jb.pytree
class Example:
    rate: float = jb.real(0.5, above=0, at_most=1)
    size: int = jb.whole(3)
    mode: str = jb.one_of("plain", "fancy")


def test_classes_with_the_same_fields_keep_their_own_code():
    def make(answer):
        @jb.pytree
        class Twin:
            value: float = jb.real(1.0)

            def result(self):
                return self.value * answer

        return Twin()

    run = jax.jit(lambda twin: twin.result())
    assert [float(run(make(n))) for n in range(150)] == list(range(150))


def test_real_settings_are_leaves_and_share_one_trace():
    traces = []

    @jax.jit
    def run(example):
        traces.append(example.size)
        return example.rate

    rates = [1, 1.0, np.float32(1), np.int64(1), jnp.array(0.25)]
    assert [float(run(Example(rate))) for rate in rates] == [1, 1, 1, 1, 0.25]
    run(Example(size=4))
    assert traces == [3, 4]


def test_settings_can_be_traced_or_stacked():
    rates = jnp.array([0.1, 0.2])
    np.testing.assert_array_equal(jax.vmap(lambda rate: Example(rate).rate)(rates), rates)
    stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), Example(0.1), Example(0.2))
    np.testing.assert_array_equal(jax.vmap(lambda example: example.rate)(stacked), rates)
    with pytest.raises(jb.SettingError, match="size fixes array sizes"):
        jax.jit(lambda size: Example(size=size))(3)


def test_objects_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Example().rate = 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 0}, "Example: rate must be above 0, not 0"),
        ({"rate": -1}, "above 0, not -1"),
        ({"rate": 2}, "at most 1, not 2"),
        ({"rate": np.nan}, "finite, not nan"),
        ({"rate": np.inf}, "finite, not inf"),
        ({"rate": 1e-60}, "within float32's range"),
        ({"rate": "high"}, "a number, not 'high'"),
        ({"rate": [0.5, 0.7]}, "one number"),
        ({"size": 0}, "size must be at least 1, not 0"),
        ({"size": 2.5}, "a whole number, not 2.5"),
        ({"size": float("inf")}, "a whole number, not inf"),
        ({"size": None}, "a whole number, not None"),
        ({"size": 2**40}, "at most 1,073,741,824"),
        ({"mode": "other"}, "plain or fancy, not 'other'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(jb.SettingError, match=message):
        Example(**settings)
