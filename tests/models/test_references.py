"""Fits by R and Stata to the usual benchmark data."""

import numpy as np
import pandas as pd
import pytest

from jaxbandit import models
from jaxbandit.models import EM, Always, Cox, Gradient, Log, Logistic, Lognormal, Weibull


def close(expected, tolerance):
    return pytest.approx(expected, abs=tolerance, rel=tolerance)


def test_e1684_cox_cure(data, reference):
    table, expected = pd.read_csv(data / "e1684.csv").dropna(), reference["e1684_cox_cure"]
    log = Log.of(table[expected["latency_terms"]], table.FAILTIME, table.FAILCENS)
    fit = models.fit(log, Logistic(), Cox(), EM())
    incidence = np.append(fit.conversion.intercept, fit.conversion.coefficients)
    np.testing.assert_allclose(incidence, expected["incidence"], atol=1e-3)
    np.testing.assert_allclose(fit.delay.coefficients, expected["latency"], atol=1e-3)


def test_rossi_cox(data, reference):
    table, expected = pd.read_csv(data / "rossi.csv"), reference["rossi_cox"]
    log = Log.of(table[expected["terms"]], table.week, table.arrest)
    fit = models.fit(log, Always(), Cox(), Gradient())
    np.testing.assert_allclose(fit.delay.coefficients, expected["breslow"]["coef"], atol=1e-4)
    # The full likelihood is the partial one plus a term in the numbers of ties.
    ties = table.week[table.arrest == 1].value_counts()
    partial = fit.log_likelihood - (ties * np.log(ties) - ties).sum()
    assert partial == pytest.approx(expected["breslow"]["loglik"], abs=0.01)


@pytest.mark.parametrize(("law", "method"), [(Weibull, Gradient), (Lognormal, EM)])
def test_bc_parametric_cure(data, reference, law, method):
    table = pd.read_csv(data / "bc.csv")
    fit = models.fit(Log.of(None, table.rectime, table.censrec), Logistic(), law(), method())
    log_scale, log_shape = float(fit.delay.law.log_scale), float(fit.delay.law.log_shape)
    if law is Weibull:
        ours = {"ln_gamma": log_shape, "ln_lambda": -np.exp(log_shape) * log_scale}
    else:
        ours = {"mu": log_scale, "ln_sigma": -log_shape}
    ours["cure"] = 1 - float(fit.conversion())
    expected = reference["bc_parametric_cure"][law.__name__.lower()]
    assert ours == close({name: expected[name] for name in ours}, 1e-3)
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=0.01)
