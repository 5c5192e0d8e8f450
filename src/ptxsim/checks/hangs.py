"""Tell an endless loop from a long one.

A loop that is getting somewhere brings one of its comparisons nearer to changing its answer, loses
threads, or walks through an array. One that does none of this for long enough is stuck.
"""

from typing import TYPE_CHECKING

import numpy as np

from ..ptx.parser import Instruction
from ..state.threads import Group

if TYPE_CHECKING:
    from ..execution.launch import Launch

Array = np.ndarray

FIRST_SAMPLE = 32  # Trips. Most loops end sooner, and are never looked at.
SAMPLE_EVERY = 7  # Shares no factor with the usual tile sizes.
PATIENCE_TRIPS = 64
PATIENCE_WORK = 300_000  # In the units of `Launch.work`: a second or two.


class LoopWatch:
    """Follows one loop, from the moment that threads enter it."""

    def __init__(self, launch: "Launch") -> None:
        self.trips = 0
        self.is_sampling = False
        self.is_merely_long = False  # Its end is out of reach, but is one that somebody asked for.
        self._launch = launch
        self._nearest: dict[Instruction, tuple[Array, int]] = {}  # The least gap, and when.
        self._walked: dict[Instruction, int] = {}
        self._fewest = np.inf
        self._progressed = False
        self._last_progress = (0, 0)

    def compared(self, instruction: Instruction, group: Group, left: Array, right: Array) -> None:
        if left.dtype.kind in "iu" and instruction.modifiers[0] in ("eq", "ne"):
            gap = abs((left - right).view(f"i{left.itemsize}").astype(float))
        else:
            gap = abs(left.astype(float) - right)
        gap, launch = gap if len(gap) == 1 else np.where(group.mask, gap, np.inf), self._launch
        nearest, then = self._nearest.get(instruction, (np.full(1, np.inf), launch.work))
        closing = gap < nearest
        if not closing.any():
            return
        # A counter that has stepped over its end is closing in too, by the long way round.
        in_reach = gap / (nearest - gap) * (launch.work - then) < launch.max_work
        self._progressed |= bool((closing & in_reach).any())
        self.is_merely_long |= bool((closing & ~in_reach & (gap <= launch.largest_count)).any())
        self._nearest[instruction] = (np.fmin(nearest, gap), launch.work)

    def loaded(self, instruction: Instruction, offsets: Array) -> None:
        place = int(offsets.sum())
        if self._walked.get(instruction) != place and self.trips < self._launch.array_elements:
            self._progressed = True
        self._walked[instruction] = place

    def resumed(self, others_work: int, has_news: bool) -> None:
        """Its threads have stood aside. That is not held against them, and a new flag is hope."""
        self._last_progress = (self._last_progress[0], self._last_progress[1] + others_work)
        self._progressed |= has_news

    def is_stuck_after_trip(self, threads: int) -> bool:
        self.trips += 1
        if self._progressed or threads < self._fewest or self.trips <= FIRST_SAMPLE:
            self._progressed, self._fewest = False, min(threads, self._fewest)
            self._last_progress = (self.trips, self._launch.work)
        trips_then, work_then = self._last_progress
        idle = self.trips - trips_then
        due = self.trips % SAMPLE_EVERY == 0 or SAMPLE_EVERY < idle < PATIENCE_TRIPS
        self.is_sampling = due and self.trips >= FIRST_SAMPLE
        return idle >= PATIENCE_TRIPS and self._launch.work - work_then >= PATIENCE_WORK
