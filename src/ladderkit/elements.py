"""The types of number that a kernel's arrays may hold. Arrays may be NumPy's or CuPy's."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

Array = Any  # NumPy's or CuPy's. The two have no type in common, and CuPy may be absent.

FLOAT, HALF, BFLOAT16 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
E4M3, E5M2 = FP8 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)


class Format(NamedTuple):
    """A floating-point format, and what each of NVIDIA's interfaces calls it."""

    dtype: np.dtype
    unit: float  # The largest relative error of one rounding
    in_cuda: str  # The C++ types whose elements it is
    in_cublas: int  # cudaDataType


FORMATS = {
    "fp64": Format(np.dtype(np.float64), 2.0**-53, "double", 1),
    "fp32": Format(FLOAT, 2.0**-24, "float", 0),
    "tf32": Format(FLOAT, 2.0**-10, "", 0),  # Tensor Cores truncate a float that is not rounded.
    "fp16": Format(HALF, 2.0**-11, "__half __half2", 2),
    "bf16": Format(BFLOAT16, 2.0**-8, "__nv_bfloat16 __nv_bfloat162", 14),
    "e4m3": Format(E4M3, 2.0**-4, "__nv_fp8_e4m3 __nv_fp8x2_e4m3 __nv_fp8x4_e4m3", 28),
    "e5m2": Format(E5M2, 2.0**-3, "__nv_fp8_e5m2 __nv_fp8x2_e5m2 __nv_fp8x4_e5m2", 29),
}
UNITS = {name: form.unit for name, form in FORMATS.items()}


def precision_of(dtype: np.dtype) -> str:
    """A key of FORMATS, or "integer"."""
    return next((name for name, form in FORMATS.items() if form.dtype == dtype), "integer")


def is_float(dtype: np.dtype) -> bool:
    """NumPy does not count ml_dtypes' types among its floats."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "fbiu" or is_float(dtype)


def largest(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def underflow(dtype: np.dtype) -> float:
    """The error of a result too small for the type. Fast math flushes a float's denormals."""
    limits = ml_dtypes.finfo(dtype)
    return float(limits.smallest_subnormal if dtype in (HALF, *FP8) else limits.smallest_normal)


def encode(values: Array, dtype: np.dtype) -> Array:
    """Real numbers, rounded to the type. FP8 saturates, as CUDA's conversions do."""
    if dtype in FP8 and values.dtype != dtype:
        values = np.clip(values.astype(np.float64), -largest(dtype), largest(dtype))
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def decode(stored: Array) -> Array:
    """The same numbers, in a type that all arithmetic takes."""
    return stored.astype(FLOAT) if stored.dtype in (BFLOAT16, *FP8) else stored


def blank(dtype: np.dtype) -> np.generic:
    """What memory holds until the kernel writes it: NaN, or an unlikely integer."""
    is_integer = precision_of(dtype) == "integer"
    return dtype.type(np.iinfo(dtype).max // 7 * 5 if is_integer else np.nan)


def fill(array: Array, value: np.generic) -> None:
    """By its bits, so that it works for every type in CuPy, with no copy from the host."""
    bits = f"u{array.itemsize}"
    array.view(bits)[...] = np.array(value, array.dtype).view(bits)[()]
