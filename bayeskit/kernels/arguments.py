"""The arguments of a direct call of a kernel, encoded as a GP encodes its inputs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.design import frames
from bayeskit.design.conversion import as_frame
from bayeskit.kernels.inputs import Inputs


def encode_arguments(x1: Any, x2: Any) -> tuple[Inputs, np.ndarray]:
    """Encode dates as days and labels as codes. Two data frames are aligned by column name."""
    shapes = [np.shape(x) or (1,) for x in (x1, x2)]
    shapes = [(*shape, 1) if len(shape) == 1 else shape for shape in shapes]
    if len(shapes[0]) != 2 or shapes[0][1:] != shapes[1][1:] or 0 in (*shapes[0], *shapes[1]):
        raise ValueError(
            "Inputs must be (rows,) or (rows, columns), not empty and with the same columns; "
            f"got {shapes[0]} and {shapes[1]}."
        )
    if all(map(_is_finite_array, (x1, x2))):  # pandas would take longer than the kernel
        a, b = (np.array(x, float).reshape(-1, shapes[0][-1]) for x in (x1, x2))
        return Inputs.from_array(a), b
    first, second = _build_frame(x1), _build_frame(x2)
    if hasattr(x1, "columns") and hasattr(x2, "columns"):
        if set(first.columns) != set(second.columns):
            raise ValueError(
                f"x1 has the columns {', '.join(first.columns)}, but x2 has "
                f"{', '.join(second.columns)}."
            )
    else:
        names = (second if hasattr(x2, "columns") else first).columns
        first, second = first.set_axis(names, axis=1), second.set_axis(names, axis=1)
    columns = [_encode_column(name, first, second) for name in first.columns]
    x = np.column_stack(columns)
    inputs = replace(
        Inputs.from_array(x[: len(first)]),
        names=tuple(first.columns),
        categorical=frozenset(name for name in first.columns if _is_categorical(first[name])),
    )
    return inputs, x[len(first) :]


def _is_finite_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "fiu" and bool(np.isfinite(x).all())


def _build_frame(x: Any) -> pd.DataFrame:
    if hasattr(x, "columns"):
        return as_frame(x)
    # NumPy would convert a list of numbers and labels to text, and drop a pandas dtype.
    is_tabular = isinstance(x, list | pd.Series | pd.Index | pd.Categorical)
    frame = pd.DataFrame(x if is_tabular else np.atleast_1d(x))
    return frame.set_axis([f"x{j}" for j in range(frame.shape[1])], axis=1)


def _is_categorical(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) or frames.infer_kind(values) == "text"


def _encode_column(name: str, first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """The column's values in `first`, and then in `second`."""
    pair = [frames.get_column(frame, name) for frame in (first, second)]
    if any(values.isna().any() or values.isin([np.inf, -np.inf]).any() for values in pair):
        raise ValueError(f"A kernel's inputs must be finite, but {name} is missing or infinite.")
    kinds = [frames.infer_kind(values) for values in pair]
    if kinds[0] != kinds[1]:
        raise ValueError(f"{name} is of kind {kinds[0]!r} in x1, but {kinds[1]!r} in x2.")
    if _is_categorical(pair[0]):
        return pd.factorize(pd.concat(pair), sort=True)[0].astype(float)
    return np.concatenate([frames.numeric_column(frame, name) for frame in (first, second)])
