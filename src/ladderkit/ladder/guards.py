"""Prepare float32 inputs for the Tensor Cores, and judge on the GPU whether they suit."""

from typing import NamedTuple

import numpy as np

from ..compiler import Program
from ..compiler.source import support
from ..dims import ceil_div
from ..elements import HALF
from ..plan import Buffer, Plan

# By a guard flag's value, as in kernels/support/guard_flags.cuh
REASONS = {
    1: "the values within a row of A or a column of B span too wide a range for two FP16 values",
    2: "a whole row or column is below 6.1e-05, so its values would vanish in FP16",
    3: "values above 65504 overflow FP16",
    4: "the inputs hold NaN or infinity",
}
VALUES_EACH = 16  # Of a row of A, for one thread that splits it.
SAMPLES = 64  # Elements of C, each in another row, that forecast.cuh computes
FINDINGS = 5  # The fields of that struct in doubt.cuh
DOUBTS_ALLOWED = 1024  # The audit recomputes at most one element of C in this many.


def half_programs() -> list[Program]:
    return [support("to_half.cu", entry) for entry in ("to_half", "check_fp16_range")]


def split_programs() -> list[Program]:
    entries = ("split_rows", "column_amax", "split_columns")
    return [*(support("split_inputs.cu", entry) for entry in entries), support("audit.cu", "audit")]


def to_fp16(plan: Plan, A: Buffer, B: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """A and B as float16, and the guard flag. Their widths must be multiples of 4."""
    convert, check = half_programs()
    amax = plan.zeros((sum(A.shape) + sum(B.shape),), np.uint32)
    converted, used = [], 0
    for matrix in (A, B):
        rows, cols = matrix.shape
        converted.append(plan.empty((rows, cols), HALF))
        warps = ceil_div(rows, 16) * ceil_div(cols, 128)
        args = (matrix, converted[-1], rows, cols, amax[used:], amax[used + rows :])
        plan.launch(convert, (ceil_div(warps, 4),), (32, 4), args)
        used += rows + cols
    flag = plan.zeros((1,), np.int32)
    plan.launch(check, (ceil_div(used, 256),), (256,), (amax, np.int64(used), flag))
    return converted[0], converted[1], flag


class SplitMatrix(NamedTuple):
    """A matrix as two scaled FP16 parts, with each row's or column's amax and subnormals."""

    hi: Buffer
    lo: Buffer
    amax: Buffer
    subnormals: Buffer

    @property
    def ld(self) -> int:
        return self.hi.shape[1]


def _leading_dimension(width: int) -> int:
    """Rows are whole 16-byte chunks and, where it wastes little, whole 128-byte cache lines."""
    step = 64 if width > 512 else 8
    return ceil_div(width, step) * step


def split_inputs(plan: Plan, A: Buffer, B: Buffer) -> tuple[SplitMatrix, SplitMatrix, Buffer]:
    """A and B in FP16 parts, and the guard's findings, of which the first is its flag."""
    (M, K), N = A.shape, B.shape[1]
    rows, column_amax, columns, _ = split_programs()
    a_lines, b_lines, findings = (plan.empty((n,), np.int32) for n in (2 * M, 2 * N, FINDINGS))
    a_hi, a_lo = (plan.empty((M, _leading_dimension(K)), HALF) for _ in range(2))
    b_hi, b_lo = (plan.empty((K, _leading_dimension(N)), HALF) for _ in range(2))
    a = SplitMatrix(a_hi, a_lo, a_lines[:M], a_lines[M:])
    b = SplitMatrix(b_hi, b_lo, b_lines[:N], b_lines[N:])

    threads = 32 * min(ceil_div(K, 32 * VALUES_EACH), 32)
    args = (A, a.hi, a.lo, K, a.ld, a.amax, a.subnormals, b_lines, N, findings)
    plan.launch(rows, (M,), (threads,), args)
    blocks = ceil_div(K, 64) * ceil_div(N, 128)
    plan.launch(column_amax, (blocks,), (32, 8), (B, K, N, b.amax), overlaps=True)
    of_b, of_a = (B, b.hi, b.lo, K, N, b.ld, b.amax, b.subnormals), (A, M, a.amax, a.subnormals)
    grid = (min(M, SAMPLES) + blocks,)
    plan.launch(columns, grid, (32, 8), (*of_b, *of_a, findings), overlaps=True)
    return a, b, findings


def audit(
    plan: Plan, A: Buffer, B: Buffer, C: Buffer, a: SplitMatrix, b: SplitMatrix, findings: Buffer
) -> None:
    """Recompute the few elements of C that the split leaves in doubt, or else set the flag."""
    (M, K), N = A.shape, B.shape[1]
    lines = (a.amax, a.subnormals, b.amax, b.subnormals)
    args = (A, B, C, M, K, N, *lines, M * N // DOUBTS_ALLOWED, findings)
    grid = (ceil_div(M, 128) * ceil_div(N, 128),)
    plan.launch(split_programs()[-1], grid, (32, 8), args, overlaps=True)
