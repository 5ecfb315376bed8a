"""The snake-case names of the likelihoods."""

from collections.abc import Callable

from bayeskit.likelihoods import circular, continuous, counts, levels, positive
from bayeskit.likelihoods.base import Likelihood

NAMES: dict[str, Callable[[], Likelihood]] = {
    "normal": continuous.Normal,
    "student_t": continuous.StudentT,
    "skew_normal": continuous.SkewNormal,
    "lognormal": positive.LogNormal,
    "gamma": positive.Gamma,
    "weibull": positive.Weibull,
    "exponential": positive.Exponential,
    "von_mises": circular.VonMises,
    "beta": continuous.Beta,
    "quantile": continuous.Quantile,
    "bernoulli": counts.Bernoulli,
    "binomial": counts.Binomial,
    "beta_binomial": counts.BetaBinomial,
    "poisson": counts.Poisson,
    "negative_binomial": counts.NegativeBinomial,
    "ordered": levels.Ordered,
    "categorical": levels.Categorical,
}
"""`inflated` adds the zero-inflated and hurdle likelihoods, whose bases it resolves here."""


def resolve(likelihood: Likelihood | str) -> Likelihood:
    """Look up a likelihood by name.

    Parameters
    ----------
    likelihood : Likelihood or str
        A name such as "negative_binomial", or a likelihood, which is returned unchanged.

    Returns
    -------
    Likelihood
    """
    if isinstance(likelihood, Likelihood):
        return likelihood
    if isinstance(likelihood, str) and likelihood in NAMES:
        return NAMES[likelihood]()
    if isinstance(likelihood, type):
        raise ValueError(f"Call the likelihood's class, as in {likelihood.__name__}().")
    raise ValueError(
        f"{likelihood!r} is not a likelihood. Give a value such as likelihoods.Normal(), or one of "
        f"the names {', '.join(NAMES)}."
    )
