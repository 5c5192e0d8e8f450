"""Tensor Core instructions, for which a warp's registers together hold a small matrix.

A layout gives the (row, column) of every element that every lane holds. mma's layouts are those of
the PTX manual. WMMA's are officially opaque; the hardware builds them from mma's, and so do we.
"""

import functools
import math
import re
from typing import TYPE_CHECKING

import numpy as np

from ..counting.costs import IDLE, WARP
from ..ptx.flow import register_names
from ..ptx.operands import TYPES, UNSIGNED, Modifiers, Step, Unknown, as_list, join_halves, reader
from ..ptx.parser import Instruction
from .rounding import round_to, to_double
from .transfers import SPACES, address_reader, collect_poison, deliver

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_LANES = np.arange(WARP)
_BITS = {
    "b1": 1,
    **dict.fromkeys(("s4", "u4"), 4),
    **dict.fromkeys(("s8", "u8", "e4m3", "e5m2"), 8),
    **dict.fromkeys(("f16", "bf16"), 16),
    **dict.fromkeys(("tf32", "f32", "s32"), 32),
    "f64": 64,
}


def _per_register(kind: str) -> int:
    return max(1, 32 // _BITS[kind])


@functools.cache
def fragment_layout(role: str, shape: tuple[int, ...], kind: str) -> tuple[Array, Array]:
    """Rows and columns, indexed by [element, lane]. Fragments are made of pieces 8 lines high."""
    m, n, k = shape
    line, position = _LANES // 4, _LANES % 4
    run = 2 if role == "c" else _per_register(kind)  # Neighbouring elements that one lane holds.
    lines, length = {"a": (m, k), "b": (n, k), "c": (m, n)}[role]
    if role == "b":
        corners = [(top, left) for top in range(0, lines, 8) for left in range(0, length, 4 * run)]
    else:
        height = min(16, lines)
        corners = [
            (top + half, left)
            for top in range(0, lines, height)
            for left in range(0, length, 4 * run)
            for half in range(0, height, 8)
        ]
    across = np.array([top + line for top, _ in corners for _ in range(run)])
    along = np.array([left + run * position + step for _, left in corners for step in range(run)])
    return (along, across) if role == "b" else (across, along)


def _shape(mods: Modifiers) -> tuple[int, ...]:
    for modifier in mods.left:
        if found := re.fullmatch(r"m(8|16|32)n(8|16|32)k(4|8|16|32|64|128|256)", modifier):
            mods.take(modifier)
            return tuple(map(int, found.groups()))
    raise Unknown("its shape")


def whole_warps(resident: "ResidentBlocks", instruction: Instruction) -> None:
    """Every lane must be here; and as they wait for each other, it acts as a __syncwarp."""
    group = resident.group
    if group.size != group.warps * WARP:
        present = group.mask.reshape(-1, WARP)
        absent = np.flatnonzero(~present & present.any(axis=1, keepdims=True))[0]
        resident.stop(
            resident.launch.report.partial_warp(instruction, resident.first_thread + absent),
            always=True,
        )
    if resident.launch.check:
        resident.races.order.sync_warps(group.ids[::WARP] // WARP)


def held_elements(resident: "ResidentBlocks", sources: list[object], size: int) -> Array:
    """The running threads' registers, as a row for each element of `size` bytes."""
    readers = [reader(source, "b64" if size == 8 else "b32") for source in sources]
    words = np.array([resident.group.pick(read(resident.registers.values)) for read in readers])
    if size >= 4:
        return words
    parts = words.view(UNSIGNED[size]).reshape(len(words), resident.group.size, -1)
    return parts.transpose(0, 2, 1).reshape(-1, resident.group.size)


def _held_numbers(resident: "ResidentBlocks", sources: list[object], kind: str) -> Array:
    """What those elements mean, as doubles."""
    bits = _BITS[kind]
    held = held_elements(resident, sources, max(1, bits // 8))
    if bits < 8:
        fields = held[:, None] >> np.arange(0, 8, bits)[:, None] & 2**bits - 1
        fields = (fields ^ 8) - 8 if kind == "s4" else fields
        return fields.reshape(-1, resident.group.size).astype(np.float64)
    if kind == "tf32":
        held = held & ~np.uint32(2**13 - 1)
    return to_double(held.view(TYPES[kind]), kind)


def deliver_elements(
    resident: "ResidentBlocks", targets: list[object], elements: Array, poison: Array | None
) -> None:
    """The reverse of `held_elements`. WMMA's f16 fragments have spare registers, and repeat."""
    while elements.itemsize < 4:
        elements = join_halves(elements[::2], elements[1::2])
        poison = None if poison is None else np.maximum(poison[::2], poison[1::2])
    rows = np.arange(len(targets)) % len(elements)
    deliver(resident, targets, elements[rows], None if poison is None else poison[rows])


def _move_fragment(instruction: Instruction, mods: Modifiers, is_load: bool) -> Step:
    role = mods.need("a", "b", "c", "d").replace("d", "c")
    by_rows, shape, size = mods.need("row", "col") == "row", _shape(mods), TYPES[mods.type].itemsize
    major, minor = fragment_layout(role, shape, mods.type)[:: 1 if by_rows else -1]
    line_bytes = size * (int(minor.max()) + 1)
    registers, address = instruction.operands[:2][:: 1 if is_load else -1]
    where, strides = address_reader(instruction, address), instruction.operands[2:]
    read_stride = (
        reader(strides[0], "s32") if strides else lambda values: np.array([line_bytes // size])
    )
    # The neighbours in memory that a lane holds. ldmatrix can transpose only 16-bit elements.
    is_along = len(minor) > 1 and minor[1, 0] == minor[0, 0] + 1
    together = max(2, _per_register(mods.type)) if is_along else 1
    like_ldmatrix = role != "c" and (size == 2 or (size == 1 and is_along))
    verb, kind = ("reads", "load") if is_load else ("writes", "store")

    def run(resident: "ResidentBlocks") -> None:
        whole_warps(resident, instruction)
        resident.depends_on(register_names(strides), instruction, "address")
        group, launch = resident.group, resident.launch
        start = where(resident).reshape(-1, WARP)
        pitch = group.pick(read_stride(resident.registers.values)).reshape(-1, WARP) * np.int64(
            size
        )
        askew = (start % min(32, line_bytes) != 0) | (pitch % min(16, line_bytes) != 0)
        if askew.any() and launch.check:
            first = int(askew.argmax())
            (access,) = resident.memory.locate(
                instruction, verb, start.ravel()[[first]], group.ids[[first]], 1, 1
            )
            resident.stop(
                launch.report.misaligned_fragment(
                    access, resident.first_thread + group.ids[first], pitch.flat[first], size
                )
            )
        addresses = (start + major[:, None] * pitch + minor[:, None] * size).reshape(len(major), -1)

        if launch.counters and like_ldmatrix and start.flat[0] < 2**32:
            # As ldmatrix does it: each lane fetches 16 bytes, and 8 lanes a piece 8 lines high.
            column, line = np.divmod(np.arange(major.size * size // 16), int(major.max()) + 1)
            for first in range(0, len(line), WARP):
                lanes = slice(first, first + WARP)
                pieces = np.full(start.shape, IDLE)
                pieces[:, : len(line[lanes])] = (
                    start[:, :1] + line[lanes] * pitch[:, :1] + 16 * column[lanes]
                )
                launch.counters.access(instruction, kind, resident, pieces.ravel(), 16)
        elif launch.counters:
            for row in addresses[::together]:
                launch.counters.access(instruction, kind, resident, row, size * together)

        ids = np.tile(group.ids, len(major))
        if is_load:
            values, poison = resident.memory.load(instruction, addresses.ravel(), ids, size, 1)
            deliver_elements(
                resident,
                registers,
                values.reshape(addresses.shape),
                None if poison is None else poison.reshape(addresses.shape),
            )
            # Not after a store: there, racecheck wants a barrier.
            whole_warps(resident, instruction)
        else:
            poison = collect_poison(resident, instruction, registers)
            if poison is not None:
                poison = poison.repeat(_per_register(mods.type), axis=0).reshape(1, -1)
            resident.memory.store(
                instruction,
                addresses.ravel(),
                ids,
                held_elements(resident, registers, size).reshape(1, -1),
                poison,
            )

    return run


def _matrices(elements: Array, layout: tuple[Array, Array]) -> Array:
    """One matrix for each warp."""
    rows, columns = layout
    by_warp = elements[: len(rows)].reshape(len(rows), -1, WARP).transpose(1, 0, 2)
    matrices = np.empty((len(by_warp), rows.max() + 1, columns.max() + 1), elements.dtype)
    matrices[:, rows, columns] = by_warp
    return matrices


def fragments(matrices: Array, layout: tuple[Array, Array]) -> Array:
    return matrices[:, layout[0], layout[1]].transpose(1, 0, 2).reshape(len(layout[0]), -1)


def _spread(values: list[Array], poisons: list[Array | None], kind: str) -> Array:
    """The poison of A·B + C, where A is of `kind`. It spreads along A's rows and B's columns."""
    a, b, c = (
        np.zeros(value.shape, int) if poison is None else poison
        for value, poison in zip(values, poisons, strict=True)
    )
    from_a, from_b = a.max(axis=2, keepdims=True), b.max(axis=1, keepdims=True)
    if kind[0] in "su":
        # Integers have no NaN, so a tail of garbage times a tail of zeros is zero. Poison marks
        # whole registers, and the last element of each is the one that is surely in the tail.
        last = slice(_per_register(kind) - 1, None, _per_register(kind))
        bad_a, bad_b = a[:, :, last] != 0, b[:, last] != 0
        from_a = from_a * (bad_a @ (abs(values[1][:, last]) + bad_b) > 0)
        from_b = from_b * ((abs(values[0][:, :, last]) + bad_a) @ bad_b > 0)
    return np.maximum(np.maximum(from_a, from_b), c)


def _accumulated(total: Array, kind: str, saturates: bool) -> Array:
    if kind == "s32":
        total = total.clip(-(2**31), 2**31 - 1) if saturates else total
        return total.astype(np.int64).astype(np.int32)
    return truncate(total) if kind == "f32" else round_to(kind, "rn", total)


def multiply(instruction: Instruction, mods: Modifiers) -> Step:
    """D = A·B + C. The sum is exact, and then cut towards zero, roughly as Tensor Cores do."""
    mods.ignore("sync|aligned|row|col|s4|u4|b1|rn")
    shape, types = _shape(mods), [name for name in instruction.modifiers if name in _BITS]
    if "b1" in types:  # The count of bits in `a & b` is a product.
        mods.need("and")
        mods.need("popc")
    saturates = "s32" in types and bool(mods.take("satfinite"))
    mods.finish()
    result, *kinds = types if len(types) == 4 else [types[0], "f16", "f16", types[1]]
    if shape[2] < 4 * _per_register(kinds[0]):
        raise Unknown(f"K = {shape[2]} with .{kinds[0]}")
    layouts = [fragment_layout(role, shape, kind) for role, kind in zip("abc", kinds, strict=True)]
    targets, *sources = map(as_list, instruction.operands)
    for role, registers, kind, layout in zip("ABC", sources, kinds, layouts, strict=True):
        if len(registers) * _per_register(kind) < len(layout[0]):
            raise Unknown(f"too few registers for {role}")

    def run(resident: "ResidentBlocks") -> None:
        whole_warps(resident, instruction)
        values, poisons = [], []
        for registers, kind, layout in zip(sources, kinds, layouts, strict=True):
            packed = _per_register(kind)
            registers = registers[: len(layout[0]) // packed]
            values.append(_matrices(_held_numbers(resident, registers, kind), layout))
            poison = collect_poison(resident, instruction, registers)
            poisons.append(
                None if poison is None else _matrices(poison.repeat(packed, axis=0), layout)
            )
        total = fragments(values[0] @ values[1] + values[2], layouts[2])

        poison = None
        if any(poison is not None for poison in poisons):
            poison = fragments(_spread(values, poisons, kinds[0]), layouts[2])
        deliver_elements(resident, targets, _accumulated(total, result, saturates), poison)
        if counters := resident.launch.counters:
            counters.add(instruction, "tensor_ops", resident.group.warps)
            counters.add(instruction, "tensor_fmas", resident.group.warps * math.prod(shape))

    return run


def truncate(total: Array) -> Array:
    return (total.view(np.int64) & ~(2**29 - 1)).view(np.float64).astype(np.float32)


def wmma(instruction: Instruction, mods: Modifiers) -> Step:
    action = mods.need("load", "store", "mma")
    mods.ignore(f"sync|aligned|{SPACES}")
    if action == "mma":
        return multiply(instruction, mods)
    return _move_fragment(instruction, mods, action == "load")
