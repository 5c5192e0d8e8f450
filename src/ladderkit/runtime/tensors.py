"""What ladderkit must know of PyTorch's tensors and streams.

PyTorch is never imported here: whoever passes a tensor has imported it already.
"""

import functools
import sys
from typing import Any, TypeVar

import numpy as np

from ..errors import InputError
from .layout import Layout, layout_of

Tensor = Any  # PyTorch may be absent.
Function = TypeVar("Function")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def uncompiled(function: Function) -> Function:
    """torch.compile ends its graph at the result, and runs it as it is."""
    return sys.modules["torch"].compiler.disable(function)  # type: ignore[no-any-return]


def is_traced(torch: Any) -> bool:
    """Whether PyTorch is recording or transforming operators, and would miss a bare launch."""
    state = torch._C
    return bool(
        state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or state._get_tracing_state()
    )


def current_stream() -> object | None:
    """PyTorch's, if it is using a GPU."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_stream() if torch and torch.cuda.is_initialized() else None


def stream_handle(stream: Any) -> int | None:
    """The driver's handle of one of PyTorch's streams. None for anything else."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(stream, torch.Stream) and stream.device.type == "cuda"):
        return None
    return int(as_cuda_stream(stream).cuda_stream)


def as_cuda_stream(stream: Any) -> Any:
    """A torch.Stream as the torch.cuda.Stream that it stands for."""
    place = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    return sys.modules["torch"].cuda.Stream(**place)


@functools.cache
def numpy_dtype(dtype: object) -> np.dtype:
    """NumPy and ml_dtypes have PyTorch's names for types. One that they lack is `object`."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name if name in np.sctypeDict else object)


@functools.lru_cache(maxsize=4096)
def layout(shape: tuple[int, ...], steps: tuple[int, ...], kind: object, device: int) -> Layout:
    dtype = numpy_dtype(kind)
    return layout_of(tuple(shape), tuple(step * dtype.itemsize for step in steps), dtype, device)


def check_kind(name: str, tensor: Tensor) -> None:
    """Refuse a tensor that is no array of real numbers in a CPU's or a GPU's memory."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise InputError(f"{name} must be an ordinary dense tensor, not a sparse or packed one.")
    if tensor.is_complex():
        raise InputError(f"{name} must hold real numbers, not {tensor.dtype}.")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise InputError(
            f"{name} is on the device {tensor.device}. Move it with .cpu() or .cuda()."
        )
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        raise InputError(f"{name} has a forward-mode tangent, which a kernel would drop.")


def take(name: str, tensor: Tensor, is_written: bool) -> Tensor:
    """A CUDA tensor whose memory holds its values; or a NumPy array over a CPU tensor's."""
    torch = sys.modules["torch"]
    check_kind(name, tensor)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            f"{name} needs gradients, and only lk.sgemm without out= has a backward pass. Pass "
            f"{name}.detach(), or make the call under torch.no_grad() or in an autograd.Function."
        )
    if is_traced(torch) or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InputError(
            f"{name} is traced by PyTorch, which would miss this launch. Make the call in a "
            "torch.library.custom_op."
        )
    if tensor.is_neg():
        if is_written:
            raise InputError(f"{name} is a negated view, so it cannot be written. Clone it first.")
        tensor = tensor.resolve_neg()
    if is_written:  # So that autograd notices, if it had saved the old values.
        torch.autograd.graph.increment_version(tensor)
    return tensor if tensor.is_cuda else as_numpy(tensor)


def as_numpy(tensor: Tensor) -> np.ndarray:
    """Over a CPU tensor's memory. PyTorch's own method has no bfloat16."""
    dtype = numpy_dtype(tensor.dtype)
    if tensor.is_floating_point() and dtype.itemsize <= 2:
        bits = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
        return np.asarray(tensor.detach().view(bits).numpy().view(dtype))
    return np.asarray(tensor.detach().numpy())


def from_numpy(array: np.ndarray) -> Tensor:
    """Over a dense array's memory."""
    torch = sys.modules["torch"]
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
