"""Numbers of 16 bits and fewer: their bits, their values, and the scales that they share."""

import ml_dtypes
import numpy as np

from ..drawing.canvas import (
    BLACK,
    FAINT,
    GREY,
    INK,
    LEFT,
    MUTED,
    ORANGE,
    PALE_RED,
    PINK,
    RED,
    SKY,
    SPAN,
    TEXT,
    Canvas,
    Picture,
    styled,
)

_CELL = SPAN / 16


def _bits(canvas: Canvas, title: str, bits: str, colours: list[str]) -> None:
    canvas.paragraph(title, INK, TEXT)
    for place, (bit, colour) in enumerate(zip(bits, colours, strict=True)):
        canvas.box(LEFT + place * _CELL, canvas.y + 1, _CELL - 1, 17, colour)
        canvas.text(LEFT + (place + 0.5) * _CELL, canvas.y + 9.5, bit, BLACK)
    canvas.y += 25


@styled()
def narrow_formats() -> Picture:
    """The bits of 2.7 in BF16, FP8, int8 and int4. The integers' scales suit an amax of 4."""
    canvas, titles = Canvas("2.7 in five formats"), []
    floats = {"BF16": ml_dtypes.bfloat16, "FP8 E4M3": ml_dtypes.float8_e4m3fn}
    for name, dtype in (floats | {"FP8 E5M2": ml_dtypes.float8_e5m2}).items():
        stored, form = np.array(2.7, dtype), ml_dtypes.finfo(dtype)
        titles.append(f"{name} stores {float(stored) / 2:.7g} × 2¹ = {float(stored):.7g}")
        bits = f"{stored.view(f'u{stored.itemsize}'):0{form.bits}b}"
        _bits(canvas, titles[-1], bits, [GREY] + [PINK] * form.nexp + [SKY] * form.nmant)
    for width in (8, 4):
        largest = 2 ** (width - 1) - 1
        code = round(2.7 / 4 * largest)
        titles.append(f"int{width} stores {code} × 4 / {largest} = {code * 4 / largest:.3f}")
        _bits(canvas, titles[-1], f"{code:0{width}b}", [GREY] + [SKY] * (width - 1))
    canvas.legend([("sign", GREY), ("exponent: range", PINK), ("digits: precision", SKY)])
    return canvas.picture("; ".join(titles), "The integers' scales suit an amax of 4.")


@styled()
def number_lines() -> Picture:
    """Every value from 0 to the amax that int4, int8 and E4M3 can hold."""
    e4m3 = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(float)
    canvas = Canvas("The values that each format holds")
    for name, values in (("int4", np.arange(8)), ("int8", np.arange(128)), ("FP8 E4M3", e4m3)):
        small = (values < values.max() / 10).sum()
        canvas.paragraph(f"{name}: {len(values)} values, {small} below a tenth of the amax", INK)
        places = LEFT + 2 + (SPAN - 4) * values / values.max()
        canvas.lines([[(x, canvas.y + 2), (x, canvas.y + 20)] for x in places], INK)
        canvas.y += 30
    canvas.text(LEFT, canvas.y, "0", MUTED, ha="left")
    canvas.text(LEFT + SPAN, canvas.y, "amax", MUTED, ha="right")
    canvas.y += 8
    return canvas.picture("Integers are evenly spaced, and FP8's values crowd towards zero")


@styled()
def scale_groups() -> Picture:
    """What one outlier spoils, with a scale for the tensor, for each row and for each block."""
    canvas, cell = Canvas("An outlier coarsens all that shares its scale"), 10
    top = canvas.y + 16
    for i, (name, rows, cols) in enumerate((("tensor", 8, 12), ("row", 1, 12), ("block", 1, 4))):
        x = LEFT + 140 * i
        canvas.text(x + 6 * cell, top - 11, f"a scale per {name}")
        canvas.box(x, top, 12 * cell, 8 * cell, FAINT)
        corner = x + 6 // cols * cols * cell, top + 3 // rows * rows * cell
        canvas.box(*corner, cols * cell, rows * cell, PALE_RED)
        canvas.box(x + 6 * cell, top + 3 * cell, cell, cell, RED)
        canvas.grid(x, top, 12 * cell, 8 * cell, cols * cell, rows * cell, GREY)
        canvas.box(x, top, 12 * cell, 8 * cell, ec=GREY)
    canvas.y = top + 8 * cell + 10
    canvas.legend([("the outlier", RED), ("values that share its scale", PALE_RED)])
    return canvas.picture("It reaches the whole matrix, one row, or a part of one row")


@styled()
def code_to_half() -> Picture:
    """How a 4-bit code becomes an FP16 value without a conversion."""
    canvas = Canvas("A code becomes an FP16 value by one OR")
    half = [GREY] + [PINK] * 5 + [SKY] * 10
    _bits(canvas, "The code 13, after a shift and a mask", f"{13:016b}", [GREY] * 12 + [ORANGE] * 4)
    _bits(canvas, "0x6400, which in FP16 is 1,024", f"{0x6400:016b}", half)
    _bits(canvas, "Their OR, which is 1,037", f"{0x640D:016b}", half[:12] + [ORANGE] * 4)
    canvas.legend([("exponent", PINK), ("mantissa", SKY), ("the code", ORANGE)])
    return canvas.picture(
        "The code 13 in the last bits of 1,024 gives 1,037", "Subtracting 1,032 leaves 13 − 8 = 5."
    )
