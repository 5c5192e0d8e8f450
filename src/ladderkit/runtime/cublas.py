"""cuBLAS, with its compute type set explicitly: `cupy.matmul`'s depends on CUPY_TF32."""

from typing import Any

import numpy as np

from ..compiler.signature import BFLOAT16
from ..device import Device
from ..errors import InputError, SetupError
from . import backend

LABELS = {
    "fp32": "cuBLAS SGEMM", "tf32": "cuBLAS TF32", "fp16": "cuBLAS FP16", "bf16": "cuBLAS BF16",
    "fp64": "cuBLAS DGEMM",
}  # fmt: skip
# The types of A and B, and of C
_HALF, _FLOAT, _DOUBLE = (np.dtype(name) for name in ("f2", "f4", "f8"))
TYPES = {
    "fp32": (_FLOAT, _FLOAT), "tf32": (_FLOAT, _FLOAT), "fp16": (_HALF, _FLOAT),
    "bf16": (BFLOAT16, _FLOAT), "fp64": (_DOUBLE, _DOUBLE),
}  # fmt: skip
# Looked up, not worked out in each call: a Python loop of small products would time that too.
_CUDA_TYPES = {_FLOAT: 0, _DOUBLE: 1, _HALF: 2, BFLOAT16: 14}  # cudaDataType
_COMPUTE = {"tf32": "CUBLAS_COMPUTE_32F_FAST_TF32", "fp64": "CUBLAS_COMPUTE_64F"}
_SCALES = {each: (np.ones(1, each), np.zeros(1, each)) for each in (_FLOAT, _DOUBLE)}


def like(precision: str, device: Device) -> str:
    """The precision to compare with. Asked for TF32 where there is none, cuBLAS runs SGEMM."""
    return "fp32" if precision == "tf32" and not device.has_tf32 else precision


def gemm(A: Any, B: Any, C: Any, precision: str = "fp32") -> None:
    """C = A · B for dense CuPy matrices.

    All are float32, except that A and B are float16 for "fp16" and the uint16 bits of bfloat16
    for "bf16", and that all are float64 for "fp64".
    """
    _check(A, B, C, precision)
    import cupy

    try:
        from cupy_backends.cuda.libs import cublas

        handle = cupy.cuda.device.get_cublas_handle()
    except (ImportError, RuntimeError) as error:
        raise SetupError(f"cuBLAS does not load: {error}. Run `ladderkit doctor`.") from error

    inputs, output = _CUDA_TYPES[A.dtype], _CUDA_TYPES[C.dtype]
    compute = getattr(cublas, _COMPUTE.get(precision, "CUBLAS_COMPUTE_32F"))
    one, zero = _SCALES[C.dtype]
    (M, K), N = A.shape, B.shape[1]
    # cuBLAS is column-major, where our C = A·B reads as Cᵀ = Bᵀ·Aᵀ.
    cublas.gemmEx(
        handle, cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_N, N, M, K,
        one.ctypes.data, B.data.ptr, inputs, N, A.data.ptr, inputs, K,
        zero.ctypes.data, C.data.ptr, output, N,
        compute, cublas.CUBLAS_GEMM_DEFAULT,
    )  # fmt: skip


def _check(A: Any, B: Any, C: Any, precision: str) -> None:
    """cuBLAS gets bare pointers, and would multiply whatever lies there."""
    if not backend.has_gpu():
        raise SetupError("cuBLAS needs a GPU. Without one, use `A @ B`, or lk.sgemm.")
    if not isinstance(precision, str) or precision not in LABELS:
        raise InputError(f"precision must be one of {', '.join(LABELS)}, not {precision!r}.")
    (inputs, output), array = TYPES[precision], backend.current().xp.ndarray
    for name, each, dtype in (("A", A, inputs), ("B", B, inputs), ("C", C, output)):
        if not (isinstance(each, array) and each.ndim == 2 and each.flags.c_contiguous):
            raise InputError(f"{name} must be a dense, row-major CuPy matrix.")
        if each.dtype != dtype:
            raise InputError(f"For {precision}, {name} must be {dtype.name}, not {each.dtype}.")
    if A.shape[1] != B.shape[0] or C.shape != (A.shape[0], B.shape[1]):
        raise InputError(f"The shapes do not match: {A.shape} · {B.shape} into {C.shape}.")


def version() -> int:
    import cupy
    from cupy_backends.cuda.libs import cublas

    return int(cublas.getVersion(cupy.cuda.device.get_cublas_handle()))
