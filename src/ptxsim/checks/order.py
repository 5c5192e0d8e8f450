"""Which accesses are safely in a thread's past. Each has a stamp, `thread << 32 | time`."""

from typing import TYPE_CHECKING

import numpy as np

from ..state.threads import WARP

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
TIME = 2**32 - 1  # The bits of a stamp that hold it


class Order:
    """The time up to which each thread is sure to see the others' accesses."""

    def __init__(self, resident: "ResidentBlocks") -> None:
        self._launch, self._first = resident.launch, resident.first_thread
        self._size, self._block_size = resident.size, resident.launch.shape.block_size
        self._barrier = np.zeros(resident.size // self._block_size, int)
        self._handovers = resident.handovers
        self._cluster_size = resident.launch.shape.cluster_size
        self._warps = np.zeros((resident.size // WARP, self._cluster_size // WARP), int)
        self._lanes: Array | None = None  # Needed only once part of a warp synchronises.

    def sync_blocks(self, blocks: Array) -> None:
        self._barrier[blocks] = self._launch.now
        if self._cluster_size > self._block_size:  # What one warp knew of other blocks, all do.
            by_block = self._warps.reshape(len(blocks), self._block_size // WARP, -1)
            by_block[blocks] = by_block[blocks].max(axis=1, keepdims=True)

    def seen_by(self, warps: Array) -> Array:
        """For each of these warps, the time up to which it sees each warp of its cluster."""
        per_block, columns = self._block_size // WARP, np.arange(self._warps.shape[1])
        own = warps[:, None] % len(columns)
        in_block = columns // per_block == own // per_block
        seen = np.maximum(self._warps[warps], self._barrier[warps // per_block, None] * in_block)
        return np.where(columns == own, self._launch.now, seen)

    def sync_warps(self, warps: Array) -> None:
        """Each of these warps with itself."""
        self._warps[warps, warps % self._warps.shape[1]] = self._launch.now

    def sync_lanes(self, ids: Array, masks: Array) -> None:
        """Each thread with the lanes in its mask, and with all that they have seen."""
        if self._lanes is None:
            self._lanes = np.zeros((self._size, WARP), int)
        for mask in np.unique(masks):
            members, lanes = ids[masks == mask], int(mask) >> np.arange(WARP) & 1 == 1
            seen = np.zeros((self._size // WARP, WARP), int)
            np.maximum.at(seen, members // WARP, self._lanes[members])
            self._lanes[members] = np.where(lanes, self._launch.now, seen[members // WARP])

    def arrive(self, warp: int) -> Array:
        """What a warp brings to a barrier for part of its block."""
        self.sync_warps(np.array([warp]))
        if self._cluster_size > self._block_size:
            return self.seen_by(np.array([warp]))[0]
        return self._warps[warp].copy()

    def leave(self, warp: int, brought: list[Array]) -> None:
        self._warps[warp] = np.max([self._warps[warp], *brought], axis=0)

    def unordered(self, stamps: Array, ids: Array) -> Array | None:
        """Which stamps could be simultaneous with what the thread of their column does now."""
        threads = (stamps >> 32) - self._first
        suspect = (stamps != 0) & (threads != ids)
        if not np.count_nonzero(suspect):
            return None
        blocks = ids // self._block_size  # Nearly always, their barrier has settled it.
        suspect &= (stamps & TIME > self._barrier[blocks]) | (threads // self._block_size != blocks)
        if not np.count_nonzero(suspect):
            return None
        me, stamps = np.broadcast_to(ids, stamps.shape)[suspect], stamps[suspect]
        other, then = threads[suspect], stamps & TIME
        block, other_block = me // self._block_size, other // self._block_size
        seen = self._warps[me // WARP, other % self._cluster_size // WARP]
        seen *= me // self._cluster_size == other // self._cluster_size
        seen = np.maximum(seen, self._barrier[block] * (block == other_block))
        if self._lanes is not None:
            seen = np.maximum(seen, self._lanes[me, other % WARP] * (me // WARP == other // WARP))
        racing = then > seen
        if racing.any():
            handed_over = then[racing] <= self._handovers.seen(me[racing], stamps[racing] >> 32)
            self._launch.handed_over |= bool(handed_over.any())
            racing[racing] = ~handed_over
        suspect[suspect] = racing
        return suspect if suspect.any() else None

    def warp_synced_since(self, stamps: Array, ids: Array) -> Array:
        seen = np.maximum(
            self._barrier[ids // self._block_size], self._warps[ids // WARP].max(axis=1)
        )
        if self._lanes is not None:
            seen = np.maximum(seen, self._lanes[ids, ids % WARP])
        return stamps & TIME <= seen
