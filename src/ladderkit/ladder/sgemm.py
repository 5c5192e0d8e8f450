"""`sgemm` on arrays: a product in one call, for those who want C rather than a lesson."""

import copy
import functools
from collections.abc import Hashable

import numpy as np

from ..dims import Dims, check_dims
from ..elements import FLOAT, Array, is_float
from ..errors import InputError
from ..kernel import Kernel
from ..kernel.call import recall
from ..kernel.calling import key_of, multiply, repeat
from ..runtime import backend as backends
from ..runtime import tensors
from ..runtime.owners import Owner, owner_of
from .names import as_kernel, rung_named


def product(a: Array, b: Array, rung: str | Kernel, stream: object, out: Array) -> Array:
    """See `lk.sgemm`. It records nothing for PyTorch."""
    kernel = rung_named(rung).default if isinstance(rung, str) else as_kernel(rung)
    owner = owner_of(backends.current(), a, b, out)
    if out is None:
        key = _key(owner, a, b, rung)
    else:
        key = key_of(kernel, owner, (), (a, b, out))
        if repeat(key, owner, (a, b, out), stream, keeps_outcome=False):
            return out
    with owner.on(stream, a, b, out):
        a, b = owner.take("a", a), owner.take("b", b)
        dims = dims_of(a.shape, b.shape)
        shape = dims[::2]
        if out is None:
            on_host = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
            c = out = np.empty(shape, FLOAT) if on_host else owner.empty(shape, FLOAT)
            key = key if owner.layout(a).dtype == FLOAT else None  # `directly` gives a's type.
        else:
            c = _target(owner, out, shape)
        multiply(kernel, owner, a, b, c, dims, key, keeps_outcome=False)
    return out


def _key(owner: Owner, a: Array, b: Array, rung: str | Kernel) -> Hashable:
    """A rung's shared kernel never changes, so its name says all."""
    if type(rung) is str:
        forms = owner.forms((a, b))
        return forms and (rung, forms, owner.device())
    return key_of(rung, owner, (), (a, b)) if isinstance(rung, Kernel) else None


def remember_folded(owner: Owner, a: Array, rows: Array, b: Array, rung: str | Kernel) -> None:
    """Let `directly` take a dense `a` with leading dimensions, as it takes that as `rows`."""
    if call := recall(_key(owner, rows, b, rung)):
        folded = copy.copy(call)
        folded.result_shape = (*a.shape[:-1], b.shape[1])
        folded.remember(_key(owner, a, b, rung))


def directly(owner: Owner, a: Array, b: Array, rung: str | Kernel) -> Array | None:
    """A product like an earlier one, on the current stream, in the least Python. Else None."""
    if not (call := recall(_key(owner, a, b, rung))):
        return None
    try:
        c, address = owner.empty_like(a, call.result_shape)
    except MemoryError:  # `product` names the cause.
        return None
    at = (*owner.addresses((a, b)), address)
    return c if call.launch(owner, at, call.numbers, False) else None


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
