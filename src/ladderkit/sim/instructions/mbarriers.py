"""mbarrier: the barrier in shared memory behind `cuda::barrier`, `cuda::pipeline` and TMA.

It holds nobody up. Threads arrive, and poll in a loop of their own until the phase is complete.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..costs import WARP
from ..jobs import LastWait, MBarrier
from ..ptx.flow import register_names
from ..ptx.operands import Modifiers, Step, reader
from ..ptx.parser import Instruction, Literal
from .clusters import block_and_address
from .transfers import address_reader, deliver

if TYPE_CHECKING:
    from ..execution import Batch

Array = np.ndarray


def _visits(batch: "Batch", blocks: Array, places: Array) -> Iterator[tuple[MBarrier, int, Array]]:
    """Each barrier with each warp that uses it, and which of the running threads those are."""
    warps = batch.group.ids // WARP
    keys = warps << 48 | blocks << 32 | places
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        first = members[0]
        yield batch.mbarriers[blocks[first], places[first]], int(warps[first]), members


def initialised(instruction: Instruction, operand: Any) -> Callable[["Batch"], tuple[Array, Array]]:
    """A function that gives each thread's barrier, by block and address, and checks it."""
    where = address_reader(instruction, operand)

    def read(batch: "Batch") -> tuple[Array, Array]:
        blocks, addresses = block_and_address(batch, instruction, where(batch))
        _, poison = batch.memory.load(instruction, addresses, batch.group.ids, 8, 1)
        if poison is not None:
            batch.matters(poison, instruction, "branch")
        return blocks, addresses

    return read


def _init(instruction: Instruction) -> Step:
    where = address_reader(instruction, instruction.operands[0])
    count = reader(instruction.operands[1], "u32")

    def run(batch: "Batch") -> None:
        ids, addresses = batch.group.ids, where(batch)
        counts = batch.group.pick(count(batch.registers.values))
        batch.memory.store(instruction, addresses, ids, counts.astype(np.uint64)[None], None)
        blocks = ids // batch.launch.shape.block_size
        for block, address, expected in zip(blocks, addresses, counts, strict=True):
            batch.mbarriers[block, address] = MBarrier(int(expected))

    return run


def _arrive(instruction: Instruction, action: str, expects: bool) -> Step:
    """Its last operand counts arrivals or, if it `expects`, bytes."""
    arrives = action != "expect_tx"
    target, address, *given = instruction.operands if arrives else [None, *instruction.operands]
    where, number = initialised(instruction, address), reader([*given, Literal("1")][0], "u32")

    def run(batch: "Batch") -> None:
        batch.depends_on(register_names(given), instruction, "branch")
        numbers = batch.group.pick(number(batch.registers.values))
        phases = np.zeros((1, batch.group.size), np.uint64)
        for barrier, warp, members in _visits(batch, *where(batch)):
            barrier.land()
            phases[0, members], count = barrier.phase, int(numbers[members].sum())
            if expects:
                barrier.announced, barrier.announcer = barrier.announced + count, instruction
                count = len(members) * arrives
            barrier.arrive(batch.races.order.arrive(warp), count, action == "arrive_drop")
            if batch.engines:
                batch.engines.arrive(instruction, warp, barrier)
        deliver(batch, [target], phases, None)

    return run


def _test_wait(instruction: Instruction, by_parity: bool) -> Step:
    target, address, token = instruction.operands[:3]  # A fourth is how long it may sleep.
    where, awaited = initialised(instruction, address), reader(token, "u32")

    def is_over(barrier: MBarrier, phases: Array) -> Array:
        return phases != (barrier.phase % 2 if by_parity else barrier.phase)

    def run(batch: "Batch") -> None:
        batch.depends_on(register_names(token), instruction, "branch")
        phases = batch.group.pick(awaited(batch.registers.values))
        phases = phases % 2 if by_parity else phases
        done = np.zeros((1, batch.group.size), bool)
        for barrier, warp, members in _visits(batch, *where(batch)):
            if not is_over(barrier, phases[members]).all():
                barrier.land()
            done[0, members] = is_over(barrier, phases[members])
            passed = bool(done[0, members].any())
            if passed and barrier.completed:
                batch.races.order.leave(warp, barrier.completed)
            if had_news := passed and _see_rounds(batch, instruction, barrier, warp):
                batch.idle_polls = 0
            if batch.engines:
                thread = int(batch.group.ids[members[0]])
                batch.engines.last_wait[warp] = LastWait(
                    instruction, barrier, thread, len(members), passed, had_news
                )
        deliver(batch, [target], done, None)

    return run


def _see_rounds(batch: "Batch", wait: Instruction, barrier: MBarrier, warp: int) -> bool:
    """The warp learns that the copies of past phases have landed. Gives whether any is news."""
    rounds, now = barrier.jobs[barrier.seen.get(warp, 0) : -1], batch.launch.tick(wait)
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
        return lambda batch: None
    if action.endswith("wait"):
        return _test_wait(instruction, by_parity=bool(mods.take("parity")))
    return _arrive(instruction, action, action == "expect_tx" or bool(mods.take("expect_tx")))


def arrive_after_copies(instruction: Instruction, mods: Modifiers) -> Step:
    """cp.async.mbarrier.arrive. The thread's copies land now, and the barrier passes them on."""
    mods.ignore("async|mbarrier|arrive|shared(::cta)?")
    where, is_counted = initialised(instruction, instruction.operands[0]), bool(mods.take("noinc"))

    def run(batch: "Batch") -> None:
        batch.copies.wait_for_all()
        for barrier, warp, members in _visits(batch, *where(batch)):
            barrier.arrive(batch.races.order.arrive(warp), len(members) if is_counted else 0)

    return run
