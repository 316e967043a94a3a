"""Bandits whose rewards come late or never, in pure-functional JAX."""

from jaxbandit import agents, envs, logs, models, plots
from jaxbandit.core.choice import choose_best
from jaxbandit.core.protocols import Agent, Environment
from jaxbandit.core.pytree import pytree
from jaxbandit.core.records import Context, Decision, Feedback, Info, Plays, Spec, Truth
from jaxbandit.core.settings import SettingError, one_of, real, static, whole
from jaxbandit.simulation.results import Results
from jaxbandit.simulation.rollout import Rollout, simulate
from jaxbandit.simulation.sweep import grid, sweep

__all__ = [
    "Agent",
    "Context",
    "Decision",
    "Environment",
    "Feedback",
    "Info",
    "Plays",
    "Results",
    "Rollout",
    "SettingError",
    "Spec",
    "Truth",
    "agents",
    "choose_best",
    "envs",
    "grid",
    "logs",
    "models",
    "one_of",
    "plots",
    "pytree",
    "real",
    "simulate",
    "static",
    "sweep",
    "whole",
]
