"""Attention, an LSTM step and convolution: reference implementations that match PyTorch."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from bayeskit._internal.validation import as_numbers, check_count

type Pair = int | tuple[int, int]


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    causal: bool = False,
) -> np.ndarray:
    """Scaled dot-product attention: softmax(Q Kᵀ / √d) V.

    A query whose keys are all masked gives zeros.

    Parameters
    ----------
    query : array_like of shape (..., n, d)
    key : array_like of shape (..., m, d)
    value : array_like of shape (..., m, e)
    mask : array_like of bool, broadcastable to (..., queries, keys), optional
        True where a query may attend to a key.
    causal : bool
        Whether to mask the keys after each query's position.

    Returns
    -------
    ndarray of shape (..., n, e)

    Examples
    --------
    >>> attention([[0.0]], [[1.0], [2.0]], [[10.0], [20.0]]).tolist()
    [[15.0]]
    """
    q, k, v = as_numbers(query, "query"), as_numbers(key, "key"), as_numbers(value, "value")
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"Expected (n, d), (m, d) and (m, e), not {q.shape}, {k.shape}, {v.shape}."
        )
    visible = np.asarray(True if mask is None else mask)
    if visible.dtype != bool:
        raise ValueError("mask must be boolean: true where a query may attend to a key.")
    if causal:
        visible = visible & np.tri(q.shape[-2], k.shape[-2], dtype=bool)
    scores = np.where(visible, q @ k.mT / np.sqrt(q.shape[-1]), np.finfo(float).min)
    return (softmax(scores, axis=-1) * visible) @ v


def self_attention(
    x: ArrayLike,
    w_query: ArrayLike,
    w_key: ArrayLike,
    w_value: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    causal: bool = False,
) -> np.ndarray:
    """Attention of a sequence to itself: attention(X Wq, X Wk, X Wv).

    Parameters
    ----------
    x : array_like of shape (..., n, d)
    w_query, w_key : array_like of shape (d, k)
    w_value : array_like of shape (d, e)
    mask : array_like of bool, broadcastable to (..., queries, keys), optional
        True where a query may attend to a key.
    causal : bool
        Whether to mask the keys after each query's position.

    Returns
    -------
    ndarray of shape (..., n, e)

    Examples
    --------
    >>> self_attention([[1.0], [3.0]], [[0.0]], [[0.0]], [[1.0]], causal=True).tolist()
    [[1.0], [2.0]]
    """
    query, key, value = (np.matmul(x, w) for w in (w_query, w_key, w_value))
    return attention(query, key, value, mask=mask, causal=causal)


def lstm_step(
    x: ArrayLike, hidden: ArrayLike, cell: ArrayLike, weights: ArrayLike, bias: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The next hidden and cell states of an LSTM.

        (i, f, g, o) = W [x, h] + b,   c' = σ(f) c + σ(i) tanh(g),   h' = σ(o) tanh(c')

    Parameters
    ----------
    x : array_like of shape (..., d)
    hidden, cell : array_like of shape (..., h)
    weights : array_like of shape (4h, d + h)
        Stacked as input, forget, candidate and output gates.
    bias : array_like, broadcastable to (4h,)

    Returns
    -------
    hidden, cell : ndarray of shape (..., h)

    Examples
    --------
    >>> lstm_step([1.0], [0.0], [2.0], np.zeros((4, 2)))[1].tolist()  # half is forgotten
    [1.0]
    """
    h, w = as_numbers(hidden, "hidden"), as_numbers(weights, "weights")
    stacked = np.concatenate([as_numbers(x, "x"), h], axis=-1)
    if w.shape != (shape := (4 * h.shape[-1], stacked.shape[-1])):
        raise ValueError(f"weights must have the shape (4h, d + h) = {shape}, not {w.shape}.")
    i, f, g, o = np.split(stacked @ w.T + as_numbers(bias, "bias"), 4, axis=-1)
    c = expit(f) * as_numbers(cell, "cell") + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def output_size(
    size: int, kernel: int, stride: int = 1, padding: int = 0, dilation: int = 1
) -> int:
    """The length of a convolution's output: ⌊(n + 2p − d (k − 1) − 1) / s⌋ + 1.

    Parameters
    ----------
    size : int
        The length of the input.
    kernel : int
        The length of the kernel.
    stride, padding, dilation : int
        As in PyTorch, along one axis.

    Returns
    -------
    int

    Examples
    --------
    >>> output_size(224, kernel=7, stride=2, padding=3)
    112
    """
    span = _compute_kernel_span(size, kernel, stride, padding, dilation)
    if span > size + 2 * padding:
        raise ValueError(f"The kernel spans {span}, but the padded input is {size + 2 * padding}.")
    return (size + 2 * padding - span) // stride + 1


def transposed_output_size(
    size: int,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    output_padding: int = 0,
) -> int:
    """The length of a transposed convolution's output: (n − 1) s − 2p + d (k − 1) + 1 + extra.

    A stride maps several lengths to one, and `output_padding` selects one of them.

    Parameters
    ----------
    size : int
        The length of the input.
    kernel : int
        The length of the kernel.
    stride, padding, dilation, output_padding : int
        As in PyTorch, along one axis.

    Returns
    -------
    int

    Examples
    --------
    >>> transposed_output_size(112, kernel=7, stride=2, padding=3, output_padding=1)
    224
    """
    span = _compute_kernel_span(size, kernel, stride, padding, dilation)
    check_count(output_padding, "output_padding", least=0)
    if output_padding >= max(stride, dilation):
        raise ValueError("output_padding must be less than the stride or the dilation.")
    if (length := (size - 1) * stride - 2 * padding + span + output_padding) < 1:
        raise ValueError(f"padding={padding} removes the whole output.")
    return length


def _compute_kernel_span(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    counts = {"size": size, "kernel": kernel, "stride": stride, "dilation": dilation}
    for name, value in counts.items():
        check_count(value, name)
    check_count(padding, "padding", least=0)
    return dilation * (kernel - 1) + 1


def conv2d(
    image: ArrayLike, kernel: ArrayLike, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> np.ndarray:
    """The cross-correlation of an image with a kernel, padded with zeros.

        y[o, i, j] = Σ w[o, c, a, b] · x[c, i s + a d − p, j s + b d − p]

    Parameters
    ----------
    image : array_like of shape (..., in, height, width)
    kernel : array_like of shape (out, in, rows, columns)
    stride, padding, dilation : int or pair of int
        As in PyTorch; a pair is (height, width).

    Returns
    -------
    ndarray of shape (..., out, new height, new width)
        The sizes follow `output_size`.

    Examples
    --------
    >>> conv2d([[[1, 2, 3], [4, 5, 6]]], np.ones((1, 1, 2, 2))).tolist()
    [[[12.0, 16.0]]]
    """
    x, w = _parse_image_and_kernel(image, kernel, channel_axis=1)
    s, p, d = (np.broadcast_to(value, 2) for value in (stride, padding, dilation))
    size = list(map(output_size, x.shape[-2:], w.shape[2:], s, p, d, strict=True))
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(n, n) for n in p])
    y = np.zeros((*x.shape[:-3], len(w), *size))
    for a, b in np.ndindex(w.shape[2:]):
        y += np.einsum("oc,...cij->...oij", w[:, :, a, b], _slice_strided(x, (a, b) * d, s, size))
    return y


def conv_transpose2d(
    image: ArrayLike,
    kernel: ArrayLike,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    output_padding: Pair = 0,
) -> np.ndarray:
    """The adjoint of `conv2d`.

        y[o, i s + a d − p, j s + b d − p] += w[c, o, a, b] · x[c, i, j]

    Parameters
    ----------
    image : array_like of shape (..., in, height, width)
    kernel : array_like of shape (in, out, rows, columns)
    stride, padding, dilation, output_padding : int or pair of int
        As in PyTorch; a pair is (height, width).

    Returns
    -------
    ndarray of shape (..., out, new height, new width)
        The sizes follow `transposed_output_size`.

    Examples
    --------
    >>> conv_transpose2d([[[1, 2]]], np.ones((1, 1, 1, 2)), stride=2).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """
    x, w = _parse_image_and_kernel(image, kernel, channel_axis=0)
    s, p, d, extra = (np.broadcast_to(v, 2) for v in (stride, padding, dilation, output_padding))
    size = list(map(transposed_output_size, x.shape[-2:], w.shape[2:], s, p, d, extra, strict=True))
    y = np.zeros((*x.shape[:-3], w.shape[1], *(size + 2 * p)))
    for a, b in np.ndindex(w.shape[2:]):
        contribution = np.einsum("co,...cij->...oij", w[:, :, a, b], x)
        _slice_strided(y, (a, b) * d, s, x.shape[-2:])[...] += contribution
    return _slice_strided(y, p, (1, 1), size)


def _slice_strided(
    image: np.ndarray, start: ArrayLike, step: ArrayLike, size: ArrayLike
) -> np.ndarray:
    """Return a view of the pixels that one entry of the kernel multiplies."""
    rows, columns = (slice(a, a + s * n, s) for a, s, n in np.transpose([start, step, size]))
    return image[..., rows, columns]


def _parse_image_and_kernel(
    image: ArrayLike, kernel: ArrayLike, channel_axis: int
) -> tuple[np.ndarray, np.ndarray]:
    x, w = as_numbers(image, "image"), as_numbers(kernel, "kernel")
    if x.ndim < 3 or w.ndim != 4 or x.shape[-3] != w.shape[channel_axis]:
        raise ValueError(
            f"image must be (..., channels, height, width) and kernel 4-D with those channels on "
            f"axis {channel_axis}, not {x.shape} and {w.shape}."
        )
    return x, w
