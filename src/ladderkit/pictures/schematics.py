"""Ideas that need no measurement: products, fragments, pipelines, and a float in two halves."""

import math
from collections.abc import Sequence

import numpy as np

from ptxsim import fragment_layout

from ..drawing.canvas import (
    BLACK,
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    LEFT,
    MUTED,
    ORANGE,
    PALE_GREEN,
    PALE_RED,
    PAPER,
    RIGHT,
    SPAN,
    TEXT,
    WHITE,
    Canvas,
    Picture,
    count,
    styled,
)
from ..errors import InputError
from ..kernel import Kernel
from ..ladder.names import as_kernel

_STEPS = 6


def _product(canvas: Canvas, rows: int, cols: int, formula: str) -> None:
    """A column of a, a row of b, and the grid of their products, with one of them picked out."""
    if not (1 <= rows <= 32 and 1 <= cols <= 32):
        raise InputError(f"A patch is drawn with 1 to 32 rows and columns, not {rows} × {cols}.")
    cell = min(40, 235 / (rows + 1), (SPAN - 8) / (cols + 1))
    x, y = LEFT + cell + 8, canvas.y + cell + 8
    i, j = rows // 3, cols * 2 // 3
    canvas.box(x, y, cols * cell, rows * cell, PALE_GREEN)
    canvas.box(x + j * cell, y + i * cell, cell, cell, GREEN)
    canvas.box(LEFT, y, cell, rows * cell, BLUE)
    canvas.box(x, canvas.y, cols * cell, cell, ORANGE)
    canvas.grid(x, y, cols * cell, rows * cell, cell, cell, WHITE)
    canvas.grid(LEFT, y, cell, rows * cell, cell, cell, WHITE)
    canvas.grid(x, canvas.y, cols * cell, cell, cell, cell, WHITE)
    mid_x, mid_y = x + (j + 0.5) * cell, y + (i + 0.5) * cell
    canvas.lines([[(x - 8, mid_y), (x + j * cell, mid_y)]], BLUE, lw=2)
    canvas.lines([[(mid_x, y - 8), (mid_x, y + i * cell)]], ORANGE, lw=2)
    size = min(TEXT, cell / 2.1)
    for row in range(rows):
        canvas.text(LEFT + cell / 2, y + (row + 0.5) * cell, f"a{row}", WHITE, size)
    for col in range(cols):
        canvas.text(x + (col + 0.5) * cell, canvas.y + cell / 2, f"b{col}", BLACK, size)
    canvas.y = y + rows * cell + 8
    canvas.legend([("from A", BLUE), ("from B", ORANGE), (formula.format(i=i, j=j), GREEN)])


@styled()
def outer_product(TM: int, TN: int) -> Picture:
    """One thread's work for one k: TM values of A meet TN values of B in a TM × TN patch."""
    canvas = Canvas(f"{TM + TN} values read, {count(TM * TN, 'multiply-add')}")
    _product(canvas, TM, TN, "patch[{i}][{j}] += a{i} × b{j}")
    return canvas.picture(
        f"A column of {TM} values of A and a row of {TN} of B frame a patch of {TM} × {TN}",
        f"One thread, one k. The patch stays in {count(TM * TN, 'register')}, and each "
        f"multiply-add costs {(TM + TN) / (TM * TN):.2g} values from shared memory.",
    )


@styled()
def fragments(kernel: Kernel | str = "wmma") -> Picture:
    """The 16 × 16 fragments of one warp's WM × WN tile, for "wmma", "split" or "mma"."""
    kernel = as_kernel(kernel)
    if not {"WM", "WN"} <= kernel.params.keys():
        raise InputError(f"{kernel.name} has no WM and WN, so it has no warp tile of fragments.")
    WM, WN = kernel.params["WM"], kernel.params["WN"]
    rows, cols = WM // 16, WN // 16
    canvas = Canvas(f"{rows + cols} fragments read, {count(rows * cols, 'fragment product')}")
    _product(canvas, rows, cols, "sums[{i}][{j}] += a{i} · b{j}")
    return canvas.picture(
        f"{rows} fragments of A and {cols} of B frame {rows} × {cols} fragments of sums",
        f"One warp's {WM} × {WN} tile, for 16 values of k. Each box is a 16 × 16 matrix, spread "
        f"over the registers of 32 lanes; each product is {16**3:,} multiply-adds."
        + (
            " Here a and b each have a hi and a lo half, and take three products."
            if kernel.name == "split"
            else ""
        ),
    )


@styled()
def mma_lanes(lane: int = 5, k: int = 8) -> Picture:
    """Which lane holds each element of A, B and C in an `mma` of 16 × 8 that is `k` (8 or 16) deep.

    `lane` is marked. The layout is the one that the simulator multiplies by.
    """
    if lane not in range(32) or k not in (8, 16):
        raise InputError(f"lane must be from 0 to 31, and k 8 or 16; got {lane!r} and {k!r}.")
    canvas = Canvas(f"m16n8k{k}: which lane holds which element")
    cell, dy = min(22, (SPAN - 34) / (k + 8)), 14
    x, y = LEFT + 18, canvas.y + 14
    right, below = x + k * cell + 14, y + k * dy + 22
    held = []
    for name, left, top, colour, ink in (
        ("A", x, below, BLUE, WHITE),
        ("B", right, y, ORANGE, BLACK),
        ("C", right, below, GREEN, BLACK),
    ):
        rows, cols = fragment_layout(name.lower(), (16, 8, k), "f16")
        height, width = rows.max() + 1, cols.max() + 1
        canvas.text(left, top - 9, f"{name}: {height} × {width}", ha="left")
        canvas.box(left, top, width * cell, height * dy, FAINT)
        # A lane's elements come in pairs: side by side, or in B one above the other.
        w, h = (cell, 2 * dy) if name == "B" else (2 * cell, dy)
        canvas.grid(left, top, width * cell, height * dy, w, h)
        for pair, owner in np.ndindex(len(rows) // 2, 32):
            at = (left + cols[2 * pair, owner] * cell, top + rows[2 * pair, owner] * dy)
            if owner == lane:
                canvas.box(*at, w, h, colour)
            canvas.text(at[0] + w / 2, at[1] + h / 2, owner, ink if owner == lane else MUTED, 10.5)
        mine = zip(rows[:, lane], cols[:, lane], strict=True)
        held.append(" ".join(f"{name}[{row}][{col}]" for row, col in mine))
    for row in (0, 8, 15):
        canvas.text(x - 4, below + (row + 0.5) * dy, row, MUTED, 10.5, ha="right")
    canvas.y = below + 16 * dy + 4
    return canvas.picture(
        "A is left of C and B above it",
        f"Each box is two elements, numbered by its lane. In order, lane {lane} holds:\n"
        + "\n".join(held),
    )


def timeline(stages: int, load: float) -> list[tuple[float, float]]:
    """When each step's load and multiply start. A multiply takes 1, and then frees its stage."""
    starts: list[tuple[float, float]] = []
    for step in range(_STEPS):
        free = starts[step - stages][1] + 1 if step >= stages else 0
        starts.append((free, max(free + load, starts[-1][1] + 1 if starts else 0)))
    return starts


@styled()
def pipeline(
    stages: int | Sequence[int] = (1, 2), load: float = 0.8, producer: bool = False
) -> Picture:
    """A schematic timeline of loads and multiplies, for one count of stages or several.

    `load` is how long a load takes where a multiply takes 1: with `pipeline((2, 3), load=1.8)` two
    stages are not enough. `producer=True` draws Hopper's form, in which one warp loads, others
    multiply, and "full" and "empty" barriers pass each stage between them.
    """
    depths = list(stages) if isinstance(stages, Sequence) else [stages]
    if not depths or not all(depth in range(1, _STEPS + 1) for depth in depths):
        raise InputError(f"stages must be from 1 to {_STEPS}, not {stages!r}.")
    if not 0.1 <= load <= 10:
        raise InputError(f"load must be from 0.1 to 10, not {load!r}.")
    canvas = Canvas(
        "A producer loads while consumers multiply" if producer else "Load and multiply"
    )
    x = LEFT + 68
    unit = (RIGHT - x) / (timeline(min(depths), load)[-1][1] + 1)
    described = []
    for depth in depths:
        starts = timeline(depth, load)
        canvas.paragraph(count(depth, "stage"), MUTED, weight="bold")
        top = canvas.y + 3
        below = top + 20 * depth + (22 if producer else 4)
        for stage in range(depth):
            canvas.text(x - 6, top + 20 * stage + 9, f"stage {stage}", ha="right")
        canvas.text(x - 6, below + 9, "consumers" if producer else "multiply", ha="right")
        canvas.box(x, below, (starts[-1][1] + 1) * unit - 1, 18, PALE_RED, ec=PAPER)
        for step, (loading, multiplying) in enumerate(starts):
            y = top + 20 * (step % depth)
            canvas.box(x + loading * unit, y, (multiplying + 1 - loading) * unit - 1, 18, FAINT)
            canvas.box(x + loading * unit, y, load * unit - 1, 18, BLUE)
            canvas.text(x + (loading + load / 2) * unit, y + 9, step, WHITE)
            canvas.box(x + multiplying * unit, below, unit, 18, GREEN, ec=PAPER, lw=1)
            canvas.text(x + (multiplying + 0.5) * unit, below + 9, step, BLACK)
        if producer:
            full, empty = (x + (starts[0][1] + after) * unit for after in (0, 1))
            canvas.arrow((full, top + 18), (full, below))
            canvas.arrow((empty, below), (empty, top + 18))
            canvas.text(full - 5, below - 11, "full", ha="right")
            canvas.text(empty + 5, below - 11, "empty", ha="left")
        canvas.y = below + 26
        idle = starts[-1][1] + 1 - _STEPS
        described.append(
            f"With {count(depth, 'stage')}, multiplies wait {idle / (idle + _STEPS):.0%}"
        )
    canvas.arrow((x + 30, canvas.y + 2), (RIGHT, canvas.y + 2), GREY)
    canvas.text(x, canvas.y + 2, "time", MUTED, ha="left")
    canvas.y += 12
    loader = "producer's load" if producer else "load in flight"
    canvas.legend([(loader, BLUE), ("held", FAINT), ("multiply", GREEN), ("waiting", PALE_RED)])
    return canvas.picture(
        " of the time. ".join(described) + " of the time",
        "A schematic, not a measurement. Numbers are steps along K.",
    )


@styled()
def split_bits(x: float = math.pi) -> Picture:
    """The 24 significant bits of a float32, above the 11 of its `hi` half and the 11 of its `lo`.

    Both halves are scaled into float16's range first, as the kernels do, which moves no bit.
    """
    with np.errstate(over="ignore"):
        x = float(np.float32(x))
    if not math.isfinite(x) or x == 0:
        raise InputError(f"split_bits needs a finite float32 other than 0, not {x}.")
    unit = 2.0 ** (math.frexp(x)[1] - 24)  # The value of x's last bit.

    def to_half(value: float) -> float:
        return float(np.float16(value / unit / 2**10)) * 2**10 * unit

    hi = to_half(x)
    lo = to_half(x - hi)
    canvas = Canvas("One float32 as the sum of two float16s")
    cell = SPAN / 26
    for name, value, digits, colour, ink in (
        ("x", x, 24, GREY, BLACK),
        ("hi = half(x)", hi, 11, BLUE, WHITE),
        ("lo = half(x − hi)", lo, 11, ORANGE, BLACK),
    ):
        canvas.paragraph(f"{name} = {value:.9g}", INK, TEXT)
        bits = f"{round(abs(value) / unit):025b}"  # Rounding up may carry into a 25th place.
        first = bits.find("1") if value else 25
        canvas.box(LEFT + 2 * cell, canvas.y + 2, 24 * cell - 1, 20, FAINT)
        for place in range(first, min(25, first + digits)):
            canvas.box(LEFT + (place + 1) * cell, canvas.y + 2, cell - 1, 20, colour)
            canvas.text(LEFT + (place + 1.5) * cell - 0.5, canvas.y + 12, bits[place], ink, TEXT)
        if value:
            canvas.text(LEFT + (first + 0.4) * cell, canvas.y + 12, "+−"[value < 0], INK, 14)
        canvas.y += 31
    canvas.y -= 6
    return canvas.picture(
        f"x is {x:.9g}, hi is {hi:.9g} and lo is {lo:.9g}",
        f"Bits of equal value share a column. hi alone is off by {abs(1 - hi / x):.1e} of x; "
        + (f"hi + lo by {abs(1 - (hi + lo) / x):.1e}." if hi + lo != x else "hi + lo is exact.")
        + (" lo has the other sign because hi was rounded away from zero." if lo * x < 0 else ""),
    )
