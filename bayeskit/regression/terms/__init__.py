"""The summands of a likelihood's parameters. To add one, read `base.py`."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):  # defining a `FormulaTerm` registers it
    import_module(f"{__name__}.{_module.name}")
