"""The agents, one algorithm a file."""

from jaxbandit.agents.bootstrap_lin_ts import BootstrapLinTS
from jaxbandit.agents.bootstrap_ts import BootstrapTS
from jaxbandit.agents.greedy import Greedy
from jaxbandit.agents.otf_lin_ts import OTFLinTS
from jaxbandit.agents.otf_lin_ucb import OTFLinUCB
from jaxbandit.agents.random import Random

__all__ = ["BootstrapLinTS", "BootstrapTS", "Greedy", "OTFLinTS", "OTFLinUCB", "Random"]
