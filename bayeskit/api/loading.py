"""Models from their specs, and fits from their files."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bayeskit import storage
from bayeskit.api.gp import GP
from bayeskit.api.regression import Regression
from bayeskit.storage import specs

if TYPE_CHECKING:
    from bayeskit.api.comparison import Comparison

MODEL_CLASSES: dict[str, type[Regression | GP]] = {"regression": Regression, "gp": GP}


def build(spec: Mapping[str, Any]) -> Regression | GP:
    """Make the model that a spec describes.

    Parameters
    ----------
    spec : mapping
        A model's arguments as text, as in a study file. A "kernel" implies a GP.

    Returns
    -------
    Regression or GP
    """
    return specs.build(spec, MODEL_CLASSES)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved file. It predicts and scores as it did when it was saved.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Fit or Comparison
        Whichever the file holds, which a type checker can't know.
    """
    return storage.load(path, build, _restore_comparison)


def _restore_comparison(fits: Mapping[str, Any], state: dict[str, Any]) -> Comparison:
    from bayeskit.api.comparison import Comparison  # loads ArviZ, which a single fit does not need

    return Comparison.restore(fits, state)
