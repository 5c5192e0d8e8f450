"""CUDA inside other documents: a notebook, a Python file, or a chat's answer in Markdown."""

import ast
import json
import re
from typing import NamedTuple

from ..errors import InputError
from .scan import blank, without_comments, words

_FENCED = re.compile(
    r"^[ \t]*```+[ \t]*([\w+]*)[^\n`]*$(.*?)(?:^[ \t]*```+[ \t]*$|\Z)", re.M | re.S
)
_LANGUAGES = ("", "c", "cc", "cpp", "c++", "cxx", "cu", "cuda")
_MAGIC = re.compile(r"^[ \t]*%%kernel(?!\S)(.*)\n?", re.M)
# In a notebook, any other line that starts with # is a comment.
_PYTHON_COMMENT = re.compile(
    r"^[ \t]*#(?!(?:define|undef|include|pragma|if|ifdef|ifndef|elif|else|endif)\b"
    r"|[ \t]+define[ \t]+[A-Z_]{2,}\w*[ \t]+\(?\d).*",
    re.M,
)


class KernelCell(NamedTuple):
    """A cell with a `%%kernel` line: the lines over that, its options, and what is under it."""

    above: str
    line: str
    body: str


def kernel_cell(text: str) -> KernelCell | None:
    """The parts of a cell, if it has such a line and that is not inside another magic's text."""
    found = _MAGIC.search(text)
    if not found or text[: found.start()].lstrip().startswith("%%"):
        return None
    above = _PYTHON_COMMENT.sub("", text[: found.start()])
    if without_comments(above + "x")[-1] != "x" or any(above.count(x * 3) % 2 for x in "\"'"):
        return None  # It is inside a comment or a string.
    return KernelCell(above, found[1].strip(), text[found.end() :])


def cuda_in(text: str, filename: str, entry: str | None) -> tuple[str, str | None]:
    """The CUDA of a document, with its lines' numbers kept, and a note if that is not all of it."""
    if filename.lower().endswith(".ipynb"):
        return _from_notebook(text, filename, (entry or "").partition("<")[0])
    if filename.lower().endswith(".py"):
        return _from_python(text, filename), "The CUDA was taken from the strings of a Python file."
    if re.search(r"^[ \t]*```", without_comments(text), re.M):
        return _from_markdown(text), "This is Markdown: only the code between its fences was read."
    return text, None


def _from_markdown(text: str) -> str:
    code = blank(text)
    for block in _FENCED.finditer(text):
        if block[1].lower() in _LANGUAGES and re.search(r";|#\s*(define|include)", block[2]):
            code = code[: block.start(2)] + block[2] + code[block.end(2) :]
    return code


def _from_python(text: str, filename: str) -> str:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{filename} is named as Python, but is not: {error}.") from error
    formatted = {part for n in nodes if isinstance(n, ast.JoinedStr) for part in n.values}
    strings = sorted(
        (node.lineno, node.value)
        for node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in formatted
    )
    code = ""
    for line, string in strings:
        if re.search(r"__(global|device)__[^;]*\{", string):
            code += "\n" * max(bool(code), line - 1 - code.count("\n")) + string
    if "__global__" not in code:
        raise InputError(
            f"{filename} is Python, and none of its plain strings holds a kernel. Save the CUDA as "
            "a .cu file, or pass the string to lk.Kernel."
        )
    return code


def code_cells(text: str, filename: str) -> dict[int, str]:
    """A notebook's code, by the number of its cell."""
    try:
        cells = enumerate(json.loads(text)["cells"], 1)
        sources = {n: "".join(cell["source"]) for n, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{filename} is not a Jupyter notebook: {error!r}.") from error
    return {number: text for number, text in sources.items() if text}


def _from_notebook(text: str, filename: str, entry: str) -> tuple[str, str]:
    found = {
        n: source for n, source in code_cells(text, filename).items() if "__global__" in source
    }
    found = {n: source for n, source in found.items() if entry in words(source)} or found
    if not found:
        raise InputError(f"No cell of the notebook {filename} holds a __global__ function.")
    number, cell = found.popitem()
    note = f"Lines are those of cell {number} of the notebook"
    note += ", the last of several with a kernel. --kernel NAME picks another." if found else "."
    if parts := kernel_cell(cell):
        return f"{parts.above}\n{parts.body}", note
    if magic := re.match(r"\s*%%.*", cell):
        return blank(magic[0]) + cell[magic.end() :], note
    return _from_python(re.sub(r"(?m)^[%!].*", "", cell), f"Cell {number} of {filename}"), note


def variable_in(line: str) -> str:
    """The name on a `%%kernel` line, even if its options are wrong. "" if there is none."""
    words = line.split()
    for before, word in zip(["", *words], words, strict=False):
        if word.isidentifier() and not re.fullmatch(r"-[DI]|--(?!zeroed)[\w-]+", before):
            return word
    return ""
