"""NumPy's and CuPy's arrays: make one of whatever people pass, and convert between types."""

import functools

import numpy as np

from ..elements import Array, is_real
from ..errors import InputError
from . import backend as backends
from . import tensors


def real_array(name: str, value: Array) -> Array:
    """A NumPy or CuPy array of real numbers, from anything that can be one."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise InputError(
            f"{name} is a masked array, and a kernel would use the values under its mask. Pass "
            f"{name}.filled(0)."
        )
    if tensors.is_tensor(value):
        value = tensors.take(name, value.detach(), is_written=False)
        if tensors.is_tensor(value):  # On a GPU
            wide = value.float() if value.itemsize == 2 else value  # CuPy may not take bfloat16.
            value = backends.current().xp.from_dlpack(wide if backends.has_gpu() else wide.cpu())
    elif not hasattr(value, "__cuda_array_interface__"):
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise InputError(f"{name} is not a matrix: {error}") from error
    elif backends.has_gpu() and not isinstance(value, backends.current().xp.ndarray):
        value = backends.current().xp.asarray(value)  # It waits for the array's own stream.
    if not is_real(value.dtype):
        raise InputError(f"{name} must hold real numbers, not {value.dtype}.")
    return value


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
