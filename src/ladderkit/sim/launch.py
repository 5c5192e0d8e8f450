"""One launch: its arguments and limits, and its blocks, run in batches that fit in memory."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler import Program
from ..device import MAX_BLOCK_THREADS
from ..errors import Fault, InputError, LaunchError, NotSimulated, TooLarge
from .code import load_code
from .counters import Counters
from .descriptions import Mapped, encode_map
from .execution import Batch
from .memory import Allocation
from .ptx.addresses import argument_address
from .ptx.flow import Stretch
from .ptx.operands import UNSIGNED, literal
from .ptx.parser import Instruction, Variable
from .reports import Reporter
from .threads import Group, Shape

Array = np.ndarray

MAX_THREADS = 2**24
MAX_ARRAY_BYTES = 2**26  # The checks keep ten times as much beside them.
_BATCH_THREADS = 2**14  # Enough to hide Python's overhead, and few enough to stay in cache.
_BATCH_BYTES = 2**27
_MAX_CLUSTER = 8
_PYTHON_NUMBERS = ((bool, np.bool_), (int, np.int64), (float, np.float64), (complex, np.complex128))


class Launch:
    """What its batches share."""

    max_work = 20_000_000  # A minute or two.

    def __init__(
        self,
        program: Program,
        grid: Any,
        block: Any,
        shared: int,
        check: bool,
        counters: Counters | None,
    ) -> None:
        self.program, self.code = program, load_code(program)
        cluster = math.prod(self.code.cluster)
        self.shape = Shape(_three("grid", grid), _three("block", block), shared, cluster)
        self._refuse_bad_shape()
        self.check, self.counters = check, counters
        self.report = Reporter(program, self.shape)
        self.allocations: list[Allocation] = []
        self.array_elements = 0
        self.largest_count = self.code.largest_count  # The longest loop that anyone has asked for.
        self.events: list[tuple[Instruction, str]] = []  # The checked accesses; also the clock.
        self.released = np.zeros(self.shape.blocks, int)  # When each block last ran a fence.
        self.work = 0  # The stretches' effort, for each thousand threads of a batch.
        self.prints = 0
        self.first_reads: dict[str, int | None] = {}  # For each global array, the line
        self.suspicion: Fault | None = None  # What would explain a wrong result, if there is one
        self.is_unoptimised = "-G" in program.options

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
        grid, block, entry = self.shape.grid, self.shape.block, self.program.entry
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
        if max(grid[1:]) > 65_535:
            raise LaunchError(f"A grid's y and z stop at 65,535; got {grid}.")
        if self.shape.blocks * self.shape.block_size > MAX_THREADS:
            raise TooLarge(
                f"{self.shape.blocks:,} blocks of {entry} are too many for the simulator. It takes "
                f"{MAX_THREADS:,} threads, which is {MAX_THREADS // self.shape.block_size:,} "
                "such blocks."
            )

    def bind(
        self,
        args: tuple[Any, ...],
        name_of: Callable[[Any], str | None],
        statics: dict[int, Array],
    ) -> None:
        """Lay out the arguments and the module's variables, whose values `statics` keeps."""
        code, entry = self.code, self.program.entry
        if len(args) != len(code.params):
            raise InputError(
                f"{entry} takes {len(code.params)} arguments, but was given {len(args)}."
            )
        mapped = [x for each in args if isinstance(each, Mapped) for x in each.matrices]
        total = sum(each.nbytes for each in (*args, *mapped) if isinstance(each, np.ndarray))
        if total > MAX_ARRAY_BYTES:
            raise TooLarge(
                f"The arrays of {entry} take {total / 2**20:,.0f} MiB; the simulator takes "
                f"{MAX_ARRAY_BYTES // 2**20} MiB."
            )
        arrays: dict[tuple[int, int], Allocation] = {}

        def address(name: str, slot: int, array: Array) -> int:
            place = (array.ctypes.data, array.nbytes)  # An array passed twice is one array.
            arrays[place] = arrays.get(place) or self._array(name_of(array) or name, slot, array)
            return arrays[place].base

        for position, (base, value) in enumerate(zip(code.params, args, strict=True)):
            size = code.variables[base].size or 0
            name = name_of(value) or self.report.parameter(position)
            if isinstance(value, Mapped):
                maps = b"".join(
                    encode_map(address(name, len(args) + len(arrays), x), x.shape, value.form)
                    for x in value.matrices
                )
                if len(maps) != size:
                    raise InputError(f"{name} has {size} bytes, where a tensor map has 128.")
                value = np.void(maps)
            if isinstance(value, int | np.integer):
                self.largest_count = max(self.largest_count, int(value))
            # As in CuPy, a one-element record is a struct passed by value.
            if isinstance(value, np.ndarray) and not (
                value.size == 1 and (value.dtype.kind == "V" or size != 8)
            ):
                pointer = address(name, position, value)
                value = pointer if size == 8 else value
            if code.variables[base].is_float and isinstance(value, int | np.integer):
                raise InputError(
                    f"{name} is a floating-point parameter: pass np.float{8 * size}({value})."
                )
            data = np.frombuffer(_as_bytes(name, value, size), np.uint8)
            self.allocations.append(Allocation(name, "const", base, data, size, 4))
        self.allocations += arrays.values()

        for base, each in code.variables.items():
            if each.space in ("global", "const") and base not in code.params:
                data = statics.setdefault(base, _initial_bytes(each))
                self.allocations.append(
                    Allocation(each.name, each.space, base, data, len(data), code.cell["global"])
                )

    def _array(self, name: str, position: int, array: Array) -> Allocation:
        if not array.flags.forc or array.dtype.hasobject:
            raise InputError(
                f"{name} must be a contiguous array of numbers, since a kernel gets only its "
                "pointer. Pass np.ascontiguousarray of it."
            )
        base = argument_address(position) + alignment_offset(array) % 256
        data = np.asarray(array).ravel("K").view(np.uint8)
        allocation = Allocation(name, "global", base, data, array.nbytes, self.code.cell["global"])
        allocation.item_size = array.itemsize
        self.array_elements += array.size
        return allocation

    def run(self) -> None:
        shape = self.shape
        shared = self.code.static_shared + shape.dynamic_shared
        block_bytes = shape.block_size * self.code.bytes_per_thread + shared * (
            1 + 56 // self.code.cell["shared"]
        )
        if block_bytes > 4 * _BATCH_BYTES:
            raise TooLarge(
                f"The local arrays of {self.program.entry} are too large for the simulator."
            )
        step = min(_BATCH_THREADS // shape.block_size, _BATCH_BYTES // (block_bytes or 1))
        step = max(1, step // shape.cluster) * shape.cluster
        with np.errstate(all="ignore"):
            for first in range(0, shape.blocks, step):
                if first and self.work * shape.blocks / first > self.max_work:
                    raise TooLarge(
                        f"{self.program.entry} has too much work for the simulator: of its "
                        f"{shape.blocks:,} blocks, about {self.max_work * first // self.work:,} "
                        "would do."
                    )
                batch = Batch(self, first, min(step, shape.blocks - first))
                batch.run()
                vars(batch).clear()  # Its parts point back at it, and would linger.

    def spend(self, stretch: Stretch, group: Group) -> None:
        self.work += stretch.effort * (1 + len(group.mask) // 1024)
        if self.work > self.max_work:
            raise TooLarge(
                f"{self.program.entry} runs too long for the simulator. Use a smaller problem."
            )
        if self.counters:
            self.counters.ran(stretch, group)


def alignment_offset(array: Array) -> int:
    """How far into the memory that it shares an array starts. Its owner counts as aligned."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return array.ctypes.data - owner.ctypes.data


def _three(name: str, sizes: Any) -> tuple[int, ...]:
    try:
        whole = tuple(map(operator.index, sizes))
    except TypeError:
        whole = ()
    if not 1 <= len(whole) <= 3 or min(whole) < 1:
        raise InputError(
            f"{name} must be a tuple of one to three positive whole numbers, not {sizes!r}."
        )
    return whole + (1,) * (3 - len(whole))


def _as_bytes(name: str, value: Any, size: int) -> bytes:
    """A parameter's bytes. As in CuPy, Python's int and float are 64 bits wide and None is null."""
    given = f"{type(value).__name__} {value!r}" if np.ndim(value) == 0 else "an array"
    value = 0 if value is None else value
    if not isinstance(value, np.generic | np.ndarray):
        dtype = next((dtype for kind, dtype in _PYTHON_NUMBERS if isinstance(value, kind)), None)
        if dtype is None or (dtype is np.int64 and not -(2**63) <= value < 2**63):
            raise InputError(
                f"{name} must be a NumPy array or a number, not {type(value).__name__}."
            )
        if dtype is np.int64 and size < 8 and -(2 ** (8 * size - 1)) <= value < 2 ** (8 * size):
            return dtype(value).tobytes()[:size]  # A GPU reads the low bytes, which are right.
        value = dtype(value)
    if value.nbytes != size or np.size(value) != 1:
        raise InputError(
            f"{name} is a {size}-byte parameter, but was given {given}. Pass an array for a "
            "pointer, and for a number its exact type, such as np.int32(n) or np.float32(x)."
        )
    return value.tobytes()


def _initial_bytes(variable: Variable) -> Array:
    data = np.zeros(variable.size or 0, np.uint8)
    for index, text in enumerate(variable.initial):
        dtype = UNSIGNED[variable.item_size]
        data.view(dtype)[index] = literal(text, dtype)[0]
    return data
