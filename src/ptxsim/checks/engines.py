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

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray


class Pieces:
    """What has last happened to each 16 bytes of a shared array. Jobs go by number; 0 is none."""

    def __init__(self, allocation: Allocation, warpgroups: int) -> None:
        count = len(allocation.data) // PIECE + 2
        self.filler = np.zeros(count, int)
        self.users = np.zeros((warpgroups + 1, count), int)  # Each warpgroup's wgmma; a TMA store
        self.unfenced = np.zeros(count, int)  # The stamp of an ordinary store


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

    def _issue(self, instruction: Instruction, thread: int) -> Job:
        job = Job(instruction, int(thread), len(self._jobs) + 1, self._shape.cluster_size // WARP)
        self._jobs.append(job)
        return job

    def read(self, access: Access) -> None:
        """Any read, by a thread or an engine."""
        if pieces := self._pieces.get(access.allocation):
            self._require_ended(access, pieces.filler)

    def write(self, access: Access) -> None:
        """A thread's store."""
        if pieces := self._pieces.get(access.allocation):
            self._require_ended(access, *pieces.users, pieces.filler)
            pieces.filler[access.pieces] = 0
            # The store is the next event. A cp.async is let off, as NVIDIA's own code lets it.
            stamps = access.ids + self._resident.first_thread << 32 | self._resident.launch.now + 1
            pieces.unfenced[access.pieces] = 0 if access.instruction.opcode == "cp" else stamps

    def fill(self, access: Access, swizzle: int) -> Job:
        """One thread's TMA load into one block."""
        pieces = self._pieces[access.allocation]
        self._require_ended(access, *pieces.users, pieces.filler)
        self._resident.races.replace(access)
        job = self._issue(access.instruction, access.ids[0])
        job.swizzle = swizzle
        pieces.filler[access.pieces], pieces.unfenced[access.pieces] = job.number, 0
        return job

    def use(self, accesses: list[Access], swizzles: list[Array]) -> None:
        """The reads of a wgmma or a TMA store, with the swizzle that each warp takes them for."""
        instruction, kind = accesses[0].instruction, accesses[0].instruction.opcode
        jobs: dict[int, Job] = {}
        for access, assumed in zip(accesses, swizzles, strict=True):
            pieces, within = self._pieces[access.allocation], access.ids % self._shape.block_size
            self._require_fenced(access)
            self._compare_swizzles(access, pieces.filler[access.pieces], assumed)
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
        if (stamps := self._pieces[access.allocation].unfenced[access.pieces]).any():
            self._resident.stop(engine_reports.unfenced(self._resident, access, stamps))

    def _compare_swizzles(self, access: Access, fillers: Array, assumed: Array) -> None:
        """A difference is no fault in itself: the matrix may have been swizzled in advance."""
        launch = self._resident.launch
        for number, column in zip(*np.unique(fillers, return_index=True), strict=True):
            job, swizzle = self._jobs[number - 1] if number else None, assumed[access.ids[column]]
            if job and job.swizzle != swizzle and not launch.suspicion:
                launch.suspicion = engine_reports.other_swizzle(
                    self._resident, access, job, swizzle
                )

    def _require_ended(self, access: Access, *held: Array) -> None:
        for numbers in (holder[access.pieces] for holder in held):
            if not numbers.any():
                continue
            pairs, columns = np.unique(numbers << 32 | access.ids // WARP, return_index=True)
            seen = self._resident.races.order.seen_by(pairs & 2**32 - 1)
            for number, view, column in zip(pairs >> 32, seen, columns, strict=True):
                if number and not (job := self._jobs[number - 1]).is_over(view):
                    wait = self.last_wait.get(access.ids[column] // WARP)
                    self._resident.stop(
                        engine_reports.clash(self._resident, access, column, job, wait)
                    )

    def fence(self, ids: Array) -> None:
        """fence.proxy.async covers the stores that are in its thread's past."""
        order, size = self._resident.races.order, self._shape.block_size
        for pieces in self._pieces.values():
            places = np.flatnonzero(pieces.unfenced)
            stamps = pieces.unfenced[places]
            writers = (stamps >> 32) - self._resident.first_thread
            seen = np.zeros((self._resident.size // size, self._shape.cluster_size // WARP), int)
            warps = np.unique(ids // WARP)
            np.maximum.at(seen, warps * WARP // size, order.seen_by(warps))
            latest = seen[writers // size, writers % self._shape.cluster_size // WARP]
            pieces.unfenced[places[stamps & 2**32 - 1 <= latest]] = 0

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
