"""Conversion and delay models, two ways to fit any pair of them, the bootstrap, and kernels."""

from jaxbandit.models.covariates import Network
from jaxbandit.models.cox import Cox
from jaxbandit.models.em import EM
from jaxbandit.models.fitting import Fit, fit
from jaxbandit.models.gradient import Gradient
from jaxbandit.models.intervals import Interval, bootstrap
from jaxbandit.models.kaplan_meier import KaplanMeier, kaplan_meier
from jaxbandit.models.kernel_ridge import KernelRidge
from jaxbandit.models.kernels import RBF, Kernel, LinearKernel, Matern, Polynomial
from jaxbandit.models.laws import ExponentialLaw, LognormalLaw, StepLaw, WeibullLaw
from jaxbandit.models.likelihood import converts_later, delayed_conversion_loss
from jaxbandit.models.linear import Linear
from jaxbandit.models.log import Log
from jaxbandit.models.logistic import Logistic
from jaxbandit.models.parametric import Exponential, Lognormal, Weibull
from jaxbandit.models.per_arm import Always, PerArm
from jaxbandit.models.ridge import Ridge
from jaxbandit.models.step_hazard import StepHazard

__all__ = [
    "EM",
    "RBF",
    "Always",
    "Cox",
    "Exponential",
    "ExponentialLaw",
    "Fit",
    "Gradient",
    "Interval",
    "KaplanMeier",
    "Kernel",
    "KernelRidge",
    "Linear",
    "LinearKernel",
    "Log",
    "Logistic",
    "Lognormal",
    "LognormalLaw",
    "Matern",
    "Network",
    "PerArm",
    "Polynomial",
    "Ridge",
    "StepHazard",
    "StepLaw",
    "Weibull",
    "WeibullLaw",
    "bootstrap",
    "converts_later",
    "delayed_conversion_loss",
    "fit",
    "kaplan_meier",
]
