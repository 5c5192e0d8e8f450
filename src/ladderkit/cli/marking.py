"""Mark many submissions. Each has a process of its own, so that a bad one costs only its row."""

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..compiler import version
from ..errors import CompileError, LadderError, OffTerms
from ..exercises import Exercise, Grade
from ..exercises.grading import assess
from ..workers import ONE_CORE
from .classroom import Submission
from .submissions import calls_grade, kernel_names, submitted

SOLVED, OVER_BUDGET, WRONG, NOT_JUDGED = "solved", "over budget", "wrong", "not judged"
MAX_KERNELS = 8  # Of one submission
_LONGEST_MESSAGE = 600
_WORKER = "from ladderkit.cli.marking import serve; serve()"


@dataclass
class Marked:
    file: str
    status: str
    message: str
    mark: float = 0
    counts: dict[str, float] = field(default_factory=dict)
    student: str = ""


def mark_all(
    exercise: Exercise, submissions: list[Submission], jobs: int, seconds: int
) -> Iterator[Marked]:
    """A row for each submission, in their order."""
    version()  # Without a compiler, none would fare better than the first.
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor(jobs) as pool:
        rows = pool.map(
            lambda handed_in: _mark_apart(exercise, handed_in, seconds, empty), submissions
        )
        for row, submission in zip(rows, submissions, strict=True):
            yield replace(row, student=submission.student)


def _mark_apart(exercise: Exercise, submission: Submission, seconds: int, empty: str) -> Marked:
    file = submission.shown
    try:
        done = subprocess.run(
            [sys.executable, "-c", _WORKER],
            input=pickle.dumps((exercise, submission)),
            capture_output=True,
            timeout=seconds,
            cwd=empty,  # Python imports from there, and the compiler looks there for headers.
            env={**os.environ, **ONE_CORE, "LADDERKIT_BACKEND": "sim"},
        )
    except subprocess.TimeoutExpired:
        return Marked(file, NOT_JUDGED, f"It was stopped after {seconds} s. --seconds allows more.")
    if done.returncode:
        last_words = "".join(done.stderr.decode(errors="replace").splitlines()[-1:])
        return Marked(
            file, NOT_JUDGED, f"Marking ended with status {done.returncode}. {last_words}"
        )
    return Marked(**json.loads(done.stdout))


def serve() -> None:
    exercise, submission = pickle.load(sys.stdin.buffer)
    with contextlib.redirect_stdout(io.StringIO()):  # The kernel's printf
        row = mark_submission(exercise, submission)
    print(json.dumps(vars(row)))


def mark_submission(exercise: Exercise, submission: Submission) -> Marked:
    """Where several kernels could be meant, each is judged, and the best is marked."""
    paths = [answer for answer in submission.answers if calls_grade(answer, exercise)]
    choices = [x for path in paths or submission.answers for x in _choices(submission, path)]
    if not 0 < len(choices) <= MAX_KERNELS:
        many = f"It has {len(choices)} kernels that could be meant; the limit is {MAX_KERNELS}."
        reason = many if choices else submission.problem or "It has no .cu file or notebook."
        return Marked(submission.shown, NOT_JUDGED, reason)
    rows = {}
    for path, name in choices:
        label = " in ".join(([f"`{name}`"] if name else []) + [path.name])
        row = mark_one(exercise, submission.answers[path], path, submission, name)
        rows[label if label not in rows else row.file] = row
        if row.status == SOLVED:
            break
    if submission.problem:
        rows["the rest"] = Marked(submission.shown, NOT_JUDGED, submission.problem)
    # What cannot be judged may be the real answer, so only a solved kernel goes before it.
    best = max(
        rows, key=lambda x: (rows[x].status == SOLVED, rows[x].status == NOT_JUDGED, rows[x].mark)
    )
    row = rows.pop(best)
    if rows or len(choices) > 1:
        others = "".join(f" {label} is {other.status}." for label, other in rows.items())
        row.message = _brief(f"Of several kernels, this row is of {best}.{others} {row.message}")
    return row


def _choices(submission: Submission, path: Path) -> list[tuple[Path, str | None]]:
    with contextlib.suppress(LadderError):  # Its row will say so.
        if len(names := kernel_names(path, submission.headers_for(path))) > 1:
            return [(path, name) for name in reversed(names)]  # The latest is the likeliest.
    return [(path, None)]


def mark_one(
    exercise: Exercise,
    file: str,
    path: Path,
    submission: Submission | None = None,
    name: str | None = None,
) -> Marked:
    """One kernel of one file. By default the file is a submission of its own."""
    notes: list[str] = []
    kernel = None
    try:
        headers = (submission or Submission.of_file(path, file)).headers_for(path)
        kernel = submitted(path, exercise, notes, headers, name)
        result = assess(exercise, kernel)
    except LadderError as error:
        result = Grade(exercise, ["error"], remarks=[str(error)], error=error)
    status = _status(result)
    if kernel and isinstance(result.error, CompileError):  # Its message has the kernel's notes.
        status = NOT_JUDGED if kernel.lacks_headers else status
    elif kernel:
        notes += kernel.notes
    counted = exercise.counted if result.counts else []
    counts = {count: getattr(result.counts, count) for count in counted}
    return Marked(file, status, _brief(" ".join([*notes, result.reason])), result.mark, counts)


def _brief(message: str) -> str:
    message = " ".join(message.split())
    return message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 1] + "…"


def _status(result: Grade) -> str:
    """What is not judged needs a teacher's eye. Code that does not compile is merely wrong."""
    if result.right:
        return NOT_JUDGED if result.is_borrowed else SOLVED if result.ok else OVER_BUDGET
    has_faults = result.verdict is not None and bool(result.verdict.faults)
    return WRONG if has_faults or type(result.error) in (CompileError, OffTerms) else NOT_JUDGED
