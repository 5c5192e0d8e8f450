"""Tensor maps, as a simulated kernel is given them: 128 bytes each, in a format of our own."""

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .errors import ArgumentError

PIECE = 16  # Bytes. TMA and wgmma move, and swizzle, whole pieces.
MAP_BYTES = 128
_MAX_RANK, _MAX_BOX_SIDE = 5, 256
_FORMAT, _MARK = struct.Struct("<8s16s3q10i40x"), b"TMA box\0"


class Description(NamedTuple):
    """What a tensor map's bytes hold. Dimensions are in NumPy's order."""

    type_name: str
    address: int
    swizzle: int
    item_size: int
    shape: tuple[int, ...]
    box: tuple[int, ...]

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.item_size

    def elements(self, corner: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Which elements of the box at `corner` are inside the array, and their addresses."""
        inside, numbers = np.array(True), np.array(0)
        for start, side, length in zip(corner, self.box, self.shape, strict=True):
            indices = start + np.arange(side)
            inside = inside[..., None] & (indices >= 0) & (indices < length)
            numbers = numbers[..., None] * length + indices
        return inside.ravel(), self.address + numbers[inside] * self.item_size


@dataclass(frozen=True, eq=False)
class TensorMap:
    """The argument for a `CUtensorMap` parameter. A list of them fills a struct of several.

    Args:
        matrix: A contiguous array of 1 to 5 dimensions.
        box: What one copy moves: a size for each dimension, in NumPy's order.
        swizzle: 128, 64 or 32 bytes, or 0 for none.
    """

    matrix: np.ndarray
    box: tuple[int, ...]
    swizzle: int = 0

    def __post_init__(self) -> None:
        rank = self.matrix.ndim
        if not 1 <= rank <= _MAX_RANK or len(self.box) != rank:
            raise ArgumentError(
                f"A tensor map takes an array of 1 to {_MAX_RANK} dimensions, and a box with a "
                f"size for each; got the shape {self.matrix.shape} and the box {self.box}."
            )
        if self.swizzle not in (0, 32, 64, 128):
            raise ArgumentError(f"A swizzle is 0, 32, 64 or 128 bytes, not {self.swizzle}.")
        if not all(1 <= side <= _MAX_BOX_SIDE for side in self.box):
            raise ArgumentError(f"A box's sizes are from 1 to {_MAX_BOX_SIDE}; got {self.box}.")
        row = self.box[-1] * self.matrix.itemsize
        if row % PIECE or self.swizzle not in (0, row):
            raise ArgumentError(
                f"A row of a box must be a multiple of {PIECE} bytes, and as wide as its swizzle "
                f"if it has one; got {row} bytes, and a swizzle of {self.swizzle}."
            )

    def encode(self, address: int) -> bytes:
        array, unused = self.matrix, (0,) * (_MAX_RANK - self.matrix.ndim)
        sizes = (*array.shape, *unused, *self.box, *unused)
        name = array.dtype.name.encode()
        return _FORMAT.pack(_MARK, name, address, self.swizzle, array.itemsize, *sizes)


@functools.lru_cache(maxsize=64)
def decode_map(data: bytes) -> Description | None:
    if len(data) != MAP_BYTES or not data.startswith(_MARK):
        return None
    _, name, address, swizzle, item_size, *sizes = _FORMAT.unpack(data)
    box = tuple(side for side in sizes[_MAX_RANK:] if side)
    shape = tuple(sizes[: len(box)])
    return Description(name.rstrip(b"\0").decode(), address, swizzle, item_size, shape, box)


def swizzled(addresses: np.ndarray, swizzle: np.ndarray | int) -> np.ndarray:
    """Where bytes go in shared memory: a piece's number is XORed with its 128-byte line's."""
    return addresses ^ addresses >> 3 & (swizzle - PIECE) * (swizzle > 0)
