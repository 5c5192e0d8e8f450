"""PTX's types, and the pieces that instructions are decoded with.

A register is one array with an element for each thread, or a single element if all threads agree.
"""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .parser import Address, Instruction, Literal, Name, Register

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
    "s16x2": UNSIGNED[4],
    "u16x2": UNSIGNED[4],
    "e4m3": UNSIGNED[1],
    "e5m2": UNSIGNED[1],
    "e4m3x2": UNSIGNED[2],
    "e5m2x2": UNSIGNED[2],
}
FP8 = ("e4m3", "e5m2")
FLOATS = ("f16", "f32", "f64", "bf16", "tf32", "f16x2", "bf16x2", *FP8, "e4m3x2", "e5m2x2")
_TYPE_NAME = r"([bfsu]|bf|u?e\dm)\d+(x\d+)?"
REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Unknown(Exception):
    """The decoder has met something that it does not know. The message names that, briefly."""


def form_of(operand: object) -> str:
    """What kind of operand it is, in words."""
    if isinstance(operand, list):
        return f"a vector of {len(operand)}"
    if isinstance(operand, Register):
        return "a register"
    if isinstance(operand, Name):
        return f"`{operand.name.partition('#')[0]}`"
    return "an address" if isinstance(operand, Address) else "a number"


class Modifiers:
    """What follows an opcode. A decoder takes those that it understands; any left are unknown."""

    def __init__(self, instruction: Instruction) -> None:
        self.types = [modifier for modifier in instruction.modifiers if modifier in TYPES]
        self.left = [modifier for modifier in instruction.modifiers if modifier not in TYPES]

    @property
    def type(self) -> str:
        if len(self.types) != 1:
            raise self.unknown()
        return self.types[0]

    def unknown(self) -> Unknown:
        """For an instruction whose types do not fit: one that is not in TYPES is the cause."""
        strange = [modifier for modifier in self.left if re.fullmatch(_TYPE_NAME, modifier)]
        names = dict.fromkeys(strange or self.types)
        return Unknown("the type " + " with ".join(f".{name}" for name in names) if names else "")

    def take(self, *choices: str) -> str:
        """Remove and give the first modifier that is among `choices`, or give ""."""
        found = next((modifier for modifier in self.left if modifier in choices), "")
        if found:
            self.left.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise Unknown("a form without " + " or ".join(f".{choice}" for choice in choices))

    def ignore(self, pattern: str) -> None:
        """Drop modifiers that make no difference to the result, such as cache hints."""
        self.left = [modifier for modifier in self.left if not re.fullmatch(pattern, modifier)]

    def finish(self) -> None:
        """Refuse those that nobody has taken."""
        if self.left:
            noun = "modifiers" if len(self.left) > 1 else "modifier"
            raise Unknown(f"the {noun} " + ", ".join(f".{modifier}" for modifier in self.left))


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
            raise Unknown(f"the number {text}") from None
        return np.array([float(text)], dtype)
    return (
        np.array([whole], dtype)
        if dtype.kind == "f"
        else np.array([whole % 2**64], "u8").astype(dtype)
    )


def reader(operand: object, kind: str) -> Reader:
    """A function that fetches the operand as the PTX type `kind`."""
    if not isinstance(operand, Literal | Register):
        raise Unknown(f"{form_of(operand)} in place of a register")
    return _reader(operand, kind)


@functools.lru_cache(maxsize=2**15, typed=True)
def _reader(operand: Literal | Register, kind: str) -> Reader:
    dtype = TYPES[kind]
    if isinstance(operand, Literal):
        constant = literal(operand.text, dtype)
        return lambda values: constant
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
    """The low and the high half of each word."""
    half = UNSIGNED[word.itemsize // 2]
    return word.astype(half), (word >> 8 * half.itemsize).astype(half)


def join_halves(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    half, whole = UNSIGNED[low.itemsize], UNSIGNED[2 * low.itemsize]
    return low.view(half).astype(whole) | high.view(half).astype(whole) << 8 * half.itemsize


def on_each_half(function: Callable[..., np.ndarray], kind: str) -> Callable[..., np.ndarray]:
    """Extend a function of `kind`'s elements to `kind`, which may pack two of them."""
    if not kind.endswith("x2"):
        return function
    dtype = TYPES[kind[:-2]]

    def run(*words: np.ndarray) -> np.ndarray:
        parts = zip(*map(halves, words), strict=True)
        return join_halves(*(function(*(value.view(dtype) for value in part)) for part in parts))

    return run
