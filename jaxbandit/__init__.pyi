from . import agents, envs, logs, models, paper, plots
from .agents.beliefs import Beliefs
from .core.choice import choose_best
from .core.protocols import Agent, Environment
from .core.pytree import pytree
from .core.records import Context, Decision, Feedback, Info, Plays, Spec, Truth
from .core.settings import RunError, SettingError, one_of, real, static, whole
from .logs.saving.archive import load, save
from .simulation.results import Results
from .simulation.rollout import Rollout, simulate
from .simulation.sweep import grid, sweep

__all__ = [
    "Agent",
    "Beliefs",
    "Context",
    "Decision",
    "Environment",
    "Feedback",
    "Info",
    "Plays",
    "Results",
    "Rollout",
    "RunError",
    "SettingError",
    "Spec",
    "Truth",
    "agents",
    "choose_best",
    "envs",
    "grid",
    "load",
    "logs",
    "models",
    "one_of",
    "paper",
    "plots",
    "pytree",
    "real",
    "save",
    "simulate",
    "static",
    "sweep",
    "whole",
]
