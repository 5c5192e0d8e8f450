"""Launching the plain FP32 rungs, whole or with K cut into slices."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from ..compiler import Program
from ..device import Device
from ..dims import Dims, ceil_div
from ..errors import InputError, LaunchError
from ..kernel import MAX_GRID_ROWS, Kernel, Plan
from ..kernel.plan import Outcome
from ..runtime.backend import Launcher
from .base import Rung, ints, support

MAX_SLICES = 1024
BLOCKS_PER_SM = 4  # What `SelfSlicing` aims at: as many of tf32_split's as an SM holds.
FULL_ENOUGH = 1.8  # Tiles for each SM. From here on, a second launch costs more than slices gain.
AnySliced = TypeVar("AnySliced", bound="Sliced")


class Sliced(Rung):
    """A rung that can also share out K among blocks."""

    slices = 1

    def split_k(self: AnySliced, slices: int) -> AnySliced:
        """The same kernel with K cut into `slices`, whose partial sums a second launch adds."""
        if not isinstance(slices, int | np.integer) or not 1 <= slices <= MAX_SLICES:
            raise InputError(f"slices must be from 1 to {MAX_SLICES}, not {slices!r}.")
        other = copy.copy(self)
        other.slices = int(slices)
        return other

    @property
    def label(self) -> str:
        return super().label + (f" in {self.slices} slices" if self.slices > 1 else "")

    @property
    def key(self) -> str:
        return f"{super().key} {self.slices}"


class WarpTiled(Sliced):
    """The last FP32 rung."""

    def helpers(self) -> list[Program]:
        if self.slices == 1:
            return []
        params = tuple(self.params.items())
        return [support("split_k.cu", "sgemm_split_k", params), summing_program()]

    def _depth(self, K: int) -> int:
        """The length of one slice: whole tiles."""
        return ceil_div(K, self.slices * self.params["BK"]) * self.params["BK"]

    def grid(self, dims: Dims) -> tuple[int, ...]:
        flat = super().grid(dims)
        return (*flat, ceil_div(dims[1], self._depth(dims[1]))) if self.slices > 1 else flat

    def _plan(self, dims: Dims, device: Device) -> Plan[Kernel]:
        return Plan(self, self.helpers()[0] if self.slices > 1 else self.program, self.grid(dims))

    def _multiply(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        if self.slices == 1:
            return super()._multiply(backend, A, B, C, dims)
        plan = self._plan(dims, backend.device)
        grid = plan.grid
        if grid[1] > MAX_GRID_ROWS:
            raise LaunchError(
                f"Slicing K is for a small C, of at most {MAX_GRID_ROWS:,} tiles down."
            )
        with in_slices(backend, C, grid[2]) as partial:
            args = (A, B, partial, *ints(*dims, self._depth(dims[1])))
            backend.launch(plan.program, grid, self.block, args, self.shared)
        return Outcome(self.name)


class SelfSlicing(Sliced):
    """A rung whose launch counts tiles along x, and has as many slices as fill the card."""

    slices = 0  # Until `split_k` names a number

    def helpers(self) -> list[Program]:
        return [summing_program()]

    def slices_for(self, dims: Dims, device: Device) -> int:
        tiles = math.prod(super().grid(dims))
        wanted = min(BLOCKS_PER_SM * device.sms // tiles, self._most_slices(dims[1], tiles))
        is_full = tiles >= FULL_ENOUGH * device.sms
        return self.slices or (1 if is_full else max(1, min(wanted, MAX_SLICES)))

    def _most_slices(self, K: int, tiles: int) -> int:
        """A short K is done before a second launch could add up its slices."""
        return K // 96 if K >= 512 else 1

    def grid(self, dims: Dims) -> tuple[int, ...]:
        return (*super().grid(dims), *[self.slices] * (self.slices > 1))

    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return math.prod(super().grid(dims)), 1, self.slices_for(dims, device)

    def _plan(self, dims: Dims, device: Device) -> Plan[Kernel]:
        return Plan(self, self.program, self._launch_grid(dims, device))

    def _launch(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims, *extra: Any) -> None:
        grid = self._launch_grid(dims, backend.device)
        with in_slices(backend, C, grid[2]) as out:
            args = (A, B, out, *ints(*dims), *extra)
            backend.launch(self.program, grid, self.block, args, self.shared)


class Matvec(SelfSlicing):
    def _most_slices(self, K: int, tiles: int) -> int:
        """Each block already shares out K among its threads, so it needs far more of it."""
        is_deep = max(tiles, 48) < K // 64
        return K // 512 if is_deep else 1


def gated_program() -> Program:
    return support("fallback.cu", "sgemm_fallback")


def launch_if(
    rung: Rung, backend: Launcher, objection: Any, A: Any, B: Any, C: Any, dims: Dims
) -> None:
    """Launch `warp_tiled` behind a gate: it multiplies only if `objection[0]` is set by then."""
    gated = copy.copy(rung)
    gated.program = gated_program()
    gated._launch(backend, A, B, C, dims, objection)


def summing_program() -> Program:
    return support("sum_slices.cu", "sum_slices")


@contextlib.contextmanager
def in_slices(backend: Launcher, C: Any, slices: int) -> Iterator[Any]:
    """Where a launch that cuts K into `slices` writes. Afterwards, their sum is in C."""
    partial = backend.xp.empty((slices, *C.shape), np.float32) if slices > 1 else C
    yield partial
    if slices > 1:
        sum_slices(backend, partial, C)


def sum_slices(backend: Launcher, partial: Any, C: Any) -> None:
    """C = the sum of `partial` over its first axis."""
    slices = len(partial)
    sharers = 1 if slices < 4 else 2 if slices <= 8 else 8  # Threads that add up one element
    block = (256 // sharers, sharers)
    args = (partial, C, *ints(C.size, slices))
    backend.launch(summing_program(), (ceil_div(C.size, 4 * block[0]),), block, args)
