"""Bandits whose rewards come late or never, in pure-functional JAX."""

import lazy_loader

# The names in __init__.pyi load on first use, so the command starts before JAX does.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
