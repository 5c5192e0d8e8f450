"""The words for faults of TMA, mbarrier and wgmma. Each goes on the line that needs mending."""

from typing import TYPE_CHECKING

import numpy as np

from ..errors import Fault
from ..ptx.parser import Instruction
from ..state.jobs import Job, LastWait, MBarrier
from ..state.memory import Access
from ..state.threads import WARP
from .reports import Detection

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray

_PARITY = (
    "A wait names the round that must have ended by its parity, which flips each time round the "
    "ring. Is it the wrong parity, or the wrong stage's barrier?"
)


def _deed(resident: "ResidentBlocks", access: Access, column: int) -> str:
    """Such as `a wgmma of thread (128, 0) reads tile[0] on line 9`."""
    report, at = resident.launch.report, access.instruction
    who = resident.launch.shape.name(resident.first_thread + access.ids[column])
    if at.is_engine:
        who = f"a {_name(at)} of {who}"
    return f"{who} {access.verb} {report.place(access, column)} on line {at.line}"


def _name(job: Instruction) -> str:
    if job.opcode == "wgmma":
        return "wgmma"
    return "TMA store" if job.spaces[0] == "global" else "TMA load"


def clash(
    resident: "ResidentBlocks", access: Access, column: int, job: Job, wait: LastWait | None
) -> Detection:
    """Shared memory is used while a job may still be filling or reading it."""
    report, deed = resident.launch.report, _deed(resident, access, column)
    barrier, name = job.barrier, _name(job.instruction)
    doing = "filling" if barrier else "reading"
    earlier = f"an earlier {name}, of line {job.instruction.line},"
    what = f"{deed}, while {earlier} may still be {doing} it."
    if barrier and any(job is flying for _, flying in barrier.flying):
        if job.round < barrier.phase:
            return _wrong_bytes(resident, barrier, job.instruction, *barrier.last_round)
        if not barrier.announcer:
            return _wrong_bytes(resident, barrier, job.instruction, 0, barrier.sent)
    if barrier and job.instruction is access.instruction and job.thread != access.ids[column]:
        cause = "One thread asks for a whole box. Do several get here?"
        return report.detection("race", access.instruction, what, cause)
    if wait and (release := job.arrivals.get(wait.barrier)):
        what = f"this releases a stage too early. Then {what}"
        cause = f"A {name} only starts the work. Is the release before the wait that covers it?"
        return report.detection("race", release, what, cause, access.instruction)
    if wait and wait.passed and not wait.had_news:
        what = f"this wait passes with no new round ended. Then {what}"
        return report.detection("race", wait.instruction, what, _PARITY, access.instruction)
    cause = "Is the wait for the stage's barrier missing, or is this the wrong stage?"
    if not barrier:
        cause = (
            f"Whoever issued the {name} must wait for it, and only then let others write there. "
            "Is its commit, its wait, or a barrier after them missing?"
        )
    elif access.verb != "reads":
        cause = "Is the wait for the stage to be released missing, or is this the wrong stage?"
    return report.detection("race", access.instruction, what, cause, job.instruction)


def _wrong_bytes(
    resident: "ResidentBlocks", barrier: MBarrier, otherwise: Instruction, announced: int, sent: int
) -> Detection:
    effect = "opens before they are all in" if barrier.arrived < barrier.expected else "never opens"
    return resident.launch.report.detection(
        "barrier",
        barrier.announcer or otherwise,
        f"the barrier is told to expect {announced:,} bytes, but its copies bring {sent:,}, so it "
        f"{effect}.",
        "It must expect every byte of every box that reports to it, the zeros past a matrix's "
        "edge included. Is a box left out, counted in elements, or sent to another barrier?",
    )


def deadlock(resident: "ResidentBlocks", waits: list[LastWait]) -> Detection:
    """These waits have all failed, and nobody else can run."""
    for wait in waits:
        barrier = wait.barrier
        if barrier.arrived >= barrier.expected:
            return _wrong_bytes(
                resident, barrier, wait.instruction, barrier.announced, barrier.sent
            )

    def story(wait: LastWait) -> str:
        return (
            f"{resident.launch.shape.name(resident.first_thread + wait.thread)} waits on line "
            f"{wait.instruction.line} for round {wait.barrier.phase} of a barrier that has "
            f"{wait.barrier.arrived} of its {wait.barrier.expected} arrivals"
        )

    # One who has missed a round is at fault. Else the others starve behind a lone producer.
    def innocence(wait: LastWait) -> tuple[bool, int]:
        return wait.barrier.seen.get(wait.thread // WARP, 0) == wait.barrier.phase, wait.lanes

    first, *rest = sorted(waits, key=innocence)
    others = [other for other in rest if other.instruction.line != first.instruction.line]
    return resident.launch.report.detection(
        "barrier",
        first.instruction,
        ", while ".join(map(story, [first, *others[:1]])) + ". No more will come.",
        "Is the parity wrong? In a ring's first round there is no release to wait for: parity 1 "
        "passes at once. If not, is an arrival or a release missing, or does the barrier expect "
        "another number of them?",
    )


def unfenced(resident: "ResidentBlocks", access: Access, stamps: Array) -> Detection:
    column = int(stamps.argmax())
    store = resident.launch.events[(stamps[column] & 2**32 - 1) - 1][0]
    return resident.launch.report.detection(
        "race",
        access.instruction,
        f"{_deed(resident, access, column)}, which an ordinary store wrote on line {store.line}, "
        "with no proxy fence in between.",
        "TMA and wgmma reach shared memory by another path, which a barrier alone does not "
        "order. Each thread that stores needs `fence.proxy.async` afterwards, before the barrier.",
        store,
    )


def other_swizzle(resident: "ResidentBlocks", access: Access, filler: Job, assumed: int) -> Fault:
    read, written = (
        f"the {n}-byte swizzle" if n else "no swizzle" for n in (assumed, filler.swizzle)
    )
    return resident.launch.report.detection(
        "wrong-result",
        access.instruction,
        f"this {_name(access.instruction)} reads its operand with {read}, but the TMA load of "
        f"line {filler.instruction.line} wrote it with {written}.",
        "The descriptor and the tensor map must name the same one.",
    ).fault


def absent_warps(resident: "ResidentBlocks", instruction: Instruction, thread: int) -> Detection:
    return resident.launch.report.detection(
        "barrier",
        instruction,
        f"{resident.launch.shape.name(resident.first_thread + thread)} gets here without the "
        "rest of its warpgroup.",
        "It takes all 128 threads, from a multiple of 128. Have some returned, or taken another "
        "branch?",
    )
