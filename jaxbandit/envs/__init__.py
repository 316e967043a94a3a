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
    Student,
    Uniform,
    Weibull,
    interchangeable,
)
from jaxbandit.envs.kernel import Kernel
from jaxbandit.envs.linear import Linear
from jaxbandit.envs.logistic import Logistic
from jaxbandit.envs.mailbox import Mailbox

__all__ = [
    "NEVER",
    "Campaign",
    "Criteo",
    "Dataset",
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
    "Student",
    "Uniform",
    "Weibull",
    "interchangeable",
]
