"""What a call will run, and afterwards, what it ran."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from ..compiler import Program

Runner = TypeVar("Runner", covariant=True)


@dataclass(frozen=True)
class Plan(Generic[Runner]):
    """The main launch of one call. A guard on the GPU may still object to the values."""

    kernel: Runner  #: The `Kernel` whose code makes C.
    program: Program  #: That code.
    grid: tuple[int, ...]  #: The blocks that are launched.
    fallback: str | None = None  #: None, or why another kernel stands in.


def both(reason: str | None, further: str | None) -> str | None:
    return "; ".join(filter(None, (reason, further))) or None


@dataclass(frozen=True)
class Outcome:
    """What the host knows of a call's `Run`. The GPU may yet object, by setting any of `flags`."""

    ran: str
    fallback: str | None = None
    flags: Any = None
    objection: Callable[[Any], tuple[str, str]] | None = None  # Who then ran, and why

    def given(self, flags: Any) -> tuple[str, str | None]:
        if not (self.objection and flags.any()):
            return self.ran, self.fallback
        ran, reason = self.objection(flags)
        return ran, both(self.fallback, reason)


class Run:
    """What one launch did. Reading it may wait for the GPU, where the GPU made the choice."""

    def __init__(self, outcome: Callable[[], tuple[str, str | None]]) -> None:
        self._read_outcome = outcome

    @cached_property
    def _outcome(self) -> tuple[str, str | None]:
        return self._read_outcome()

    @property
    def ran(self) -> str:
        """The name of the kernel that produced C."""
        return self._outcome[0]

    @property
    def fallback(self) -> str | None:
        """None, or why that is not the kernel that was asked for."""
        return self._outcome[1]

    def __repr__(self) -> str:
        return f"Run(ran={self.ran!r}, fallback={self.fallback!r})"
