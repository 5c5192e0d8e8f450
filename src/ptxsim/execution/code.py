"""From PTX to decoded basic blocks, with what a launch needs to know about them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..errors import ArgumentError, NotSimulated
from ..instructions.refusals import Refusals
from ..instructions.table import decode
from ..ptx.flow import (
    BasicBlock,
    arrange,
    is_release,
    reads_and_writes,
    register_names,
    registers_in,
    sets_flag,
)
from ..ptx.linker import Linked
from ..ptx.operands import TYPES
from ..ptx.parser import Instruction, Literal, Parsed, parse
from ..ptx.retries import relax_guesses
from ..source import Source, demangle

_EFFORT = {
    **dict.fromkeys(("fma", "bar", "barrier", "shfl", "vote", "match", "redux"), 4),
    **dict.fromkeys(("ld", "st", "movmatrix"), 20),
    **dict.fromkeys(("cp", "atom", "red", "wmma", "mma", "ldmatrix", "stmatrix", "vprintf"), 60),
    "wgmma": 240,
}
_MAX_UNREADABLE = 8  # Statements to list: text that is not PTX has no end of them.


class Code:
    """One kernel, ready to run. It holds no state of any launch."""

    def __init__(self, module: Parsed, kernel: str, source: Source) -> None:
        if module.unreadable:
            raise NotSimulated("\n".join(list(dict.fromkeys(module.unreadable))[:_MAX_UNREADABLE]))
        kernels = [name for name, function in module.functions.items() if function.is_kernel]
        if kernel not in kernels:
            listed = ", ".join(kernels) or "none"
            raise ArgumentError(f"The PTX has no kernel `{kernel}`. It has: {listed}.")
        self.name, self.source = demangle(kernel), source
        self.parameter_names = source.parameter_names(kernel)
        self.is_hopper, self.is_unoptimised = module.architecture >= 90, module.is_debug
        linked = Linked(module, kernel, source.filename, self.is_hopper)
        self.variables, self.params = linked.variables, linked.params
        self.max_threads, self.cluster = linked.max_threads, linked.cluster
        self.basic_blocks = arrange(linked.body)
        relax_guesses(self.basic_blocks)
        instructions = [
            instruction
            for basic_block in self.basic_blocks
            for instruction in basic_block.instructions
        ]

        # Whether a shared address may name another block of the cluster
        self.maps_blocks = any(instruction.opcode == "mapa" for instruction in instructions)
        self.register_sizes = {
            register.name: register.size
            for instruction in instructions
            for register in registers_in([instruction.guard, *instruction.operands])
            if "#" in register.name  # Declared, unlike %tid.x.
        }
        self.registers_read = {
            name for instruction in instructions for name in reads_and_writes(instruction)[0]
        }
        self.cell = {
            space: _narrowest_store(instructions, space) for space in ("global", "shared", "local")
        }
        self.polling_loops = {
            basic_block.loop
            for basic_block in self.basic_blocks
            for instruction in basic_block.instructions
            if instruction.opcode in ("atom", "mbarrier")
            or not {"volatile", "relaxed", "acquire"}.isdisjoint(instruction.modifiers)
        }
        self.mbarrier_waits = {
            basic_block.loop: instruction
            for basic_block in self.basic_blocks
            for instruction in basic_block.instructions
            if not {"test_wait", "try_wait"}.isdisjoint(instruction.modifiers)
        }
        readers, releases = self._with(self._reads_a_signal), self._with(is_release)
        self.global_polls = {
            basic_block.loop
            for basic_block in readers
            if basic_block.loop and basic_block.loop not in self.mbarrier_waits
        }
        # Where a block that is made to lag is held: before it can signal.
        self.lag_points = releases or self._with(_may_signal)
        self.reads_signals = bool(readers)
        self.has_flags = bool(readers or releases)
        self.largest_count = max(set(_counts(instructions)) - set(self.variables), default=0)
        lasting = frozenset().union(*(basic_block.live for basic_block in self.basic_blocks))
        refusals = self._refuse_special_registers()
        held = len(lasting) + max(
            _decode(basic_block, lasting, refusals) for basic_block in self.basic_blocks
        )
        local = sum(
            variable.size or 0 for variable in self.variables.values() if variable.space == "local"
        )
        self.bytes_per_thread = 8 * held + local * (1 + 8 // self.cell["local"])
        self.static_shared = sum(
            variable.size or 0 for variable in self.variables.values() if variable.space == "shared"
        )

    def __del__(self) -> None:
        """Loops make cycles, which would hold every step until Python next walks its whole heap."""
        for basic_block in getattr(self, "basic_blocks", ()):
            basic_block.targets, basic_block.loop = [], None

    def _with(self, test: Callable[[Instruction], bool]) -> set[BasicBlock]:
        return {each for each in self.basic_blocks if any(map(test, each.instructions))}

    def _reads_a_signal(self, instruction: Instruction) -> bool:
        """Whether it may be reading another block's flag, ticket or lock."""
        if instruction.spaces and "global" not in instruction.spaces:
            return False
        if instruction.opcode == "atom":
            return not self.registers_read.isdisjoint(register_names(instruction.operands[0]))
        modifiers = instruction.modifiers
        is_flag = "volatile" in modifiers and not modifiers[-1].startswith("f")
        return instruction.opcode == "ld" and (
            is_flag or bool({"relaxed", "acquire"} & {*modifiers})
        )

    def _refuse_special_registers(self) -> Refusals:
        """One that the simulator lacks is refused where it is read, not as the launch starts."""
        entry = self.basic_blocks[0]
        specials = entry.live - self.register_sizes.keys()
        refusals = Refusals(specials - {"%globaltimer"} if self.mbarrier_waits else specials)
        entry.live -= refusals.missing_registers
        return refusals

    def loop_start(self, latch: BasicBlock) -> Instruction:
        """Stands for a loop's `for` or `while`, though the compiler may have left no code there."""
        body = self.basic_blocks[latch.targets[0].rank : latch.rank]
        exits = [
            member for member in body if member.jump and any(t not in body for t in member.targets)
        ]
        inside = [instruction for basic_block in body for instruction in basic_block.instructions]
        last = [
            instruction for basic_block in exits or body for instruction in basic_block.instructions
        ][-1]
        loops = self.source.statements("for|while|do")
        if exits and any(span.start == last.line for span in loops):
            return last

        def fit(span: range) -> tuple[int, int]:
            return sum(any(n in span for n in (x.line, *x.callers)) for x in inside), -len(span)

        span = max(loops, key=fit, default=range(0))
        lines = (last.line, *last.callers)
        for level, line in enumerate(lines):
            if line in span:
                return replace(last, line=span.start, callers=last.callers[level:])
        return last


@functools.lru_cache(maxsize=32)
def load_code(ptx: str, kernel: str, source: Source) -> Code:
    return Code(parse(ptx), kernel, source)


def _may_signal(instruction: Instruction) -> bool:
    is_atomic = instruction.opcode in ("atom", "red") and instruction.spaces in ([], ["global"])
    return is_atomic or sets_flag(instruction)


def _counts(instructions: list[Instruction]) -> Iterator[int]:
    """The constants that a loop might count from or to."""
    for instruction in instructions:
        if instruction.opcode in ("mov", "setp") and instruction.modifiers[-1] in ("s32", "u32"):
            texts = [
                one.text.lstrip("-") for one in instruction.operands if isinstance(one, Literal)
            ]
            yield from (int(text) for text in texts if text.isdigit())


def _narrowest_store(instructions: list[Instruction], space: str) -> int:
    """In bytes, up to 4."""
    widths = [4]
    for instruction in instructions:
        is_store = instruction.opcode in ("st", "atom", "red") or "store" in instruction.modifiers
        if instruction.opcode == "stmatrix":  # Unless it transposes, it keeps words whole.
            is_store = space == "shared" and "trans" in instruction.modifiers
        if is_store and (space in instruction.spaces or not instruction.spaces):
            widths += [TYPES[m].itemsize for m in instruction.modifiers if m in TYPES]
    return min(widths)


def _decode(basic_block: BasicBlock, lasting: frozenset[str], refusals: Refusals) -> int:
    """Fill in the steps, each with the registers that it is the last to use.

    An unrolled loop names thousands of registers, too many to keep. Gives the most held at once.
    """
    needed: set[str] = set()
    most = 0
    for instruction in reversed(basic_block.instructions):
        reads, writes = reads_and_writes(instruction)
        finished = list({*reads, *writes} - needed - lasting)
        needed.difference_update(writes)
        needed.update(name for name in reads if name not in lasting)
        most = max(most, len(needed))
        if instruction is not basic_block.jump:
            basic_block.steps.append((decode(instruction, refusals), finished))
    basic_block.steps.reverse()
    basic_block.effort = 4 + sum(
        _EFFORT.get(instruction.opcode, 1) for instruction in basic_block.instructions
    )
    return most
