"""From a data frame to a model comparison that can be trusted."""

import lazy_loader

# Names load on first use, so that a program pays only for the engines it needs. The stub beside
# this file lists them, for the loader and for type checkers alike.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
