"""Predictions. Each is answered in kernels/exercises/answers/, so its cell gives nothing away."""

import json
import math
import numbers
import re
from dataclasses import dataclass
from html import escape
from typing import Any

from ..display import folded
from ..errors import InputError
from .grading import EXERCISES, figure_text
from .progress import mark_solved

ANSWERS = EXERCISES / "answers"

# The book's answer box, in ladder.js, reads a guess in the same way.
_NUMBER = re.compile(r"[x×]?\s*([-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?)\s*(?:x|×|times)?")


@dataclass(frozen=True, repr=False)
class Prediction:
    """A guess beside the truth, which stays folded away until it is asked for."""

    guess: Any
    actual: Any
    why: str
    ok: bool
    tolerance: float = 0
    evidence: Any = None
    expected: Any = None  # What the course says that `actual` is.

    @property
    def holds(self) -> bool:
        """Whether the cell computed the answer that `why` explains."""
        return _matches(self.expected, self.actual, self.tolerance)

    def __repr__(self) -> str:
        if self.guess is None:
            return "Not answered yet: replace None with your prediction, and run the cell again."
        return f"Right: {self.guess}." if self.ok else f"Not {self.guess}. Try again."

    def _repr_html_(self) -> str:
        actual = figure_text(self.actual) if type(self.actual) in (int, float) else str(self.actual)
        answer = f"<p><b>{escape(actual)}.</b> {escape(self.why)}</p>"
        answer += "" if self.evidence is None else self.evidence._repr_html_()
        return (
            f'<div class="lk-prediction" data-answer="{escape(str(self.actual))}" '
            f'data-tolerance="{float(self.tolerance)}"><p><b>{escape(repr(self))}</b></p>'
            f"{folded('The answer', answer, 'lk-spoiler')}</div>"
        )


def _matches(guess: Any, actual: Any, tolerance: float) -> bool:
    text = str(guess).strip().lower()
    if isinstance(guess, str) and (number := _NUMBER.fullmatch(text)):
        guess = float(number[1].replace(",", ""))
    if isinstance(guess, numbers.Real) and isinstance(actual, numbers.Real):
        return math.isclose(guess, actual, abs_tol=tolerance * abs(float(actual)))
    return guess is not None and text == str(actual).strip().lower()


def predict(
    name: str, guess: Any, actual: Any = None, tolerance: float = 0, *, evidence: Any = None
) -> Prediction:
    """Compare a prediction with what a cell computed, or else with the course's own answer.

    `tolerance` is a fraction of `actual`. `evidence` is a picture or table that would give the
    answer away, and so is folded away with it.
    """
    if name not in [path.stem for path in ANSWERS.glob("*.json")]:
        raise InputError(f"There is no prediction {name!r}.")
    key = json.loads((ANSWERS / f"{name}.json").read_text(encoding="utf-8"))
    actual = key["answer"] if actual is None else actual
    ok = _matches(guess, actual, tolerance)
    result = Prediction(guess, actual, key["why"], ok, tolerance, evidence, key["answer"])
    if result.ok and result.holds:
        mark_solved(name)
    return result
