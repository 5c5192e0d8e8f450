"""Integer and bit instructions.

Each entry of TABLE takes an instruction's modifiers, and gives a NumPy function with the PTX types
of its arguments.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ptx.operands import TYPES, UNSIGNED, Modifiers, on_each_half

Operation = tuple[Callable[..., Any], list[str]]
Array = np.ndarray


def _plain(
    function: Callable[..., object], arguments: int, *more: str
) -> Callable[[Modifiers], Operation]:
    return lambda mods: (function, [mods.type] * arguments + list(more))


def _bits(a: Array) -> int:
    return 8 * a.itemsize


def _unsigned(a: Array) -> Array:
    return a.view(UNSIGNED[a.itemsize])


def _wide(a: Array, b: Array) -> Array:
    return np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")


def _high(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide(a, b) >> _bits(a)).astype(a.dtype)
    x, y, low = _unsigned(a), _unsigned(b), 2**32 - 1
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


_PRODUCTS: dict[str, Callable[..., Array]] = {"lo": np.multiply, "hi": _high, "wide": _wide}


def _add(function: np.ufunc) -> Callable[[Modifiers], Operation]:
    def saturated(a: Array, b: Array) -> Array:
        return function(a, b, dtype=np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)

    def decode(mods: Modifiers) -> Operation:
        return on_each_half(saturated if mods.take("sat") else function, mods.type), [mods.type] * 2

    return decode


def _extreme(function: np.ufunc) -> Callable[[Modifiers], Operation]:
    def with_relu(a: Array, b: Array) -> Array:
        return np.maximum(function(a, b), 0)

    def decode(mods: Modifiers) -> Operation:
        chosen = with_relu if mods.take("relu") else function
        return on_each_half(chosen, mods.type), [mods.type] * 2

    return decode


def _mad(mods: Modifiers) -> Operation:
    half, kind = mods.need(*_PRODUCTS), mods.type
    product = _PRODUCTS[half]
    addend = f"{kind[0]}{2 * int(kind[1:])}" if half == "wide" else kind
    return lambda a, b, c: product(a, b) + c, [kind, kind, addend]


def _mul24(mods: Modifiers) -> Operation:
    shift = 16 if mods.need("lo", "hi") == "hi" else 0
    return lambda a, b: (_wide(a << 8 >> 8, b << 8 >> 8) >> shift).astype(a.dtype), [mods.type] * 2


def _mad24(mods: Modifiers) -> Operation:
    product, _ = _mul24(mods)
    return lambda a, b, c: product(a, b) + c, [mods.type] * 3


def _with_carry(opcode: str) -> Callable[[Modifiers], Operation]:
    def decode(mods: Modifiers) -> Operation:
        gives_carry = mods.take("cc")
        product = _PRODUCTS[mods.need("lo", "hi")] if opcode == "mad" else None

        def run(*operands: Array) -> object:
            a = _unsigned(product(*operands[:2]) if product else operands[0])
            b, carry = _unsigned(operands[-2]), operands[-1]
            if opcode == "sub":
                result, out = a - b - carry, (a < b) | ((a == b) & carry)
            else:
                result = a + b + carry
                out = (result < a) | ((result == a) & carry)
            return (result, out) if gives_carry else result

        return run, [mods.type] * (3 if product else 2) + ["pred"]

    return decode


def _divide(a: Array, b: Array) -> Array:
    """C's division, which rounds towards zero. A GPU gives all ones for a zero divisor."""
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _shift_left(a: Array, by: Array) -> Array:
    return a << np.minimum(by, _bits(a)).astype(a.dtype)


def _shift_right(a: Array, by: Array) -> Array:
    return a >> np.minimum(by, _bits(a)).astype(a.dtype)


def _funnel_shift(mods: Modifiers) -> Operation:
    left, clamp = mods.need("l", "r") == "l", mods.need("clamp", "wrap") == "clamp"

    def run(low: Array, high: Array, by: Array) -> Array:
        both, by = high.astype(np.uint64) << 32 | low, np.minimum(by, 32) if clamp else by & 31
        return (both << by >> 32 if left else both >> by).astype(np.uint32)

    return run, ["b32"] * 3


def _bit_length(a: Array) -> Array:
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(a).astype(np.uint32)


def _find_bit(mods: Modifiers) -> Operation:
    as_shift = mods.take("shiftamt")

    def run(a: Array) -> Array:
        length = _bit_length(_unsigned(np.where(a < 0, ~a, a)))
        return np.where(length == 0, length - 1, _bits(a) - length) if as_shift else length - 1

    return run, [mods.type]


def _reverse_bits(a: Array) -> Array:
    bits = np.unpackbits(np.ascontiguousarray(a.byteswap()).view(np.uint8))
    return np.packbits(bits, bitorder="little").view(a.dtype)


def _low_bits(like: Array, count: Array) -> Array:
    return ~_shift_left(~np.zeros(1, like.dtype), count)


def _extract_field(a: Array, start: Array, length: Array) -> Array:
    start, length = start & 255, length & 255
    mask = _low_bits(a, length)
    field = _shift_right(a, start) & mask
    if a.dtype.kind == "u":
        return field
    return np.where(
        (_shift_right(a, start + length - 1) & 1 == 1) & (length > 0), field | ~mask, field
    )


def _insert_field(field: Array, into: Array, start: Array, length: Array) -> Array:
    mask = _shift_left(_low_bits(into, length & 255), start & 255)
    return into & ~mask | _shift_left(field, start & 255) & mask


def _permute(a: Array, b: Array, selector: Array) -> Array:
    both, result = b.astype(np.uint64) << 32 | a, np.zeros(1, np.uint32)
    for position in range(4):
        choice = selector >> 4 * position
        byte = (both >> 8 * (choice & 7)).astype(np.uint32) & 255
        result = result | np.where(choice & 8, (byte >> 7) * 255, byte) << 8 * position
    return result


def _truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        if table[0] >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
    return result


def _dot_bytes(mods: Modifiers) -> Operation:
    if len(mods.types) != 2:
        raise mods.unknown()

    def run(a: Array, b: Array, total: Array) -> Array:
        for shift in (24, 16, 8, 0):
            total = total + _unsigned(a << shift >> 24) * _unsigned(b << shift >> 24)
        return total

    return run, [*mods.types, "u32"]


def _dot_pairs(mods: Modifiers) -> Operation:
    skipped = 16 if mods.need("lo", "hi") == "hi" else 0

    def run(a: Array, b: Array, total: Array) -> Array:
        for half, byte in ((16, 24 - skipped), (0, 16 - skipped)):
            total = total + _unsigned(a << half >> 16) * _unsigned(b << byte >> 24)
        return total

    return run, [*mods.types, "u32"]


def _distances(bits: int) -> Callable[[Modifiers], Operation]:
    """|a - b| for each byte or half of a word: packed, or all added to a third operand."""

    def decode(mods: Modifiers) -> Operation:
        if set(mods.types) != {"u32"}:
            raise mods.unknown()
        adds, mask = mods.take("add"), 2**bits - 1

        def run(a: Array, b: Array, c: Array) -> Array:
            total = c if adds else np.zeros_like(c)
            for shift in range(0, 32, bits):
                x, y = a >> shift & mask, b >> shift & mask
                total = total + (np.maximum(x, y) - np.minimum(x, y) << (0 if adds else shift))
            return total

        return run, ["u32"] * 3

    return decode


def _bit_mask(mods: Modifiers) -> Operation:
    kept = 31 if mods.need("clamp", "wrap") == "wrap" else 2**32 - 1
    return lambda start, n: _shift_left(_low_bits(start, n & kept), start & kept), ["b32"] * 2


def _extend(mods: Modifiers) -> Operation:
    """szext: the lowest n bits, with their sign if the type has one."""
    wraps, start = mods.need("clamp", "wrap") == "wrap", np.zeros(1, np.uint32)

    def run(a: Array, n: Array) -> Array:
        return _extract_field(a, start, n & 31 if wraps else np.minimum(n, 32))

    return run, [mods.type, "u32"]


def _nth_set_bit(mask: Array, base: Array, offset: Array) -> Array:
    """The position of the `offset`-th set bit of `mask`, counting up or down from `base`."""
    found, seen = np.full(1, 2**32 - 1, np.uint32), np.zeros(1, np.int32)
    for distance in range(32):
        position = np.where(offset < 0, base - distance, base + distance)
        is_set = (_shift_right(mask, position) & 1 == 1) & ((offset != 0) | (distance == 0))
        seen = seen + is_set
        found = np.where(is_set & (seen == np.maximum(abs(offset), 1)), position, found)
    return found


def _pack(mods: Modifiers) -> Operation:
    """cvt.pack: two ints, clamped, go into the low bits. A third operand fills the rest."""
    mods.need("sat")
    kind = mods.take("u4", "s4", "u2", "s2") or mods.types[0]
    bits = int(kind[1:])
    low = -(2 ** (bits - 1)) if kind[0] == "s" else 0

    def run(*operands: Array) -> Array:
        a, b = (_unsigned(x.clip(low, low + 2**bits - 1)) & 2**bits - 1 for x in operands[:2])
        return a << bits | b if bits == 16 else operands[2] << 2 * bits | a << bits | b

    return run, ["s32", "s32"] if bits == 16 else ["s32", "s32", "b32"]


def convert(mods: Modifiers) -> Operation:
    """Between two integer types."""
    if mods.take("pack"):
        return _pack(mods)
    if len(mods.types) != 2:
        raise mods.unknown()
    target, source = TYPES[mods.types[0]], TYPES[mods.types[1]]
    if not mods.take("sat"):
        return lambda a: a.astype(target), mods.types[1:]
    low = max(np.iinfo(target).min, np.iinfo(source).min)
    high = min(np.iinfo(target).max, np.iinfo(source).max)
    return lambda a: a.clip(low, high).astype(target), mods.types[1:]


TABLE: dict[str, Callable[[Modifiers], Operation]] = {
    "add": _add(np.add),
    "sub": _add(np.subtract),
    "mul": lambda mods: (_PRODUCTS[mods.need(*_PRODUCTS)], [mods.type] * 2),
    "mad": _mad,
    "mul24": _mul24,
    "mad24": _mad24,
    "addc": _with_carry("add"),
    "subc": _with_carry("sub"),
    "madc": _with_carry("mad"),
    "div": _plain(_divide, 2),
    "rem": _plain(np.fmod, 2),
    "abs": _plain(np.abs, 1),
    "neg": _plain(np.negative, 1),
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "sad": _plain(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, 3),
    "vabsdiff2": _distances(16),
    "vabsdiff4": _distances(8),
    "dp2a": _dot_pairs,
    "dp4a": _dot_bytes,
    "and": _plain(np.bitwise_and, 2),
    "or": _plain(np.bitwise_or, 2),
    "xor": _plain(np.bitwise_xor, 2),
    "not": _plain(np.invert, 1),
    "cnot": _plain(lambda a: (a == 0).astype(a.dtype), 1),
    "lop3": _plain(_truth_table, 4),
    "shl": _plain(_shift_left, 1, "u32"),
    "shr": _plain(_shift_right, 1, "u32"),
    "shf": _funnel_shift,
    "popc": _plain(lambda a: np.bitwise_count(a).astype(np.uint32), 1),
    "clz": _plain(lambda a: _bits(a) - _bit_length(a), 1),
    "bfind": _find_bit,
    "fns": _plain(_nth_set_bit, 2, "s32"),
    "brev": _plain(_reverse_bits, 1),
    "bfe": _plain(_extract_field, 1, "u32", "u32"),
    "bfi": _plain(_insert_field, 2, "u32", "u32"),
    "bmsk": _bit_mask,
    "szext": _extend,
    "prmt": _plain(_permute, 3),
    "cvt": convert,
}
