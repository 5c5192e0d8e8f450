"""The table of rungs. A new rung is one .cu file, one row here, and one chapter."""

from collections.abc import Callable

from ..device import SIMULATED
from . import lanes
from .base import Needs, Row, Rung
from .fp32 import Matvec, WarpTiled
from .tensor_cores import Hopper, HopperSplit, Split, Tf32Split, Wmma

_SQUARE = (4, 8, 12, 16, 20, 24, 28, 32, 64)
_BLOCK = (32, 64, 128, 256)
_FP32 = {"BM": _BLOCK, "BN": _BLOCK, "BK": (8, 16, 32), "TM": (4, 8, 16), "TN": (4, 8, 16)}
_TENSOR = {
    "BM": _BLOCK[1:], "BN": _BLOCK[1:], "BK": (16, 32, 64),
    "WM": (16, 32, 64), "WN": (16, 32, 64), "STAGES": (2, 3, 4),
}  # fmt: skip
_OUTBOX = 8 * 2 * 2048  # Two parcels for each of hopper's consumer warps
# (BM, BN, BK, TM, TN). A patch grows with its block, or there would be too many threads.
_GROWING_PATCHES = (
    (32, 32, 32, 1, 1), (32, 32, 16, 2, 2), (64, 64, 16, 2, 2), (64, 64, 16, 4, 4),
    (128, 128, 16, 4, 4), (64, 64, 16, 8, 8), (128, 128, 16, 8, 8), (128, 256, 16, 8, 16),
    (128, 128, 16, 16, 16), (256, 256, 16, 4, 4),
)  # fmt: skip


def _block_tile(BM: int, BN: int) -> tuple[int, int]:
    return BM, BN


def _thread_per_patch(BM: int, BN: int, TM: int, TN: int) -> int:
    return max(1, (BM // TM) * (BN // TN))


def _warp_per_tile(BM: int, BN: int, WM: int, WN: int) -> int:
    return 32 * max(1, (BM // WM) * (BN // WN))


def _float_stages(BM: int, BN: int, BK: int, STAGES: int) -> int:
    return STAGES * 4 * BK * (BM + 4 + BN)


def _half_stages(planes: int) -> Callable[..., int]:
    return lambda BM, BN, BK, STAGES: STAGES * planes * 2 * (BM * (BK + 8) + BK * (BN + 8))


def _unpadded_stages(BM: int, BN: int, BK: int, STAGES: int) -> int:
    return STAGES * 2 * BK * (BM + BN)


def _hopper_or(row: Row) -> Needs:
    return Needs("a Hopper GPU", lambda device: device.is_hopper or device == SIMULATED, row)


def _ring(boxes: int, stages: int) -> int:
    return stages * (boxes * 64 * 64 * 2 + 16)  # Each stage has two 8-byte barriers.


_NAIVE = Row(
    "01_naive.cu", Rung, lambda BLOCK_SIZE: (BLOCK_SIZE,) * 2, lambda BLOCK_SIZE: BLOCK_SIZE,
    stops={"BLOCK_SIZE": _SQUARE}, lanes=lanes.one_each,
)  # fmt: skip
_TILED = Row(
    "02_tiled.cu", Rung, lambda TILE_SIZE: (TILE_SIZE,) * 2, lambda TILE_SIZE: TILE_SIZE,
    stops={"TILE_SIZE": _SQUARE}, lanes=lanes.one_each,
)  # fmt: skip
_REGISTER_TILED = Row(
    "03_register_tiled.cu", Rung, _thread_per_patch, _block_tile,
    stops={**_FP32, "TM": (1, 2, 4, 8, 16), "TN": (1, 2, 4, 8, 16)}, lanes=lanes.solid_patches,
    tour=[dict(zip(_FP32, values, strict=True)) for values in _GROWING_PATCHES],
)  # fmt: skip
_BANK_FREE = Row(
    "04_bank_free.cu", Rung, _thread_per_patch, _block_tile,
    stops=_FP32, lanes=lanes.strips_of_four,
)  # fmt: skip
_DOUBLE_BUFFER = Row(
    "05_double_buffer.cu", Rung, _thread_per_patch, _block_tile,
    stops={**_FP32, "STAGES": (1, 2, 3, 4)}, lanes=lanes.strips_of_four, leaner={64: {"BK": 8}},
)  # fmt: skip
_WARP_TILED = Row(
    "06_warp_tiled.cu", WarpTiled, _thread_per_patch, _block_tile, _float_stages,
    stops={**_FP32, "STAGES": (2, 3, 4)}, lanes=lanes.warp_tiles,
)  # fmt: skip
_WMMA = Row(
    "07_wmma.cu", Wmma, _warp_per_tile, _block_tile, _half_stages(1),
    stand_in=_WARP_TILED, stops=_TENSOR, leaner={100: {"STAGES": 2}, 64: {"BK": 16, "STAGES": 2}},
)  # fmt: skip
_SPLIT = Row(
    "08_split.cu", Split, _warp_per_tile, _block_tile, _half_stages(2),
    # More warps in one block: a shallower tile would round the total more often.
    stand_in=_WARP_TILED, stops=_TENSOR, leaner={100: {"BM": 128}, 64: {"WM": 32}},
)  # fmt: skip
_MMA = Row(
    "09_mma.cu", Wmma, _warp_per_tile, _block_tile, _unpadded_stages,
    stand_in=_WARP_TILED, needs=Needs("sm_75", lambda device: device.capability >= (7, 5), _WMMA),
    stops={**_TENSOR, "BK": (32, 64, 128), "BAND": (1, 2, 4, 8, 16)},
    leaner={100: {"BN": 128, "BK": 32}, 64: {"BN": 128, "BK": 32, "STAGES": 2}},
)  # fmt: skip
_HOPPER = Row(
    "10_hopper.cu", Hopper, 384, lambda BN: (128, BN),
    lambda BN, STAGES: _ring(2 + BN // 64, STAGES) + _OUTBOX,
    stand_in=_WARP_TILED, needs=_hopper_or(_WMMA),
    stops={"BN": (128, 256), "STAGES": (2, 3, 4), "CLUSTER": (1, 2)},
)  # fmt: skip
_HOPPER_SPLIT = Row(
    "11_hopper_split.cu", HopperSplit, 384, 128, lambda STAGES: _ring(8, STAGES),
    stand_in=_WARP_TILED, needs=_hopper_or(_SPLIT), stops={"STAGES": (2, 3), "CLUSTER": (1, 2)},
)  # fmt: skip
_TF32_SPLIT = Row(
    "12_tf32_split.cu", Tf32Split, lambda BM, BN, WM: _warp_per_tile(BM, BN, WM, 32), _block_tile,
    lambda BM, BN, STAGES: STAGES * 4 * 32 * (BM + BN),
    stand_in=_WARP_TILED, needs=Needs("sm_80", lambda device: device.has_tf32, _WARP_TILED),
    stops={"BM": _BLOCK[:3], "BN": _BLOCK[:3], "WM": (16, 32, 64), "STAGES": (2, 3, 4)},
)  # fmt: skip
_MATVEC = Row(
    "13_matvec.cu", Matvec, lambda THREADS: THREADS, _block_tile,
    stops={"BM": (1, 2, 4, 8), "BN": (1, 4, 16, 32, 64), "THREADS": (128, 256, 512)},
)  # fmt: skip
_STEPS = (
    _NAIVE, _TILED, _REGISTER_TILED, _BANK_FREE, _DOUBLE_BUFFER, _WARP_TILED, _WMMA, _SPLIT,
    _MMA, _HOPPER, _HOPPER_SPLIT,
)  # fmt: skip

LADDER = tuple(row.name for row in _STEPS)
RUNGS = {row.name: row for row in (*_STEPS, _TF32_SPLIT, _MATVEC)}  # The last two serve `auto`.
FP32_RUNG = _WARP_TILED.name
