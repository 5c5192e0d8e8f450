"""A prepared launch: all that a call does on the GPU, worked out once for a shape and a card.

A rung multiplies as it would on any backend, but is given a `Script`, whose arrays have no memory
and whose launches are only noted. `Prepared` then needs nothing but the addresses.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..compiler import Program
from ..device import Device
from ..dims import ceil_div
from ..tensor_map import TensorMap
from .gpu import Gpu, encode_map

_ALIGNMENT = 256  # As the driver aligns an allocation
_NOWHERE = SimpleNamespace(ptr=0)


@dataclass(frozen=True)
class Place:
    """Stands for a dense array: `offset` bytes into the script's buffer of that number."""

    buffer: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Place":
        first, end, _ = rows.indices(len(self))
        offset = self.offset + first * self.nbytes // len(self)
        return replace(self, shape=(end - first, *self.shape[1:]), offset=offset)


class _Maps(NamedTuple):
    form: TensorMap
    matrices: Sequence[Place]


class Script:
    """A backend that runs nothing."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.xp: Any = self
        self.buffers: list[Place] = []
        self.cleared: list[Place] = []
        self.launches: list[tuple[Any, ...]] = []

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Place:
        sizes = (shape,) if isinstance(shape, int) else shape
        self.buffers.append(Place(len(self.buffers), sizes, np.dtype(dtype)))
        return self.buffers[-1]

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Place:
        self.cleared.append(self.empty(shape, dtype))
        return self.cleared[-1]

    def launch(
        self,
        program: Program,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: tuple[Any, ...],
        shared: int = 0,
    ) -> None:
        self.launches.append((program, grid, block, shared, args))

    def tensor_maps(self, form: TensorMap, *matrices: Place) -> _Maps:
        return _Maps(form, matrices)


class Prepared:
    """A script whose first `given` buffers are the caller's, and whose `kept` is read afterwards.

    It holds no GPU memory. Each run takes a workspace from CuPy's pool, which keeps streams apart.
    """

    def __init__(self, gpu: Gpu, script: Script, given: int, kept: Place | None) -> None:
        self._xp, self._card, self._kept = gpu.xp, gpu.xp.cuda.runtime.getDevice(), kept
        # A run has these addresses: the caller's, the workspace's, and that of `kept`, which
        # outlives it. A buffer's home is one of them, and an offset.
        self._homes = [(n, 0) for n in range(given)]
        self._workspace_bytes = self._kept_bytes = 0
        for each in script.buffers[given:]:
            if kept and each.buffer == kept.buffer:
                self._homes.append((given + 1, 0))
                self._kept_bytes = each.nbytes
            else:
                self._homes.append((given, self._workspace_bytes))
                self._workspace_bytes += ceil_div(each.nbytes, _ALIGNMENT) * _ALIGNMENT
        self._cleared = [(*self._home(each), each.nbytes) for each in script.cleared]

        self._pointers: list[tuple[Any, int, int]] = []
        self._maps: list[tuple[Any, int, int, TensorMap, tuple[int, ...]]] = []
        self._packed: list[Any] = []  # The driver is given only their addresses.
        self._launches = [
            (gpu.starter(*launch), self._pack(args)) for *launch, args in script.launches
        ]
        self._aimed_at: tuple[int, ...] = ()
        self._turn = threading.Lock()

    def _home(self, place: Place) -> tuple[int, int]:
        home, offset = self._homes[place.buffer]
        return home, offset + place.offset

    def _pack(self, args: tuple[Any, ...]) -> int:
        """Give each argument host memory of its own, and return the address of a table of those."""
        values = []
        for each in args:
            if isinstance(each, Place):
                values.append(np.zeros(1, np.uint64))
                self._pointers.append((values[-1].data, *self._home(each)))
            elif isinstance(each, _Maps):
                values.append(np.zeros((len(each.matrices), 128), np.uint8))
                for row, matrix in zip(values[-1], each.matrices, strict=True):
                    self._maps.append((row.data, *self._home(matrix), each.form, matrix.shape))
            else:
                values.append(np.array([each]))
        table = np.array([each.ctypes.data for each in values], np.uint64)
        self._packed += [table, *values]
        return table.ctypes.data

    def _aim(self, at: tuple[int, ...]) -> None:
        self._aimed_at = ()  # Should this be interrupted
        for memory, home, offset in self._pointers:
            memory[0] = at[home] + offset
        for memory, home, offset, form, shape in self._maps:
            memory[:] = encode_map(form, at[home] + offset, *shape)
        self._aimed_at = at

    def run(self, *addresses: int) -> Callable[[], Any]:
        """Queue it on the current stream. Gives a function that waits, and reads `kept`."""
        cuda = self._xp.cuda
        cuda.runtime.setDevice(self._card)  # A new thread has no context until then.
        stream = cuda.get_current_stream()
        workspace = cuda.alloc(self._workspace_bytes) if self._workspace_bytes else _NOWHERE
        kept: Any = cuda.alloc(self._kept_bytes) if self._kept_bytes else _NOWHERE
        at = (*addresses, workspace.ptr, kept.ptr)
        with self._turn:
            if at != self._aimed_at:
                self._aim(at)
            for home, offset, size in self._cleared:
                cuda.runtime.memsetAsync(at[home] + offset, 0, size, stream.ptr)
            for start, arguments in self._launches:
                start(stream.ptr, arguments)

        def read() -> Any:
            if not (place := self._kept):
                return None
            stream.synchronize()
            return self._xp.ndarray(place.shape, place.dtype, kept + place.offset).get()

        return read
