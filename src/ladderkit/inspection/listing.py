"""Code on the page: a kernel's source, and what changed since the last rung."""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..compiler.files import read_text
from ..compiler.scan import Scan, Survey
from ..display import folded, note
from ..errors import InputError, require
from ..kernel import Kernel
from ..paths import KERNELS

Source = Kernel | Path
Names = str | Sequence[str] | None

_TINTS = {"+": "rgba(0,158,115,0.18)", "-": "rgba(213,94,0,0.18)"}


class Line(NamedTuple):
    number: int | None
    text: str
    html: str
    sign: str = ""


_GAP = Line(None, "⋯", "⋯")


@dataclass(frozen=True, repr=False)
class Listing:
    """Numbered lines of code under a title."""

    title: str
    lines: Sequence[Line]
    summary: str = ""  # If given, the lines are folded under it.

    def _gutters(self) -> list[str]:
        signed = any(line.sign for line in self.lines)
        return [f"{line.number or '':>3} {line.sign:{1 + signed}}" for line in self.lines]

    def folded(self, title: str = "") -> "Listing":
        """Out of sight until the reader opens it. The title is by default the file's name."""
        return replace(self, summary=title or self.title)

    def __repr__(self) -> str:
        rows = (
            gutter + line.text for gutter, line in zip(self._gutters(), self.lines, strict=True)
        )
        return "\n".join([self.title, *rows])

    def _repr_html_(self) -> str:
        rows = []
        for gutter, line in zip(self._gutters(), self.lines, strict=True):
            row = f'<span class="lk-gutter" style="color:#7d8590">{gutter}</span>{line.html}\n'
            tint = f' style="background-color:{_TINTS[line.sign]}"' if line.sign else ""
            gone = " lk-gone" if line.sign == "-" or line is _GAP else ""  # Copy leaves these out.
            rows.append(f'<span class="lk-line{gone}"{tint}>{row}</span>')
        # JupyterLab and the book both colour Pygments' classes, in light and in dark.
        html = (
            f'{note(self.title)}<div class="lk-listing highlight"><pre style="overflow-x:auto;'
            f'white-space:pre;margin:0;padding:6px;line-height:1.35">'
            + "".join(rows)
            + "</pre></div>"
        )
        return folded(self.summary, html, "lk-source") if self.summary else html


def _read(source: Source) -> tuple[str, str]:
    """A source's file name and text."""
    if isinstance(source, Kernel):
        source.require_own_code()
        return source.program.filename, source.source
    for path in (source, KERNELS / source, KERNELS.parent / source):
        if path.is_file():
            return path.name, read_text(path)
    raise InputError(f"There is no file {source}, here or among the course's kernels.")


def _definitions(text: str, language: str) -> Iterator[tuple[str, bool, range]]:
    """Each function or struct: its name, whether it is a kernel, and its lines with its comment."""
    if language == "python":
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name, False, range(node.lineno - 1, node.end_lineno or node.lineno)
        return
    scan, lines = Scan(text), text.split("\n")
    survey = Survey([scan])
    for declaration in scan.declarations:
        if name := declaration.type_name or (
            declaration.code.endswith("}") and declaration.function
        ):
            first = text.count("\n", 0, declaration.start)
            last = first + declaration.code.count("\n")
            while first and lines[first - 1].lstrip().startswith("//"):
                first -= 1
            yield name, survey.is_kernel(declaration), range(first, last + 1)


def _select(text: str, names: Sequence[str], language: str) -> list[Line]:
    """The highlighted lines of the named definitions, or with no names, of the whole text."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    text = text.replace("\r\n", "\n").replace("\r", "\n")
    html = highlight(text, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True))
    html = re.sub(r'<span class="[wnp]">([^<]*)</span>', r"\1", html)  # These have no colour.
    pairs = zip(text.rstrip().split("\n"), html.split("\n"), strict=False)
    lines = [Line(number, *pair) for number, pair in enumerate(pairs, 1)]
    if not names:
        return lines
    chosen: list[Line] = []
    for name, is_kernel, span in _definitions(text, language):
        if name in names or (is_kernel and "__global__" in names):
            apart = chosen and chosen[-1].number != span.start
            chosen += ([Line(None, "", "")] if apart else []) + lines[span.start : span.stop]
    return chosen


def _language(filename: str) -> str:
    return "python" if filename.endswith(".py") else "cuda"


def _names(function: Names, *texts: str, language: str) -> list[str]:
    require("function", function, str | Iterable | None, "a name or a list of names")
    names = [function] if isinstance(function, str) else list(function or ())
    found = (_definitions(text, language) for text in texts if names)
    known = dict.fromkeys(name for each in found for name, _, _ in each)
    for name in names:
        if name not in known and not (name == "__global__" and any(name in t for t in texts)):
            raise InputError(
                f"There is no function {name!r}. There are: {', '.join(known)}. "
                "If a chapter asks for it, `make update` brings that chapter up to date."
            )
    return names


def show(source: Source, function: Names = None) -> Listing:
    """See `lk.show`."""
    filename, text = _read(source)
    language = _language(filename)
    return Listing(filename, _select(text, _names(function, text, language=language), language))


def diff(a: Source, b: Source, function: Names = None, context: int = 2) -> Listing:
    """See `lk.diff`."""
    (old_name, old_text), (new_name, new_text) = _read(a), _read(b)
    language = _language(new_name) if _language(old_name) == _language(new_name) else "cuda"
    names = _names(function, old_text, new_text, language=language)
    old, new = _select(old_text, names, language), _select(new_text, names, language)
    matcher = difflib.SequenceMatcher(
        None, [line.text for line in old], [line.text for line in new], autojunk=False
    )
    lines: list[Line] = []
    for group in matcher.get_grouped_opcodes(context):
        lines += [_GAP] if lines else []
        for action, old_from, old_to, new_from, new_to in group:
            if action == "equal":
                lines += new[new_from:new_to]
            else:
                lines += [line._replace(sign="-") for line in old[old_from:old_to]]
                lines += [line._replace(sign="+") for line in new[new_from:new_to]]
    return Listing(f"{old_name} → {new_name}{'' if lines else ': no change'}", lines)
