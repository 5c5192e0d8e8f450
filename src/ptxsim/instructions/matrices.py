"""ldmatrix, stmatrix and movmatrix, which move 8 × 8 pieces of 16-bit elements.

A piece is one register of each lane: lane i holds two neighbours in row i // 4. In memory, lanes 8i
to 8i + 7 give the addresses of the rows of the i-th piece.
"""

from typing import TYPE_CHECKING

import numpy as np

from ..counting.costs import IDLE, WARP
from ..ptx.operands import Modifiers, Step, as_list
from ..ptx.parser import Instruction
from .tensor import deliver_elements, held_elements, whole_warps
from .transfers import address_reader, collect_poison

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray


def _to_lanes(rows: Array, pieces: int, transposed: bool) -> Array:
    """From a column for each row of a piece, to a column for each lane."""
    tiles = rows.T.reshape(-1, pieces, 8, 8)
    tiles = tiles.swapaxes(2, 3) if transposed else tiles
    return tiles.reshape(-1, pieces, WARP, 2).transpose(1, 3, 0, 2).reshape(2 * pieces, -1)


def _to_rows(held: Array, pieces: int, transposed: bool) -> Array:
    """The reverse. Pieces that are not transposed may be in whole words."""
    across = 4 * len(held) // pieces
    tiles = held.reshape(pieces, across // 4, -1, WARP).transpose(2, 0, 3, 1)
    tiles = tiles.reshape(-1, pieces, 8, across)
    return (tiles.swapaxes(2, 3) if transposed else tiles).reshape(-1, across).T


def _is_transposed(mods: Modifiers) -> bool:
    mods.need("m8n8")
    mods.ignore("sync|aligned|shared(::cta)?|x1|x2|x4")
    return bool(mods.take("trans"))


def _rows(
    resident: "ResidentBlocks", instruction: Instruction, addresses: Array, pieces: int
) -> tuple[Array, Array]:
    """Count the access. Gives each row's address, and the thread that named it."""
    giving = resident.group.ids % WARP < 8 * pieces
    if counters := resident.launch.counters:
        kind = "load" if instruction.opcode == "ldmatrix" else "store"
        counters.access(instruction, kind, resident, np.where(giving, addresses, IDLE), 16)
    return addresses[giving], resident.group.ids[giving]


def load_matrix(instruction: Instruction, mods: Modifiers) -> Step:
    transposed, targets = _is_transposed(mods), as_list(instruction.operands[0])
    where, pieces = address_reader(instruction, instruction.operands[1]), len(targets)

    def run(resident: "ResidentBlocks") -> None:
        whole_warps(resident, instruction)
        addresses, ids = _rows(resident, instruction, where(resident), pieces)
        values, poison = resident.memory.load(instruction, addresses, ids, 2, 8)
        poison = None if poison is None else _to_lanes(poison, pieces, transposed)
        deliver_elements(resident, targets, _to_lanes(values, pieces, transposed), poison)
        whole_warps(resident, instruction)

    return run


def store_matrix(instruction: Instruction, mods: Modifiers) -> Step:
    """It is one instruction of the whole warp, so every lane sees all that it has stored."""
    transposed, sources = _is_transposed(mods), as_list(instruction.operands[1])
    where, pieces = address_reader(instruction, instruction.operands[0]), len(sources)
    size = 2 if transposed else 4

    def run(resident: "ResidentBlocks") -> None:
        whole_warps(resident, instruction)
        addresses, ids = _rows(resident, instruction, where(resident), pieces)
        values = _to_rows(held_elements(resident, sources, size), pieces, transposed)
        if (poison := collect_poison(resident, instruction, sources)) is not None:
            poison = _to_rows(poison.repeat(4 // size, axis=0), pieces, transposed)
        resident.memory.store(instruction, addresses, ids, values, poison)
        whole_warps(resident, instruction)

    return run


def move_matrix(instruction: Instruction, mods: Modifiers) -> Step:
    """Transpose one piece."""
    mods.need("trans")
    _is_transposed(mods)
    target, source = instruction.operands

    def transpose(held: Array) -> Array:
        return _to_lanes(_to_rows(held, 1, transposed=False), 1, transposed=True)

    def run(resident: "ResidentBlocks") -> None:
        whole_warps(resident, instruction)
        if (poison := collect_poison(resident, instruction, [source])) is not None:
            poison = transpose(poison.repeat(2, axis=0))
        values = transpose(held_elements(resident, [source], 2))
        deliver_elements(resident, [target], values, poison)

    return run
