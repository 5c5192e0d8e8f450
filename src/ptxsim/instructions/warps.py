"""Instructions by which the lanes of a warp exchange values."""

from typing import TYPE_CHECKING

import numpy as np

from ..ptx.flow import register_names
from ..ptx.operands import REDUCTIONS, Modifiers, Step, as_list, reader
from ..ptx.parser import Instruction, Register
from ..state.threads import WARP

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
FULL_MASK = np.array([2**WARP - 1], np.uint32)
_LANES = np.arange(WARP, dtype=np.uint32)


def lane_bits(flags: Array) -> Array:
    """For each thread, its warp's flags as one 32-bit word."""
    return np.packbits(flags, bitorder="little").view(np.uint32).repeat(WARP)


def _of_each_lane(resident: "ResidentBlocks", value: Array) -> Array:
    """A row for each thread, of its warp's 32 values."""
    return np.broadcast_to(value, resident.size).reshape(-1, WARP).repeat(WARP, axis=0)


def _partners(resident: "ResidentBlocks", instruction: Instruction) -> Array:
    """For each thread, the bits of the lanes that take part with it."""
    return reader(instruction.operands[-1], "b32")(resident.registers.values) & lane_bits(
        resident.group.mask
    )


def _finish(resident: "ResidentBlocks", instruction: Instruction, *results: Array) -> None:
    """Write results that depend on all the partners, and so carry the poison of any."""
    poison = resident.registers.poison_in(register_names(instruction.operands[1]), instruction)
    if poison is not None:
        poison = (
            _of_each_lane(resident, poison)
            * (_partners(resident, instruction)[:, None] >> _LANES & 1)
        ).max(axis=1)
    for target, result in zip(as_list(instruction.operands[0]), results, strict=False):
        if isinstance(target, Register):
            resident.registers.write(target.name, result, poison)


def shuffle(instruction: Instruction, mods: Modifiers) -> Step:
    mods.need("sync")
    mode = mods.need("up", "down", "bfly", "idx")
    targets = as_list(instruction.operands[0])
    value, choice, limits = (reader(operand, "s32") for operand in instruction.operands[1:4])
    value_names, choice_names = (register_names(instruction.operands[n]) for n in (1, 2))

    def run(resident: "ResidentBlocks") -> None:
        registers, threads = resident.registers, np.arange(resident.size)
        lane, by, packed = threads % WARP, choice(registers.values) & 31, limits(registers.values)
        segment = packed >> 8 & 31
        edge = lane & segment | packed & 31 & ~segment
        wanted = {
            "up": lane - by,
            "down": lane + by,
            "bfly": lane ^ by,
            "idx": lane & segment | by & ~segment,
        }[mode]
        valid = wanted >= edge if mode == "up" else wanted <= edge
        source = threads - lane + np.where(valid, wanted, lane)

        resident.depends_on(choice_names, instruction, "address")
        poison = registers.poison_in(value_names, instruction)
        poison = None if poison is None else poison[source]
        absent = np.flatnonzero(resident.group.mask & ~resident.group.mask[source])
        if len(absent) and resident.launch.check:
            report = resident.launch.report
            first = resident.first_thread
            lanes = source[absent] % WARP
            poison = np.zeros(resident.size, int) if poison is None else poison
            poison[absent] = resident.taints.issue(
                instruction,
                len(absent),
                lambda n: report.absent_lane(instruction, first + absent[n], lanes[n]),
            )
        registers.write(
            targets[0].name, np.broadcast_to(value(registers.values), resident.size)[source], poison
        )
        for target in targets[1:]:
            registers.write(target.name, valid)

    return run


def vote(instruction: Instruction, mods: Modifiers) -> Step:
    mods.need("sync")
    mode = mods.need("all", "any", "uni", "ballot")
    predicate = reader(instruction.operands[1], "pred")

    def run(resident: "ResidentBlocks") -> None:
        voters = _partners(resident, instruction)
        ayes = lane_bits(resident.group.mask & predicate(resident.registers.values)) & voters
        results = {
            "all": ayes == voters,
            "any": ayes != 0,
            "uni": (ayes == voters) | (ayes == 0),
            "ballot": ayes,
        }
        _finish(resident, instruction, results[mode])

    return run


def match(instruction: Instruction, mods: Modifiers) -> Step:
    mods.need("sync")
    mode, source = mods.need("any", "all"), reader(instruction.operands[1], mods.type)

    def run(resident: "ResidentBlocks") -> None:
        value, partners = source(resident.registers.values), _partners(resident, instruction)
        equal = np.packbits(_of_each_lane(resident, value) == value[:, None], bitorder="little")
        same = equal.view(np.uint32) & partners
        agree = same == partners
        _finish(resident, instruction, same if mode == "any" else same * agree, agree)

    return run


def reduce(instruction: Instruction, mods: Modifiers) -> Step:
    mods.need("sync")
    name, source = mods.need(*REDUCTIONS), reader(instruction.operands[1], mods.type)

    def run(resident: "ResidentBlocks") -> None:
        value = source(resident.registers.values)
        neutral = 0 if name in ("add", "xor") else value[:, None]
        taking_part = _partners(resident, instruction)[:, None] >> _LANES & 1
        terms = np.where(taking_part, _of_each_lane(resident, value), neutral)
        _finish(resident, instruction, REDUCTIONS[name].reduce(terms, axis=1, dtype=value.dtype))

    return run


def active_mask(instruction: Instruction, mods: Modifiers) -> Step:
    target = instruction.operands[0].name
    return lambda resident: resident.registers.write(target, lane_bits(resident.group.mask))


def elect(instruction: Instruction, mods: Modifiers) -> Step:
    """One lane of each warp is chosen: here, the lowest."""
    mods.need("sync")

    def run(resident: "ResidentBlocks") -> None:
        chosen = (_partners(resident, instruction)[:, None] >> _LANES & 1).argmax(axis=1)
        results = (chosen.astype(np.uint32), chosen == np.arange(resident.size) % WARP)
        _finish(resident, instruction, *results)

    return run
