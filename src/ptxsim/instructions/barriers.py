"""Hold threads at barriers, and at a warp's collective instructions, until the others arrive."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from ..errors import NotSimulated
from ..ptx.flow import BARRIERS, COLLECTIVES, OF_WARPGROUPS, OF_WHOLE_WARPS, BasicBlock
from ..ptx.operands import Modifiers, Step, as_list, reader
from ..ptx.parser import Instruction
from ..state.threads import WARP, Group
from .clusters import ClusterBarrier, cluster_barrier
from .warps import FULL_MASK, lane_bits

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray


def _kind(basic_block: BasicBlock) -> str | None:
    """Whom its first instruction waits for. A "count" is so many threads of the block."""
    first = basic_block.instructions[0] if basic_block.instructions else None
    if first and first.opcode in OF_WARPGROUPS:
        return "late" if "fence" in first.modifiers else "warpgroup"
    if first and first.opcode in BARRIERS and "cluster" in first.modifiers:
        return "cluster" if "wait" in first.modifiers else None
    if first and first.opcode in BARRIERS and "warp" not in first.modifiers:
        return "count" if len(first.operands) == (4 if "red" in first.modifiers else 2) else "block"
    return "warp" if first and first.opcode in BARRIERS + COLLECTIVES else None


class Barriers:
    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident = resident
        self._block_size = resident.launch.shape.block_size
        self.waiting: dict[BasicBlock, Group] = {}
        # By (block, barrier), for those with a thread count: the warps there, and what they bring.
        self._arrivals: dict[tuple[int, int], list[tuple[int, Array]]] = defaultdict(list)
        self._counted: set[int] = set()
        self._released: set[int] = set()
        self.cluster = ClusterBarrier(resident)

    def admit(self, basic_block: BasicBlock, group: Group) -> bool:
        """Whether the group may run the basic block now. If not, it waits here."""
        kind = _kind(basic_block)
        if kind is None or (kind != "count" and group.size == self._resident.alive.size):
            return True
        if kind == "warp" and not self._absent(basic_block, group, group.mask).any():
            return True
        if (
            kind == "warpgroup"
            and self._warpgroups([basic_block], group)[basic_block][group.ids].all()
        ):
            return True
        if basic_block.instructions[0].guard:
            raise NotSimulated(
                f"The simulator cannot guard `{basic_block.instructions[0]}` by a predicate."
            )
        self.waiting[basic_block] = group.join(self.waiting.get(basic_block))
        return False

    def _absent(self, basic_block: BasicBlock, group: Group, present: Array) -> Array:
        """For each member, the bits of the living lanes that it still waits for."""
        first, resident = basic_block.instructions[0], self._resident
        members = FULL_MASK
        if first.opcode not in OF_WHOLE_WARPS:
            members = reader(first.operands[-1], "b32")(resident.registers.values)
        return members * group.mask & lane_bits(resident.alive.mask & ~present)

    def open_one(self, may_be_stuck: bool) -> bool:
        """Let through some threads that have been waited for. Called when nobody else can run."""
        for kind, passing in (
            ("warp", self._warps),
            ("warpgroup", self._warpgroups),
            ("count", self._counts),
            ("block", self._blocks),
            ("cluster", lambda basic_blocks: dict.fromkeys(basic_blocks, self.cluster.is_open())),
        ):
            basic_blocks = [
                basic_block for basic_block in self.waiting if _kind(basic_block) == kind
            ]
            if basic_blocks and self._let_through(passing(basic_blocks)):
                return True
        if not self.waiting or not may_be_stuck:
            return False
        self._report_deadlock()
        return self._let_through(
            {basic_block: group.mask for basic_block, group in self.waiting.items()}
        )

    def start_wgmmas(self) -> bool:
        """Let whole warpgroups through wgmma.fence."""
        basic_blocks = [basic_block for basic_block in self.waiting if _kind(basic_block) == "late"]
        return self._let_through(self._warpgroups(basic_blocks))

    def _let_through(self, masks: dict[BasicBlock, Array]) -> bool:
        opened = False
        for basic_block, mask in masks.items():
            passing, staying = self.waiting[basic_block].split(mask)
            if passing:
                del self.waiting[basic_block]
                self.waiting |= {basic_block: staying} if staying else {}
                self._resident.run_basic_block(basic_block, passing)
                opened = True
        return opened

    def _present(self, basic_blocks: list[BasicBlock]) -> Array:
        return np.any([self.waiting[waiting_at].mask for waiting_at in basic_blocks], axis=0)

    def _warps(self, basic_blocks: list[BasicBlock]) -> dict[BasicBlock, Array]:
        """Lanes may meet at different __syncwarp calls."""
        masks = {}
        for basic_block in basic_blocks:
            first, group = basic_block.instructions[0], self.waiting[basic_block]
            alike = [
                waiting_at
                for waiting_at in basic_blocks
                if str(waiting_at.instructions[0]) == str(first)
            ]
            masks[basic_block] = self._absent(basic_block, group, self._present(alike)) == 0
            apart = masks[basic_block] & (self._absent(basic_block, group, group.mask) != 0)
            if first.opcode not in BARRIERS and apart.any():
                raise NotSimulated(
                    f"On line {first.line}, the lanes of one warp exchange values from different "
                    "branches, which the simulator does not model."
                )
        return masks

    def _warpgroups(
        self, basic_blocks: list[BasicBlock], group: Group | None = None
    ) -> dict[BasicBlock, Array]:
        resident, masks = self._resident, {}
        warpgroups = resident.launch.shape.warpgroup(np.arange(resident.size))
        for basic_block in basic_blocks:
            absent = resident.alive.mask & ~(group or self.waiting[basic_block]).mask
            masks[basic_block] = np.bincount(warpgroups, absent)[warpgroups] == 0
        return masks

    def _blocks(self, basic_blocks: list[BasicBlock]) -> dict[BasicBlock, Array]:
        """The compiler may have copied a barrier, so those from one place in the source are one."""
        masks = {}
        for basic_block in basic_blocks:
            place = basic_block.instructions[0].place
            present = self._present(
                [
                    waiting_at
                    for waiting_at in basic_blocks
                    if waiting_at.instructions[0].place == place
                ]
            )
            absent = (self._resident.alive.mask & ~present).reshape(-1, self._block_size)
            masks[basic_block] = ~absent.any(axis=1).repeat(self._block_size)
        return masks

    def _counts(self, basic_blocks: list[BasicBlock]) -> dict[BasicBlock, Array]:
        """`bar.sync name, threads` and `bar.arrive` count whole warps."""
        resident, order = self._resident, self._resident.races.order
        for basic_block in basic_blocks:
            first, group = basic_block.instructions[0], self.waiting[basic_block]
            if "red" in first.modifiers:
                raise NotSimulated(f"The simulator does not know `{first}` with a thread count.")
            name, count = (
                group.pick(reader(operand, "u32")(resident.registers.values))
                for operand in first.operands
            )
            for warp, lane in zip(*np.unique(group.ids // WARP, return_index=True), strict=True):
                if warp in self._counted:
                    continue
                arrivals = self._arrivals[warp * WARP // self._block_size, name[lane]]
                waits = "arrive" not in first.modifiers
                self._counted.add(warp)
                arrivals.append((warp if waits else -1, order.arrive(warp)))
                if not waits:
                    self._released.add(warp)
                if len(arrivals) * WARP >= count[lane]:
                    for waiter in {waiting_at for waiting_at, _ in arrivals} - {-1}:
                        order.leave(waiter, [brought for _, brought in arrivals])
                        self._released.add(waiter)
                    arrivals.clear()
        mask = np.isin(np.arange(resident.size) // WARP, list(self._released))
        self._counted -= self._released
        self._released.clear()
        return dict.fromkeys(basic_blocks, mask)

    def _report_deadlock(self) -> None:
        resident = self._resident
        block = min(group.ids[0] for group in self.waiting.values()) // self._block_size
        waiters = {}
        for basic_block in sorted(self.waiting, key=lambda basic_block: basic_block.rank):
            ids = self.waiting[basic_block].ids
            for thread in ids[ids // self._block_size == block][:1]:
                first = basic_block.instructions[0]
                waiters[first.place] = (resident.first_thread + thread, first)
        resident.stop(resident.launch.report.barrier(list(waiters.values())))


def barrier(instruction: Instruction, mods: Modifiers) -> Step:
    """What a barrier does once its threads are there: it orders their memory accesses."""
    if "cluster" in mods.left:
        return cluster_barrier(instruction, mods)
    mods.ignore("cta|aligned")
    if mods.take("warp"):
        mods.need("sync")
        return _sync_warp(instruction)
    reduction = mods.need("sync", "arrive", "red") == "red" and mods.need("popc", "and", "or")
    if len(instruction.operands) == (4 if reduction else 2):
        return lambda resident: None  # It has a thread count: `Barriers` has done the work.
    vote = reader(instruction.operands[-1], "pred") if reduction else None

    def run(resident: "ResidentBlocks") -> None:
        by_block = (-1, resident.launch.shape.block_size)
        present = resident.group.mask.reshape(by_block)
        blocks = present.max(axis=1)
        if resident.launch.check:
            resident.races.barrier(blocks)
        if resident.launch.counters:
            resident.launch.counters.add(instruction, "barriers", blocks.sum())
        if vote:
            resident.depends_on([instruction.operands[-1][0]], instruction, "branch")
            ayes = (
                (resident.group.mask & vote(resident.registers.values))
                .reshape(by_block)
                .sum(axis=1)
            )
            result = {
                "popc": ayes.astype(np.uint32),
                "and": ayes == present.sum(axis=1),
                "or": ayes > 0,
            }
            target = as_list(instruction.operands[0])[0]
            resident.registers.write(target.name, result[str(reduction)].repeat(by_block[1]))

    return run


def _sync_warp(instruction: Instruction) -> Step:
    members = reader(instruction.operands[0], "b32")

    def run(resident: "ResidentBlocks") -> None:
        if resident.launch.check:
            masks, ids = resident.group.pick(members(resident.registers.values)), resident.group.ids
            if (masks == FULL_MASK).all():
                resident.races.order.sync_warps(ids // WARP)
            else:
                resident.races.order.sync_lanes(ids, masks)

    return run


def fence(instruction: Instruction, mods: Modifiers) -> Step:
    is_for_block = "cta" in mods.left
    mods.ignore("sc|acq_rel|acquire|release|cta|cluster|gl|gpu|sys")
    if mods.take("mbarrier_init"):  # The barrier that must follow it does the ordering here.
        return lambda resident: None
    if mods.take("proxy"):
        if mods.take("tensormap::generic"):  # TMA reads a map afresh here, at each copy.
            return lambda resident: None
        mods.need("async")
        mods.ignore("global|shared::(cta|cluster)")
        spaces = instruction.spaces
        return lambda resident: resident.engines.fence(spaces) if resident.engines else None
    return lambda resident: resident.handovers.fence(resident.group.ids, is_for_block)
