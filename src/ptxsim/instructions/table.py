"""The instruction table. Each instruction is decoded once, into a function of the blocks."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..ptx.flow import reads_and_writes
from ..ptx.operands import Modifiers, Step, Unknown, form_of, reader
from ..ptx.parser import Instruction
from . import (
    arithmetic,
    barriers,
    clusters,
    floats,
    integers,
    matrices,
    mbarriers,
    services,
    tensor,
    tma,
    transfers,
    warps,
    wgmma,
)
from .refusals import Gap, Refusals, reason_for

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks


def _copy(instruction: Instruction, mods: Modifiers) -> Step:
    if "bulk" in mods.left:
        return tma.copy_bulk(instruction, mods)
    if "mbarrier" in mods.left:
        return mbarriers.arrive_after_copies(instruction, mods)
    return transfers.copy_async(instruction, mods)


# Branches and returns are not here: they end a basic block, and the executor follows them.
TABLE: dict[str, Callable[[Instruction, Modifiers], Step]] = {
    **dict.fromkeys([*integers.TABLE, *floats.TABLE], arithmetic.calculate),
    "setp": arithmetic.set_predicate,
    "set": arithmetic.set_value,
    "selp": arithmetic.select,
    "slct": arithmetic.select,
    "mov": arithmetic.move,
    "cvta": arithmetic.convert_address,
    "isspacep": arithmetic.is_in_space,
    "ld": transfers.load,
    "ldu": transfers.load,
    "st": transfers.store,
    "atom": transfers.atomic,
    "red": transfers.atomic,
    "cp": _copy,
    "bar": barriers.barrier,
    "barrier": barriers.barrier,
    "mbarrier": mbarriers.mbarrier,
    "membar": barriers.fence,
    "fence": barriers.fence,
    "shfl": warps.shuffle,
    "vote": warps.vote,
    "match": warps.match,
    "redux": warps.reduce,
    "activemask": warps.active_mask,
    "elect": warps.elect,
    "mapa": clusters.map_address,
    "wgmma": wgmma.wgmma,
    "setmaxnreg": wgmma.set_registers,
    "wmma": tensor.wmma,
    "mma": tensor.multiply,
    "ldmatrix": matrices.load_matrix,
    "stmatrix": matrices.store_matrix,
    "movmatrix": matrices.move_matrix,
    "vprintf": services.printf,
    "__assertfail": services.abort,
    "trap": services.abort,
    "prefetch": services.hint,
    "prefetchu": services.hint,
    "applypriority": services.hint,
    "createpolicy": services.create_policy,
    "griddepcontrol": services.await_grid,
    "nanosleep": services.hint,
}


def decode(instruction: Instruction, refusals: Refusals) -> Step:
    """An instruction that is not fully understood is an error for any thread that gets to it."""
    try:
        step = refusals.of_registers(instruction) or _understand(instruction)
    except Unknown as reason:
        step = refusals.add(instruction, Gap(str(instruction), str(reason)))
    return _guarded(instruction, step) if instruction.guard else step


def _understand(instruction: Instruction) -> Step:
    if instruction.opcode not in TABLE:
        raise Unknown(reason_for(instruction.opcode))
    mods = Modifiers(instruction)
    try:
        step = TABLE[instruction.opcode](instruction, mods)
    except (LookupError, ValueError, AttributeError, TypeError):
        forms = ", ".join(map(form_of, instruction.operands)) or "none"
        raise Unknown(f"these operands: {forms}") from None
    mods.finish()
    return step


def _guarded(instruction: Instruction, step: Step) -> Step:
    assert instruction.guard
    guard, names = reader(instruction.guard, "pred"), [instruction.guard.name]
    _, written = reads_and_writes(instruction)

    def run(resident: "ResidentBlocks") -> None:
        registers = resident.registers
        resident.depends_on(names, instruction, "branch")
        chosen, rest = resident.group.split(guard(registers.values))
        if chosen:
            before = resident.group, registers.needed_elsewhere
            if rest:
                resident.group, registers.needed_elsewhere = chosen, written
            step(resident)
            resident.group, registers.needed_elsewhere = before

    return run
