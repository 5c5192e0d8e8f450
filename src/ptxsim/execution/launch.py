"""One launch: its arguments and limits, and its blocks, run as many at a time as fit in memory."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from ..checks.reports import Reporter
from ..counting.counters import Counters
from ..errors import ArgumentError, Fault, LaunchError, NotSimulated, TooLarge
from ..ptx.addresses import argument_address
from ..ptx.flow import BasicBlock
from ..ptx.parser import Instruction
from ..state.memory import Allocation
from ..state.registers import UNSET
from ..state.threads import Group, Shape
from .arguments import (
    Argument,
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
_MAX_CLUSTER = 8


class Launch:
    """What all its blocks share."""

    def __init__(
        self,
        code: Code,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int,
        check: bool,
        counters: Counters | None,
        whole_tiles: bool,
    ) -> None:
        if not isinstance(shared, int | np.integer) or shared < 0:
            raise ArgumentError(f"shared must be a number of bytes, not {shared!r}.")
        self.code, self.shared_bytes = code, code.static_shared + int(shared)
        cluster = math.prod(self.code.cluster)
        self.shape = Shape(_three("grid", grid), _three("block", block), shared, cluster)
        self._refuse_bad_shape()
        self.check, self.counters = check, counters
        self.report = Reporter(code.source, self.shape, whole_tiles)
        self.allocations: list[Allocation] = []
        self._arrays: dict[tuple[int, int], Allocation] = {}  # By address and size on the host
        self._scratch: dict[Scratch, Allocation] = {}
        self.array_elements = 0
        self.largest_count = self.code.largest_count  # The longest loop that anyone has asked for.
        self.events: list[tuple[Instruction, str]] = []  # The checked accesses; also the clock.
        self.released = np.zeros(self.shape.blocks, int)  # When each block last ran a fence.
        self.work = 0  # The basic blocks' effort, for each thousand resident threads
        self.max_work = MAX_WORK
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
        if maps := tensor_maps_in(value):
            encoded = b"".join(each.encode(self._array(name, each.matrix).base) for each in maps)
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

    def run(self, max_work: int) -> None:
        shape, shared, self.max_work = self.shape, self.shared_bytes, max_work
        if self.counters:
            self.counters.blocks += shape.blocks
        block_bytes = shape.block_size * self.code.bytes_per_thread + shared * (
            1 + 56 // self.code.cell["shared"]
        )
        if block_bytes > 4 * _RESIDENT_BYTES:
            raise TooLarge(f"The local arrays of {self.code.name} are too large for the simulator.")
        step = min(_RESIDENT_THREADS // shape.block_size, _RESIDENT_BYTES // (block_bytes or 1))
        step = max(1, step // shape.cluster) * shape.cluster
        with np.errstate(all="ignore"):
            for first in range(0, shape.blocks, step):
                if first and self.work * shape.blocks / first > self.max_work:
                    raise TooLarge(
                        f"{self.code.name} has too much work for the simulator: of its "
                        f"{shape.blocks:,} blocks, about {self.max_work * first // self.work:,} "
                        "would do."
                    )
                resident = ResidentBlocks(self, first, min(step, shape.blocks - first))
                resident.run()
                vars(resident).clear()  # Its parts point back at it, and would linger.
        for scratch, allocation in self._scratch.items():
            assert allocation.poison is not None
            scratch.is_written = allocation.poison[allocation.cell_of_each_byte()] == 0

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
