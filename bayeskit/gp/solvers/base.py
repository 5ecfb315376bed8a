"""The interface of a solver, its result types, and the noise model that all solvers share."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from torch import Tensor

from bayeskit.gp import linalg
from bayeskit.gp.mean import Trend
from bayeskit.kernels.covariance import Covariance
from bayeskit.kernels.nodes import BoundCombination
from bayeskit.kernels.tensors import to_numpy
from bayeskit.maths import HALF_LOG_2PI, normal_log_density

if TYPE_CHECKING:
    import gpytorch

NOISE_FLOOR = 1e-10  # of the kernel's variance: below it, rounding errors dominate a factorisation
TOTAL_FLOOR = 1e-13  # of the variance with the mean's, which has low rank and so rounds less
MEDIAN_ROW_COUNT = 500
JITTERS = (0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)
LOG_2PI = 2 * HALF_LOG_2PI
INDEFINITE_MESSAGE = (
    "The kernel's matrix is not finite and positive definite at these hyperparameters. "
    "Check the fixed values, or give the noise a larger sigma."
)


@dataclass(frozen=True)
class LooRows:
    """Each row's predictive normal given the others, and its contribution to the log evidence."""

    mean: np.ndarray
    variance: np.ndarray
    log_likelihood: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """The log marginal likelihood at one vector of values, and the optional results.

    `information` approximates the negative Hessian, and is never indefinite.
    """

    log_evidence: float
    gradient: np.ndarray
    loo: LooRows | None = None
    information: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Solution(ABC):
    """What `GPSolver.solve` returns for the hyperparameters' `values`.

    `covariance` selects what is predicted: the solver's `covariance` for the whole function, one
    summand of its kernel, or its trend.
    """

    values: Tensor

    @abstractmethod
    def compute_marginals(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance at each row."""

    @abstractmethod
    def compute_joint(self, covariance: Covariance, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the covariance matrix over rows."""

    @abstractmethod
    def sample_jointly(
        self, covariance: Covariance, x: Tensor, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Joint draws, as (count, rows)."""

    @abstractmethod
    def compute_log_density(
        self, covariance: Covariance, x: Tensor, y: Tensor, noise: Tensor
    ) -> float:
        """The joint log density of observations `y`, whose noise variances are `noise`."""

    @abstractmethod
    def compute_coefficients(self, trend: Trend) -> tuple[Tensor, Tensor]:
        """The mean and covariance matrix of the trend's standardised coefficients."""

    @property
    @abstractmethod
    def cell_count(self) -> int:
        """The number of floats that this holds, besides the data."""


@dataclass(frozen=True, eq=False)
class GPSolver(ABC):
    """y ~ N(0, K + noise) over training rows, where K includes the uncertainty of the mean.

    The noise is `known_sd`, a value per row, or else the last of the hyperparameters' values.
    """

    x: Tensor
    y: Tensor
    known_sd: Tensor | None
    kernel: Covariance
    trend: Trend

    name: ClassVar[str] = "exact"
    """As in `GP.fit(solver=...)`."""
    has_joint_row_limit: ClassVar[bool] = True
    """Whether joint draws and densities need dense matrices, which limits their rows."""

    @property
    def covariance(self) -> Covariance:
        """The kernel plus the uncertainty of the mean."""
        if not self.trend.priors:
            return self.kernel
        parts = (self.kernel.root, self.trend)
        return replace(self.kernel, root=BoundCombination("", operator.add, parts))

    @property
    def supports_information_matrix(self) -> bool:
        return False

    @property
    def information_radius(self) -> float:
        """The change in any coordinate after which a search recomputes the information matrix."""
        return 0.0

    @property
    def uses_threads(self) -> bool:
        """Whether blocks of rows may go to threads, which gain nothing on a GPU."""
        return self.x.is_cpu

    def convert_to[S: GPSolver](self, solver_class: Callable[..., S], **settings: Any) -> S:
        """The same problem, for another solver."""
        return solver_class(self.x, self.y, self.known_sd, self.kernel, self.trend, **settings)

    def compute_log_evidence(self, values: np.ndarray) -> float:
        """The solver's most accurate log p(y), which may cost more than that of `evaluate`."""
        return self.evaluate(values).log_evidence

    def select_rows(self, row_indices: np.ndarray) -> Self:
        known_sd = None if self.known_sd is None else self.known_sd[row_indices]
        return replace(self, x=self.x[row_indices], y=self.y[row_indices], known_sd=known_sd)

    def compute_noise_variance(self, values: Tensor, x: Tensor, known_sd: Tensor | None) -> Tensor:
        """The noise variance of each row, kept above the floor."""
        floor = compute_noise_floor(self.find_median_row(values)[0], self.trend(values, x, None))
        return apply_noise_floor(floor, values, known_sd)

    def find_median_row(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel's median variance over evenly spaced rows, and the (1, d) inputs with it."""
        x = self.x[:: max(1, len(self.x) // MEDIAN_ROW_COUNT)]
        # torch's median reads past the end of an expanded tensor.
        variance, index = self.kernel.compute_variance(values, x).contiguous().median(0)
        return variance, x[index[None]]

    @abstractmethod
    def evaluate(
        self,
        values: np.ndarray,
        *,
        gradient: bool = False,
        information: bool = False,
        loo: bool = False,
    ) -> Evaluation:
        """Compute the log marginal likelihood. `information` requires `gradient`."""

    @abstractmethod
    def solve(self, values: np.ndarray) -> Solution:
        """Compute the posterior of the function."""

    @property
    def inducing_count(self) -> int | None:
        return None

    def capture_state(self) -> dict[str, Any]:
        """What a saved fit needs, besides the data, to rebuild this solver."""
        return {}

    def wrap_gpytorch_kernel(
        self, kernel: gpytorch.kernels.Kernel, likelihood: gpytorch.likelihoods.Likelihood
    ) -> gpytorch.kernels.Kernel:
        """The kernel with which GPyTorch makes the same approximation as this solver."""
        return kernel


def compute_noise_floor(kernel_variance: Tensor, mean_variance: Tensor) -> Tensor:
    """`kernel_variance` is the median: with each row's, the floor could fit unequal noise."""
    return (NOISE_FLOOR * kernel_variance).add(mean_variance, alpha=TOTAL_FLOOR)


def apply_noise_floor(floor: Tensor, values: Tensor, known_sd: Tensor | None) -> Tensor:
    """The noise variance. A learned one meets the floor smoothly: noiseless data peaks there."""
    if known_sd is None:
        return floor.hypot(values[-1].square())
    return floor.maximum(known_sd.square())


def factorise(build: Callable[[], Tensor]) -> Tensor:
    """The Cholesky factor of a matrix, with the least jitter that rounding makes necessary."""
    for jitter in JITTERS:
        matrix = build()
        if jitter:
            matrix.diagonal().add_(jitter * matrix.diagonal().mean())
        if linalg.cholesky_(matrix):
            return matrix
    raise np.linalg.LinAlgError(INDEFINITE_MESSAGE)


def build_loo_rows(y: Tensor, error: Tensor, variance: Tensor) -> LooRows:
    mean, variances = to_numpy(y - error), to_numpy(variance)
    return LooRows(mean, variances, normal_log_density(to_numpy(y), mean, np.sqrt(variances)))
