"""Real data."""

from jaxbandit.logs.delays import read_delays
from jaxbandit.logs.tables import read_table

__all__ = ["read_delays", "read_table"]
