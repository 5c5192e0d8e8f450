"""Turn the arrays that people pass into the dense, aligned ones that kernels assume."""

import functools

import numpy as np

from ..elements import FLOAT, Array
from ..errors import InputError
from . import backend as backends
from . import tensors
from .backend import Backend

ALIGNMENT = 32  # The strictest that any rung needs: WMMA's.


def _refuse_masked(name: str, array: Array) -> None:
    if isinstance(array, np.ndarray) and hasattr(array, "mask"):
        raise InputError(
            f"{name} is a masked array, and a kernel would use the values under its mask. Pass "
            f"{name}.filled(0)."
        )


def real_array(name: str, value: Array) -> Array:
    """A NumPy or CuPy array of real numbers, from anything that can be one."""
    _refuse_masked(name, value)
    if tensors.is_tensor(value):
        value = tensors.view(name, value)
    elif not hasattr(value, "__cuda_array_interface__"):
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise InputError(f"{name} is not a matrix: {error}") from error
    elif backends.has_gpu():
        value = backends.current().xp.asarray(value)
    if value.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {value.dtype}.")
    return value


def as_matrix(backend: Backend, name: str, array: Array, rows: int, cols: int) -> Array:
    """A rows × cols view of `array`, which is a matrix or a flat buffer."""
    if type(array) is backend.xp.ndarray:
        if array.shape == (rows, cols) and array.dtype.kind == "f":
            return array
    elif tensors.is_tensor(array):
        array = tensors.view(name, array, written=name == "C")
        if not isinstance(array, backend.xp.ndarray):
            place, cure = ("CPU", "cuda") if backend.name == "gpu" else ("GPU", "cpu")
            raise InputError(f"{name} is a tensor on the {place}. Pass {name}.{cure}().")
    if not isinstance(array, backend.xp.ndarray):
        raise InputError(
            f"{name} must be a {backend.xp.__name__} array (use lk.xp.asarray, or lk.sgemm), "
            f"not {type(array).__module__}.{type(array).__name__}."
        )
    _refuse_masked(name, array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.shape == (rows, cols):
        return array
    if array.size < rows * cols:
        raise InputError(
            f"{name} is too small: it has {array.size:,} elements, and {rows} × {cols} needs "
            f"{rows * cols:,}."
        )
    if array.ndim == 1:
        return array[: rows * cols].reshape(rows, cols)
    if array.ndim == 2 and array.shape[1] == cols:
        return array[:rows]
    raise InputError(f"{name} has shape {array.shape}, but M, K, N say ({rows}, {cols}).")


def check_writable(matrix: Array) -> None:
    if isinstance(matrix, np.ndarray) and not matrix.flags.writeable:
        raise InputError("The array for the result is read-only.")
    if 0 in matrix.strides and matrix.size and matrix.shape[matrix.strides.index(0)] > 1:
        raise InputError("The array for the result is broadcast: its elements share their memory.")


def is_dense(backend: Backend, matrix: Array, dtype: np.dtype) -> bool:
    """Whether a plan can take the matrix's pointer as it is. Only floats may lie by columns."""
    is_whole = matrix.flags.c_contiguous or (matrix.flags.f_contiguous and dtype == FLOAT)
    return bool(matrix.dtype == dtype and is_whole and backend.address(matrix) % ALIGNMENT == 0)


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, rounding as IEEE 754 says on either backend."""
    if isinstance(target, np.ndarray):
        with np.errstate(over="ignore"):  # Too large for the type becomes infinity.
            target[...] = source
    elif {target.dtype.char, source.dtype.char} == {"f", "d"}:
        _exact_conversion(target.dtype.char == "f")(source, target)
    else:
        target[...] = source


@functools.cache
def _exact_conversion(narrowing: bool) -> Array:
    """CuPy's own conversions between float32 and float64 flush denormals to zero."""
    import cupy

    if narrowing:
        code = 'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))'
        return cupy.ElementwiseKernel("float64 x", "float32 y", code, "narrow")
    code = 'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))'
    return cupy.ElementwiseKernel("float32 x", "float64 y", code, "widen")


def overlap(first: Array, second: Array) -> bool:
    """Whether two dense arrays share memory."""
    if isinstance(first, np.ndarray):
        return bool(np.may_share_memory(first, second))
    return bool(-first.nbytes < first.data.ptr - second.data.ptr < second.nbytes)
