"""`Plan`: the launches of one call, as data. `Run`: what came of them.

The simulator, a GPU, `trace` and `profile` all take a plan, and nothing else launches a kernel.
"""

import math
import numbers
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import ptxsim

from .compiler import Program
from .device import Device
from .elements import FLOAT, Array
from .errors import InputError
from .tensor_map import TensorMap

if TYPE_CHECKING:
    from .kernel import Kernel

Arrays = Mapping[str, Array]
Numbers = Mapping[str, float]


@dataclass(frozen=True)
class Buffer:
    """Stands for a dense array: `offset` bytes into the caller's or the scratch array `name`.

    Without a shape, it is the whole of the caller's array.
    """

    name: str
    shape: tuple[int, ...] = ()
    dtype: np.dtype = FLOAT
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Buffer":
        first, end, _ = rows.indices(len(self))
        offset = self.offset + first * self.nbytes // len(self)
        return replace(self, shape=(end - first, *self.shape[1:]), offset=offset)


class Maps(NamedTuple):
    """One argument that holds TMA's description of each of these matrices."""

    form: TensorMap
    matrices: Sequence[Buffer]
    by_pointer: bool = (
        False  # The maps lie in global memory, and the kernel is given their address.
    )


class Slices(NamedTuple):
    """One argument that points to pointers, one to each slice along an array's first axis."""

    array: Buffer


class Number(NamedTuple):
    """Stands for the caller's number `name`, which goes to the kernel's `parameter`."""

    name: str
    dtype: np.dtype
    parameter: str
    is_unsigned: bool = False  # Its `dtype` is signed even so, and -1 is all ones as it is in C.

    def checked(self, value: object) -> float:
        """A caller's value, if it is of the parameter's kind."""
        is_whole = self.dtype.kind == "i"
        if type(value) is int or (type(value) is float and not is_whole):
            return value
        if not isinstance(value, (numbers.Integral if is_whole else numbers.Real) | np.bool_):
            kind = "a whole number" if is_whole else "a number"
            raise InputError(f"{self.name} must be {kind}, not {reprlib.repr(value)}.")
        return int(value) if isinstance(value, numbers.Integral) else float(value)

    def converted(self, value: float) -> np.generic:
        span = 256**self.dtype.itemsize
        if self.is_unsigned and span // 2 <= value < span:
            value -= span
        try:
            return self.dtype.type(value)
        except (OverflowError, ValueError):
            raise InputError(f"{value} does not fit in the kernel's `{self.parameter}`.") from None


class Struct(NamedTuple):
    """One argument that is a struct: each field's name, offset and value."""

    size: int
    fields: tuple[tuple[str, int, "Argument"], ...]


Argument = Buffer | Maps | Slices | Number | Struct | np.generic


class Launch(NamedTuple):
    program: Program
    grid: tuple[int, ...]
    block: tuple[int, ...]
    args: tuple[Argument, ...]
    shared: int = 0
    # It may start before the launch ahead of it ends, for it waits as kernels/overlap.cuh does.
    overlaps: bool = False


class Guard(NamedTuple):
    """What it means if a check on the GPU sets any of the plan's `flags`."""

    kernel: "Kernel"  # Whose result it then is
    explain: Callable[[np.ndarray], str]


@dataclass(eq=False, repr=False)
class Plan:
    """The launches of one call. A guard on the GPU may still reject the values."""

    kernel: "Kernel"  #: The `Kernel` whose code makes the result.
    device: Device  #: The GPU that it is for.
    fallback: str | None = None  #: None, or why that is not the kernel that was asked for.
    launches: list[Launch] = field(default_factory=list)  #: In order.
    main: int = 0  #: Which of them does the work. The others convert, check and add up.
    scratch: dict[str, Buffer] = field(default_factory=dict)  #: Working memory.
    watched: set[str] = field(default_factory=set)  # Scratch whose unwritten parts may not be used
    cleared: list[Buffer] = field(default_factory=list)  #: Set to zero before the first launch.
    flags: Buffer | None = None
    guard: Guard | None = None

    @property
    def program(self) -> Program:
        """The main launch's code."""
        return self.launches[self.main].program

    @property
    def grid(self) -> tuple[int, ...]:
        """The main launch's blocks."""
        return self.launches[self.main].grid

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        buffer = Buffer(f"scratch {len(self.scratch)}", shape, np.dtype(dtype))
        self.scratch[buffer.name] = buffer
        return buffer

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        self.cleared.append(self.empty(shape, dtype))
        return self.cleared[-1]

    def launch(
        self,
        program: Program,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Argument | int],
        shared: int = 0,
        main: bool = False,
        overlaps: bool = False,
    ) -> None:
        if main:
            self.main = len(self.launches)
        typed = tuple(np.int32(arg) if isinstance(arg, int) else arg for arg in args)
        self.launches.append(Launch(program, grid, block, typed, shared, overlaps))

    def __getstate__(self) -> dict[str, object]:
        """Another process needs only the launches. A kernel's functions would not pickle."""
        return vars(self) | {"kernel": None, "guard": None}

    def __repr__(self) -> str:
        entries = ", ".join(launch.program.entry for launch in self.launches)
        return f"<Plan of {self.kernel.label}: {entries}>"


def both(reason: str | None, further: str | None) -> str | None:
    return "; ".join(filter(None, (reason, further))) or None


class Run:
    """What one call did. Reading it may wait for the GPU, where the GPU made the choice."""

    def __init__(
        self,
        plan: Plan,
        read_flags: Callable[[], np.ndarray] | None = None,
        simulated: ptxsim.Result | None = None,
    ) -> None:
        self._plan, self._read_flags = plan, read_flags
        self.simulated = simulated  # What the simulator saw of the main launch

    @cached_property
    def _outcome(self) -> tuple["Kernel", str | None]:
        plan = self._plan
        if plan.guard and self._read_flags and (flags := self._read_flags()).any():
            return plan.guard.kernel, both(plan.fallback, plan.guard.explain(flags))
        return plan.kernel, plan.fallback

    @property
    def kernel(self) -> "Kernel":
        return self._outcome[0]

    @property
    def ran(self) -> str:
        """The name of the kernel that produced C."""
        return self.kernel.name

    @property
    def fallback(self) -> str | None:
        """None, or why that is not the kernel that was asked for."""
        return self._outcome[1]

    def __repr__(self) -> str:
        return f"Run(ran={self.ran!r}, fallback={self.fallback!r})"
