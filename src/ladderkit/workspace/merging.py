"""Which version of a chapter a copy stems from, and its reader's cells in a newer one."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields

from ..compiler.documents import kernel_cell, variable_in
from ..compiler.scan import words
from . import notebooks
from .notebooks import Cell, Notebook, cell_hash, output_hash, short_hash, work_hash

YOURS = "*The course has changed the cell above. Here is your version of it:*"
_KEY = "ladderkit"  # In a notebook's metadata, which every editor saves with it
_ASSIGNED = re.compile(r"^([\w, ]+)=(?!=)", re.M)


@dataclass(frozen=True)
class Version:
    """One published version of a file, as hashes. Earlier releases did not keep them all."""

    hash: str = ""
    cells: str = ""  # Of each cell's text
    outputs: str = ""  # Of each code cell's text with its outputs

    @classmethod
    def of(cls, published: bytes) -> "Version":
        cells = (notebooks.parse(published) or {}).get("cells", [])
        code = [cell for cell in cells if cell.get("cell_type") == "code"]
        hashes = " ".join(map(cell_hash, cells)), " ".join(map(output_hash, code))
        return cls(work_hash(published), *hashes)

    @classmethod
    def load(cls, saved: dict[str, object]) -> "Version":
        return cls(*(str(saved.get(field.name, "")) for field in fields(cls)))

    def is_exactly(self, content: bytes) -> bool:
        # Format 1 hashed the whole file.
        return self.hash in (work_hash(content), hashlib.sha256(content).hexdigest())


def signed(content: bytes, chapter: str, version: Version) -> bytes:
    """The file, saying what it stems from if it is a notebook."""
    if not (notebook := notebooks.parse(content)):
        return content
    metadata = {**notebook.get("metadata", {}), _KEY: {"chapter": chapter, **asdict(version)}}
    return notebooks.serialized({**notebook, "metadata": metadata})


def signature(content: bytes) -> tuple[str, Version] | None:
    """The chapter and version that a notebook says that it stems from."""
    try:
        said = (notebooks.parse(content) or {})["metadata"][_KEY]
        return str(said["chapter"]), Version.load(said)
    except (KeyError, TypeError):
        return None


def likeliest(content: bytes, versions: Iterable[Version]) -> Version:
    """For a file that does not say: the version that it differs from least, or the first such."""
    cells = set(Version.of(content).cells.split())
    return min(
        versions,
        key=lambda version: (
            not version.is_exactly(content),
            len(cells ^ set(version.cells.split())),
        ),
    )


def merge(mine: Notebook, new: Notebook, base: Version) -> tuple[Notebook, int]:
    """`new` with each cell that the reader changed or added, and how many those are.

    Where both sides changed one cell, theirs follows ours.
    """
    given, stored = set(base.cells.split()), set(base.outputs.split())
    cells = [[cell] for cell in new["cells"]]
    by_id = {cell["id"]: at for at, cell in enumerate(new["cells"]) if "id" in cell}
    by_hash = {cell_hash(cell): at for at, cell in enumerate(new["cells"])}
    top: list[Cell] = []
    after, changed, ran = top, [], []
    for cell in mine["cells"]:
        at = by_id.get(cell.get("id"), by_hash.get(cell_hash(cell)))
        after = after if at is None else cells[at]
        if at is not None and cell_hash(after[0]) == cell_hash(cell):
            if stored and cell.get("outputs") and output_hash(cell) not in stored:
                ran.append(cell := {**after[0], **_results(cell)})
                after[0] = cell
        elif cell_hash(cell) not in given and "".join(cell["source"]).strip():
            if at is None:
                after.append(cell)
            elif cell_hash(after[0]) in given:
                after[0] = cell
            else:
                cell = {key: value for key, value in cell.items() if key != "id"}
                after += [{"cell_type": "markdown", "metadata": {}, "source": YOURS}, cell]
            changed.append(cell)
    merged = _without_stale_outputs([x for group in (top, *cells) for x in group], changed, ran)
    named = [{"id": short_hash([at, cell])[:12], **cell} for at, cell in enumerate(merged)]
    minor = max(new.get("nbformat_minor", 5), 5)
    return {**new, "cells": named, "nbformat_minor": minor}, len(changed)


def _results(cell: Cell) -> Cell:
    return {key: cell.get(key) for key in ("outputs", "execution_count")}


def _without_stale_outputs(cells: list[Cell], changed: list[Cell], ran: list[Cell]) -> list[Cell]:
    """The book's outputs are of its own starters. None stays on a cell that uses the reader's."""
    theirs: set[str] = set()  # The variables that now depend on the reader's cells
    result = []
    for cell in cells:
        if cell.get("cell_type") == "code":
            text = "".join(cell["source"])
            parts = kernel_cell(text)
            made = {variable_in(parts.line)} if parts else words(" ".join(_ASSIGNED.findall(text)))
            used = words(parts.line if parts else text) - made
            is_affected = cell in changed or bool(used & theirs)
            theirs = theirs | made if is_affected else theirs - made
            if is_affected and cell not in changed and cell not in ran:
                cell = {**cell, "outputs": [], "execution_count": None}
        result.append(cell)
    return result
