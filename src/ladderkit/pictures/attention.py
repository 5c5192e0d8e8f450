"""Attention: the tiles of its score matrix, and the way from one product to the next."""

from ..drawing.canvas import (
    FAINT,
    GREEN,
    GREY,
    INK,
    LEFT,
    MUTED,
    ORANGE,
    Canvas,
    Picture,
    styled,
)
from ..errors import InputError

_MOST_TILES = 64  # Along a side


@styled()
def causal_tiles(tokens: int = 512, BM: int = 128, BN: int = 128) -> Picture:
    """Which tiles of a causal score matrix are computed whole, masked, or skipped."""
    sizes = (tokens, BM, BN)
    if not all(type(n) is int and n > 0 for n in sizes) or tokens % BM or tokens % BN:
        raise InputError(f"tokens must be a multiple of BM and of BN, all above 0; got {sizes}.")
    if tokens > _MOST_TILES * min(BM, BN):
        raise InputError(f"causal_tiles draws at most {_MOST_TILES} tiles along a side.")
    canvas, side = Canvas("The tiles of a causal score matrix"), 200
    x, y, unit = LEFT + 100, canvas.y + 16, side / tokens
    canvas.text(x + side / 2, y - 11, "keys →", MUTED)
    canvas.text(x - 8, y + side / 2, "queries ↓", MUTED, ha="right")
    canvas.box(x, y, side, side, FAINT)
    whole = masked = 0
    for top in range(0, tokens, BM):
        seen, needed = (top + 1) // BN, -(-(top + BM) // BN)
        whole, masked = whole + seen, masked + needed - seen
        canvas.box(x, y + top * unit, needed * BN * unit, BM * unit, ORANGE)
        canvas.box(x, y + top * unit, seen * BN * unit, BM * unit, GREEN)
    canvas.grid(x, y, side, side, BN * unit, BM * unit, GREY)
    canvas.lines([[(x, y), (x + side, y + side)]], INK, lw=1.2)
    canvas.y = y + side + 10
    every = tokens**2 // (BM * BN)
    kinds = {"whole": (whole, GREEN), "masked": (masked, ORANGE)}
    kinds["skipped"] = (every - whole - masked, FAINT)
    canvas.legend([(f"{n:,} {name}", colour) for name, (n, colour) in kinds.items()])
    return canvas.picture(
        ", ".join(f"{n:,} {name}" for name, (n, _) in kinds.items()),
        f"{tokens:,} tokens, in tiles of {BM} × {BN}. A query sees the keys left of the line. "
        f"{(whole + masked) / every:.0%} of the tiles are computed.",
    )


@styled()
def accumulator_to_operand() -> Picture:
    """Lane 5's elements in two of mma's accumulators, and in the A operand of the next."""
    canvas, cell = Canvas("Two accumulators make one operand"), 11
    y = canvas.y + 18
    for x, gap, title in ((LEFT, 8, "two 16 × 8 results"), (LEFT + 224, 0, "one 16 × 16 A")):
        canvas.text(x + 8 * cell + gap / 2, y - 12, title)
        for j in range(2):
            left = x + j * (8 * cell + gap)
            canvas.box(left, y, 8 * cell, 16 * cell, FAINT)
            canvas.grid(left, y, 8 * cell, 16 * cell, cell, cell)
            for r in range(2):
                top, label = y + (1 + 8 * r) * cell, f"a[{2 * j + r}]"
                canvas.box(left + 2 * cell, top, 2 * cell, cell, GREEN)
                canvas.box(left + 2, top + 1.5 * cell, 8 * cell - 4, 16, FAINT, zorder=2)
                label = f"s[{j}][{2 * r}], [{2 * r + 1}]" if gap else label
                canvas.text(left + 4 * cell, top + 1.5 * cell + 8, label)
    canvas.arrow((LEFT + 191, y + 8 * cell), (LEFT + 217, y + 8 * cell))
    canvas.y = y + 16 * cell + 8
    return canvas.picture(
        "In both, lane 5 holds columns 2, 3, 10 and 11 of rows 1 and 9",
        "Green: lane 5's elements. Each pair of floats is rounded to FP16, and fills one register.",
    )
