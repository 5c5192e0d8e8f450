"""One instance of a task: the numbers and arrays that a launch is given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..dims import Shape
from ..elements import FP8, Array, blank, decode, fill
from ..errors import Fault
from ..plan import Buffer


class Slot(NamedTuple):
    """How a kernel takes one of a caller's arrays."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_read: bool
    is_written: bool
    by_columns: bool = False

    @property
    def stored(self) -> Buffer:
        return Buffer(self.name, self.shape[:: -1 if self.by_columns else 1], self.dtype)

    def holds(self, dtype: np.dtype) -> bool:
        """A pointer to bool is taken for one to int8."""
        return bool(dtype == self.dtype or (dtype.kind, self.dtype) == ("b", np.int8))


@dataclass(frozen=True)
class Operand:
    """An array as the mathematics sees it, and how it lies in memory."""

    start: Array  # What it holds at the launch, already in its type.
    dtype: np.dtype
    by_columns: bool = False
    padding: int = 0  # Unused elements after each row, or column.
    gaps: np.ndarray | None = None  # Elements of an output that must be left alone. They read as 0.

    @classmethod
    def unwritten(cls, shape: tuple[int, ...], dtype: np.dtype) -> "Operand":
        return cls(np.broadcast_to(blank(dtype), shape), dtype)

    @property
    def values(self) -> Array:
        return decode(self.start)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        *lines, length = self.start.shape[:: -1 if self.by_columns else 1]
        return (*lines, length + self.padding)

    def within(self, stored: Array) -> Array:
        """The view of its memory that has the shape of `start`."""
        used = stored[..., : stored.shape[-1] - self.padding]
        return used.T if self.by_columns else used

    def read(self, stored: Array) -> Array:
        """The numbers in memory that `store` made."""
        used = self.within(stored)
        if self.dtype in FP8:
            numbers = decode(np.arange(256, dtype=np.uint8).view(self.dtype))
            used = np.asarray(numbers, like=used)[used]
        used = decode(used)
        return used if self.gaps is None else np.where(np.asarray(self.gaps, like=used), 0, used)

    def store(self, xp: ModuleType, guard: int = 0) -> tuple[Array, Array]:
        """Fresh memory that holds it, and the same with `guard` blank elements on each side."""
        if self.dtype in FP8:  # CuPy has no such type.
            bits = self.start.view(np.uint8)
            return replace(self, start=bits, dtype=bits.dtype).store(xp, guard)
        size = math.prod(self.stored_shape)
        buffer = xp.empty(size + 2 * guard, self.dtype)
        if guard or self.padding:
            fill(buffer, blank(self.dtype))
        stored = buffer[guard : guard + size].reshape(self.stored_shape)
        if size and isinstance(self.start, np.ndarray) and not any(self.start.strides):
            fill(self.within(stored), self.start.flat[0])  # One number need not go to a GPU whole.
        else:
            self.within(stored)[...] = xp.asarray(self.start)
        return stored, buffer


@dataclass(frozen=True)
class Problem:
    """Everything is named as the task names it. An array that is updated in place is in both."""

    sizes: Shape
    numbers: dict[str, float]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    is_exact: bool = False  # Its inputs are small integers, so no error is allowed.
    is_for_indices: bool = False  # It is large only to try those, so a right result is enough.
    remark: str = ""  # What is unusual about its numbers, to go with any fault
    warning: str = ""  # Failing it is no fault, and earns only this.
    answers: dict[str, Array] = field(default_factory=dict)  # Where making it has computed them,
    known: dict[str, Array] = field(default_factory=dict)  # and from what

    @property
    def operands(self) -> dict[str, Operand]:
        return self.inputs | self.outputs

    @property
    def dtypes(self) -> dict[str, np.dtype]:
        return {name: operand.dtype for name, operand in self.operands.items()}

    @property
    def bytes_moved(self) -> int:
        """If each input is read once, and each output written once."""
        moved = [*self.inputs.values(), *self.outputs.values()]
        return sum(operand.start.nbytes for operand in moved)

    def from_zeros(self) -> "Problem":
        """The same, with zeros in each output that is no input."""
        fresh = {name: out for name, out in self.outputs.items() if name not in self.inputs}
        zeros = {name: replace(out, start=np.zeros_like(out.start)) for name, out in fresh.items()}
        return replace(self, outputs=self.outputs | zeros)

    def arrays(self, xp: ModuleType) -> dict[str, Array]:
        """What a launch is given, in fresh memory."""
        return {name: operand.store(xp)[0] for name, operand in self.operands.items()}

    def results(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, as a launch has left them in `arrays`."""
        return {name: output.read(arrays[name]) for name, output in self.outputs.items()}


@dataclass(frozen=True)
class Mismatch:
    """A wrong output with all that explains it, on the host."""

    problem: Problem
    name: str
    c: Array
    exact: Array
    bound: Array  # For each element, or one for all
    wrong: Array
    unwritten: Array
    needs_zeros: bool  # The result is right if it starts as zeros.
    read_on: int | None  # The line that first reads it
    cause: Fault | None = None  # What the simulator saw that would explain it
