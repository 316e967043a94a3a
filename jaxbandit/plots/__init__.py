"""Figures. Matplotlib is loaded only when one is drawn."""

from jaxbandit.plots.rates import cohorts, delays
from jaxbandit.plots.regret import regret

__all__ = ["cohorts", "delays", "regret"]
