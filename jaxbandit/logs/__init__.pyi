from .allocation import Allocation, allocate
from .fitting.report import Report, fit
from .live.agent import Choice, Live
from .live.beliefs import LiveBeliefs
from .live.ledger import Outcome
from .live.status import Status
from .made_up import make_log
from .off_policy.evaluation import evaluate
from .reading.conversion_log import ConversionLog
from .reading.delays import read_delays
from .reading.reader import read
from .reading.tables import read_table

__all__ = [
    "Allocation",
    "Choice",
    "ConversionLog",
    "Live",
    "LiveBeliefs",
    "Outcome",
    "Report",
    "Status",
    "allocate",
    "evaluate",
    "fit",
    "make_log",
    "read",
    "read_delays",
    "read_table",
]
