"""The errors that ladderkit raises. Each one names its cause."""

import reprlib
from dataclasses import dataclass
from types import UnionType

import ptxsim


class LadderError(Exception):
    """Base of every error that ladderkit raises."""


class InputError(LadderError, ValueError):
    """An array, shape, file or parameter cannot be used."""


class OffTerms(InputError):
    """A kernel answers another problem than its exercise's."""


class CompileError(LadderError):
    """CUDA source did not compile. `line` is the first faulty line, where it is known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class CompileLimit(CompileError):
    """The compiler was stopped at its limit of time or memory."""


class LaunchError(LadderError):
    """A launch asks for more than the device has, or the device refused it."""


class SetupError(LadderError):
    """The driver, CuPy or the compiler is missing or broken."""


class NotSimulated(LadderError):
    """The kernel needs something that the simulator does not model."""


class TooLarge(LadderError):
    """The launch is past the simulator's limits."""


# Roots first: a fault of an earlier kind often causes those of later kinds.
KINDS = (
    "launch",
    "out-of-bounds",
    "misaligned",
    "race",
    "barrier",
    "uninitialized",
    "hang",
    "unwritten",
    "wrong-result",
)


def spell_sizes(sizes: tuple[float, ...]) -> str:
    """Such as `M=3, K=7, N=5`. The sizes of a task carry their own names."""
    names = getattr(sizes, "names", "MKN")
    return ", ".join(f"{name}={size}" for name, size in zip(names, sizes, strict=True))


def quote(source: str, line: int) -> str:
    """One line of a kernel, beside its number."""
    code = "".join(source.split("\n")[line - 1 : line])
    return f"{line:>6} |  {code.strip()}"


@dataclass(frozen=True)
class Fault(ptxsim.Fault):
    """One fault: its `kind`, its `line` if it has one, a `message`, and the sizes it was met at."""

    dims: tuple[float, ...] | None = None

    def _heading(self) -> list[str]:
        sizes = [f"with {spell_sizes(self.dims)}"] if self.dims else []
        return [*super()._heading(), *sizes]


class KernelFault(LadderError):
    """A launch in the simulator met a fault."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault


def require(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Refuse an argument that is not of its `kind`."""
    if not isinstance(value, kind):
        raise InputError(f"Give {wanted} for `{name}`, not {reprlib.repr(value)}.")
