import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import gaussian_process, kernel_ridge
from sklearn.gaussian_process import kernels

import jaxbandit as jb
from experiments.benchmark import plain_minmax
from jaxbandit import models as m
from jaxbandit.core.distances import squared_distances
from jaxbandit.models.online_kernel import Exact

RNG = np.random.default_rng(0)
X, NEW, Y = RNG.random((60, 3)), RNG.random((9, 3)), RNG.normal(size=(60, 2))


def own(params, x, y):
    return jnp.exp(-params * jnp.square(x - y).sum())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (m.RBF(), kernels.RBF(0.5)),
        *((m.Matern(0.7, nu), kernels.Matern(0.7, nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (m.LinearKernel(), kernels.DotProduct(1e-9)),
        (m.Polynomial(3, 0.25), kernels.DotProduct(0.5) ** 3),
        (m.Kernel(own, 0.5), kernels.RBF(1)),
    ],
)
def test_matches_scikit_learn(ours, theirs):
    fit = m.KernelRidge(ours, 0.1).fit(X, Y)
    mean = kernel_ridge.KernelRidge(alpha=0.1, kernel=theirs).fit(X, Y).predict(NEW)
    process = gaussian_process.GaussianProcessRegressor(theirs, alpha=0.1, optimizer=None)
    sigma = process.fit(X, Y[:, 0]).predict(NEW, return_std=True)[1]
    np.testing.assert_allclose(fit.mean(NEW), mean, atol=1e-3)
    np.testing.assert_allclose(fit.width(NEW), sigma / 0.1**0.5, atol=1e-3)


def test_goes_inside_jit_vmap_and_grad_with_many_features():
    x, scales = np.tile(X, 7), np.array([1.0, 3.0])

    def ours(scale):
        fit = m.KernelRidge(m.Matern(scale), 0.1).fit(x, Y[:, 0])
        return (fit.mean(x[:5]) + fit.width(x[:5])).sum()

    def exact(scale):
        fit = plain_minmax.Ridge(kernels.Matern(scale, nu=2.5), x, 0.1)
        return (fit.mean(Y[:, 0], x[:5]) + fit.width(x[:5])).sum()

    expected = [(exact(scale + 1e-5) - exact(scale - 1e-5)) / 2e-5 for scale in scales]
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(ours)))(scales), expected, rtol=2e-3)


def test_many_rows_of_many_features_match_scikit_learn():
    x = RNG.random((300, 37))
    np.testing.assert_allclose(m.RBF(2)(x, x[:40]), kernels.RBF(2)(x, x[:40]), atol=1e-6)


def test_distances_take_integers_and_numpy_arrays_under_jit():
    x = np.random.default_rng(0).integers(0, 9, (300, 20))
    found = jax.jit(lambda rows: squared_distances(rows, x[:7]))(x)
    np.testing.assert_allclose(found, np.square(x[:, None] - x[None, :7]).sum(axis=2), rtol=1e-5)


@pytest.mark.parametrize("copies", [1, 3])
def test_near_duplicates_among_many_features_keep_their_distances(copies):
    rng = np.random.default_rng(copies)
    x = np.float32(1000 + rng.random((300, 37)))
    y = np.float32(np.tile(x[:20], (copies, 1)) + 1e-3 * rng.normal(size=(20 * copies, 37)))
    exact = np.square(np.float64(x)[:, None] - y[None]).sum(axis=2)
    np.testing.assert_allclose(jax.jit(squared_distances)(x, y), exact, rtol=1e-5)


@pytest.mark.slow
def test_5000_repeated_rows_and_a_small_ridge_stay_near_float64():
    distinct = RNG.random((40, 3))
    x = distinct[RNG.integers(0, 40, 5000)] + 1e-4 * RNG.normal(size=(5000, 3)) * (
        RNG.random((5000, 1)) < 0.5
    )
    y, model = np.sin(4 * x.sum(axis=1)) + 0.1 * RNG.normal(size=5000), m.KernelRidge(m.RBF(), 1e-3)
    at, slot = np.vstack([distinct, NEW]), jnp.int32(0)

    def learn(form, row):
        form, forecast = form.add(model, row[0], slot, slot + 1)
        return form.reveal(slot, row[1]), forecast.variance

    def run(x, y):
        form, variances = jax.lax.scan(learn, Exact.empty(5000, 3, 1), (x, y))
        return variances, *form.predict(model, form.labels, jnp.float32(at))

    optimised = jax.jit(run, compiler_options={"xla_backend_optimization_level": 2})
    variances, mean, variance = optimised(x, y)
    exact = plain_minmax.Ridge(plain_minmax.rbf(0.5), x, 1e-3)
    assert min(variances.min(), variance.min()) >= 0
    np.testing.assert_allclose(mean, exact.mean(y, at), atol=0.01)
    np.testing.assert_allclose(np.sqrt(variance / 1e-3), exact.width(at), atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.KernelRidge(ridge=0), "ridge must be above 0"),
        (lambda: m.KernelRidge(own), r"such as RBF\(0.5\) or Kernel\(function\)"),
        (lambda: m.KernelRidge().fit(X, Y[:5]), r"not \(60, 3\) and \(5, 2\)"),
        (lambda: m.KernelRidge(ridge=1e-12).fit(X * 0, Y), "too small for float32"),
        (lambda: m.KernelRidge(ridge=2e-5).fit(X, Y).width(NEW), "gives no widths"),
        (lambda: m.KernelRidge().fit(X, Y).mean(NEW[0]), r"shape \[rows, 3\]"),
        (lambda: m.KernelRidge().fit(np.zeros((10**5, 1)), np.zeros(10**5)), "at most 30,000"),
        (lambda: m.Matern(nu=1), "nu must be 0.5, 1.5 or 2.5"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jb.SettingError, match=message):
        call()
