"""Check the work that Hopper's engines do behind a kernel's back: TMA's copies, and wgmma.

Each job is carried out when it is issued, but it holds its part of shared memory until a warp has
seen it end. Another warp may use that part only if `Order` puts it after one that has.
"""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from ..ptx.parser import Instruction
from ..state.jobs import Job, LastWait, MBarrier
from ..state.memory import Access, Allocation
from ..state.threads import WARP, WARPGROUP
from ..tensor_maps import PIECE
from . import engine_reports
from .arrivals import Arrivals
from .register_pool import RegisterPool
from .reports import Detection
from .wgmma_fences import WgmmaFences

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_TIME = 2**32 - 1


class Pieces:
    """What has last happened to each 16 bytes of a shared array. Jobs go by number; 0 is none."""

    def __init__(self, allocation: Allocation, warpgroups: int) -> None:
        count = len(allocation.data) // PIECE + 2
        self.filler = np.zeros(count, int)
        self.users = np.zeros((warpgroups + 1, count), int)  # Each warpgroup's wgmma; a TMA store
        self.unfenced = np.zeros(count, int)  # The stamp of a store; negated, of a cp.async


class Engines:
    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident, self._shape = resident, resident.launch.shape
        warpgroups = -(-self._shape.block_size // WARPGROUP)
        self._pieces = {
            allocation: Pieces(allocation, warpgroups) for allocation in resident.memory.shared
        }
        self._jobs: list[Job] = []
        # By "wgmma" or "cp": each thread's count of commits, and the jobs not yet waited for.
        self.commits: dict[str, Array] = defaultdict(lambda: np.zeros(resident.size, int))
        self._running: dict[str, list[Job]] = defaultdict(list)
        self.last_wait: dict[int, LastWait] = {}  # By warp
        self._global_stores: dict[Allocation, Array] = {}  # The stamp of each piece's latest
        self._global_fences = np.zeros(resident.size // self._shape.block_size, int)  # By block
        self.arrivals = Arrivals(resident)
        self.registers = RegisterPool(resident)
        self.wgmma_fences = WgmmaFences(resident)

    def _issue(self, instruction: Instruction, thread: int) -> Job:
        job = Job(instruction, int(thread), len(self._jobs) + 1, self._shape.cluster_size // WARP)
        self._jobs.append(job)
        return job

    def read(self, access: Access) -> None:
        """Any read, by a thread or an engine."""
        if pieces := self._pieces.get(access.allocation):
            self._require_ended(access, pieces.filler)
            self.arrivals.touch(access)
        elif access.instruction.is_engine and access.allocation in self._global_stores:
            self._require_fenced_in_global(access)

    def write(self, access: Access) -> None:
        """A thread's store, or in global memory also TMA's."""
        allocation, resident = access.allocation, self._resident
        # The store is the next event.
        stamps = access.ids + resident.first_thread << 32 | resident.launch.now + 1
        if pieces := self._pieces.get(allocation):
            self._require_ended(access, *pieces.users, pieces.filler)
            self.arrivals.touch(access)
            pieces.filler[access.pieces] = 0
            pieces.unfenced[access.pieces] = (
                -stamps if access.instruction.opcode == "cp" else stamps
            )
        elif allocation.space == "global" and not access.instruction.is_engine:
            if allocation not in self._global_stores:
                self._global_stores[allocation] = np.zeros(allocation.size // PIECE + 2, int)
            self._global_stores[allocation][access.pieces] = stamps

    def fill(self, access: Access, swizzle: int) -> Job:
        """One thread's TMA load into one block."""
        pieces = self._pieces[access.allocation]
        self._require_ended(access, *pieces.users, pieces.filler)
        self._resident.races.replace(access)
        job = self._issue(access.instruction, access.ids[0])
        job.swizzle = swizzle
        pieces.filler[access.pieces], pieces.unfenced[access.pieces] = job.number, 0
        return job

    def use(self, accesses: list[Access]) -> None:
        """The reads of a wgmma or a TMA store."""
        instruction, kind = accesses[0].instruction, accesses[0].instruction.opcode
        jobs: dict[int, Job] = {}
        for access in accesses:
            pieces, within = self._pieces[access.allocation], access.ids % self._shape.block_size
            self._require_fenced(access)
            leaders = access.ids - within % WARPGROUP if kind == "wgmma" else access.ids
            threads, which = np.unique(leaders, return_inverse=True)
            for thread in set(threads) - set(jobs):
                job = jobs[thread] = self._issue(instruction, thread)
                job.group = self.commits[kind][thread]
                self._running[kind].append(job)
            numbers = np.array([jobs[thread].number for thread in threads])[which]
            pieces.users[within // WARPGROUP if kind == "wgmma" else -1, access.pieces] = numbers

    def lend(self, access: Access, job: Job) -> None:
        """A copy to another block's shared memory reads its source until it has landed."""
        self._require_fenced(access)
        self._pieces[access.allocation].users[-1, access.pieces] = job.number

    def _require_fenced(self, access: Access) -> None:
        stamps = self._pieces[access.allocation].unfenced[access.pieces]
        # CUTLASS and FlashAttention-3 let a wgmma read what cp.async has written with no fence.
        stamps = stamps.clip(0) if access.instruction.opcode == "wgmma" else abs(stamps)
        if stamps.any():
            self._resident.stop(engine_reports.unfenced(self._resident, access, stamps))

    def _require_fenced_in_global(self, access: Access) -> None:
        """Either the writer's block or the reader's may have run the fence."""
        stamps, size = self._global_stores[access.allocation][access.pieces], self._shape.block_size
        writers = np.maximum((stamps >> 32) - self._resident.first_thread, 0)
        fences = self._global_fences
        stamps *= stamps & _TIME > np.maximum(fences[writers // size], fences[access.ids // size])
        if stamps.any() and self._resident.races.order.unordered(stamps, access.ids) is None:
            self._resident.stop(engine_reports.unfenced(self._resident, access, stamps))

    def compare_swizzles(
        self, at: Instruction, starts: Array, ids: Array, assumed: Array
    ) -> Detection | None:
        """For operands that start here. A difference is no fault in itself, since the matrix may
        have been swizzled in advance, but it explains what goes wrong with a box that has landed.
        """
        resident = self._resident
        for access in resident.memory.locate(at, "reads", starts, ids, 4, 4):
            fillers = self._pieces[access.allocation].filler[access.pieces]
            for number, thread, swizzle in zip(
                fillers, access.ids, assumed[access.columns], strict=True
            ):
                if number and (job := self._jobs[number - 1]).swizzle != swizzle:
                    found = engine_reports.other_swizzle(resident, at, job, swizzle)
                    resident.launch.suspicion = resident.launch.suspicion or found.fault
                    (seen,) = resident.races.order.seen_by(np.array([thread // WARP]))
                    return found if job.is_over(seen) else None
        return None

    def _require_ended(self, access: Access, *held: Array) -> None:
        for numbers in (holder[access.pieces] for holder in held):
            if not np.count_nonzero(numbers):
                continue
            pairs = numbers << 32 | access.ids // WARP
            # Most pieces are like their neighbours, and only the first of such a run is sorted.
            starts = np.append(0, 1 + np.flatnonzero(pairs[1:] != pairs[:-1]))
            pairs, firsts = np.unique(pairs[starts], return_index=True)
            seen = self._resident.races.order.seen_by(pairs & 2**32 - 1)
            jobs = [self._jobs[number - 1] for number in (pairs >> 32).tolist()]
            is_over = (np.array([job.seen_at for job in jobs]) <= seen).any(axis=1)
            for pair in np.flatnonzero(~is_over & (pairs >> 32 != 0)):
                column, job = starts[firsts[pair]], jobs[pair]
                wait = self.last_wait.get(access.ids[column] // WARP)
                self._resident.stop(engine_reports.clash(self._resident, access, column, job, wait))

    def fence(self, spaces: list[str]) -> None:
        """fence.proxy.async covers the stores that are in its thread's past. No space means all."""
        resident = self._resident
        if "shared" not in spaces:
            self._global_fences[resident.group.ids // self._shape.block_size] = resident.launch.now
        if "global" not in spaces:
            for pieces in self._pieces.values():
                places = np.flatnonzero(pieces.unfenced)
                pieces.unfenced[places[self._are_past(abs(pieces.unfenced[places]))]] = 0

    def _are_past(self, stamps: Array) -> Array:
        """Which of these stores a running thread is sure to have seen."""
        resident, size = self._resident, self._shape.cluster_size
        order, group, columns = resident.races.order, resident.group, size // WARP
        writers = (stamps >> 32) - resident.first_thread
        past = group.mask[writers]
        if past.all():
            return past
        warps = np.unique(group.ids // WARP)
        of_others = order.seen_by(warps) * (np.arange(columns) != warps[:, None] % columns)
        seen = np.zeros((resident.size // size, columns), int)
        np.maximum.at(seen, warps * WARP // size, of_others)
        past |= stamps & _TIME <= seen[writers // size, writers // WARP % columns]
        # Within a warp, the first lane that runs the fence stands for all that do.
        lanes = group.mask.reshape(-1, WARP)[writers // WARP]
        mates = np.flatnonzero(~past & lanes.any(axis=1))
        firsts = writers[mates] // WARP * WARP + lanes[mates].argmax(axis=1)
        unordered = order.unordered(stamps[mates], firsts)
        past[mates] = True if unordered is None else ~unordered
        return past

    def commit(self, kind: str) -> None:
        self.commits[kind] += self._resident.group.mask

    def wait(self, instruction: Instruction, newest_left: int) -> Array:
        """End the running threads' older groups. Gives how many have ended, for each thread."""
        kind, launch = instruction.opcode, self._resident.launch
        ended = np.where(self._resident.group.mask, self.commits[kind] - newest_left, 0)
        now, running, self._running[kind] = launch.tick(instruction), self._running[kind], []
        for job in running:
            if job.group >= ended[job.thread]:
                self._running[kind].append(job)
                continue
            for warp in range(WARPGROUP // WARP if kind == "wgmma" else 1):
                job.see_end(job.thread // WARP + warp, now)
        return ended

    def arrive(self, instruction: Instruction, warp: int, barrier: MBarrier) -> None:
        """Remember an arrival made while a job runs, in case it turns out to be a release."""
        for kind, running in self._running.items():
            warps = WARPGROUP // WARP if kind == "wgmma" else 1
            for job in running:
                if 0 <= warp - job.thread // WARP < warps:
                    job.arrivals[barrier] = instruction

    def has_gone_round(self, wait: LastWait) -> bool:
        """Whether a waiting thread has filled stages that others have seen, as in a full ring."""
        return any(job.thread == wait.thread and job.has_ended for job in self._jobs if job.barrier)

    def finish(self) -> None:
        """Every thread has returned, with no fault so far."""
        self.registers.finish()
        self.arrivals.finish()
        for job in self._running["cp"][:1]:
            self._resident.stop(engine_reports.unfinished_store(self._resident, job))
