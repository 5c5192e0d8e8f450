"""From a program to decoded stretches, with what a launch needs to know about them."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from ..compiler import Program, compile_simulated, needs_hopper
from ..compiler.scan import statements
from .instructions.table import decode
from .ptx.flow import Stretch, arrange, reads_and_writes, registers_in
from .ptx.linker import Linked
from .ptx.operands import TYPES
from .ptx.parser import Instruction, Literal, parse

_EFFORT = {
    **dict.fromkeys(("fma", "bar", "barrier", "shfl", "vote", "match", "redux"), 4),
    **dict.fromkeys(("ld", "st"), 20),
    **dict.fromkeys(("cp", "atom", "red", "wmma", "mma", "ldmatrix", "vprintf"), 60),
    "wgmma": 240,
}


class Code:
    """One kernel, ready to run. It holds no state of any launch."""

    def __init__(self, program: Program) -> None:
        compiled = compile_simulated(program)
        self.is_hopper = needs_hopper(program)
        module = parse(compiled.code.decode(errors="replace"))
        linked = Linked(module, compiled.symbol, program.filename, self.is_hopper)
        self._text = program.text
        self.variables, self.params = linked.variables, linked.params
        self.max_threads, self.cluster = linked.max_threads, linked.cluster
        self.stretches = arrange(linked.body)
        instructions = [each for stretch in self.stretches for each in stretch.instructions]

        self.register_sizes = {
            register.name: register.size
            for each in instructions
            for register in registers_in([each.guard, *each.operands])
            if "#" in register.name  # Declared, unlike %tid.x.
        }
        self.registers_read = {name for each in instructions for name in reads_and_writes(each)[0]}
        self.cell = {
            space: _narrowest_store(instructions, space) for space in ("global", "shared", "local")
        }
        self.polling_loops = {
            stretch.loop
            for stretch in self.stretches
            for each in stretch.instructions
            if each.opcode in ("atom", "mbarrier")
            or not {"volatile", "relaxed", "acquire"}.isdisjoint(each.modifiers)
        }
        self.mbarrier_waits = {
            stretch.loop: each
            for stretch in self.stretches
            for each in stretch.instructions
            if not {"test_wait", "try_wait"}.isdisjoint(each.modifiers)
        }
        self.largest_count = max(set(_counts(instructions)) - set(self.variables), default=0)
        lasting = frozenset().union(*(stretch.live for stretch in self.stretches))
        held = len(lasting) + max(_decode(stretch, lasting) for stretch in self.stretches)
        local = sum(each.size or 0 for each in self.variables.values() if each.space == "local")
        self.bytes_per_thread = 8 * held + local * (1 + 8 // self.cell["local"])
        self.static_shared = sum(
            each.size or 0 for each in self.variables.values() if each.space == "shared"
        )

    def loop_start(self, latch: Stretch) -> Instruction:
        """Stands for a loop's `for` or `while`, though the compiler may have left no code there."""
        body = self.stretches[latch.targets[0].rank : latch.rank]
        exits = [each for each in body if each.jump and any(t not in body for t in each.targets)]
        inside = [each for stretch in body for each in stretch.instructions]
        last = [each for stretch in exits or body for each in stretch.instructions][-1]
        loops = statements(self._text, "for|while|do")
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


@functools.lru_cache(maxsize=64)
def load_code(program: Program) -> Code:
    return Code(program)


def _counts(instructions: list[Instruction]) -> Iterator[int]:
    """The constants that a loop might count from or to."""
    for each in instructions:
        if each.opcode in ("mov", "setp") and each.modifiers[-1] in ("s32", "u32"):
            texts = [one.text.lstrip("-") for one in each.operands if isinstance(one, Literal)]
            yield from (int(text) for text in texts if text.isdigit())


def _narrowest_store(instructions: list[Instruction], space: str) -> int:
    """In bytes, up to 4."""
    widths = [4]
    for each in instructions:
        if each.opcode not in ("st", "atom", "red") and "store" not in each.modifiers:
            continue
        if space in each.spaces or not each.spaces:
            widths += [TYPES[m].itemsize for m in each.modifiers if m in TYPES]
    return min(widths)


def _decode(stretch: Stretch, lasting: frozenset[str]) -> int:
    """Fill in the steps, each with the registers that it is the last to use.

    An unrolled loop names thousands of registers, too many to keep. Gives the most held at once.
    """
    needed: set[str] = set()
    most = 0
    for instruction in reversed(stretch.instructions):
        reads, writes = reads_and_writes(instruction)
        finished = list({*reads, *writes} - needed - lasting)
        needed.difference_update(writes)
        needed.update(name for name in reads if name not in lasting)
        most = max(most, len(needed))
        if instruction is not stretch.jump:
            stretch.steps.append((decode(instruction), finished))
    stretch.steps.reverse()
    stretch.effort = 4 + sum(_EFFORT.get(each.opcode, 1) for each in stretch.instructions)
    return most
