"""Instructions that stay within one thread's registers: arithmetic, comparisons and moves."""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ptx.addresses import in_space
from ..ptx.flow import register_names
from ..ptx.operands import (
    FLOATS,
    TYPES,
    UNSIGNED,
    Modifiers,
    Step,
    Unknown,
    as_list,
    halves,
    on_each_half,
    reader,
    widen,
)
from ..ptx.parser import Instruction, Register
from . import floats, integers
from .integers import Operation
from .rounding import flush, round_to, to_double

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray

_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b) if a.dtype.kind == "f" else a != b,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    # These are also true when either side is NaN.
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
_LOGIC = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _step(instruction: Instruction, operation: Operation, poison_of: Any = None) -> Step:
    """Apply a function to the sources. Unless `poison_of` knows better, any poison spreads."""
    function, kinds = operation
    results = as_list(instruction.operands[0])
    sources = [part for operand in instruction.operands[1:] for part in as_list(operand)]
    if len(sources) != len(kinds):
        raise Unknown(f"{len(sources)} sources in place of {len(kinds)}")
    readers = [reader(source, kind) for source, kind in zip(sources, kinds, strict=True)]
    names = register_names(sources)
    several = isinstance(instruction.operands[0], list)

    def run(resident: "ResidentBlocks") -> None:
        registers = resident.registers
        values = registers.values
        arguments = [read(values) for read in readers]
        outcome = function(*arguments)
        poison = registers.poison_in(names, instruction) if registers.poison else None
        if poison is not None and poison_of:
            per_thread = [registers.poison_in(register_names(s), instruction) for s in sources]
            poison = poison_of(
                arguments, [np.zeros(1, int) if one is None else one for one in per_thread]
            )
        if several:
            for result, value in zip(results, outcome, strict=False):
                if isinstance(result, Register):
                    registers.write(result.name, value, poison)
        else:
            result = results[0]
            registers.write(result.name, widen(outcome, result.size), poison)

    return run


def calculate(instruction: Instruction, mods: Modifiers) -> Step:
    table = floats.TABLE if any(kind in FLOATS for kind in mods.types) else integers.TABLE
    if instruction.opcode not in table:
        raise mods.unknown()
    decisive = {"and": 0, "or": -1}.get(instruction.opcode)

    def unless_decided(arguments: list[Array], poisons: list[Any]) -> Array:
        """`false && garbage` is false, whatever the garbage."""
        a, b = (
            (value == np.array(decisive).astype(value.dtype)) & (poison == 0)
            for value, poison in zip(arguments, poisons, strict=True)
        )
        return np.where(a | b, 0, np.maximum(*poisons))

    operation = table[instruction.opcode](mods)
    mods.finish()  # An unknown modifier is a better reason than the operand that it brings.
    return _step(instruction, operation, None if decisive is None else unless_decided)


def _comparison(mods: Modifiers, kind: str) -> Callable[[Array, Array], Array]:
    test, ftz = _COMPARISONS[mods.need(*_COMPARISONS)], mods.take("ftz")
    if ftz:
        return lambda a, b: test(flush(to_double(a, kind), kind), flush(to_double(b, kind), kind))
    if kind == "bf16":
        return lambda a, b: test(to_double(a, kind), to_double(b, kind))
    return test


def set_predicate(instruction: Instruction, mods: Modifiers) -> Step:
    kind = mods.type.removesuffix("x2")
    test, logic = _comparison(mods, kind), _LOGIC.get(mods.take(*_LOGIC))
    both = isinstance(instruction.operands[0], list)

    def run(a: Array, b: Array, other: Any = None) -> Any:
        if kind != mods.types[0]:
            pairs = zip(halves(a), halves(b), strict=True)
            answers = [test(x.view(TYPES[kind]), y.view(TYPES[kind])) for x, y in pairs]
        else:
            answers = [test(a, b)]
            if both:
                answers.append(~answers[0])
        if logic:
            answers = [logic(answer, other) for answer in answers]
        return answers if both else answers[0]

    step = _step(instruction, (run, [mods.type] * 2 + (["pred"] if logic else [])))
    left, right = (reader(side, mods.type) for side in instruction.operands[1:3])

    def watched(resident: "ResidentBlocks") -> None:
        if resident.watch:
            values = resident.registers.values
            resident.watch.compared(instruction, resident.group, left(values), right(values))
        step(resident)

    return watched


def set_value(instruction: Instruction, mods: Modifiers) -> Step:
    """A comparison that gives 1.0 or all ones for true."""
    target, source = mods.types
    kind, element = source.removesuffix("x2"), target.removesuffix("x2")
    test, logic = _comparison(mods, kind), _LOGIC.get(mods.take(*_LOGIC))
    ones = np.array([-1]).astype(np.uint16 if kind != source else TYPES[target])
    true = round_to(element, "rn", np.ones(1)) if target in FLOATS else ones
    if logic and kind != source:
        raise Unknown("a predicate with a pair")

    def run(a: Array, b: Array, other: Any = None) -> Array:
        return np.where(
            logic(test(a, b), other) if logic else test(a, b), true, np.zeros_like(true)
        )

    return _step(
        instruction, (on_each_half(run, source), [source] * 2 + (["pred"] if logic else []))
    )


def select(instruction: Instruction, mods: Modifiers) -> Step:
    """selp chooses by a predicate, and slct by a sign. Only the chosen side's poison passes."""
    by_sign = instruction.opcode == "slct"

    def choose(a: Any, b: Any, choice: Array) -> Array:
        return np.where(choice >= 0 if by_sign else choice, a, b)

    def poison_of(arguments: list[Array], poisons: list[Any]) -> Array:
        return np.maximum(choose(poisons[0], poisons[1], arguments[2]), poisons[2])

    kinds = [mods.types[0]] * 2 + [mods.types[1] if by_sign else "pred"]
    return _step(instruction, (choose, kinds), poison_of)


def move(instruction: Instruction, mods: Modifiers) -> Step:
    """A copy, which may pack a vector into one register or unpack it."""
    target, source = instruction.operands
    parts, size = max(len(as_list(target)), len(as_list(source))), TYPES[mods.type].itemsize
    if not isinstance(target, list) and not isinstance(source, list):
        return _step(instruction, (lambda a: a, [mods.type]))
    bits = 8 * size // parts

    def unpack(whole: Array) -> list[Array]:
        return [(whole >> bits * part).astype(UNSIGNED[size // parts]) for part in range(parts)]

    def pack(*pieces: Array) -> object:
        return sum(piece.astype(UNSIGNED[size]) << bits * part for part, piece in enumerate(pieces))

    if isinstance(target, list):
        return _step(instruction, (unpack, [f"b{8 * size}"]))
    # As for loads, one good part is enough to trust the whole.
    return _step(
        instruction, (pack, [f"b{bits}"] * parts), lambda _, poisons: reduce(np.minimum, poisons)
    )


def convert_address(instruction: Instruction, mods: Modifiers) -> Step:
    """Every address is already generic."""
    mods.ignore("to|global|shared(::cta|::cluster)?|local|const|param")
    return move(instruction, mods)


def is_in_space(instruction: Instruction, mods: Modifiers) -> Step:
    space = mods.need("global", "shared", "local", "const")
    return _step(instruction, (lambda address: in_space(address, space), ["s64"]))
