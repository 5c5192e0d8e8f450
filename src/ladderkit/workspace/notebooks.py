"""Read a notebook, and hash what a reader can change in it."""

import hashlib
import json
from typing import Any

Notebook = dict[str, Any]
Cell = dict[str, Any]


def parse(content: bytes) -> Notebook | None:
    """None for a file that is no notebook, such as one with git's conflict marks in it."""
    try:
        notebook = json.loads(content)
        return notebook if all(map(cell_hash, notebook["cells"])) else None
    except (ValueError, TypeError, KeyError):
        return None


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def cell_hash(cell: Cell) -> str:
    return short_hash("".join(cell["source"]).strip())[:8]


def code_hash(notebook: Notebook) -> str:
    """What a recorded chapter's stamp holds of its code."""
    code = (cell for cell in notebook["cells"] if cell.get("cell_type") == "code")
    return short_hash([text for cell in code if (text := "".join(cell["source"]).strip())])


def is_as_recorded(notebook: Notebook) -> bool:
    stamp = notebook.get("metadata", {}).get("recorded", {})
    return stamp.get("code") in (None, code_hash(notebook))


def work_hash(content: bytes) -> str:
    """A hash of a file, less what JupyterLab rewrites when it merely opens and saves a notebook."""
    if not (notebook := parse(content)):
        return hashlib.sha256(content).hexdigest()
    return short_hash(
        _joined([[cell["source"], cell.get("outputs", [])] for cell in notebook["cells"]])
    )


def _joined(value: object) -> object:
    """A notebook may hold any text whole, or as a list of lines."""
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items() if key != "metadata"}
    if isinstance(value, list):
        return (
            "".join(value) if all(type(item) is str for item in value) else [*map(_joined, value)]
        )
    return value


def serialized(notebook: Notebook) -> bytes:
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode(errors="replace")


def output_hash(cell: Cell) -> str:
    return short_hash(_joined([cell["source"], cell.get("outputs", [])]))[:8]
