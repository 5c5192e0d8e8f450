"""PyTorch's tensors, as NumPy or CuPy arrays over the same memory.

PyTorch is never imported here: whoever passes a tensor has imported it already.
"""

import functools
import sys
from typing import Any

import numpy as np

from ..errors import InputError
from . import backend as backends


def is_tensor(value: Any) -> bool:
    return _is_tensor_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)
def _is_tensor_type(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def stream_for(stream: Any, *values: Any) -> Any:
    """`stream` if one is given; else PyTorch's current one, if any of the values lives there."""
    if stream is not None:
        if not (hasattr(stream, "launch_host_func") or hasattr(stream, "cuda_stream")):
            text = f"stream must be a cupy.cuda.Stream, or PyTorch's, not {type(stream).__name__}."
            if hasattr(stream, "shape"):
                text += " To have lk.sgemm write into an array, pass it as out=."
            raise InputError(text)
    elif "torch" in sys.modules:
        for value in values:
            if is_tensor(value) and value.is_cuda:
                return sys.modules["torch"].cuda.current_stream(value.device)
    return stream


def view(name: str, tensor: Any, written: bool = False) -> Any:
    """The tensor's memory as an array. Only an input whose type no array has is copied."""
    torch = sys.modules["torch"]
    _check(name, tensor, torch)
    if tensor.is_floating_point() and _type_name(tensor) not in ("float16", "float32", "float64"):
        if written:
            raise InputError(f"{name} is written in float32, and cannot be {tensor.dtype}.")
        tensor = tensor.float()
    if written:  # So that autograd notices, if it had saved the old values.
        torch.autograd.graph.increment_version(tensor)
    else:
        tensor = tensor.resolve_neg()
    return _on_gpu(name, tensor) if tensor.is_cuda else tensor.detach().numpy()


def _type_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check(name: str, tensor: Any, torch: Any) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            f"{name} needs gradients, and this product has no backward pass. Pass "
            f"{name}.detach(), or call it under torch.no_grad() or from an autograd.Function."
        )
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InputError(f"{name} must be an ordinary dense tensor, not a sparse or packed one.")
    if tensor.ndim > 2:
        raise InputError(
            f"{name} has a batch dimension: its shape is {tuple(tensor.shape)}. Multiply one "
            f"matrix at a time, or join the rows of a left operand with flatten(0, -2)."
        )
    if tensor.is_complex():
        raise InputError(f"{name} must hold real numbers, not {tensor.dtype}.")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise InputError(
            f"{name} is on the device {tensor.device}. Move it with .cpu() or .cuda()."
        )


def _on_gpu(name: str, tensor: Any) -> object:
    if not backends.has_gpu():
        raise InputError(f"{name} is on a GPU, but the simulator is in use. Pass {name}.cpu().")
    xp, number = backends.current().xp, tensor.get_device()
    if number != xp.cuda.runtime.getDevice():
        raise InputError(
            f"{name} is on GPU {number}, which is not the current one. Make the call inside "
            f"`with torch.cuda.device({number}):`."
        )
    # By hand, since cupy.asarray takes longer than a small product, and may wait for a stream.
    dtype, storage = np.dtype(_type_name(tensor)), tensor.untyped_storage()
    memory = xp.cuda.UnownedMemory(storage.data_ptr(), storage.nbytes(), tensor, number)
    first = xp.cuda.MemoryPointer(memory, tensor.storage_offset() * dtype.itemsize)
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    return xp.ndarray(tuple(tensor.shape), dtype, first, strides)
