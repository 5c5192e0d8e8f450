"""PTX's types, and the pieces that instructions are decoded with.

A register is one array with an element for each thread, or a single element if all threads agree.
"""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .parser import Instruction, Literal, Register

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Values = dict[str, np.ndarray]
Reader = Callable[[Values], np.ndarray]
Step = Callable[["ResidentBlocks"], None]

UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
TYPES: dict[str, np.dtype] = {
    **{f"{kind}{8 * size}": dtype for kind in "bu" for size, dtype in UNSIGNED.items()},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in UNSIGNED},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "pred": np.dtype(bool),
    # NumPy lacks these, so they are held as their bits.
    "bf16": UNSIGNED[2],
    "tf32": UNSIGNED[4],
    "f16x2": UNSIGNED[4],
    "bf16x2": UNSIGNED[4],
}
FLOATS = ("f16", "f32", "f64", "bf16", "tf32", "f16x2", "bf16x2")
REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Unknown(Exception):
    """The decoder has met an instruction, modifier or operand that it does not know."""


class Modifiers:
    """What follows an opcode. A decoder takes those that it understands; any left are unknown."""

    def __init__(self, instruction: Instruction) -> None:
        self.types = [modifier for modifier in instruction.modifiers if modifier in TYPES]
        self.left = [modifier for modifier in instruction.modifiers if modifier not in TYPES]

    @property
    def type(self) -> str:
        if len(self.types) != 1:
            raise Unknown
        return self.types[0]

    def take(self, *choices: str) -> str:
        """Remove and give the first modifier that is among `choices`, or give ""."""
        found = next((modifier for modifier in self.left if modifier in choices), "")
        if found:
            self.left.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise Unknown

    def ignore(self, pattern: str) -> None:
        """Drop modifiers that make no difference to the result, such as cache hints."""
        self.left = [modifier for modifier in self.left if not re.fullmatch(pattern, modifier)]


@functools.lru_cache(maxsize=4096)
def literal(text: str, dtype: np.dtype) -> np.ndarray:
    """A number as PTX writes it, as one element of `dtype`."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        size = (len(text) - 2) // 2
        bits = np.array([int(text[2:], 16)], UNSIGNED[size])
        return bits.view(dtype) if size == dtype.itemsize else bits.view(f"f{size}").astype(dtype)
    try:
        whole = int(text.rstrip("U"), 8 if re.fullmatch(r"0\d+", text) else 0)
    except ValueError:
        if dtype.kind != "f":
            raise Unknown from None
        return np.array([float(text)], dtype)
    return (
        np.array([whole], dtype)
        if dtype.kind == "f"
        else np.array([whole % 2**64], "u8").astype(dtype)
    )


def reader(operand: object, kind: str) -> Reader:
    """A function that fetches the operand as the PTX type `kind`."""
    dtype = TYPES[kind]
    if isinstance(operand, Literal):
        constant = literal(operand.text, dtype)
        return lambda values: constant
    if not isinstance(operand, Register):
        raise Unknown
    name = operand.name
    if operand.negated:
        return lambda values: ~values[name].view(dtype)
    if operand.size != dtype.itemsize:
        held, wanted = UNSIGNED[operand.size], UNSIGNED[dtype.itemsize]
        return lambda values: values[name].view(held).astype(wanted).view(dtype)

    def read(values: Values) -> np.ndarray:
        value = values[name]
        return value if value.dtype is dtype else value.view(dtype)

    return read


def widen(value: np.ndarray, size: int) -> np.ndarray:
    """Fit a value to a register that may be wider, extending the sign of a signed one."""
    if value.itemsize == size:
        return value
    signed = value if value.dtype.kind == "i" else value.view(UNSIGNED[value.itemsize])
    return signed.astype(UNSIGNED[size])


def as_list(operand: object) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]


def halves(word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high 16 bits."""
    return word.astype(np.uint16), (word >> 16).astype(np.uint16)


def join_halves(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low.view(np.uint16).astype(np.uint32) | high.view(np.uint16).astype(np.uint32) << 16
