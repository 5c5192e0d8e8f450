"""The rungs that take more than one launch of tiles: each function adds a call's to its plan."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from ..compiler import Program
from ..compiler.source import support
from ..device import Device
from ..dims import Shape, ceil_div
from ..elements import FLOAT, HALF
from ..errors import LaunchError
from ..kernel.kernel import MAX_GRID_ROWS
from ..plan import Argument, Buffer, Guard, Maps, Plan
from ..tensor_map import TensorMap
from . import costs, guards
from .rung import RungKernel

BOX = TensorMap(64, 64, swizzle=128)  # Of A and B, as in hopper.cuh
STAGING_BOX = TensorMap(16, 32, 128, "fp32")  # Of C, as in hopper_pipeline.cuh


def warp_tiled(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    if kernel.slices == 1:
        kernel.launch_tiles(plan, A, B, C)
        return
    dims = _dims(A, B)
    grid = kernel.grid(dims)
    if grid[1] > MAX_GRID_ROWS:
        raise LaunchError(f"Slicing K is for a small C, of at most {MAX_GRID_ROWS:,} tiles down.")
    with _in_slices(plan, C, grid[2]) as partial:
        args = (A, B, partial, *dims, kernel.slice_depth(dims[1]))
        plan.launch(sliced_program(kernel), grid, kernel.block, args, kernel.shared, main=True)


def matvec(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    dims = _dims(A, B)
    grid = (kernel.tiles(dims), 1, _slices(kernel, dims, plan.device))
    with _in_slices(plan, C, grid[2]) as out:
        _main(kernel, plan, grid, A, B, out, *dims)


def tf32_split(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    """Its guard is in its kernel: a block whose result is not finite runs again in FP32."""
    dims = _dims(A, B)
    grid = (kernel.tiles(dims), 1, _slices(kernel, dims, plan.device))
    plan.flags = plan.empty((math.prod(grid),), np.int32)
    plan.guard = Guard(kernel, lambda flags: _used_fp32(flags.sum(), flags.size))
    with _in_slices(plan, C, grid[2]) as out:
        _main(kernel, plan, grid, A, B, out, *dims, plan.flags)


def fp16(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    """wmma and mma. Given float32, the safe entry; given float16, compute-only."""
    with _as_fp16(kernel, plan, A, B, C) as (a, b):
        kernel.launch_tiles(plan, a, b, C)


def hopper(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    dims = _dims(A, B)
    grid = (_persistent_blocks(kernel, dims, plan.device),)
    with _as_fp16(kernel, plan, A, B, C) as (a, b):
        _main(kernel, plan, grid, Maps(BOX, [a]), Maps(BOX, [b]), Maps(STAGING_BOX, [C]), *dims)


def split(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    dims = _dims(A, B)
    blocks = kernel.tiles(dims)
    slices = _slices(kernel, dims, plan.device)
    with _as_split(kernel, plan, A, B, C) as (a, b, flag), _in_slices(plan, C, slices) as out:
        args = (a.hi, a.lo, b.hi, b.lo, out, *dims, a.ld, b.ld, a.amax, b.amax, flag)
        _main(kernel, plan, (blocks, 1, slices), *args)


def hopper_split(kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    dims = _dims(A, B)
    slices = _slices(kernel, dims, plan.device)
    grid = (_persistent_blocks(kernel, dims, plan.device), 1, slices)
    with _as_split(kernel, plan, A, B, C) as (a, b, flag), _in_slices(plan, C, slices) as out:
        maps = Maps(BOX, [a.hi, a.lo]), Maps(BOX, [b.hi, b.lo])
        _main(kernel, plan, grid, *maps, out, *dims, a.amax, b.amax, flag)


def _dims(A: Buffer, B: Buffer) -> Shape:
    return (*A.shape, B.shape[1])


def _main(kernel: RungKernel, plan: Plan, grid: tuple[int, ...], *args: Argument | int) -> None:
    early = kernel.rung.splits_first
    plan.launch(kernel.program, grid, kernel.block, args, kernel.shared, main=True, overlaps=early)


@contextlib.contextmanager
def _as_fp16(
    kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer
) -> Iterator[tuple[Buffer, Buffer]]:
    if A.dtype == HALF:
        yield A, B
    else:
        a, b, flag = guards.to_fp16(plan, A, B)
        yield a, b
        _fall_back_if(flag, kernel, plan, A, B, C)


@contextlib.contextmanager
def _as_split(
    kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer
) -> Iterator[tuple[guards.SplitMatrix, guards.SplitMatrix, Buffer]]:
    a, b, findings = guards.split_inputs(plan, A, B)
    yield a, b, findings
    guards.audit(plan, A, B, C, a, b, findings)
    if plan.device.has_tf32:
        _fall_back_to_tf32(findings, kernel, plan, A, B, C)
    else:
        _fall_back_if(findings, kernel, plan, A, B, C)


def _fall_back_if(
    flag: Buffer, kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer
) -> None:
    """Launch `warp_tiled` behind a gate: it multiplies only if `flag[0]` is set by then."""
    fallback, main = kernel.rung.in_plain_fp32.default, plan.main
    fallback.replace(program=gated_program()).launch_tiles(plan, A, B, C, flag)
    plan.main, plan.flags = main, flag[:1]
    plan.guard = Guard(fallback, lambda flags: guards.REASONS[flags[0]])


def _fall_back_to_tf32(
    findings: Buffer, kernel: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer
) -> None:
    """The same with `tf32_split`, which no value is too small for."""
    assert kernel.rung.fallback
    dims = _dims(A, B)
    ranked = costs.estimates(kernel.rung.fallback.candidates, dims, plan.device)
    fallback = next(each for each in ranked if each.slices == 1).kernel
    tiles = fallback.tiles(dims)
    grid = (min(tiles, plan.device.sms * costs.blocks_per_sm(fallback, plan.device)),)
    program, args = gated_tf32_program(fallback), (A, B, C, *dims, tiles, findings)
    plan.launch(program, grid, fallback.block, args, fallback.shared, overlaps=True)

    def explain(found: np.ndarray) -> str:
        flag, in_fp32 = found
        return guards.REASONS[flag] + (f"; {_used_fp32(in_fp32, tiles)}" if in_fp32 else "")

    plan.flags, plan.guard = findings[:2], Guard(fallback, explain)


def _used_fp32(count: int, blocks: int) -> str:
    return (
        f"{count:,} of its {blocks:,} blocks used plain FP32, for they met NaN, "
        "infinity, a value above 4e+27 or a sum above 4e+24"
    )


@contextlib.contextmanager
def _in_slices(plan: Plan, C: Buffer, slices: int) -> Iterator[Buffer]:
    """Where a launch that cuts K into `slices` writes. Afterwards, their sum is in C."""
    partial = plan.empty((slices, *C.shape), FLOAT) if slices > 1 else C
    yield partial
    if slices > 1:
        sharers = 1 if slices < 4 else 2 if slices <= 8 else 8  # Threads that add up one element
        block = (256 // sharers, sharers)
        grid = (ceil_div(C.size, 4 * block[0]),)
        plan.launch(summing_program(), grid, block, (partial, C, C.size, slices), overlaps=True)


def _slices(kernel: RungKernel, dims: Shape, device: Device) -> int:
    """What `split_k` has named, or else as many as the cost model finds best."""
    return kernel.slices or costs.estimates([kernel], dims, device)[0].slices


def _persistent_blocks(kernel: RungKernel, dims: Shape, device: Device) -> int:
    """A Hopper block stays on its SM and takes tile after tile: the fewest that finish as soon."""
    cluster: int = kernel.params["CLUSTER"]
    work = kernel.tiles(dims) // cluster
    return cluster * ceil_div(work, ceil_div(work, max(1, device.sms // cluster)) or 1)


def sliced_program(kernel: RungKernel) -> Program:
    return support("split_k.cu", "sgemm_split_k", tuple(kernel.params.items()))


def gated_program() -> Program:
    return support("fallback.cu", "sgemm_fallback")


def gated_tf32_program(kernel: RungKernel) -> Program:
    return support("fallback_tf32.cu", "sgemm_fallback_tf32", tuple(kernel.params.items()))


def summing_program() -> Program:
    return support("sum_slices.cu", "sum_slices")
