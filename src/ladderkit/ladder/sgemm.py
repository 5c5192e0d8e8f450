"""`sgemm` on arrays: a product in one call, for those who want C rather than a lesson."""

import functools
import math

import numpy as np

from ..dims import Dims, check_dims
from ..elements import FLOAT, Array, is_float
from ..errors import InputError
from ..kernel import Kernel
from ..kernel.calling import MOST_PREPARED, multiply, prepare_product
from ..runtime import backend as backends
from ..runtime import tensors
from ..runtime.layout import ALIGNMENT, Layout, dense_layout
from ..runtime.owners import Owner, owner_of
from ..runtime.prepared import Prepared
from .names import as_kernel, rung_named


def product(a: Array, b: Array, rung: str | Kernel, stream: object, out: Array) -> Array:
    """See `lk.sgemm`. It records nothing for PyTorch."""
    kernel = rung_named(rung).default if isinstance(rung, str) else as_kernel(rung)
    owner = owner_of(backends.current(), a, b, out)
    with owner.on(stream, a, b, out):
        a, b = owner.take("a", a), owner.take("b", b)
        dims = dims_of(a.shape, b.shape)
        shape = dims[::2]
        if out is None:
            on_host = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
            c = out = np.empty(shape, FLOAT) if on_host else owner.empty(shape, FLOAT)
        else:
            c = _target(owner, out, shape)
        multiply(kernel, owner, a, b, c, dims, keeps_outcome=False)
    return out


@functools.lru_cache(maxsize=1024)
def dims_of(a: tuple[int, ...], b: tuple[int, ...]) -> Dims:
    for name, shape in (("a", a), ("b", b)):
        if len(shape) > 2:
            raise InputError(
                f"{name} has a batch dimension, so the shapes do not match: {tuple(a)} and "
                f"{tuple(b)}. Only a tensor on the left may have one."
            )
    if len(a) != 2 or len(b) != 2 or a[1] != b[0]:
        raise InputError(
            f"The shapes do not match: a must be (M, K) and b (K, N), not {tuple(a)} and "
            f"{tuple(b)}."
        )
    return check_dims((*a, b[1]))


def _target(owner: Owner, out: Array, shape: tuple[int, int]) -> Array:
    is_array = isinstance(out, np.ndarray | owner.xp.ndarray) and not np.ma.isMaskedArray(out)
    if not (is_array or tensors.is_tensor(out)):
        raise InputError(f"out must be a plain array or a tensor, not {type(out).__name__}.")
    array = owner.take("out", out, is_written=True)
    layout = owner.layout(array)
    if layout.shape != shape or not is_float(layout.dtype):
        raise InputError(
            f"out must hold floats and have the shape {shape}, not {layout.dtype} and "
            f"{layout.shape}."
        )
    return array


def directly(owner: Owner, a: Array, b: Array, rung: str) -> Array | None:
    """The product of two dense arrays on the GPU, in the least Python. None for any others."""
    found = _prepared(rung, owner, owner.layout(a), owner.layout(b), owner.device())
    at_a, at_b = owner.address(a), owner.address(b)
    if found is None or (at_a | at_b) % ALIGNMENT:
        return None
    prepared, shape = found
    try:
        c = owner.empty(shape, FLOAT)
        prepared.run(owner, (at_a, at_b, owner.address(c)), {}, keeps_outcome=False)
    except MemoryError:  # `product` names the cause.
        return None
    return c


@functools.lru_cache(maxsize=MOST_PREPARED)
def _prepared(
    rung: str, owner: Owner, a: Layout, b: Layout, device: int
) -> tuple[Prepared, tuple[int, ...]] | None:
    """The launches and the result's shape, where no array needs a copy or a refusal."""
    shape = (*a.shape[:-1], *b.shape[1:])
    if owner.folds and a.by_rows and a.shape:
        a = dense_layout((math.prod(a.shape[:-1]), a.shape[-1]), a.dtype, a.device)
    are_matrices = len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]
    if not (are_matrices and a.dtype == b.dtype == FLOAT and a.device == b.device == device):
        return None
    dims = dims_of(a.shape, b.shape)
    if 0 in dims:
        return None
    layouts = a, b, dense_layout(dims[::2], FLOAT, device)
    call = prepare_product(rung_named(rung).default, owner, dims, layouts)
    return None if call.copies or not call.prepared else (call.prepared, shape)
