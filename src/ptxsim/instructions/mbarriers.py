"""mbarrier: the barrier in shared memory behind `cuda::barrier`, `cuda::pipeline` and TMA.

It holds nobody up. Threads arrive, and poll in a loop of their own until the phase is complete.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..ptx.flow import register_names
from ..ptx.operands import Modifiers, Step, reader
from ..ptx.parser import Instruction, Literal
from ..state.jobs import Event, LastWait, MBarrier
from ..state.threads import WARP
from .clusters import block_and_address
from .transfers import address_reader, deliver

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray


def _visits(
    resident: "ResidentBlocks", blocks: Array, places: Array
) -> Iterator[tuple[MBarrier, int, Array]]:
    """Each barrier with each warp that uses it, and which of the running threads those are."""
    warps = resident.group.ids // WARP
    keys = warps << 48 | blocks << 32 | places
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        first = members[0]
        yield resident.mbarriers[blocks[first], places[first]], int(warps[first]), members


def initialised(
    instruction: Instruction, operand: object
) -> Callable[["ResidentBlocks"], tuple[Array, Array]]:
    """A function that gives each thread's barrier, by block and address, and checks it."""
    where = address_reader(instruction, operand)

    def read(resident: "ResidentBlocks") -> tuple[Array, Array]:
        blocks, addresses = block_and_address(resident, instruction, where(resident))
        ids = resident.group.ids
        own = blocks == ids // resident.launch.shape.block_size  # `Arrivals` checks the others.
        if own.any():
            _, poison = resident.memory.load(instruction, addresses[own], ids[own], 8, 1)
            if poison is not None:
                resident.matters(poison, instruction, "branch")
        return blocks, addresses

    return read


def _init(instruction: Instruction) -> Step:
    where = address_reader(instruction, instruction.operands[0])
    count = reader(instruction.operands[1], "u32")

    def run(resident: "ResidentBlocks") -> None:
        ids, addresses = resident.group.ids, where(resident)
        counts = resident.group.pick(count(resident.registers.values))
        resident.memory.store(instruction, addresses, ids, counts.astype(np.uint64)[None], None)
        for thread, address, expected in zip(ids.tolist(), addresses, counts, strict=True):
            barrier = MBarrier(int(expected), Event(instruction, thread, resident.launch.now))
            resident.mbarriers[thread // resident.launch.shape.block_size, address] = barrier

    return run


def _arrive(instruction: Instruction, action: str, expects: bool) -> Step:
    """Its last operand counts arrivals or, if it `expects`, bytes."""
    arrives = action != "expect_tx"
    target, address, *given = instruction.operands if arrives else [None, *instruction.operands]
    where, number = initialised(instruction, address), reader([*given, Literal("1")][0], "u32")

    def run(resident: "ResidentBlocks") -> None:
        resident.depends_on(register_names(given), instruction, "branch")
        numbers = resident.group.pick(number(resident.registers.values))
        phases = np.zeros((1, resident.group.size), np.uint64)
        blocks, addresses = where(resident)
        for barrier, warp, members in _visits(resident, blocks, addresses):
            barrier.land()
            phases[0, members], count = barrier.phase, int(numbers[members].sum())
            if expects:
                barrier.announced, barrier.announcer = barrier.announced + count, instruction
                count = len(members) * arrives
            if engines := resident.engines:
                thread = int(resident.group.ids[members[0]])
                engines.arrivals.visit(instruction, thread, blocks[members[0]], barrier)
                engines.arrive(instruction, warp, barrier)
                if action == "arrive":
                    engines.arrivals.count(instruction, thread, barrier, count)
                    barrier.users.add(warp)
            barrier.arrive(resident.races.order.arrive(warp), count, action == "arrive_drop")
        deliver(resident, [target], phases, None)

    return run


def _test_wait(instruction: Instruction, by_parity: bool) -> Step:
    target, address, token = instruction.operands[:3]  # A fourth is how long it may sleep.
    where, awaited = initialised(instruction, address), reader(token, "u32")

    def is_over(barrier: MBarrier, phases: Array) -> Array:
        return phases != (barrier.phase % 2 if by_parity else barrier.phase)

    def run(resident: "ResidentBlocks") -> None:
        resident.depends_on(register_names(token), instruction, "branch")
        phases = resident.group.pick(awaited(resident.registers.values))
        phases = phases % 2 if by_parity else phases
        done = np.zeros((1, resident.group.size), bool)
        for barrier, warp, members in _visits(resident, *where(resident)):
            if not is_over(barrier, phases[members]).all():
                barrier.land()
            done[0, members] = is_over(barrier, phases[members])
            passed = bool(done[0, members].any())
            if passed and barrier.completed:
                resident.races.order.leave(warp, barrier.completed)
            if had_news := passed and _see_rounds(resident, instruction, barrier, warp):
                resident.idle_polls = 0
            if resident.engines:
                resident.engines.arrivals.wait(barrier)
                thread = int(resident.group.ids[members[0]])
                resident.engines.last_wait[warp] = LastWait(
                    instruction, barrier, thread, len(members), passed, had_news
                )
        deliver(resident, [target], done, None)

    return run


def _see_rounds(
    resident: "ResidentBlocks", wait: Instruction, barrier: MBarrier, warp: int
) -> bool:
    """The warp learns that the copies of past phases have landed. Gives whether any is news."""
    rounds, now = barrier.jobs[barrier.seen.get(warp, 0) : -1], resident.launch.tick(wait)
    for jobs in rounds:
        for job in jobs:
            job.see_end(warp, now)
    barrier.seen[warp] = barrier.phase
    return bool(rounds)


def mbarrier(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("shared(::cta|::cluster)?|noComplete|release|acquire|relaxed|cta|cluster")
    action = mods.need(
        "init", "inval", "arrive", "arrive_drop", "expect_tx", "test_wait", "try_wait"
    )
    if action == "init":
        return _init(instruction)
    if action == "inval":
        return lambda resident: None
    if action.endswith("wait"):
        return _test_wait(instruction, by_parity=bool(mods.take("parity")))
    return _arrive(instruction, action, action == "expect_tx" or bool(mods.take("expect_tx")))


def arrive_after_copies(instruction: Instruction, mods: Modifiers) -> Step:
    """cp.async.mbarrier.arrive. The thread's copies land now, and the barrier passes them on."""
    mods.ignore("async|mbarrier|arrive|shared(::cta)?")
    where, is_counted = initialised(instruction, instruction.operands[0]), bool(mods.take("noinc"))

    def run(resident: "ResidentBlocks") -> None:
        resident.copies.wait_for_all()
        for barrier, warp, members in _visits(resident, *where(resident)):
            barrier.arrive(resident.races.order.arrive(warp), len(members) if is_counted else 0)

    return run
