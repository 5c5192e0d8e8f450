"""`rung`: one of the course's kernels, by name."""

from typing import Any, Literal, overload

import numpy as np

from ..errors import InputError
from ..kernel import Kernel
from .auto import AUTO, Auto
from .base import Row, Rung
from .fp32 import WarpTiled
from .table import LADDER, RUNGS


def row_named(name: str) -> Row:
    if not isinstance(name, str) or name not in (*RUNGS, "auto"):
        others = ", ".join(each for each in RUNGS if each not in LADDER)
        raise InputError(
            f"There is no rung {name!r}. The rungs are {', '.join(LADDER)}; {others} and auto."
        )
    return RUNGS.get(name, AUTO)


@overload
def rung(name: Literal["auto"], *, dtype: Any = ...) -> Auto: ...
@overload
def rung(name: Literal["warp_tiled"], *, dtype: Any = ..., **params: int) -> WarpTiled: ...
@overload
def rung(name: str, *, dtype: Any = ..., **params: int) -> Rung: ...
def rung(name: str, *, dtype: Any = np.float32, **params: int) -> Rung:
    """The named rung as a `Kernel`, with `params` in place of its file's `#define` lines.

    `"auto"` picks a rung and a tile for each shape. For `wmma`, `mma` and `hopper`,
    `dtype=np.float16` gives the compute-only entry. Where a card has little shared memory, a rung
    runs with a leaner tile, unless `params` ask for one that fits: see `Kernel.for_card`.
    """
    row = row_named(name)
    kernel = row.kind(row, dtype)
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
