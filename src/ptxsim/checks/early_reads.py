"""Reads that a later store turns out to race with. They are harmless if their values are dropped.

By the time of the store it is too late to follow the value. So the reads are listed, and the launch
is run again, with each of them poisoned from the start.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..state.memory import Access
from ..state.registers import Taints
from .reports import Detection

Array = np.ndarray


@dataclass
class EarlyRead:
    """One execution of a load: the cells that were then overwritten, and by which threads."""

    detection: Detection
    cells: Array  # In rising order
    writers: Array


@dataclass(eq=False)
class EarlyReads:
    """Reads go by their time, which is the same in each run."""

    known: dict[int, list[EarlyRead]] = field(default_factory=lambda: defaultdict(list))
    first_new: Detection | None = None  # Of those that this run has found

    def add(self, time: int, read: EarlyRead) -> None:
        self.known[time].append(read)
        self.first_new = self.first_new or read.detection

    def issue(self, taints: Taints) -> dict[Detection, int]:
        """A taint for each known race. Where two meet in a value, the first store's is kept."""
        found = {read.detection for reads in self.known.values() for read in reads}
        races = sorted(found, key=lambda race: (race.time, race.what))
        return dict(zip(races, taints.issue(self, len(races), races.__getitem__), strict=True))

    def poison(
        self, access: Access, threads: Array, time: int, taints: dict[Detection, int]
    ) -> Array | None:
        if time not in self.known:
            return None
        poison = np.zeros(access.cells.shape, int)
        for read in self.known[time]:
            place = np.searchsorted(read.cells, access.cells).clip(max=len(read.cells) - 1)
            racing = (read.cells[place] == access.cells) & (read.writers[place] != threads)
            # An element is poisoned only if all its cells are, and here one is enough.
            rows = max(1, len(racing) // access.count)
            racing = racing.reshape(-1, rows, len(threads)).any(axis=1).repeat(rows, axis=0)
            poison = np.maximum(poison, racing * taints[read.detection])
        return poison if poison.any() else None
