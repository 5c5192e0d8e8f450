"""cuBLAS, with its compute type set explicitly: `cupy.matmul`'s depends on CUPY_TF32."""

import numpy as np

from ..device import Device
from ..elements import FLOAT, FORMATS, Array
from ..errors import InputError, SetupError
from . import backend

LABELS = {
    "fp32": "cuBLAS SGEMM",
    "tf32": "cuBLAS TF32",
    "fp16": "cuBLAS FP16",
    "bf16": "cuBLAS BF16",
    "fp64": "cuBLAS DGEMM",
}
_DOUBLE = FORMATS["fp64"].dtype
# The types of A and B, and of C
TYPES = {name: (form.dtype, _DOUBLE if name == "fp64" else FLOAT) for name, form in FORMATS.items()}
_COMPUTE = {"tf32": "CUBLAS_COMPUTE_32F_FAST_TF32", "fp64": "CUBLAS_COMPUTE_64F"}
_SCALES = {dtype: (np.ones(1, dtype), np.zeros(1, dtype)) for dtype in (FLOAT, _DOUBLE)}


def like(precision: str, device: Device) -> str:
    """The precision to compare with. Asked for TF32 where there is none, cuBLAS runs SGEMM."""
    return "fp32" if precision == "tf32" and not device.has_tf32 else precision


def gemm(A: Array, B: Array, C: Array, precision: str = "fp32") -> None:
    """C = A · B for dense CuPy matrices.

    All are float32, except that A and B are float16 for "fp16" and bfloat16, or its bits as
    uint16, for "bf16"; and that all are float64 for "fp64".
    """
    _check(A, B, C, precision)
    import cupy

    try:
        from cupy_backends.cuda.libs import cublas

        handle = cupy.cuda.device.get_cublas_handle()
    except (ImportError, RuntimeError) as error:
        raise SetupError(f"cuBLAS does not load: {error}. Run `ladderkit doctor`.") from error

    inputs = FORMATS[precision].in_cublas
    output = FORMATS["fp64" if precision == "fp64" else "fp32"].in_cublas
    compute = getattr(cublas, _COMPUTE.get(precision, "CUBLAS_COMPUTE_32F"))
    one, zero = _SCALES[C.dtype]
    (M, K), N = A.shape, B.shape[1]
    # cuBLAS is column-major, where our C = A·B reads as Cᵀ = Bᵀ·Aᵀ.
    cublas.gemmEx(
        handle,
        cublas.CUBLAS_OP_N,
        cublas.CUBLAS_OP_N,
        N,
        M,
        K,
        one.ctypes.data,
        B.data.ptr,
        inputs,
        N,
        A.data.ptr,
        inputs,
        K,
        zero.ctypes.data,
        C.data.ptr,
        output,
        N,
        compute,
        cublas.CUBLAS_GEMM_DEFAULT,
    )


def _check(A: Array, B: Array, C: Array, precision: str) -> None:
    """cuBLAS gets bare pointers, and would multiply whatever lies there."""
    if not backend.has_gpu():
        raise SetupError("cuBLAS needs a GPU. Without one, use `A @ B`, or lk.sgemm.")
    if not isinstance(precision, str) or precision not in LABELS:
        raise InputError(f"precision must be one of {', '.join(LABELS)}, not {precision!r}.")
    (inputs, output), array = TYPES[precision], backend.current().xp.ndarray
    for name, matrix, dtype in (("A", A, inputs), ("B", B, inputs), ("C", C, output)):
        if not (isinstance(matrix, array) and matrix.ndim == 2 and matrix.flags.c_contiguous):
            raise InputError(f"{name} must be a dense, row-major CuPy matrix.")
        if matrix.dtype != dtype and (dtype, matrix.dtype) != (FORMATS["bf16"].dtype, np.uint16):
            raise InputError(f"For {precision}, {name} must be {dtype.name}, not {matrix.dtype}.")
    if A.shape[1] != B.shape[0] or C.shape != (A.shape[0], B.shape[1]):
        raise InputError(f"The shapes do not match: {A.shape} · {B.shape} into {C.shape}.")


def version() -> int:
    import cupy
    from cupy_backends.cuda.libs import cublas

    return int(cublas.getVersion(cupy.cuda.device.get_cublas_handle()))
