"""How far from the exact product an honest result may be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..elements import UNITS, Array
from ..errors import InputError
from ..runtime.arrays import copy_into, real_array

FP32_UNIT, FP16_UNIT = UNITS["fp32"], UNITS["fp16"]
SMALLEST_HALF, _SMALLEST_FLOAT = 2.0**-24, 2.0**-149
# Large arrays are taken in slabs of rows, to spare a small GPU's memory. And a GeForce GPU is so
# slow at float64 that one launch for a large product would pass a display's 2 s watchdog.
_SLAB_ELEMENTS, _SLAB_FMAS = 2**22, 2**33


def relative_bound(K: int, precision: str = "fp32") -> float:
    """The error allowed in one element, as a fraction of that element of `|A|·|B|`."""
    if precision not in list(UNITS):
        raise InputError(f"precision must be one of {', '.join(UNITS)}, not {precision!r}.")
    unit = UNITS[precision]
    summing = (16 + 4 * math.sqrt(K)) * min(unit, FP32_UNIT)
    return summing if unit <= FP32_UNIT else summing + (1 + unit) ** 2 - 1


def fp8_bound(K: int) -> float:
    """As `relative_bound`, for inputs that are FP8 already. Tensor Cores sum those in 14 bits."""
    return (16 + 4 * math.sqrt(K)) * 2.0**-14


def _slabs(rows: int, height: int) -> list[slice]:
    height = max(1, height)
    return [slice(top, top + height) for top in range(0, rows or 1, height)]


@dataclass(frozen=True)
class Error:
    """A result's distance from the float64 product."""

    frobenius: float  # ‖C − exact‖ / ‖exact‖
    worst: float  # The worst element's error as a fraction of its bound: 1 or less passes.

    @property
    def ok(self) -> bool:
        return self.worst <= 1  # False for NaN.


@dataclass(frozen=True)
class Expected:
    """One right array in float64. Each element may be off by `scale` · `size` + `floor`."""

    exact: Array
    size: Array
    scale: float = 1
    floor: float = 0

    @property
    def bound(self) -> Array:
        return self.scale * self.size + self.floor

    def _in_slabs(self, result: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each slab: its right values, the distances from them, and the bounds on those."""
        result = real_array("c", result)
        if result.shape != self.exact.shape or not _are_alike(result, self.exact):
            raise InputError(
                f"c must be a {type(self.exact).__module__} array of the product's shape, "
                f"{self.exact.shape}; got a {type(result).__module__} array of {result.shape}."
            )
        for rows in _slabs(len(result), _SLAB_ELEMENTS * len(result) // max(1, result.size)):
            found, exact = _widen(result[rows]), self.exact[rows]
            with np.errstate(invalid="ignore"):
                same = (found == exact) | (np.isnan(found) & np.isnan(exact))
                distance = np.where(same, 0, abs(found - exact))
            size = self.size[rows] if np.ndim(self.size) else self.size
            yield exact, distance, self.scale * size + self.floor

    def wrong(self, result: Array) -> Array:
        """Which elements are outside the bound. NaN is, unless NaN is the answer."""
        return np.concatenate([~(off <= bound) for _, off, bound in self._in_slabs(result)])

    def error(self, result: Array) -> Error:
        size, off, worst = 0.0, 0.0, [0.0]
        for exact, distance, bound in self._in_slabs(result):
            size += float((np.where(np.isfinite(exact), exact, 0) ** 2).sum())
            off += float((distance**2).sum())
            with np.errstate(all="ignore"):
                worst.append(float(np.where(distance == 0, 0, distance / bound).max()))
        return Error(math.sqrt(off) / (math.sqrt(size) or 1), float(np.max(worst)))


def _are_alike(first: Array, second: Array) -> bool:
    return isinstance(first, np.ndarray) == isinstance(second, np.ndarray)


def _widen(matrix: Array) -> Array:
    wide = np.empty_like(matrix, np.float64)  # For a CuPy array, NumPy hands this to CuPy.
    copy_into(wide, matrix)
    return wide


class Reference:
    """The float64 product of two finite NumPy or CuPy matrices, to judge results by."""

    def __init__(self, a: Array, b: Array) -> None:
        a, b = real_array("a", a), real_array("b", b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or not _are_alike(a, b):
            raise InputError(
                f"a must be (M, K) and b (K, N), both NumPy's or both CuPy's; got {a.shape} and "
                f"{b.shape}."
            )
        self.K, b = a.shape[1], _widen(b)
        self.exact, self.magnitude = (
            np.empty_like(b, shape=(len(a), b.shape[1]), order="C") for _ in "ab"
        )
        slabs = _slabs(
            len(a), min(_SLAB_FMAS // max(1, b.size), _SLAB_ELEMENTS // max(1, *b.shape))
        )
        for rows in slabs:
            self.exact[rows] = _widen(a[rows]) @ b
        np.abs(b, out=b)
        for rows in slabs:
            self.magnitude[rows] = abs(_widen(a[rows])) @ b

    def _expected(self, precision: str) -> Expected:
        underflow = self.K * _SMALLEST_FLOAT  # Each product may round to the nearest denormal.
        return Expected(self.exact, self.magnitude, relative_bound(self.K, precision), underflow)

    def bound(self, precision: str = "fp32") -> Array:
        """The error allowed in each element."""
        return self._expected(precision).bound

    def wrong(self, c: Array, precision: str = "fp32") -> Array:
        """Which elements of `c` are outside the bound. NaN always is."""
        return self._expected(precision).wrong(c)

    def error(self, c: Array, precision: str = "fp32") -> Error:
        return self._expected(precision).error(c)
