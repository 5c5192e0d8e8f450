"""What one warp's memory access costs: sectors in global memory, wavefronts in shared memory.

The array functions take one row of 32 addresses for each warp, with IDLE for a lane that sits out.
"""

from collections.abc import Sequence

import numpy as np

from ..errors import ArgumentError
from ..state.threads import WARP

BANKS = 32
SECTOR_BYTES = 32
IDLE = -1

_LANES = np.arange(WARP)


def _first_of_each(rows: np.ndarray) -> np.ndarray:
    """In sorted rows, marks the first of each distinct value other than IDLE."""
    first = rows != IDLE
    first[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    return first


def count_sectors(addresses: np.ndarray) -> np.ndarray:
    """The distinct sectors that each warp touches. An aligned access lies within one."""
    return _first_of_each(np.sort(addresses // SECTOR_BYTES, axis=1)).sum(axis=1)


def count_scattered(addresses: np.ndarray, width: int, sectors: np.ndarray) -> np.ndarray:
    """Each warp's `sectors` beyond those that its bytes would fill, and the 4 of 32 floats."""
    filled = -(-_first_of_each(np.sort(addresses, axis=1)).sum(axis=1) * width // SECTOR_BYTES)
    return np.maximum(sectors - np.maximum(filled, 4), 0)


def _paired(offsets: np.ndarray, distance: int) -> np.ndarray:
    """The warps in which every lane has the address of its partner, lane ^ distance."""
    partner = offsets[:, _LANES ^ distance]
    return ((offsets == partner) | (offsets == IDLE) | (partner == IDLE)).all(axis=1)


def _in_phases(offsets: np.ndarray, width: int, lanes: int) -> np.ndarray:
    """Wavefronts and their minimum for each warp, when `lanes` lanes are served at a time."""
    # A wide access covers neighbouring banks, which all conflict alike: count them as one.
    width = max(width, 4)
    banks = BANKS * 4 // width
    words = np.sort(offsets.reshape(-1, lanes) // width, axis=1)
    slots = np.arange(len(words))[:, None] * banks + words % banks
    per_bank = np.bincount(slots[_first_of_each(words)], minlength=len(words) * banks)
    cost = per_bank.reshape(len(offsets), WARP // lanes, banks).max(axis=2)
    return np.stack([cost.sum(axis=1), (cost > 0).sum(axis=1)])


def _phase_rule(offsets: np.ndarray, width: int, is_load: bool) -> tuple[int, np.ndarray]:
    """The lanes in a phase, and the warps whose phases have twice as many."""
    lanes = min(WARP, 128 // width)
    if is_load and width > 4:
        return lanes, _paired(offsets, 1) | _paired(offsets, 2)
    return lanes, np.zeros(len(offsets), bool)


def count_wavefronts(offsets: np.ndarray, width: int, is_load: bool) -> np.ndarray:
    """Two rows: each warp's wavefronts, and what the same access would take with no conflict.

    A warp is served in phases of 128 bytes' worth of lanes, and a phase costs the most distinct
    words in any one bank. A wide load whose lanes share addresses in pairs has longer phases.
    """
    lanes, paired = _phase_rule(offsets, width, is_load)
    counts = _in_phases(offsets, width, lanes)
    if paired.any():
        counts[:, paired] = _in_phases(offsets[paired], width, 2 * lanes)
    return counts


def _one_warp(addresses: Sequence[int | None], width: int) -> np.ndarray:
    if width not in (1, 2, 4, 8, 16):
        raise ArgumentError(f"An access is 1, 2, 4, 8 or 16 bytes wide, not {width!r}.")
    if not hasattr(addresses, "__len__"):
        raise ArgumentError(f"Give a list with an address for each lane, not {addresses!r}.")
    if len(addresses) > WARP:
        raise ArgumentError(f"A warp has {WARP} lanes, but there are {len(addresses)} addresses.")
    row = np.full((1, WARP), IDLE)
    for lane, address in enumerate(addresses):
        if address is not None:
            if address < 0 or address % width:
                raise ArgumentError(
                    f"Lane {lane} has address {address}; it must be 0 or more, and a multiple of "
                    f"the width, {width}."
                )
            row[0, lane] = address
    return row


def sectors(addresses: Sequence[int | None], width: int = 4) -> int:
    """The 32-byte sectors that one warp's global access touches. None is an idle lane."""
    return int(count_sectors(_one_warp(addresses, width))[0])


def wavefronts(byte_offsets: Sequence[int | None], width: int = 4, op: str = "ld") -> int:
    """The wavefronts of one warp's shared load ("ld") or store ("st"). None is an idle lane."""
    if op not in ("ld", "st"):
        raise ArgumentError(f'op must be "ld" or "st", not {op!r}.')
    return int(count_wavefronts(_one_warp(byte_offsets, width), width, op == "ld")[0, 0])


def phase_lanes(byte_offsets: Sequence[int | None], width: int, op: str) -> int:
    """How many lanes of that access are served at a time."""
    lanes, paired = _phase_rule(_one_warp(byte_offsets, width), width, op == "ld")
    return 2 * lanes if paired[0] else lanes
