"""Run the resident blocks: all their threads at once, in groups that part and rejoin."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..checks import engine_reports
from ..checks.clues import clue_to_unset
from ..checks.engines import Engines
from ..checks.handovers import Handovers
from ..checks.hangs import SAMPLE_EVERY, LoopWatch
from ..checks.races import Races
from ..checks.reports import Detection
from ..counting.overlap import Overlap
from ..errors import Stop, TooLarge
from ..instructions.barriers import Barriers
from ..instructions.transfers import AsyncCopies
from ..ptx.flow import BasicBlock, register_names
from ..ptx.operands import UNSIGNED, reader
from ..ptx.parser import Instruction
from ..state.jobs import MBarrier
from ..state.memory import Access, Allocation, Memory
from ..state.registers import UNSET, Registers, Taints
from ..state.threads import Group
from . import nans

if TYPE_CHECKING:
    from .launch import Launch

Array = np.ndarray
_MAX_IDLE_POLLS = 256
_POLLS_IN_A_TURN = 8


class ResidentBlocks:
    """Blocks that are resident together. Decoded instructions are functions of this object."""

    def __init__(self, launch: "Launch", first_block: int, blocks: int) -> None:
        shape = launch.shape
        self.launch = launch
        self.first_thread, self.size = first_block * shape.block_size, blocks * shape.block_size
        threads = self.first_thread + np.arange(self.size)
        self.group = Group(threads % shape.block_size < np.prod(shape.block))  # Now running.
        self.alive = self.group
        self.taints = Taints()
        self.registers = Registers(self)
        self.memory = Memory(self, [*launch.allocations, *self._private_arrays()])
        self.handovers = Handovers(self)
        self.races = Races(self)
        self.barriers = Barriers(self)
        self.mbarriers: dict[tuple[int, int], MBarrier] = defaultdict(MBarrier)  # By block, address
        self.copies = AsyncCopies(self)
        self.engines = Engines(self) if launch.check and launch.code.is_hopper else None
        self.overlap = Overlap(self) if launch.counters else None
        self.watch: LoopWatch | None = None  # Set while a loop is being sampled for progress.
        self._loops: dict[BasicBlock | None, LoopWatch] = {}
        self._ready = {launch.code.basic_blocks[0]: self.group}
        self._polling: dict[BasicBlock, Group] = {}
        self._asides: dict[BasicBlock, tuple[int, int]] = {}  # The work and signals then, by loop
        self._lagging: dict[BasicBlock, Group] = {}
        self._laggard_left_at: set[BasicBlock] = set()
        self._have_looked = False  # Those who poll have had a turn since blocks were last let go.
        self.idle_polls = 0  # Tests of an mbarrier since anybody last got anywhere.
        self._have_polled = False
        self._detection: Detection | None = None
        self.has_race = False

        for name in launch.code.basic_blocks[0].live:
            if size := launch.code.register_sizes.get(name):
                self.registers.values[name] = np.zeros(1, UNSIGNED[size])
                if launch.check:
                    self.registers.poison[name] = np.array([UNSET])
            elif name == "%globaltimer" and launch.code.mbarrier_waits:
                # CUDA's waiting loops read it only to choose how long to sleep.
                self.registers.values[name] = np.zeros(1, np.uint32)
            else:
                self.registers.values[name] = shape.special(name, threads)

    def _private_arrays(self) -> list[Allocation]:
        shape, code = self.launch.shape, self.launch.code
        sharing = {"shared": shape.block_size, "local": 1}
        return [
            Allocation.blank(
                variable.name,
                variable.space,
                base,
                variable.size or shape.dynamic_shared,
                code.cell[variable.space],
                self.size,
                sharing[variable.space],
            )
            for base, variable in code.variables.items()
            if variable.space in sharing
        ]

    def run(self) -> bool:
        """Whether they have ended. If not, they seem to be waiting for other blocks."""
        launch, polls = self.launch, 0
        while True:
            if not self._ready:
                polls += any(head.loop in launch.code.global_polls for head in self._polling)
                if polls > _POLLS_IN_A_TURN:
                    return False
                if not self._resume():
                    break
            basic_block = min(self._ready, key=lambda basic_block: basic_block.rank)
            group = self._ready.pop(basic_block)
            if launch.laggard is not None and basic_block in launch.code.lag_points:
                self._lagging[basic_block] = group.join(self._lagging.get(basic_block))
            elif self.barriers.admit(basic_block, group):
                self.run_basic_block(basic_block, group)
        if self._detection:
            raise Stop((self._root() or self._detection).fault)
        if self.engines:
            self.engines.finish()
        return True

    def _let_lagging_go(self) -> None:
        """At each place, by turns: all but the laggard's cluster, and all."""
        clusters = np.arange(self.size) // self.launch.shape.cluster_size
        left_at, self._laggard_left_at = self._laggard_left_at, set()
        for basic_block in list(self._lagging):
            group = self._lagging.pop(basic_block)
            held = np.unique(clusters[group.ids])
            all_go = basic_block in left_at or len(held) == 1
            passing, staying = group.split((clusters != held[self.launch.laggard]) | all_go)
            if staying:
                self._lagging[basic_block] = staying
                self._laggard_left_at.add(basic_block)
            if passing and self.barriers.admit(basic_block, passing):
                self.run_basic_block(basic_block, passing)

    def _resume(self) -> bool:
        """Nobody can run: open a barrier, or go back to those who were polling."""
        while not self._ready:
            # A wgmma starts as late as it can, so that the copies which would spoil it come first.
            if (self._have_polled or not self._polling) and self.barriers.start_wgmmas():
                self.idle_polls, self._have_polled = 0, False
                if self._ready:
                    return True
            elif self.barriers.open_one(may_be_stuck=not (self._polling or self._lagging)):
                continue
            elif self._lagging and (self._have_looked or not self._polling):
                self._let_lagging_go()
                self.idle_polls, self._have_looked = 0, False
                if self._ready:
                    return True
            else:
                self._have_looked = True
                break
        self._have_polled = bool(self._polling)
        for basic_block in list(self._polling):
            self._queue(basic_block, self._polling.pop(basic_block))
        while self._asides:
            latch, (work, signals) = self._asides.popitem()
            self._loops[latch].resumed(self.launch.work - work, self.launch.signals != signals)
        return bool(self._ready)

    def run_basic_block(self, basic_block: BasicBlock, group: Group) -> None:
        registers, launch = self.registers, self.launch
        self.group = group
        elsewhere = [
            basic_block.live
            for basic_block in (
                *self._ready,
                *self._polling,
                *self._lagging,
                *self.barriers.waiting,
            )
        ]
        registers.needed_elsewhere = (
            elsewhere[0] if len(elsewhere) == 1 else frozenset().union(*elsewhere)
        )
        watch = self._loops.get(basic_block.loop)
        self.watch = watch if watch and watch.is_sampling else None

        values, poison = registers.values, registers.poison
        for step, finished in nans.steps(basic_block) if launch.find_nan else basic_block.steps:
            step(self)
            for name in finished:
                values.pop(name, None)
                if poison:
                    poison.pop(name, None)
        launch.spend(basic_block, group)
        if self.overlap:
            self.overlap.ran(basic_block, group)

        if basic_block.is_latch:
            self._go_round(basic_block, group)
        elif basic_block.jump:
            self._jump(basic_block, basic_block.jump, group)
        else:
            self._enter(basic_block.targets[0], group)

    def _jump(self, basic_block: BasicBlock, jump: Instruction, group: Group) -> None:
        values = self.registers.values
        self.depends_on(register_names([jump.guard, jump.operands]), jump, "branch")
        taken, rest = (
            group.split(reader(jump.guard, "pred")(values)) if jump.guard else (group, None)
        )
        if rest:
            self._enter(basic_block.targets[-1], rest)
        if taken and jump.opcode == "bra":
            self._enter(basic_block.targets[0], taken)
        elif taken and jump.opcode == "brx":
            index = np.minimum(reader(jump.operands[0], "u32")(values), len(jump.operands[1]) - 1)
            for case in np.unique(taken.pick(index)):
                self._enter(basic_block.targets[case], Group(taken.mask & (index == case)))
        elif taken:
            self.alive = Group(self.alive.mask & ~taken.mask)

    def _enter(self, basic_block: BasicBlock, group: Group) -> None:
        if basic_block.is_head:
            self._loops[basic_block.loop] = LoopWatch(self.launch)
            self.idle_polls = 0
        self._queue(basic_block, group)

    def _queue(self, basic_block: BasicBlock, group: Group) -> None:
        self._ready[basic_block] = group.join(self._ready.get(basic_block))

    def _go_round(self, latch: BasicBlock, group: Group) -> None:
        launch, head = self.launch, latch.targets[0]
        watch = self._loops.get(latch) or self._loops.setdefault(latch, LoopWatch(launch))
        wait = launch.code.mbarrier_waits.get(latch)
        self.idle_polls = self.idle_polls + 1 if wait else 0
        if wait:
            watch.trips += 1
            if self.idle_polls > _MAX_IDLE_POLLS:
                self.stop(self._endless_wait(wait, group), always=True)
        elif watch.is_stuck_after_trip(group.size):
            loop, thread = launch.code.loop_start(latch), self.first_thread + group.ids[0]
            if watch.is_merely_long:
                raise TooLarge(
                    f"The loop on line {loop.line} has too many trips for the simulator."
                )
            polls = latch in launch.code.global_polls
            unstarted = launch.unstarted() if polls else 0
            self.stop(launch.report.hang(loop, thread, watch.trips, polls, unstarted), always=True)
        is_due = latch in launch.code.global_polls or watch.trips % SAMPLE_EVERY == 0
        if latch in launch.code.polling_loops and is_due:
            # They may be waiting for a lock whose holder is further on: let it run.
            self._polling[head] = group.join(self._polling.get(head))
            if not wait:
                self._asides[latch] = (launch.work, launch.signals)
        else:
            self._queue(head, group)

    def _endless_wait(self, wait: Instruction, group: Group) -> Detection:
        thread, size = group.ids[0], self.launch.shape.cluster_size
        waits = self.engines.last_wait.values() if self.engines else ()
        if stuck := [x for x in waits if not x.passed and x.thread // size == thread // size]:
            return engine_reports.deadlock(self, stuck)
        return self.launch.report.endless_wait(wait, self.first_thread + thread)

    def clue_to_unset(self, access: Access, unset: Array, thread: int, alive: Array) -> str | None:
        return clue_to_unset(self, access, unset, thread, alive)

    def depends_on(self, names: list[str], instruction: Instruction, use: str) -> None:
        """These registers decide an address or a branch, or are printed."""
        if (
            self.registers.poison
            and (poison := self.registers.poison_in(names, instruction)) is not None
        ):
            self.matters(poison, instruction, use)

    def matters(self, poison: Array, instruction: Instruction, use: str) -> None:
        if taint := int(poison.max()):
            detection = self.taints.resolve(taint)
            if detection.kind == nans.KIND:
                nans.note(self, detection, use)
                return
            self.note(
                replace(
                    self.launch.report.used(detection, instruction, use), steers=use != "output"
                )
            )

    def note(self, detection: Detection) -> None:
        """Keep a fault for later, and run on: what comes next may show its root."""
        self.has_race |= detection.kind == "race"
        self._detection = min(detection, self._detection or detection, key=Detection.precedence)

    def _root(self) -> Detection | None:
        """Beside another fault, an early read is taken for a race, whatever came of its value."""
        found = [self.launch.early_reads.first_new, self._detection]
        return min(filter(None, found), key=Detection.precedence, default=None)

    def stop(self, detection: Detection, always: bool = False) -> None:
        """Raise a fault that ends the launch, or an earlier one that may have led to it."""
        if self.launch.check or always:
            if (root := self._root()) and root.may_explain(detection):
                detection = root
            raise Stop(detection.fault)
