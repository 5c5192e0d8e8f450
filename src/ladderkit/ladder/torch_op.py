"""`sgemm` on tensors. It launches directly, unless gradients or tracing need its operator.

This is imported only once a tensor has been passed.
"""

import math
from typing import Any

import torch

from ..errors import InputError
from ..kernel import Kernel
from ..runtime import backend as backends
from ..runtime import tensors
from ..runtime.owners import owner_for, owner_of
from .names import as_kernel
from .sgemm import directly, product, remember_folded

_PLAIN = (torch.Tensor, torch.nn.Parameter)  # A subclass may have no memory of its own.


def sgemm(a: Any, b: Any, rung: str | Kernel, stream: object, out: Any) -> Any:
    """At least one of `a`, `b` and `out` is a tensor."""
    if torch.compiler.is_compiling():
        if stream is not None:
            raise InputError("Under torch.compile, lk.sgemm takes no stream=.")
        return _recorded(a, b, rung, out)
    if stream is out is None:
        c = directly(owner_for(backends.current(), True), a, b, rung)
        if c is not None:
            return c
    for name, value in (("a", a), ("b", b), ("out", out)):
        if isinstance(value, torch.Tensor):
            tensors.check_kind(name, value)
    if not (tensors.is_traced(torch) or _needs_operator(a) or _needs_operator(b)):
        return _folded(a, b, rung, stream, out)
    with owner_of(backends.current(), a, b).on(stream, a, b, out):
        return _recorded(a, b, rung, out)


def _needs_operator(value: Any) -> bool:
    if type(value) in _PLAIN:
        return bool(value.requires_grad and torch.is_grad_enabled())
    return isinstance(value, torch.Tensor)


def _folded(a: Any, b: Any, rung: str | Kernel, stream: object, out: Any) -> Any:
    """With no operator. The leading dimensions of a tensor `a` count as rows."""
    if not isinstance(a, torch.Tensor) or a.ndim == 2:
        c = product(a, b, rung, stream, out)
        return c if out is not None or isinstance(c, torch.Tensor) else torch.from_dlpack(c)
    owner = owner_of(backends.current(), a, b, out)
    with owner.on(stream, a, b, out):
        c = sgemm(rows := _as_rows(a, b), b, rung, None, None)
        if a.is_contiguous():
            remember_folded(owner, a, rows, b, rung)
        return _deliver(c.view(*a.shape[:-1], c.shape[1]), out)


def _as_rows(a: torch.Tensor, b: Any) -> torch.Tensor:
    if a.ndim == 0 or (isinstance(b, torch.Tensor) and (b.ndim != 2 or a.shape[-1] != b.shape[0])):
        raise InputError(
            f"The shapes do not match: a must be (..., K) and b (K, N), not {tuple(a.shape)} and "
            f"{tuple(getattr(b, 'shape', ()))}."
        )
    return a.reshape(math.prod(a.shape[:-1]), a.shape[-1])


def _deliver(c: torch.Tensor, out: Any) -> torch.Tensor:
    if out is None:
        return c
    if not isinstance(out, torch.Tensor):
        raise InputError(f"out must be a tensor here, not {type(out).__name__}.")
    if out.shape != c.shape or not out.is_floating_point():
        raise InputError(
            f"out must hold floats and have the shape {tuple(c.shape)}, not {out.dtype} and "
            f"{tuple(out.shape)}."
        )
    if any(step == 0 and length > 1 for step, length in zip(out.stride(), out.shape, strict=True)):
        raise InputError("out is broadcast: its elements share their memory.")
    _refuse_gradients("out", out)
    return out.copy_(c)


def _refuse_gradients(name: str, tensor: torch.Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(f"{name} needs gradients, and a call with out= has no backward pass.")


def _recorded(a: Any, b: Any, rung: str | Kernel, out: Any) -> torch.Tensor:
    """Through the operator, which autograd and PyTorch's tracers see."""
    for name, value in (("a", a), ("b", b)):
        if not isinstance(value, torch.Tensor):
            raise InputError(
                f"{name} must be a tensor too, where PyTorch records the call, not "
                f"{type(value).__name__}."
            )
        if out is not None:
            _refuse_gradients(name, value)
    if a.is_cuda != b.is_cuda:
        a, b = a.cuda(), b.cuda()
    handle = rung if isinstance(rung, str) else as_kernel(rung).handle
    c = operator(_as_rows(a, b), b, handle)
    return _deliver(c if a.ndim == 2 else c.view(*a.shape[:-1], b.shape[1]), out)


@torch.library.custom_op("ladderkit::sgemm", mutates_args=())
def operator(a: torch.Tensor, b: torch.Tensor, kernel: str) -> torch.Tensor:
    """`kernel` is a rung's name, or a `Kernel.handle`."""
    rung = Kernel.by_handle.get(kernel, kernel)
    c = directly(owner_for(backends.current(), True), a, b, rung)
    return _folded(a, b, rung, None, None) if c is None else c


@operator.register_fake
def _result(a: torch.Tensor, b: torch.Tensor, kernel: str) -> torch.Tensor:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[torch.Tensor, torch.Tensor, str], output: torch.Tensor) -> None:
    a, b, ctx.handle = inputs
    ctx.kernel = Kernel.by_handle.get(ctx.handle)  # It must last until the backward pass.
    needs_a, needs_b = ctx.needs_input_grad[:2]
    ctx.save_for_backward(a if needs_b else None, b if needs_a else None)


def _backward(ctx: Any, dc: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    a, b = ctx.saved_tensors
    da = None if b is None else operator(dc, b.T, ctx.handle)
    db = None if a is None else operator(a.T, dc, ctx.handle)
    return da, db, None


operator.register_autograd(_backward, setup_context=_save)
