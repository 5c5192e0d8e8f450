"""A plan made ready for a GPU, so that running it needs nothing but the arrays' addresses."""

import ctypes
import functools
import threading
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from ..dims import ceil_div
from ..elements import FORMATS
from ..errors import LaunchError
from ..plan import Argument, Arrays, Buffer, Maps, Number, Numbers, Plan, Run
from ..tensor_map import TensorMap

if TYPE_CHECKING:
    from .gpu import Gpu

_ALIGNMENT = 256  # As the driver aligns an allocation
_NOWHERE = SimpleNamespace(ptr=0)


@functools.lru_cache(maxsize=256)
def encode_map(form: TensorMap, address: int, rows: int, cols: int) -> bytes:
    from cuda.bindings import driver

    kind = FORMATS[form.dtype].in_tma
    swizzle = f"{form.swizzle}B" if form.swizzle else "NONE"
    status, description = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        2,
        address,
        [driver.cuuint64_t(cols), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(form.item_size * cols)],
        [driver.cuuint32_t(form.cols), driver.cuuint32_t(form.rows)],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise LaunchError(f"TMA cannot describe a {rows} × {cols} matrix: {status.name}.")
    return ctypes.string_at(description.getPtr(), 128)


class Prepared:
    """The plan's launches with their arguments packed, for arrays of the shapes of `arrays`.

    It holds no GPU memory. Each run takes a workspace from CuPy's pool, which keeps streams apart.
    """

    def __init__(self, gpu: "Gpu", plan: Plan, arrays: Arrays, numbers: Numbers) -> None:
        self._xp, self._device, self._plan = gpu.xp, gpu.xp.cuda.runtime.getDevice(), plan
        # A run has these addresses: the caller's, the workspace's, and that of the flags, which
        # outlive it. A buffer's home is one of them, and an offset.
        self._homes = {name: (index, 0) for index, name in enumerate(arrays)}
        self._workspace_bytes = self._flag_bytes = 0
        for name, buffer in plan.scratch.items():
            if plan.flags and name == plan.flags.name:
                self._homes[name], self._flag_bytes = (len(arrays) + 1, 0), buffer.nbytes
            else:
                self._homes[name] = (len(arrays), self._workspace_bytes)
                self._workspace_bytes += ceil_div(buffer.nbytes, _ALIGNMENT) * _ALIGNMENT
        self._cleared = [
            (*self._home(buffer), buffer.nbytes if buffer.shape else arrays[buffer.name].nbytes)
            for buffer in plan.cleared
        ]
        self._pointers: list[tuple[memoryview, int, int]] = []
        self._maps: list[tuple[memoryview, int, int, TensorMap, tuple[int, ...]]] = []
        self._packed: list[np.ndarray] = []  # The driver is given only their addresses.
        self._launches = []
        for launch in plan.launches:
            if 0 not in launch.grid:
                values = [self._pack(arg, arrays, numbers) for arg in launch.args]
                table = np.array([value.ctypes.data for value in values], np.uint64)
                self._packed += [table, *values]
                self._launches.append((gpu.starter(launch), table.ctypes.data))
        self._aimed_at: tuple[int, ...] = ()
        self._turn = threading.Lock()

    def _home(self, buffer: Buffer) -> tuple[int, int]:
        home, offset = self._homes[buffer.name]
        return home, offset + buffer.offset

    def _pack(self, arg: Argument, arrays: Arrays, numbers: Numbers) -> np.ndarray:
        """Host memory for one argument. Addresses are filled in at each run."""
        if isinstance(arg, Buffer):
            pointer = np.zeros(1, np.uint64)
            self._pointers.append((pointer.data, *self._home(arg)))
            return pointer
        if isinstance(arg, Maps):
            maps = np.zeros((len(arg.matrices), 128), np.uint8)
            for row, matrix in zip(maps, arg.matrices, strict=True):
                shape = matrix.shape or arrays[matrix.name].shape
                self._maps.append((row.data, *self._home(matrix), arg.form, shape))
            return maps
        return np.array([arg.converted(numbers[arg.name]) if isinstance(arg, Number) else arg])

    def _aim(self, at: tuple[int, ...]) -> None:
        self._aimed_at = ()  # Should this be interrupted
        for memory, home, offset in self._pointers:
            memory[0] = at[home] + offset
        for memory, home, offset, form, shape in self._maps:
            memory[:] = encode_map(form, at[home] + offset, *shape)
        self._aimed_at = at

    def run(self, *addresses: int) -> Run:
        """Queue it on the current stream."""
        cuda = self._xp.cuda
        cuda.runtime.setDevice(self._device)  # A new thread has no context until then.
        stream = cuda.get_current_stream()
        workspace = cuda.alloc(self._workspace_bytes) if self._workspace_bytes else _NOWHERE
        flag_memory = cuda.alloc(self._flag_bytes) if self._flag_bytes else _NOWHERE
        at = (*addresses, workspace.ptr, flag_memory.ptr)
        with self._turn:
            if at != self._aimed_at:
                self._aim(at)
            for home, offset, size in self._cleared:
                cuda.runtime.memsetAsync(at[home] + offset, 0, size, stream.ptr)
            for start, arguments in self._launches:
                start(stream.ptr, arguments)
        if (flags := self._plan.flags) is None:
            return Run(self._plan)

        def read_flags() -> np.ndarray:
            stream.synchronize()
            return self._xp.ndarray(flags.shape, flags.dtype, flag_memory).get()

        return Run(self._plan, read_flags)
