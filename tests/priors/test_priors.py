import pickle

import numpy as np
import pytest
from scipy import stats

from bayeskit import priors


class HalfT:
    logpdf = staticmethod(
        lambda x: np.where(x < 0, -np.inf, np.log(2) + stats.t(4, 0, 2).logpdf(x))
    )
    cdf = staticmethod(lambda x: 2 * stats.t(4, 0, 2).cdf(x) - 1)


SCIPY_DISTRIBUTIONS = {
    priors.Normal(1, 2): stats.norm(1, 2),
    priors.HalfNormal(2): stats.halfnorm(0, 2),
    priors.StudentT(4, 1, 2): stats.t(4, 1, 2),
    priors.HalfStudentT(4, 2): HalfT,
    priors.Cauchy(1, 2): stats.cauchy(1, 2),
    priors.HalfCauchy(2): stats.halfcauchy(0, 2),
    priors.Laplace(1, 2): stats.laplace(1, 2),
    priors.Exponential(2): stats.expon(0, 0.5),
    priors.Gamma(3, 2): stats.gamma(3, 0, 0.5),
    priors.InverseGamma(3, 2): stats.invgamma(3, 0, 2),
    priors.LogNormal(1, 0.5): stats.lognorm(0.5, 0, np.e),
    priors.Beta(2, 3): stats.beta(2, 3),
    priors.Truncated(priors.Normal(1, 2), lower=0): stats.truncnorm(-0.5, np.inf, 1, 2),
    priors.Truncated(priors.Normal(1, 2), upper=2): stats.truncnorm(-np.inf, 0.5, 1, 2),
    priors.Truncated(priors.Normal(-9, 1), 0, 3): stats.truncnorm(9, 12, -9, 1),
    priors.SignedBeta(2, 3): stats.beta(2, 3, -1, 2),
    priors.Uniform(-0.5, 3): stats.uniform(-0.5, 3.5),
}
each_prior = pytest.mark.parametrize("prior", SCIPY_DISTRIBUTIONS, ids=str)


@each_prior
def test_prior_matches_scipy(prior):
    x, reference = np.array([-1, 0.1, 0.7, 2.5, 9]), SCIPY_DISTRIBUTIONS[prior]
    np.testing.assert_allclose(prior.log_density(x), reference.logpdf(x), rtol=1e-12)
    np.testing.assert_allclose(reference.cdf(prior.quantile([0.1, 0.8])), [0.1, 0.8])
    assert stats.kstest(prior.sample(5000, seed=0), reference.cdf).pvalue > 1e-3


@each_prior
def test_torch_density_matches_numpy(prior):
    import torch

    x = prior.sample(5, seed=0)
    np.testing.assert_allclose(prior.log_density(torch.tensor(x)), prior.log_density(x))


@each_prior
def test_constrain_inverse_and_jacobian(prior):
    unconstrained = np.array([-2.0, 0.3, 1.5])
    x, log_jacobian = prior.constrain(unconstrained)
    derivative = (
        prior.constrain(unconstrained + 1e-6)[0] - prior.constrain(unconstrained - 1e-6)[0]
    ) / 2e-6
    np.testing.assert_allclose(prior.unconstrain(x), unconstrained)
    np.testing.assert_allclose(np.exp(log_jacobian), derivative, rtol=1e-6)


def test_prior_str():
    assert str(priors.Normal(0.5, 1 / 3)) == "Normal(mu=0.5, sigma=0.3333)"


def test_flat_prior():
    assert priors.Flat().log_density([-5, 5]).tolist() == [0, 0]
    assert priors.Flat().within("sigma", 0, np.inf).log_density([-5, 5]).tolist() == [-np.inf, 0]
    with pytest.raises(ValueError, match="improper"):
        priors.Flat().sample(1)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: priors.Normal(0, -1), "positive number for sigma"),
        (lambda: priors.Normal(np.nan), "finite number for mu"),
        (lambda: priors.Gamma("2"), "positive number for shape"),
        (lambda: priors.Uniform(2, 1), "lower below upper"),
        (lambda: priors.R2D2(mean=1), "below 1"),
        (lambda: priors.Normal(-5).within("sigma", 0, np.inf), "sigma lies between 0 and inf"),
        (lambda: priors.Truncated(priors.HalfNormal(), upper=-1), "no mass between"),
        (lambda: priors.Truncated(priors.Normal(), 2, 1), "lower below upper"),
        (lambda: priors.Truncated(priors.Flat(), 0), "improper"),
        (lambda: priors.freeze_priors({"x": 3}), "must map names to priors"),
    ],
)
def test_invalid_arguments_raise(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()


def test_frozen_priors_copy_hash_and_pickle():
    original = {"x": priors.Normal()}
    frozen_priors = priors.freeze_priors(original)
    original.clear()
    assert pickle.loads(pickle.dumps(frozen_priors)) == frozen_priors == {"x": priors.Normal()}
    assert len({frozen_priors, priors.freeze_priors(dict(frozen_priors))}) == 1
