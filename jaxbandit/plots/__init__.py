"""Figures. Matplotlib is loaded only when one is drawn."""

from jaxbandit.plots.regret import regret

__all__ = ["regret"]
