"""Memory: arrays with exact bounds, and loads and stores by many threads at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ArgumentError
from ..ptx.addresses import RANK_BITS, RANK_SHIFT, home, homes
from ..ptx.operands import UNSIGNED
from ..ptx.parser import Instruction
from .registers import UNSET

if TYPE_CHECKING:
    from ..checks.handovers import Release
    from ..checks.races import History
    from ..checks.reports import Detection
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
GARBAGE = 0xFF  # What unwritten memory holds: NaN, or -1.
_ROWS = np.arange(256)[:, None]


class Allocation:
    """One array. A shared one has a copy for each resident block; a local one, for each thread.

    The checks follow it in cells, the size of the kernel's narrowest store.
    """

    def __init__(self, name: str, space: str, base: int, data: Array, size: int, cell: int) -> None:
        self.name, self.space, self.base = name, space, base
        self.data, self.size, self.cell = data, size, cell
        self.pitch = self.threads_per_copy = 0
        self.item_size = 0  # Known only for arguments.
        self.cells = (len(data) + base % 16) // cell + 1
        self.poison: Array | None = None
        self.history: History | None = None
        self.releases: dict[int, Release] = {}  # By cell
        self._views: dict[int, Array] = {}
        self._last_asked: tuple[Array | int, Array | int] = 0, 0

    @classmethod
    def blank(
        cls, name: str, space: str, base: int, size: int, cell: int, threads: int, sharing: int
    ) -> "Allocation":
        """Unwritten copies for `threads` threads, of which `sharing` use each copy."""
        pitch = -(-size // 16) * 16
        blank = cls(
            name, space, base, np.full(pitch * threads // sharing, GARBAGE, np.uint8), size, cell
        )
        blank.pitch, blank.threads_per_copy = pitch, sharing
        return blank

    def copies_of(self, threads: Array | int) -> Array | int:
        """Where each one's copy starts. The same threads usually ask many times in a row."""
        if threads is not self._last_asked[0]:
            self._last_asked = threads, threads // self.threads_per_copy * self.pitch
        return self._last_asked[1]

    def cell_of_each_byte(self) -> Array:
        return (np.arange(self.size, dtype=np.int32) + self.base % 16) // self.cell

    def view(self, size: int) -> Array:
        """The aligned elements of `size` bytes, such that byte offset // size is the index."""
        if size not in self._views:
            data = self.data[-self.base % size :]
            self._views[size] = data[: len(data) // size * size].view(UNSIGNED[size])
        return self._views[size]


@dataclass
class Access:
    """One instruction's access to one array. Arrays of values have a column for each thread."""

    instruction: Instruction
    verb: str  # "reads" or "writes"
    allocation: Allocation
    ids: Array  # Threads, numbered among the resident ones.
    offsets: Array  # Bytes from the array's start.
    size: int  # Bytes in an element.
    count: int  # Elements in a vector.
    columns: Any = ...  # Which of the instruction's threads these are.
    owner: Array | int | None = None  # A thread of the block whose copy it is, if not its own

    def _indices(self, unit: int, rows: int, shift: int = 0) -> Array:
        offsets, allocation = self.offsets + shift if shift else self.offsets, self.allocation
        if allocation.pitch:
            owners = self.ids if self.owner is None else self.owner
            offsets = offsets + allocation.copies_of(owners)
        first = offsets >> unit.bit_length() - 1
        return first[None] if rows == 1 else first + _ROWS[:rows]

    @cached_property
    def elements(self) -> Array:
        return self._indices(self.size, self.count)

    @cached_property
    def pieces(self) -> Array:
        """For each thread, the 16 bytes that its access lies in."""
        return self._indices(16, 1, self.allocation.base % 16)[0]

    @cached_property
    def cells(self) -> Array:
        cell, shift = self.allocation.cell, self.allocation.base % 16
        if cell == self.size and not shift:
            return self.elements
        return self._indices(cell, max(1, self.size * self.count // cell), shift)


def regroup(marks: Array, rows: int) -> Array:
    """From a row for each element to a row for each cell, or back.

    An element is marked only if all its cells are: a word may pack two values, of which the kernel
    goes on to use the good one.
    """
    if rows >= len(marks):
        return marks if rows == len(marks) else marks.repeat(rows // len(marks), axis=0)
    return marks.reshape(rows, -1, marks.shape[1]).min(axis=1)


class Memory:
    """All that the resident blocks can address."""

    def __init__(self, resident: "ResidentBlocks", allocations: list[Allocation]) -> None:
        self._resident = resident
        self._by_home = {home(allocation.base): allocation for allocation in allocations}
        # Unoptimised code makes reads that the optimiser would drop. They matter only if used.
        self._stray: Detection | None = None
        self.shared = [allocation for allocation in allocations if allocation.space == "shared"]
        if resident.launch.check:
            for allocation in allocations:
                if allocation.pitch:
                    allocation.poison = np.full(allocation.cells, UNSET)

    def locate(
        self,
        instruction: Instruction,
        verb: str,
        addresses: Array,
        ids: Array,
        size: int,
        count: int,
        align: int = 0,
    ) -> list[Access]:
        """The arrays that the addresses are in: nearly always one. Stray addresses are left out."""
        width, align = size * count, align or size * count
        allocation = self._by_home.get(home(int(addresses[0])))
        if allocation:
            offsets = addresses - allocation.base
            # No offset is above the OR of them all, which usually spares finding the largest.
            bits, last = int(np.bitwise_or.reduce(offsets)), allocation.size - width
            inside = bits >= 0 and (bits <= last or offsets[offsets.argmax()] <= last)
            is_aligned = not (bits | allocation.base) % align
            if inside and (is_aligned or not int(np.bitwise_or.reduce(addresses)) % align):
                return [Access(instruction, verb, allocation, ids, offsets, size, count)]

        resident, accesses = self._resident, []
        report, nearest = resident.launch.report, homes(addresses)
        for start in np.unique(nearest):
            columns, allocation = np.flatnonzero(nearest == start), self._by_home.get(start)
            if not allocation:
                thread = resident.first_thread + ids[columns[0]]
                resident.stop(report.wild_pointer(instruction, verb, thread, addresses[columns[0]]))
                continue
            offsets, owners = addresses[columns] - allocation.base, None
            if allocation.space == "shared" and resident.launch.code.maps_blocks:
                offsets, owners = self.in_cluster(instruction, offsets, ids[columns])
            access = Access(instruction, verb, allocation, ids[columns], offsets, size, count)
            threads = resident.first_thread + access.ids
            outside = (offsets < 0) | (offsets > allocation.size - width)
            askew = addresses[columns] % align != 0
            if outside.any():
                stray = report.out_of_bounds(access, threads, int(outside.argmax()))
                if verb == "reads" and resident.launch.code.is_unoptimised:
                    self._stray = stray
                else:
                    resident.stop(stray)
            if askew.any():
                resident.stop(report.misaligned(access, threads, int(askew.argmax()), align))
            good = ~(outside | askew)
            if good.any():
                kept = replace(access, ids=access.ids[good], offsets=offsets[good])
                kept.columns, kept.owner = columns[good], None if owners is None else owners[good]
                accesses.append(kept)
        return accesses

    def in_cluster(self, at: Instruction, offsets: Array, ids: Array) -> tuple[Array, Array]:
        """Take off the ranks that mapa has put on, and give a thread of each block so named."""
        resident, shape = self._resident, self._resident.launch.shape
        marks = offsets & RANK_BITS
        is_mapped = (marks != 0) & (marks != RANK_BITS)  # A negative offset has all those bits.
        ranks = (marks >> RANK_SHIFT) - 1
        if (absent := is_mapped & (ranks >= shape.cluster)).any():
            who = shape.name(resident.first_thread + ids[absent.argmax()])
            what = f"{who} reaches for block {ranks[absent][0]} of a cluster of {shape.cluster}."
            cause = "Is __cluster_dims__ missing, or do too many threads get here?"
            resident.stop(resident.launch.report.detection("out-of-bounds", at, what, cause), True)
        owners = ids - ids % shape.cluster_size + ranks * shape.block_size
        return np.where(is_mapped, offsets & ~RANK_BITS, offsets), np.where(is_mapped, owners, ids)

    def load(
        self,
        instruction: Instruction,
        addresses: Array,
        ids: Array,
        size: int,
        count: int,
        align: int = 0,
    ) -> tuple[Array, Array | None]:
        """The values, and their poison if they have any."""
        accesses = self.locate(instruction, "reads", addresses, ids, size, count, align)
        if len(accesses) == 1 and accesses[0].ids is ids:
            return self.read(accesses[0])
        values = np.zeros((count, len(ids)), UNSIGNED[size])
        poison = np.zeros(values.shape, int)
        stray, self._stray = self._stray, None
        if stray:
            poison[...] = self._resident.taints.issue(instruction, 1, lambda _: stray)
        for access in accesses:
            values[:, access.columns], taints = self.read(access)
            poison[:, access.columns] = 0 if taints is None else taints
        return values, poison if poison.any() else None

    def read(self, access: Access) -> tuple[Array, Array | None]:
        resident, allocation = self._resident, access.allocation
        values = allocation.view(access.size).take(access.elements)
        if allocation.space == "global":
            resident.launch.first_reads.setdefault(allocation.name, access.instruction.line)
            if resident.watch:
                resident.watch.loaded(access.instruction, access.offsets)
        if not resident.launch.check:
            return values, None
        if resident.engines:
            resident.engines.read(access)
        poison = resident.races.read(access)
        held = None if allocation.poison is None else allocation.poison.take(access.cells)
        if held is not None and np.count_nonzero(held):
            self._issue_for_unset(access, held)
            poison = held if poison is None else np.where(poison, poison, held)
        return values, None if poison is None else regroup(poison, access.count)

    def _issue_for_unset(self, access: Access, held: Array) -> None:
        """Replace each mark of a cell that was never written by a taint for this read."""
        unset = held == UNSET
        rows, columns = np.nonzero(unset)
        if not len(rows):
            return
        resident, alive = self._resident, self._resident.alive

        def explain(n: int) -> "Detection":
            thread = access.ids[columns[n]]
            offset = access.offsets[columns[n]] + rows[n] * access.allocation.cell
            clue = resident.clue_to_unset(access, unset.any(axis=0), thread, alive.mask)
            return resident.launch.report.unset_memory(
                access, resident.first_thread + thread, offset, clue
            )

        held[rows, columns] = resident.taints.issue(access.instruction, len(rows), explain)

    def store(
        self,
        instruction: Instruction,
        addresses: Array,
        ids: Array,
        values: Array,
        poison: Array | None,
    ) -> list[tuple[Access, Array | None]]:
        """Gives each access with the cells that it changed."""
        stored = []
        size, count = values.itemsize, len(values)
        for access in self.locate(instruction, "writes", addresses, ids, size, count):
            taints = None if poison is None else poison[:, access.columns]
            stored.append((access, self.write(access, values[:, access.columns], taints)))
        return stored

    def write(self, access: Access, values: Array, poison: Array | None) -> Array | None:
        resident, allocation = self._resident, access.allocation
        memory = self.writable(access)
        if not resident.launch.check:
            memory[access.elements] = values
            return None
        if resident.engines:
            resident.engines.write(access)
        rows = len(access.cells)
        changed = regroup(memory.take(access.elements) != values, rows)
        memory[access.elements] = values
        overwritten = regroup(memory.take(access.elements) != values, rows)
        if poison is not None and allocation.space == "global":
            resident.matters(poison, access.instruction, "output")
            poison = None
        if allocation.poison is not None:
            changed = changed | (allocation.poison.take(access.cells) == UNSET)
            allocation.poison[access.cells] = 0 if poison is None else regroup(poison, rows)
        resident.races.write(access, changed, overwritten)
        return changed

    def writable(self, access: Access) -> Array:
        allocation = access.allocation
        if not allocation.data.flags.writeable:
            name = self._resident.launch.report.array_name(allocation)
            raise ArgumentError(
                f"Line {access.instruction.line} writes to {name}, which is read-only."
            )
        return allocation.view(access.size)

    def bytes_at(self, address: int, thread: int) -> bytes:
        """What one thread finds from `address` to the end of its array, unchecked, for printf."""
        allocation = self._by_home.get(home(address))
        if not allocation or address < allocation.base:
            return b""
        start = thread // allocation.threads_per_copy * allocation.pitch if allocation.pitch else 0
        copy = allocation.data[start : start + allocation.size]
        return copy[address - allocation.base :][:4096].tobytes()
