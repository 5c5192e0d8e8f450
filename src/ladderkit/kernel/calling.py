"""One call of a plain product: bring the matrices into shape, launch, and say what ran."""

import functools
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from ..dims import Dims
from ..runtime.arrays import ALIGNMENT, copy_into, dense, is_dense, overlap
from ..runtime.backend import Backend, Launcher
from ..runtime.gpu import Gpu
from ..runtime.prepared import Prepared, Script
from .plan import Outcome, Run

MOST_PREPARED = 512  # Each is a few KiB of Python objects, and no GPU memory.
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
    direct = isinstance(backend, Gpu) and _are_ready(A, B, C, dtype)
    if not direct:
        A, B = dense(backend, A, dtype), dense(backend, B, dtype)
        direct = is_dense(backend, C, _FLOAT) and not (overlap(A, C) or overlap(B, C))
    out = C if direct else backend.xp.zeros(C.shape, _FLOAT)
    if isinstance(backend, Gpu):
        # A reader may assign to a kernel's launch shape, so that is part of the key.
        setting = (backend.xp.cuda.runtime.getDevice(), kernel.block, kernel.tile, kernel.shared)
        prepared, outcome = prepare(kernel, backend, dims, A.dtype, setting)
        read = prepared.run(A.data.ptr, B.data.ptr, out.data.ptr)
        run = Run(lambda: outcome.given(read()))
    else:
        outcome = kernel._launch_all(backend, A, B, out, dims)
        run = Run(lambda: outcome.given(outcome.flags))
    if not direct:
        copy_into(C, out)
    return run


def _are_ready(A: Any, B: Any, C: Any, dtype: np.dtype[Any]) -> bool:
    """The usual case on a GPU, told in a third of the time: dense, aligned and apart."""
    a, b, c = A.data.ptr, B.data.ptr, C.data.ptr
    return bool(
        A.dtype is B.dtype is dtype
        and C.dtype is _FLOAT
        and A.flags.c_contiguous
        and B.flags.c_contiguous
        and C.flags.c_contiguous
        and not (a | b | c) % ALIGNMENT
        and not (-A.nbytes < a - c < C.nbytes or -B.nbytes < b - c < C.nbytes)
    )


@functools.lru_cache(maxsize=MOST_PREPARED)
def prepare(
    kernel: Multiplier, gpu: Gpu, dims: Dims, dtype: np.dtype[Any], setting: tuple[Any, ...]
) -> tuple[Prepared, Outcome]:
    (M, K, N), script = dims, Script(gpu.device)
    matrices = (
        script.empty((M, K), dtype),
        script.empty((K, N), dtype),
        script.empty((M, N), _FLOAT),
    )
    outcome = kernel._launch_all(script, *matrices, dims)
    return Prepared(gpu, script, len(matrices), outcome.flags), outcome
