import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bayeskit import core


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_cosine_matches_scipy(rng, scale):
    a, b = rng.normal(size=(5, 3)), rng.normal(size=(4, 3))
    np.testing.assert_allclose(core.cosine_similarity(scale * a, b), 1 - cdist(a, b, "cosine"))


def test_cosine_distance_round_trip(rng):
    a = rng.normal(size=(6, 3))
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    cosine = core.cosine_similarity(a, a)
    np.testing.assert_allclose(core.cosine_to_distance(cosine), cdist(a, a), atol=1e-7)
    np.testing.assert_allclose(core.distance_to_cosine(cdist(a, a)), cosine)


def test_document_similarity_matches_pairwise_mean(rng):
    a, b = rng.normal(0.5, size=(30, 8)), rng.normal(0.5, size=(20, 8))
    similarity = core.document_similarity(a, b)
    assert similarity == pytest.approx(1 - cdist(a, b, "cosine").mean())
    means = [np.mean(d / np.linalg.norm(d, axis=1, keepdims=True), axis=0) for d in (a, b)]
    assert core.cosine_similarity(*means) > 2 * similarity


def test_invalid_vectors_raise():
    with pytest.raises(ValueError, match="zero vector"):
        core.cosine_similarity([0, 0], [1, 2])
    with pytest.raises(ValueError, match="3 entries"):
        core.document_similarity([[1, 2, 3]], [[1, 2]])
    with pytest.raises(ValueError, match="between 0 and 2"):
        core.distance_to_cosine(2.5)
