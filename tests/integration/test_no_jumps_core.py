"""Entropy, metrics and row matching: continuity where a method switches, and invariance."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from bayeskit import core, entropy
from bayeskit.comparison import Outside
from bayeskit.comparison.matching import Subject, match_subjects
from bayeskit.core import posterior
from bayeskit.entropy.estimate import compute_beta_quantiles

pytestmark = pytest.mark.filterwarnings("ignore::bayeskit.entropy.SparseDataWarning")


def draw_label_pairs(rng, row_count, class_count):
    x = np.arange(row_count) % class_count
    return x, np.where(rng.random(row_count) < 0.5, x, rng.integers(class_count, size=row_count))


@pytest.mark.parametrize(
    ("class_count", "row_count", "methods"),
    [(4, 900, ["extrapolated", "plugin"]), (10, 500, ["extrapolated", "extrapolated"])],
    ids=["plug-in bias", "sparse table"],
)
def test_information_at_table_thresholds(rng, class_count, row_count, methods):
    x, y = draw_label_pairs(rng, row_count, class_count)
    below, above = entropy.mutual_information(x[1:], y[1:]), entropy.mutual_information(x, y)
    assert [below.method, above.method] == methods
    assert below == pytest.approx(above, abs=0.01)


@pytest.mark.parametrize("estimate", [entropy.mutual_information, entropy.kl_from_samples])
def test_floats_at_label_threshold(rng, estimate):
    """Four distinct floats are labels from 160 rows. The step is below the sampling error."""
    pairs = []
    for _ in range(20):
        x = rng.choice([0.0, 1, 2, 3], 160, p=[0.4, 0.3, 0.2, 0.1])
        y = np.where(rng.random(160) < 0.5, 3 - x, rng.integers(4, size=160))
        pairs.append([estimate(x[1:], y[1:]), estimate(x, y)])
        assert [side.method[:3] for side in pairs[-1]] == ["knn", "ext"]
    below, above = np.transpose(pairs)
    assert abs(below.mean() - above.mean()) < above.std()


def test_entropy_at_rare_count_threshold(rng):
    counts = rng.poisson(2, 200)
    below, above = (entropy.from_counts([*counts, count]) for count in (10, 11))
    np.testing.assert_allclose(below.interval(), above.interval(), atol=below.sd)
    assert below == pytest.approx(above, abs=below.sd / 2)


def test_entropy_at_coincidence_threshold():
    below, above = (entropy.from_counts([2] * k + [1] * (100 - 2 * k)) for k in (2, 3))
    assert (below.bound, above.bound) == ("lower", None)
    assert below.interval()[0] == pytest.approx(above.interval()[0], abs=0.5)


def test_interval_at_normal_limit():
    levels = np.array([0.05, 0.95])
    below, above = (compute_beta_quantiles(1, sd, 3, levels) for sd in (1e-4, 1.0001e-4))
    np.testing.assert_allclose(below, above, atol=1e-7)


@pytest.mark.parametrize("row_count", [24, 25, 999, 1000, 1001])
@pytest.mark.parametrize("label_step", [1, 6, 250, 0.5])
def test_metrics_at_encoding_thresholds(rng, row_count, label_step):
    """The thresholds are classes² = rows, label range = rows, and subsampling at 1,000 rows."""
    truth, predicted = draw_label_pairs(rng, row_count, 5)
    score = core.f1(label_step * truth, label_step * predicted, average="macro")
    assert score == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))


def test_unit_weights_match_unweighted(rng):
    truth, score = rng.random(200) < 0.4, rng.random(200).round(1)
    for metric in (core.roc_auc, core.average_precision, core.calibration_error):
        assert metric(truth, score, sample_weight=np.ones(200)) == pytest.approx(
            metric(truth, score)
        )


@pytest.mark.parametrize("extra_draws", [0, 1])
def test_credible_interval_at_block_size(extra_draws):
    draws = posterior.MAX_BLOCK_CELLS // (4 + posterior.PRIOR_ATOMS + 2) + extra_draws
    interval = core.credible_interval(
        "recall", [0, 0, 1, 1], [0, 1, 0, 1], sample_weight=[9, 3, 4, 12], draws=draws
    )
    assert interval == pytest.approx(stats.beta(12.5, 4.5).interval(0.9), abs=0.008)


@pytest.mark.parametrize("row_count", [2, 499, 500])
def test_matching_paths_agree(rng, row_count):
    """Coordinates, the response and both give one order, on each side of the subsampling size."""
    y, order = rng.normal(size=row_count), rng.permutation(row_count)
    values = stats.norm.logpdf(y, rng.normal(0, 0.05, (100, 1)))
    scores = pd.Series(Outside(values).loo().elpd_i.to_numpy())
    for first, other in [
        (Outside(scores), Outside(scores[order])),
        (Outside(values, observed=y), Outside(values[:, order], observed=y[order])),
        (Outside(scores, observed=y), Outside(scores[order], observed=y[order])),
    ]:
        matched = match_subjects(Subject.of("a", first.loo()), Subject.of("b", other.loo()))
        np.testing.assert_array_equal(matched, np.argsort(order))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda codes: np.array([f"class {7 * code % 31}" for code in codes]),
        lambda codes: 10**15 - 1000 * codes,
        lambda codes: codes.astype(np.uint8),
        lambda codes: pd.Series(codes, dtype="category"),
        lambda codes: pd.Series(codes, dtype="Int64"),
    ],
)
def test_label_invariance(rng, relabel):
    x, y = draw_label_pairs(rng, 400, 12)
    order = rng.permutation(400)
    for estimate in (
        lambda x, y: entropy.from_samples(y),
        entropy.mutual_information,
        entropy.kl_from_samples,
        core.mcc,
    ):
        assert estimate(relabel(x[order]), relabel(y[order])) == pytest.approx(estimate(x, y))


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-9), (5, -1e9)])
def test_affine_and_row_order_invariance(rng, shift, scale):
    x, noise = rng.normal(size=(2, 1000, 2))
    y, order = x + noise, rng.permutation(1000)
    new_x, new_y = (shift + [scale, 1] * values[order] for values in (x, y))
    assert entropy.from_samples(new_x) == pytest.approx(
        entropy.from_samples(x) + np.log(abs(scale))
    )
    assert entropy.kl_from_samples(new_x, new_y) == pytest.approx(entropy.kl_from_samples(x, y))
    # Ranks are jittered by row position.
    expected = entropy.mutual_information(x, y)
    assert entropy.mutual_information(new_x, new_y) == pytest.approx(expected, abs=0.01)


def test_float32_invariance(rng):
    x = rng.normal(size=2000)
    rounded = rng.choice([0.1, 0.2, 0.3], 2000)
    assert entropy.kl_from_samples(rounded, rounded.astype("f4")) < 0.05
    assert entropy.from_samples(x.astype("f4")) == pytest.approx(entropy.from_samples(x), abs=1e-3)


def test_probability_columns_are_read_by_name(rng):
    truth, proba = rng.choice(list("abc"), 50), rng.dirichlet(np.ones(3), 50)
    frame = pd.DataFrame(proba, columns=list("abc"))[["c", "a", "b"]]
    assert core.log_loss(truth, frame) == pytest.approx(metrics.log_loss(truth, proba))
