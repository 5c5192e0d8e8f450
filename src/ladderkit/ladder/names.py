"""From a rung's name to its `Kernel`."""

import numpy as np
from numpy.typing import DTypeLike

from ..errors import InputError
from ..kernel import Kernel
from .auto import AUTO
from .rung import Rung, RungKernel
from .table import LADDER, RUNGS


def rung_named(name: str) -> Rung:
    if not isinstance(name, str) or name not in (*RUNGS, "auto"):
        others = ", ".join(other for other in RUNGS if other not in LADDER)
        raise InputError(
            f"There is no rung {name!r}. The rungs are {', '.join(LADDER)}; {others} and auto."
        )
    return RUNGS.get(name, AUTO)


def rung(name: str, *, dtype: DTypeLike = np.float32, **params: int) -> RungKernel:
    """The named rung as a `Kernel`, with `params` in place of its file's `#define` lines.

    `"auto"` picks a rung and a tile for each shape. For `wmma`, `mma` and `hopper`,
    `dtype=np.float16` gives the compute-only entry. Where a GPU has little shared memory, a rung
    runs with a smaller tile, unless `params` ask for one that fits: see `Kernel.for_card`.
    """
    kernel = RungKernel(rung_named(name), dtype)
    return kernel.with_params(**params) if params else kernel


def as_kernel(kernel: Kernel | str) -> Kernel:
    """A `Kernel`, given one or the name of a rung."""
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, str):
        raise InputError(f"This takes a Kernel or a rung's name, not {type(kernel).__name__}.")
    if "__global__" in kernel or kernel.endswith(".cu"):
        raise InputError(
            "CUDA source needs its launch shape too: pass lk.Kernel(source, block, tile)."
        )
    return rung(kernel)
