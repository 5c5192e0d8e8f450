"""Recognise an atomic that is built from compare-and-swap, as a float's atomicMax is.

Such a loop starts from a plain load, which races with the other threads' swaps. That is harmless:
the value is only a guess, and a swap with a stale guess fails and is tried again.
"""

from collections import defaultdict

from .flow import BasicBlock, reads_and_writes, register_names
from .parser import Instruction


def relax_guesses(basic_blocks: list[BasicBlock]) -> None:
    """Make each such load a relaxed atomic one."""
    swaps = [
        instruction
        for basic_block in basic_blocks
        for instruction in basic_block.instructions
        if basic_block.loop and instruction.opcode == "atom" and "cas" in instruction.modifiers
    ]
    if not swaps:
        return
    makers = defaultdict(list)
    for basic_block in basic_blocks:
        for instruction in basic_block.instructions:
            for name in reads_and_writes(instruction)[1]:
                makers[name].append(instruction)
    for swap in swaps:
        for load in _loads_of_guess(swap, makers):
            if {"relaxed", "acquire"}.isdisjoint(load.modifiers):
                load.modifiers = ["relaxed", *load.modifiers]


def _loads_of_guess(swap: Instruction, makers: dict[str, list[Instruction]]) -> list[Instruction]:
    names, loads = register_names(swap.operands[2:3]), []
    for name in names:
        for maker in makers[name]:
            if maker.opcode == "ld":
                loads.append(maker)
            elif maker.opcode == "mov":
                names += set(register_names(maker.operands[1:])) - set(names)
    is_retried = not set(names).isdisjoint(register_names(swap.operands[:1]))
    return loads if is_retried else []
