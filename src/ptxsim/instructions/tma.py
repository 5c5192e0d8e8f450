"""TMA: one thread has a box of a matrix copied into shared memory, or out of it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..counting.costs import SECTOR_BYTES, WARP
from ..errors import NotSimulated
from ..ptx.addresses import in_space
from ..ptx.flow import register_names
from ..ptx.operands import UNSIGNED, Modifiers, Step, Unknown, reader
from ..ptx.parser import Address, Instruction, Literal
from ..state.memory import Access
from ..tensor_maps import PIECE, Description, decode_map, swizzled
from .clusters import block_and_address
from .mbarriers import initialised
from .transfers import address_reader

if TYPE_CHECKING:
    from ..execution.resident import ResidentBlocks

Array = np.ndarray
_BOX_ALIGNMENT = 128


class Box:
    """One thread's request: where each element lies in the matrix, and in shared memory."""

    def __init__(
        self, resident: "ResidentBlocks", at: Instruction, thread: int, numbers: Array, shared: int
    ) -> None:
        self._resident, self._at, self.thread = resident, at, thread
        address, left, top = numbers.tolist()
        matrix = self._description(address)
        self.map = matrix
        if left * matrix.item_size % PIECE:
            raise NotSimulated(
                f"The box of line {at.line} starts at column {left}, which is not at a multiple of "
                "16 bytes. The simulator does not model that."
            )
        rows, cols = top + np.arange(matrix.box_rows)[:, None], left + np.arange(matrix.box_cols)
        self.inside = (rows >= 0) & (rows < matrix.rows) & (cols >= 0) & (cols < matrix.cols)
        self.elements = (matrix.address + (rows * matrix.cols + cols) * matrix.item_size)[
            self.inside
        ]
        self.pieces = swizzled(shared + np.arange(0, matrix.box_bytes, PIECE), matrix.swizzle)
        if shared % _BOX_ALIGNMENT:
            self._stop(
                "misaligned",
                f"a box {shared % _BOX_ALIGNMENT} bytes past a multiple of {_BOX_ALIGNMENT}.",
                "Declare it alignas(128), or alignas(1024) if it is swizzled.",
            )

    def _description(self, address: int) -> Description:
        matrix = decode_map(self._resident.memory.bytes_at(address, self.thread))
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
        launch = self._resident.launch
        who = launch.shape.name(self._resident.first_thread + self.thread)
        detection = launch.report.detection(kind, self._at, f"{who} gives TMA {what}", cause)
        self._resident.stop(detection, always=True)

    def by_thread(self, addresses: Array) -> tuple[Array, Array]:
        return addresses, np.full(len(addresses), self.thread)

    def in_shared(self, verb: str) -> list[Access]:
        return self._resident.memory.locate(self._at, verb, *self.by_thread(self.pieces), 4, 4)

    def count(self, kind: str) -> None:
        if counters := self._resident.launch.counters:
            sectors = len(np.unique(self.elements // SECTOR_BYTES))
            counters.add(self._at, f"global_{kind}_requests", 1)
            counters.add(self._at, f"global_{kind}_sectors", sectors)
            counters.add(self._at, "tma_boxes", 1)


def _requests(instruction: Instruction, tensor: Any) -> Any:
    """A function that gives a row for each thread: its map's address, its column and its row."""
    source, corner = tensor.base
    where = address_reader(instruction, Address(source, 0))
    left, top = (reader(operand, "s32") for operand in corner)

    def read(resident: "ResidentBlocks") -> Array:
        resident.depends_on(register_names(corner), instruction, "address")
        corners = (
            resident.group.pick(coordinate(resident.registers.values)) for coordinate in (left, top)
        )
        return np.stack([where(resident), *corners], axis=1)

    return read


def _load(instruction: Instruction, multicasts: bool) -> Step:
    target, tensor, barrier, *rest = instruction.operands
    where, requests = address_reader(instruction, target), _requests(instruction, tensor)
    reports_to = initialised(instruction, barrier)
    receivers = reader(rest[0] if multicasts else Literal("0"), "u16")

    def run(resident: "ResidentBlocks") -> None:
        group, shape = resident.group, resident.launch.shape
        masks = group.pick(receivers(resident.registers.values)).tolist()
        blocks, targets = block_and_address(resident, instruction, where(resident))
        _, barriers = reports_to(resident)
        for n, (thread, request) in enumerate(zip(group.ids, requests(resident), strict=True)):
            box = Box(resident, instruction, thread, request, targets[n])
            words = _fetch(resident, instruction, box)
            box.count("load")
            first = blocks[n] - blocks[n] % shape.cluster
            ranks = [rank for rank in range(shape.cluster) if masks[n] >> rank & 1]
            for block in [first + rank for rank in ranks] if multicasts else [blocks[n]]:
                _deliver(resident, box, words, block, barriers[n])

    return run


def _fetch(resident: "ResidentBlocks", instruction: Instruction, box: Box) -> Array:
    """The box, with zeros past the edges: a column of four words for each piece."""
    values = np.zeros(box.inside.shape, UNSIGNED[box.map.item_size])
    if len(box.elements):
        found, poison = resident.memory.load(
            instruction, *box.by_thread(box.elements), box.map.item_size, 1
        )
        values[box.inside] = found[0]
        if poison is not None:
            resident.matters(poison, instruction, "output")
    return values.view(np.uint32).reshape(-1, 4).T


def _deliver(resident: "ResidentBlocks", box: Box, words: Array, block: int, address: int) -> None:
    barrier, job = resident.mbarriers[block, address], None
    for access in box.in_shared("writes"):
        access.owner = block * resident.launch.shape.block_size
        if resident.engines:
            job = resident.engines.fill(access, box.map.swizzle)
            job.barrier, job.round = barrier, barrier.phase
        resident.memory.writable(access)[access.elements] = words[:, access.columns]
        if access.allocation.poison is not None:
            access.allocation.poison[access.cells] = 0
    barrier.flying.append((box.map.box_bytes, job))
    barrier.arrive(resident.races.order.arrive(box.thread // WARP), 0)


def _store(instruction: Instruction) -> Step:
    tensor, source = instruction.operands[:2]
    where, requests = address_reader(instruction, source), _requests(instruction, tensor)

    def run(resident: "ResidentBlocks") -> None:
        for thread, request, start in zip(
            resident.group.ids, requests(resident), where(resident), strict=True
        ):
            box = Box(resident, instruction, thread, request, start)
            size = box.map.item_size
            held = resident.memory.load(
                instruction, *box.by_thread(box.pieces), size, PIECE // size
            )
            if resident.engines:
                swizzle = np.full(resident.size, box.map.swizzle)
                accesses = box.in_shared("reads")
                resident.engines.use(accesses, [swizzle] * len(accesses))
            box.count("store")
            if len(box.elements):
                values, poison = (
                    None if job is None else job.T.reshape(box.inside.shape)[box.inside][None]
                    for job in held
                )
                assert values is not None
                resident.memory.store(instruction, *box.by_thread(box.elements), values, poison)

    return run


def copy_bulk(instruction: Instruction, mods: Modifiers) -> Step:
    mods.ignore("async|bulk")
    if mods.take("commit_group"):
        return lambda resident: resident.engines.commit("cp") if resident.engines else None
    if mods.take("wait_group"):
        mods.take("read")
        newest_left = int(instruction.operands[0].text, 0)

        def wait(resident: "ResidentBlocks") -> None:
            if resident.engines:
                resident.engines.wait(instruction, newest_left)

        return wait
    mods.need("tensor")
    mods.need("2d")
    mods.ignore("tile|global|shared::(cta|cluster)|L2::cache_hint")
    if mods.take("bulk_group"):
        return _store(instruction)
    if not mods.take("mbarrier::complete_tx::bytes"):
        raise Unknown
    return _load(instruction, bool(mods.take("multicast::cluster")))
