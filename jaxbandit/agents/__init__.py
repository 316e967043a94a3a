"""The agents, one algorithm a file."""

from jaxbandit.agents.bootstrap_lin_ts import BootstrapLinTS
from jaxbandit.agents.bootstrap_ts import BootstrapTS
from jaxbandit.agents.greedy import Greedy
from jaxbandit.agents.kernel_baselines import GPBUCB, GPUCBSDF, KernelUCB
from jaxbandit.agents.otf_lin_ts import OTFLinTS
from jaxbandit.agents.otf_lin_ucb import OTFLinUCB
from jaxbandit.agents.pseudo_labels import KernelMinAvg, KernelMinMax
from jaxbandit.agents.random import Random
from jaxbandit.agents.zero_after import ZeroAfter

__all__ = [
    "GPBUCB",
    "GPUCBSDF",
    "BootstrapLinTS",
    "BootstrapTS",
    "Greedy",
    "KernelMinAvg",
    "KernelMinMax",
    "KernelUCB",
    "OTFLinTS",
    "OTFLinUCB",
    "Random",
    "ZeroAfter",
]
