"""`Layout`: how an array of any library lies in memory."""

import functools
import math
from dataclasses import dataclass

import numpy as np

ALIGNMENT = 32  # The strictest that any rung needs: WMMA's.
HOST = -1  # In place of a GPU's number


@dataclass(frozen=True, eq=False)
class Layout:
    """Make one with `layout_of`. Equal ones are then one object, and quick to look up by."""

    shape: tuple[int, ...]
    dtype: np.dtype
    device: int
    by_rows: bool  # It is dense, in that order. A vector is so in both.
    by_columns: bool
    repeats: bool  # Some of its elements share their memory.


@functools.lru_cache(maxsize=4096)
def layout_of(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype, device: int
) -> Layout:
    """`strides` are in bytes."""
    axes = [(stride, length) for stride, length in zip(strides, shape, strict=True) if length > 1]
    axes = axes if math.prod(shape) else []
    by_rows, by_columns = (_is_dense(order, dtype.itemsize) for order in (axes[::-1], axes))
    span, repeats = dtype.itemsize, False
    for stride, length in sorted((abs(stride), length) for stride, length in axes):
        repeats |= stride < span
        span += stride * (length - 1)
    return Layout(shape, dtype, device, by_rows, by_columns, repeats)


def _is_dense(fastest_first: list[tuple[int, int]], step: int) -> bool:
    for stride, length in fastest_first:
        if stride != step:
            return False
        step *= length
    return True
