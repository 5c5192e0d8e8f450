"""Who computes what: blocks over C, warps and threads within a block, and blocks over SMs."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..device import Device
from ..dims import Dims, ceil_div, check_dims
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
    WHITE,
    Canvas,
    Picture,
    count,
    styled,
)
from ..errors import InputError, LaunchError
from ..inspection.occupancy import occupancy_of
from ..kernel import Kernel
from ..ladder.names import as_kernel
from ..ladder.rung import rung_of
from ..runtime import backend

_SIDE = 178  # The most room that a matrix gets.


def owners(kernel: Kernel) -> np.ndarray | None:
    """The thread that computes each element of a block's tile, as the rung's source has it.

    None for Tensor Core rungs, where the hardware decides, and for a reader's own kernel.
    """
    rung = rung_of(kernel)
    return rung.lanes(*np.indices(kernel.tile), kernel.params) if rung and rung.lanes else None


def depth_of(kernel: Kernel) -> int | None:
    """How far along K one tile reaches, if the kernel's parameters say."""
    depth = kernel.params.get("BK") or kernel.params.get("TILE_SIZE")
    return depth if isinstance(depth, int) and depth > 0 else None


def _runs(lines: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and length of each stretch of equal entries."""
    start = 0
    for _, run in itertools.groupby(lines.tolist()):
        length = len(list(run))
        yield start, length
        start += length


def _pieces(values: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Rectangles of equal value, as (top, left, rows, cols)."""
    for top, rows in _runs(values):
        for left, cols in _runs(values[top]):
            yield top, left, rows, cols


def _zoom(canvas: Canvas, kernel: Kernel, y: float) -> list[tuple[str, str]]:
    """One block's tile, enlarged, with one warp's and one thread's share. Gives their legend."""
    rows, cols = kernel.tile
    scale = (_SIDE - 20) / max(rows, cols)
    area = (LEFT, y, cols * scale, rows * scale)
    canvas.text(LEFT, y - 10, "one block's tile, enlarged", ha="left")
    canvas.box(*area, GREEN)
    threads = owners(kernel)
    legend: list[tuple[str, str]] = []
    if threads is not None:
        thread = min(kernel.threads // 128 * 32 + 11, kernel.threads - 1)
        for mine, colour in (
            (threads // 32 == thread // 32, PALE_GREEN),
            (threads == thread, BLACK),
        ):
            for top, left, h, w in _pieces(mine):
                if mine[top, left]:
                    canvas.box(LEFT + left * scale, y + top * scale, w * scale, h * scale, colour)
            h, w = mine.any(1).sum(), mine.any(0).sum()
            shape = f"{h} × {w}" if h * w == mine.sum() else f"{mine.sum()} elements"
            legend.append((f"one {'thread' if legend else 'warp'}: {shape}", colour))
        _, _, h, w = next(_pieces(threads))
        canvas.grid(*area, w * scale, h * scale, WHITE, alpha=0.45)
        _, _, h, w = next(_pieces(threads // 32))
        if h > 2 and kernel.threads % 32 == 0 and not rows % h + cols % w:
            canvas.grid(*area, w * scale, h * scale, BLACK)
    elif rung_of(kernel) and {"WM", "WN"} <= kernel.params.keys():
        h, w = kernel.params["WM"], kernel.params["WN"]
        canvas.box(LEFT, y, w * scale, h * scale, PALE_GREEN)
        canvas.grid(*area, 16 * scale, 16 * scale, WHITE, alpha=0.6)
        canvas.grid(*area, w * scale, h * scale, BLACK)
        legend.append((f"one warp: {h} × {w}, in fragments of 16 × 16", PALE_GREEN))
    else:
        canvas.text(LEFT + area[2] / 2, y + area[3] / 2, count(kernel.threads, "thread"), BLACK)
    return legend


@styled()
def tiling(kernel: Kernel | str, dims: Dims | None = None, window: int | None = None) -> Picture:
    """One block's tile of C, the strips of A and B that it reads, and one step's tiles of those.

    The block is enlarged to show one warp and one thread, where the rung fixes them. `dims` is
    (M, K, N), by default four tiles a side. It is drawn to scale, so a large matrix is cut off at
    `window` elements a side (by default, five tiles).
    """
    kernel = as_kernel(kernel)
    if dims is not None and (rung := rung_of(kernel)) and rung.chooses:
        kernel = kernel.resolve(dims, backend.card()).kernel
    kernel.require_own_code()
    rows, cols = kernel.tile
    M, K, N = check_dims(dims or (4 * max(rows, cols),) * 3, smallest=1)
    m, k, n = (min(size, window or 5 * max(rows, cols)) for size in (M, K, N))
    step = depth_of(kernel)
    scale = _SIDE / max(m, k, n)
    down, across = ceil_div(M, rows), ceil_div(N, cols)
    canvas = Canvas(f"{kernel.name}: {count(down * across, 'tile')} of {rows} × {cols} cover C")

    y = canvas.y + 16
    legend = _zoom(canvas, kernel, y)
    x0 = RIGHT - _SIDE - 4  # C's top left corner
    y0 = y + max(k * scale + 22, (_SIDE - 20) * rows / max(rows, cols) + 26)
    xa, yb = x0 - 22 - k * scale, y0 - 22 - k * scale

    def second(size: int, tile: int) -> tuple[float, float]:
        """Where the second tile lies, or the first if that is the only whole one."""
        start = tile if size >= 2 * tile else 0
        return start * scale, min(tile, size) * scale

    dx, dy, dk = cols * scale, rows * scale, (step or k) * scale
    for name, (x, top, w, h), cell, shape in (
        ("A", (xa, y0, k * scale, m * scale), (dk, dy), (M, K)),
        ("B", (x0, yb, n * scale, k * scale), (dx, dk), (K, N)),
        ("C", (x0, y0, n * scale, m * scale), (dx, dy), (M, N)),
    ):
        canvas.box(x, top, w, h, FAINT, ec=GREY, lw=0.8)
        canvas.grid(x, top, w, h, *cell)
        is_cut = max(shape) > max(m, k, n)
        label = f"{name}: {shape[0]} × {shape[1]}{' (a corner)' if is_cut else ''}"
        at, side = (x + w, "right") if name == "A" else (x, "left")
        canvas.text(at, top - 10, label, ha=side)
    (top, h), (left, w), (k0, d) = second(m, rows), second(n, cols), second(k, step or k)
    canvas.box(xa, y0 + top, k * scale, h, BLUE, alpha=0.3)
    canvas.box(x0 + left, yb, w, k * scale, ORANGE, alpha=0.3)
    canvas.box(x0 + left, y0 + top, w, h, GREEN)
    if step:
        canvas.box(xa + k0, y0 + top, max(d, 2), h, BLUE)
        canvas.box(x0 + left, yb + k0, w, max(d, 2), ORANGE)
        inputs = [(f"tile of A: {rows} × {step}", BLUE), (f"tile of B: {step} × {cols}", ORANGE)]
        story = f"A block walks along both pale strips in {count(ceil_div(K, step), 'step')}."
    else:
        canvas.box(xa, y0 + top + h / 4, k * scale, max(scale, 1.5), BLUE)
        canvas.box(x0 + left + w / 3, yb, max(scale, 1.5), k * scale, ORANGE)
        inputs = [("a row of A", BLUE), ("a column of B", ORANGE)]
        story = "An element of C needs one row and one column; a block needs both pale strips."
    canvas.y = y0 + m * scale + 8
    canvas.legend(inputs)
    if legend:
        canvas.legend(legend)
    shown = "; ".join(label for label, _ in (*inputs, *legend))
    return canvas.picture(f"A is left of C and B above it. Shown: {shown}", story)


@styled()
def warp_layout(kernel: Kernel | str, lane: int = 0) -> Picture:
    """Which lane of a block's first warp computes which elements of C, with `lane` marked.

    For the FP32 rungs: compare "register_tiled", "bank_free" and "warp_tiled".
    """
    kernel = as_kernel(kernel)
    kernel.require_own_code()
    threads = owners(kernel)
    if threads is None:
        raise InputError(f"warp_layout knows the lanes of the FP32 rungs only, not {kernel.name}.")
    if lane not in range(min(32, kernel.threads)):
        raise InputError(f"The first warp of {kernel.label} has no lane {lane!r}.")
    ours = threads < 32
    threads = threads[ours.any(1)][:, ours.any(0)]
    rows, cols = threads.shape
    share = f"{rows} × {cols}" if ours.sum() == threads.size else f"{ours.sum()} elements"
    canvas = Canvas(f"{kernel.name}: one warp computes {share} of C")
    pieces = list(_pieces(threads))
    dx = min(SPAN / cols, 300 / rows, 30)
    dy = max(dx, 15 / pieces[0][2])
    canvas.text(LEFT, canvas.y + 6, "column 0", MUTED, ha="left")
    canvas.text(LEFT + cols * dx, canvas.y + 6, cols - 1, MUTED, ha="right")
    y = canvas.y + 16
    canvas.box(LEFT, y, cols * dx, rows * dy, PALE_GREEN)
    for top, left, h, w in pieces:
        owner, x = threads[top, left], LEFT + left * dx
        if owner == lane or owner >= 32:
            canvas.box(x, y + top * dy, w * dx, h * dy, BLACK if owner == lane else PAPER)
        if owner < 32:
            colour, size = WHITE if owner == lane else BLACK, min(12, 0.72 * w * dx)
            canvas.text(x + w * dx / 2, y + (top + h / 2) * dy, owner, colour, size)
    _, _, h, w = pieces[0]
    canvas.grid(LEFT, y, cols * dx, rows * dy, w * dx, h * dy, GREEN)
    canvas.y = y + rows * dy + 4
    return canvas.picture(
        f"Along the top, the lanes run {', '.join(map(str, threads[0, ::w][:8]))}",
        f"Boxes are {h} × {w} elements, numbered by the lane that computes them. Lane {lane} "
        f"has {(threads == lane).sum() // (h * w)} of them.",
    )


@styled()
def waves(kernel: Kernel | str, dims: Dims, device: Device | str | None = None) -> Picture:
    """A launch's blocks dealt out to the SMs, wave by wave, with the slots that stay empty.

    By default `device` is yours, `lk.card()`.
    """
    plan = as_kernel(kernel).resolve(dims, card := backend.card(device))
    kernel, fit = plan.kernel, occupancy_of(plan.kernel, plan.program, card)
    sms, depth = fit.device.sms, fit.blocks
    if not depth:
        raise LaunchError(f"No block of {kernel.label} fits on an SM: too few {fit.limited_by}.")
    blocks = math.prod(plan.grid)
    total = ceil_div(blocks, sms * depth)
    canvas = Canvas(f"{count(blocks, 'block')} on {sms} SMs: {blocks / (sms * depth):.2f} waves")
    x, width, dy = LEFT + 62, SPAN - 62, min(18, 48 / depth)
    canvas.text(x, canvas.y + 6, "SM 0", MUTED, ha="left")
    canvas.text(RIGHT, canvas.y + 6, sms - 1, MUTED, ha="right")
    canvas.y += 16
    for wave in range(total) if total <= 5 else (0, 1, None, total - 1):
        if wave is None:
            canvas.text(x + width / 2, canvas.y + 6, f"{total - 3:,} more full waves", MUTED)
            canvas.y += 20
            continue
        full, rest = divmod(min(blocks - wave * sms * depth, sms * depth), sms)
        canvas.text(LEFT, canvas.y + depth * dy / 2, f"wave {wave + 1}", INK, ha="left")
        canvas.box(x, canvas.y, width, depth * dy, PALE_RED)
        canvas.box(x, canvas.y, width, full * dy, BLUE)
        canvas.box(x, canvas.y + full * dy, width * rest / sms, dy, BLUE)
        canvas.grid(x, canvas.y, width, depth * dy, width / sms, dy, PAPER)
        canvas.y += depth * dy + 7
    canvas.legend([("a block", BLUE), ("an empty slot", PALE_RED)])
    return canvas.picture(
        f"The last wave has {count(blocks - (total - 1) * sms * depth, 'block')}",
        f"{kernel.label} fits {count(depth, 'block')} on each SM of {fit.device.name}, and fills "
        f"{blocks / (total * sms * depth):.0%} of the slots. A model: real blocks start as soon "
        "as a slot is free." + (f" It stands in, for {plan.fallback}." if plan.fallback else ""),
    )
