"""A row of the table, and `Rung`: the `Kernel` that is made from one."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..compiler import Program
from ..compiler.source import load_program
from ..device import MAX_STATIC_SHARED, Device
from ..errors import InputError, LaunchError
from ..kernel import Kernel
from ..kernel.binding import Binding
from ..paths import KERNELS
from ..runtime.backend import card

AnyRung = TypeVar("AnyRung", bound="Rung")

MAX_PARAMETER = 1024
MAX_SUMS = 256  # A thread has 255 registers. Far past that, compiling alone takes minutes.


class Needs(NamedTuple):
    """Instructions that some cards with Tensor Cores lack, and who runs on those."""

    what: str
    met_by: Callable[[Device], bool]
    otherwise: "Row"


@dataclass(frozen=True, eq=False)
class Row:
    """All that is particular to a rung. Its parameters are the `#define` lines of its file."""

    file: str
    kind: type["Rung"]  # What it needs around its launch.
    block: Any
    tile: Any
    shared: Any = 0
    stand_in: "Row | None" = None  # Who runs when the card, shape or values do not suit it.
    needs: Needs | None = None
    # Other defaults, for cards whose SMs have at most so many KiB of shared memory.
    leaner: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    stops: Mapping[str, Sequence[int]] = field(default_factory=dict)  # Of the explorer's sliders
    tour: Sequence[Mapping[str, int]] = ()  # Telling tiles, where one slider at a time gives none.
    lanes: Callable[..., Any] | None = None  # See lanes.py.

    @property
    def name(self) -> str:
        return self.file.partition("_")[2].removesuffix(".cu")

    @functools.cached_property
    def default(self) -> "Rung":
        """The rung at its file's own parameters. It is shared, so never hand it to a reader."""
        return self.kind(self)


class Rung(Kernel):
    """One of the course's own kernels. Each is called as `(A, B, C, M, K, N)`."""

    trusted = True
    tensor_cores = False
    entries: tuple[Any, ...] = (np.float32,)  # The types that A and B may be asked to have.
    reads: Any = np.float32  # The type that they have in its kernel.

    _call_it = ""  # A name other than its file's
    _given: Mapping[str, int] | None = None  # The parameters that were asked for by name

    def __init__(self, row: Row, dtype: Any = np.float32) -> None:
        self.row = row
        shape = (row.block, row.tile, row.shared)
        name, entry = self._call_it or row.name, f"sgemm_{row.name}"
        super().__init__(KERNELS / row.file, *shape, name=entry, dtype=dtype, label=name)
        if self.takes not in self.entries:
            raise InputError(
                f"{name} takes float32. Only wmma, mma and hopper have a float16 entry."
            )

    @functools.cached_property
    def binding(self) -> Binding:
        return Binding.standard(np.dtype(self.reads))

    @functools.cached_property
    def takes(self) -> np.dtype[Any]:
        return np.dtype(self._asked_dtype or np.float32)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.takes

    def with_params(self: AnyRung, **params: Any) -> AnyRung:
        other = super().with_params(**params)
        other._given = {**(self._given or {}), **params}
        return other

    def for_card(self: AnyRung, device: Device | str | None = None) -> AnyRung:
        if not self.row.leaner:
            return self
        device = card(device)
        kib = min((n for n in self.row.leaner if device.shared_per_sm <= 1024 * n), default=0)
        # A tile that was asked for is kept if it can launch, however few of its blocks fit.
        if not kib or (self._given is not None and self.shared <= device.shared_per_block):
            return self
        if kib not in self._leaner:
            self._leaner[kib] = self.with_params(**{**self.row.leaner[kib], **(self._given or {})})
        return copy.copy(self._leaner[kib])

    def _configure(self, entry: str | None, params: dict[str, Any]) -> None:
        self._leaner: dict[int, Any] = {}
        for name, value in params.items():
            if not isinstance(value, int | np.integer) or not 1 <= value <= MAX_PARAMETER:
                raise InputError(
                    f"{name} must be a whole number from 1 to {MAX_PARAMETER}, not {value!r}."
                )
        super()._configure(entry, {name: int(value) for name, value in params.items()})
        sums = math.prod(self.tile) // self.threads
        if sums > MAX_SUMS:
            raise LaunchError(f"This tile gives each thread {sums} sums; the limit is {MAX_SUMS}.")
        if not self.shared and (needed := _static_shared(self.params)) > MAX_STATIC_SHARED:
            raise LaunchError(
                f"These tiles need at least {needed:,} bytes of shared memory; the limit for "
                f"__shared__ arrays is {MAX_STATIC_SHARED:,}. Use a smaller tile."
            )

    def helpers(self) -> list[Program]:
        """The other programs that a call may launch."""
        return []

    @property
    def key(self) -> str:
        return " ".join([super().key, *(program.digest for program in self.helpers())])


def row_of(kernel: Kernel) -> Row | None:
    """The kernel's row of the table. A reader's own has none."""
    return kernel.row if isinstance(kernel, Rung) else None


def unmet_need(kernel: Kernel, device: Device) -> str | None:
    """Why the card lacks the instructions of this rung's own code, if it does."""
    needs = row.needs if (row := row_of(kernel)) else None
    if needs and not needs.met_by(device):
        return f"{kernel.name} needs {needs.what}, and this is {device.name}"
    return None


def compiled_as(kernel: Kernel, device: Device) -> Kernel:
    """The kernel whose code that card would be given, with no stand-in."""
    kernel.require_own_code()
    if reason := unmet_need(kernel, device):
        raise InputError(f"{reason}. Name a card that can run it, such as lk.H100.")
    return kernel.for_card(device)


def _static_shared(p: Mapping[str, int]) -> int:
    """The bytes of the tiles without their padding: enough to refuse before a long compile."""
    return 4 * p.get("STAGES", 1) * p["BK"] * (p["BM"] + p["BN"]) if "BK" in p else 0


@functools.cache
def support(file: str, entry: str, params: tuple[tuple[str, int], ...] = ()) -> Program:
    """A kernel of kernels/support/."""
    return load_program(KERNELS / "support" / file, entry, dict(params))


def ints(*values: int) -> tuple[np.int32, ...]:
    return tuple(map(np.int32, values))
