"""Drawing functions from a kernel's GP prior."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bayeskit._internal.canvas import escape_label, get_axes, get_colours
from bayeskit.kernels.covariance import Covariance
from bayeskit.kernels.inputs import Inputs

MAX_INPUTS = 2000


class KernelLike(Protocol):
    @property
    def terms(self) -> Sequence[Any]: ...

    def bind(self, inputs: Inputs, has_data: bool) -> Covariance: ...


def plot_kernel(
    kernel: KernelLike,
    ax: Axes | None = None,
    *,
    x: ArrayLike | None = None,
    draws: int = 5,
    seed: int | None = 0,
) -> Axes:
    """Draw functions of one input from a GP, with a band that holds 90% of them at each input.

    Parameters
    ----------
    kernel : Kernel
        A hyperparameter that is not fixed takes its prior's median, with default priors as for a
        response of sd 1 at these inputs.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    x : array of shape (points,), optional
        From 2 to 2,000 inputs. By default 300 from −3 to 3.
    draws : int
        The number of functions.
    seed : int, optional
        The same seed gives the same functions.

    Returns
    -------
    matplotlib.axes.Axes
    """
    x = np.linspace(-3, 3, 300) if x is None else np.asarray(x, dtype=float)
    if x.ndim != 1 or not 1 < len(x) <= MAX_INPUTS or not np.isfinite(x).all():
        raise ValueError(f"x must be one row of 2 to {MAX_INPUTS:,} finite numbers.")
    x = np.sort(x)
    columns = (column for term in kernel.terms for column in np.ravel(term.columns or ()).tolist())
    name = next((column for column in columns if isinstance(column, str)), "x")
    inputs = Inputs((name,), x[:, None], np.zeros(len(x)))
    matrix = kernel.bind(inputs, has_data=False).compute_prior_matrix(inputs.x, inputs.x)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)  # Cholesky would need a visible jitter
    noise = np.random.default_rng(seed).standard_normal((draws, len(x)))
    functions = noise * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T

    ax, margin = get_axes(ax), 1.645 * np.sqrt(matrix.diagonal())
    ax.fill_between(x, -margin, margin, color="black", alpha=0.06, lw=0)
    for function, colour in zip(functions, get_colours(draws), strict=True):
        ax.plot(x, function, color=colour, linewidth=1.2)
    ax.set(xlabel=escape_label(name), ylabel=f"f({escape_label(name)})")
    ax.set_title(escape_label(repr(kernel)), size="medium")
    return ax
