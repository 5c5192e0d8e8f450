"""What the pattern of written memory says about a read of an unwritten element."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ..state.registers import UNSET
from ..state.threads import WARP

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks
    from ..state.memory import Access

Array = np.ndarray


def clue_to_unset(
    resident: "ResidentBlocks", access: "Access", unset: Array, thread: int, alive: Array
) -> str | None:
    """`unset` marks the access's threads that found nothing. The report has words for each clue."""
    launch = resident.launch
    size, allocation = launch.shape.block_size, access.allocation
    block = slice(thread - thread % size, thread - thread % size + math.prod(launch.shape.block))
    if allocation.space == "global":
        return None
    if allocation.space == "local":
        assert allocation.poison is not None
        written = (allocation.poison[:-1] != UNSET).reshape(len(alive), -1)[block]
        is_shared_out = written.sum(axis=0).max() == 1 < written.any(axis=1).sum()
        return (
            "scattered" if is_shared_out and launch.code.source.mentions("__syncthreads") else None
        )

    mine = access.ids // WARP == thread // WARP
    if "m16n16k16" in access.instruction.modifiers and mine.sum() == 16 * 16:
        # An edge that was not filled would leave the written part a rectangle.
        written = ~unset[mine][access.offsets[mine].argsort()].reshape(16, 16)
        down, across = written.any(axis=1), written.any(axis=0)
        if not written[: down.sum(), : across.sum()].all():
            return "staggered"
    return None if alive[block].all() else "returned"
