"""The threads' registers, and the poison that marks values which cannot be trusted.

Reading memory that nobody has written, or that another thread may still be writing, is harmless if
the value is then dropped. So such a value is only marked, with a taint for the fault. The taint
follows the value, and is resolved if that reaches global memory, an address or a branch.
"""

from bisect import bisect_right
from collections.abc import Callable, Container
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from ..ptx.parser import Instruction

if TYPE_CHECKING:
    from ..checks.reports import Detection
    from ..execution.resident import ResidentBlocks

Array = np.ndarray

UNSET = 1  # Marks a register or memory cell that was never written, until something reads it.
RUNNING = 2  # Plus the number of its group, this marks a sum that a wgmma is still making.
_LAST_MARK = 2**32
_FIRST_TAINT = 2**62  # Taints count down, so that the larger of two is the earlier.
_MAX_TAINTS = 2**22


class Taints:
    """Each taint stands for a detection, which is only put into words if it comes to matter."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._explainers: list[Callable[[int], Detection]] = []
        self._issued = 0
        self._latest: dict[object, int] = {}

    def issue(self, source: object, count: int, explain: Callable[[int], "Detection"]) -> Array:
        """`count` taints, for `explain(0)` and onwards."""
        if self._issued > _MAX_TAINTS and source in self._latest:
            return np.full(count, self._latest[source])  # Bounds memory: reuse an earlier example.
        self._starts.append(self._issued)
        self._explainers.append(explain)
        self._latest[source] = _FIRST_TAINT - self._issued
        self._issued += count
        return self._latest[source] - np.arange(count)

    def resolve(self, taint: int) -> "Detection":
        number = _FIRST_TAINT - taint
        lot = bisect_right(self._starts, number) - 1
        return self._explainers[lot](number - self._starts[lot])


class Registers:
    """Arithmetic is done for all threads, running or not; `write` keeps what the others need."""

    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident = resident
        self.values: dict[str, Array] = {}
        self.poison: dict[str, Array] = {}  # Only for registers that hold some.
        self.needed_elsewhere: Container[str] = ()

    def write(self, name: str, value: Array, poison: Array | None = None) -> None:
        if name in self.needed_elsewhere and name in self.values:
            running = self._resident.group.mask
            value = np.where(running, value, self.values[name].view(value.dtype))
            if poison is not None or name in self.poison:
                poison = np.where(
                    running, 0 if poison is None else poison, self.poison.get(name, 0)
                )
                poison = poison if poison.any() else None
        self.values[name] = value
        if poison is not None:
            self.poison[name] = poison
        elif self.poison:
            self.poison.pop(name, None)

    def poison_in(self, names: list[str], reader: Instruction) -> Array | None:
        """The earliest taint that each running thread holds in these registers, if any does."""
        if self.poison.keys().isdisjoint(names):
            return None
        resident = self._resident
        held = reduce(np.maximum, [self.poison[name] for name in names if name in self.poison])
        poison = np.multiply(resident.group.mask, held, dtype=np.int64)
        if not np.count_nonzero(poison):
            return None
        if reader.opcode == "mov":
            return poison
        report, first = resident.launch.report, resident.first_thread
        if len(unset := (poison == UNSET).nonzero()[0]):
            poison[unset] = resident.taints.issue(
                reader, len(unset), lambda n: report.unset_variable(reader, first + unset[n])
            )
        if not resident.engines:
            return poison
        if len(early := ((poison > UNSET) & (poison < _LAST_MARK)).nonzero()[0]):
            # ptxas makes a sum that is kept in local memory wait by itself.
            if reader.opcode == "wgmma" or "local" in reader.spaces:
                poison[early] = 0
            else:
                poison[early] = resident.taints.issue(
                    (reader, "early"),
                    len(early),
                    lambda n: report.early_sum(reader, first + early[n]),
                )
        return poison

    def settle(self, groups: Array) -> None:
        """Each thread's first so many groups of wgmmas have ended."""
        for name, poison in list(self.poison.items()):
            self.poison[name] = poison * ((poison < RUNNING) | (poison >= RUNNING + groups))
            if not self.poison[name].any():
                del self.poison[name]
