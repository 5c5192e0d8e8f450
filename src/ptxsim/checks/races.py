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
from .early_reads import EarlyRead
from .order import TIME, Order
from .race_causes import Rival
from .reports import Detection

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_MAX_BACKLOG = 2**20
_THREAD = (2**31 - 1) << 32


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
        self.observer: Array | None = None  # The stamp of an atomic read of the latest value


class Races:
    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident = resident
        self._launch = resident.launch
        self.order = Order(resident)
        self._early_taints = self._launch.early_reads.issue(resident.taints)
        self._early_races: dict[object, Detection] = {}
        self._first_races: dict[object, tuple[object, Callable[[int], Detection]]] = {}

    def barrier(self, blocks: Array) -> None:
        """These blocks (a mask) have passed a barrier, so their shared memory starts afresh."""
        self.order.sync_blocks(blocks)
        if self._launch.code.maps_blocks and self._launch.shape.cluster > 1:
            return  # Not for the other blocks of their clusters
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
        if not atomic:
            for others in self._atomics_at(history, access):
                if (racing := self.order.unordered(others, access.ids)) is not None:
                    rivals = np.where(racing, others, 0 if rivals is None else rivals)
        copies = None if history.in_flight is None else history.in_flight.take(cells)
        if copies is not None and np.count_nonzero(copies):
            rivals = np.where(copies, -copies, 0 if rivals is None else rivals)

        early = None
        if self._early_taints:
            threads, taints = stamps[0] >> 32, self._early_taints
            early = self._launch.early_reads.poison(access, threads, self._launch.now, taints)

        if atomic and access.verb == "reads":
            self._resident.handovers.load(access)
            self._observe(history, access, stamps)
        elif not atomic and not (access.instruction.is_engine and allocation.space == "shared"):
            history.readers = history.readers or Visitors(allocation.cells)  # Else see `Engines`.
            marks = [mark.ravel() for mark in (rivals, early) if mark is not None]
            keep = ~np.any(marks, axis=0) if marks else slice(None)
            history.readers.add(cells.ravel()[keep], stamps.ravel()[keep])
        if rivals is None or not rivals.any():
            return early
        (rows, columns), now = np.nonzero(rivals), self._launch.now
        found, at = rivals[rows, columns], access.instruction

        def explain(n: int) -> Detection:
            return self._explain(access, rows[n], columns[n], found[n], now)

        # Of a helper's calls that race alike, the first lies nearest to what is missing.
        earlier = self._launch.events[(abs(found[0]) & TIME) - 1][0]
        alike = (at.line, earlier.line, found[0] < 0, allocation)
        callers, first = self._first_races.setdefault(alike, (at.callers, explain))
        rivals[rows, columns] = self._resident.taints.issue(
            (at, "race"), len(rows), explain if callers == at.callers else lambda n: first(0)
        )
        return rivals if early is None else np.maximum(rivals, early)

    def _observe(self, history: History, access: Access, stamps: Array | int) -> None:
        if history.observer is None:
            history.observer = np.zeros(access.allocation.cells, int)
        history.observer[access.cells] = stamps

    def _atomics_at(self, history: History, access: Access) -> list[Array]:
        """Those that have changed these cells, unless this thread knows how they all came out.

        So the block that draws the last ticket may reset the counter with a plain store.
        """
        if not history.atomics:
            return []
        stamps = history.atomics.at(access.cells)
        if history.observer is None or not (is_over := history.observer[access.cells] != 0).any():
            return stamps
        unseen = self.order.unordered(history.observer[access.cells], access.ids)
        is_over &= True if unseen is None else ~unseen
        is_over &= access.allocation.space == "global"  # Within a block, a barrier is the way.
        self._launch.handed_over |= bool(is_over.any())
        blocks = (access.ids + self._resident.first_thread) // self._launch.shape.block_size
        size = self._launch.shape.block_size
        return [each * ~(is_over & ((each >> 32) // size != blocks)) for each in stamps]

    def _stored_the_same(self, history: History, access: Access, writers: Array) -> Array:
        """Whether the reader, or a warp-mate since synchronised with, stored this very value."""
        if history.cowriters is None:
            return np.zeros(1, bool)
        bits, stored = self._bits(access.ids), history.cowriters.take(access.cells)
        same_warp = stored & bits & TIME != 0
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
            self._resident.handovers.store(access, changed)
            return
        self._check(access, history, changed, self._atomics_at(history, access))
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
        changed = np.ones(access.cells.shape, bool)
        self._check(access, history, changed, self._atomics_at(history, access))

    def update(self, access: Access, changed: Array | None, is_read: bool) -> None:
        """An `atom` or a `red`. `changed` is None for a float sum, which signals nothing."""
        if access.allocation.space == "local":
            return
        history, stamps = self._begin(access)
        self._atomic(access, history, stamps, np.ones(access.cells.shape, bool))
        if changed is not None:
            self._resident.handovers.update(access, changed, is_read)
        if is_read:
            self._observe(history, access, stamps)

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
        self._check(access, history, changed, [])
        if history.observer is not None:
            history.observer[access.cells[changed]] = 0
        history.atomics = history.atomics or Visitors(access.allocation.cells)
        history.atomics.add(access.cells[changed], stamps[changed])

    def _check(
        self, access: Access, history: History, changed: Array, atomics: list[Array]
    ) -> None:
        """Look for an earlier access that a change to these cells is not ordered after."""
        if self._resident.has_race:
            return
        cells = access.cells
        earlier = atomics + (history.readers.at(cells) if history.readers else [])
        earlier += [] if history.writer is None else [history.writer.take(cells)]
        if earlier:
            stamps = np.array(earlier) * changed
            if (racing := self.order.unordered(stamps, access.ids)) is not None:
                self._note_rivals(access, stamps * racing)
        if history.in_flight is not None:
            self._note_first(access, -history.in_flight.take(cells) * changed)

    def _note_rivals(self, access: Access, rivals: Array) -> None:
        """A thread's read is only listed, since its value may be dropped."""
        times, now = rivals & TIME, self._launch.now
        found, firsts = np.unique(times, return_index=True)
        for first, time in sorted(zip(firsts.tolist(), found.tolist(), strict=True)):
            instruction, verb = self._launch.events[time - 1]
            if not time:
                continue
            layer, row, column = np.unravel_index(first, rivals.shape)
            is_read = verb == "reads" and not instruction.is_engine
            if not is_read or access.instruction.is_engine:
                self._note_first(access, rivals[layer] * (times[layer] == time))
                return
            pair = (instruction.place, access.instruction.place, access.allocation)
            if pair not in self._early_races:
                rival = int(rivals[layer, row, column])
                self._early_races[pair] = self._explain(access, int(row), int(column), rival, now)
            rows, columns = np.nonzero((times == time).any(axis=0))
            cells, chosen = np.unique(access.cells[rows, columns], return_index=True)
            writers = access.ids[columns[chosen]] + self._resident.first_thread
            self._launch.early_reads.add(time, EarlyRead(self._early_races[pair], cells, writers))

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
        instruction, verb = self._launch.events[(abs(rival) & TIME) - 1]
        thread, first = abs(rival) >> 32, self._resident.first_thread
        steps = self._resident.copies.steps(thread - first, abs(rival) & TIME, now)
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
