"""One call of a plain product: bring the matrices into shape, launch, and say what ran."""

import functools
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from ..dims import Dims
from ..runtime.arrays import copy_into, dense, is_dense, overlap
from ..runtime.backend import Backend, Launcher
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
    A, B = dense(backend, A, dtype), dense(backend, B, dtype)
    direct = is_dense(backend, C, _FLOAT) and not (overlap(A, C) or overlap(B, C))
    out = C if direct else backend.xp.zeros(C.shape, _FLOAT)
    if backend.name == "gpu":
        # A reader may assign to a kernel's launch shape, so that is part of the key.
        gpu: Any = backend
        setting = (gpu.xp.cuda.runtime.getDevice(), kernel.block, kernel.tile, kernel.shared)
        prepared, outcome = prepare(kernel, gpu, dims, A.dtype, setting)
        read = prepared.run(A.data.ptr, B.data.ptr, out.data.ptr)
        run = Run(lambda: outcome.given(read()))
    else:
        outcome = kernel._launch_all(backend, A, B, out, dims)
        run = Run(lambda: outcome.given(outcome.flags))
    if not direct:
        copy_into(C, out)
    return run


@functools.lru_cache(maxsize=MOST_PREPARED)
def prepare(
    kernel: Multiplier, gpu: Any, dims: Dims, dtype: np.dtype[Any], setting: tuple[Any, ...]
) -> tuple[Prepared, Outcome]:
    (M, K, N), script = dims, Script(gpu.device)
    matrices = (
        script.empty((M, K), dtype),
        script.empty((K, N), dtype),
        script.empty((M, N), _FLOAT),
    )
    outcome = kernel._launch_all(script, *matrices, dims)
    return Prepared(gpu, script, len(matrices), outcome.flags), outcome
