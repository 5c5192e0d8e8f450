"""The table of rungs. A new rung is one .cu file, one row here, and one chapter."""

from collections.abc import Callable

from ..compiler import Program
from ..device import SIMULATED
from ..elements import HALF
from . import guards, lanes, launches
from .rung import Needs, Rung, RungKernel

WARP, WARPGROUP = 32, 128

_SQUARE = (4, 8, 12, 16, 20, 24, 28, 32, 64)
_BLOCK = (32, 64, 128, 256)
_FP32 = {"BM": _BLOCK, "BN": _BLOCK, "BK": (8, 16, 32), "TM": (4, 8, 16), "TN": (4, 8, 16)}
_TENSOR = {"BM": _BLOCK[1:], "BN": _BLOCK[1:], "BK": (16, 32, 64)}
_TENSOR |= {"WM": (16, 32, 64), "WN": (16, 32, 64), "STAGES": (2, 3, 4)}
_STAGING_BYTES = 8 * 2 * 2048  # Two of the epilogue's buffers for each of hopper's consumer warps
_SPLIT_STAGING_BYTES = 8 * 8 * (128 + 8) * 4  # 8 padded rows for each of hopper_split's
# (BM, BN, BK, TM, TN). A thread tile grows with its block, or there would be too many threads.
_GROWING_TILES = (
    (32, 32, 32, 1, 1),
    (32, 32, 16, 2, 2),
    (64, 64, 16, 2, 2),
    (64, 64, 16, 4, 4),
    (128, 128, 16, 4, 4),
    (64, 64, 16, 8, 8),
    (128, 128, 16, 8, 8),
    (128, 256, 16, 8, 16),
    (128, 128, 16, 16, 16),
    (256, 256, 16, 4, 4),
)


def _named(names: str, *rows: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def _block_tile(BM: int, BN: int) -> tuple[int, int]:
    return BM, BN


def _thread_per_tile(BM: int, BN: int, TM: int, TN: int) -> int:
    return max(1, (BM // TM) * (BN // TN))


def _warp_per_tile(BM: int, BN: int, WM: int, WN: int) -> int:
    return WARP * max(1, (BM // WM) * (BN // WN))


def _half_stages(planes: int) -> Callable[..., int]:
    return lambda BM, BN, BK, STAGES: STAGES * planes * 2 * (BM * (BK + 8) + BK * (BN + 8))


def _hopper_stages(boxes: int, stages: int) -> int:
    return stages * (boxes * 64 * 64 * 2 + 16)  # Each stage has two 8-byte barriers.


def _hopper_or(otherwise: Rung) -> Needs:
    return Needs("a Hopper GPU", lambda device: device.is_hopper or device == SIMULATED, otherwise)


def _slicing_helpers(kernel: RungKernel) -> list[Program]:
    if kernel.slices == 1:
        return []
    return [launches.sliced_program(kernel), launches.summing_program()]


def _fp16_helpers(kernel: RungKernel) -> list[Program]:
    return [*guards.half_programs(), launches.gated_program()] if kernel.converts else []


def _split_helpers(kernel: RungKernel) -> list[Program]:
    fallbacks = launches.gated_program(), *map(launches.gated_tf32_program, TF32_SPLIT.candidates)
    return [*guards.split_programs(), launches.summing_program(), *fallbacks]


NAIVE = Rung(
    file="01_naive.cu",
    block=lambda BLOCK_SIZE: (BLOCK_SIZE, BLOCK_SIZE),
    tile=lambda BLOCK_SIZE: BLOCK_SIZE,
    slider_values={"BLOCK_SIZE": _SQUARE},
    lanes=lanes.one_each,
)
TILED = Rung(
    file="02_tiled.cu",
    block=lambda TILE_SIZE: (TILE_SIZE, TILE_SIZE),
    tile=lambda TILE_SIZE: TILE_SIZE,
    slider_values={"TILE_SIZE": _SQUARE},
    lanes=lanes.one_each,
)
REGISTER_TILED = Rung(
    file="03_register_tiled.cu",
    block=_thread_per_tile,
    tile=_block_tile,
    slider_values={**_FP32, "TM": (1, 2, 4, 8, 16), "TN": (1, 2, 4, 8, 16)},
    tour=_named("BM BN BK TM TN", *_GROWING_TILES),
    lanes=lanes.solid_tiles,
)
BANK_FREE = Rung(
    file="04_bank_free.cu",
    block=_thread_per_tile,
    tile=_block_tile,
    slider_values=_FP32,
    lanes=lanes.strips_of_four,
)
DOUBLE_BUFFER = Rung(
    file="05_double_buffer.cu",
    block=_thread_per_tile,
    tile=_block_tile,
    low_memory_params={64: {"BK": 8}},
    slider_values={**_FP32, "STAGES": (1, 2, 3, 4)},
    lanes=lanes.strips_of_four,
)
WARP_TILED = Rung(
    file="06_warp_tiled.cu",
    block=_thread_per_tile,
    tile=_block_tile,
    shared=lambda BM, BN, BK, STAGES: STAGES * 4 * BK * (BM + 4 + BN),
    launches=launches.warp_tiled,
    helpers=_slicing_helpers,
    slices=1,
    tiles=_named(
        "BM BN BK TM TN STAGES",
        (16, 128, 16, 4, 4, 4),
        (32, 32, 16, 4, 4, 4),
        (32, 64, 16, 4, 4, 4),
        (64, 128, 16, 8, 8, 3),
        (128, 32, 16, 8, 4, 3),
        (128, 256, 16, 8, 16, 2),
    ),
    slider_values={**_FP32, "STAGES": (2, 3, 4)},
    lanes=lanes.warp_tiles,
)
WMMA = Rung(
    file="07_wmma.cu",
    block=_warp_per_tile,
    tile=_block_tile,
    shared=_half_stages(1),
    launches=launches.fp16,
    helpers=_fp16_helpers,
    fallback=WARP_TILED,
    multiples=(16, 16, 16),
    reads=HALF,
    low_memory_params={100: {"STAGES": 2}, 64: {"BK": 16, "STAGES": 2}},
    slider_values=_TENSOR,
)
TF32_SPLIT = Rung(
    file="12_tf32_split.cu",
    block=lambda BM, BN, WM, GROUPS: (_warp_per_tile(BM, BN, WM, 32), GROUPS),
    tile=_block_tile,
    shared=lambda BM, BN, STAGES, GROUPS: 4 * GROUPS * max(STAGES * 32 * (BM + BN), BM * BN),
    launches=launches.tf32_split,
    helpers=lambda kernel: [launches.summing_program()],
    fallback=WARP_TILED,
    needs=Needs("sm_80", lambda device: device.has_tf32, WARP_TILED),
    slices=0,
    step=lambda GROUPS: 32 * GROUPS,
    tiles=_named(
        "BM BN WM STAGES GROUPS",
        (32, 32, 32, 3, 4),
        (32, 64, 32, 3, 1),
        (48, 64, 48, 3, 1),
        (64, 32, 32, 3, 2),
        (64, 64, 32, 3, 2),
        (64, 128, 64, 3, 1),
        (96, 64, 48, 3, 1),
        (128, 64, 64, 3, 1),
    ),
    slider_values={"BM": _BLOCK[:3], "BN": _BLOCK[:3], "WM": (16, 32, 64), "STAGES": (2, 3, 4)},
)
SPLIT = Rung(
    file="08_split.cu",
    block=_warp_per_tile,
    tile=_block_tile,
    shared=_half_stages(2),
    launches=launches.split,
    helpers=_split_helpers,
    splits_first=True,
    fallback=TF32_SPLIT,
    # More warps in one block: a shallower tile would round the total more often.
    low_memory_params={100: {"BM": 128}, 64: {"WM": 32}},
    slider_values=_TENSOR,
)
MMA = Rung(
    file="09_mma.cu",
    block=_warp_per_tile,
    tile=_block_tile,
    shared=lambda BM, BN, BK, STAGES: STAGES * 2 * BK * (BM + BN),
    launches=launches.fp16,
    helpers=_fp16_helpers,
    fallback=WARP_TILED,
    needs=Needs("sm_75", lambda device: device.capability >= (7, 5), WMMA),
    multiples=(16, 16, 16),
    reads=HALF,
    low_memory_params={100: {"BN": 128, "BK": 32}, 64: {"BN": 128, "BK": 32, "STAGES": 2}},
    slider_values={**_TENSOR, "BK": (32, 64, 128), "BAND": (1, 2, 4, 8, 16)},
)
HOPPER = Rung(
    file="10_hopper.cu",
    block=3 * WARPGROUP,  # One producer, two consumers
    tile=lambda BN: (128, BN),
    shared=lambda BN, STAGES: _hopper_stages(2 + BN // 64, STAGES) + _STAGING_BYTES,
    launches=launches.hopper,
    helpers=_fp16_helpers,
    fallback=WARP_TILED,
    needs=_hopper_or(WMMA),
    multiples=(1, 8, 8),
    reads=HALF,
    slider_values={"BN": (128, 256), "STAGES": (2, 3, 4), "CLUSTER": (1, 2)},
)
HOPPER_SPLIT = Rung(
    file="11_hopper_split.cu",
    block=3 * WARPGROUP,
    tile=128,
    shared=lambda STAGES: 1024 * (64 * STAGES + 1) + _SPLIT_STAGING_BYTES,  # 1 KiB for the barriers
    launches=launches.hopper_split,
    helpers=_split_helpers,
    splits_first=True,
    fallback=TF32_SPLIT,
    needs=_hopper_or(SPLIT),
    step=64,
    slider_values={"STAGES": (2, 3), "CLUSTER": (1, 2)},
)
MATVEC = Rung(
    file="13_matvec.cu",
    block=lambda THREADS: THREADS,
    tile=_block_tile,
    launches=launches.matvec,
    helpers=lambda kernel: [launches.summing_program()],
    slices=0,
    step=lambda BN, THREADS, AHEAD: 4 * AHEAD * THREADS // max(1, BN // 4),
    tiles=_named(
        "BM BN THREADS AHEAD",
        (1, 32, 512, 2),
        (1, 128, 512, 2),
        (2, 4, 128, 2),
        (2, 16, 256, 2),
        (2, 32, 256, 2),
        (4, 8, 128, 1),
        (4, 16, 256, 2),
        (4, 32, 128, 1),
        (4, 32, 256, 2),
        (8, 2, 128, 1),
        (8, 4, 128, 1),
        (8, 8, 128, 1),
        (8, 32, 256, 1),
        (16, 1, 32, 1),
    ),
    slider_values={"BM": (1, 2, 4, 8), "BN": (1, 4, 16, 32, 64), "THREADS": (128, 256, 512)},
)
SHORT_K = Rung(
    file="14_short_k.cu",
    block=lambda BM, TM: WARP * max(1, BM // TM),
    tile=_block_tile,
    step=4,
    tiles=_named(
        "BM BN BK TM",
        (8, 32, 32, 1),
        (32, 128, 64, 8),
        (64, 128, 32, 8),
        (64, 128, 32, 16),
    ),
    # Otherwise ptxas spills one register there, to stay within the 80 that three blocks allow.
    tuning={"sm_120": "--ptxas-options=--register-usage-level=2"},
    slider_values={"BM": _BLOCK[:3], "BN": _BLOCK[:3], "BK": (32, 64), "TM": (4, 8, 16)},
)
_FP32_STEPS = (NAIVE, TILED, REGISTER_TILED, BANK_FREE, DOUBLE_BUFFER, WARP_TILED)
_STEPS = (*_FP32_STEPS, WMMA, SPLIT, MMA, HOPPER, HOPPER_SPLIT)

FP32_LADDER = tuple(rung.name for rung in _FP32_STEPS)
LADDER = tuple(rung.name for rung in _STEPS)
# The last three serve `auto`.
RUNGS = {rung.name: rung for rung in (*_STEPS, TF32_SPLIT, MATVEC, SHORT_K)}
