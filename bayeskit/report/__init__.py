"""A comparison as one HTML page that needs no other file."""

from bayeskit.report.page import write

__all__ = ["write"]
