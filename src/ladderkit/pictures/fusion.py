"""What crosses between the SMs and device memory, with separate passes and with fused ones."""

from typing import NamedTuple

from ..dims import Dims, check_dims
from ..drawing.canvas import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    LEFT,
    MUTED,
    ORANGE,
    RED,
    SPAN,
    Canvas,
    Picture,
    styled,
)


class _Transfer(NamedTuple):
    label: str
    colour: str
    is_store: bool = False
    width: float = 5


def _passes(canvas: Canvas, title: str, passes: dict[str, list[_Transfer]]) -> None:
    """A box for each pass, above device memory, with an arrow for each of its transfers."""
    canvas.paragraph(title, weight="bold")
    top = canvas.y + 4
    upper, lower = top + 26, top + 72
    each = SPAN / sum(len(transfers) for transfers in passes.values())
    x: float = LEFT
    for name, transfers in passes.items():
        width = each * len(transfers)
        canvas.box(x + 2, top, width - 4, 24, FAINT, ec=GREY)
        canvas.text(x + width / 2, top + 12, name)
        for transfer in transfers:
            at = x + each / 2 - (20 if each >= 80 else 8)
            tail, tip, back = (upper, lower, -8) if transfer.is_store else (lower, upper, 8)
            head = [(at - 6, tip + back * 1.3), (at, tip + back / 4), (at + 6, tip + back * 1.3)]
            canvas.lines([[(at, tail), (at, tip + back / 2)]], transfer.colour, lw=transfer.width)
            canvas.lines([head], transfer.colour, lw=min(transfer.width, 3))
            for i, line in enumerate(transfer.label.splitlines()):
                canvas.text(at + 10, upper + 16 + 14 * i, line, ha="left")
            x += each
    canvas.box(LEFT + 2, lower + 2, SPAN - 4, 20, FAINT)
    canvas.text(LEFT + SPAN / 2, lower + 12, "device memory", MUTED)
    canvas.y = lower + 34


@styled()
def fusion_traffic(dims: Dims) -> Picture:
    """The least traffic of a GEMM with a bias and ReLU, as two kernels and as one."""
    M, K, N = check_dims(dims)
    a, b, c = (4 * floats / 1e6 for floats in (M * K, K * N, M * N))

    def transfer(name: str, size: float, colour: str, is_store: bool = False) -> _Transfer:
        return _Transfer(f"{name}\n{size:.0f} MB", colour, is_store, 1 + 4 * size / max(a, b, c))

    inputs = [transfer("A", a, BLUE), transfer("B", b, ORANGE)]
    store = transfer("C", c, GREEN, is_store=True)
    separate = {
        "GEMM": [*inputs, transfer("C", c, RED, is_store=True)],
        "bias, ReLU": [transfer("C", c, RED), store],
    }
    totals = f"Two kernels: {a + b + 3 * c:.0f} MB", f"One fused kernel: {a + b + c:.0f} MB"
    canvas = Canvas("Fusion saves a store and a load of C")
    _passes(canvas, totals[0], separate)
    _passes(canvas, totals[1], {"GEMM, with bias and ReLU in its epilogue": [*inputs, store]})
    return canvas.picture(
        ". ".join(totals),
        f"M = {M}, K = {K}, N = {N}. Red is traffic that the result does not need. "
        "The bias is too small to draw.",
    )


@styled()
def softmax_passes() -> Picture:
    """The traffic of a softmax that loads its row in each pass, and of one that keeps it."""
    load, again = _Transfer("load\nx", BLUE), _Transfer("load x\nagain", RED)
    store = _Transfer("store\ny", GREEN, is_store=True)
    canvas = Canvas("A softmax makes three passes over its row")
    separate = {"1. maximum": [load], "2. sum": [again], "3. divide": [again, store]}
    _passes(canvas, "Each pass loads the row", separate)
    _passes(canvas, "The row stays in the SM", {"1. maximum,  2. sum,  3. divide": [load, store]})
    return canvas.picture(
        "Keeping the row in the SM turns three loads of x into one",
        "Red is traffic that the result does not need. A cache may serve some of it.",
    )


@styled()
def attention_traffic() -> Picture:
    """The least traffic of attention, as three launches and as one."""
    q, k, v = (_Transfer(name, BLUE, width=1.5) for name in "QKV")
    out = _Transfer("O", GREEN, is_store=True, width=1.5)
    separate = {
        "S = Q Kᵀ": [q, k, _Transfer("S", RED, is_store=True)],
        "softmax": [_Transfer("S", RED), _Transfer("P", RED, is_store=True)],
        "O = P V": [_Transfer("P", RED), v, out],
    }
    canvas = Canvas("The scores cross to device memory four times")
    _passes(canvas, "Three launches", separate)
    _passes(canvas, "One fused kernel", {"S, softmax and P V, a tile at a time": [q, k, v, out]})
    return canvas.picture(
        "Fused, only Q, K, V and O move",
        "Red is traffic that the result does not need. It grows with the square of the tokens.",
    )
