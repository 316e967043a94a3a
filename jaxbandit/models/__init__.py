"""Conversion and delay models, the EM that fits them together, and the bootstrap."""

from jaxbandit.models.bootstrap import poisson_weights
from jaxbandit.models.em import Fit, converts_later, fit_em
from jaxbandit.models.kaplan_meier import KaplanMeier, SurvivalCurve, kaplan_meier
from jaxbandit.models.linear import Linear, LinearRate
from jaxbandit.models.log import Log
from jaxbandit.models.ridge import Ridge

__all__ = [
    "Fit",
    "KaplanMeier",
    "Linear",
    "LinearRate",
    "Log",
    "Ridge",
    "SurvivalCurve",
    "converts_later",
    "fit_em",
    "kaplan_meier",
    "poisson_weights",
]
