"""Tensor maps, as a simulated kernel is given them: 128 bytes each, in a format of our own."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .errors import ArgumentError

PIECE = 16  # Bytes. TMA and wgmma move, and swizzle, whole pieces.
_FORMAT, _MARK = struct.Struct("<8s7q64x"), b"TMA box\0"


class Description(NamedTuple):
    """What a tensor map's bytes hold."""

    address: int
    rows: int
    cols: int
    box_rows: int
    box_cols: int
    swizzle: int
    item_size: int

    @property
    def box_bytes(self) -> int:
        return self.box_rows * self.box_cols * self.item_size


@dataclass(frozen=True, eq=False)
class TensorMap:
    """The argument for a `CUtensorMap` parameter. A list of them fills a struct of several.

    Args:
        matrix: A contiguous 2-D array.
        box: The rows and columns that one copy moves.
        swizzle: 128, 64 or 32 bytes, or 0 for none.
    """

    matrix: np.ndarray
    box: tuple[int, int]
    swizzle: int = 0

    def __post_init__(self) -> None:
        if self.matrix.ndim != 2 or len(self.box) != 2 or self.swizzle not in (0, 32, 64, 128):
            raise ArgumentError(
                "A tensor map takes a matrix, a box of two sizes, and a swizzle of 0, 32, 64 or "
                f"128; got the shape {self.matrix.shape}, {self.box} and {self.swizzle}."
            )

    def encode(self, address: int) -> bytes:
        shape, item_size = self.matrix.shape, self.matrix.itemsize
        return _FORMAT.pack(_MARK, address, *shape, *self.box, self.swizzle, item_size)


def decode_map(data: bytes) -> Description | None:
    if len(data) < _FORMAT.size or not data.startswith(_MARK):
        return None
    return Description(*_FORMAT.unpack_from(data)[1:])


def swizzled(addresses: np.ndarray, swizzle: np.ndarray | int) -> np.ndarray:
    """Where bytes go in shared memory: a piece's number is XORed with its 128-byte line's."""
    return addresses ^ addresses >> 3 & (swizzle - PIECE) * (swizzle > 0)
