"""Models ranked by how well they predict what they have not seen."""

from bayeskit.comparison.external import Outside
from bayeskit.comparison.result import BaseComparison

__all__ = ["BaseComparison", "Outside"]
