"""A fit as a BoTorch model. It needs the `botorch` extra."""

from botorch.models.gpytorch import GPyTorchModel
from botorch.models.model import FantasizeMixin

from bayeskit.gp.export import ExportedGP


class BoTorchGP(ExportedGP, GPyTorchModel, FantasizeMixin):  # type: ignore[misc]
    """The exported GP, with the methods that acquisition functions call."""

    _num_outputs = 1
