"""Round once, as the hardware does.

Each operation is done in float64, and gives the nearest float64 together with what that left out.
The sign of the remainder is enough to round the exact result to any type in any direction.
"""

from collections.abc import Callable

import numpy as np

from ..ptx.operands import FP8, TYPES, UNSIGNED

Array = np.ndarray
Exact = tuple[Array, Array]

# Bits after the binary point, the exponent of the smallest normal number, and the largest number.
_FORMATS = {
    "e4m3": (3, -6, 448.0),
    "e5m2": (2, -14, 57344.0),
    "f16": (10, -14, 65504.0),
    "bf16": (7, -126, (2 - 2.0**-7) * 2.0**127),
    "tf32": (10, -126, (2 - 2.0**-10) * 2.0**127),
    "f32": (23, -126, (2 - 2.0**-23) * 2.0**127),
}
TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
}
NOTHING = np.zeros(1)
_BELOW_FLOAT, _HALFWAY = np.array(2**29 - 1), np.array(2**28)  # The bits that float32 lacks.


def _fp8_values(kind: str) -> Array:
    """What each of the 256 codes means. Those past the largest are NaN, or E5M2's infinity."""
    digits, lowest, largest = _FORMATS[kind]
    exponent, fraction = np.divmod(np.arange(128), 2**digits)
    whole = fraction + 2**digits * (exponent > 0)
    values = whole * 2.0 ** (np.maximum(exponent, 1) - 1 + lowest - digits)
    values = np.where(values <= largest, values, np.where(fraction, np.nan, np.inf))
    return np.concatenate([values, -values])


_FP8_VALUES = {kind: _fp8_values(kind) for kind in FP8}
_FP8_NAN = 0x7F


def to_double(value: Array, kind: str) -> Array:
    if kind in FP8:
        return _FP8_VALUES[kind][value.view(np.uint8)]
    if kind == "bf16":
        value = value.astype(np.uint32) << 16
    return (value.view(np.float32) if kind in ("bf16", "tf32") else value).astype(np.float64)


def flush(value: Array, kind: str) -> Array:
    """Denormals of `kind` become zeros."""
    smallest = 2.0 ** (-1022 if kind == "f64" else _FORMATS[kind][1])
    return np.where(abs(value) < smallest, value * 0, value)


def keep_finite(value: Array, kind: str) -> Array:
    """All that is beyond the largest number of `kind`, infinity too, becomes that number."""
    largest = _FORMATS[kind][2]
    return value.clip(-largest, largest)


def round_to(kind: str, mode: str, value: Array, rest: Array = NOTHING) -> Array:
    """`value + rest` as the PTX type `kind`."""
    inexact = (rest != 0) & np.isfinite(rest)
    neighbour = np.nextafter(value, np.copysign(np.inf, rest))
    if kind == "f64":
        outward = {"rn": False, "rz": (rest < 0) != (value < 0), "rm": rest < 0, "rp": rest > 0}[
            mode
        ]
        return np.where(inexact & outward, neighbour, value)

    # An odd last bit stands for all that was left out, so that a second rounding cannot go wrong.
    value = np.where(inexact & (value.view(np.int64) & 1 == 0), neighbour, value)
    digits, lowest, largest = _FORMATS[kind]
    step = np.maximum(np.frexp(value)[1] - 1, lowest) - digits
    rounded = np.ldexp(TO_WHOLE[mode](np.ldexp(value, -step)), step)
    top = largest if mode in ("rz", "rm") else np.inf
    bottom = -largest if mode in ("rz", "rp") else -np.inf
    rounded = np.where(np.isinf(value), value, rounded.clip(bottom, top))
    if kind in FP8:
        codes = np.searchsorted(_FP8_VALUES[kind][:_FP8_NAN], abs(rounded))
        return np.where(np.isnan(value), _FP8_NAN, codes | np.signbit(value) << 7).astype(np.uint8)
    if kind in ("bf16", "tf32"):
        bits = rounded.astype(np.float32).view(UNSIGNED[4])
        return (bits >> 16).astype(np.uint16) if kind == "bf16" else bits
    return rounded.astype(TYPES[kind])


def add(a: Array, b: Array) -> Exact:
    """Knuth's two-sum."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def multiply(a: Array, b: Array) -> Exact:
    """Dekker's product, on fractions so that splitting them cannot overflow."""
    (x, x_exponent), (y, y_exponent) = np.frexp(a), np.frexp(b)
    x_high, y_high = (np.rint(value * 2.0**26) / 2.0**26 for value in (x, y))
    x_low, y_low = x - x_high, y - y_high
    rest = (x_high * y_high - x * y) + x_high * y_low + x_low * y_high + x_low * y_low
    return a * b, np.ldexp(rest, x_exponent + y_exponent)


def multiply_add(a: Array, b: Array, c: Array) -> Exact:
    product, low = multiply(a, b)
    total, lost = add(product, c)
    small, smaller = add(lost, low)
    even = (smaller != 0) & (small.view(np.int64) & 1 == 0)
    small = np.where(even, np.nextafter(small, np.copysign(np.inf, smaller)), small)
    result, rest = add(total, small)
    return np.where(np.isfinite(small) & (small != 0), result, total), rest


def divide(a: Array, b: Array) -> Exact:
    quotient = a / b
    return quotient, multiply_add(-quotient, b, a)[0] * np.sign(b)


def square_root(a: Array) -> Exact:
    root = np.sqrt(a)
    return root, multiply_add(-root, root, a)[0]


def from_integer(a: Array) -> Exact:
    if a.itemsize < 8:
        return a.astype(np.float64), NOTHING
    return add((a >> 32).astype(np.float64) * 2.0**32, (a & 2**32 - 1).astype(np.float64))


def fma32(a: Array, b: Array, c: Array) -> Array:
    """The common case, quickly: only a sum halfway between two floats needs more care."""
    total = a.astype(np.float64) * b + c
    if np.count_nonzero(total.view(np.int64) & _BELOW_FLOAT == _HALFWAY):
        return round_to(
            "f32", "rn", *add(np.multiply(a, b, dtype=np.float64), c.astype(np.float64))
        )
    return total.astype(np.float32)
