"""How a fit's response changes with its predictors: effects along a grid, and contrasts."""

from bayeskit.effects.contrasts import contrast
from bayeskit.effects.curves import effect
from bayeskit.effects.table import EffectTable

__all__ = ["EffectTable", "contrast", "effect"]
