import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from bayeskit import entropy


@pytest.mark.parametrize(("axis", "base"), [(-1, np.e), (0, 2), (1, 10)])
def test_measures_match_scipy(rng, axis, base):
    p, q = rng.random((2, 4, 5, 3))
    p[p < 0.1] = 0
    p, q = p / p.sum(axis, keepdims=True), q / q.sum(axis, keepdims=True)
    h, kl = stats.entropy(p, base=base, axis=axis), stats.entropy(p, q, base, axis)
    np.testing.assert_allclose(entropy.entropy(p, base, axis=axis), h)
    np.testing.assert_allclose(entropy.perplexity(p, axis=axis), base**h)
    np.testing.assert_allclose(entropy.kl_divergence(p, q, base, axis=axis), kl)
    np.testing.assert_allclose(entropy.cross_entropy(p, q, base, axis=axis), h + kl)
    expected = jensenshannon(p, q, base, axis=axis) ** 2
    np.testing.assert_allclose(entropy.jensen_shannon(p, q, base, axis=axis), expected)


def test_broadcasting_along_axis():
    p, q = np.array([[0.5, 0.1], [0.5, 0.9]]), [0.3, 0.7]
    expected = [stats.entropy(column, q) for column in p.T]
    assert entropy.kl_divergence(p, q, axis=0) == pytest.approx(expected)


def test_joint_table_matches_textbook():
    joint = np.array([[4, 2, 1, 1], [2, 4, 1, 1], [2, 2, 2, 2], [8, 0, 0, 0]]) / 32
    assert entropy.joint_entropy(joint, 2) == pytest.approx(27 / 8)
    assert entropy.conditional_entropy(joint, 2) == pytest.approx(11 / 8)
    assert entropy.conditional_entropy(joint.T, 2) == pytest.approx(13 / 8)
    assert entropy.mutual_information_from_joint(joint, 2) == pytest.approx(3 / 8)


def test_float32_divergence_is_positive(rng):
    p = rng.dirichlet(np.ones(50), 200).astype(np.float32)
    q = p.copy()
    q[:, 0] = np.nextafter(q[:, 0], 1)
    divergence = entropy.jensen_shannon(p, q)
    assert np.all((divergence > 0) & (divergence < 1e-14))


def test_zero_probabilities():
    assert entropy.kl_divergence([0.5, 0.5], [1, 0]) == np.inf
    assert entropy.cross_entropy([1, 0], [1, 0]) == 0
    assert entropy.information_content(0) == np.inf
    assert entropy.jensen_shannon([1, 5e-324], [1, 0]) < 1e-300


@pytest.mark.parametrize("bad", [[-1, -1], [0.3, 0.3], [2, 4], [0, 0, 1, 1], [np.nan, 1], []])
def test_invalid_probabilities_raise(bad):
    with pytest.raises(ValueError, match="probabilities"):
        entropy.entropy(bad)


def test_invalid_outcomes_and_base_raise():
    with pytest.raises(ValueError, match="1 outcomes"):
        entropy.kl_divergence([1], [0.5, 0.5])
    with pytest.raises(ValueError, match="base"):
        entropy.entropy([1], base=1)
