"""Anytime-valid inference in generalised linear models, from the exact Bayesian evidence."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi are imported on first use, so `ewa-pp --help` does not wait for NumPy.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
_MODULES = ("baselines", "plots", "progress", "report", "simulate")
__all__ = [name for name in _names if name not in _MODULES]
