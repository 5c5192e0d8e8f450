"""Mark many submissions. Each has a process of its own, so that a bad one costs only its row."""

import contextlib
import csv
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from ..compiler import version
from ..errors import CompileError, LadderError
from ..exercises import Exercise, Grade
from ..exercises.grading import assess
from .submissions import submitted

SOLVED, OVER_BUDGET, WRONG, NOT_JUDGED = "solved", "over budget", "wrong", "not judged"
_LONGEST_MESSAGE = 600
_WORKER = "from ladderkit.cli.marking import serve; serve()"
_ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass
class Row:
    file: str
    status: str
    message: str
    mark: float = 0
    counts: dict[str, float] = field(default_factory=dict)


def mark_all(exercise: Exercise, files: list[str], jobs: int, seconds: int) -> Iterator[Row]:
    """A row for each file, in their order."""
    version()  # Without a compiler, no file would fare better than the first.
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor(jobs) as pool:
        yield from pool.map(lambda file: _mark_apart(exercise, file, seconds, empty), files)


def _mark_apart(exercise: Exercise, file: str, seconds: int, empty: str) -> Row:
    try:
        done = subprocess.run(
            [sys.executable, "-c", _WORKER],
            input=pickle.dumps((exercise, file, os.path.abspath(file))),
            capture_output=True,
            timeout=seconds,
            cwd=empty,  # Python imports from there, and a class's folder may hold a numpy.py.
            env={**os.environ, **_ONE_CORE, "LADDERKIT_BACKEND": "sim"},
        )
    except subprocess.TimeoutExpired:
        return Row(file, NOT_JUDGED, f"It was stopped after {seconds} s. --seconds allows more.")
    if done.returncode:
        last_words = "".join(done.stderr.decode(errors="replace").splitlines()[-1:])
        return Row(file, NOT_JUDGED, f"Marking ended with status {done.returncode}. {last_words}")
    return Row(**json.loads(done.stdout))


def serve() -> None:
    exercise, file, path = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(OSError):
        os.chdir(os.path.dirname(path))  # A cell's headers lie beside its notebook.
    with contextlib.redirect_stdout(io.StringIO()):  # The kernel's printf
        row = mark_one(exercise, file, Path(path))
    print(json.dumps(vars(row)))


def mark_one(exercise: Exercise, file: str, path: Path) -> Row:
    notes: list[str] = []
    try:
        result = assess(exercise, submitted(path, exercise, notes))
    except LadderError as error:
        result = Grade(exercise, ["error"], remarks=[str(error)], error=error)
    counted = exercise.counted if result.counts else []
    counts = {name: getattr(result.counts, name) for name in counted}
    message = " ".join(" ".join([*notes, result.reason]).split())
    if len(message) > _LONGEST_MESSAGE:
        message = message[: _LONGEST_MESSAGE - 1] + "…"
    return Row(file, _status(result), message, result.mark, counts)


def _status(result: Grade) -> str:
    """What is not judged needs a teacher's eye. Code that does not compile is merely wrong."""
    if result.right:
        return NOT_JUDGED if result.is_borrowed else SOLVED if result.ok else OVER_BUDGET
    has_faults = result.verdict is not None and bool(result.verdict.faults)
    return WRONG if has_faults or type(result.error) is CompileError else NOT_JUDGED


def write_csv(exercise: Exercise, rows: Iterable[Row], out: TextIO) -> Iterator[Row]:
    """Write each row as it comes, and pass it on."""
    counts = exercise.counted
    if isinstance(out, io.TextIOWrapper):  # Windows would write a file in its own code page.
        out.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["file", "right", "within_budget", "mark", "status", *counts, "message"])
    for row in rows:
        answers = (row.status in (SOLVED, OVER_BUDGET), row.status == SOLVED)
        figures: list[Any] = [row.counts.get(name, "") for name in counts]
        cells = [*map(json.dumps, answers), f"{row.mark:g}", row.status, *figures]
        writer.writerow([_as_text(row.file), *cells, _as_text(row.message)])
        out.flush()
        yield row


def _as_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula."""
    text = text.replace("\r", " ").replace("\n", " ")
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] == "\t" else text
