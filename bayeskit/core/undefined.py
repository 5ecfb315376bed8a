"""The result of a metric that the data does not define."""

import numpy as np

from bayeskit._internal.validation import warn


class UndefinedMetricWarning(RuntimeWarning):
    """A metric is NaN; the message gives the cause."""


def warn_undefined(metric: str, reason: str) -> float:
    """Warn that `metric` is undefined for `reason`, and return NaN."""
    warn(f"{metric} is undefined because {reason}.", UndefinedMetricWarning)
    return np.nan
