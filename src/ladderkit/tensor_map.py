"""`TensorMap`: how Hopper's copy engine, TMA, is to cut a matrix into boxes."""

from dataclasses import dataclass

from .elements import FORMATS
from .errors import InputError

SWIZZLES = (0, 32, 64, 128)
PIECE = 16  # Bytes. TMA and wgmma move, and swizzle, whole pieces.
MAX_BOX_SIDE = 256


@dataclass(frozen=True)
class TensorMap:
    """How a kernel's parameter describes a matrix to TMA.

    Args:
        rows: Of one box, as the matrix lies in memory.
        cols: The same. With a swizzle, a row of the box has exactly that many bytes.
        swizzle: 128, 64 or 32 bytes, or 0 for none.
        dtype: "fp16", "bf16" or "fp32".
    """

    rows: int = 64
    cols: int = 64
    swizzle: int = 128
    dtype: str = "fp16"

    def __post_init__(self) -> None:
        if self.dtype not in [name for name, form in FORMATS.items() if form.in_tma]:
            raise InputError(f'A tensor map holds "fp16", "bf16" or "fp32", not {self.dtype!r}.')
        if type(self.swizzle) is not int or self.swizzle not in SWIZZLES:
            raise InputError(f"A swizzle is 128, 64 or 32 bytes, or 0; not {self.swizzle!r}.")
        for side in (self.rows, self.cols):
            if type(side) is not int or not 1 <= side <= MAX_BOX_SIDE:
                raise InputError(f"A box's side is an int from 1 to {MAX_BOX_SIDE}, not {side!r}.")
        row = self.cols * self.item_size
        if row % PIECE or self.swizzle not in (0, row):
            wanted = f"{self.swizzle}, for this swizzle" if self.swizzle else "a multiple of 16"
            raise InputError(f"A row of this box has {row} bytes, and must have {wanted}.")

    @property
    def item_size(self) -> int:
        return FORMATS[self.dtype].dtype.itemsize

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse an array that TMA cannot describe."""
        if len(shape) != 2 or shape[1] * self.item_size % PIECE:
            raise InputError(
                f"A tensor map needs a matrix whose rows are a multiple of "
                f"{PIECE // self.item_size} elements long, not an array of shape {shape}."
            )
