"""TMA: one thread has a box copied into shared memory, or out of it, and does not wait."""

from dataclasses import replace
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from ..ptx.flow import register_names
from ..ptx.operands import REDUCTIONS, TYPES, UNSIGNED, Modifiers, Step, Unknown, reader
from ..ptx.parser import Instruction
from ..state.memory import regroup
from ..state.threads import WARP
from ..tensor_maps import PIECE
from .boxes import Box, BoxReader, runs, tensor_boxes
from .clusters import block_and_address
from .mbarriers import initialised
from .transfers import address_reader

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_REDUCTIONS = REDUCTIONS | {"min": np.fmin, "max": np.fmax}  # These pass over a NaN.


def _load(instruction: Instruction, boxes: BoxReader, barrier: object, mask: object) -> Step:
    """`mask` names the blocks that a multicast goes to, or is None."""
    where = address_reader(instruction, instruction.operands[0])
    reports_to = initialised(instruction, barrier)
    receivers = reader(mask, "u16") if mask else None

    def run(resident: "ResidentBlocks") -> None:
        resident.depends_on(register_names(mask), instruction, "address")
        blocks, targets = block_and_address(resident, instruction, where(resident))
        _, barriers = reports_to(resident)
        masks = resident.group.pick(receivers(resident.registers.values)) if receivers else None
        for n, box in enumerate(boxes(resident, targets)):
            if not len(box.pieces):
                continue
            words, poison = _fetch(box)
            box.count("load")
            for block in [blocks[n]] if masks is None else _receivers(box, int(masks[n])):
                _deliver(box, words, poison, block, barriers[n])

    return run


def _receivers(box: Box, mask: int) -> list[int]:
    shape = box.resident.launch.shape
    if mask >> shape.cluster:
        box.stop(
            "out-of-bounds",
            f"the multicast mask {mask:#b}, which names block {mask.bit_length() - 1} of a cluster "
            f"of {shape.cluster}.",
            "The mask has one bit for each block of the cluster. Is it too wide, or is "
            "__cluster_dims__ missing?",
        )
    first = box.thread // shape.cluster_size * shape.cluster
    return [first + rank for rank in range(shape.cluster) if mask >> rank & 1]


def _fetch(box: Box) -> tuple[Array, Array | None]:
    """The box, with zeros past the edges, and its poison. Each has a column for each piece."""
    values, marks = np.zeros(len(box.inside), UNSIGNED[box.item_size]), None
    if len(box.elements):
        memory = box.resident.memory
        found, poison = memory.load(box.at, *box.by_thread(box.elements), box.item_size, 1)
        values[box.inside] = found[0]
        if poison is not None:
            marks = np.zeros((len(box.pieces), PIECE // box.item_size), int)
            marks.ravel()[box.inside] = poison[0]
    return values.view(np.uint32).reshape(-1, 4).T, None if marks is None else marks.T


def _deliver(box: Box, words: Array, poison: Array | None, block: int, address: int) -> None:
    resident = box.resident
    barrier, job = resident.mbarriers[block, address], None
    if resident.engines:
        resident.engines.arrivals.visit(box.at, int(box.thread), block, barrier)
    for access in box.in_shared("writes"):
        access.owner = block * resident.launch.shape.block_size
        if resident.engines:
            job = resident.engines.fill(access, box.swizzle)
            job.barrier, job.round = barrier, barrier.phase
        resident.memory.writable(access)[access.elements] = words[:, access.columns]
        if (held := access.allocation.poison) is not None:
            rows = len(access.cells)
            held[access.cells] = 0 if poison is None else regroup(poison[:, access.columns], rows)
    if resident.engines and job and "global" not in box.at.spaces:
        sources = box.by_thread(box.elements)
        for access in resident.memory.locate(box.at, "reads", *sources, box.item_size, 1):
            resident.engines.lend(access, job)
    barrier.flying.append((len(box.pieces) * PIECE, job))
    barrier.arrive(resident.races.order.arrive(box.thread // WARP), 0)


def _store(instruction: Instruction, boxes: BoxReader, reduction: np.ufunc | None) -> Step:
    where = address_reader(instruction, instruction.operands[1])
    # A reduction updates each element atomically, and orders nothing.
    as_atomic = replace(instruction, modifiers=[*instruction.modifiers, "relaxed"])

    def run(resident: "ResidentBlocks") -> None:
        memory = resident.memory
        for box in boxes(resident, where(resident)):
            if not len(box.pieces):
                continue
            size = box.item_size
            held, marks = memory.load(instruction, *box.by_thread(box.pieces), size, PIECE // size)
            if resident.engines:
                start = box.by_thread(box.pieces[:1])
                resident.engines.compare_swizzles(instruction, *start, np.array([box.swizzle]))
                resident.engines.use(box.in_shared("reads"))
            box.count("store")
            if not len(box.elements):
                continue
            values, targets = held.T.ravel()[box.inside][None], box.by_thread(box.elements)
            poison = None if marks is None else marks.T.ravel()[box.inside][None]
            if reduction:
                old, unset = memory.load(as_atomic, *targets, size, 1)
                if unset is not None:
                    resident.matters(unset, instruction, "output")
                values = reduction(old.view(box.type_name), values.view(box.type_name))
            at = as_atomic if reduction else instruction
            memory.store(at, *targets, values.view(UNSIGNED[size]), poison)

    return run


def _wait(instruction: Instruction) -> Step:
    newest_left = int(instruction.operands[0].text, 0)

    def run(resident: "ResidentBlocks") -> None:
        if resident.engines:
            resident.engines.wait(instruction, newest_left)

    return run


def copy_bulk(instruction: Instruction, mods: Modifiers) -> Step:
    """cp.async.bulk and cp.reduce.async.bulk, with a tensor map or without."""
    mods.ignore("async|bulk|[1-5]d|tile|global|shared::(cta|cluster)|L2::cache_hint")
    if mods.take("commit_group"):
        return lambda resident: resident.engines.commit("cp") if resident.engines else None
    if mods.take("wait_group"):
        mods.take("read")
        return _wait(instruction)
    if mods.take("prefetch"):
        mods.ignore("tensor|L2")
        return lambda resident: None
    if any(name.startswith(("im2col", "tile::")) for name in mods.left):
        raise Unknown("a box that is not a plain tile")
    is_store, reduction = bool(mods.take("bulk_group")), None
    if mods.take("reduce"):
        if not is_store or mods.take("inc", "dec"):
            raise Unknown("a reduction into shared memory, or by inc or dec")
        mods.take("noftz")
        reduction = _REDUCTIONS[mods.need(*_REDUCTIONS)]

    far, rest = instruction.operands[0 if is_store else 1], instruction.operands[2:]
    if mods.take("tensor"):
        boxes = tensor_boxes(instruction, far)
    else:
        kind = mods.type if reduction else "b32"
        dtype = np.dtype(ml_dtypes.bfloat16) if kind == "bf16" else TYPES[kind]
        boxes = runs(instruction, far, rest.pop(0), dtype)
    if is_store:
        return _store(instruction, boxes, reduction)
    mods.need("mbarrier::complete_tx::bytes")
    return _load(instruction, boxes, rest[0], rest[1] if mods.take("multicast::cluster") else None)
