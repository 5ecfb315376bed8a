"""Predictions as distributions, one for each row, on the scale of the response column."""

from bayeskit.predictive.base import Draws, Predictive
from bayeskit.predictive.labels import Labels
from bayeskit.predictive.mixture import Mixture

__all__ = ["Draws", "Labels", "Mixture", "Predictive"]
