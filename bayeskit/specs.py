"""A model as plain text values: the one form used by study files and saved fits."""

from bayeskit.api.loading import build
from bayeskit.storage.specs import describe

__all__ = ["build", "describe"]
