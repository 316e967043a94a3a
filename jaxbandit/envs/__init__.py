"""Simulated environments and their delay laws."""

from jaxbandit.envs.campaign import Campaign
from jaxbandit.envs.dataset import Dataset
from jaxbandit.envs.delays import (
    NEVER,
    Criteo,
    Empirical,
    Fixed,
    Geometric,
    Lognormal,
    PacketLoss,
    Pareto,
    Spike,
    Student,
    Uniform,
    Weibull,
    interchangeable,
)
from jaxbandit.envs.kernel import Kernel
from jaxbandit.envs.linear import Linear
from jaxbandit.envs.logistic import Logistic
from jaxbandit.envs.mailbox import Mailbox
from jaxbandit.envs.random_campaigns import DrawnCampaign, random_campaigns

__all__ = [
    "NEVER",
    "Campaign",
    "Criteo",
    "Dataset",
    "DrawnCampaign",
    "Empirical",
    "Fixed",
    "Geometric",
    "Kernel",
    "Linear",
    "Logistic",
    "Lognormal",
    "Mailbox",
    "PacketLoss",
    "Pareto",
    "Spike",
    "Student",
    "Uniform",
    "Weibull",
    "interchangeable",
    "random_campaigns",
]
