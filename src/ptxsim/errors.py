"""A kernel's fault is a result. An error means that the simulator could not judge it."""

from dataclasses import dataclass


class Error(Exception):
    """Base of every error that ptxsim raises."""


class ArgumentError(Error, ValueError):
    """A name, size or argument cannot be used."""


class LaunchError(Error):
    """No GPU would start this launch."""


class NotSimulated(Error):
    """The kernel needs something that the simulator does not model."""


class TooLarge(Error):
    """The launch is past the simulator's limits."""


@dataclass(frozen=True)
class Fault:
    """What a kernel did wrong."""

    #: "out-of-bounds", "misaligned", "race", "barrier", "uninitialized", "hang" or "wrong-result"
    kind: str
    line: int | None  #: In the source, if the PTX has line numbers.
    message: str  #: What happened, and its likely cause.
    code: str = ""  #: The text of that line, if the source was given.

    def _heading(self) -> list[str]:
        return [self.kind] if self.line is None else [self.kind, f"line {self.line}"]

    def __str__(self) -> str:
        quoted = [f"{self.line:>6} |  {self.code.strip()}"] if self.code else []
        return "\n".join([" · ".join(self._heading()), *quoted, self.message])


class Stop(Exception):
    """Ends a launch at its fault. It never leaves the package."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
