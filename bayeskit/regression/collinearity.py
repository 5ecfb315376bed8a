"""Linear dependence between the columns of a design matrix."""

import numpy as np

from bayeskit.design.scales import (
    Weights,
    compute_column_means,
    compute_column_scales,
    count_observations,
)

GRAM_TOLERANCE = 1e-5
"""A relative singular value below this is not resolved by the eigenvalues of XᵀX."""

RANK_TOLERANCE = 1e-10
"""A relative singular value below this is rounding error."""


def compute_residual_sds(matrix: np.ndarray, centred: bool, weights: Weights = None) -> np.ndarray:
    """The sd of each column after regression on the others, and at most its own sd.

    It is far below the column's sd for columns such as year and year², whose slopes nearly cancel.
    Dividing by the degrees of freedom removes the correlation that few rows show by chance.
    """
    scales, row_count = compute_column_scales(matrix, weights), count_observations(matrix, weights)
    degrees_of_freedom = row_count - matrix.shape[1]
    if degrees_of_freedom <= 0 or not matrix.size:
        return scales
    singular_values, directions, resolved = _decompose(matrix, scales, centred, weights)
    inflation = directions[:, resolved] ** 2 @ singular_values[resolved] ** -2
    return scales / np.sqrt(np.maximum(inflation * degrees_of_freedom / row_count, 1))


def refuse_redundant(matrix: np.ndarray, names: list[str], centred: bool) -> None:
    """Under flat priors, linearly dependent columns leave the posterior improper."""
    _, directions, resolved = _decompose(matrix, compute_column_scales(matrix), centred)
    involved = (np.abs(directions[:, ~resolved]) > 1e-4).any(axis=1)
    if involved.any():
        raise ValueError(
            f"With flat priors the data can't determine {', '.join(np.array(names)[involved])}: "
            "those columns are constant, or combinations of each other. Drop some, or use the "
            "default priors."
        )


def _decompose(
    matrix: np.ndarray, scales: np.ndarray, centred: bool, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Singular values and right vectors of the standardised columns, and which exceed rounding."""
    means = compute_column_means(matrix, weights)
    standardised = matrix - centred * means
    standardised /= scales * np.sqrt(count_observations(matrix, weights))
    if weights is not None:
        standardised *= np.sqrt(weights)[:, None]
    eigenvalues, directions = np.linalg.eigh(standardised.T @ standardised)
    singular_values = np.sqrt(eigenvalues.clip(0))
    largest = singular_values.max(initial=1)
    if (small := singular_values < GRAM_TOLERANCE * largest).any() and len(matrix) >= len(scales):
        _, singular_values[small], rotation = np.linalg.svd(
            np.linalg.qr(standardised @ directions[:, small], mode="r")
        )
        directions[:, small] = directions[:, small] @ rotation.T
        # A column far from zero has lost digits before it is centred.
        rounding = 100 * np.finfo(float).eps * (np.abs(directions.T) @ (np.abs(means) / scales))
        return singular_values, directions, singular_values > rounding + RANK_TOLERANCE * largest
    return singular_values, directions, ~small
