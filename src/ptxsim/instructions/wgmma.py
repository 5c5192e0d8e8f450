"""wgmma: a warpgroup multiplies straight from shared memory, and does not wait for the result.

The layouts that a descriptor can name are those of the PTX manual.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import ml_dtypes
import numpy as np

from ..checks import engine_reports
from ..errors import NotSimulated, Stop
from ..ptx.addresses import home
from ..ptx.flow import register_names
from ..ptx.operands import UNSIGNED, Modifiers, Step, Unknown, halves, join_halves, reader
from ..ptx.parser import Instruction
from ..state.memory import Access
from ..state.registers import RUNNING
from ..state.threads import WARP, WARPGROUP
from ..tensor_maps import PIECE, swizzled
from . import tensor
from .transfers import collect_poison, deliver

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_SWIZZLES = np.array([0, 128, 64, 32])  # By a descriptor's top two bits
_ROWS = 16  # Of A, for one warp
_DEPTH_BYTES = 32  # Whatever the type
_FACTOR_TYPES = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype(np.float32),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
_SUM_TYPES = ("f32", "f16", "s32")
_BEYOND_TF32 = np.uint32(2**13 - 1)


def _whole_warpgroups(resident: "ResidentBlocks", instruction: Instruction) -> None:
    ids = resident.group.ids
    warpgroups = resident.launch.shape.warpgroup(ids)
    if (short := np.bincount(warpgroups)[warpgroups] != WARPGROUP).any():
        resident.stop(
            engine_reports.absent_warps(resident, instruction, ids[short][0]), always=True
        )
    resident.races.order.sync_warps(ids[::WARP] // WARP)


class Operand(NamedTuple):
    """A or B as each running warp reads it. A line is a row of A, or a column of B."""

    bits: Array  # By warp, line and depth
    poison: Array | None  # By warp and line
    accesses: list[Access]


OperandReader = Callable[["ResidentBlocks"], Operand]


def _offsets(descriptors: Array, rows: Array, row_bytes: Array, transposed: bool) -> Array:
    """Where in shared memory these bytes of these rows lie. Transposed, a row is one depth."""
    start, leading, stride = ((descriptors >> n & 0x3FFF) * PIECE for n in (0, 16, 32))
    swizzle = _SWIZZLES[descriptors >> 62 & 3]
    width = np.maximum(swizzle, PIECE)  # Tiles are made of blocks of 8 rows, each this wide.
    across, down = leading, stride
    if transposed:
        across, down = np.where(swizzle, leading, stride), np.where(swizzle, stride, leading)
    offsets = rows // 8 * down + rows % 8 * width + row_bytes // width * across + row_bytes % width
    return swizzled(start + offsets, swizzle)


def _homes(resident: "ResidentBlocks", descriptors: Array) -> Array:
    """A descriptor holds only the low bits of an address: find the array that it starts in."""
    bases = sorted(
        (allocation.base - home(allocation.base), home(allocation.base))
        for allocation in resident.memory.shared
    )
    starts, homes = np.array(bases or [(0, 0)]).T
    array = np.searchsorted(starts, (descriptors & 0x3FFF) * PIECE, "right") - 1
    return homes[np.maximum(array, 0)]


def _load(
    resident: "ResidentBlocks",
    at: Instruction,
    descriptors: Array,
    addresses: Array,
    ids: Array,
    size: int,
) -> tuple[Array, Array | None]:
    """A wrong swizzle also leads out of the box. It is then named, and not what lies there."""
    other = None
    if resident.engines:
        warps = WARPGROUP // WARP
        firsts = slice(None, None, len(ids) // len(descriptors) * warps)
        swizzles = _SWIZZLES[descriptors[::warps] >> 62 & 3]
        other = resident.engines.compare_swizzles(at, addresses[firsts], ids[firsts], swizzles)
    try:
        bits, poison = resident.memory.load(at, addresses, ids, size, PIECE // size)
    except Stop:
        if other:
            raise Stop(other.fault) from None
        raise
    if other and poison is not None:
        poison = (poison != 0) * resident.taints.issue(at, 1, lambda _: other)
    return bits, poison


def _in_shared(
    at: Instruction, descriptor: object, size: int, columns: int | None, transposed: bool
) -> OperandReader:
    """B with so many `columns`; without them, each warp's own rows of A."""
    describe, names = reader(descriptor, "s64"), register_names(descriptor)
    depth, per_piece = _DEPTH_BYTES // size, PIECE // size

    def read(resident: "ResidentBlocks") -> Operand:
        resident.depends_on(names, at, "address")
        memory, group, warps = resident.memory, resident.group, resident.group.ids[::WARP]
        descriptors = group.pick(describe(resident.registers.values))[::WARP]
        if (descriptors >> 49 & 7).any():
            raise NotSimulated(f"The simulator has no base offset for line {at.line}'s descriptor.")
        tops = warps % resident.launch.shape.block_size % WARPGROUP // WARP * _ROWS
        lines = np.arange(columns)[None] if columns else tops[:, None] + np.arange(_ROWS)
        # One address for each piece, which holds neighbouring lines or else neighbouring depths.
        if transposed:
            rows, row_bytes = np.arange(depth), size * lines[:, ::per_piece, None]
        else:
            rows, row_bytes = lines[:, :, None], np.arange(0, _DEPTH_BYTES, PIECE)
        offsets = _offsets(descriptors[:, None, None], rows, row_bytes, transposed)
        addresses = (_homes(resident, descriptors)[:, None, None] + offsets).ravel()
        ids = warps.repeat(offsets[0].size)

        def arranged(pieces: Array) -> Array:
            blocks = pieces.T.reshape(*offsets.shape, per_piece)
            return (blocks.swapaxes(2, 3) if transposed else blocks).reshape(len(warps), -1, depth)

        bits, poison = _load(resident, at, descriptors, addresses, ids, size)
        return Operand(
            arranged(bits),
            None if poison is None else arranged(poison).max(axis=2),
            memory.locate(at, "reads", addresses, ids, size, per_piece) if resident.engines else [],
        )

    return read


def _in_registers(at: Instruction, registers: list[object], size: int) -> OperandReader:
    """A, as a fragment of mma's. Whatever the type, its words lie as the elements of TF32 do."""
    rows, columns = tensor.fragment_layout("a", (_ROWS, 8, 8), "tf32")
    as_factor = replace(at, opcode="mma")  # Only as its sums may a wgmma take running ones.

    def arranged(words: Array) -> Array:
        by_warp = words.reshape(len(registers), -1, WARP).swapaxes(0, 1)
        matrices = np.empty((len(by_warp), _ROWS, 8), words.dtype)
        matrices[:, rows, columns] = by_warp
        return matrices

    def read(resident: "ResidentBlocks") -> Operand:
        bits = arranged(tensor.held_elements(resident, registers, 4)).view(UNSIGNED[size])
        poison = collect_poison(resident, as_factor, registers)
        return Operand(bits, None if poison is None else arranged(poison).max(axis=2), [])

    return read


def _values(bits: Array, kind: str) -> Array:
    if kind == "tf32":
        bits = bits & ~_BEYOND_TF32
    return bits.view(_FACTOR_TYPES[kind]).astype(np.float64)


def _accumulate(words: Array, product: Array, kind: str, saturates: bool) -> Array:
    """The sums' registers, a row for each, with the product added. It has a row for each sum."""
    if kind == "f32":
        return tensor.truncate(product + words.view(np.float32))
    if kind == "f16":
        low, high = (half.view(np.float16) for half in halves(words))
        totals = (product[::2] + low, product[1::2] + high)
        return join_halves(*(total.astype(np.float16) for total in totals))
    total = product.astype(np.int64) + words.view(np.int32)
    return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int32)


def _form(instruction: Instruction, mods: Modifiers) -> tuple[int, list[str]]:
    """Its columns, and the types of its sums, of A and of B."""
    if "sp" in mods.left:
        raise Unknown("a sparse A")
    kinds = [name for name in instruction.modifiers if name in (*_SUM_TYPES, *_FACTOR_TYPES)]
    if len(kinds) != 3:
        raise Unknown("factors that are not half, bfloat16, TF32, FP8 or bytes")
    mods.ignore("|".join(kinds))
    depth = _DEPTH_BYTES // _FACTOR_TYPES[kinds[1]].itemsize
    (shape,) = (name for name in mods.left if re.fullmatch(rf"m64n\d+k{depth}", name))
    return int(mods.need(shape)[4:].partition("k")[0]), kinds


def _multiply(instruction: Instruction, mods: Modifiers) -> Step:
    columns, (sum_kind, a_kind, b_kind) = _form(instruction, mods)
    size, saturates = _FACTOR_TYPES[a_kind].itemsize, bool(mods.take("satfinite"))
    sums, a_source, b_source, add = instruction.operands[:4]
    # Floats have two signs. 16-bit ones then say of each operand in memory if it is transposed.
    numbers = [int(operand.text, 0) for operand in instruction.operands[4:]]
    sign, transposes = int(np.prod(numbers[:2])), [bool(number) for number in numbers[2:] or (0, 0)]
    if isinstance(a_source, list):
        read_a = _in_registers(instruction, a_source, size)
    else:
        read_a = _in_shared(instruction, a_source, size, None, transposes[0])
    read_b = _in_shared(instruction, b_source, size, columns, transposes[-1])
    adds, depth = reader(add, "pred"), _DEPTH_BYTES // size
    layout = tensor.fragment_layout("c", (_ROWS, columns, 16), "f32")

    def poison_of_sums(resident: "ResidentBlocks", factors: list[Operand], kept: Array) -> Array:
        assert resident.engines
        group = resident.group
        running = RUNNING + resident.engines.commits["wgmma"][group.ids]
        marks = np.broadcast_to(running, (len(sums), group.size))
        if (held := collect_poison(resident, instruction, sums)) is not None:
            marks = np.maximum(marks, held * kept)
        for factor, lines in zip(factors, layout, strict=True):  # Along A's rows and B's columns
            if factor.poison is not None:
                by_sum = factor.poison[:, lines].swapaxes(0, 1).reshape(len(sums), -1, group.size)
                marks = np.maximum(marks, by_sum.min(axis=1))  # As for any word that packs two
        return marks

    def run(resident: "ResidentBlocks") -> None:
        _whole_warpgroups(resident, instruction)
        resident.depends_on(register_names(add), instruction, "address")
        group, a, b = resident.group, read_a(resident), read_b(resident)
        kept = group.pick(adds(resident.registers.values))
        old = tensor.held_elements(resident, sums, 4) * kept
        product = sign * _values(a.bits, a_kind) @ _values(b.bits, b_kind).swapaxes(1, 2)
        total = _accumulate(old, tensor.fragments(product, layout), sum_kind, saturates)

        marks = None
        if resident.engines and (accesses := a.accesses + b.accesses):
            resident.engines.use(accesses)
            resident.engines.wgmma_fences.multiply(instruction)
            marks = poison_of_sums(resident, [a, b], kept)
        deliver(resident, sums, total, marks)
        if counters := resident.launch.counters:
            counters.add(instruction, "tensor_ops", group.warps)
            counters.add(instruction, "tensor_fmas", group.warps * _ROWS * columns * depth)

    return run


def wgmma(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("sync|aligned")
    action = mods.need("mma_async", "fence", "commit_group", "wait_group")
    if action == "mma_async":
        return _multiply(instruction, mods)
    newest_left = int(instruction.operands[0].text, 0) if action == "wait_group" else 0

    def run(resident: "ResidentBlocks") -> None:
        _whole_warpgroups(resident, instruction)
        if not resident.engines:
            return
        if action == "fence":
            resident.engines.wgmma_fences.fence()
        elif action == "commit_group":
            resident.engines.commit("wgmma")
        else:
            resident.engines.wgmma_fences.wait()
            resident.registers.settle(resident.engines.wait(instruction, newest_left))

    return run


def set_registers(instruction: Instruction, mods: Modifiers) -> Step:
    """setmaxnreg. The simulator has registers enough for all, and only keeps count."""
    mods.ignore("inc|dec|sync|aligned")
    count = int(instruction.operands[0].text, 0)

    def run(resident: "ResidentBlocks") -> None:
        _whole_warpgroups(resident, instruction)
        if resident.engines:
            resident.engines.registers.resize(instruction, count)

    return run
