"""What a kernel has that is not simulated. It is all listed once a thread gets to any of it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import NotSimulated
from ..ptx.flow import register_names
from ..ptx.linker import TOO_DEEP
from ..ptx.operands import Step
from ..ptx.parser import Instruction
from ..state.threads import Shape

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

_REASONS = {
    "tcgen05": "Blackwell's Tensor Cores",
    "tex|tld4|txq|suld|sust|sured|suq": "textures and surfaces",
    "%clock.*|%globaltimer.*": "it never gives a time",
    "%reserved_smem.*": "a tiled_partition of over 32 threads",
    "%envreg.*": "synchronising a whole grid",
}
_MAX_LINES = 4  # Named for one instruction


class Gap(NamedTuple):
    name: str  # Of an instruction or a special register
    reason: str

    @property
    def aside(self) -> str:
        return f" ({self.reason})" if self.reason else ""


def reason_for(name: str) -> str:
    """For an opcode or a special register of which nothing is simulated."""
    return next((why for pattern, why in _REASONS.items() if re.fullmatch(pattern, name)), "")


def _is_simulated(special: str) -> bool:
    try:
        Shape((1, 1, 1), (1, 1, 1), 0).special(special, np.zeros(1, int))
    except NotSimulated:
        return False
    return True


def _on_lines(lines: list[int]) -> str:
    listed = ", ".join(map(str, lines[:_MAX_LINES]))
    more = f" and {len(lines) - _MAX_LINES} more" if len(lines) > _MAX_LINES else ""
    return f", on {'lines' if len(lines) > 1 else 'line'} {listed}{more}" if lines else ""


class Refusals:
    """Those of one kernel, which reads the special registers `specials`."""

    def __init__(self, specials: Iterable[str]) -> None:
        self.missing_registers = {name for name in specials if not _is_simulated(name)}
        self._lines: dict[Gap, set[int]] = defaultdict(set)

    def of_registers(self, instruction: Instruction) -> Step | None:
        """The step for an instruction that reads a missing register."""
        for name in register_names(instruction.operands) if self.missing_registers else ():
            if name in self.missing_registers:
                return self.add(instruction, Gap(name, reason_for(name)))
        return None

    def add(self, instruction: Instruction, gap: Gap) -> Step:
        if instruction.opcode != TOO_DEEP:  # Any recursion has one, and few get to it.
            self._lines[gap].update([instruction.line] if instruction.line else [])

        def run(resident: "ResidentBlocks") -> None:
            raise NotSimulated(self._message(gap, instruction.line))

        return run

    def _message(self, reached: Gap, line: int | None) -> str:
        where = f", which line {line} needs" if line else ""
        first = f"The simulator does not know `{reached.name}`{where}{reached.aside}."
        others = sorted(
            (sorted(lines), gap) for gap, lines in self._lines.items() if gap != reached
        )
        listed = [f"  `{gap.name}`{_on_lines(lines)}{gap.aside}" for lines, gap in others]
        if not listed:
            return first
        return "\n".join([first, "Nor does it know, in the same kernel:", *listed])
