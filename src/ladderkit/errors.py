"""The errors that ladderkit raises. Each one names its cause."""

import functools
import inspect
import numbers
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import ptxsim

P = ParamSpec("P")
R = TypeVar("R")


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


def spell_sizes(sizes: tuple[Any, ...]) -> str:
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

    dims: tuple[Any, ...] | None = None

    def _heading(self) -> list[str]:
        sizes = [] if self.dims is None else [f"with {spell_sizes(self.dims)}"]
        return [*super()._heading(), *sizes]


class KernelFault(LadderError):
    """A launch in the simulator met a fault."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault


def public(function: Callable[P, R]) -> Callable[P, R]:
    """If a call fails and an argument is not of its annotated type, blame that argument.

    It looks only after a failure, so whatever works in practice is let through.
    """

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> R:
        try:
            return function(*args, **options)
        except LadderError:
            raise
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            signature = inspect.signature(function)
            for name, value in signature.bind(*args, **options).arguments.items():
                each = signature.parameters[name]
                if each.kind is not each.VAR_POSITIONAL and not _fits(value, each.annotation):
                    wanted = re.sub(r"\w+\.", "", inspect.formatannotation(each.annotation))
                    message = f"{function.__name__} takes {wanted} for `{name}`"
                    raise InputError(f"{message}, not {reprlib.repr(value)}.") from error
            raise

    return checked


def _fits(value: object, annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if kind in (Union, UnionType):
        return any(_fits(value, each) for each in get_args(annotation))
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return True
    if isinstance(value, str):  # A sequence too, but never the one that is meant.
        return kind in (str, object)
    wider: dict[type, type] = {int: numbers.Integral, float: numbers.Real}
    return isinstance(value, wider.get(kind, kind))
