"""The groups of a GP's DataTree."""

from typing import TYPE_CHECKING

from bayeskit.datatree import build_datatree
from bayeskit.maths import log_mean_exp
from bayeskit.posterior import Posterior

if TYPE_CHECKING:
    import xarray


def build_gp_datatree(fit: Posterior) -> xarray.DataTree:
    """ArviZ takes the sum of the log_likelihood group for the log likelihood, but rows scored
    given each other do not add up to it. Each row therefore gets an equal share of the difference,
    less a constant that keeps its leave-one-out score unchanged.
    """
    log_prior = fit.log_prior() if fit.n_draws > 1 else {}
    tree = build_datatree(fit, {"posterior": fit.draws, "log_prior": log_prior}, {})
    if "log_likelihood" in tree.children:
        [pointwise] = tree["log_likelihood"].data_vars.values()
        scores = pointwise.to_numpy().reshape(fit.n_draws, -1).T
        adjusted = scores + (fit.joint_log_likelihood() - scores.sum(axis=0)) / len(scores)
        adjusted += (log_mean_exp(-adjusted) - log_mean_exp(-scores))[:, None]
        pointwise.values[...] = adjusted.T.reshape(pointwise.shape)
    return tree
