"""Follow data that is handed over through a flag, a ticket or a lock.

A fence flushes what is in its thread's past. An atomic store that changes a cell leaves a `Release`
there, of all that is both flushed and in its own past. Whoever reads that cell atomically acquires
that release, and no other. All of this is followed warp by warp.
"""

from bisect import bisect_right
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..state.memory import Access
from ..state.threads import WARP

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_NEAR, _FAR = 0, 1  # What the same block may rely on, and what any block may
_MAX_CLOCK_BYTES = 2**25


@dataclass(eq=False, repr=False)
class Release:
    """Up to which time it vouches for some warps' accesses, and the releases that it passes on."""

    earlier: list["Release"]
    first_warp: int = 0  # In the launch
    times: Array | None = None  # A row for _NEAR and one for _FAR


class Handovers:
    def __init__(self, resident: "ResidentBlocks") -> None:
        self._resident, self._launch = resident, resident.launch
        self._width = resident.launch.shape.cluster_size // WARP
        self._flushed = np.zeros((2, resident.size // WARP), np.int32)
        self._acquired: dict[int, list[tuple[int, Release]]] = defaultdict(list)  # By warp
        self._clocks: OrderedDict[Release, Array] = OrderedDict()

    def fence(self, ids: Array, is_for_block: bool) -> None:
        if not self._launch.check:
            return
        warps = np.unique(ids // WARP)
        seen = self._resident.races.order.seen_by(warps).astype(np.int32)
        columns = (warps - warps % self._width)[:, None] + np.arange(self._width)
        for scope in (_NEAR,) if is_for_block else (_NEAR, _FAR):
            np.maximum.at(self._flushed[scope], columns, seen)

    def load(self, access: Access) -> None:
        if held := access.allocation.releases:
            for warp, cell in _visits(access):
                self._acquire(warp, held.get(cell))

    def store(self, access: Access, changed: Array) -> None:
        """Storing what is there already tells nobody anything."""
        if self._has_news() or access.allocation.releases:
            for warp, cell in _visits(access, changed):
                access.allocation.releases[cell] = self._release(warp, None)

    def update(self, access: Access, changed: Array, is_read: bool) -> None:
        """An atomic, applied in thread order. It passes on what it finds, whether read or not."""
        held = access.allocation.releases
        if not (self._has_news() or held):
            return
        changes = set(_visits(access, changed))
        for warp, cell in _visits(access):
            if is_read:
                self._acquire(warp, held.get(cell))
            if (warp, cell) in changes:
                held[cell] = self._release(warp, held.get(cell))

    def _has_news(self) -> bool:
        return bool(self._acquired) or bool(self._flushed.any())

    def _acquire(self, warp: int, release: Release | None) -> None:
        if release is None:
            return
        own = self._acquired[warp]
        if not own or own[-1][1].earlier[0] is not release:
            before = [known for _, known in own[-1:]]
            own.append((self._launch.now, Release([release, *before])))

    def _release(self, warp: int, found: Release | None) -> Release:
        first, seen = warp - warp % self._width, self._seen_by(warp)
        times = np.minimum(self._flushed[:, first : first + self._width], seen)
        earlier = [*self._known_to(warp, seen), *filter(None, [found])]
        return Release(earlier, first + self._resident.first_thread // WARP, times)

    def _seen_by(self, warp: int) -> Array:
        return self._resident.races.order.seen_by(np.array([warp]))[0]

    def _known_to(self, warp: int, seen: Array) -> list[Release]:
        """What this warp has acquired, and what others had when it last met them at a barrier."""
        known = []
        for other, time in enumerate(seen.tolist(), warp - warp % self._width):
            theirs = self._acquired.get(other, [])
            if count := bisect_right(theirs, time, key=lambda acquired: acquired[0]):
                known.append(theirs[count - 1][1])
        return known

    def seen(self, ids: Array, others: Array) -> Array:
        """The time up to which releases vouch, to each thread, for another of the launch."""
        times, size = np.zeros(len(ids), int), self._launch.shape.block_size
        if not self._acquired:
            return times
        is_far = (ids + self._resident.first_thread) // size != others // size
        scopes, warps = np.where(is_far, _FAR, _NEAR), ids // WARP
        by_warp = np.argsort(warps, kind="stable")
        for mine in np.split(by_warp, np.flatnonzero(np.diff(warps[by_warp])) + 1):
            warp = int(warps[mine[0]])
            for release in self._known_to(warp, self._seen_by(warp)):
                vouched = self._clock(release)[scopes[mine], others[mine] // WARP]
                times[mine] = np.maximum(times[mine], vouched)
        return times

    def _clock(self, release: Release) -> Array:
        """A release's vector clock. Few are ever asked for, so they are made on demand."""
        if release in self._clocks:
            self._clocks.move_to_end(release)
            return self._clocks[release]
        if release.times is None:  # An acquire. Many warps tend to find the same release.
            self._clock(release.earlier[0])
        shape = self._launch.shape
        clock = np.zeros((2, shape.blocks * shape.block_size // WARP), np.int32)
        met, waiting = {release}, [release]
        while waiting:
            one = waiting.pop()
            if one in self._clocks:
                np.maximum(clock, self._clocks[one], out=clock)
                continue
            if one.times is not None:
                columns = slice(one.first_warp, one.first_warp + self._width)
                clock[:, columns] = np.maximum(clock[:, columns], one.times)
            waiting += set(one.earlier) - met
            met.update(one.earlier)
        while self._clocks and len(self._clocks) * clock.nbytes > _MAX_CLOCK_BYTES:
            self._clocks.popitem(last=False)
        self._clocks[release] = clock
        return clock


def _visits(access: Access, chosen: Array | bool = True) -> list[tuple[int, int]]:
    """Each warp with each cell that it uses, in thread order."""
    pairs = access.ids // WARP << 32 | access.cells
    pairs = np.unique(pairs[np.broadcast_to(chosen, pairs.shape)])
    return [divmod(pair, 2**32) for pair in pairs.tolist()]
