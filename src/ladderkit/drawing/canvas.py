"""The one style of every figure, a sheet to draw on, and the `Picture` that comes of it."""

import base64
import contextlib
import io
import re
import textwrap
import threading
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D

from ..errors import InputError
from ..paths import write_atomically

# Okabe and Ito's colours, which stay distinct with every kind of colour blindness.
# Throughout the book A is blue, B is orange, C is green and waste is red.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PINK, SKY, PALE_RED, PALE_GREEN = "#cc79a7", "#56b4e9", "#f0b088", "#b5e6d5"
INK, MUTED, GREY = "#1c2128", "#57606a", "#8c959f"
RULE, FAINT, PAPER = "#d0d7de", "#eef1f4", "#fefefe"
WHITE, BLACK = "#ffffff", "#111111"  # For text on a colour: the same in both themes.
_DARK = {
    INK: "#e6edf3",
    MUTED: "#a9b2bc",
    RULE: "#444c56",
    FAINT: "#262c36",
    PAPER: "#14181e",
    BLUE: "#1a84c6",
}

# Figures are narrow, so that their text is still legible on a phone. Units are points.
WIDTH, LEFT, RIGHT = 420, 10, 410
SPAN = RIGHT - LEFT
TEXT, SMALL = 12.5, 11.5

Point = tuple[float, float]

_DRAWING = threading.RLock()  # JupyterLab may run a slider's callback beside a cell.
_RC = {
    "font.size": SMALL,
    "text.color": INK,
    "text.parse_math": False,  # A reader's label may hold a dollar sign.
    "axes.facecolor": "none",
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.pad": 1,
    "ytick.major.pad": 1,
    "svg.fonttype": "none",
    "svg.hashsalt": "ladderkit",
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in the book's style, whatever the reader's settings, and leave those as they were."""
    with _DRAWING, matplotlib.style.context(["default", _RC]):
        yield


class Picture:
    """A figure with its description, `alt`. It shows itself in Jupyter, in light or dark."""

    def __init__(self, figure: Figure, alt: str) -> None:
        self._figure = figure
        self.alt = alt
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg")
        self.svg = _finish(buffer.getvalue(), alt)

    def save(self, path: str | Path) -> None:
        """Write an .svg file, which follows the page's theme, or a .png or .pdf file."""
        path = Path(path)
        if path.suffix not in (".svg", ".png", ".pdf"):
            raise InputError(f"A picture is saved as .svg, .png or .pdf, not as {path.name!r}.")
        try:
            if path.suffix == ".svg":
                write_atomically(path, self.svg + "\n")
            else:
                with styled():
                    self._figure.savefig(image := io.BytesIO(), format=path.suffix[1:], dpi=216)
                write_atomically(path, image.getvalue())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error

    def _repr_html_(self) -> str:
        # An <img> survives the sanitisers of GitHub and of untrusted notebooks; an <svg> does not.
        data = base64.b64encode(self.svg.encode()).decode()
        return (
            f'<img class="lk-picture dark-light" alt="{escape(self.alt)}" width="540" '
            f'style="max-width:100%;height:auto" src="data:image/svg+xml;base64,{data}">'
        )

    def __repr__(self) -> str:
        return f"<Picture: {self.alt}>"


def _finish(svg: str, alt: str) -> str:
    """Cut Matplotlib's SVG to half its size, and give it a title and a dark theme."""

    def trim(tag: re.Match[str]) -> str:
        text = re.sub(r"\s+", " ", tag[0]).replace(": ", ":").replace("; ", ";")
        text = re.sub(r' id="[a-z0-9.]+_\d+"| transform="rotate\(-0 [^"]*"', "", text)
        text = re.sub(r"font-family:[^;\"]*;?|;stroke-linejoin:miter", "", text)
        return text if "<image" in text else re.sub(r"(\.\d\d)\d+", r"\1", text)

    svg = re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    svg = re.sub(r">\n\s*", ">", re.sub(r"<[^>]+>", trim, svg))
    svg = re.sub(r"<g>(<(?:path[^>]*/|text[^>]*>[^<]*</text)>)</g>|<g/>", r"\1", svg)
    dark = "".join(
        f'[style*="{part}:{light}"]{{{part}:{colour}!important}}'
        for light, colour in _DARK.items()
        for part in ("fill", "stroke")
    )
    head, _, body = svg.partition(">")
    return (
        f'{head} role="img"><title>{escape(alt)}</title><style>text{{font-family:Helvetica,Arial,'
        f"sans-serif}}@media(prefers-color-scheme:dark){{{dark}}}</style>{body}"
    )


def text_width(text: str, size: float = TEXT) -> float:
    """A generous guess at the width of `text`: the reader's browser picks the font."""
    return 0.54 * size * len(text)


class Canvas:
    """A sheet `WIDTH` wide, measured from its top left. `y` is the first free line, and grows."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.y = 8.0
        self._figure = Figure(dpi=72, facecolor=PAPER)
        self._flip = Affine2D().scale(1 / 72, -1 / 72)
        self._transform = self._flip + self._figure.dpi_scale_trans
        self._axes: list[tuple[Axes, tuple[float, float, float, float]]] = []
        self.paragraph(title, size=14, colour=INK, weight="bold")
        self.y += 8

    def text(
        self, x: float, y: float, text: object, colour: str = INK, size: float = SMALL, **more: Any
    ) -> None:
        """One line, centred on (x, y) unless `ha` says "left" or "right"."""
        x, y = (x + 0.35 * size, y) if "rotation" in more else (x, y + 0.35 * size)
        style = {"ha": "center", "rotation_mode": "anchor", "zorder": 3, **more}
        self._figure.text(
            x, y, str(text), color=colour, size=size, transform=self._transform, **style
        )

    def paragraph(self, text: str, colour: str = MUTED, size: float = SMALL, **more: Any) -> None:
        """Wrapped text from `y` down."""
        for part in text.replace(" × ", "\xa0×\xa0").splitlines():
            for line in textwrap.wrap(part, int(SPAN / (0.52 * size))):
                self.text(LEFT, self.y + 0.65 * size, line, colour, size, ha="left", **more)
                self.y += 1.3 * size

    def box(self, x: float, y: float, w: float, h: float, fill: str = "none", **more: Any) -> None:
        style = {"ec": "none", "lw": 1, "zorder": 1, "transform": self._transform, **more}
        self._figure.add_artist(Rectangle((x, y), w, h, fc=fill, **style))

    def lines(self, lines: Sequence[Sequence[Point]], colour: str = GREY, **more: Any) -> None:
        """Many strokes as one path, which keeps the file small."""
        gap = (float("nan"), float("nan"))
        if points := [point for line in lines for point in (*line, gap)]:
            style = {"lw": 0.8, "zorder": 1, "solid_capstyle": "butt", **more}
            xs, ys = zip(*points, strict=True)
            self._figure.add_artist(
                Line2D(xs, ys, color=colour, transform=self._transform, **style)
            )

    def arrow(self, start: Point, end: Point, colour: str = INK) -> None:
        tip = complex(*end)
        back = 6 * (complex(*start) - tip) / abs(complex(*start) - tip)
        one, other = (tip + back * turn for turn in (0.9 + 0.45j, 0.9 - 0.45j))
        self.lines([[start, end], [(one.real, one.imag), end, (other.real, other.imag)]], colour)

    def grid(
        self,
        x: float,
        y: float,
        w: float,
        h: float,
        dx: float,
        dy: float,
        colour: str = RULE,
        **more: object,
    ) -> None:
        """Rules inside a box, `dx` and `dy` apart. Those too close to tell apart are left out."""
        xs = [x + i * dx for i in range(1, int(w / dx + 0.999))] if dx >= 2.5 else []
        ys = [y + i * dy for i in range(1, int(h / dy + 0.999))] if dy >= 2.5 else []
        rules = [[(at, y), (at, y + h)] for at in xs] + [[(x, at), (x + w, at)] for at in ys]
        self.lines(rules, colour, lw=0.6, **more)

    def legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """(label, colour) swatches from `y` down, on as many lines as they need."""
        x: float = LEFT
        for label, colour in entries:
            if x > LEFT and x + 15 + text_width(label, SMALL) > RIGHT:
                x, self.y = LEFT, self.y + 17
            self.box(x, self.y + 3, 10, 10, colour, ec=GREY, lw=0.4)
            self.text(x + 15, self.y + 8, label, ha="left")
            x += 25 + text_width(label, SMALL)
        self.y += 19

    def axes(self, height: float, xlabel: str, ylabel: str, width: float = SPAN - 54) -> Axes:
        """A chart's axes from `y` down. The y label stands level, above them."""
        self.paragraph(ylabel)
        axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.append((axes, (LEFT + 38, self.y + 6, width, height)))
        self.y += height + 40
        self.text(LEFT + 38 + width / 2, self.y - 6, xlabel, MUTED)
        self.y += 4
        return axes

    def picture(self, alt: str, caption: str = "") -> Picture:
        """Finish, with small print below. `alt` says what the title and the caption leave out."""
        self.y += 4
        self.paragraph(caption)
        height = self.y + 6
        self._figure.set_size_inches(WIDTH / 72, height / 72)
        self._flip.translate(0, height / 72)
        for axes, (x, y, w, h) in self._axes:
            axes.set_position((x / WIDTH, 1 - (y + h) / height, w / WIDTH, h / height))
        parts = (self.title, alt, *caption.splitlines())
        return Picture(self._figure, " ".join(part.rstrip(".") + "." for part in parts if part))


def count(number: int, noun: str) -> str:
    """Such as "1 sector" or "4 sectors"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure_text(value: float) -> str:
    """Three digits for a measurement, and all of them for a count."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
