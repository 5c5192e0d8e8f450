"""Tensor Core instructions, for which a warp's registers together hold a small matrix.

A layout gives the (row, column) of every element that every lane holds. mma's layouts are those of
the PTX manual. WMMA's are officially opaque; the hardware builds them from mma's, and so do we.
"""

import functools
import re
from typing import TYPE_CHECKING

import numpy as np

from ..counting.costs import IDLE, WARP
from ..ptx.flow import register_names
from ..ptx.operands import TYPES, Modifiers, Step, Unknown, as_list, join_halves, reader
from ..ptx.parser import Instruction
from .rounding import round_to, to_double
from .transfers import SPACES, address_reader, collect_poison, deliver

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_LANES = np.arange(WARP)


@functools.cache
def fragment_layout(role: str, shape: tuple[int, ...], kind: str) -> tuple[Array, Array]:
    """Rows and columns, indexed by [element, lane]. Fragments are made of pieces 8 lines high."""
    m, n, k = shape
    line, position = _LANES // 4, _LANES % 4
    run = 1 if kind == "tf32" else 2  # Neighbouring elements that one lane holds.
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
    name = mods.need(
        "m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m16n8k16", "m16n8k8", "m16n8k4"
    )
    if not set(mods.types) <= {"f16", "bf16", "tf32", "f32"}:
        raise Unknown
    return tuple(map(int, re.findall(r"\d+", name)))


def _whole_warps(resident: "ResidentBlocks", instruction: Instruction) -> None:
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
    words = np.array(
        [
            resident.group.pick(reader(source, "b32")(resident.registers.values))
            for source in sources
        ]
    )
    if size == 4:
        return words
    return (
        words.view(np.uint16)
        .reshape(len(words), -1, 2)
        .transpose(0, 2, 1)
        .reshape(2 * len(words), -1)
    )


def _deliver(
    resident: "ResidentBlocks", targets: list[object], elements: Array, poison: Array | None
) -> None:
    """The reverse. WMMA's f16 fragments have more registers than they need, and repeat."""
    if elements.itemsize == 2:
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
    verb, kind = ("reads", "load") if is_load else ("writes", "store")

    def run(resident: "ResidentBlocks") -> None:
        _whole_warps(resident, instruction)
        resident.depends_on(register_names(strides), instruction, "address")
        group, launch = resident.group, resident.launch
        start = where(resident).reshape(-1, WARP)
        pitch = group.pick(read_stride(resident.registers.values)).reshape(-1, WARP) * np.int64(
            size
        )
        askew = (start % min(32, line_bytes) != 0) | (pitch % 16 != 0)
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

        if launch.counters and size == 2 and role != "c" and start.flat[0] < 2**32:
            # As ldmatrix does it: each lane fetches 16 bytes, and 8 lanes an 8 × 8 piece.
            column, line = np.divmod(np.arange(major.size // 8), int(major.max()) + 1)
            for first in range(0, len(line), WARP):
                lanes = slice(first, first + WARP)
                pieces = np.full(start.shape, IDLE)
                pieces[:, : len(line[lanes])] = (
                    start[:, :1] + line[lanes] * pitch[:, :1] + 16 * column[lanes]
                )
                launch.counters.access(instruction, kind, resident, pieces.ravel(), 16)
        elif launch.counters:
            together = 2 if minor[1, 0] == minor[0, 0] + 1 else 1
            for row in addresses[::together]:
                launch.counters.access(instruction, kind, resident, row, size * together)

        ids = np.tile(group.ids, len(major))
        if is_load:
            values, poison = resident.memory.load(instruction, addresses.ravel(), ids, size, 1)
            _deliver(
                resident,
                registers,
                values.reshape(addresses.shape),
                None if poison is None else poison.reshape(addresses.shape),
            )
            _whole_warps(
                resident, instruction
            )  # Not after a store: there, racecheck wants a barrier.
        else:
            poison = collect_poison(resident, instruction, registers)
            poison = None if poison is None else poison.repeat(4 // size, axis=0).reshape(1, -1)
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


def multiply(instruction: Instruction, mods: Modifiers) -> Step:
    """D = A·B + C. The sum is exact, and then cut towards zero, roughly as Tensor Cores do."""
    mods.ignore("sync|aligned|row|col")
    shape, types = _shape(mods), mods.types
    result, *kinds = types if len(types) == 4 else [types[0], "f16", "f16", types[1]]
    layouts = [fragment_layout(role, shape, kind) for role, kind in zip("abc", kinds, strict=True)]
    targets, *sources = map(as_list, instruction.operands)

    def run(resident: "ResidentBlocks") -> None:
        _whole_warps(resident, instruction)
        values, poisons = [], []
        for registers, kind, layout in zip(sources, kinds, layouts, strict=True):
            size = TYPES[kind].itemsize
            registers = registers[: len(layout[0]) * size // 4]
            bits = held_elements(resident, registers, size)
            bits = bits & ~np.uint32(2**13 - 1) if kind == "tf32" else bits
            values.append(_matrices(to_double(bits.view(TYPES[kind]), kind), layout))
            poison = collect_poison(resident, instruction, registers)
            poisons.append(
                None if poison is None else _matrices(poison.repeat(4 // size, axis=0), layout)
            )
        total = fragments(values[0] @ values[1] + values[2], layouts[2])

        poison = None
        if any(
            poison is not None for poison in poisons
        ):  # It spreads along A's rows and B's columns.
            a, b, c = (
                np.zeros(v.shape, int) if p is None else p
                for v, p in zip(values, poisons, strict=True)
            )
            spread = np.maximum(a.max(axis=2, keepdims=True), b.max(axis=1, keepdims=True))
            poison = fragments(np.maximum(spread, c), layouts[2])
        _deliver(
            resident,
            targets,
            truncate(total) if result == "f32" else round_to(result, "rn", total),
            poison,
        )
        if resident.launch.counters:
            resident.launch.counters.add(instruction, "tensor_ops", resident.group.warps)
            resident.launch.counters.add(
                instruction, "tensor_fmas", resident.group.warps * int(np.prod(shape))
            )

    return run


def truncate(total: Array) -> Array:
    return (total.view(np.int64) & ~(2**29 - 1)).view(np.float64).astype(np.float32)


def wmma(instruction: Instruction, mods: Modifiers) -> Step:
    action = mods.need("load", "store", "mma")
    mods.ignore(f"sync|aligned|{SPACES}")
    if action == "mma":
        return multiply(instruction, mods)
    return _move_fragment(instruction, mods, action == "load")


def load_matrix(instruction: Instruction, mods: Modifiers) -> Step:
    """ldmatrix: lanes 8i to 8i + 7 give the addresses of the rows of the i-th 8 × 8 piece."""
    mods.need("m8n8")
    mods.ignore("sync|aligned|shared(::cta)?|x1|x2|x4")
    transposed, targets = mods.take("trans"), as_list(instruction.operands[0])
    where, pieces = address_reader(instruction, instruction.operands[1]), len(targets)

    def to_lanes(rows: Array) -> Array:
        tiles = rows.T.reshape(-1, pieces, 8, 8)
        tiles = tiles.swapaxes(2, 3) if transposed else tiles
        return tiles.reshape(-1, pieces, WARP, 2).transpose(1, 3, 0, 2).reshape(2 * pieces, -1)

    def run(resident: "ResidentBlocks") -> None:
        _whole_warps(resident, instruction)
        group, addresses = resident.group, where(resident)
        giving = group.ids % WARP < 8 * pieces
        if resident.launch.counters:
            resident.launch.counters.access(
                instruction, "load", resident, np.where(giving, addresses, IDLE), 16
            )
        values, poison = resident.memory.load(
            instruction, addresses[giving], group.ids[giving], 2, 8
        )
        _deliver(
            resident,
            targets,
            to_lanes(values),
            None if poison is None else to_lanes(poison),
        )
        _whole_warps(resident, instruction)

    return run
