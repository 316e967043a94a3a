from .conversion_log import ConversionLog
from .delays import read_delays
from .ledger import Outcome
from .live import Choice, Live
from .made_up import make_log
from .off_policy import evaluate
from .reading import read
from .report import Report, fit
from .tables import read_table

__all__ = [
    "Choice",
    "ConversionLog",
    "Live",
    "Outcome",
    "Report",
    "evaluate",
    "fit",
    "make_log",
    "read",
    "read_delays",
    "read_table",
]
