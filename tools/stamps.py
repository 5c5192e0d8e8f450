"""Name the chapters in which something that a reader would see is out of date or missing.

A chapter's stamp holds hashes of its code, its stored outputs and its measurements, and of what
each cell says when the chapter runs without a GPU. The check runs it so again. Thus it follows
listings, counts, messages, launch shapes and rules, and passes over whatever no cell shows.
"""

import os
import re
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbformat import NotebookNode

import chapters
import ladderkit as lk
import outputs
from ladderkit.benchmarking import ALL_SHAPES, SUITE, recording
from ladderkit.paths import write_atomically
from ladderkit.runtime.backend import CARD_VARIABLE
from ladderkit.workspace.notebooks import code_hash, short_hash

ROOT = Path(__file__).resolve().parents[1]
TAG = "recorded"  # Of the cell that states the card and date, and the stamp's key in the metadata.
BENCH = "bench"
RESULTS = "results"  # It shows the benchmarks' measurements beside its own.
LADDER_PLOT = "book/_static/ladder.svg"  # For the README and the landing page.

# Markup and drawings vary with the libraries' versions, and a picture's `alt` says what it shows.
_MARKUP = re.compile(r'<(?:[^>]*? alt="([^"]*)")?[^>]*>')
_ROUNDING_ERROR = re.compile(r"\b\d(?:\.\d+)?e-\d+")  # NumPy's vary with the processor.


def measurements(root: Path, name: str) -> Path:
    return root / "src/ladderkit/recordings" / name


def sign(notebook: NotebookNode, card: str, date: str) -> None:
    """Say where and when the notebook ran: in a cell for readers, in the metadata for `check`."""
    notebook.metadata[TAG] = {
        "card": card,
        "date": date,
        "code": code_hash(notebook),
        "outputs": _outputs_hash(notebook),
    }
    if not _notices(notebook):
        cell = nbformat.v4.new_markdown_cell(id=TAG, metadata={"tags": [TAG]})
        below_title = 1 if notebook.cells and notebook.cells[0].cell_type == "markdown" else 0
        notebook.cells.insert(below_title, cell)
        notebook.nbformat_minor = max(notebook.nbformat_minor, 5)  # Cells have ids from 4.5 on.
        for number, cell in enumerate(notebook.cells):
            cell.setdefault("id", f"cell-{number}")
    for cell in _notices(notebook):
        cell.source = (
            f"*This chapter's stored outputs were recorded on one {card}, on {date}. On Colab, "
            "first [install the course](../reference/getting-started.md#Colab).*"
        )


def stamp(notebook: NotebookNode, path: Path, root: Path) -> None:
    """Add to a signed notebook its measurements' hash, and what its cells say without a GPU."""
    notebook.metadata[TAG]["measurements"] = _folder_hash(measurements(root, path.stem))
    notebook.metadata[TAG]["replayed"] = " ".join(_replayed(notebook, path, root))


def check(path: Path, root: Path) -> str | None:
    """Why the notebook must be recorded again, or None if it is current."""
    notebook = nbformat.read(path, as_version=4)
    stamped = notebook.metadata.get(TAG, {})
    if "replayed" not in stamped:
        return "never recorded"
    if stamped["code"] != code_hash(notebook):
        return "its code changed"
    if stamped["outputs"] != _outputs_hash(notebook):
        return "its outputs are not the recorded ones"
    said = "".join(cell.source for cell in _notices(notebook))
    if stamped["card"] not in said or stamped["date"] not in said:
        return "it does not state its card and date"
    if stamped["measurements"] != _folder_hash(measurements(root, path.stem)):
        return "its measurements are missing or changed"
    try:
        now = _replayed(notebook, path, root)
    except lk.LadderError as error:
        return f"it no longer runs: {str(error).splitlines()[0]}"
    cells = zip(chapters.code_cells(notebook), stamped["replayed"].split(), now, strict=True)
    changed = [cell.source.strip().splitlines()[-1] for cell, old, new in cells if old != new]
    more = f" (and {len(changed) - 1} more)" if len(changed) > 1 else ""
    return f"`{changed[0].strip()}` now shows something else{more}" if changed else None


def _replayed(notebook: NotebookNode, path: Path, root: Path) -> list[str]:
    """A hash for each code cell, of what it says in the simulator. _build/ remembers the last."""
    # A chapter with measurements replays its own, so that recording another cannot change it.
    folder = measurements(root, path.stem)
    folder = folder if folder.is_dir() and path.stem != RESULTS else folder.parent
    code = [*root.glob("src/**/*.py"), *root.glob("tools/*.py"), *root.glob("kernels/**/*.*")]
    inputs = short_hash([code_hash(notebook), _folder_hash(folder), _files_hash(code)])
    memo = root / "_build/replayed" / path.stem
    known, *hashes = memo.read_text().split() if memo.is_file() else [""]
    if known != inputs:
        unset = (recording.VARIABLE, CARD_VARIABLE)
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= {"LADDERKIT_BACKEND": "sim", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        setup = (
            "import sys; sys.modules['torch'] = None\n"  # Not every machine has it.
            "import pathlib, ladderkit.benchmarking.recording as _recording\n"
            f"_recording.RECORDINGS = pathlib.Path({str(folder)!r})"
        )
        ran = chapters.run(path, env, setup)
        outputs.tidy(ran, root)
        hashes = [short_hash(_said(cell))[:6] for cell in chapters.code_cells(ran)]
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(memo, " ".join([inputs, *hashes]))
    return hashes


def _said(cell: NotebookNode) -> str:
    """The words and figures of a cell's outputs. Warnings belong to the machine."""
    parts = []
    for output in (each for each in cell.outputs if each.get("name") != "stderr"):
        data = output.get("data", {})
        html = _MARKUP.sub(lambda tag: tag[1] or "", data.get("text/html", ""))
        parts.append(
            html or data.get("text/plain") or output.get("text") or output.get("evalue", "")
        )
    return _ROUNDING_ERROR.sub("", "\n".join(parts))


def check_bench(root: Path) -> str | None:
    """Why what `ladderkit bench` shows without a GPU must be recorded again, or None."""
    if not any(measurements(root, BENCH).glob("*.json")) or not (root / LADDER_PLOT).is_file():
        return "its measurements or its plot are missing"
    runs = [lk.benchmark(dims=dims, live=False) for dims in ALL_SHAPES]
    runs += [lk.benchmark("auto", dims, live=False) for dims in SUITE]
    missing = dict.fromkeys(label for run in runs for label in run.missing)
    return f"it has no recording of {', '.join(missing)}" if missing else None


def _notices(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if TAG in cell.metadata.get("tags", [])]


def _outputs_hash(notebook: NotebookNode) -> str:
    shown = (output for cell in chapters.code_cells(notebook) for output in cell.outputs)
    return short_hash(
        [[output.get(part) for part in ("text", "data", "evalue")] for output in shown]
    )


def _files_hash(paths: Iterable[Path]) -> str:
    return short_hash(sorted((path.name, path.read_text("utf-8", "replace")) for path in paths))


def _folder_hash(folder: Path) -> str:
    return _files_hash(folder.rglob("*.json"))


def main(root: Path = ROOT) -> int:
    paths = chapters.find(root)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reasons = pool.map(lambda path: check(path, root), paths)
        found = {BENCH: check_bench(root)}
        found |= {path.stem: reason for path, reason in zip(paths, reasons, strict=True)}
    stale = {name: reason for name, reason in found.items() if reason}
    for name, reason in stale.items():
        print(f"{name}: {reason}")
    if stale:
        print(f'On a GPU, run: make record CHAPTERS="{" ".join(stale)}"')
        return 1
    print(f"All {len(paths)} recordings are current.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
