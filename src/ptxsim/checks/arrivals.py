"""Check who reaches an mbarrier: no more than it expects, and only while it exists."""

from typing import TYPE_CHECKING

import numpy as np

from ..ptx.parser import Instruction
from ..state.jobs import Event, MBarrier
from ..state.memory import Access
from ..state.threads import WARP
from . import barrier_reports
from .reports import Detection

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray


class Arrivals:
    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident, self._shape = resident, resident.launch.shape
        self._visits: dict[tuple[int, int], Event] = {}  # A warp's latest to another block
        # Arrivals that seem to be too many. They explain a race or a deadlock at their barrier.
        self.surplus: dict[MBarrier, Detection] = {}
        self._spoilt: dict[MBarrier, Detection] = {}  # Those that surely are: no wait can be right.
        self._overflow: Detection | None = None  # One that is a fault even if nobody waits

    def visit(self, instruction: Instruction, thread: int, block: int, barrier: MBarrier) -> None:
        """A thread arrives at a barrier of this block, or sends a copy that reports to one."""
        resident = self._resident
        if thread // self._shape.block_size == block:
            return
        visit = Event(instruction, thread, resident.launch.tick(instruction))
        self._visits[thread // WARP, block] = visit
        if not barrier.init or not self._is_known(barrier.init, np.array([thread])):
            resident.stop(barrier_reports.unpublished(resident, visit, block, barrier.init))

    def touch(self, access: Access) -> None:
        """A load or store, which may be in another block. It is the next event."""
        if access.owner is None:
            return
        resident, size = self._resident, self._shape.block_size
        blocks = np.broadcast_to(access.owner, access.ids.shape) // size
        for thread, block in zip(access.ids.tolist(), blocks.tolist(), strict=True):
            if thread // size != block:
                visit = Event(access.instruction, thread, resident.launch.now + 1)
                self._visits[thread // WARP, block] = visit

    def _is_known(self, event: Event, ids: Array) -> bool:
        """Whether it is in the past of any of these threads."""
        stamp = event.thread + self._resident.first_thread << 32 | event.time
        unordered = self._resident.races.order.unordered(np.full(len(ids), stamp), ids)
        return unordered is None or not unordered.all()

    def count(self, instruction: Instruction, thread: int, barrier: MBarrier, count: int) -> None:
        """So many arrivals by one warp are about to be counted."""
        resident = self._resident
        if not barrier.init or barrier in self._spoilt:
            return
        if count > barrier.expected - barrier.arrived:
            found = barrier_reports.overflow(resident, instruction, thread, barrier, count)
            self._spoilt[barrier], self._overflow = found, self._overflow or found
        elif barrier.completed:
            # An arrival that could as well have been counted in the round before is one too many.
            (seen,) = resident.races.order.seen_by(np.array([thread // WARP]))
            is_concurrent = (barrier.completed[0] > seen).any()
            is_unseen = barrier.phase not in barrier.seen.values()
            if is_concurrent or is_unseen:
                found = barrier_reports.spill(resident, instruction, thread, barrier)
                self.surplus.setdefault(barrier, found)
                if is_concurrent and is_unseen:
                    self._spoilt[barrier] = found

    def wait(self, barrier: MBarrier) -> None:
        if found := self._spoilt.get(barrier):
            self._resident.stop(found)

    def finish(self) -> None:
        """All threads have returned. A block's barriers went with the last of its own."""
        resident, size = self._resident, self._shape.block_size
        if self._overflow:
            resident.stop(self._overflow)
        for (_, block), visit in self._visits.items():
            if not self._is_known(visit, block * size + np.arange(0, size, WARP)):
                resident.stop(barrier_reports.outlived(resident, visit, block))
