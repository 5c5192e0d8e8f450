"""Launching the Tensor Core rungs: their conversions, guards and fallbacks."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler import Program
from ..device import H100, Device
from ..dims import Dims, ceil_div
from ..errors import InputError
from ..kernel import Kernel, Plan, Run
from ..runtime.backend import Backend
from ..tensor_map import TensorMap
from . import guards
from .base import Row, Rung, ints, unmet_need
from .fp32 import gated_program, launch_if, sum_slices, summing_program
from .guards import SplitMatrix

BOX = TensorMap(64, 64, swizzle=128)  # hopper.cuh's Box
SHORTEST_SLICE = 512  # Of K. Below this, adding up the slices costs more than they save.


def _read_later(backend: Backend, array: Any) -> Callable[[], Any]:
    """A function that waits for the work queued so far, on whatever stream, and reads `array`."""
    if backend.name != "gpu":
        return lambda: array
    done = backend.xp.cuda.Event(disable_timing=True)
    done.record()

    def read() -> Any:
        done.synchronize()
        return backend.to_host(array)

    return read


class TensorCoreRung(Rung):
    """A rung that another stands in for when the device, shape or values do not suit it."""

    tensor_cores = True

    @property
    def converts(self) -> bool:
        return bool(self.takes == np.float32)

    def check_shape(self, dims: Dims) -> None:
        """It refuses none: what is no multiple goes to its stand-in."""

    def obstacle(self, device: Device, dims: Dims) -> tuple[str, str] | None:
        """Why this rung's own code cannot run, and the name of the rung that can."""
        found = self._obstacle(device, dims)
        return (found[0], found[1].name) if found else None

    def _obstacle(self, device: Device, dims: Dims) -> tuple[str, Row] | None:
        if not device.has_tensor_cores:
            return f"{device.name} has no Tensor Cores", self._stand_in
        if self.row.needs and (reason := unmet_need(self, device)):
            return reason, self.row.needs.otherwise
        for name, size, step in zip("MKN", dims, self.multiples, strict=True):
            if size % step:
                return f"{name} = {size} is not a multiple of {step}", self._stand_in
        return None

    @property
    def _stand_in(self) -> Row:
        assert self.row.stand_in
        return self.row.stand_in

    def _plan(self, dims: Dims, device: Device) -> Plan[Kernel]:
        if not (obstacle := self._obstacle(device, dims)):
            return Plan(self, self.program, self._launch_grid(dims, device))
        self._allow_fallback(self.takes, obstacle[0])
        plan = copy.copy(obstacle[1].default).resolve(dims, device)
        return replace(plan, fallback=_both(obstacle[0], plan.fallback))

    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return self.grid(dims)

    def _allow_fallback(self, inputs: np.dtype[Any], reason: str) -> None:
        if inputs == np.float16:
            raise InputError(
                f"{self.name} cannot take these float16 inputs: {reason}. The compute-only "
                "entry has no fallback; pass float32 to get one."
            )

    def _multiply(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> Run:
        if obstacle := self._obstacle(backend.device, dims):
            reason, other = obstacle
            self._allow_fallback(A.dtype, reason)
            run = other.default.for_card(backend.device)._multiply(backend, A, B, C, dims)
            return Run(lambda: (run.ran, _both(reason, run.fallback)))

        objection = self._guarded_product(backend, A, B, C, dims)
        if objection is None:
            return Run(lambda: (self.name, None))
        launch_if(self._stand_in.default, backend, objection, A, B, C, dims)
        read = _read_later(backend, objection)

        def outcome() -> tuple[str, str | None]:
            reason = guards.OBJECTIONS[read()[0]]
            return self._stand_in.name if reason else self.name, reason

        return Run(outcome)

    def _guarded_product(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> Any:
        """Convert and multiply. Gives the array for the guard's objection, if it has a guard."""
        raise NotImplementedError


def _both(reason: str, further: str | None) -> str:
    return f"{reason}; {further}" if further else reason


class Wmma(TensorCoreRung):
    """Given float32, the safe entry. Given float16, compute-only."""

    multiples = (16, 16, 16)
    entries = (np.float32, np.float16)
    reads = np.float16

    @property
    def precision(self) -> str:
        return "fp16"

    @property
    def label(self) -> str:
        return super().label + ("" if self.converts else " compute-only")

    def helpers(self) -> list[Program]:
        return [*guards.half_programs(), gated_program()] if self.converts else []

    def _input_dtype(self, A: Any, B: Any) -> Any:
        return np.float16 if A.dtype == B.dtype == np.float16 else self.takes

    def _guarded_product(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> Any:
        a, b, objection = (A, B, None) if A.dtype == np.float16 else guards.to_halves(backend, A, B)
        self._product(backend, a, b, C, dims)
        return objection

    def _product(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> None:
        self._launch(backend, A, B, C, dims)


class Mma(Wmma):
    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """What its kernel reads, in either entry; `takes` tells the two apart.

        Readers' copies of the Performance Model predict the traffic of each new rung from this.
        """
        return np.dtype(self.reads)


class Split(TensorCoreRung):
    """FP32 accuracy from three products of halves."""

    def helpers(self) -> list[Program]:
        return [*guards.split_programs(), summing_program(), gated_program()]

    def _guarded_product(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> Any:
        a, b, verdict = guards.split_inputs(backend, A, B)
        grid = self._launch_grid(dims, backend.device)
        slices = grid[2]
        out = backend.xp.empty((slices, *C.shape), np.float32) if slices > 1 else C
        self._product(backend, a, b, out, dims, grid)
        if slices > 1:
            sum_slices(backend, out, C)
        guards.audit(backend, A, B, C, dims, a, b, verdict)
        return verdict

    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        # Slices fill the card when C is small, and their shorter sums also round less. A small
        # card is filled several times over, so that it rounds about as little as the H100.
        blocks, places = self._blocks(dims), device.sms * max(1, H100.sms // device.sms)
        return blocks, 1, max(1, min(places // blocks, dims[1] // SHORTEST_SLICE))

    def _blocks(self, dims: Dims) -> int:
        across, down = self.grid(dims)
        return across * down

    def _product(
        self,
        backend: Backend,
        a: SplitMatrix,
        b: SplitMatrix,
        C: Any,
        dims: Dims,
        grid: tuple[int, ...],
    ) -> None:
        args = (a.hi, a.lo, b.hi, b.lo, C, *ints(*dims, a.pitch, b.pitch), a.peaks, b.peaks)
        backend.launch(self.program, grid, self.block, args, self.shared)


class Hopper(Wmma):
    multiples = (1, 8, 8)

    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return (_resident_blocks(self, device, dims),)

    def _product(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> None:
        args = (backend.tensor_maps(BOX, A), backend.tensor_maps(BOX, B), C, *ints(*dims))
        grid = self._launch_grid(dims, backend.device)
        backend.launch(self.program, grid, self.block, args, self.shared)


class HopperSplit(Split):
    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return _resident_blocks(self, device, dims), *super()._launch_grid(dims, device)[1:]

    def _blocks(self, dims: Dims) -> int:
        return _clustered_blocks(self, dims)

    def _product(
        self,
        backend: Backend,
        a: SplitMatrix,
        b: SplitMatrix,
        C: Any,
        dims: Dims,
        grid: tuple[int, ...],
    ) -> None:
        maps = (backend.tensor_maps(BOX, each.hi, each.lo) for each in (a, b))
        args = (*maps, C, *ints(*dims), a.peaks, b.peaks)
        backend.launch(self.program, grid, self.block, args, self.shared)


def _clustered_blocks(kernel: Rung, dims: Dims) -> int:
    """One block for each tile, in whole clusters."""
    across, down = kernel.grid(dims)
    cluster: int = kernel.params["CLUSTER"]
    return across * ceil_div(down, cluster) * cluster


def _resident_blocks(kernel: Rung, device: Device, dims: Dims) -> int:
    """A Hopper block stays on its SM and takes tile after tile, so there is one for each SM."""
    return min(_clustered_blocks(kernel, dims), device.sms - device.sms % kernel.params["CLUSTER"])
