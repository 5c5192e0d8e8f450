"""`auto`: of the kernels with FP32 accuracy, the one that the cost model expects to be fastest."""

import copy
import functools
from dataclasses import replace

from ..compiler import Program
from ..device import Device
from ..dims import Dims
from ..plan import Buffer, Plan
from .costs import Estimate, estimates
from .launches import sliced_program
from .rung import RungKernel
from .table import HOPPER_SPLIT, MATVEC, SHORT_K, SPLIT, TF32_SPLIT, WARP_TILED

THIN, LONGEST_SUM = 8, 1024


@functools.cache
def candidates(device: Device) -> list[RungKernel]:
    rungs = [WARP_TILED, MATVEC, SHORT_K]
    # FP32 emulation needs an FP16 peak of about 16 times the FP32 peak, as the A100, Hopper and the
    # B200 have. By their data sheets a T4 has 8, and an L4 or a GeForce GPU 4 or less.
    if device.capability in ((8, 0), (9, 0)) or device.capability[0] == 10:
        rungs += [TF32_SPLIT, HOPPER_SPLIT if device.is_hopper else SPLIT]
    return [k for rung in rungs for k in rung.candidates if k.shared <= device.shared_per_block]


def ranked(dims: Dims, device: Device) -> list[Estimate]:
    """The fastest first. Under a thin C, a tile that adds up a long slice in one accumulator is
    left out: `matvec` shares that sum among its threads, and rounds several times less."""
    M, K, N = dims
    return [
        each
        for each in estimates(candidates(device), dims, device)
        if each.tile.rung not in (WARP_TILED, SHORT_K)
        or min(M, N) > THIN
        or each.slices * LONGEST_SUM >= K
    ]


@functools.lru_cache(maxsize=1024)
def choose(dims: Dims, device: Device) -> RungKernel:
    """The kernel for this shape on this GPU. The same arguments always give the same answer."""
    return ranked(dims, device)[0].kernel


def _launches(auto: RungKernel, plan: Plan, A: Buffer, B: Buffer, C: Buffer) -> None:
    (M, K), N = A.shape, B.shape[1]
    copy.copy(choose((M, K, N), plan.device)).add_launches(plan, A, B, C)


def _helpers(auto: RungKernel) -> list[Program]:
    others = [rung.default.program for rung in (SPLIT, HOPPER_SPLIT, TF32_SPLIT, MATVEC, SHORT_K)]
    return [sliced_program(auto), *others, *SPLIT.helpers(SPLIT.default)]


AUTO = replace(
    WARP_TILED, launches=_launches, helpers=_helpers, slices=None, chooses=True, slider_values={}
)
