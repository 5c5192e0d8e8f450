"""Tensor maps, as a simulated kernel is given them: 128 bytes each, in a format of our own."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..tensor_map import ELEMENT_BYTES, TensorMap

_FORMAT, _MARK = struct.Struct("<8s7q64x"), b"TMA box\0"


class Mapped(NamedTuple):
    """A kernel's argument that describes these matrices, one after another."""

    form: TensorMap
    matrices: Sequence[np.ndarray]


class Description(NamedTuple):
    address: int
    rows: int
    cols: int
    form: TensorMap


def encode_map(address: int, shape: tuple[int, ...], form: TensorMap) -> bytes:
    kind = list(ELEMENT_BYTES).index(form.dtype)
    return _FORMAT.pack(_MARK, address, *shape, form.rows, form.cols, form.swizzle, kind)


def decode_map(data: bytes) -> Description | None:
    if len(data) < _FORMAT.size or not data.startswith(_MARK):
        return None
    _, address, rows, cols, box_rows, box_cols, swizzle, kind = _FORMAT.unpack_from(data)
    form = TensorMap(box_rows, box_cols, swizzle, list(ELEMENT_BYTES)[kind])
    return Description(address, rows, cols, form)
