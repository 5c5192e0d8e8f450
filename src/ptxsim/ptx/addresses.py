"""The address map. Arrays lie far apart, so that a stray address still names the array it left."""

from collections import Counter

import numpy as np

from ..errors import NotSimulated

# Each space's first address, and the distance between its arrays. Shared addresses fit in 32 bits.
_SPACES = {
    "shared": (0, 1 << 24),
    "global": (1 << 44, 1 << 40),
    "local": (1 << 56, 1 << 40),
    "const": (1 << 58, 1 << 40),
}
_MAX_SHARED_ARRAYS = 126
RANK_SHIFT = 19  # Above any offset into shared memory, four bits name a block of the cluster.
RANK_BITS = 15 << RANK_SHIFT
FIRST_ARGUMENT = 1 << 52  # Arguments come after the module's own global variables.


class AddressBook:
    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    def take(self, space: str) -> int:
        self._taken[space] += 1
        if self._taken["shared"] > _MAX_SHARED_ARRAYS:
            raise NotSimulated(f"The simulator holds at most {_MAX_SHARED_ARRAYS} shared arrays.")
        start, distance = _SPACES[space]
        return start + self._taken[space] * distance


def argument_address(position: int) -> int:
    return FIRST_ARGUMENT + position * _SPACES["global"][1]


def home(address: int) -> int:
    """Where the array nearest to `address` would start."""
    distance = _SPACES["shared" if 0 <= address < 1 << 32 else "global"][1]
    return (address + distance // 2) // distance * distance


def homes(addresses: np.ndarray) -> np.ndarray:
    distance = np.where(in_space(addresses, "shared"), _SPACES["shared"][1], _SPACES["global"][1])
    return (addresses + distance // 2) // distance * distance


def in_space(addresses: np.ndarray, space: str) -> np.ndarray:
    start = _SPACES[space][0]
    end = min((other for other, _ in _SPACES.values() if other > start), default=1 << 62)
    return (addresses >= start) & (addresses < (1 << 32 if space == "shared" else end))
