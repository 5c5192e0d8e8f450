"""One launch: its arguments and limits, and its blocks, run as many at a time as fit in memory."""

import math
import operator
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..checks.early_reads import EarlyReads
from ..checks.reports import Reporter
from ..counting.counters import Counters
from ..errors import ArgumentError, Fault, LaunchError, NotSimulated, Stop, TooLarge
from ..ptx.addresses import argument_address
from ..ptx.flow import BasicBlock
from ..ptx.parser import Instruction
from ..state.memory import Allocation
from ..state.registers import UNSET
from ..state.threads import Group, Shape
from .arguments import (
    Argument,
    Pointers,
    Scratch,
    Struct,
    arrays_in,
    as_bytes,
    initial_bytes,
    is_by_value,
    tensor_maps_in,
)
from .code import Code
from .resident import ResidentBlocks

Array = np.ndarray

MAX_WORK = 20_000_000  # A minute or two
MAX_THREADS = 2**24
MAX_BLOCK_THREADS = 1024
MAX_SHARED_BYTES = 232_448  # Of one block, on the H100 and B200
MAX_ARRAY_BYTES = 2**26  # The checks keep ten times as much beside them.
_RESIDENT_THREADS = 2**14  # Enough to hide Python's overhead, and few enough to stay in cache.
_RESIDENT_BYTES = 2**27
_WAITING_BYTES = 2**31  # For all the blocks that wait for each other
_MAX_CLUSTER = 8
LAGGARDS = {"first": 0, "last": -1}  # Among the clusters that are held
SMS = 132  # The H100's
_SM_THREADS, _SM_BLOCKS, _SM_SHARED_BYTES = 2048, 32, 233_472  # The most that any GPU has


class Options(NamedTuple):
    """See `Module.launch`."""

    check: bool
    whole_tiles: bool
    max_work: int
    sms: int
    find_nan: bool
    laggard: str | None


class Snapshot:
    """The contents of some arrays."""

    def __init__(self, arrays: list[Array]) -> None:
        self._saved = [(array, array.copy()) for array in arrays if array.flags.writeable]

    def differs(self) -> bool:
        return not all(np.array_equal(array, saved) for array, saved in self._saved)

    def restore(self) -> None:
        for array, saved in self._saved:
            array[...] = saved


class Launch:
    """What all its blocks share."""

    def __init__(
        self,
        code: Code,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int,
        options: Options,
        counters: Counters | None = None,
    ) -> None:
        if not isinstance(shared, int | np.integer) or shared < 0:
            raise ArgumentError(f"shared must be a number of bytes, not {shared!r}.")
        self.code, self.shared_bytes = code, code.static_shared + int(shared)
        cluster = math.prod(self.code.cluster)
        self.shape = Shape(_three("grid", grid), _three("block", block), shared, cluster)
        self._refuse_bad_shape()
        self.check, self.find_nan, self.counters = options.check, options.find_nan, counters
        self.report = Reporter(code.source, self.shape, options.whole_tiles, code.has_flags)
        self._sms = options.sms
        self.allocations: list[Allocation] = []
        self._arrays: dict[tuple[int, int], Allocation] = {}  # By address and size on the host
        self._scratch: dict[Scratch, Allocation] = {}
        self.array_elements = 0
        self.largest_count = self.code.largest_count  # The longest loop that anyone has asked for.
        self.events: list[tuple[Instruction, str]] = []  # The checked accesses; also the clock.
        self.early_reads = EarlyReads()
        self.handed_over = False  # Some access was safe only thanks to a flag, ticket or lock.
        self.signals = 0  # Stores so far that a waiting loop may be waiting for
        if options.laggard not in (None, *LAGGARDS):
            raise ArgumentError(f'laggard is "first", "last" or None, not {options.laggard!r}.')
        self.laggard = LAGGARDS.get(options.laggard or "")  # The held cluster that goes last
        self.varies = False  # Another order of the blocks gives other results.
        self._started = 0  # Blocks
        self._running: deque[ResidentBlocks] = deque()
        self.work = 0  # The basic blocks' effort, for each thousand resident threads
        self.max_work = options.max_work
        self.prints = 0
        self.first_reads: dict[str, int | None] = {}  # For each global array, the line
        self.suspicion: Fault | None = None  # What would explain a wrong result, if there is one

    @property
    def now(self) -> int:
        return len(self.events)

    def tick(self, instruction: Instruction) -> int:
        """Give a wait a time of its own, later than all that went before."""
        self.events.append((instruction, "waits"))
        return self.now

    def is_constant(self, address: int) -> bool:
        return address in self.code.variables and self.code.variables[address].space == "const"

    def _refuse_bad_shape(self) -> None:
        grid, block, entry = self.shape.grid, self.shape.block, self.code.name
        limit = min(MAX_BLOCK_THREADS, self.code.max_threads or MAX_BLOCK_THREADS)
        if math.prod(block) > limit or block[2] > 64:
            raise LaunchError(
                f"A block of {block} is {math.prod(block):,} threads; the limit for {entry} is "
                f"{limit}, and 64 along z."
            )
        if math.prod(self.code.cluster[1:]) > 1 or self.shape.cluster > _MAX_CLUSTER:
            raise NotSimulated(
                f"The simulator has clusters of up to {_MAX_CLUSTER} blocks along x."
            )
        if grid[0] % self.shape.cluster:
            raise LaunchError(
                f"{entry} has clusters of {self.shape.cluster} blocks, so its grid's x must be a "
                f"multiple of that; got {grid}."
            )
        if self.shared_bytes > MAX_SHARED_BYTES:
            raise LaunchError(
                f"{entry} needs {self.shared_bytes:,} bytes of shared memory a block; the limit is "
                f"{MAX_SHARED_BYTES:,}."
            )
        if max(grid[1:]) > 65_535:
            raise LaunchError(f"A grid's y and z stop at 65,535; got {grid}.")
        if self.shape.blocks * self.shape.block_size > MAX_THREADS:
            raise TooLarge(
                f"{self.shape.blocks:,} blocks of {entry} are too many for the simulator. It takes "
                f"{MAX_THREADS:,} threads, which is {MAX_THREADS // self.shape.block_size:,} "
                "such blocks."
            )

    def bind(
        self, args: Sequence[Argument], names: Sequence[str | None], variables: dict[str, Array]
    ) -> None:
        """Lay out the arguments and the module's variables, whose values `variables` keeps."""
        code = self.code
        if len(args) != len(code.params):
            raise ArgumentError(
                f"{code.name} takes {len(code.params)} arguments, but was given {len(args)}."
            )
        total = sum(array.nbytes for value in args for array in arrays_in(value))
        if total > MAX_ARRAY_BYTES:
            raise TooLarge(
                f"The arrays of {code.name} take {total / 2**20:,.0f} MiB; the simulator takes "
                f"{MAX_ARRAY_BYTES // 2**20} MiB."
            )
        given_names, declared_names = dict(enumerate(names)), dict(enumerate(code.parameter_names))
        for position, (base, value) in enumerate(zip(code.params, args, strict=True)):
            size = code.variables[base].size or 0
            name = given_names.get(position) or declared_names.get(position)
            name = name or f"argument {position + 1}"
            if code.variables[base].is_float and isinstance(value, int | np.integer):
                raise ArgumentError(
                    f"{name} is a floating-point parameter: pass np.float{8 * size}({value})."
                )
            data = np.frombuffer(self._encode(name, value, size), np.uint8)
            self.allocations.append(Allocation(name, "const", base, data, size, 4))
        self.allocations += self._arrays.values()

        for base, variable in code.variables.items():
            if variable.space in ("global", "const") and base not in code.params:
                data = variables.setdefault(variable.name, initial_bytes(variable))
                cell = code.cell["global"]
                self.allocations.append(
                    Allocation(variable.name, variable.space, base, data, len(data), cell)
                )

    def _encode(self, name: str, value: Argument, size: int) -> bytes:
        """The bytes of a parameter or a field. Each array in it is given an address."""
        if isinstance(value, Struct):
            return self._encode_struct(name, value, size)
        if isinstance(value, Pointers):
            bases = [self._array(f"{name}[{n}]", each).base for n, each in enumerate(value.arrays)]
            value = np.array(bases, np.uint64)
        if maps := tensor_maps_in(value):
            encoded = b"".join(each.encode(self._array(name, each.matrix).base) for each in maps)
            if size == 8:  # The kernel takes a pointer, so the maps lie in global memory.
                in_memory = self._array(f"the tensor map {name}", np.frombuffer(encoded, np.uint8))
                return as_bytes(name, in_memory.base, size)
            if len(encoded) != size:
                raise ArgumentError(f"{name} has {size} bytes, where a tensor map has 128.")
            return encoded
        if isinstance(value, int | np.integer):
            self.largest_count = max(self.largest_count, int(value))
        if isinstance(value, Scratch):
            value = self._watch(name, value).base if size == 8 else value.array
        elif isinstance(value, np.ndarray) and not is_by_value(value, size):
            pointer = self._array(name, value).base
            value = pointer if size == 8 else value
        return as_bytes(name, value, size)

    def _encode_struct(self, name: str, struct: Struct, size: int) -> bytes:
        if struct.size != size:
            raise ArgumentError(f"{name} has {size} bytes, and the struct given {struct.size}.")
        data = bytearray(size)
        for field, (offset, value) in struct.fields.items():
            width = value.nbytes if isinstance(value, np.generic) else 8
            width = 128 * len(tensor_maps_in(value)) or width
            if not 0 <= offset <= size - width:
                raise ArgumentError(f"The field {field} does not lie within {name}.")
            data[offset : offset + width] = self._encode(field, value, width)
        return bytes(data)

    def _array(self, name: str, array: Array) -> Allocation:
        """An array that is passed twice is one array."""
        place = (array.ctypes.data, array.nbytes)
        if place in self._arrays:
            return self._arrays[place]
        if not array.flags.forc or array.dtype.hasobject:
            raise ArgumentError(
                f"{name} must be a contiguous array of numbers, since a kernel gets only its "
                "pointer. Pass np.ascontiguousarray of it."
            )
        base = argument_address(len(self._arrays)) + alignment_offset(array) % 256
        data = np.asarray(array).ravel("K").view(np.uint8)
        allocation = Allocation(name, "global", base, data, array.nbytes, self.code.cell["global"])
        allocation.item_size = array.itemsize
        self.array_elements += array.size
        self._arrays[place] = allocation
        return allocation

    def _watch(self, name: str, scratch: Scratch) -> Allocation:
        """Mark the cells of which no byte has been written."""
        allocation = self._array(name, scratch.array)
        if self.check and scratch not in self._scratch:
            allocation.poison = np.full(allocation.cells, UNSET)
            allocation.poison[allocation.cell_of_each_byte()[scratch.is_written]] = 0
            self._scratch[scratch] = allocation
        return allocation

    def snapshot(self) -> Snapshot:
        """Of all that a run changes, for its caller."""
        marks = [scratch.is_written for scratch in self._scratch]
        return Snapshot([allocation.data for allocation in self.allocations] + marks)

    def run(self) -> None:
        if self.counters:
            self.counters.blocks += self.shape.blocks
        try:
            with np.errstate(all="ignore"):
                self._run_blocks()
        except TooLarge:
            if self.early_reads.first_new:
                raise Stop(self.early_reads.first_new.fault) from None
            raise
        for scratch, allocation in self._scratch.items():
            assert allocation.poison is not None
            scratch.is_written[...] = allocation.poison[allocation.cell_of_each_byte()] == 0

    def _run_blocks(self) -> None:
        """A batch at a time. While one waits, more are started, as far as a GPU has room."""
        shape, running = self.shape, self._running
        if self._block_bytes() > 4 * _RESIDENT_BYTES:
            raise TooLarge(f"The local arrays of {self.code.name} are too large for the simulator.")
        step = min(_RESIDENT_THREADS // shape.block_size, _RESIDENT_BYTES // self._block_bytes())
        while running or self._started < shape.blocks:
            room = min(self._room_on_gpu(), self._room_here()) if running else step
            blocks = min(step, room, shape.blocks - self._started)
            if blocks := max(blocks // shape.cluster, not running) * shape.cluster:
                self._refuse_too_much_work()
                running.appendleft(ResidentBlocks(self, self._started, blocks))
                self._started += blocks
            if running[0].run():
                vars(running.popleft()).clear()  # Its parts point back at it, and would linger.
            else:
                running.rotate(-1)

    def _block_bytes(self) -> int:
        shared = self.shared_bytes * (1 + 56 // self.code.cell["shared"])
        return self.shape.block_size * self.code.bytes_per_thread + shared or 1

    def _room_on_gpu(self) -> int:
        """For how many more blocks, at best: registers are not known until PTX is assembled."""
        size = self.shape.block_size
        each = min(_SM_BLOCKS, _SM_THREADS // size, _SM_SHARED_BYTES // (self.shared_bytes or 1))
        alive = sum(len(np.unique(batch.alive.ids // size)) for batch in self._running)
        return max(0, self._sms * each - alive)

    def _room_here(self) -> int:
        held = sum(batch.size for batch in self._running) // self.shape.block_size
        return max(0, _WAITING_BYTES // self._block_bytes() - held)

    def unstarted(self) -> int:
        """The blocks that a GPU would have no room for either, while these wait."""
        left = self.shape.blocks - self._started
        if left and self._room_here() < self.shape.cluster <= self._room_on_gpu():
            raise TooLarge(
                f"The blocks of {self.code.name} wait for each other, and the simulator can hold "
                f"only {self._started:,} of them at once. Use a smaller grid."
            )
        return left

    def _refuse_too_much_work(self) -> None:
        blocks, done = self.shape.blocks, self._started
        if done and not self._running and self.work * blocks / done > self.max_work:
            raise TooLarge(
                f"{self.code.name} has too much work for the simulator: of its {blocks:,} blocks, "
                f"about {self.max_work * done // self.work:,} would do."
            )

    def spend(self, basic_block: BasicBlock, group: Group) -> None:
        self.work += basic_block.effort * (1 + len(group.mask) // 1024)
        if self.work > self.max_work:
            raise TooLarge(
                f"{self.code.name} runs too long for the simulator. Use a smaller problem."
            )
        if self.counters:
            self.counters.ran(basic_block, group)


def alignment_offset(array: Array) -> int:
    """How far into the memory that it shares an array starts. Its owner counts as aligned."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return array.ctypes.data - owner.ctypes.data


def _three(name: str, sizes: int | Sequence[int]) -> tuple[int, ...]:
    try:
        whole = tuple(map(operator.index, [sizes] if isinstance(sizes, int) else sizes))
    except TypeError:
        whole = ()
    if not 1 <= len(whole) <= 3 or min(whole) < 1:
        raise ArgumentError(
            f"{name} must be a tuple of one to three positive whole numbers, not {sizes!r}."
        )
    return whole + (1,) * (3 - len(whole))
