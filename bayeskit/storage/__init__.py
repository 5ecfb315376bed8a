"""Fits and comparisons saved as one file, which holds numbers and text but never code."""

from bayeskit.storage.files import load, save

__all__ = ["load", "save"]
