"""Clusters: blocks that run side by side, and reach each other's shared memory."""

from typing import TYPE_CHECKING

import numpy as np

from ..ptx.addresses import RANK_BITS, RANK_SHIFT
from ..ptx.flow import register_names
from ..ptx.operands import Modifiers, Step, reader
from ..ptx.parser import Instruction
from ..state.threads import WARP

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray


def map_address(instruction: Instruction, mods: Modifiers) -> Step:
    """mapa: the same place in another block. Spare bits of the address hold its rank, plus 1."""
    mods.take("shared::cluster")
    target, *sources = instruction.operands
    address, rank = reader(sources[0], mods.type), reader(sources[1], "u32")

    def run(resident: "ResidentBlocks") -> None:
        resident.depends_on(register_names(sources), instruction, "address")
        own, ranks = address(resident.registers.values), rank(resident.registers.values)
        marks = np.minimum(ranks, (RANK_BITS >> RANK_SHIFT) - 2) + 1 << RANK_SHIFT
        resident.registers.write(target.name, own - (own & RANK_BITS) + marks)

    return run


def block_and_address(
    resident: "ResidentBlocks", instruction: Instruction, addresses: Array
) -> tuple[Array, Array]:
    """The block that each running thread's shared address is in, and the place within it."""
    owners = resident.group.ids
    if "shared::cluster" in instruction.modifiers:
        addresses, owners = resident.memory.in_cluster(instruction, addresses, owners)
    return owners // resident.launch.shape.block_size, addresses


class ClusterBarrier:
    """Its arrival and its wait are separate instructions."""

    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident, self._size = resident, resident.launch.shape.cluster_size
        self._arrivals = np.zeros(resident.size, int)
        self._brought = np.zeros((resident.size // self._size, self._size // WARP), int)

    def _warps(self) -> Array:
        return np.unique(self._resident.group.ids // WARP)

    def arrive(self) -> None:
        self._arrivals += self._resident.group.mask
        for warp in self._warps():
            brought = self._brought[warp * WARP // self._size]
            np.maximum(brought, self._resident.races.order.arrive(warp), out=brought)

    def is_open(self) -> Array:
        """For each thread, whether all the living ones of its cluster have caught up with it."""
        counts = np.where(self._resident.alive.mask, self._arrivals, self._arrivals.max())
        return self._arrivals <= counts.reshape(-1, self._size).min(axis=1).repeat(self._size)

    def leave(self) -> None:
        """A warp that has returned counts as one that has arrived."""
        is_gone = ~self._resident.alive.mask.reshape(*self._brought.shape, WARP).any(axis=2)
        self._brought[is_gone] = self._resident.launch.now
        for warp in self._warps():
            self._resident.races.order.leave(warp, [self._brought[warp * WARP // self._size]])


def cluster_barrier(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("cluster|aligned|release|acquire|relaxed")
    if mods.need("arrive", "wait") == "arrive":
        return lambda resident: resident.barriers.cluster.arrive()
    return lambda resident: resident.barriers.cluster.leave()
