"""Count what a launch spends, by line of source."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ptx.addresses import home, in_space
from ..ptx.flow import BasicBlock
from ..ptx.parser import Instruction
from ..state.threads import WARP, Group
from .costs import IDLE, count_scattered, count_sectors, count_wavefronts
from .counts import Counts, LaunchCounts, WarpAccess

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_FLOATS = {"f16": 1, "bf16": 1, "f32": 1, "f64": 1, "f16x2": 2, "bf16x2": 2}  # In one register


def _only_moves(instruction: Instruction) -> bool:
    if instruction.opcode == "wmma":
        return "mma" not in instruction.modifiers
    return instruction.opcode in ("ld", "st", "mov", "selp")


class Counters:
    """Counts that are still being added up, over one launch or several."""

    def __init__(self) -> None:
        self._by_line: dict[int, Counter[str]] = defaultdict(Counter)
        self._runs: dict[BasicBlock, list[int]] = defaultdict(lambda: [0, 0])
        self._known: dict[tuple[int, bool, bytes], Array] = {}
        self.examples: dict[tuple[int, str, str], WarpAccess] = {}
        self.warp_loads: dict[tuple[int, int], Any] = defaultdict(int)  # By resident blocks
        self.blocks = 0
        self.loop: Counter[str] = Counter()  # The main loop's steps, and what `Overlap` saw in them

    @property
    def by_line(self) -> dict[int, Counter[str]]:
        while self._runs:
            basic_block, (warps, threads) = self._runs.popitem()
            for instruction in basic_block.instructions:
                self.add(instruction, "instructions", warps)
                if instruction.opcode in ("mul", "fma", "mad", "div"):
                    lanes = sum(_FLOATS.get(modifier, 0) for modifier in instruction.modifiers)
                    self.add(instruction, "scalar_multiplies", lanes * threads)
                if instruction.opcode in ("atom", "red"):
                    self.add(instruction, "atomics", warps)
                elif instruction.opcode in ("fma", "mad") and "f32" in instruction.modifiers:
                    self.add(instruction, "fma_instructions", warps)
                    self.add(instruction, "fmas", threads)
                elif instruction.opcode in ("ld", "st") and "local" in instruction.modifiers:
                    self.add(instruction, "local_requests", warps)
                elif "f64" in instruction.modifiers and not _only_moves(instruction):
                    self.add(instruction, "fp64_instructions", warps)
        return dict(sorted(self._by_line.items()))

    def totals(self, shared_bytes: int) -> LaunchCounts:
        by_line, loop = self.by_line, self.loop.copy()
        total = sum(by_line.values(), Counter[str]())
        if not loop["steps"]:  # With no loop to speak of, each block is one step.
            loop.update(steps=self.blocks, barriers=total["barriers"], bytes=loop["stalled bytes"])
        return LaunchCounts(
            **total,
            by_line={line: Counts(**counts) for line, counts in by_line.items()},
            shared_bytes=shared_bytes,
            blocks=self.blocks,
            busiest_warp_loads=int(max(map(np.max, self.warp_loads.values()), default=0)),
            barriers_per_step=loop["barriers"] / loop["steps"],
            stalled_steps=loop["stalled bytes"]
            * loop["steps"]
            / (loop["bytes"] * self.blocks or 1),
            steps_ahead=loop["fmas in flight"] / (loop["fmas"] or 1),
            costliest=dict(self.examples),
        )

    def add(self, instruction: Instruction, name: str, amount: int | np.integer) -> None:
        self._by_line[instruction.line or 0][name] += int(amount)

    def ran(self, basic_block: BasicBlock, group: Group) -> None:
        runs = self._runs[basic_block]
        runs[0] += group.warps
        runs[1] += group.size

    def access(
        self,
        instruction: Instruction,
        kind: str,
        resident: "ResidentBlocks",
        addresses: Array,
        width: int,
    ) -> None:
        """A "load" or "store", with an address or IDLE for each running thread."""
        addresses, spaces = resident.group.spread(addresses, IDLE), instruction.spaces
        if instruction.opcode == "cp":
            spaces = ["global" if kind == "load" else "shared"]
        for space in spaces or ("global", "shared"):
            here = addresses if spaces else np.where(in_space(addresses, space), addresses, IDLE)
            if space == "global":
                warps = here.reshape(-1, WARP)
                self._global(instruction, kind, warps, width)
                if kind == "load":
                    self.warp_loads[resident.first_thread, len(warps)] += (warps != IDLE).any(
                        axis=1
                    )
            elif space == "shared":
                self._shared(
                    instruction, kind, here.reshape(-1, resident.launch.shape.block_size), width
                )

    def _global(self, instruction: Instruction, kind: str, warps: Array, width: int) -> None:
        sectors = count_sectors(warps)
        self.add(instruction, f"global_{kind}_requests", np.count_nonzero(sectors))
        self.add(instruction, f"global_{kind}_sectors", sectors.sum())
        if sectors.max() > 4:
            self.add(instruction, "scattered_sectors", count_scattered(warps, width, sectors).sum())
        self._keep_example(instruction, "global", kind, warps, width, sectors)

    def _shared(self, instruction: Instruction, kind: str, blocks: Array, width: int) -> None:
        # Blocks nearly always use shared memory alike, and do so again on every trip of a loop.
        copies = len(blocks) if (blocks == blocks[0]).all() else 1
        warps = blocks[: len(blocks) // copies].reshape(-1, WARP)
        key = (width, kind == "load", warps.tobytes())
        if (counts := self._known.get(key)) is None:
            counts = count_wavefronts(warps, width, kind == "load")
            if len(warps) <= WARP and len(self._known) < 4096:
                self._known[key] = counts
        wavefronts, minimum = counts.sum(axis=1) * copies
        self.add(instruction, f"shared_{kind}_requests", np.count_nonzero(counts[0]) * copies)
        self.add(instruction, f"shared_{kind}_wavefronts", wavefronts)
        self.add(instruction, f"shared_{kind}_minimum_wavefronts", minimum)
        if instruction.opcode == "cp":
            self.add(instruction, "async_copy_wavefronts", wavefronts)
        else:
            self.add(instruction, "shared_excess_wavefronts", wavefronts - minimum)
        self._keep_example(instruction, "shared", kind, warps, width, counts[0])

    def _keep_example(
        self,
        instruction: Instruction,
        space: str,
        kind: str,
        warps: Array,
        width: int,
        costs: Array,
    ) -> None:
        key, worst = (instruction.line or 0, space, kind), int(costs.argmax())
        if costs[worst] > (self.examples[key].cost if key in self.examples else 0):
            lanes = warps[worst].tolist()
            start = min(home(max(lanes)), min(lane for lane in lanes if lane != IDLE) // 128 * 128)
            offsets = [None if lane == IDLE else lane - start for lane in lanes]
            self.examples[key] = WarpAccess(space, kind, offsets, width, int(costs[worst]))
