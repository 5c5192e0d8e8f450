"""A plan made ready for a GPU, so that running it needs nothing but the arrays' addresses."""

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..compiler.source import support
from ..dims import ceil_div
from ..errors import InputError, LaunchError
from ..plan import (
    Argument,
    Arrays,
    Buffer,
    Launch,
    Maps,
    Number,
    Numbers,
    Plan,
    Run,
    Slices,
    Struct,
)
from ..tensor_map import TensorMap
from .streams import Stream, is_capturing

if TYPE_CHECKING:
    from .gpu import Gpu

_ALIGNMENT = 256  # As the driver aligns an allocation
_NOWHERE = (None, 0)
_MAP_BYTES = 128


@functools.lru_cache(maxsize=256)
def encode_map(form: TensorMap, address: int, *shape: int) -> bytes:
    from cuda.bindings import driver

    rank = len(shape)
    # The driver lists the last dimension first, and leaves out its stride.
    strides = [form.item_size * math.prod(shape[axis:]) for axis in range(rank - 1, 0, -1)]
    swizzle = f"{form.swizzle}B" if form.swizzle else "NONE"
    status, description = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{form.in_driver}"),
        rank,
        address,
        [driver.cuuint64_t(length) for length in reversed(shape)],
        [driver.cuuint64_t(stride) for stride in strides or [0]],
        [driver.cuuint32_t(side) for side in reversed(form.box(rank))],
        [driver.cuuint32_t(1)] * rank,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise LaunchError(f"TMA cannot describe an array of shape {shape}: {status.name}.")
    return ctypes.string_at(description.getPtr(), _MAP_BYTES)


class Caller(Protocol):
    """Whose stream and memory a run takes."""

    def stream(self, device: int) -> Stream: ...

    def allocate(self, size: int, stream: Stream) -> tuple[object, int]:
        """Memory that lasts as long as the first result is kept, and its address."""


class Prepared:
    """The plan's launches with their arguments packed, for arrays of the shapes of `arrays`.

    It holds no GPU memory. Each run takes a workspace from its caller's allocator.
    """

    def __init__(self, gpu: "Gpu", plan: Plan, arrays: Arrays) -> None:
        self._gpu, self._runtime, self._plan = gpu, gpu.xp.cuda.runtime, plan
        self._device = self._runtime.getDevice()
        # A run has these addresses: the caller's, the workspace's, and that of the flags, which
        # may outlive it. A buffer's home is one of them, and an offset.
        self._homes = {name: (index, 0) for index, name in enumerate(arrays)}
        self._workspace_bytes = self._flag_bytes = 0
        for name, buffer in plan.scratch.items():
            if plan.flags and name == plan.flags.name:
                self._homes[name], self._flag_bytes = (len(arrays) + 1, 0), buffer.nbytes
            else:
                self._reserve(buffer, arrays)
        self._cleared = [
            (*self._home(buffer), buffer.nbytes if buffer.shape else arrays[buffer.name].nbytes)
            for buffer in plan.cleared
        ]
        self._pointers: list[tuple[memoryview, int, int]] = []
        self._maps: list[tuple[memoryview, int, int, TensorMap, tuple[int, ...]]] = []
        self._numbers: list[tuple[np.ndarray, Number]] = []
        self._packed: list[np.ndarray] = []  # The driver is given only their addresses.
        self._launches: list[tuple[Callable[[int, int], None], int]] = []
        for launch in plan.launches:
            if 0 not in launch.grid:
                self._add(launch, arrays)
        self._aimed_at: tuple[int, ...] = ()
        self._without_flags = Run(plan, _in_a_graph)
        self._turn = threading.Lock()

    def _reserve(self, buffer: Buffer, arrays: Arrays) -> None:
        self._homes[buffer.name] = (len(arrays), self._workspace_bytes)
        self._workspace_bytes += ceil_div(buffer.nbytes, _ALIGNMENT) * _ALIGNMENT

    def _add(self, launch: Launch, arrays: Arrays) -> None:
        values = [np.zeros(_size(arg), np.uint8) for arg in launch.args]
        for arg, memory in zip(launch.args, values, strict=True):
            self._pack(arg, memory, arrays)
        table = np.array([value.ctypes.data for value in values], np.uint64)
        self._packed += [table, *values]
        self._launches.append((self._gpu.starter(launch), table.ctypes.data))

    def _home(self, buffer: Buffer) -> tuple[int, int]:
        home, offset = self._homes[buffer.name]
        return home, offset + buffer.offset

    def _pack(self, arg: Argument, memory: np.ndarray, arrays: Arrays) -> None:
        """Into its bytes on the host. Addresses and the caller's numbers follow at each run."""
        if isinstance(arg, Buffer):
            self._pointers.append((memory.data.cast("Q"), *self._home(arg)))
        elif isinstance(arg, Slices):
            whole = arg.array if arg.array.shape else arrays[arg.array.name]
            stored = Buffer(f"pointers {len(self._homes)}", (len(whole),), np.dtype(np.uint64))
            self._reserve(stored, arrays)
            sizes = np.int64(whole.nbytes // (len(whole) or 1)), np.int64(len(whole))
            program = support("point_at_slices.cu", "point_at_slices")
            self._add(Launch(program, (1,), (256,), (arg.array, *sizes, stored)), arrays)
            self._pack(stored, memory, arrays)
        elif isinstance(arg, Maps) and arg.by_pointer:
            stored = Buffer(f"map {len(self._homes)}", (_MAP_BYTES,), np.dtype(np.uint8))
            self._reserve(stored, arrays)
            args = (arg._replace(by_pointer=False), stored)
            self._add(Launch(support("store_map.cu", "store_map"), (1,), (1,), args), arrays)
            self._pack(stored, memory, arrays)
        elif isinstance(arg, Maps):
            for row, matrix in zip(memory.reshape(-1, _MAP_BYTES), arg.matrices, strict=True):
                shape = arg.form.seen_shape(matrix.shape or arrays[matrix.name].shape)
                self._maps.append((row.data, *self._home(matrix), arg.form, shape))
        elif isinstance(arg, Struct):
            for _, offset, field in arg.fields:
                self._pack(field, memory[offset : offset + _size(field)], arrays)
        elif isinstance(arg, Number):
            self._numbers.append((memory.view(arg.dtype), arg))
        else:
            memory.view(arg.dtype)[0] = arg

    def _aim(self, at: tuple[int, ...]) -> None:
        self._aimed_at = ()  # Should this be interrupted
        for memory, home, offset in self._pointers:
            memory[0] = at[home] + offset
        for memory, home, offset, form, shape in self._maps:
            memory[:] = encode_map(form, at[home] + offset, *shape)
        self._aimed_at = at

    def run(
        self, caller: Caller, addresses: Sequence[int], numbers: Numbers, keeps_outcome: bool = True
    ) -> Run:
        """Queue it on the caller's stream. Keeping a guard's outcome costs an allocation."""
        self._runtime.setDevice(self._device)  # A new thread has no context until then.
        stream = self._gpu.last_stream = caller.stream(self._device)
        handle, size = stream.ptr, self._workspace_bytes
        keeps_flags = self._flag_bytes and keeps_outcome and not is_capturing(stream)
        whole = size if keeps_flags else size + self._flag_bytes
        workspace, start = caller.allocate(whole, stream) if whole else _NOWHERE
        flags = caller.allocate(self._flag_bytes, stream) if keeps_flags else (None, start + size)
        at = (*addresses, start, flags[1])
        with self._turn:
            if at != self._aimed_at:
                self._aim(at)
            for memory, number in self._numbers:
                memory[0] = number.converted(numbers[number.name])
            for home, offset, length in self._cleared:
                self._runtime.memsetAsync(at[home] + offset, 0, length, handle)
            for launch, arguments in self._launches:
                launch(handle, arguments)
        del workspace  # The allocator hands it only to later work on this stream.
        if not keeps_flags:
            return self._without_flags
        return Run(self._plan, functools.partial(self._read_flags, stream, *flags))

    def _read_flags(self, stream: Stream, memory: object, address: int) -> np.ndarray:
        assert self._plan.flags
        flags, runtime = np.empty(self._plan.flags.shape, self._plan.flags.dtype), self._runtime
        to_host = runtime.memcpyDeviceToHost
        runtime.memcpyAsync(flags.ctypes.data, address, flags.nbytes, to_host, stream.ptr)
        stream.synchronize()
        return flags


def _size(arg: Argument) -> int:
    if isinstance(arg, Maps):
        return 8 if arg.by_pointer else _MAP_BYTES * len(arg.matrices)
    if isinstance(arg, Struct):
        return arg.size
    return 8 if isinstance(arg, Buffer | Slices) else arg.dtype.itemsize


def _in_a_graph() -> np.ndarray:
    raise InputError("This call went into a CUDA graph, so what its guard decides is not kept.")
