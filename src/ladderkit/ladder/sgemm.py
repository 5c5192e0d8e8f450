"""`sgemm`: a product in one call, for those who want C rather than a lesson."""

from typing import Any

import numpy as np

from ..dims import check_dims
from ..errors import InputError
from ..kernel import Kernel
from ..runtime import backend as backends
from ..runtime import tensors
from ..runtime.arrays import check_writable, copy_into, real_array
from .rungs import as_kernel, row_named


def sgemm(
    a: Any, b: Any, rung: str | Kernel = "auto", stream: Any = None, *, out: Any = None
) -> Any:
    """`a · b` in float32: a CuPy array if either is on the GPU, and else a NumPy one.

    Any strides and any real type will do, and so will PyTorch's tensors, which are multiplied on
    its current stream. Given `out`, an array or tensor, it writes that and returns it. To learn
    what ran, call a `Kernel` and read its `Run`.
    """
    kernel = row_named(rung).default if isinstance(rung, str) else as_kernel(rung)
    backend = backends.current()
    with backend.on(tensors.stream_for(stream, a, b, out)):
        a, b = real_array("a", a), real_array("b", b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InputError(
                "The shapes do not match: a must be (M, K) and b (K, N), not "
                f"{a.shape} and {b.shape}."
            )
        M, _, N = dims = check_dims((*a.shape, b.shape[1]))
        xp, on_host = backend.xp, isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        if not on_host and backend.name != "gpu":
            raise InputError("The simulator is in use, and it takes NumPy arrays, not GPU ones.")
        target = None if out is None else _target(xp, out, (M, N))
        c = target if isinstance(target, xp.ndarray) else xp.empty((M, N), np.float32)
        kernel._run(backend, xp.asarray(a), xp.asarray(b), c, dims)
        if target is None:
            return backend.to_host(c) if on_host else c
        if target is not c:
            copy_into(target, backend.to_host(c))
        return out


def _target(xp: Any, out: Any, shape: tuple[int, int]) -> Any:
    """The array that `out` is, or lies over."""
    array = tensors.view("out", out, written=True) if tensors.is_tensor(out) else out
    if not isinstance(array, np.ndarray | xp.ndarray) or np.ma.isMaskedArray(array):
        raise InputError(f"out must be a plain array or a tensor, not {type(out).__name__}.")
    if array.shape != shape or array.dtype.kind != "f":
        raise InputError(
            f"out must hold floats and have the shape {shape}, not {array.dtype} and {array.shape}."
        )
    check_writable(array)
    return array
