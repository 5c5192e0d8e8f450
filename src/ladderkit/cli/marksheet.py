"""A class's rows: as text, as CSV, and as a file for a spreadsheet."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..exercises import Exercise
from ..paths import write_atomically
from .marking import OVER_BUDGET, SOLVED, Marked


def print_rows(exercise: Exercise, rows: Iterable[Marked], as_csv: bool) -> list[Marked]:
    """Print each row as it comes, and give them all."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    printed: list[Marked] = []
    if as_csv and isinstance(sys.stdout, io.TextIOWrapper):  # Windows would use its code page.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for row in rows:
        if as_csv:
            writer.writerows(([_titles(exercise)] if not printed else []) + [_cells(exercise, row)])
        else:
            mark = f"{row.mark:g} of {sum(exercise.marks.values()):g}"
            print(f"{row.file}: {row.status}, {mark}. {row.message}".rstrip())
        sys.stdout.flush()
        printed.append(row)
    return printed


def check_place(path: Path) -> None:
    """Refuse before the marking, and never write over a submission or the terms."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"--output takes a name that ends in .csv, not {path.name}.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}. Is its folder there?")


def save(exercise: Exercise, rows: Iterable[Marked], path: Path) -> None:
    """Excel takes a CSV for UTF-8 only if it starts with a byte order mark."""
    text = io.StringIO()
    csv.writer(text).writerows([_titles(exercise), *(_cells(exercise, row) for row in rows)])
    try:
        write_atomically(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Is it open in Excel?") from error


def _titles(exercise: Exercise) -> list[str]:
    counts = exercise.counted
    return ["file", "right", "within_budget", "mark", "status", *counts, "message", "student"]


def _cells(exercise: Exercise, row: Marked) -> list[object]:
    answers = map(json.dumps, (row.status in (SOLVED, OVER_BUDGET), row.status == SOLVED))
    figures = [row.counts.get(name, "") for name in exercise.counted]
    texts = map(_as_text, (row.message, row.student))
    return [_as_text(row.file), *answers, f"{row.mark:g}", row.status, *figures, *texts]


def _as_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula."""
    text = text.replace("\r", " ").replace("\n", " ")
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] == "\t" else text
