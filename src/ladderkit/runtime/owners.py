"""Whoever owns the arrays owns the call: its stream, its scratch memory and its conversions."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from ..elements import Array, is_real
from ..errors import InputError
from . import tensors
from .arrays import copy_into, real_array
from .backend import Backend
from .gpu import Gpu
from .layout import HOST, Layout, layout_of
from .streams import Stream, as_cupy_stream, check_stream, external_stream, is_capturing


class Owner:
    """CuPy on a GPU, and NumPy in the simulator."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.xp = backend, backend.xp
        self._gpu = cast(Gpu, backend)  # The simulator is asked for no stream and no allocation.
        self._on_gpu: Any = None if self.xp is np else self.xp.ndarray
        self.device = (lambda: HOST) if self.xp is np else self.xp.cuda.runtime.getDevice

    def on(self, stream: object, *values: object) -> AbstractContextManager[object]:
        """Within this, work goes to `stream`, or else to the owner's current one."""
        if stream is not None:
            check_stream(stream)
        return self.backend.on(stream)

    def take(self, name: str, value: Array, is_written: bool = False) -> Array:
        """A NumPy or CuPy array or a CUDA tensor, over the memory of `value` if it has any."""
        if tensors.is_tensor(value):
            value = tensors.take(name, value, is_written)
        elif type(value) is not self.xp.ndarray:
            value = real_array(name, value)
        if self.backend.name == "sim" and not isinstance(value, np.ndarray):
            raise InputError(
                f"{name} is on a GPU, but the simulator is in use. It takes NumPy arrays and CPU "
                "tensors."
            )
        layout = self.layout(value)
        if not is_real(layout.dtype):
            raise InputError(f"{name} must hold real numbers, not {layout.dtype}.")
        if layout.device not in (HOST, self.device()):
            raise InputError(
                f"{name} is on GPU {layout.device}, which is not the current one. Move it, or make "
                f"the call inside `with torch.cuda.device({layout.device}):` or CuPy's `Device`."
            )
        if is_written and isinstance(value, np.ndarray) and not value.flags.writeable:
            raise InputError(f"{name} is read-only.")
        if is_written and layout.repeats:
            raise InputError(f"{name} is broadcast: its elements share their memory.")
        return value

    def layout(self, array: Array) -> Layout:
        device = HOST if isinstance(array, np.ndarray) else array.data.device_id
        return layout_of(array.shape, array.strides, array.dtype, device)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)

    def forms(self, values: Sequence[Array]) -> tuple[Hashable, ...] | None:
        """All that `take` would judge them by. None unless each is the owner's own plain array."""
        kind = self._on_gpu
        forms: list[Hashable] = []
        for x in values:
            if type(x) is not kind:
                return None
            forms += x.shape, x.strides, x.dtype, x.data.device_id
        return tuple(forms)

    def addresses(self, arrays: Sequence[Array], written: Sequence[int] = ()) -> list[int]:
        """Of arrays that have `forms`. Those at the places `written` are about to change."""
        return [array.data.ptr for array in arrays]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """An array for the caller to keep."""
        return self.xp.ndarray(shape, dtype)

    def empty_like(self, array: Array, shape: tuple[int, ...]) -> tuple[Array, int]:
        """As `empty`, of another array's type; and its address."""
        result = self.xp.ndarray(shape, array.dtype)
        return result, result.data.ptr

    def temporary(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """An array that lasts as long as the call."""
        if self.xp is np:
            return np.empty(shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        return self.xp.ndarray(shape, dtype, self.allocate(size, self.stream(self.device()))[0])

    def copy(self, target: Array, source: Array) -> None:
        """Between types, and between host and GPU. The host's array is done with on return."""
        if isinstance(target, np.ndarray):
            source = self.backend.to_host(source)
        elif isinstance(source, np.ndarray):
            source = self.xp.asarray(source, blocking=True)
        copy_into(target, source)

    def stream(self, device: int) -> Stream:
        return self._gpu.stream(device)

    def allocate(self, size: int, stream: Stream) -> tuple[object, int]:
        return self._gpu.allocate(size, stream)


class TorchOwner(Owner):
    """PyTorch, for a call that has a CUDA tensor. Any array beside it is only a guest."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._torch = torch = sys.modules["torch"]
        self._cuda = torch.device("cuda")
        self._forward_mode = torch.autograd.forward_ad
        self._plain = (torch.Tensor, torch.nn.Parameter)
        self._borrowed: dict[int, Stream] = {}
        self._dtypes = functools.cache(lambda dtype: getattr(torch, dtype.name))

    @contextlib.contextmanager
    def on(self, stream: object, *values: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if stream is not None:
                own = self._as_own(stream)
                stack.enter_context(self._torch.cuda.stream(own))
                for value in values:  # Its memory must not be handed on before that stream is done.
                    if tensors.is_tensor(value) and value.is_cuda:
                        value.record_stream(own)
            guests = (value for value in values if not tensors.is_tensor(value))
            if any(hasattr(guest, "__cuda_array_interface__") for guest in guests):
                stack.enter_context(self._in_step_with_cupy())
            yield

    def _as_own(self, stream: object) -> object:
        if tensors.stream_handle(stream) is not None:
            return tensors.as_cuda_stream(stream)
        handle, cuda = as_cupy_stream(stream).ptr, self._torch.cuda
        self._borrowed[handle] = stream  # PyTorch aborts if it frees a tensor after the stream.
        return cuda.ExternalStream(handle) if handle else cuda.default_stream()

    @contextlib.contextmanager
    def _in_step_with_cupy(self) -> Iterator[None]:
        """The call comes after what CuPy's stream has queued, and before what it queues next."""
        ours, theirs = self.stream(self.device()), self.xp.cuda.get_current_stream()
        if ours.ptr != theirs.ptr and is_capturing(ours):
            raise InputError(
                "A graph of PyTorch's cannot wait for a CuPy array's stream. Make it a tensor "
                "before the capture, with torch.from_dlpack."
            )
        ours.wait_event(theirs.record())
        try:
            yield
        finally:
            theirs.wait_event(ours.record())

    def layout(self, array: Array) -> Layout:
        if not isinstance(array, self._torch.Tensor):
            return super().layout(array)
        return tensors.layout(array.shape, array.stride(), array.dtype, array.get_device())

    def address(self, array: Array) -> int:
        return array.data_ptr() if isinstance(array, self._torch.Tensor) else super().address(array)

    def forms(self, values: Sequence[Array]) -> tuple[Hashable, ...] | None:
        torch = self._torch
        forms: list[Hashable] = []
        if tensors.is_traced(torch) or self._forward_mode._current_level >= 0:
            return None
        try:
            for x in values:
                if type(x) not in self._plain or x.is_neg():
                    return None
                if x.requires_grad and torch.is_grad_enabled():
                    return None
                forms += x.shape, x.stride(), x.dtype, x.get_device()
        except RuntimeError:  # A sparse or nested tensor has no strides.
            return None
        return tuple(forms)

    def addresses(self, arrays: Sequence[Array], written: Sequence[int] = ()) -> list[int]:
        for index in written:
            self._torch.autograd.graph.increment_version(arrays[index])
        return [array.data_ptr() for array in arrays]

    def empty_like(self, array: Array, shape: tuple[int, ...]) -> tuple[Array, int]:
        result = array.new_empty(*shape)  # PyTorch parses this form in half the time of any other.
        return result, result.data_ptr()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self._torch.empty(shape, dtype=self._dtypes(dtype), device=self._cuda)

    def temporary(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.empty(shape, dtype)

    def copy(self, target: Array, source: Array) -> None:
        if isinstance(target, np.ndarray):
            copy_into(target, tensors.as_numpy(source.cpu()))
        elif isinstance(source, np.ndarray):
            converted = np.empty(source.shape, tensors.numpy_dtype(target.dtype))
            copy_into(converted, source)
            target.copy_(tensors.from_numpy(converted))
        elif tensors.is_tensor(target) and tensors.is_tensor(source):
            target.copy_(source)
        else:
            with self.backend.on(self.stream(self.device())):
                copy_into(self._as_cupy(target), self._as_cupy(source))

    def _as_cupy(self, array: Array) -> Array:
        """Of a dense tensor."""
        if not tensors.is_tensor(array):
            return array
        cuda, dtype = self.xp.cuda, tensors.numpy_dtype(array.dtype)
        memory = cuda.UnownedMemory(array.data_ptr(), array.nbytes, array, array.get_device())
        strides = tuple(step * dtype.itemsize for step in array.stride())
        return self.xp.ndarray(tuple(array.shape), dtype, cuda.MemoryPointer(memory, 0), strides)

    def stream(self, device: int) -> Stream:
        return external_stream(self._torch._C._cuda_getCurrentRawStream(device))

    def allocate(self, size: int, stream: Stream) -> tuple[object, int]:
        allocator = self._torch._C
        address = allocator._cuda_cudaCachingAllocator_raw_alloc(size, stream.ptr)
        return _Block(address, allocator._cuda_cudaCachingAllocator_raw_delete), address


class _Block:
    """Memory from PyTorch's allocator. A tensor would take three times as long to make."""

    def __init__(self, address: int, free: Callable[[int], None]) -> None:
        self._address, self._free = address, free

    def __del__(self) -> None:
        self._free(self._address)


@functools.lru_cache(maxsize=8)
def owner_for(backend: Backend, is_pytorch: bool = False) -> Owner:
    return TorchOwner(backend) if is_pytorch and backend.name == "gpu" else Owner(backend)


def owner_of(backend: Backend, *values: Array) -> Owner:
    if torch := sys.modules.get("torch"):
        own = backend.xp.ndarray
        for value in values:
            if type(value) is not own and isinstance(value, torch.Tensor) and value.is_cuda:
                return owner_for(backend, True)
    return owner_for(backend)
