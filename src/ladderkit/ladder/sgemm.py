"""`sgemm`: a product in one call, for those who want C rather than a lesson."""

import functools
from types import ModuleType

import numpy as np

from ..dims import Dims, check_dims
from ..elements import FLOAT, Array
from ..errors import InputError
from ..kernel import Kernel
from ..runtime import backend as backends
from ..runtime import tensors
from ..runtime.arrays import check_writable, copy_into, real_array
from .names import as_kernel, rung_named


def sgemm(
    a: Array, b: Array, rung: str | Kernel = "auto", stream: object = None, *, out: Array = None
) -> Array:
    """`a · b` in float32: a CuPy array if either is on the GPU, and else a NumPy one.

    Array strides and any real type will do, and so will PyTorch's tensors, which are multiplied on
    its current stream. Given `out`, an array or tensor, it writes that and returns it. To learn
    what ran, call a `Kernel` and read its `Run`.
    """
    kernel = rung_named(rung).default if isinstance(rung, str) else as_kernel(rung)
    backend = backends.current()
    xp = backend.xp
    with backend.on(tensors.stream_for(stream, a, b, out)):
        on_host = False
        if type(a) is type(b) is xp.ndarray and a.dtype is b.dtype is FLOAT:
            dims = _dims_of(a.shape, b.shape)
        else:
            a, b = real_array("a", a), real_array("b", b)
            dims = _dims_of(a.shape, b.shape)
            on_host = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
            if not on_host and backend.name != "gpu":
                raise InputError("The simulator is in use. It takes NumPy arrays, not GPU ones.")
            a, b = xp.asarray(a), xp.asarray(b)
        target = None if out is None else _target(xp, out, dims[::2])
        c = target if isinstance(target, xp.ndarray) else xp.ndarray(dims[::2], FLOAT)
        kernel.multiply(backend, a, b, c, dims)
        if target is None:
            return backend.to_host(c) if on_host else c
        if target is not c:
            copy_into(target, backend.to_host(c))
        return out


@functools.lru_cache(maxsize=1024)
def _dims_of(a: tuple[int, ...], b: tuple[int, ...]) -> Dims:
    if len(a) != 2 or len(b) != 2 or a[1] != b[0]:
        raise InputError(
            f"The shapes do not match: a must be (M, K) and b (K, N), not {a} and {b}."
        )
    return check_dims((*a, b[1]))


def _target(xp: ModuleType, out: Array, shape: tuple[int, int]) -> Array:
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
