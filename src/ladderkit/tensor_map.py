"""`TensorMap`: how Hopper's copy engine, TMA, is to cut an array into boxes."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from .errors import InputError

SWIZZLES = (0, 32, 64, 128)
PIECE = 16  # Bytes. TMA and wgmma move, and swizzle, whole pieces.
MAX_BOX_SIDE = 256
MAX_RANK = 5
# Each element's type, and its CUtensorMapDataType. To TMA, a byte is a byte.
_ELEMENTS = {
    "fp16": (np.float16, "FLOAT16"),
    "bf16": (ml_dtypes.bfloat16, "BFLOAT16"),
    "fp32": (np.float32, "FLOAT32"),
    "fp64": (np.float64, "FLOAT64"),
    "e4m3": (ml_dtypes.float8_e4m3fn, "UINT8"),
    "e5m2": (ml_dtypes.float8_e5m2, "UINT8"),
    "int8": (np.int8, "UINT8"),
    "uint8": (np.uint8, "UINT8"),
    "int32": (np.int32, "INT32"),
}


@dataclass(frozen=True)
class TensorMap:
    """How a kernel's parameter describes an array of 1 to 5 dimensions to TMA.

    Args:
        rows: Of one box, as the array lies in memory. The box is 1 thick in any dimension before
            the last two, unless `rows` is a tuple of its sizes in all dimensions but the last.
        cols: Along the last dimension. With a swizzle, a row of the box has that many bytes.
        swizzle: 128, 64 or 32 bytes, or 0 for none.
        dtype: "fp16", "bf16", "fp32", "fp64", "e4m3", "e5m2", "int8", "uint8" or "int32".
    """

    rows: int | tuple[int, ...] = 64
    cols: int = 64
    swizzle: int = 128
    dtype: str = "fp16"
    ranks: tuple[int, ...] = field(default=(), repr=False, kw_only=True)  # Of the kernel's copies

    def __post_init__(self) -> None:
        if isinstance(self.rows, list):
            object.__setattr__(self, "rows", tuple(self.rows))
        if not isinstance(self.dtype, str) or self.dtype not in _ELEMENTS:
            raise InputError(
                f'A tensor map holds "fp16", "bf16" or "fp32", or else one of '
                f"{', '.join(list(_ELEMENTS)[3:])}; not {self.dtype!r}."
            )
        if type(self.swizzle) is not int or self.swizzle not in SWIZZLES:
            raise InputError(f"A swizzle is 128, 64 or 32 bytes, or 0; not {self.swizzle!r}.")
        for side in self._sides:
            if type(side) is not int or not 1 <= side <= MAX_BOX_SIDE:
                raise InputError(f"A box's side is an int from 1 to {MAX_BOX_SIDE}, not {side!r}.")
        row = self.cols * self.item_size
        if row % PIECE or self.swizzle not in (0, row):
            wanted = f"{self.swizzle}, for this swizzle" if self.swizzle else "a multiple of 16"
            raise InputError(f"A row of this box has {row} bytes, and must have {wanted}.")

    @property
    def _sides(self) -> tuple[int, ...]:
        return (*self.rows, self.cols) if isinstance(self.rows, tuple) else (self.rows, self.cols)

    @property
    def element(self) -> np.dtype:
        return np.dtype(_ELEMENTS[self.dtype][0])

    @property
    def in_driver(self) -> str:
        return _ELEMENTS[self.dtype][1]

    @property
    def item_size(self) -> int:
        return self.element.itemsize

    def seen_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """If the box, or every copy, has fewer dimensions than the array, its first are joined."""
        ranks = [len(self._sides)] if isinstance(self.rows, tuple) else self.ranks
        rank = max((rank for rank in ranks if rank <= len(shape)), default=len(shape))
        joined = len(shape) - rank + 1
        return (math.prod(shape[:joined]), *shape[joined:])

    def box(self, rank: int) -> tuple[int, ...]:
        """Its size in each dimension of an array that has so many."""
        return ((1,) * rank + self._sides)[-rank:]

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse an array that TMA cannot describe."""
        shape = self.seen_shape(shape)
        if not 1 <= len(shape) <= MAX_RANK:
            raise InputError(
                f"A tensor map needs an array of 1 to {MAX_RANK} dimensions, not the shape {shape}."
            )
        if any(side > 1 for side in self._sides[: -len(shape)]):
            raise InputError(
                f"A box of {self._sides} has more dimensions than an array of shape {shape}."
            )
        if len(shape) > 1 and shape[-1] * self.item_size % PIECE:
            raise InputError(
                f"A tensor map needs rows that are a multiple of {PIECE // self.item_size} "
                f"elements long, not an array of shape {shape}."
            )
