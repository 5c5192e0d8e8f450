"""One call of a plain product: bring the matrices into shape, and run its plan."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from ..compiler.source import support
from ..dims import Dims, ceil_div
from ..elements import FLOAT, Array
from ..plan import Buffer, Plan, Run
from ..runtime.arrays import ALIGNMENT, copy_into, is_dense, overlap
from ..runtime.backend import Backend
from ..runtime.gpu import Gpu
from ..runtime.prepared import Prepared

if TYPE_CHECKING:
    from ..device import Device
    from .kernel import Kernel

MOST_PREPARED = 512  # Each is a few KiB of Python objects, and no GPU memory.
ALL_BY_ROWS = (True, True, True)


def call(kernel: "Kernel", backend: Backend, A: Array, B: Array, C: Array, dims: Dims) -> Run:
    """C = A · B, for non-empty matrices of any strides and real type."""
    dtype, out = kernel.input_dtype(A, B), C
    if isinstance(backend, Gpu) and _are_ready(A, B, C, dtype):
        by_rows = ALL_BY_ROWS
    else:
        A, B = _dense(backend, A, dtype), _dense(backend, B, dtype)
        if not is_dense(backend, C, FLOAT) or overlap(A, C) or overlap(B, C):
            out = backend.xp.zeros(C.shape, FLOAT)
        by_rows = A.flags.c_contiguous, B.flags.c_contiguous, out.flags.c_contiguous
    if isinstance(backend, Gpu):
        # A reader may assign to a kernel's launch shape, so that is part of the key.
        setting = (backend.xp.cuda.runtime.getDevice(), kernel.block, kernel.tile, kernel.shared)
        prepared = prepare(kernel, backend, dims, dtype, by_rows, setting)
        run = prepared.run(A.data.ptr, B.data.ptr, out.data.ptr)
    else:
        plan = plan_call(kernel, backend.device, dims, dtype, by_rows)
        run = backend.run(plan, {"A": A, "B": B, "C": out}, {})
    if out is not C:
        copy_into(C, out)
    return run


def _are_ready(A: Array, B: Array, C: Array, dtype: np.dtype) -> bool:
    """The usual case, in as little Python as can tell it: apart, aligned and row-major."""
    a, b, c = A.data.ptr, B.data.ptr, C.data.ptr
    if not (A.dtype is B.dtype is dtype and C.dtype is FLOAT) or (a | b | c) % ALIGNMENT:
        return False
    if -A.nbytes < a - c < C.nbytes or -B.nbytes < b - c < C.nbytes:
        return False
    return bool(A.flags.c_contiguous and B.flags.c_contiguous and C.flags.c_contiguous)


def _dense(backend: Backend, matrix: Array, dtype: np.dtype) -> Array:
    if is_dense(backend, matrix, dtype):
        return matrix
    converted = backend.xp.empty(matrix.shape, dtype)
    copy_into(converted, matrix)
    return converted


@functools.lru_cache(maxsize=MOST_PREPARED)
def prepare(
    kernel: "Kernel",
    gpu: Gpu,
    dims: Dims,
    dtype: np.dtype,
    by_rows: tuple[bool, ...],
    setting: tuple[object, ...],
) -> Prepared:
    plan = plan_call(kernel, gpu.device, dims, dtype, by_rows)
    return Prepared(gpu, plan, dict.fromkeys("ABC"), {})


def plan_call(
    kernel: "Kernel", device: "Device", dims: Dims, dtype: np.dtype, by_rows: tuple[bool, ...]
) -> Plan:
    """A matrix that lies by columns goes through a row-major copy."""
    (M, K, N), plan = dims, Plan(kernel, device)
    A, B, C = Buffer("A", (M, K), dtype), Buffer("B", (K, N), dtype), Buffer("C", (M, N), FLOAT)
    if not by_rows[0]:
        A = _transpose(plan, Buffer("A", (K, M)), plan.empty((M, K), dtype))
    if not by_rows[1]:
        B = _transpose(plan, Buffer("B", (N, K)), plan.empty((K, N), dtype))
    if not by_rows[2]:
        C = plan.zeros((M, N), FLOAT)
    kernel.add_launches(plan, A, B, C)
    if not by_rows[2]:
        _transpose(plan, C, Buffer("C", (N, M)))
    return plan


def _transpose(plan: Plan, source: Buffer, target: Buffer) -> Buffer:
    """For dense floats. CuPy's own copy would read one sector for each float."""
    rows, cols = source.shape
    grid = (ceil_div(rows, 64) * ceil_div(cols, 64),)
    plan.launch(support("transpose.cu", "transpose"), grid, (32, 8), (source, target, rows, cols))
    return target
