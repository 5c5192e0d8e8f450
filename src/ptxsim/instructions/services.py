"""What a kernel asks of the host: printf, a failed assert and trap; and hints, which it ignores."""

import re
import struct
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ptx.operands import Modifiers, Step
from ..ptx.parser import Instruction

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

_CONVERSION = re.compile(
    r"%([-+ #0]*(?:\d+|\*)?(?:\.(?:\d+|\*)?)?)(hh|h|ll|l|z|j|t)?([diuoxXcfFeEgGaAsp%])"
)
_MAX_PRINTS = 10_000  # As on a GPU, whose buffer fills, the rest is dropped.


def _pointer(resident: "ResidentBlocks", parameter: Any, thread: int) -> int:
    return int.from_bytes(resident.memory.bytes_at(int(parameter.text), thread)[:8], "little")


def _string(resident: "ResidentBlocks", address: int, thread: int) -> str:
    return resident.memory.bytes_at(address, thread).partition(b"\0")[0].decode(errors="replace")


def _format(resident: "ResidentBlocks", template: str, packed: bytes, thread: int) -> str:
    position = 0

    def take(code: str) -> Any:
        nonlocal position
        size = struct.calcsize(code)
        position += -position % size + size
        return struct.unpack(code, packed[position - size : position].ljust(size, b"\0"))[0]

    def convert(found: re.Match[str]) -> str:
        flags, length, letter = found.groups("")
        flags = re.sub(r"\*", lambda _: str(take("i")), flags)
        if letter in "%paA":
            return "%" if letter == "%" else hex(take("Q")) if letter == "p" else take("d").hex()
        if letter == "s":
            return f"%{flags}s" % _string(resident, take("Q"), thread)
        if letter in "fFeEgG":
            return f"%{flags}{letter}" % take("d")
        code = "q" if length and length[0] != "h" else "i"
        number = take(code if letter in "di" else code.upper())
        return f"%{flags}{letter}" % (number % 256 if letter == "c" else number)

    return _CONVERSION.sub(convert, template)


def printf(instruction: Instruction, mods: Modifiers) -> Step:
    results, (template, arguments) = instruction.operands

    def run(resident: "ResidentBlocks") -> None:
        launch, ids = resident.launch, resident.group.ids
        for thread in ids[: max(0, _MAX_PRINTS - launch.prints)]:
            text = _string(resident, _pointer(resident, template, thread), thread)
            packed = resident.memory.bytes_at(_pointer(resident, arguments, thread), thread)
            sys.stdout.write(_format(resident, text, packed, thread))
        if launch.prints <= _MAX_PRINTS < launch.prints + len(ids):
            print(f"(The simulator shows only a launch's first {_MAX_PRINTS:,} printf calls.)")
        launch.prints += len(ids)
        for result in results:
            zeros = np.zeros((1, len(ids)), np.uint32)
            resident.memory.store(
                instruction, np.full(len(ids), int(result.text)), ids, zeros, None
            )

    return run


def abort(instruction: Instruction, mods: Modifiers) -> Step:
    def run(resident: "ResidentBlocks") -> None:
        thread, what = resident.group.ids[0], "reaches a trap"
        if instruction.operands:
            condition = _string(
                resident, _pointer(resident, instruction.operands[1][0], thread), thread
            )
            what = f"fails the assertion `{condition}`"
        resident.stop(
            resident.launch.report.aborted(instruction, resident.first_thread + thread, what),
            always=True,
        )

    return run


def hint(instruction: Instruction, mods: Modifiers) -> Step:
    """Prefetching and sleeping change only how long things take."""
    mods.ignore(r"global|local|const|param|tensormap|L1|L2(::\w+)?")
    return lambda resident: None


def create_policy(instruction: Instruction, mods: Modifiers) -> Step:
    """A cache policy is opaque, and there is no cache, so any value will do."""
    mods.ignore(r"fractional|range|cvt|global|L2(::\w+)?")
    target = instruction.operands[0].name
    return lambda resident: resident.registers.write(target, np.zeros(1, np.uint64))


def await_grid(instruction: Instruction, mods: Modifiers) -> Step:
    """griddepcontrol. Launches never overlap here, so the one before has always ended."""
    mods.need("wait", "launch_dependents")
    return lambda resident: None
