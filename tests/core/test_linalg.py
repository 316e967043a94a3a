import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandit.core import linalg


@pytest.mark.usefixtures("form")
class TestLinalg:
    @pytest.mark.parametrize("dim", [1, 5, 30])
    def test_least_squares_is_blind_to_feature_scales(self, dim):
        rng = np.random.default_rng(dim)
        x = rng.normal(size=(400, dim)) * np.logspace(-4, 4, dim)
        weight = rng.random(400)
        first, gram = linalg.moments(jnp.float32(x.T), jnp.float32(weight))
        theta = linalg.gram_solver(gram)(first)
        expected = np.linalg.solve((x.T * weight) @ x, x.T @ weight)
        np.testing.assert_allclose(x @ np.asarray(theta), x @ expected, atol=1e-5)

    @pytest.mark.parametrize("copies", [2, 20])
    def test_a_singular_gram_matrix_still_fits(self, copies):
        a = np.random.default_rng(0).random(100)
        x = np.stack([*[1000 * a] * copies, np.zeros(100)], axis=1)
        theta = linalg.gram_solver(jnp.float32(x.T @ x))(jnp.float32(x.T @ a))
        np.testing.assert_allclose(x @ np.asarray(theta), a, atol=1e-4)

    @pytest.mark.parametrize("batch", [1, 4, 100])
    def test_variances_survive_20000_updates_with_a_duplicated_column_of_scale_1000(self, batch):
        a, b = np.random.default_rng(0).normal(size=(2, 20_000)).astype(np.float32)
        rows = np.stack([1000 * a, 1000 * a, b], axis=1)

        def add(root, rows):
            return linalg.add_to_inverse_root(root, rows), None

        root, _ = jax.lax.scan(add, linalg.Sum.of(jnp.eye(3)), rows.reshape(-1, batch, 3))
        root = np.asarray(root.value, float)
        probes, exact = np.concatenate([rows[:50], np.eye(3)]), rows.astype(float)
        expected = np.einsum(
            "ij,ji->i", probes, np.linalg.solve(np.eye(3) + exact.T @ exact, probes.T)
        )
        np.testing.assert_allclose(np.square(probes @ root).sum(axis=1), expected, rtol=0.02)

    def test_accelerators_are_asked_for_full_precision(self):
        program = jax.jit(linalg.dot).lower(jnp.ones((64, 64)), jnp.ones((64, 64))).as_text()
        assert ("HIGHEST" in program) != linalg.lanes.on_cpu()
