"""How well a fit predicts data that it has not seen: its expected log predictive density."""

import lazy_loader

# The results load ArviZ, which predicting does not need. The stub beside this file lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
