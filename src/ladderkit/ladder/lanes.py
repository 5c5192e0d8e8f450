"""Which thread computes which element of a block's tile, as each FP32 rung's source has it.

Each function takes arrays of rows and columns, and the rung's parameters.
"""

from collections.abc import Mapping

import numpy as np

Params = Mapping[str, int]


def one_each(row: np.ndarray, col: np.ndarray, params: Params) -> np.ndarray:
    return row * col.shape[1] + col


def solid_tiles(row: np.ndarray, col: np.ndarray, params: Params) -> np.ndarray:
    BN, TM, TN = (params[name] for name in ("BN", "TM", "TN"))
    return row // TM * (BN // TN) + col // TN


def strips_of_four(row: np.ndarray, col: np.ndarray, params: Params) -> np.ndarray:
    BN, TM, TN = (params[name] for name in ("BN", "TM", "TN"))
    return row // TM * (BN // TN) + col // 4 % (BN // TN)


def warp_tiles(row: np.ndarray, col: np.ndarray, params: Params) -> np.ndarray:
    BN, TM, TN = (params[name] for name in ("BN", "TM", "TN"))
    warp = row // (4 * TM) * (BN // (8 * TN)) + col // (8 * TN)
    y, x = row // 4 % 4, col // 4 % 8
    return 32 * warp + y // 2 * 16 + x // 2 * 4 + y % 2 * 2 + x % 2
