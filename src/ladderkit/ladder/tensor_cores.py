"""Launching the Tensor Core rungs: their conversions, guards and fallbacks."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler import Program
from ..device import H100, Device
from ..dims import Dims, ceil_div
from ..errors import InputError
from ..kernel import Kernel, Plan
from ..kernel.plan import Outcome, both
from ..runtime.backend import Launcher
from ..tensor_map import TensorMap
from . import guards
from .base import Row, Rung, ints, unmet_need
from .fp32 import SelfSlicing, gated_program, in_slices, launch_if, summing_program
from .guards import SplitMatrix

BOX = TensorMap(64, 64, swizzle=128)  # hopper.cuh's Box
PARCEL = TensorMap(16, 32, 128, "fp32")  # hopper_pipeline.cuh's Parcel
SHORTEST_SLICE = 512  # Of K. Below this, adding up the slices costs more than they save.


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
        return replace(plan, fallback=both(obstacle[0], plan.fallback))

    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return self.grid(dims)

    def _allow_fallback(self, inputs: np.dtype[Any], reason: str) -> None:
        if inputs == np.float16:
            raise InputError(
                f"{self.name} cannot take these float16 inputs: {reason}. The compute-only "
                "entry has no fallback; pass float32 to get one."
            )

    def _multiply(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        if not (obstacle := self._obstacle(backend.device, dims)):
            return self._multiply_itself(backend, A, B, C, dims)
        reason, other = obstacle
        self._allow_fallback(A.dtype, reason)
        outcome = other.default._launch_all(backend, A, B, C, dims)
        return replace(outcome, fallback=both(reason, outcome.fallback))

    def _multiply_itself(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        objection, other = self._guarded_product(backend, A, B, C, dims), self._stand_in
        if objection is None:
            return Outcome(self.name)
        launch_if(other.default, backend, objection, A, B, C, dims)
        return Outcome(
            self.name, None, objection[:1], lambda x: (other.name, guards.OBJECTIONS[x[0]])
        )

    def _guarded_product(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Any:
        """Convert and multiply. Gives the array for the guard's objection, if it has a guard."""
        raise NotImplementedError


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

    def _guarded_product(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Any:
        a, b, objection = (A, B, None) if A.dtype == np.float16 else guards.to_halves(backend, A, B)
        self._product(backend, a, b, C, dims)
        return objection

    def _product(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> None:
        self._launch(backend, A, B, C, dims)


class Split(TensorCoreRung):
    """FP32 accuracy from three products of halves."""

    def helpers(self) -> list[Program]:
        return [*guards.split_programs(), summing_program(), gated_program()]

    def _guarded_product(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Any:
        a, b, verdict = guards.split_inputs(backend, A, B)
        grid = self._launch_grid(dims, backend.device)
        with in_slices(backend, C, grid[2]) as out:
            self._product(backend, a, b, out, dims, grid)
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
        backend: Launcher,
        a: SplitMatrix,
        b: SplitMatrix,
        C: Any,
        dims: Dims,
        grid: tuple[int, ...],
    ) -> None:
        args = (a.hi, a.lo, b.hi, b.lo, C, *ints(*dims, a.pitch, b.pitch), a.peaks, b.peaks)
        backend.launch(self.program, grid, self.block, args, self.shared)


class Tf32Split(TensorCoreRung, SelfSlicing):
    """Its guard is in its kernel: a block whose sums are not finite does them again in FP32."""

    _launch_grid = SelfSlicing._launch_grid

    def _multiply_itself(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        fell_back = backend.xp.empty(math.prod(self._launch_grid(dims, backend.device)), np.int32)
        self._launch(backend, A, B, C, dims, fell_back)

        def objection(flags: Any) -> tuple[str, str]:
            return self.name, (
                f"{flags.sum():,} of its {flags.size:,} blocks used plain FP32, for they met NaN, "
                "infinity, a value above 4e+27 or a sum above 4e+24"
            )

        return Outcome(self.name, None, fell_back, objection)


class Hopper(Wmma):
    multiples = (1, 8, 8)

    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return (_resident_blocks(self, device, dims),)

    def _product(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> None:
        maps = (backend.tensor_maps(BOX, A), backend.tensor_maps(BOX, B))
        args = (*maps, backend.tensor_maps(PARCEL, C), *ints(*dims))
        grid = self._launch_grid(dims, backend.device)
        backend.launch(self.program, grid, self.block, args, self.shared)


class HopperSplit(Split):
    def _launch_grid(self, dims: Dims, device: Device) -> tuple[int, ...]:
        return _resident_blocks(self, device, dims), *super()._launch_grid(dims, device)[1:]

    def _blocks(self, dims: Dims) -> int:
        return _clustered_blocks(self, dims)

    def _product(
        self,
        backend: Launcher,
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
    """A Hopper block stays on its SM and takes tile after tile: the fewest that finish as soon."""
    cluster: int = kernel.params["CLUSTER"]
    work = _clustered_blocks(kernel, dims) // cluster
    return cluster * ceil_div(work, ceil_div(work, max(1, device.sms // cluster)) or 1)
