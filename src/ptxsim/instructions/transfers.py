"""Instructions that move data: loads, stores, atomics and asynchronous copies."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..counting.costs import IDLE
from ..ptx.flow import register_names
from ..ptx.operands import (
    REDUCTIONS,
    TYPES,
    UNSIGNED,
    Modifiers,
    Step,
    Unknown,
    as_list,
    form_of,
    reader,
    widen,
)
from ..ptx.parser import Address, Instruction, Literal, Register
from ..state.memory import Access
from . import floats
from .rounding import flush, round_to, to_double

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray

SPACES = r"global|shared(::cta|::cluster)?|local|const|param(::\w+)?"
_HINTS = r"nc|ca|cg|cs|lu|cv|wb|wt|L1::\w+|L2::\w+"
_SEMANTICS = "weak|volatile|relaxed|acquire|release|acq_rel|cta|cluster|gpu|sys"


def address_reader(
    instruction: Instruction, operand: object
) -> Callable[["ResidentBlocks"], Array]:
    """A function that gives the address of each running thread."""
    if not isinstance(operand, Address):
        raise Unknown(f"{form_of(operand)} in place of an address")
    narrow = isinstance(operand.base, Register) and operand.base.size == 4
    base, offset = reader(operand.base, "s32" if narrow else "s64"), np.int64(operand.offset)
    names = register_names(operand)

    def read(resident: "ResidentBlocks") -> Array:
        resident.depends_on(names, instruction, "address")
        return resident.group.pick(base(resident.registers.values)) + offset

    return read


def _without_policy(instruction: Instruction) -> list[Any]:
    """Its operands. A cache policy comes last, and changes only how long things take."""
    has_policy = "L2::cache_hint" in instruction.modifiers
    return instruction.operands[:-1] if has_policy else instruction.operands


def deliver(
    resident: "ResidentBlocks", targets: list[object], values: Array, poison: Array | None
) -> None:
    """Write loaded values, a row for each target, to the running threads' registers."""
    spread = resident.group.spread
    for row, target in enumerate(targets):
        if isinstance(target, Register):
            held = None if poison is None else poison[row]
            taints = spread(held) if held is not None and np.count_nonzero(held) else None
            resident.registers.write(target.name, widen(spread(values[row]), target.size), taints)


def collect_poison(
    resident: "ResidentBlocks", instruction: Instruction, sources: list[object]
) -> Array | None:
    """The poison of values about to be stored, a row for each source."""
    if not resident.registers.poison:
        return None
    rows = [resident.registers.poison_in(register_names(source), instruction) for source in sources]
    if all(row is None for row in rows):
        return None
    return np.array([resident.group.pick(np.zeros(1, int) if row is None else row) for row in rows])


def load(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore(f"{SPACES}|{_HINTS}|{_SEMANTICS}|v2|v4")
    dtype, targets = TYPES[mods.type], as_list(instruction.operands[0])
    where = address_reader(instruction, instruction.operands[1])
    size, count = dtype.itemsize, len(targets)
    base, offset = instruction.operands[1]
    fixed = np.array([int(base.text) + offset]) if isinstance(base, Literal) else None

    def run(resident: "ResidentBlocks") -> None:
        group = resident.group
        if fixed is not None and resident.launch.is_constant(
            int(base.text)
        ):  # The same for everyone.
            values, _ = resident.memory.load(instruction, fixed, group.ids[:1], size, count)
            for target, value in zip(targets, values.view(dtype), strict=True):
                resident.registers.write(target.name, widen(value, target.size))
            return
        addresses = where(resident)
        if resident.launch.counters:
            resident.launch.counters.access(instruction, "load", resident, addresses, size * count)
        values, poison = resident.memory.load(instruction, addresses, group.ids, size, count)
        deliver(resident, targets, values.view(dtype), poison)

    return run


def store(instruction: Instruction, mods: Modifiers) -> Step:
    releases, is_for_block = "release" in mods.left, "cta" in mods.left
    is_signal = not {"volatile", "relaxed", "release"}.isdisjoint(mods.left)
    mods.ignore(f"{SPACES}|{_HINTS}|{_SEMANTICS}|v2|v4")
    size, sources = TYPES[mods.type].itemsize, as_list(instruction.operands[1])
    where = address_reader(instruction, instruction.operands[0])
    readers = [reader(source, mods.type) for source in sources]

    def run(resident: "ResidentBlocks") -> None:
        group, addresses = resident.group, where(resident)
        if releases:
            resident.handovers.fence(group.ids, is_for_block)
        resident.launch.signals += is_signal
        if resident.launch.counters:
            resident.launch.counters.access(
                instruction, "store", resident, addresses, size * len(sources)
            )
        values = np.array([group.pick(read(resident.registers.values)) for read in readers])
        poison = collect_poison(resident, instruction, sources)
        resident.memory.store(
            instruction, addresses, group.ids, values.view(UNSIGNED[size]), poison
        )

    return run


_ATOMICS: dict[str, Any] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def atomic(instruction: Instruction, mods: Modifiers) -> Step:
    """`atom` gives the old value back, and `red` does not."""
    releases, is_for_block = mods.take("release", "acq_rel"), "cta" in mods.left
    mods.ignore(f"{SPACES}|{_HINTS}|{_SEMANTICS}|noftz|v2|v4|v8")
    kind, name = mods.type, mods.need(*_ATOMICS)
    dtype, function = TYPES[kind], _ATOMICS[name]
    if kind in ("bf16", "f16x2", "bf16x2") or (kind == "f16" and name in ("min", "max")):
        function, _ = floats.TABLE[name](mods)
    targets = as_list(instruction.operands[0]) if instruction.opcode == "atom" else []
    address, *sources = _without_policy(instruction)[bool(targets) :]
    where = address_reader(instruction, address)
    readers = [[reader(element, kind) for element in as_list(source)] for source in sources]
    elements: list[object] = [list(parts) for parts in zip(*map(as_list, sources), strict=True)]
    count, width = len(elements), len(elements) * dtype.itemsize

    def run(resident: "ResidentBlocks") -> None:
        group, memory, addresses = resident.group, resident.memory, where(resident)
        if releases:
            resident.handovers.fence(group.ids, is_for_block)
        is_read = not resident.launch.code.registers_read.isdisjoint(register_names(targets))
        if counters := resident.launch.counters:
            counters.access(instruction, "store", resident, addresses, width)
            if is_read:
                counters.access(instruction, "load", resident, addresses, width)
        if count > 1:  # A vector is aligned as a whole, but each element is an atomic of its own.
            memory.locate(instruction, "updates", addresses, group.ids, dtype.itemsize, count)
            addresses = (addresses + dtype.itemsize * np.arange(count)[:, None]).ravel()
        values, ids = resident.registers.values, np.tile(group.ids, count)
        operands = [np.concatenate([group.pick(read(values)) for read in each]) for each in readers]
        incoming = collect_poison(resident, instruction, elements)
        incoming = None if incoming is None else incoming.reshape(1, -1)
        old, poison = np.zeros((1, len(ids)), dtype), np.zeros((1, len(ids)), int)
        for access in memory.locate(instruction, "updates", addresses, ids, dtype.itemsize, 1):
            columns, allocation = access.columns, access.allocation
            _, held = memory.read(access)
            array = memory.writable(access).view(dtype)
            terms = [operand[columns] for operand in operands]
            if kind == "f32" and name == "add" and allocation.space == "global":
                terms = [round_to(kind, "rn", flush(to_double(terms[0], kind), kind))]
            old[0, columns] = _apply_in_turn(function, array, access.elements[0], terms)
            changed = None
            if is_read or "f" not in kind:
                found = old[0, columns]
                changed = np.asarray(function(found, *terms)).astype(dtype) != found
                resident.launch.signals += bool(changed.any())
            if resident.launch.check:
                poison[:, columns] = 0 if held is None else held
                _check_atomic(
                    resident,
                    access,
                    held if name != "exch" else None,
                    None if incoming is None else incoming[:, columns],
                )
                resident.races.update(access, changed, is_read)
        deliver(resident, targets, old.reshape(count, -1), poison.reshape(count, -1))

    return run


def _check_atomic(
    resident: "ResidentBlocks", access: Access, held: Array | None, incoming: Array | None
) -> None:
    """The cell's new value is as poisoned as its old one and all that was added to it."""
    allocation, cells = access.allocation, access.cells
    if allocation.poison is not None:
        allocation.poison[cells] = 0
    for poison in (held, incoming):
        if poison is not None and allocation.space == "global":
            resident.matters(poison, access.instruction, "output")
        elif poison is not None and allocation.poison is not None:
            np.maximum.at(allocation.poison, cells, np.broadcast_to(poison, cells.shape))


def _apply_in_turn(function: Any, array: Array, indices: Array, operands: list[Array]) -> Array:
    """Update `array` one thread at a time, in effect. Gives the value that each thread found."""
    order = np.argsort(indices, kind="stable")
    _, starts, lengths = np.unique(indices[order], return_index=True, return_counts=True)
    old = np.empty(len(indices), array.dtype)
    if isinstance(function, np.ufunc) and len(starts) < lengths.max():  # Few places, long queues.
        for queue in np.split(order, starts[1:]):
            place = indices[queue[0]]
            running = function.accumulate(
                np.append(array[place], operands[0][queue]), dtype=array.dtype
            )
            old[queue], array[place] = running[:-1], running[-1]
        return old
    for turn in range(lengths.max()):
        threads = order[starts[lengths > turn] + turn]
        old[threads] = array[indices[threads]]
        array[indices[threads]] = function(
            old[threads], *(operand[threads] for operand in operands)
        )
    return old


class AsyncCopies:
    """Each thread's cp.async copies that it has not yet waited for."""

    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident = resident
        self._commits = np.zeros(resident.size, int)
        self._pending: list[tuple[Access, Array, Array]] = []  # With their cells and commits.
        self._log: list[tuple[int, Array, Instruction]] = []  # Commits and waits: when, and by whom

    def steps(self, thread: int, start: int, end: int) -> tuple[list[Instruction], ...]:
        """A thread's commits and waits before the time `start`, and from then until `end`."""
        own = [(time, step) for time, mask, step in self._log if thread >= 0 and mask[thread]]
        return [x for time, x in own if time < start], [x for time, x in own if start <= time < end]

    def logged(self, instruction: Instruction) -> "AsyncCopies":
        if self._resident.launch.check:
            self._log.append((self._resident.launch.now, self._resident.group.mask, instruction))
        return self

    def start(self, access: Access, changed: Array) -> None:
        self._resident.races.start_copy(access, changed)
        self._pending.append((access, changed, self._commits[access.ids]))

    def commit(self) -> None:
        self._commits += self._resident.group.mask

    def wait_for_all(self) -> None:
        self.wait(-1)  # Copies that are not yet committed are one group newer than the newest.

    def wait(self, newest_left: int) -> None:
        finished = np.where(self._resident.group.mask, self._commits - newest_left, 0)
        pending, self._pending = self._pending, []
        for access, cells, commit in pending:
            landed = cells & (commit < finished[access.ids])
            if landed.any():
                self._resident.races.finish_copy(access, landed)
            if (left := cells & ~landed).any():
                self._pending.append((access, left, commit))


def copy_async(instruction: Instruction, mods: Modifiers) -> Step:
    mods.need("async")
    if mods.take("commit_group"):
        return lambda resident: resident.copies.logged(instruction).commit()
    if mods.take("wait_group"):
        newest_left = int(instruction.operands[0].text, 0)
        return lambda resident: resident.copies.logged(instruction).wait(newest_left)
    if mods.take("wait_all"):
        return lambda resident: resident.copies.logged(instruction).wait_for_all()

    mods.need("ca", "cg")
    mods.ignore(f"shared(::cta)?|global|{_HINTS}")
    target, source = (address_reader(instruction, operand) for operand in instruction.operands[:2])
    width, limit = int(instruction.operands[2].text, 0), _without_policy(instruction)[2:][-1]
    is_flag = isinstance(limit, Register) and limit.size == 1  # "Ignore the source": copy zeros.
    read_limit, limit_names = reader(limit, "pred" if is_flag else "u32"), register_names(limit)

    def run(resident: "ResidentBlocks") -> None:
        group, to, sources = resident.group, target(resident), source(resident)
        resident.depends_on(limit_names, instruction, "address")
        lengths = group.pick(read_limit(resident.registers.values))
        lengths = np.where(lengths, 0, width) if is_flag else np.minimum(lengths, width)
        if counters := resident.launch.counters:
            counters.access(instruction, "load", resident, np.where(lengths, sources, IDLE), width)
            counters.access(instruction, "store", resident, to, width)

        words, poison = np.zeros((group.size, width // 4), np.uint32), None
        for length in np.flatnonzero(np.bincount(lengths)[1:]) + 1:
            some, size = lengths == length, 1 if length % 4 else 4
            values, taints = resident.memory.load(
                instruction, sources[some], group.ids[some], size, int(length) // size, width
            )
            words.view(values.dtype)[some, : len(values)] = values.T
            if taints is not None:
                poison = np.zeros(words.T.shape, int) if poison is None else poison
                poison[:, some] = taints.max(axis=0)
        # The data is stored now, but any use of it before the wait is a fault.
        for access, changed in resident.memory.store(instruction, to, group.ids, words.T, poison):
            if changed is not None:
                resident.copies.start(access, changed)

    return run
