"""A prepared launch: all that a call does on the GPU, worked out once for a shape and a card.

A rung multiplies as it would on any backend, but is given a `Script`, whose arrays have no memory
and whose launches are only noted. `Prepared` then needs nothing but the addresses.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..compiler import Program
from ..device import Device
from ..dims import ceil_div
from ..tensor_map import TensorMap
from .gpu import Gpu, encode_maps

_ALIGNMENT = 256  # As the driver aligns an allocation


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

    It holds no memory. Each run takes its workspace from CuPy's pool, which keeps streams apart.
    """

    def __init__(self, gpu: Gpu, script: Script, given: int, kept: Place | None) -> None:
        self._cuda, self._xp, self._kept = gpu.xp.cuda, gpu.xp, kept
        # A run's addresses: the caller's, the workspace's, and that of `kept`, which outlives it.
        homes, self._workspace = [(n, 0) for n in range(given)], 0
        for each in script.buffers[given:]:
            if kept and each.buffer == kept.buffer:
                homes.append((given + 1, 0))
            else:
                homes.append((given, self._workspace))
                self._workspace += ceil_div(each.nbytes, _ALIGNMENT) * _ALIGNMENT

        def home(place: Place) -> tuple[int, int]:
            return homes[place.buffer][0], homes[place.buffer][1] + place.offset

        self._cleared = [(*home(each), each.nbytes) for each in script.cleared]
        self._launches = [
            (
                gpu.launcher(*launch),
                list(args),
                [(n, *home(each)) for n, each in enumerate(args) if isinstance(each, Place)],
                [
                    (n, each.form, [(*home(matrix), matrix.shape) for matrix in each.matrices])
                    for n, each in enumerate(args)
                    if isinstance(each, _Maps)
                ],
            )
            for *launch, args in script.launches
        ]
        self._kept_bytes = script.buffers[kept.buffer].nbytes if kept else 0

    def run(self, *addresses: int) -> Callable[[], Any]:
        """Queue it on the current stream. Gives a function that waits, and reads `kept`."""
        cuda, stream = self._cuda, self._cuda.get_current_stream()
        workspace = cuda.alloc(self._workspace) if self._workspace else None
        kept = cuda.alloc(self._kept_bytes) if self._kept_bytes else None
        at = (*addresses, workspace.ptr if workspace else 0, kept.ptr if kept else 0)
        for home, offset, size in self._cleared:
            cuda.runtime.memsetAsync(at[home] + offset, 0, size, stream.ptr)
        for launch, template, pointers, maps in self._launches:
            args = template.copy()
            for n, home, offset in pointers:
                args[n] = at[home] + offset
            for n, form, matrices in maps:
                args[n] = encode_maps(form, *[(at[h] + o, *shape) for h, o, shape in matrices])
            launch(tuple(args))

        def read() -> Any:
            if not (place := self._kept):
                return None
            stream.synchronize()
            return self._xp.ndarray(place.shape, place.dtype, kept + place.offset).get()  # type: ignore[operator]

        return read
