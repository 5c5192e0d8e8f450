"""Exercises that grade themselves: correctness first, then a budget in the simulator's counts.

An exercise is two files in kernels/exercises/: its solution, NAME.cu, and its terms, NAME.json.
"""

import json
import re
from dataclasses import dataclass, field
from html import escape
from typing import Any

from ..dims import Dims
from ..display import Table, folded, message
from ..errors import InputError, LadderError, SetupError, quote, spell_sizes
from ..inspection.listing import show
from ..kernel import Kernel, Product
from ..ladder.rungs import as_kernel
from ..paths import KERNELS
from ..tracing import Counts, Trace, trace
from ..verification import Verdict, verify
from .progress import mark_solved

EXERCISES = KERNELS / "exercises"
OWN_TASK = "This exercise is the plain product, C = A · B, so the kernel's own task is set aside."


@dataclass(frozen=True)
class Exercise:
    name: str
    chapter: str
    launch: dict[str, Any]  # The solution's block, tile and shared bytes.
    dims: Dims  # Where the budget is counted.
    hints: list[str]
    starter_fails: str  # The fault kind, or the count, that the starter is meant to fail on.
    previous: str | None  # A rung that must fail the budget.
    at_most: dict[str, float] = field(default_factory=dict)
    at_least: dict[str, float] = field(default_factory=dict)
    multiples: Dims = (1, 1, 1)
    dtype: str = "float32"

    @classmethod
    def named(cls, name: str) -> "Exercise":
        if name not in names():
            raise InputError(f"There is no exercise {name!r}. There are: {', '.join(names())}.")
        terms = json.loads((EXERCISES / f"{name}.json").read_text(encoding="utf-8"))
        shapes = {key: tuple(terms[key]) for key in ("dims", "multiples") if key in terms}
        return cls(name, **{**terms, **shapes})

    def missed(self, counts: Counts) -> list[str]:
        """The counts that are outside the budget."""
        over = [key for key, limit in self.at_most.items() if _count(counts, key) > limit]
        return over + [key for key, limit in self.at_least.items() if _count(counts, key) < limit]

    def solution(self) -> Kernel:
        return Kernel(EXERCISES / f"{self.name}.cu", **self.launch, dtype=self.dtype)


def names() -> list[str]:
    return sorted(path.stem for path in EXERCISES.glob("*.json"))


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

    @property
    def ok(self) -> bool:
        return not self.failed

    def __bool__(self) -> bool:
        return self.ok

    def _headline(self) -> str:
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

    def _repr_html_(self) -> str:
        launch = self.exercise.launch
        options = " ".join(
            f"--{key} {','.join(map(str, value)) if isinstance(value, list) else value}"
            for key, value in launch.items()
            if value
        )
        solution = show(EXERCISES / f"{self.exercise.name}.cu")._repr_html_()
        parts = [
            f"<p><b>{self._headline()}</b></p>",
            *(part._repr_html_() for part in self._evidence()),
            *map(message, self.remarks),
            *(
                folded(f"Hint {number}", f"<p>{escape(hint)}</p>")
                for number, hint in enumerate(self.exercise.hints, 1)
            ),
            folded("A solution", f"<p>Launched with <code>{options}</code>.</p>{solution}"),
        ]
        return f'<div class="lk-grade">{"".join(parts)}</div>'


def grade(name: str, kernel: Kernel | str) -> Grade:
    """Verify `kernel`, then hold its counts to the exercise's budget. A wrong one never raises.

    Both happen in the simulator, so that a grade is the same on every card.
    """
    exercise, kernel = Exercise.named(name), as_kernel(kernel)
    aside = [] if isinstance(kernel.task, Product) else [OWN_TASK]
    if not kernel.trusted:  # A trusted kernel is right on every shape.
        # The launch and the layout are the reader's. The task and its accuracy are the exercise's.
        task = Product(kernel.layout)
        kernel = kernel.but(multiples=exercise.multiples, task=task, asked_precision=None)
    result = Grade(exercise)
    try:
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
        result.failed, result.remarks = ["error"], [*aside, str(error)]
        return result

    result.failed = exercise.missed(counts)
    over = (key for key in result.failed if key in exercise.at_most and hasattr(Counts, key))
    result.remarks = [_biggest_spender(counts, key, kernel.source) for key in over]
    if "fma_share" in result.failed:
        result.remarks.append(_biggest_overhead(counts, kernel.source))
    if result.ok and not kernel.trusted:  # One of our own rungs is not the reader's work.
        mark_solved(name)
    return result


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
