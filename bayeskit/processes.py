"""Nonparametric priors: random measures, partitions and sets of features."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, digamma, gammaln

from bayeskit._internal.labels import factorise
from bayeskit._internal.validation import as_column, as_probabilities, check_count, check_positive

type Seed = int | np.random.Generator | None

MAX_REMAINDER = 1e-12
MAX_CELLS = 100_000_000


def _check_size(cell_count: float, description: str) -> None:
    if cell_count > MAX_CELLS:
        raise ValueError(
            f"{description} would hold about {cell_count:.2g} values; the limit is {MAX_CELLS:,}."
        )


@dataclass(frozen=True, eq=False)
class RandomMeasure:
    """A discrete distribution, G = Σ weights[k] · δ(atoms[k]).

    Attributes
    ----------
    atoms : ndarray of shape (k, ...)
    weights : ndarray of shape (k,)
        Probabilities that sum to 1.
    """

    atoms: np.ndarray
    weights: np.ndarray

    def sample(self, n: int, *, seed: Seed = None) -> np.ndarray:
        """Draw atoms with replacement.

        Parameters
        ----------
        n : int
            The number of draws.
        seed : int or numpy Generator, optional

        Returns
        -------
        ndarray of shape (n, ...)
        """
        return np.random.default_rng(seed).choice(self.atoms, n, p=self.weights)


@dataclass(frozen=True)
class _Process:
    concentration: float

    def __post_init__(self) -> None:
        check_positive(self.concentration, "concentration")


@dataclass(frozen=True)
class DirichletProcess(_Process):
    """A random distribution with stick-breaking weights.

        vₖ ~ Beta(1, α),  wₖ = vₖ (1 − v₁) … (1 − vₖ₋₁),  atomₖ ~ base

    Parameters
    ----------
    concentration : float
        α, which is positive.

    Examples
    --------
    >>> measure = DirichletProcess(2.0).sample(lambda n, rng: rng.normal(size=n), seed=1)
    >>> float(measure.weights.sum().round(9))
    1.0
    """

    def sample_weights(self, *, seed: Seed = None) -> np.ndarray:
        """Draw the weights in stick-breaking order. The last includes a remainder of under 1e-12.

        Parameters
        ----------
        seed : int or numpy Generator, optional

        Returns
        -------
        ndarray of shape (k,)
            k is random, about 28 α.
        """
        # −log(remainder) grows as a Poisson process of rate α, so the breaks are uniform in it.
        rng, span = np.random.default_rng(seed), -log(MAX_REMAINDER)
        _check_size(self.concentration * span, "A draw with this concentration")
        breaks = np.sort(rng.uniform(0, span, rng.poisson(self.concentration * span)))
        return -np.diff(np.exp(-breaks), prepend=1, append=0)

    def sample(
        self, base: Callable[[int, np.random.Generator], ArrayLike], *, seed: Seed = None
    ) -> RandomMeasure:
        """Draw one distribution.

        Parameters
        ----------
        base : callable
            `base(n, rng)` returns n atoms.
        seed : int or numpy Generator, optional

        Returns
        -------
        RandomMeasure
        """
        rng = np.random.default_rng(seed)
        weights = self.sample_weights(seed=rng)
        atoms = np.asarray(base(len(weights), rng))
        if atoms.shape[:1] != weights.shape:
            raise ValueError(f"base(n, rng) must give n atoms, but gave the shape {atoms.shape}.")
        return RandomMeasure(atoms, weights)

    def log_density(self, weights: ArrayLike) -> float:
        """The log density of the first K weights, with remainder rₖ after the kth break.

            K log α + α log r_K − Σ log rₖ

        Parameters
        ----------
        weights : array_like of shape (K,)
            Weights that sum to less than 1.

        Returns
        -------
        float

        Examples
        --------
        >>> round(DirichletProcess(2.0).log_density([0.25]), 4)  # Beta(1, 2) at 0.25 is 1.5
        0.4055
        """
        remainders = 1 - np.cumsum(as_column(as_probabilities(weights, "weights"), "weights"))
        if remainders[-1] <= 0:
            raise ValueError("weights must sum to less than 1: give the first few, not all.")
        alpha = self.concentration
        return float(
            len(remainders) * log(alpha) + alpha * log(remainders[-1]) - np.log(remainders).sum()
        )

    def expected_weights(self, n: int) -> np.ndarray:
        """The means of the first n weights: αᵏ⁻¹ / (1 + α)ᵏ.

        Parameters
        ----------
        n : int
            The number of weights.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> DirichletProcess(1.0).expected_weights(3).tolist()
        [0.5, 0.25, 0.125]
        """
        check_count(n, "n")
        alpha = self.concentration
        return (alpha / (1 + alpha)) ** np.arange(n) / (1 + alpha)


@dataclass(frozen=True)
class ChineseRestaurant(_Process):
    """The partition that draws from a Dirichlet process induce.

    After i customers, the next joins a table of m with probability m / (i + α), and opens a new one
    with probability α / (i + α).

    Parameters
    ----------
    concentration : float
        α, which is positive.

    Examples
    --------
    >>> ChineseRestaurant(1e-9).sample(4, seed=1).tolist()
    [0, 0, 0, 0]
    """

    def sample(self, n: int, *, seed: Seed = None) -> np.ndarray:
        """Draw a partition.

        Parameters
        ----------
        n : int
            The number of customers.
        seed : int or numpy Generator, optional

        Returns
        -------
        ndarray of int, of shape (n,)
            Each customer's table, numbered from 0 in order of first occurrence.
        """
        check_count(n, "n")
        _check_size(n, "The partition")
        rng, row_indices = np.random.default_rng(seed), np.arange(n)
        # Choosing a table in proportion to its size is copying a uniformly chosen earlier row.
        parents = np.minimum(
            rng.random(n) * (row_indices + self.concentration), row_indices
        ).astype(int)
        tables = np.cumsum(parents == row_indices) - 1
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents
        return tables[parents]

    def log_probability(self, tables: ArrayLike) -> float:
        """The log probability of a partition into K tables of sizes m, whatever their labels.

            αᴷ Γ(α) / Γ(α + n) · Π Γ(m)

        Parameters
        ----------
        tables : array_like of shape (n,)
            The label of each customer's table.

        Returns
        -------
        float

        Examples
        --------
        >>> round(float(np.exp(ChineseRestaurant(1.0).log_probability(["a", "a", "b"]))), 4)
        0.1667
        """
        sizes, alpha = np.bincount(factorise(tables, "tables")[1]), self.concentration
        log_rising_factorial = gammaln(sizes.sum()) - betaln(alpha, sizes.sum())
        return float(len(sizes) * log(alpha) - log_rising_factorial + gammaln(sizes).sum())

    def expected_tables(self, n: int) -> float:
        """The mean number of tables: Σ α / (α + i) = α (ψ(α + n) − ψ(α)), about α log n.

        Parameters
        ----------
        n : int
            The number of customers.

        Returns
        -------
        float

        Examples
        --------
        >>> round(ChineseRestaurant(1.0).expected_tables(3), 4)
        1.8333
        """
        check_count(n, "n")
        alpha = self.concentration
        return float(alpha * (digamma(alpha + n) - digamma(alpha)))


@dataclass(frozen=True)
class IndianBuffet(_Process):
    """A random binary matrix of customers by dishes, in which each takes α dishes on average.

    Customer i takes a dish that m others took with probability m / i, then Poisson(α / i) new ones.

    Parameters
    ----------
    concentration : float
        α, which is positive.

    Examples
    --------
    >>> len(IndianBuffet(3.0).sample(5, seed=1))
    5
    """

    def sample(self, n: int, *, seed: Seed = None) -> np.ndarray:
        """Draw a feature matrix.

        Parameters
        ----------
        n : int
            The number of customers.
        seed : int or numpy Generator, optional

        Returns
        -------
        ndarray of bool, of shape (n, dishes)
            The columns are in order of first occurrence.
        """
        _check_size(n * max(self.expected_dishes(n), 1), "The matrix")
        rng, row_indices = np.random.default_rng(seed), np.arange(n)
        first_rows = np.repeat(row_indices, rng.poisson(self.concentration / (row_indices + 1)))
        # Each column is a Pólya urn: Bernoulli draws whose probability has a beta distribution.
        is_active = rng.random((n, len(first_rows))) < rng.beta(1, first_rows + 1)
        return (is_active & (row_indices[:, None] > first_rows)) | (
            row_indices[:, None] == first_rows
        )

    def log_probability(self, dishes: ArrayLike) -> float:
        """The log probability of a matrix up to the order of its K non-empty columns.

            αᴷ exp(−α Hₙ) / Π Kₕ! · Π (n − m)! (m − 1)! / n!

        A column has m ones, Kₕ columns share the pattern h, and Hₙ = 1 + ½ + … + 1/n.

        Parameters
        ----------
        dishes : array_like of 0 and 1, of shape (customers, dishes)

        Returns
        -------
        float

        Examples
        --------
        >>> round(IndianBuffet(1.0).log_probability([[1, 1]]), 4)  # Poisson(1) at 2
        -1.6931
        """
        matrix = np.asarray(dishes)
        if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
            raise ValueError("dishes must be a matrix of 0 and 1, with a row for each customer.")
        matrix = matrix[:, matrix.any(0)].astype(bool)
        n, column_sums = len(matrix), matrix.sum(0)
        multiplicities = np.unique(matrix, axis=1, return_counts=True)[1]
        columns = log(self.concentration) + betaln(column_sums, n - column_sums + 1)
        return float(columns.sum() - gammaln(multiplicities + 1).sum() - self.expected_dishes(n))

    def expected_dishes(self, n: int) -> float:
        """The mean number of non-empty columns: α Hₙ.

        Parameters
        ----------
        n : int
            The number of customers.

        Returns
        -------
        float

        Examples
        --------
        >>> round(IndianBuffet(2.0).expected_dishes(2), 4)
        3.0
        """
        check_count(n, "n")
        return float(self.concentration * (digamma(n + 1) + np.euler_gamma))
