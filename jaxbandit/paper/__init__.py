"""Figures 1 to 8 of Gigli & Stella (2024), "Bootstrap Your Conversions"."""

from jaxbandit.paper.figures import FIGURES, Study
from jaxbandit.paper.reproduction import reproduce

__all__ = ["FIGURES", "Study", "reproduce"]
