"""Exercises that grade themselves: correctness first, then a budget in the simulator's counts.

An exercise is two files in kernels/exercises/: its solution, NAME.cu, and its terms, NAME.json.
A teacher's own is its terms alone.
"""

import re
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.program import Program
from ..compiler.scan import Scan, declarations, expand, without_comments, words
from ..display import Table, folded, message
from ..errors import InputError, LadderError, SetupError, public, quote, spell_sizes
from ..inspection.listing import show
from ..kernel import Kernel, Product
from ..ladder.rungs import as_kernel
from ..paths import KERNELS
from ..tracing import Counts, Trace, trace
from ..verification import Verdict, verify
from .progress import mark_solved
from .terms import EXERCISES, Exercise

BORROWED = "This is the course's own code, so it earns no marks and is not recorded as solved."
OWN_TASK = "This exercise is the plain product, C = A · B, so the kernel's own task is set aside."


def _count(counts: Counts, name: str) -> float:
    return getattr(counts, name)  # type: ignore[no-any-return]


def figure_text(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


@dataclass(repr=False)
class Grade:
    """`ok`, and in `failed` the fault kinds or counts that stand in the way."""

    exercise: Exercise
    failed: list[str] = field(default_factory=list)
    verdict: Verdict | None = None
    counts: Trace | None = None
    remarks: list[str] = field(default_factory=list)
    error: LadderError | None = None  # What kept it from being judged
    is_borrowed: bool = False  # It is a rung, or runs the multiply of a course file.

    @property
    def ok(self) -> bool:
        return not self.failed

    def __bool__(self) -> bool:
        return self.ok

    @property
    def right(self) -> bool:
        """Whether it multiplies correctly, whatever it spends."""
        return self.counts is not None

    @property
    def mark(self) -> float:
        """Nothing unless it is right. The budget's marks are shared evenly among its counts."""
        if not self.right or self.is_borrowed:
            return 0
        marks, counts = self.exercise.marks, {*self.exercise.at_most, *self.exercise.at_least}
        return round(marks["right"] + marks["budget"] * (1 - len(self.failed) / len(counts)), 2)

    @property
    def reason(self) -> str:
        """In short, why it lacks full marks."""
        if self.verdict is not None and not self.verdict.ok:
            return str([*self.verdict.faults, self.verdict.not_simulated][0])
        if self.is_borrowed or not self.right:
            return " ".join(self.remarks)
        rows = (row for row in self._budget().rows if row[-1] == "missed")
        return " ".join(
            f"It has {yours} {name}; the budget is {limit}." for name, yours, limit, _ in rows
        )

    def _headline(self) -> str:
        if self.ok and self.is_borrowed:
            return "The kernel is right, and within its budget."
        if self.ok:
            return "Solved: the kernel is right, and within its budget."
        if self.counts:
            return "Not solved yet: the kernel is right, but it misses its budget."
        return "Not solved yet."

    def _budget(self) -> Table:
        terms = (("at most", self.exercise.at_most), ("at least", self.exercise.at_least))
        rows = [
            [
                name.replace("_", " "),
                figure_text(_count(self.counts, name)) if self.counts else "–",
                f"{side} {figure_text(limit)}",
                "" if not self.counts else "missed" if name in self.failed else "met",
            ]
            for side, limits in terms
            for name, limit in limits.items()
        ]
        caption = f"Counted by the simulator at {spell_sizes(self.exercise.dims)}."
        return Table(["count", "yours", "budget", ""], rows, caption)

    def _evidence(self) -> list[Any]:
        wrong = self.verdict is not None and not self.verdict.ok
        return [self.verdict, self._budget()] if wrong else [self._budget()]

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *map(repr, self._evidence()), *self.remarks])

    def _solution(self) -> str:
        options = " ".join(
            f"--{key} {','.join(map(str, value)) if isinstance(value, list) else value}"
            for key, value in self.exercise.launch.items()
            if value
        )
        solution = show(EXERCISES / f"{self.exercise.name}.cu")._repr_html_()
        return folded("A solution", f"<p>Launched with <code>{options}</code>.</p>{solution}")

    def _repr_html_(self) -> str:
        parts = [
            f"<p><b>{self._headline()}</b></p>",
            *(part._repr_html_() for part in self._evidence()),
            *map(message, self.remarks),
            *(
                folded(f"Hint {number}", f"<p>{escape(hint)}</p>")
                for number, hint in enumerate(self.exercise.hints, 1)
            ),
            self._solution() if self.exercise.is_ours else "",
        ]
        return f'<div class="lk-grade">{"".join(parts)}</div>'


@public
def grade(name: str | Path, kernel: Kernel | str) -> Grade:
    """Verify `kernel`, then hold its counts to the exercise's budget. A wrong one never raises.

    Both happen in the simulator, so that a grade is the same on every card. `name` is one of the
    course's exercises, or a teacher's .json file of terms. The result has `ok`, `right` and `mark`.
    """
    result = assess(Exercise.named(name), as_kernel(kernel))
    if result.ok and result.exercise.is_ours and not result.is_borrowed:
        mark_solved(result.exercise.name)
    return result


def assess(exercise: Exercise, kernel: Kernel) -> Grade:
    """As `grade`, with no record kept."""
    aside = [] if isinstance(kernel.task, Product) else [OWN_TASK]
    if not kernel.trusted:  # A trusted kernel is right on every shape.
        # The launch is the reader's, as is a layout that the terms leave open. The rest is not.
        task = Product(exercise.launch.get("layout", kernel.layout))
        kernel = kernel.but(multiples=exercise.multiples, task=task, asked_precision=None)
    result = Grade(exercise, is_borrowed=kernel.trusted or _borrows_multiply(kernel.program))
    try:
        if not kernel.trusted and _is_cheaper(kernel, exercise.dtype):
            raise InputError(f"In this exercise A and B are {exercise.dtype}, and C is float32.")
        result.verdict = verify(kernel, live=False)
        if result.verdict.ok:  # The budget's own shape may be larger than any that verify chose.
            result.verdict = verify(kernel, exercise.dims, live=False)
        if not result.verdict.ok:
            notes = result.verdict.notes  # Advice to change the exercise's terms leads nowhere.
            notes[:] = [each for each in notes if not re.search("--(multiples|precision)", each)]
            result.failed = [fault.kind for fault in result.verdict.faults] or ["not simulated"]
            result.remarks = aside
            return result
        result.counts = counts = trace(kernel, exercise.dims)
    except SetupError:
        raise
    except LadderError as error:
        result.failed, result.remarks, result.error = ["error"], [*aside, str(error)], error
        return result

    result.failed = exercise.missed(counts)
    over = (key for key in result.failed if key in exercise.at_most and hasattr(Counts, key))
    result.remarks = [_biggest_spender(counts, key, kernel.source) for key in over]
    if "fma_share" in result.failed:
        result.remarks.append(_biggest_overhead(counts, kernel.source))
    result.remarks += [BORROWED] * result.is_borrowed
    return result


def _borrows_multiply(program: Program) -> bool:
    """Whether it runs a whole multiply from a course file. Helpers like `ldmatrix` are fair."""
    headers = dict(program.headers)
    ours = {name for name in headers if name.endswith(".cu") and (KERNELS / name).is_file()}
    own = [program.entry, program.text, *(headers[name] for name in headers.keys() - ours)]
    offered = declarations(Scan(headers[name]) for name in ours)
    calls = {each.function: words(each.code) for each in offered if each.function}
    used = expand(words(" ".join(map(without_comments, own))), calls)
    return any(
        each.function in used and {"C", "M", "K", "N"} <= set(each.parameter_names)
        for each in offered
    )


def _is_cheaper(kernel: Kernel, dtype: str) -> bool:
    """Shorter types would move fewer bytes or get a looser bound, and integers do no FMAs."""
    is_short = kernel.dtype.itemsize < np.dtype(dtype).itemsize or kernel.precision == "integer"
    return is_short or np.dtype(kernel.types.get("D", kernel.types["C"]).dtype).itemsize < 4


def _biggest_spender(counts: Trace, key: str, source: str) -> str:
    line = max(counts.by_line, key=lambda line: _count(counts.by_line[line], key))
    spent, total = (figure_text(_count(each, key)) for each in (counts.by_line[line], counts))
    what = key.replace("_", " ")
    return f"Line {line} spends the most: {spent} of the {total} {what}.\n{quote(source, line)}"


def _biggest_overhead(counts: Trace, source: str) -> str:
    others = {n: each.instructions - each.fma_instructions for n, each in counts.by_line.items()}
    line = max(others, key=others.__getitem__)
    return (
        f"Line {line} spends the most instructions that are not FMAs: {others[line]:,}.\n"
        f"{quote(source, line)}"
    )
