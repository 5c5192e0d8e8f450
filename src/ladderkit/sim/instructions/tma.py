"""TMA: one thread has a box of a matrix copied into shared memory, or out of it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import NotSimulated
from ...tensor_map import PIECE, swizzled
from ..costs import SECTOR_BYTES, WARP
from ..descriptions import Description, decode_map
from ..memory import Access
from ..ptx.addresses import in_space
from ..ptx.flow import register_names
from ..ptx.operands import UNSIGNED, Modifiers, Step, Unknown, reader
from ..ptx.parser import Address, Instruction, Literal
from .clusters import block_and_address
from .mbarriers import initialised
from .transfers import address_reader

if TYPE_CHECKING:
    from ..execution import Batch

Array = np.ndarray
_BOX_ALIGNMENT = 128


class Box:
    """One thread's request: where each element lies in the matrix, and in shared memory."""

    def __init__(
        self, batch: "Batch", at: Instruction, thread: int, numbers: Array, shared: int
    ) -> None:
        self._batch, self._at, self.thread = batch, at, thread
        address, left, top = numbers.tolist()
        matrix = self._description(address)
        self.form = form = matrix.form
        if left * form.item_size % PIECE:
            raise NotSimulated(
                f"The box of line {at.line} starts at column {left}, which is not at a multiple of "
                "16 bytes. The simulator does not model that."
            )
        rows, cols = top + np.arange(form.rows)[:, None], left + np.arange(form.cols)
        self.inside = (rows >= 0) & (rows < matrix.rows) & (cols >= 0) & (cols < matrix.cols)
        self.elements = (matrix.address + (rows * matrix.cols + cols) * form.item_size)[self.inside]
        self.pieces = swizzled(shared + np.arange(0, form.box_bytes, PIECE), form.swizzle)
        if shared % _BOX_ALIGNMENT:
            self._stop(
                "misaligned",
                f"a box {shared % _BOX_ALIGNMENT} bytes past a multiple of {_BOX_ALIGNMENT}.",
                "Declare it alignas(128), or alignas(1024) if it is swizzled.",
            )

    def _description(self, address: int) -> Description:
        matrix = decode_map(self._batch.memory.bytes_at(address, self.thread))
        if not matrix or in_space(np.array(address), "local"):
            self._stop(
                "out-of-bounds",
                "an address that is not that of one of the kernel's tensor maps.",
                "Is the parameter `const __grid_constant__`, passed on by reference, and named in "
                "the kernel's tensor_maps?",
            )
        assert matrix
        return matrix

    def _stop(self, kind: str, what: str, cause: str) -> None:
        launch = self._batch.launch
        who = launch.shape.name(self._batch.first_thread + self.thread)
        finding = launch.report.finding(kind, self._at, f"{who} gives TMA {what}", cause)
        self._batch.stop(finding, always=True)

    def by_thread(self, addresses: Array) -> tuple[Array, Array]:
        return addresses, np.full(len(addresses), self.thread)

    def in_shared(self, verb: str) -> list[Access]:
        return self._batch.memory.locate(self._at, verb, *self.by_thread(self.pieces), 4, 4)

    def count(self, kind: str) -> None:
        if counters := self._batch.launch.counters:
            sectors = len(np.unique(self.elements // SECTOR_BYTES))
            counters.add(self._at, f"global_{kind}_requests", 1)
            counters.add(self._at, f"global_{kind}_sectors", sectors)
            counters.add(self._at, "tma_boxes", 1)


def _requests(instruction: Instruction, tensor: Any) -> Any:
    """A function that gives a row for each thread: its map's address, its column and its row."""
    source, corner = tensor.base
    where = address_reader(instruction, Address(source, 0))
    left, top = (reader(each, "s32") for each in corner)

    def read(batch: "Batch") -> Array:
        batch.depends_on(register_names(corner), instruction, "address")
        corners = (batch.group.pick(each(batch.registers.values)) for each in (left, top))
        return np.stack([where(batch), *corners], axis=1)

    return read


def _load(instruction: Instruction, multicasts: bool) -> Step:
    target, tensor, barrier, *rest = instruction.operands
    where, requests = address_reader(instruction, target), _requests(instruction, tensor)
    reports_to = initialised(instruction, barrier)
    receivers = reader(rest[0] if multicasts else Literal("0"), "u16")

    def run(batch: "Batch") -> None:
        group, shape = batch.group, batch.launch.shape
        masks = group.pick(receivers(batch.registers.values)).tolist()
        blocks, targets = block_and_address(batch, instruction, where(batch))
        _, barriers = reports_to(batch)
        for n, (thread, request) in enumerate(zip(group.ids, requests(batch), strict=True)):
            box = Box(batch, instruction, thread, request, targets[n])
            words = _fetch(batch, instruction, box)
            box.count("load")
            first = blocks[n] - blocks[n] % shape.cluster
            ranks = [rank for rank in range(shape.cluster) if masks[n] >> rank & 1]
            for block in [first + rank for rank in ranks] if multicasts else [blocks[n]]:
                _deliver(batch, box, words, block, barriers[n])

    return run


def _fetch(batch: "Batch", instruction: Instruction, box: Box) -> Array:
    """The box, with zeros past the edges: a column of four words for each piece."""
    values = np.zeros(box.inside.shape, UNSIGNED[box.form.item_size])
    if len(box.elements):
        found, poison = batch.memory.load(
            instruction, *box.by_thread(box.elements), box.form.item_size, 1
        )
        values[box.inside] = found[0]
        if poison is not None:
            batch.matters(poison, instruction, "output")
    return values.view(np.uint32).reshape(-1, 4).T


def _deliver(batch: "Batch", box: Box, words: Array, block: int, address: int) -> None:
    barrier, job = batch.mbarriers[block, address], None
    for access in box.in_shared("writes"):
        access.owner = block * batch.launch.shape.block_size
        if batch.engines:
            job = batch.engines.fill(access, box.form.swizzle)
            job.barrier, job.round = barrier, barrier.phase
        batch.memory.writable(access)[access.elements] = words[:, access.columns]
        if access.allocation.poison is not None:
            access.allocation.poison[access.cells] = 0
    barrier.flying.append((box.form.box_bytes, job))
    barrier.arrive(batch.races.order.arrive(box.thread // WARP), 0)


def _store(instruction: Instruction) -> Step:
    tensor, source = instruction.operands[:2]
    where, requests = address_reader(instruction, source), _requests(instruction, tensor)

    def run(batch: "Batch") -> None:
        for thread, request, start in zip(
            batch.group.ids, requests(batch), where(batch), strict=True
        ):
            box = Box(batch, instruction, thread, request, start)
            size = box.form.item_size
            held = batch.memory.load(instruction, *box.by_thread(box.pieces), size, PIECE // size)
            if batch.engines:
                swizzle = np.full(batch.size, box.form.swizzle)
                accesses = box.in_shared("reads")
                batch.engines.use(accesses, [swizzle] * len(accesses))
            box.count("store")
            if len(box.elements):
                values, poison = (
                    None if each is None else each.T.reshape(box.inside.shape)[box.inside][None]
                    for each in held
                )
                assert values is not None
                batch.memory.store(instruction, *box.by_thread(box.elements), values, poison)

    return run


def copy_bulk(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("async|bulk")
    if mods.take("commit_group"):
        return lambda batch: batch.engines.commit("cp") if batch.engines else None
    if mods.take("wait_group"):
        mods.take("read")
        newest_left = int(instruction.operands[0].text, 0)

        def wait(batch: "Batch") -> None:
            if batch.engines:
                batch.engines.wait(instruction, newest_left)

        return wait
    mods.need("tensor")
    mods.need("2d")
    mods.ignore("tile|global|shared::(cta|cluster)|L2::cache_hint")
    if mods.take("bulk_group"):
        return _store(instruction)
    if not mods.take("mbarrier::complete_tx::bytes"):
        raise Unknown
    return _load(instruction, bool(mods.take("multicast::cluster")))
