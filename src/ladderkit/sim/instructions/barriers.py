"""Hold threads at barriers, and at a warp's collective instructions, until the others arrive."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from ...errors import NotSimulated
from ..costs import WARP
from ..ptx.flow import BARRIERS, COLLECTIVES, OF_WARPGROUPS, Stretch
from ..ptx.operands import Modifiers, Step, as_list, reader
from ..ptx.parser import Instruction
from ..threads import Group
from .clusters import ClusterBarrier, cluster_barrier
from .warps import FULL_MASK, lane_bits

if TYPE_CHECKING:
    from ..execution import Batch

Array = np.ndarray


def _kind(stretch: Stretch) -> str | None:
    """Whom its first instruction waits for. A "count" is so many threads of the block."""
    first = stretch.instructions[0] if stretch.instructions else None
    if first and first.opcode in OF_WARPGROUPS:
        return "late" if "fence" in first.modifiers else "warpgroup"
    if first and first.opcode in BARRIERS and "cluster" in first.modifiers:
        return "cluster" if "wait" in first.modifiers else None
    if first and first.opcode in BARRIERS and "warp" not in first.modifiers:
        return "count" if len(first.operands) == (4 if "red" in first.modifiers else 2) else "block"
    return "warp" if first and first.opcode in BARRIERS + COLLECTIVES else None


class Barriers:
    def __init__(self, batch: "Batch") -> None:
        self._batch = batch
        self._block_size = batch.launch.shape.block_size
        self.waiting: dict[Stretch, Group] = {}
        # By (block, barrier), for those with a thread count: the warps there, and what they bring.
        self._arrivals: dict[tuple[int, int], list[tuple[int, Array]]] = defaultdict(list)
        self._counted: set[int] = set()
        self._released: set[int] = set()
        self.cluster = ClusterBarrier(batch)

    def admit(self, stretch: Stretch, group: Group) -> bool:
        """Whether the group may run the stretch now. If not, it waits here."""
        kind = _kind(stretch)
        if kind is None or (kind != "count" and group.size == self._batch.alive.size):
            return True
        if kind == "warp" and not self._absent(stretch, group, group.mask).any():
            return True
        if kind == "warpgroup" and self._warpgroups([stretch], group)[stretch][group.ids].all():
            return True
        if stretch.instructions[0].guard:
            raise NotSimulated(
                f"The simulator cannot guard `{stretch.instructions[0]}` by a predicate."
            )
        self.waiting[stretch] = group.join(self.waiting.get(stretch))
        return False

    def _absent(self, stretch: Stretch, group: Group, present: Array) -> Array:
        """For each member, the bits of the living lanes that it still waits for."""
        first, batch = stretch.instructions[0], self._batch
        members = FULL_MASK
        if first.opcode not in ("wmma", "mma", "ldmatrix"):
            members = reader(first.operands[-1], "b32")(batch.registers.values)
        return members * group.mask & lane_bits(batch.alive.mask & ~present)

    def open_one(self, may_be_stuck: bool) -> bool:
        """Let through some threads that have been waited for. Called when nobody else can run."""
        for kind, passing in (
            ("warp", self._warps),
            ("warpgroup", self._warpgroups),
            ("count", self._counts),
            ("block", self._blocks),
            ("cluster", lambda stretches: dict.fromkeys(stretches, self.cluster.is_open())),
        ):
            stretches = [each for each in self.waiting if _kind(each) == kind]
            if stretches and self._let_through(passing(stretches)):
                return True
        if not self.waiting or not may_be_stuck:
            return False
        self._report_deadlock()
        return self._let_through({stretch: group.mask for stretch, group in self.waiting.items()})

    def start_wgmmas(self) -> bool:
        """Let whole warpgroups through wgmma.fence."""
        stretches = [each for each in self.waiting if _kind(each) == "late"]
        return self._let_through(self._warpgroups(stretches))

    def _let_through(self, masks: dict[Stretch, Array]) -> bool:
        opened = False
        for stretch, mask in masks.items():
            passing, staying = self.waiting[stretch].split(mask)
            if passing:
                del self.waiting[stretch]
                self.waiting |= {stretch: staying} if staying else {}
                self._batch.run_stretch(stretch, passing)
                opened = True
        return opened

    def _present(self, stretches: list[Stretch]) -> Array:
        return np.any([self.waiting[each].mask for each in stretches], axis=0)

    def _warps(self, stretches: list[Stretch]) -> dict[Stretch, Array]:
        """Lanes may meet at different __syncwarp calls."""
        masks = {}
        for stretch in stretches:
            first, group = stretch.instructions[0], self.waiting[stretch]
            alike = [each for each in stretches if str(each.instructions[0]) == str(first)]
            masks[stretch] = self._absent(stretch, group, self._present(alike)) == 0
            apart = masks[stretch] & (self._absent(stretch, group, group.mask) != 0)
            if first.opcode not in BARRIERS and apart.any():
                raise NotSimulated(
                    f"On line {first.line}, the lanes of one warp exchange values from different "
                    "branches, which the simulator does not model."
                )
        return masks

    def _warpgroups(
        self, stretches: list[Stretch], group: Group | None = None
    ) -> dict[Stretch, Array]:
        batch, masks = self._batch, {}
        warpgroups = batch.launch.shape.warpgroup(np.arange(batch.size))
        for stretch in stretches:
            absent = batch.alive.mask & ~(group or self.waiting[stretch]).mask
            masks[stretch] = np.bincount(warpgroups, absent)[warpgroups] == 0
        return masks

    def _blocks(self, stretches: list[Stretch]) -> dict[Stretch, Array]:
        """The compiler may have copied a barrier, so those from one place in the source are one."""
        masks = {}
        for stretch in stretches:
            place = stretch.instructions[0].place
            present = self._present(
                [each for each in stretches if each.instructions[0].place == place]
            )
            absent = (self._batch.alive.mask & ~present).reshape(-1, self._block_size)
            masks[stretch] = ~absent.any(axis=1).repeat(self._block_size)
        return masks

    def _counts(self, stretches: list[Stretch]) -> dict[Stretch, Array]:
        """`bar.sync name, threads` and `bar.arrive` count whole warps."""
        batch, order = self._batch, self._batch.races.order
        for stretch in stretches:
            first, group = stretch.instructions[0], self.waiting[stretch]
            if "red" in first.modifiers:
                raise NotSimulated(f"The simulator does not know `{first}` with a thread count.")
            name, count = (
                group.pick(reader(each, "u32")(batch.registers.values)) for each in first.operands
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
                    for waiter in {each for each, _ in arrivals} - {-1}:
                        order.leave(waiter, [brought for _, brought in arrivals])
                        self._released.add(waiter)
                    arrivals.clear()
        mask = np.isin(np.arange(batch.size) // WARP, list(self._released))
        self._counted -= self._released
        self._released.clear()
        return dict.fromkeys(stretches, mask)

    def _report_deadlock(self) -> None:
        batch = self._batch
        block = min(group.ids[0] for group in self.waiting.values()) // self._block_size
        waiters = {}
        for stretch in sorted(self.waiting, key=lambda each: each.rank):
            ids = self.waiting[stretch].ids
            for thread in ids[ids // self._block_size == block][:1]:
                first = stretch.instructions[0]
                waiters[first.place] = (batch.first_thread + thread, first)
        batch.stop(batch.launch.report.barrier(list(waiters.values())))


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
        return lambda batch: None  # It has a thread count: `Barriers` has done the work.
    vote = reader(instruction.operands[-1], "pred") if reduction else None

    def run(batch: "Batch") -> None:
        by_block = (-1, batch.launch.shape.block_size)
        present = batch.group.mask.reshape(by_block)
        blocks = present.max(axis=1)
        if batch.launch.check:
            batch.races.barrier(blocks)
        if batch.launch.counters:
            batch.launch.counters.add(instruction, "barriers", blocks.sum())
        if vote:
            batch.depends_on([instruction.operands[-1][0]], instruction, "branch")
            ayes = (batch.group.mask & vote(batch.registers.values)).reshape(by_block).sum(axis=1)
            result = {
                "popc": ayes.astype(np.uint32),
                "and": ayes == present.sum(axis=1),
                "or": ayes > 0,
            }
            target = as_list(instruction.operands[0])[0]
            batch.registers.write(target.name, result[str(reduction)].repeat(by_block[1]))

    return run


def _sync_warp(instruction: Instruction) -> Step:
    members = reader(instruction.operands[0], "b32")

    def run(batch: "Batch") -> None:
        if batch.launch.check:
            masks, ids = batch.group.pick(members(batch.registers.values)), batch.group.ids
            if (masks == FULL_MASK).all():
                batch.races.order.sync_warps(ids // WARP)
            else:
                batch.races.order.sync_lanes(ids, masks)

    return run


def fence(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("sc|acq_rel|acquire|release|cta|cluster|gl|gpu|sys")
    if mods.take("mbarrier_init"):  # The barrier that must follow it does the ordering here.
        return lambda batch: None
    if mods.take("proxy"):
        mods.need("async")
        mods.ignore("shared::(cta|cluster)")
        if mods.take("global"):
            return lambda batch: None
        return lambda batch: batch.engines.fence(batch.group.ids) if batch.engines else None
    return lambda batch: batch.races.order.release(batch.group.ids)
