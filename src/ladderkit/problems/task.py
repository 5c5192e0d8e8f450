"""`BaseTask`: all that the helper asks of a task, with the answers that suit most."""

import math
import numbers
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..dims import Dims, Shape, Sizes, by_name, ceil_div, check_dims
from ..elements import Array
from ..errors import InputError
from ..runtime.backend import Backend
from . import shapes
from .accuracy import Expected
from .binding import Binding, Overrides, Parameter, Types
from .problem import Mismatch, Problem, Slot

if TYPE_CHECKING:
    from ..drawing.canvas import Picture
    from ..kernel import Kernel


class BaseTask(ABC):
    """A task answers for itself: no caller asks which kind it is."""

    names: tuple[str, ...]  # Of its sizes
    cases: list[Shape]
    layout = "rrr"
    is_called_by_name = True  # Or else as (A, B, C, M, K, N)
    peer: Callable[..., object] | None = None  # The reader's own baseline for a benchmark

    # Its sizes

    @property
    def _has_mkn(self) -> bool:
        """Such sizes may be given as a tuple, and a kernel's tile and multiples apply to them."""
        return self.names == tuple("MKN")

    @property
    @abstractmethod
    def has_mainloop(self) -> bool:
        """Whether it is M·K·N multiply-adds, so that the counts of one shape say another's."""

    def flops(self, sizes: Shape) -> int:
        """0 if they are not known. A benchmark then gives GB/s, beside a copy."""
        return 2 * math.prod(sizes) if self.has_mainloop else 0

    def sizes(self, given: object, default: Dims | None = None) -> Shape:
        """A dict of sizes as a tuple. A `default` (M, K, N) may become the largest case."""
        if default and given is default and not self.has_mainloop:
            return max(self.cases, key=math.prod)
        if self._has_mkn:
            return check_dims(given, smallest=1)
        if isinstance(given, Sizes):
            given = by_name(given)
        if not isinstance(given, Mapping) or given.keys() != set(self.names):
            example = ", ".join(f"{name}=…" for name in self.names)
            raise InputError(f"This task's sizes are dict({example}), not {given!r}.")
        for name, size in given.items():
            if not isinstance(size, numbers.Real) or not 0 <= float(size) < math.inf:
                raise InputError(f"The size {name} must be a number of 0 or more, not {size!r}.")
        return Sizes.of({name: np.array(given[name]).item() for name in self.names})

    def tiles(self, kernel: "Kernel", sizes: Shape) -> tuple[int, int]:
        """How many of the kernel's tiles cover M, and how many N."""
        if not self._has_mkn:
            first = next(iter(self.names), "n")
            raise InputError(
                f"A tile gives a grid only where the sizes are M, K and N. Give {kernel.name} one, "
                f"such as grid=lambda {first}: {first} (in a cell, --grid {first})."
            )
        return ceil_div(sizes[0], kernel.tile[0]), ceil_div(sizes[2], kernel.tile[1])

    def are_multiples(self, sizes: Shape, multiples: Dims) -> bool:
        return not (self._has_mkn and any(map(operator.mod, sizes, multiples)))

    def is_whole_tiles(self, kernel: "Kernel", sizes: Shape) -> bool:
        steps = (kernel.tile[0], shapes.depth_guess(kernel), kernel.tile[1])
        return self._has_mkn and self.are_multiples(sizes, steps)

    def multiples_like(self, kernel: "Kernel", sizes: Shape) -> Dims:
        """Multiples that make small shapes as well aligned to the kernel's tiles as `sizes` is."""
        return shapes.multiples_like(kernel, sizes) if self._has_mkn else kernel.multiples

    def multiples_for_tma(self, kernel: "Kernel") -> Dims:
        """The kernel's multiples, with those that its tensor maps need."""
        return kernel.multiples

    @abstractmethod
    def check_simulated(self, sizes: Shape) -> None:
        """Refuse sizes too large to simulate, before any array is made."""

    # The shapes that a kernel is tried on

    @abstractmethod
    def shapes(self, kernel: "Kernel", multiples: Dims, quick: bool = False) -> list[Shape]:
        """Smallest first. `quick` leaves out what a GPU is about to try anyway."""

    def later_trials(
        self, kernel: "Kernel", tried: list[Shape], multiples: Dims | None
    ) -> list[tuple[Shape, str]]:
        """Shapes and styles of input, for rarer faults. No `multiples`: `tried` was asked for."""
        return []

    def unoptimised_shapes(
        self, kernel: "Kernel", tried: list[Shape], multiples: Dims | None
    ) -> list[Shape]:
        """For a run without the optimiser, which is slow."""
        return tried[:3]

    def whole_tile_shape(self, kernel: "Kernel") -> Shape | None:
        """A shape that needs no bounds checks, if the task may choose its shapes."""
        return None

    def ragged_shape(self, kernel: "Kernel", depth: int) -> Shape | None:
        """One that is a little over the tile on every side, if the task may choose its shapes."""
        return None

    # Its problems

    @abstractmethod
    def bind(
        self,
        parameters: Sequence[Parameter],
        overrides: Overrides,
        scratch: tuple[str, ...],
        is_whole: bool,
    ) -> Binding:
        """What each parameter of a launch is given. `is_whole`: no other launch helps it."""

    def check_types(self, types: Types) -> None:  # noqa: B027
        """Refuse launches that together cannot take the task."""

    @abstractmethod
    def problem(self, types: Types, sizes: Shape, style: str = "random") -> Problem:
        """For a kernel that takes `types`. It is the same on every call."""

    @abstractmethod
    def output_names(self, types: Types) -> list[str]: ...

    @abstractmethod
    def identity(self, types: Types, tried: list[Shape]) -> Hashable:
        """Equal for two tasks only if they pose the same problems, and judge them alike."""

    def timed_problem(self, types: Types, sizes: Shape) -> Problem:
        """The one that `benchmark` and `profile` run."""
        return self.problem(types, sizes)

    def is_plain(self, types: Types) -> bool:
        """Whether a kernel of these types takes a caller's row-major matrices as they are."""
        return False

    # A call on a program's own arrays

    def call_names(self, types: Types) -> list[str]:
        """What a call by names must give: all that the kernel takes, and the sizes of arrays."""
        idle = self.idle_sizes()
        return list(dict.fromkeys([*types, *(name for name in self.names if name not in idle)]))

    def idle_sizes(self) -> dict[str, float]:
        """The sizes that shape no array, such as the scale of its data, at their first values."""
        return {}

    def matrix_slots(self, kernel: "Kernel", sizes: Dims) -> tuple[list[Slot], dict[str, float]]:
        """How a call `kernel(A, B, C, M, K, N)` hands over its matrices, and its other numbers."""
        raise InputError(
            f"{kernel.name} has a task of its own, and is no plain product. Call it by the task's "
            f"names: k({'=…, '.join(self.call_names(kernel.types))}=…)."
        )

    def slots(self, types: Types, sizes: Shape) -> list[Slot]:
        """How a call by names hands over each array."""
        raise NotImplementedError

    # Its results

    @abstractmethod
    def expected(
        self, kernel: "Kernel", problem: Problem, precision: str, xp: ModuleType
    ) -> dict[str, Expected]:
        """What each output should hold, and how closely, in `xp`'s arrays."""

    @abstractmethod
    def describe_bound(self, precision: str, beside: str) -> str:
        """What a pass has been held to. `beside` says how the baseline fared."""

    def untried(self) -> list[str]:
        """What a pass says nothing about, besides host code and larger sizes."""
        return []

    def baseline(self, problem: Problem, xp: ModuleType) -> Array | None:
        """A library's result for the same problem, on a GPU."""
        return None

    def locate(self, found: Mismatch) -> str | None:
        """Where the wrong elements lie, in words, if `explain` does not say."""
        return None

    def explain(
        self, kernel: "Kernel", backend: Backend, found: Mismatch, passes: Callable[[str], bool]
    ) -> Iterator[str]:
        """Causes that fit, the most certain first. `passes` tries the shape in another style."""
        return iter(())

    def other_layout(self, found: Mismatch) -> "BaseTask | None":
        """The same task in a layout in which the wrong result would be right."""
        return None

    def limit(
        self, kernel: "Kernel", failed: Shape | None, passes: Callable[[list[Shape]], bool]
    ) -> str | None:
        """The shapes on which a kernel that has failed is right, if a rule describes them."""
        return None

    def picture(self, found: Mismatch, tile: tuple[int, int]) -> "Picture | None":
        """Where the wrong elements lie."""
        return None
