"""Row blocks, so that memory does not grow with rows times draws."""

from collections.abc import Iterator

BLOCK_CELLS = 2**16
"""Rows times draws per block: small enough to stay in the CPU cache."""


def split_rows(row_count: int, draw_count: int) -> Iterator[slice]:
    """Yield row slices, so that the full (rows, draws) matrix is never allocated."""
    step = max(1, BLOCK_CELLS // max(draw_count, 1))
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))
