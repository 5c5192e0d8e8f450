"""Prepare float32 inputs for the Tensor Cores, and judge on the GPU whether they suit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compiler import Program
from ..dims import Dims, ceil_div
from ..runtime.backend import Launcher
from .base import ints, support

# By the values of kernels/support/objections.cuh.
OBJECTIONS: tuple[Any, ...] = (
    None,
    "the values within a row of A or a column of B span too wide a range for two halves",
    "a whole row or column is below 6.1e-05, so its values would vanish in FP16",
    "values above 65504 overflow FP16",
    "the inputs hold NaN or infinity",
)
VALUES_EACH = 16  # Of a row of A, for one thread that splits it.
DOUBTS_ALLOWED = 1024  # The audit recomputes at most one element of C in this many.


def half_programs() -> list[Program]:
    return [support("to_half.cu", entry) for entry in ("to_half", "judge_halves")]


def split_programs() -> list[Program]:
    entries = ("split_rows", "column_peaks", "split_columns")
    return [*(support("split_inputs.cu", entry) for entry in entries), support("audit.cu", "audit")]


def to_halves(backend: Launcher, A: Any, B: Any) -> tuple[Any, Any, Any]:
    """A and B as float16, and the guard's objection. Their widths must be multiples of 4."""
    xp = backend.xp
    convert, judge = half_programs()
    peaks = xp.zeros(sum(A.shape) + sum(B.shape), np.uint32)
    halves, used = [], 0
    for matrix in (A, B):
        rows, cols = matrix.shape
        halves.append(xp.empty((rows, cols), np.float16))
        warps = ceil_div(rows, 16) * ceil_div(cols, 128)
        args = (matrix, halves[-1], *ints(rows, cols), peaks[used:], peaks[used + rows :])
        backend.launch(convert, (ceil_div(warps, 4),), (32, 4), args)
        used += rows + cols
    objection = xp.zeros(1, np.int32)
    backend.launch(judge, (ceil_div(used, 256),), (256,), (peaks, np.int64(used), objection))
    return halves[0], halves[1], objection


@dataclass(frozen=True)
class SplitMatrix:
    """A matrix as two scaled halves, with the peak and faint count of each row or column."""

    hi: Any
    lo: Any
    peaks: Any
    faints: Any

    @property
    def pitch(self) -> int:
        return int(self.hi.shape[1])


def _pitch(width: int) -> int:
    """Rows are whole 16-byte pieces and, where it wastes little, whole 128-byte cache lines."""
    step = 64 if width > 512 else 8
    return ceil_div(width, step) * step


def split_inputs(backend: Launcher, A: Any, B: Any) -> tuple[SplitMatrix, SplitMatrix, Any]:
    """A and B as halves, and a blank verdict for `audit`: its objection and its count of doubts."""
    xp = backend.xp
    (M, K), N = A.shape, B.shape[1]
    rows, column_peaks, columns, _ = split_programs()
    a_lines, b_lines, verdict = (xp.empty(size, np.int32) for size in (2 * M, 2 * N, 2))

    def planes(height: int, width: int) -> list[Any]:
        return [xp.empty((height, _pitch(width)), np.float16) for _ in range(2)]

    a_hi, a_lo = planes(M, K)
    b_hi, b_lo = planes(K, N)
    a = SplitMatrix(a_hi, a_lo, a_lines[:M], a_lines[M:])
    b = SplitMatrix(b_hi, b_lo, b_lines[:N], b_lines[N:])

    threads = 32 * min(ceil_div(K, 32 * VALUES_EACH), 32)
    args = (A, a.hi, a.lo, *ints(K, a.pitch), a.peaks, a.faints, b_lines, np.int32(N), verdict)
    backend.launch(rows, (M,), (threads,), args)
    grid = (ceil_div(K, 64) * ceil_div(N, 128),)
    backend.launch(column_peaks, grid, (32, 8), (B, *ints(K, N), b.peaks))
    backend.launch(columns, grid, (32, 8), (B, b.hi, b.lo, *ints(K, N, b.pitch), b.peaks, b.faints))
    return a, b, verdict


def audit(
    backend: Launcher,
    A: Any,
    B: Any,
    C: Any,
    dims: Dims,
    a: SplitMatrix,
    b: SplitMatrix,
    verdict: Any,
) -> None:
    """Mend the few elements of C that the split leaves in doubt, or else object."""
    M, _, N = dims
    lines = (a.peaks, a.faints, b.peaks, b.faints)
    args = (A, B, C, *ints(*dims), *lines, verdict[1:], np.int32(M * N // DOUBTS_ALLOWED), verdict)
    backend.launch(split_programs()[-1], (ceil_div(M, 128) * ceil_div(N, 128),), (32, 8), args)
