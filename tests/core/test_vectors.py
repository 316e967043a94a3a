import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandit.core import lanes, vectors

SIZES = [1, 17, 200]


@pytest.mark.usefixtures("form")
class TestVectors:
    @pytest.mark.parametrize("size", [*SIZES, 70_000])
    def test_running_sums_and_products(self, size):
        x = np.random.default_rng(size).uniform(0.999, 1.001, size).astype(np.float32)
        np.testing.assert_allclose(
            jax.jit(vectors.running_sum)(x), x.cumsum(dtype=float), rtol=1e-5
        )
        expected = x[::-1].cumprod(dtype=float)[::-1]
        np.testing.assert_allclose(
            jax.jit(vectors.running_product_from_end)(x), expected, rtol=1e-3
        )

    @pytest.mark.parametrize("size", SIZES)
    def test_places_orders_and_repeats(self, size):
        keys = np.random.default_rng(size).integers(0, 6, size)
        places = np.flatnonzero(keys > 2)
        found = jax.jit(lambda flags: vectors.true_places(flags, vectors.extent(flags)))(keys > 2)
        assert found.tolist() == [*places, *[size] * (size - len(places))]
        assert jax.jit(vectors.argsort)(keys).tolist() == keys.argsort(kind="stable").tolist()
        repeats = [(keys[:i] == keys[i]).sum() for i in range(size)]
        assert jax.jit(vectors.earlier_equals)(keys).tolist() == repeats

    def test_merge_keeps_keys_in_order(self):
        few, many = jnp.array([0, 4, 4, 9]), jnp.array([1, 2, 4, 7, 7, 8])
        assert vectors.merge(few, few, many, many).tolist() == [0, 1, 2, 4, 4, 4, 7, 7, 8, 9]

    def test_writes_skip_indices_past_the_end_alone_and_under_vmap(self):
        def write(index):
            table, values = jnp.ones((2, 3)), jnp.array([[2.0, 3, 4], [5, 6, 7]])
            return vectors.put(table, index, values, axis=-1), vectors.tally(
                table[0], index // 2 * 2, 10
            )

        index = jnp.array([1, 4, 0])
        put, tallied = write(index)
        assert put.tolist() == [[4, 2, 1], [7, 5, 1]]
        assert tallied.tolist() == [21, 1, 1]
        puts, tallies = jax.vmap(write)(jnp.stack([index, index + 9]))
        assert puts.tolist() == [put.tolist(), [[1] * 3] * 2]
        assert tallies.tolist() == [tallied.tolist(), [1] * 3]

    @pytest.mark.parametrize("width", [2, 5000])
    def test_closing_up_adds_two_rows_and_moves_the_rest(self, width):
        rows, pairs = np.arange(5.0 * width).reshape(5, width), np.int32([0, 2, 3])
        closed = jax.jit(lambda pair: vectors.close_up(jnp.asarray(rows), pair, jnp.add, -1))
        for pair, batched in zip(pairs, jax.vmap(closed)(pairs), strict=True):
            merged = np.add.reduceat(rows, np.delete(np.arange(5), pair + 1))
            for found in (closed(pair), batched):
                np.testing.assert_array_equal(found, [*merged, np.full(width, -1)])

    def test_reads_past_the_end(self):
        table, index = jnp.array([[1, 2], [3, 4]]), jnp.array([1, 2, 0, 9])
        assert vectors.fetch(table, index).tolist() == [[3, 4], [0, 0], [1, 2], [0, 0]]
        assert vectors.take(table, index).tolist() == [[2, 2, 1, 2], [4, 4, 3, 4]]

    def test_room_fits_the_largest_lane(self):
        def room(count):
            return lanes.with_room_for(count, 3200, jnp.int32)

        counts = jnp.array([0, 224, 225, 3200])
        assert [int(room(count)) for count in counts] == [224, 224, 544, 3200]
        assert jax.vmap(room)(counts[:3]).tolist() == [544] * 3
