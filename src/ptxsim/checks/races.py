"""Find races: two threads touch one cell, one of them changes it, and nothing orders the two.

Each access leaves a stamp, `thread << 32 | time`, on its cells. `Order` says which stamps are
safely in a thread's past, so a race is found whichever of its two accesses ran first here.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..ptx.parser import Instruction
from ..state.memory import Access, Allocation
from ..state.threads import WARP
from .race_causes import Rival
from .reports import Detection

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_MAX_BACKLOG = 2**20
_TIME = 2**32 - 1
_THREAD = (2**31 - 1) << 32


class Order:
    """The time up to which each thread is sure to see the others' accesses."""

    def __init__(self, resident: "ResidentBlocks") -> None:
        self._launch, self._first = resident.launch, resident.first_thread
        self._size, self._block_size = resident.size, resident.launch.shape.block_size
        self._barrier = np.zeros(resident.size // self._block_size, int)
        self._acquired = np.zeros_like(self._barrier)
        self._cluster_size = resident.launch.shape.cluster_size
        self._warps = np.zeros((resident.size // WARP, self._cluster_size // WARP), int)
        self._lanes: Array | None = None  # Needed only once part of a warp synchronises.

    def sync_blocks(self, blocks: Array) -> None:
        self._barrier[blocks] = self._launch.now
        if self._cluster_size > self._block_size:  # What one warp knew of other blocks, all do.
            by_block = self._warps.reshape(len(blocks), self._block_size // WARP, -1)
            by_block[blocks] = by_block[blocks].max(axis=1, keepdims=True)

    def seen_by(self, warps: Array) -> Array:
        """For each of these warps, the time up to which it sees each warp of its cluster."""
        per_block, columns = self._block_size // WARP, np.arange(self._warps.shape[1])
        own = warps[:, None] % len(columns)
        in_block = columns // per_block == own // per_block
        seen = np.maximum(self._warps[warps], self._barrier[warps // per_block, None] * in_block)
        return np.where(columns == own, self._launch.now, seen)

    def sync_warps(self, warps: Array) -> None:
        """Each of these warps with itself."""
        self._warps[warps, warps % self._warps.shape[1]] = self._launch.now

    def sync_lanes(self, ids: Array, masks: Array) -> None:
        """Each thread with the lanes in its mask, and with all that they have seen."""
        if self._lanes is None:
            self._lanes = np.zeros((self._size, WARP), int)
        for mask in np.unique(masks):
            members, lanes = ids[masks == mask], int(mask) >> np.arange(WARP) & 1 == 1
            seen = np.zeros((self._size // WARP, WARP), int)
            np.maximum.at(seen, members // WARP, self._lanes[members])
            self._lanes[members] = np.where(lanes, self._launch.now, seen[members // WARP])

    def arrive(self, warp: int) -> Array:
        """What a warp brings to a barrier for part of its block."""
        self.sync_warps(np.array([warp]))
        if self._cluster_size > self._block_size:
            return self.seen_by(np.array([warp]))[0]
        return self._warps[warp].copy()

    def leave(self, warp: int, brought: list[Array]) -> None:
        self._warps[warp] = np.max([self._warps[warp], *brought], axis=0)

    def release(self, ids: Array) -> None:
        self._launch.released[(self._first + ids) // self._block_size] = self._launch.now

    def acquire(self, ids: Array) -> None:
        self._acquired[ids // self._block_size] = self._launch.now

    def unordered(self, stamps: Array, ids: Array) -> Array | None:
        """Which stamps could be simultaneous with what the thread of their column does now."""
        suspect = (stamps != 0) & (stamps >> 32 != ids + self._first)
        if not suspect.any():
            return None
        me, stamps = np.broadcast_to(ids, stamps.shape)[suspect], stamps[suspect]
        other, then = (stamps >> 32) - self._first, stamps & _TIME
        block, other_block = me // self._block_size, other // self._block_size
        seen = self._warps[me // WARP, other % self._cluster_size // WARP]
        seen *= me // self._cluster_size == other // self._cluster_size
        seen = np.maximum(seen, self._barrier[block] * (block == other_block))
        if self._lanes is not None:
            seen = np.maximum(seen, self._lanes[me, other % WARP] * (me // WARP == other // WARP))
        # A fence there and an atomic here since: taken on trust to be a lock or a flag.
        fence = self._launch.released[other_block + self._first // self._block_size]
        handed_over = np.minimum(fence, self._acquired[block])
        suspect[suspect] = then > np.maximum(seen, handed_over)
        return suspect if suspect.any() else None

    def warp_synced_since(self, stamps: Array, ids: Array) -> Array:
        seen = np.maximum(
            self._barrier[ids // self._block_size], self._warps[ids // WARP].max(axis=1)
        )
        if self._lanes is not None:
            seen = np.maximum(seen, self._lanes[ids, ids % WARP])
        return stamps & _TIME <= seen


class Visitors:
    """Of the many threads that may have used a cell: the latest, the highest and the lowest.

    If any of them is outside a given thread's warp or block, then one of these is.
    """

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self._stamps: Array | None = None
        # Most reads are never asked about, as a barrier comes before the next write.
        self._backlog: list[tuple[Array, Array]] = []
        self._backlog_size = 0

    def add(self, cells: Array, stamps: Array) -> None:
        self._backlog.append((cells, stamps))
        self._backlog_size += len(cells) + 64
        if self._backlog_size > _MAX_BACKLOG:
            self.stamps()

    def stamps(self) -> Array:
        if self._stamps is None:
            self._stamps = np.zeros((3, self._cells), int)
        latest, highest, lowest = self._stamps
        for cells, stamps in self._backlog:
            latest[cells] = stamps
            np.maximum.at(highest, cells, stamps)
            np.maximum.at(lowest, cells, stamps ^ _THREAD)
        self._backlog, self._backlog_size = [], 0
        return self._stamps

    def at(self, cells: Array) -> list[Array]:
        latest, highest, lowest = self.stamps().take(cells, axis=1)
        return [latest, highest, np.where(lowest, lowest ^ _THREAD, 0)]


class History:
    """What has happened to each cell of one array. Each part is made when it is first needed."""

    def __init__(self) -> None:
        self.writer: Array | None = None
        self.cowriters: Array | None = None  # Bits for the warps and lanes that stored it too.
        self.in_flight: Array | None = None  # The stamp of a cp.async not yet waited for.
        self.readers: Visitors | None = None
        self.atomics: Visitors | None = None


class Races:
    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident = resident
        self._launch = resident.launch
        self.order = Order(resident)
        self._first_races: dict[object, tuple[object, Callable[[int], Detection]]] = {}

    def barrier(self, blocks: Array) -> None:
        """These blocks (a mask) have passed a barrier, so their shared memory starts afresh."""
        self.order.sync_blocks(blocks)
        for allocation in self._resident.memory.shared:
            history = allocation.history
            if history and blocks.all():
                history.writer = history.cowriters = history.readers = history.atomics = None
            elif history:
                cells = np.flatnonzero(blocks.repeat(allocation.pitch // allocation.cell))
                cells += allocation.base % 16 // allocation.cell
                for visitors in filter(None, (history.readers, history.atomics)):
                    visitors.stamps()[:, cells] = 0

    def read(self, access: Access) -> Array | None:
        """Gives taints for the cells whose values depend on the threads' timing."""
        allocation, cells = access.allocation, access.cells
        if allocation.space not in ("shared", "global"):
            return None
        history, stamps = self._begin(access)
        atomic = is_atomic(access.instruction, allocation)
        rivals = None
        if history.writer is not None:
            writers = history.writer.take(cells)
            racing = self.order.unordered(writers, access.ids)
            if racing is not None:
                rivals = writers * (racing & ~self._stored_the_same(history, access, writers))
        if history.atomics and not atomic:
            for others in history.atomics.at(cells):
                if (racing := self.order.unordered(others, access.ids)) is not None:
                    rivals = np.where(racing, others, 0 if rivals is None else rivals)
        if history.in_flight is not None and (copies := history.in_flight.take(cells)).any():
            rivals = np.where(copies, -copies, 0 if rivals is None else rivals)

        if atomic:
            self.order.acquire(access.ids)
        elif not (access.instruction.is_engine and allocation.space == "shared"):  # See `Engines`.
            history.readers = history.readers or Visitors(allocation.cells)
            keep = slice(None) if rivals is None else rivals.ravel() == 0
            history.readers.add(cells.ravel()[keep], stamps.ravel()[keep])
        if rivals is None or not rivals.any():
            return None
        (rows, columns), now = np.nonzero(rivals), self._launch.now
        found, at = rivals[rows, columns], access.instruction

        def explain(n: int) -> Detection:
            return self._explain(access, rows[n], columns[n], found[n], now)

        # Of a helper's calls that race alike, the first lies nearest to what is missing.
        earlier = self._launch.events[(abs(found[0]) & _TIME) - 1][0]
        alike = (at.line, earlier.line, found[0] < 0, allocation)
        callers, first = self._first_races.setdefault(alike, (at.callers, explain))
        rivals[rows, columns] = self._resident.taints.issue(
            (at, "race"), len(rows), explain if callers == at.callers else lambda n: first(0)
        )
        return rivals

    def _stored_the_same(self, history: History, access: Access, writers: Array) -> Array:
        """Whether the reader, or a warp-mate since synchronised with, stored this very value."""
        if history.cowriters is None:
            return np.zeros(1, bool)
        bits, stored = self._bits(access.ids), history.cowriters.take(access.cells)
        same_warp = stored & bits & _TIME != 0
        return (stored & bits == bits) | (
            same_warp & self.order.warp_synced_since(writers, access.ids)
        )

    def _bits(self, ids: Array) -> Array:
        return 1 << ids % self._launch.shape.block_size // WARP | 1 << WARP + ids % WARP

    def write(self, access: Access, changed: Array, overwritten: Array) -> None:
        """A store. `overwritten` marks cells where another thread of it stored something else."""
        allocation, cells = access.allocation, access.cells
        if allocation.space == "local":
            return
        history, stamps = self._begin(access)
        if is_atomic(access.instruction, allocation):
            self._atomic(access, history, stamps, changed)
            return
        self._check(access, history, changed, history.atomics)
        if history.cowriters is not None:
            history.cowriters[cells[changed]] = 0
        self._sign(access, history, stamps, changed, ~overwritten)
        if not changed.all():  # Storing what is already there clashes only with what a read would.
            history.readers = history.readers or Visitors(allocation.cells)
            history.readers.add(cells[~changed], stamps[~changed])
        if overwritten.any():
            row, column = np.argwhere(overwritten)[0]
            winners = (cells[row] == cells[row, column]) & ~overwritten[row]
            rival = stamps[row, winners.argmax()]
            self._resident.note(self._explain(access, row, column, rival, self._launch.now))

    def replace(self, access: Access) -> None:
        """A TMA load. It must come after the threads' accesses; `Engines` guards it from then."""
        history, _ = self._begin(access)
        self._check(access, history, np.ones(access.cells.shape, bool), history.atomics)

    def _sign(
        self, access: Access, history: History, stamps: Array, changed: Array, stored: Array
    ) -> None:
        """Each changed cell gets one writer. Whoever else stored its value is a co-writer."""
        cells = access.cells
        if history.writer is None:
            history.writer = np.zeros(access.allocation.cells, int)
        history.writer[cells[changed]] = stamps[changed]
        also = stored & (history.writer.take(cells) >> 32 != stamps >> 32)
        if also.any():
            if history.cowriters is None:
                history.cowriters = np.zeros_like(history.writer)
            np.bitwise_or.at(history.cowriters, cells[also], self._bits(stamps[also] >> 32))

    def _atomic(self, access: Access, history: History, stamps: Array, changed: Array) -> None:
        self._check(access, history, changed, None)
        history.atomics = history.atomics or Visitors(access.allocation.cells)
        history.atomics.add(access.cells[changed], stamps[changed])

    def _check(
        self, access: Access, history: History, changed: Array, atomics: Visitors | None
    ) -> None:
        """Look for an earlier access that a change to these cells is not ordered after."""
        if self._resident.has_race:
            return
        cells = access.cells
        earlier = [] if history.writer is None else [history.writer.take(cells)]
        for visitors in filter(None, (history.readers, atomics)):
            earlier = visitors.at(cells) + earlier
        if earlier:
            stamps = np.array(earlier) * changed
            if (racing := self.order.unordered(stamps, access.ids)) is not None:
                self._note_first(access, next(stamp for stamp in stamps * racing if stamp.any()))
        if history.in_flight is not None:
            self._note_first(access, -history.in_flight.take(cells) * changed)

    def _note_first(self, access: Access, rivals: Array) -> None:
        for row, column in np.argwhere(rivals)[:1]:
            self._resident.note(
                self._explain(access, row, column, rivals[row, column], self._launch.now)
            )

    def start_copy(self, access: Access, changed: Array) -> None:
        """The store just made was a cp.async: its cells are off limits until `finish_copy`."""
        history, stamps = self._begin(access)
        if history.in_flight is None:
            history.in_flight = np.zeros(access.allocation.cells, int)
        history.in_flight[access.cells[changed]] = stamps[changed]

    def finish_copy(self, access: Access, landed: Array) -> None:
        history, stamps = self._begin(access)
        assert history.in_flight is not None
        history.in_flight[access.cells[landed]] = 0
        self._sign(access, history, stamps, landed, landed)

    def _begin(self, access: Access) -> tuple[History, Array]:
        """The array's history, and this access's stamp for each of its cells."""
        allocation = access.allocation
        allocation.history = allocation.history or History()
        self._launch.events.append((access.instruction, access.verb))
        stamps = (access.ids + self._resident.first_thread << 32 | self._launch.now)[None]
        rows = len(access.cells)
        return allocation.history, stamps.repeat(rows, axis=0) if rows > 1 else stamps

    def _explain(self, access: Access, row: int, column: int, rival: int, now: int) -> Detection:
        """A negative `rival` is the stamp of a copy in flight."""
        instruction, verb = self._launch.events[(abs(rival) & _TIME) - 1]
        thread, first = abs(rival) >> 32, self._resident.first_thread
        steps = self._resident.copies.steps(thread - first, abs(rival) & _TIME, now)
        return self._launch.report.race(
            access,
            access.offsets[column] + row * access.allocation.cell,
            first + access.ids[column],
            Rival(thread, instruction, "copies" if rival < 0 else verb, *steps),
            now,
        )


def is_atomic(instruction: Instruction, allocation: Allocation) -> bool:
    """Volatile integers in global memory count too: they are how flags are usually written."""
    modifiers = instruction.modifiers
    if "volatile" in modifiers:
        return allocation.space == "global" and not modifiers[-1].startswith("f")
    ordered = {"relaxed", "acquire", "release"}
    return instruction.opcode in ("atom", "red") or not ordered.isdisjoint(modifiers)
