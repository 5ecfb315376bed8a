import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from bayeskit import layers


def test_attention_matches_torch(rng):
    q, k, v = rng.normal(size=(2, 4, 3)), rng.normal(size=(2, 6, 3)), rng.normal(size=(2, 6, 5))
    mask = rng.random((4, 6)) < 0.5
    mask[0] = False
    for options, torch_options in [
        ({}, {}),
        ({"causal": True}, {"is_causal": True}),
        ({"mask": mask}, {"attn_mask": torch.tensor(mask)}),
    ]:
        expected = functional.scaled_dot_product_attention(
            *map(torch.tensor, (q, k, v)), **torch_options
        )
        np.testing.assert_allclose(layers.attention(q, k, v, **options), expected)


def test_self_attention_permutation_equivariance(rng):
    x, weights, order = 100 * rng.normal(size=(5, 3)), rng.normal(size=(3, 3, 2)), [3, 0, 4, 1, 2]
    output = layers.self_attention(x, *weights)
    assert np.isfinite(output).all()
    np.testing.assert_allclose(layers.self_attention(x[order], *weights), output[order])


def test_lstm_step_matches_torch(rng):
    x, (h, c) = rng.normal(size=(2, 3)), rng.normal(size=(2, 2, 4))
    weights, bias = rng.normal(size=(16, 7)), rng.normal(size=16)
    t = torch.tensor
    expected = torch.lstm_cell(
        t(x), (t(h), t(c)), t(weights[:, :3]), t(weights[:, 3:]), t(bias), t(0 * bias)
    )
    np.testing.assert_allclose(layers.lstm_step(x, h, c, weights, bias), torch.stack(expected))


def test_convolutions_match_torch(rng):
    x, w = rng.normal(size=(2, 3, 9, 8)), rng.normal(size=(4, 3, 3, 2))
    for s, p, d in itertools.product([1, (2, 3)], [0, (1, 2)], [1, (3, 2)]):
        y = layers.conv2d(x, w, s, p, d)
        expected = functional.conv2d(torch.tensor(x), torch.tensor(w), None, s, p, d)
        np.testing.assert_allclose(y, expected)
        extra = 0 if s == 1 else (1, 2)
        transposed = functional.conv_transpose2d(expected, torch.tensor(w), None, s, p, extra, 1, d)
        np.testing.assert_allclose(layers.conv_transpose2d(y, w, s, p, d, extra), transposed)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: layers.output_size(3, 5), "spans 5"),
        (lambda: layers.output_size(9, 3, stride=0), "stride"),
        (lambda: layers.transposed_output_size(4, 3, output_padding=1), "less than the stride"),
        (lambda: layers.conv2d(np.ones((2, 4, 4)), np.ones((1, 3, 2, 2))), "channels"),
        (lambda: layers.attention([[1]], [[1]], [[1]], mask=[[0.0]]), "boolean"),
        (lambda: layers.lstm_step([1], [1], [1], np.ones((2, 4))), r"\(4, 2\)"),
    ],
)
def test_invalid_layer_arguments_raise(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
