"""`auto`: a rung with FP32 accuracy and a tile, chosen for the shape and card by three rules.

1. If there is enough arithmetic to repay splitting the inputs, use the Tensor Cores.
2. Else take `warp_tiled`. If K is short and some tile covers C in one full wave, a block for each
   SM, use that tile.
3. Else use the largest tile that fits C and still fills the card, cutting K into slices where C
   alone has too few tiles.
"""

import copy
import functools
import math
from dataclasses import replace
from typing import Any

from ..compiler import Program
from ..device import Device
from ..dims import Dims
from ..errors import InputError
from ..kernel import Kernel, Plan
from ..kernel.plan import Outcome
from ..runtime.backend import Launcher
from .base import Rung, support
from .fp32 import WarpTiled
from .table import FP32_RUNG, RUNGS

# Splitting takes several launches and a pass over A and B. It pays only when there is this much
# arithmetic, and when each split value is then used this often.
SPLIT_MIN_FMAS = 2**29
SPLIT_MIN_SIDE = 256  # Of C
SPLIT_MIN_DEPTH = 128

TILES: dict[str, dict[str, int]] = {
    "largest": {},
    "middle": {"BM": 64, "BN": 128, "BK": 16, "TM": 8, "TN": 8, "STAGES": 3},
    "tall": {"BM": 128, "BN": 32, "BK": 16, "TM": 8, "TN": 4, "STAGES": 3},
    "small": {"BM": 32, "BN": 64, "BK": 16, "TM": 4, "TN": 4, "STAGES": 4},
    "flat": {"BM": 16, "BN": 128, "BK": 16, "TM": 4, "TN": 4, "STAGES": 4},
}
FULL_WAVE = 0.9  # Of the SMs
SHORT_K = 1024  # Up to here, adding up slices costs more than a second block on each SM gains.
BLOCKS_PER_SM = 3  # What slices aim at, so that one block's waits are another's turn.
SHORTEST_SLICE = 96
MOST_SLICES = 64


@functools.cache
def _tiled(name: str) -> WarpTiled:
    kernel = RUNGS[FP32_RUNG].default.with_params(**TILES[name])
    assert isinstance(kernel, WarpTiled)
    return kernel


@functools.lru_cache(maxsize=1024)
def choose(dims: Dims, device: Device) -> Rung:
    """The kernel for this shape on this card. The same arguments always give the same answer."""
    M, K, N = dims
    repays = M * K * N >= SPLIT_MIN_FMAS and min(M, N) >= SPLIT_MIN_SIDE and K >= SPLIT_MIN_DEPTH
    if repays and _has_fast_tensor_cores(device):
        return RUNGS["hopper_split" if device.is_hopper else "split"].default.for_card(device)

    fitting = [name for name in TILES if _fits(_tiled(name), dims)]
    for name in fitting:
        if K <= SHORT_K and FULL_WAVE * device.sms <= _blocks(_tiled(name), dims) <= device.sms:
            return _tiled(name)

    if "largest" in fitting and _blocks(_tiled("largest"), dims) >= 2 * device.sms:
        return _tiled("largest")
    if "middle" in fitting:
        sliced = _sliced(_tiled("middle"), dims, device)
        if _blocks(sliced, dims) >= 2 * device.sms:
            return sliced
    # A thin C fits no square tile, and takes the one of its own shape.
    thin = "flat" if M <= 16 and N >= 128 else "tall" if N <= 32 and M >= 128 else "small"
    return _sliced(_tiled(thin), dims, device)


def _has_fast_tensor_cores(device: Device) -> bool:
    """Whether three FP16 products should beat one in FP32.

    That is measured only on Hopper, whose FP16 peak is 15 times its FP32 peak, and where `split`
    gains 1.9 times. By their data sheets the A100 and B200 have that margin or more. The T4 has 8,
    and the L4 and GeForce cards 4 or less, so they are not expected to gain; none was timed.
    """
    return device.capability in ((8, 0), (9, 0)) or device.capability[0] == 10


def _fits(kernel: Rung, dims: Dims) -> bool:
    return kernel.tile[0] <= dims[0] and kernel.tile[1] <= dims[2]


def _blocks(kernel: Rung, dims: Dims) -> int:
    return math.prod(kernel.grid(dims))


def _sliced(kernel: WarpTiled, dims: Dims, device: Device) -> WarpTiled:
    wanted = BLOCKS_PER_SM * device.sms // _blocks(kernel, dims)
    return kernel.split_k(max(1, min(wanted, dims[1] // SHORTEST_SLICE, MOST_SLICES)))


class Auto(Rung):
    """Not a step of the ladder: it hands each product to the rung that `choose` names."""

    _call_it = "auto"

    def choose(self, dims: Dims, device: Device | str | None = None) -> Kernel:
        """The kernel that would run, on `device` or else here."""
        return self.resolve(dims, device).kernel

    def _plan(self, dims: Dims, device: Device) -> Plan[Kernel]:
        return copy.copy(choose(dims, device))._plan(dims, device)

    def with_params(self, **params: Any) -> "Auto":
        if params:
            raise InputError(f"auto chooses its own parameters: it takes no {', '.join(params)}.")
        return self

    def helpers(self) -> list[Program]:
        splits = [RUNGS[name].default for name in ("split", "hopper_split")]
        sliced = support("split_k.cu", "sgemm_split_k")
        return [sliced, *(kernel.program for kernel in splits), *splits[0].helpers()]

    def _multiply(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        return choose(dims, backend.device)._multiply(backend, A, B, C, dims)


AUTO = replace(RUNGS[FP32_RUNG], kind=Auto, stops={})
