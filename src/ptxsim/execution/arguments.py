"""From what a launch is given to the bytes of its parameters, and of its module's variables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import ArgumentError
from ..ptx.operands import UNSIGNED, literal
from ..ptx.parser import Variable
from ..tensor_maps import TensorMap


class Scratch:
    """Working memory. Using an element that no launch has written yet is a fault."""

    def __init__(self, array: np.ndarray) -> None:
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"Scratch takes a NumPy array, not {type(array).__name__}.")
        self.array, self.is_written = array, np.zeros(array.nbytes, bool)


class Struct(NamedTuple):
    """A struct that is passed by value, whose fields may be pointers."""

    size: int
    fields: Mapping[str, tuple[int, "Argument"]]  # Each one's offset and value, by name


class Pointers(NamedTuple):
    """The argument for a pointer to pointers. Each array has its own bounds."""

    arrays: Sequence[np.ndarray]


_Value = np.ndarray | np.generic | complex | None
Argument = _Value | TensorMap | list[TensorMap] | Scratch | Struct | Pointers


def arrays_in(value: Argument) -> Iterator[np.ndarray]:
    if isinstance(value, Struct):
        for _, field in value.fields.values():
            yield from arrays_in(field)
    elif isinstance(value, Pointers):
        yield from value.arrays
    elif isinstance(value, Scratch):
        yield value.array
    elif isinstance(value, np.ndarray):
        yield value
    for tensor_map in tensor_maps_in(value):
        yield tensor_map.matrix


def tensor_maps_in(value: Argument) -> list[TensorMap]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, TensorMap)]


def is_by_value(array: np.ndarray, size: int) -> bool:
    """As in CuPy, a one-element record is a struct that is passed by value."""
    return array.size == 1 and (array.dtype.type is np.void or size != 8)


def as_bytes(name: str, value: Argument, size: int) -> bytes:
    """A parameter's bytes. As in CuPy, Python's int and float are 64 bits wide and None is null."""
    given = "an array" if getattr(value, "ndim", 0) else f"{type(value).__name__} {value!r}"
    value = 0 if value is None else value
    if isinstance(value, int) and size < 8 and -(2 ** (8 * size - 1)) <= value < 256**size:
        return np.int64(value).tobytes()[:size]  # A GPU reads the low bytes, which are right.
    if isinstance(value, float | complex) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        value = np.array(value)[()]
    if not isinstance(value, np.generic | np.ndarray):
        raise ArgumentError(
            f"{name} must be a NumPy array or a number, not {type(value).__name__}."
        )
    if value.nbytes != size or np.size(value) != 1:
        raise ArgumentError(
            f"{name} is a {size}-byte parameter, but was given {given}. Pass an array for a "
            "pointer, and for a number its exact type, such as np.int32(n) or np.float32(x)."
        )
    return value.tobytes()


def initial_bytes(variable: Variable) -> np.ndarray:
    data = np.zeros(variable.size or 0, np.uint8)
    for index, text in enumerate(variable.initial):
        dtype = UNSIGNED[variable.item_size]
        data.view(dtype)[index] = literal(text, dtype)[0]
    return data
