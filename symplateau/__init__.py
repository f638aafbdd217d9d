"""Derive, verify and apply the theory of training plateaus; center manifolds of any system."""

import lazy_loader

__version__ = "0.2.0"

# The public names are in __init__.pyi. They load on first use, so importing costs neither SymPy nor SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
