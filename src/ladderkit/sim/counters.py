"""Count what a launch spends, by line of source."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .costs import IDLE, WARP, count_scattered, count_sectors, count_wavefronts
from .ptx.addresses import home, in_space
from .ptx.flow import Stretch
from .ptx.parser import Instruction
from .threads import Group

if TYPE_CHECKING:
    from .execution import Batch

Array = np.ndarray
_FLOATS = {"f16": 1, "bf16": 1, "f32": 1, "f64": 1, "f16x2": 2, "bf16x2": 2}  # In one register


@dataclass(frozen=True)
class WarpAccess:
    """One warp's access: a byte offset into its array for each lane, or None for an idle one."""

    space: str
    kind: str
    offsets: list[int | None]
    width: int
    cost: int  # Sectors or wavefronts.

    @property
    def lines(self) -> int:
        """The 128-byte lines that the lanes touch."""
        return len({offset // 128 for offset in self.offsets if offset is not None})

    @property
    def ideal(self) -> int:
        """The cost of a whole warp's access of this width to consecutive addresses."""
        return self.width if self.space == "global" else max(1, self.width // 4)


class Counters:
    """`by_line[line][name]` is a count. `examples[line, space, kind]` is the costliest request."""

    def __init__(self) -> None:
        self._by_line: dict[int, Counter[str]] = defaultdict(Counter)
        self._runs: dict[Stretch, list[int]] = defaultdict(lambda: [0, 0])
        self._known: dict[tuple[int, bool, bytes], Array] = {}
        self.examples: dict[tuple[int, str, str], WarpAccess] = {}
        self.warp_loads: dict[tuple[int, int], Any] = defaultdict(int)  # Batch by batch
        self.loop: Counter[str] = Counter()  # The main loop's steps, and what `Overlap` saw in them

    @property
    def by_line(self) -> dict[int, Counter[str]]:
        while self._runs:
            stretch, (warps, threads) = self._runs.popitem()
            for each in stretch.instructions:
                self.add(each, "instructions", warps)
                if each.opcode in ("mul", "fma", "mad", "div"):
                    lanes = sum(_FLOATS.get(modifier, 0) for modifier in each.modifiers)
                    self.add(each, "scalar_multiplies", lanes * threads)
                if each.opcode in ("atom", "red"):
                    self.add(each, "atomics", warps)
                elif each.opcode in ("fma", "mad") and "f32" in each.modifiers:
                    self.add(each, "fma_instructions", warps)
                    self.add(each, "fmas", threads)
                elif each.opcode in ("ld", "st") and "local" in each.modifiers:
                    self.add(each, "local_requests", warps)
                elif "f64" in each.modifiers and each.opcode not in ("ld", "st", "mov", "selp"):
                    self.add(each, "fp64_instructions", warps)
        return dict(sorted(self._by_line.items()))

    def add(self, instruction: Instruction, name: str, amount: int | np.integer) -> None:
        self._by_line[instruction.line or 0][name] += int(amount)

    def ran(self, stretch: Stretch, group: Group) -> None:
        runs = self._runs[stretch]
        runs[0] += group.warps
        runs[1] += group.size

    def access(
        self, instruction: Instruction, kind: str, batch: "Batch", addresses: Array, width: int
    ) -> None:
        """A "load" or "store", with an address or IDLE for each running thread."""
        addresses, spaces = batch.group.spread(addresses, IDLE), instruction.spaces
        if instruction.opcode == "cp":
            spaces = ["global" if kind == "load" else "shared"]
        for space in spaces or ("global", "shared"):
            here = addresses if spaces else np.where(in_space(addresses, space), addresses, IDLE)
            if space == "global":
                warps = here.reshape(-1, WARP)
                self._global(instruction, kind, warps, width)
                if kind == "load":
                    self.warp_loads[batch.first_thread, len(warps)] += (warps != IDLE).any(axis=1)
            elif space == "shared":
                self._shared(
                    instruction, kind, here.reshape(-1, batch.launch.shape.block_size), width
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
            start = min(home(max(lanes)), min(each for each in lanes if each != IDLE) // 128 * 128)
            offsets = [None if each == IDLE else each - start for each in lanes]
            self.examples[key] = WarpAccess(space, kind, offsets, width, int(costs[worst]))
