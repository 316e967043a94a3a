"""The agents, one algorithm a file."""

from jaxbandit.agents.bootstrap_lin_ts import BootstrapLinTS
from jaxbandit.agents.bootstrap_ts import BootstrapTS
from jaxbandit.agents.conversion_ts import ConversionTS
from jaxbandit.agents.counting_ts import NaiveTS, WaitTS
from jaxbandit.agents.d_ts import DTS
from jaxbandit.agents.delayed_ucb import DelayedUCB
from jaxbandit.agents.ensemble_ts import EnsembleTS
from jaxbandit.agents.greedy import Greedy
from jaxbandit.agents.kernel_baselines import GPBUCB, GPUCBSDF, KernelUCB
from jaxbandit.agents.otf_lin_ts import OTFLinTS
from jaxbandit.agents.otf_lin_ucb import OTFLinUCB
from jaxbandit.agents.partial_likelihood_ts import PartialLikelihoodTS
from jaxbandit.agents.patient_bandits import PatientBandits
from jaxbandit.agents.pseudo_labels import KernelMinAvg, KernelMinMax
from jaxbandit.agents.random import Random
from jaxbandit.agents.zero_after import ZeroAfter

__all__ = [
    "DTS",
    "GPBUCB",
    "GPUCBSDF",
    "BootstrapLinTS",
    "BootstrapTS",
    "ConversionTS",
    "DelayedUCB",
    "EnsembleTS",
    "Greedy",
    "KernelMinAvg",
    "KernelMinMax",
    "KernelUCB",
    "NaiveTS",
    "OTFLinTS",
    "OTFLinUCB",
    "PartialLikelihoodTS",
    "PatientBandits",
    "Random",
    "WaitTS",
    "ZeroAfter",
]
