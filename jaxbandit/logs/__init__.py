"""Real data."""

import lazy_loader

# The names in __init__.pyi load on first use, since pandas and DuckDB are slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
