"""Real data."""

from jaxbandit.logs.delays import read_delays

__all__ = ["read_delays"]
