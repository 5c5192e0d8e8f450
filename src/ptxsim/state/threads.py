"""Which threads: the shape of a launch, and the subsets of it that run together."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import NotSimulated

Array = np.ndarray
WARP = 32
WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class Shape:
    """Threads are numbered through the whole launch, with each block padded to whole warps."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared: int
    cluster: int = 1  # Blocks, side by side along x

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def block_size(self) -> int:
        return -(-math.prod(self.block) // WARP) * WARP

    @cached_property
    def cluster_size(self) -> int:
        return self.cluster * self.block_size

    def warpgroup(self, threads: Array) -> Array:
        """A number for each thread's warpgroup."""
        return (threads - threads % self.block_size % WARPGROUP) // WARP

    def special(self, name: str, threads: Array) -> Array:
        """A register that the hardware fills in, such as %tid.x."""
        if name.endswith(("clusterid.y", "clusterid.z")):  # Clusters lie along x.
            name = name.replace("clusterid", "ctaid")
        block, thread = np.divmod(threads, self.block_size)
        lane = 1 << thread % WARP
        values = {
            "%laneid": thread % WARP,
            "%warpid": thread // WARP,
            "%lanemask_eq": lane,
            "%lanemask_lt": lane - 1,
            "%lanemask_le": 2 * lane - 1,
            "%lanemask_gt": -2 * lane,
            "%lanemask_ge": -lane,
            "%dynamic_smem_size": self.dynamic_shared,
            **dict.fromkeys(("%cluster_ctarank", "%cluster_ctaid.x"), block % self.cluster),
            **dict.fromkeys(("%cluster_nctarank", "%cluster_nctaid.x"), self.cluster),
            "%clusterid.x": block % self.grid[0] // self.cluster,
            "%nclusterid.x": self.grid[0] // self.cluster,
            **dict.fromkeys(("%cluster_ctaid.y", "%cluster_ctaid.z"), 0),
            **dict.fromkeys(("%cluster_nctaid.y", "%cluster_nctaid.z"), 1),
        }
        for index, count, number, sizes in (
            ("%tid", "%ntid", thread, self.block),
            ("%ctaid", "%nctaid", block, self.grid),
        ):
            for axis, letter in enumerate("xyz"):
                values[f"{count}.{letter}"] = sizes[axis]
                if name == f"{index}.{letter}":
                    values[name] = number // math.prod(sizes[:axis]) % sizes[axis]
        if name.startswith("%reserved_smem"):
            raise NotSimulated("The simulator does not model a tiled_partition of over 32 threads.")
        if name not in values:
            raise NotSimulated(f"The simulator does not have the special register {name}.")
        value = np.atleast_1d(values[name]).astype(np.uint32)
        return value[:1] if (value == value[0]).all() else value

    def name(self, thread: int, with_block: bool = True) -> str:
        """Such as `thread (3, 0) of block (1, 2)`."""
        block, within = divmod(int(thread), self.block_size)
        name = f"thread {_coordinates(within, self.block)}"
        return (
            f"{name} of block {_coordinates(block, self.grid)}"
            if with_block and self.blocks > 1
            else name
        )


def _coordinates(number: int, sizes: tuple[int, ...]) -> str:
    x, y, z = (number // math.prod(sizes[:axis]) % sizes[axis] for axis in range(3))
    return str((x, y, z) if sizes[2] > 1 else (x, y))


class Group:
    """Some of the resident threads."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        self.size = int(np.count_nonzero(mask))
        self.is_everyone = self.size == len(mask)

    @cached_property
    def ids(self) -> Array:
        return np.flatnonzero(self.mask)

    @cached_property
    def warps(self) -> int:
        return int(np.count_nonzero(self.mask.reshape(-1, WARP).any(axis=1)))

    def pick(self, values: Array) -> Array:
        """From a register, one element for each member."""
        if len(values) == 1:
            return values.repeat(self.size)
        return values if self.is_everyone else values[self.mask]

    def spread(self, values: Array, others: int = 0) -> Array:
        """The reverse: from one element for each member, a register."""
        if self.is_everyone:
            return values
        register = np.full(len(self.mask), others, values.dtype)
        register[self.mask] = values
        return register

    def split(self, condition: Array) -> tuple["Group | None", "Group | None"]:
        """The members for which `condition` holds, and the rest."""
        if len(condition) == 1:
            return (self, None) if condition[0] else (None, self)
        chosen = Group(self.mask & condition)
        if chosen.size in (0, self.size):
            return (self, None) if chosen.size else (None, self)
        return chosen, Group(self.mask & ~condition)

    def join(self, other: "Group | None") -> "Group":
        return Group(self.mask | other.mask) if other else self
