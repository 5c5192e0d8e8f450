"""wgmma: a warpgroup multiplies straight from shared memory, and does not wait for the result.

The layouts that a descriptor can name are those of the PTX manual.
"""

import re
from typing import TYPE_CHECKING

import numpy as np

from ..checks import engine_reports
from ..errors import NotSimulated
from ..ptx.addresses import home
from ..ptx.flow import register_names
from ..ptx.operands import TYPES, Modifiers, Step, Unknown, reader
from ..ptx.parser import Instruction
from ..state.registers import RUNNING
from ..state.threads import WARP, WARPGROUP
from ..tensor_maps import PIECE, swizzled
from . import tensor
from .rounding import to_double
from .transfers import collect_poison, deliver

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_SWIZZLES = np.array([0, 128, 64, 32])  # By a descriptor's top two bits
_ROWS, _DEPTH = 16, 16  # Of A, for one warp


def _whole_warpgroups(resident: "ResidentBlocks", instruction: Instruction) -> None:
    ids = resident.group.ids
    warpgroups = resident.launch.shape.warpgroup(ids)
    if (short := np.bincount(warpgroups)[warpgroups] != WARPGROUP).any():
        resident.stop(
            engine_reports.absent_warps(resident, instruction, ids[short][0]), always=True
        )
    resident.races.order.sync_warps(ids[::WARP] // WARP)


def _offsets(descriptors: Array, lines: Array, depths: Array, transposed: bool) -> Array:
    """Where in shared memory each element lies. A line is a row of A, or a column of B."""
    start, leading, stride = ((descriptors >> n & 0x3FFF) * PIECE for n in (0, 16, 32))
    swizzle = _SWIZZLES[descriptors >> 62 & 3]
    width = np.maximum(swizzle, PIECE)  # Tiles are made of blocks of 8 rows, each this wide.
    if transposed:  # Neighbouring lines are neighbours in memory.
        across, down = np.where(swizzle, leading, stride), np.where(swizzle, stride, leading)
        row, byte = depths, 2 * lines
    else:
        across, down, row, byte = leading, stride, lines, 2 * depths
    offsets = row // 8 * down + row % 8 * width + byte // width * across + byte % width
    return swizzled(start + offsets, swizzle)


class Operand:
    """A or B as each running warp reads it. `values` and `poison` go by warp, line and depth."""

    def __init__(
        self,
        resident: "ResidentBlocks",
        at: Instruction,
        descriptors: Array,
        lines: Array,
        transposed: bool,
    ) -> None:
        memory, warps = resident.memory, resident.group.ids[::WARP]
        if (descriptors >> 49 & 7).any():
            raise NotSimulated(f"The simulator has no base offset for line {at.line}'s descriptor.")
        # One address for each piece, which holds 8 lines if they are neighbours, or else 8 depths.
        line_step, depth_step = (8, 1) if transposed else (1, 8)
        offsets = _offsets(
            descriptors[:, None, None],
            lines[:, ::line_step, None],
            np.arange(0, _DEPTH, depth_step),
            transposed,
        )
        # A descriptor holds only the low bits of an address: find the array that it starts in.
        bases = sorted(
            (allocation.base - home(allocation.base), home(allocation.base))
            for allocation in memory.shared
        )
        starts, homes = np.array(bases or [(0, 0)]).T
        array = np.searchsorted(starts, (descriptors & 0x3FFF) * PIECE, "right") - 1
        addresses = (homes[np.maximum(array, 0), None, None] + offsets).ravel()
        ids = warps.repeat(offsets[0].size)

        def arranged(pieces: Array) -> Array:
            blocks = pieces.T.reshape(*offsets.shape, 8)
            return (blocks.swapaxes(2, 3) if transposed else blocks).reshape(len(warps), -1, _DEPTH)

        values, poison = memory.load(at, addresses, ids, 2, 8)
        self.values = arranged(values)
        self.poison = None if poison is None else arranged(poison)
        self.accesses = memory.locate(at, "reads", addresses, ids, 2, 8) if resident.engines else []
        self.swizzles = resident.group.spread(_SWIZZLES[descriptors >> 62 & 3].repeat(WARP))


def _multiply(instruction: Instruction, mods: Modifiers) -> Step:
    (shape,) = (modifier for modifier in mods.left if re.fullmatch(r"m64n\d+k16", modifier))
    columns, kind = int(mods.need(shape)[4:-3]), mods.types[-1]
    if mods.types not in (["f32", "f16", "f16"], ["f32", "bf16", "bf16"]):
        raise Unknown
    sums, *descriptors, add = instruction.operands[:4]
    sign_a, sign_b, *transposes = (int(operand.text, 0) for operand in instruction.operands[4:])
    describers = [reader(descriptor, "s64") for descriptor in descriptors]
    adds = reader(add, "pred")
    layout = tensor.fragment_layout("c", (_ROWS, columns, _DEPTH), "f32")
    names = register_names([descriptors, add])

    def run(resident: "ResidentBlocks") -> None:
        _whole_warpgroups(resident, instruction)
        resident.depends_on(names, instruction, "address")
        group = resident.group
        registers = resident.registers.values
        warps = resident.group.ids[::WARP]
        tops = warps % resident.launch.shape.block_size % WARPGROUP // WARP * _ROWS
        lines = (tops[:, None] + np.arange(_ROWS), np.arange(columns)[None])
        a, b = (
            Operand(
                resident, instruction, group.pick(read(registers))[::WARP], some, bool(transposed)
            )
            for read, some, transposed in zip(describers, lines, transposes, strict=True)
        )
        kept = group.pick(adds(registers))
        old = np.where(kept, tensor.held_elements(resident, sums, 4).view(np.float32), 0)
        left, right = (to_double(factor.values.view(TYPES[kind]), kind) for factor in (a, b))
        product = sign_a * sign_b * left @ right.swapaxes(1, 2)
        total = tensor.truncate(tensor.fragments(product, layout) + old)

        marks = None
        if resident.engines and (accesses := a.accesses + b.accesses):
            swizzles = [factor.swizzles for factor in (a, b) for _ in factor.accesses]
            resident.engines.use(accesses, swizzles)
            marks = np.broadcast_to(
                RUNNING + resident.engines.commits["wgmma"][group.ids], old.shape
            )
            if (held := collect_poison(resident, instruction, sums)) is not None:
                marks = np.maximum(marks, held * kept)
            for factor, axis in ((a, 0), (b, 1)):  # Poison spreads along A's rows and B's columns.
                if factor.poison is not None:
                    by_line = factor.poison.max(axis=2)[:, layout[axis]]
                    marks = np.maximum(marks, by_line.transpose(1, 0, 2).reshape(old.shape))
        deliver(resident, sums, total, marks)
        if counters := resident.launch.counters:
            counters.add(instruction, "tensor_ops", group.warps)
            counters.add(instruction, "tensor_fmas", group.warps * _ROWS * columns * _DEPTH)

    return run


def wgmma(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("sync|aligned")
    action = mods.need("mma_async", "fence", "commit_group", "wait_group")
    if action == "mma_async":
        return _multiply(instruction, mods)
    newest_left = int(instruction.operands[0].text, 0) if action == "wait_group" else 0

    def run(resident: "ResidentBlocks") -> None:
        _whole_warpgroups(resident, instruction)
        if resident.engines and action == "commit_group":
            resident.engines.commit("wgmma")
        elif resident.engines and action == "wait_group":
            resident.registers.settle(resident.engines.wait(instruction, newest_left))

    return run


def set_registers(instruction: Instruction, mods: Modifiers) -> Step:
    """setmaxnreg. The simulator has registers enough for all."""
    mods.ignore("inc|dec|sync|aligned")
    return lambda resident: _whole_warpgroups(resident, instruction)
