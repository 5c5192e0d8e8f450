"""Count the multiply-adds that a block issues while a copy into its shared memory is in flight.

A cp.async is in flight until the wait that covers it. A copy through registers is in flight from
its load until its store. Each block's clock is the number of multiply-adds that it has issued.

A step of a block's main loop runs from one copy to the next that has a multiply-add and a barrier
before it. That makes no assumption about the size of a tile, or about how it is copied.
"""

import functools
import math
import re
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from ..ptx.flow import BARRIERS, BasicBlock, reads_and_writes, register_names
from ..ptx.parser import Instruction
from ..state.threads import WARP, Group

if TYPE_CHECKING:
    from ..execution.code import Code
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_NEVER = 2**62
_CARRIERS = ("mov", "selp", "cvt", "mul", "prmt")  # A value may pass these on its way to a tile.


class Timeline:
    """A kernel's instructions that start or end a copy, and the multiply-adds between them."""

    def __init__(self, basic_blocks: list[BasicBlock]) -> None:
        everything = [
            instruction for basic_block in basic_blocks for instruction in basic_block.instructions
        ]
        makers = defaultdict(list)
        for instruction in everything:
            for name in reads_and_writes(instruction)[1]:
                makers[name].append(instruction)
        self.loads_of = {
            instruction: _loads_behind(instruction, makers)
            for instruction in everything
            if instruction.opcode == "st" and instruction.spaces in (["shared"], [])
        }
        marked = {x for store, loads in self.loads_of.items() if loads for x in (store, *loads)}
        self.events: dict[BasicBlock, list[tuple[int, Instruction]]] = defaultdict(list)
        self.totals: dict[BasicBlock, int] = defaultdict(int)  # For one thread
        for basic_block in basic_blocks:
            for instruction in basic_block.instructions:
                self.totals[basic_block] += _multiply_adds(instruction)
                is_barrier = instruction.opcode in BARRIERS and not {"warp", "arrive"} & {
                    *instruction.modifiers
                }
                if (
                    instruction in marked
                    or is_barrier
                    or (instruction.opcode == "cp" and not instruction.is_engine)
                ):
                    self.events[basic_block].append((self.totals[basic_block], instruction))


def _multiply_adds(instruction: Instruction) -> int:
    if instruction.opcode == "mma" or "mma" in instruction.modifiers:
        shape = re.search(r"m(\d+)n(\d+)k(\d+)", str(instruction))
        return math.prod(map(int, shape.groups())) // WARP if shape else 0
    return instruction.opcode in ("fma", "mad") and "f32" in instruction.modifiers


def _bytes(copy: Instruction) -> int:
    if copy.opcode == "cp":
        return int(copy.operands[2].text, 0)
    sizes = (re.fullmatch(r"[vbfsu](\d+)", modifier) for modifier in copy.modifiers)
    return math.prod(int(size[1]) for size in sizes if size) // 8


def _loads_behind(store: Instruction, makers: dict[str, list[Instruction]]) -> list[Instruction]:
    names, loads = register_names(store.operands[1]), []
    for name in names:
        for maker in makers[name]:
            if maker.opcode == "ld" and maker.spaces in (["global"], []):
                loads.append(maker)
            elif maker.opcode in _CARRIERS:
                names += set(reads_and_writes(maker)[0]) - set(names)
    return loads


@functools.lru_cache(maxsize=8)
def _timeline(code: "Code") -> Timeline:
    return Timeline(code.basic_blocks)


class Overlap:
    """Follows the resident blocks. Each array has an element for each block."""

    def __init__(self, resident: "ResidentBlocks") -> None:
        self._launch, self._timeline = resident.launch, _timeline(resident.launch.code)
        blocks = resident.size // resident.launch.shape.block_size
        self._clock, self._counted_until, self._commits = np.zeros((3, blocks), int)
        # When each load, and each numbered group of cp.async, began
        self._began: dict[Instruction | int, Array] = defaultdict(lambda: np.full(blocks, _NEVER))
        # For each of those, when its newest bytes were asked for, and how many they are
        self._newest: dict[Instruction | int, Array] = defaultdict(
            lambda: np.zeros((2, blocks), int)
        )
        self._step_began, self._step_barriers, self._step_bytes = np.zeros((3, blocks), int)
        self._step_flight = np.full(blocks, _NEVER)  # The shortest, of the copies that landed in it

    def ran(self, basic_block: BasicBlock, group: Group) -> None:
        events, total = self._timeline.events[basic_block], self._timeline.totals[basic_block]
        if not (events or total):
            return
        threads = group.mask.reshape(len(self._clock), -1).sum(axis=1)
        here = threads > 0
        for before, event in events:
            now = self._clock + before * threads
            if event.opcode in BARRIERS:
                self._step_barriers += here
            elif event.opcode == "ld":
                self._began[event][here] = now[here]
                self._ask(event, now, threads * _bytes(event))
            elif event.opcode == "st":
                self._end(event, now, dict.fromkeys(self._timeline.loads_of[event], here))
            elif "commit_group" in event.modifiers:
                self._commits += here
            elif "global" in event.modifiers:
                for number in set(self._commits[here].tolist()):
                    starts = np.where(here & (self._commits == number), now, _NEVER)
                    np.minimum(self._began[number], starts, out=self._began[number])
                    self._ask(number, now, threads * (self._commits == number) * _bytes(event))
            elif "mbarrier" not in event.modifiers:
                done = self._commits - (int(event.operands[0].text, 0) if event.operands else -1)
                groups = [key for key in self._began if isinstance(key, int)]
                self._end(event, now, {number: here & (number < done) for number in groups})
        self._clock += total * threads

    def _ask(self, key: Instruction | int, now: Array, size: Array) -> None:
        when, newest = self._newest[key]
        self._newest[key] = np.where(size, [now, newest * (when == now) + size], [when, newest])
        is_new = (size > 0) & (now > self._step_began) & (self._step_barriers > 0)
        if is_new.any():
            ended = is_new & (self._step_began > 0)  # The first step also fills the pipeline.
            self._add("steps", ended)
            self._add("barriers", self._step_barriers[ended])
            self._add("bytes", self._step_bytes[ended])
            waited = ended & (self._step_flight < _NEVER)
            self._add("fmas in flight", self._step_flight[waited])
            self._add("fmas", (now - self._step_began)[waited])
            self._step_began[is_new], self._step_flight[is_new] = now[is_new], _NEVER
            self._step_barriers[is_new] = self._step_bytes[is_new] = 0
        self._step_bytes += size

    def _add(self, name: str, amounts: Array) -> None:
        if self._launch.counters:
            self._launch.counters.loop[name] += int(amounts.sum())

    def _end(self, at: Instruction, now: Array, landed: dict[Instruction | int, Array]) -> None:
        start = now
        for key, blocks in landed.items():
            began = self._began.pop(key, None)
            if began is not None:
                start = np.minimum(start, np.where(blocks, began, _NEVER))
                began[blocks] = _NEVER
                when, newest = self._newest[key]
                self._add("stalled bytes", newest[blocks & (when == now)])
                flight = np.where(blocks & (newest > 0), now - when, _NEVER)
                np.minimum(self._step_flight, flight, out=self._step_flight)
                newest[blocks] = 0
                self._began |= {key: began} if began.min() < _NEVER else {}
        gained = now - np.clip(self._counted_until, start, now)
        self._counted_until = np.where(gained, now, self._counted_until)
        if self._launch.counters and gained.any():
            self._launch.counters.add(at, "overlapped_fmas", gained.sum())
