"""One call of a plain product: bring the matrices into shape, launch, and say what ran."""

import functools
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from ..dims import Dims
from ..runtime.arrays import ALIGNMENT, copy_into, dense, is_dense, overlap, transpose
from ..runtime.backend import Backend, Launcher
from ..runtime.gpu import Gpu
from ..runtime.prepared import Prepared, Script
from .plan import Outcome, Run

MOST_PREPARED = 512  # Each is a few KiB of Python objects, and no GPU memory.
_ALL_BY_ROWS = (True, True, True)
_FLOAT = np.dtype(np.float32)


class Multiplier(Hashable, Protocol):
    """The part of a `Kernel` that a call needs."""

    block: tuple[int, int]
    tile: tuple[int, int]
    shared: int

    def _input_dtype(self, A: Any, B: Any) -> Any: ...
    def _launch_all(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome: ...


def call(kernel: Multiplier, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> Run:
    """C = A · B, for non-empty matrices of any strides and real type."""
    dtype = kernel._input_dtype(A, B)
    by_rows = _orders(A, B, C, dtype) if isinstance(backend, Gpu) else None
    out = C
    if not by_rows:
        A, B, by_rows = dense(backend, A, dtype), dense(backend, B, dtype), _ALL_BY_ROWS
        if not is_dense(backend, C, _FLOAT) or overlap(A, C) or overlap(B, C):
            out = backend.xp.zeros(C.shape, _FLOAT)
    if isinstance(backend, Gpu):
        # A reader may assign to a kernel's launch shape, so that is part of the key.
        setting = (backend.xp.cuda.runtime.getDevice(), kernel.block, kernel.tile, kernel.shared)
        prepared, outcome = prepare(kernel, backend, dims, A.dtype, by_rows, setting)
        read = prepared.run(A.data.ptr, B.data.ptr, out.data.ptr)
        run = Run(lambda: outcome.given(read()))
    else:
        outcome = kernel._launch_all(backend, A, B, out, dims)
        run = Run(lambda: outcome.given(outcome.flags))
    if out is not C:
        copy_into(C, out)
    return run


def _orders(A: Any, B: Any, C: Any, dtype: np.dtype[Any]) -> tuple[bool, ...] | None:
    """Whether each CuPy matrix lies by rows, if a prepared launch can take them as they are."""
    a, b, c = A.data.ptr, B.data.ptr, C.data.ptr
    if not (A.dtype is B.dtype is dtype and C.dtype is _FLOAT) or (a | b | c) % ALIGNMENT:
        return None
    if -A.nbytes < a - c < C.nbytes or -B.nbytes < b - c < C.nbytes:
        return None
    by_rows = A.flags.c_contiguous, B.flags.c_contiguous, C.flags.c_contiguous
    if by_rows == _ALL_BY_ROWS:
        return by_rows
    are_dense = all(each.flags.c_contiguous or each.flags.f_contiguous for each in (A, B, C))
    return by_rows if are_dense and dtype is _FLOAT else None


@functools.lru_cache(maxsize=MOST_PREPARED)
def prepare(
    kernel: Multiplier,
    gpu: Gpu,
    dims: Dims,
    dtype: np.dtype[Any],
    by_rows: tuple[bool, ...],
    setting: tuple[Any, ...],
) -> tuple[Prepared, Outcome]:
    (M, K, N), script = dims, Script(gpu.device)
    forms = zip([(M, K), (K, N), (M, N)], [dtype, dtype, _FLOAT], by_rows, strict=True)
    A, B, C = (script.empty(shape[:: 1 if rows else -1], each) for shape, each, rows in forms)
    # What lies by columns goes through a row-major copy.
    a = A if by_rows[0] else transpose(script, A, script.empty((M, K), dtype))
    b = B if by_rows[1] else transpose(script, B, script.empty((K, N), dtype))
    c = C if by_rows[2] else script.zeros((M, N), _FLOAT)
    outcome = kernel._launch_all(script, a, b, c, dims)
    if c is not C:
        transpose(script, c, C)
    return Prepared(gpu, script, len(by_rows), outcome.flags), outcome
