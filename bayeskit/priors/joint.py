"""Priors on several parameters at once."""

from dataclasses import dataclass

from bayeskit.priors.base import NumericRecord


@dataclass(frozen=True)
class JointPrior(NumericRecord):
    """The base class of the priors that a regression puts on several parameters jointly."""


@dataclass(frozen=True)
class LKJ(JointPrior):
    """p(R) ∝ det(R) ^ (eta - 1), for the correlations R of a group term.

    Parameters
    ----------
    eta : float
        1 is uniform over correlation matrices; larger values favour weak correlations.
    """

    eta: float = 2.0


@dataclass(frozen=True)
class Dirichlet(JointPrior):
    """A prior for the cutpoints of an ordered response.

    The levels' probabilities at the predictors' means have a symmetric Dirichlet distribution.

    Parameters
    ----------
    concentration : float
        1 is uniform; larger values favour equal probabilities.
    """

    concentration: float = 1.0


@dataclass(frozen=True)
class Horseshoe(JointPrior):
    """The regularised horseshoe (Piironen and Vehtari, 2017), for a few large coefficients.

        beta_j ~ Normal(0, tau lambda_j c / sqrt(c² + tau² lambda_j²)),  lambda_j ~ HalfCauchy(1)

    on standardised predictors.

    Parameters
    ----------
    expected : float
        The expected number of non-zero coefficients, which sets the prior of tau.
    slab_scale, slab_nu : float
        The largest coefficients have a StudentT(slab_nu, 0, slab_scale) prior.
    """

    expected: float = 3.0
    slab_scale: float = 2.5
    slab_nu: float = 4.0


@dataclass(frozen=True)
class R2D2(JointPrior):
    """The R2D2 prior (Zhang, Naughton, Bondell and Reich, 2022), on the variance explained.

        beta_j ~ Normal(0, sigma sqrt(share_j R² / (1 - R²)))

    on standardised predictors.

    Parameters
    ----------
    mean, precision : float
        R² is Beta(mean precision, (1 - mean) precision). `mean` is below 1.
    concentration : float
        Of the Dirichlet prior on the shares. A smaller value gives the variance to fewer
        predictors.
    """

    mean: float = 0.5
    precision: float = 2.0
    concentration: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mean >= 1:
            raise ValueError(f"{self} needs a mean R² below 1.")
