"""The state of asynchronous work: the jobs of Hopper's engines, and the mbarriers that end them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..ptx.parser import Instruction

Array = np.ndarray
NEVER = 2**62


class Event(NamedTuple):
    instruction: Instruction
    thread: int
    time: int


class Job:
    """One TMA load or store, or one warpgroup's wgmma."""

    def __init__(self, instruction: Instruction, thread: int, number: int, warps: int) -> None:
        self.instruction, self.thread, self.number = instruction, thread, number
        self.seen_at = np.full(warps, NEVER)  # When each warp of its cluster saw it end.
        self.group = 0  # The commit that takes it in
        self.arrivals: dict[MBarrier, Instruction] = {}  # That its threads made while it ran
        # For a load:
        self.swizzle = 0
        self.barrier: MBarrier | None = None
        self.round = 0  # The barrier's, when it was issued

    def see_end(self, warp: int, now: int) -> None:
        place = warp % len(self.seen_at)
        self.seen_at[place] = min(self.seen_at[place], now)

    @property
    def has_ended(self) -> bool:
        """For any warp."""
        return bool(self.seen_at.min() < NEVER)

    def is_over(self, seen: Array) -> bool:
        """For a warp that has seen each of the others up to these times."""
        return bool((self.seen_at <= seen).any())


@dataclass(eq=False)
class MBarrier:
    """Its state is kept here. Its 8 bytes of shared memory are used only for their checks.

    Copies land as late as they can: when the barrier would otherwise keep somebody waiting.
    """

    expected: int = 0
    init: Event | None = None
    arrived: int = 0
    users: set[int] = field(default_factory=set)  # The warps that have arrived, in any phase
    phase: int = 0
    brought: list[Array] = field(default_factory=list)  # By this phase's warps: see `Order`.
    completed: list[Array] = field(default_factory=list)  # The same for the phase before.

    announced: int = 0  # Bytes, in this phase
    announcer: Instruction | None = None
    landed: int = 0
    flying: list[tuple[int, Job | None]] = field(default_factory=list)  # Each copy, with its bytes
    last_round: tuple[int, int] = (0, 0)  # The bytes that it announced, and those that were sent
    jobs: list[list[Job]] = field(default_factory=lambda: [[]])  # That landed, for each phase
    seen: dict[int, int] = field(default_factory=dict)  # By warp: the phases that it has seen end

    def arrive(self, brought: Array, count: int, drops: bool = False) -> None:
        self.brought.append(brought)
        if drops:
            self.expected -= count
        else:
            self.arrived += count
        if count:
            self._try_to_open()

    @property
    def sent(self) -> int:
        return self.landed + sum(size for size, _ in self.flying)

    def land(self) -> None:
        """Once only bytes are missing, deliver copies until it opens."""
        while self.flying and self.arrived >= self.expected:
            size, job = self.flying.pop(0)
            self.landed += size
            self.jobs[-1] += [job] if job else []
            self._try_to_open()

    def _try_to_open(self) -> None:
        if self.arrived >= self.expected and self.landed == self.announced:
            self.completed = [np.max(self.brought + self.completed, axis=0)]
            self.last_round = (self.announced, self.sent)
            self.arrived, self.phase, self.brought = 0, self.phase + 1, []
            self.announced = self.landed = 0
            self.jobs.append([])


class LastWait(NamedTuple):
    """A warp's latest wait at an mbarrier."""

    instruction: Instruction
    barrier: MBarrier
    thread: int
    lanes: int
    passed: bool
    had_news: bool  # It saw a phase end that it had not seen before.
