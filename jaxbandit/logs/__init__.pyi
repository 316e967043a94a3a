from .conversion_log import ConversionLog
from .delays import read_delays
from .made_up import make_log
from .reading import read
from .report import Report, fit
from .tables import read_table

__all__ = [
    "ConversionLog",
    "Report",
    "fit",
    "make_log",
    "read",
    "read_delays",
    "read_table",
]
