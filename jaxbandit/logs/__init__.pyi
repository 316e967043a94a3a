from .delays import read_delays
from .ledger import Outcome
from .live import Choice, Live
from .off_policy import evaluate
from .tables import read_table

__all__ = ["Choice", "Live", "Outcome", "evaluate", "read_delays", "read_table"]
