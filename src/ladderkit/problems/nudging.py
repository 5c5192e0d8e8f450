"""How far a task's outputs move when its inputs are nudged, as rounding would nudge them.

A sum that cancels is small beside its terms, and its error is of their size. Only floats are
nudged: integers, and the bits packed in them, are exact.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..elements import Array, is_float
from ..errors import InputError
from .problem import Problem

Changes = dict[str, Array]  # By an output's name

_MANY_PAIRS, _FEW_PAIRS = 8, 4
_LARGE = 2**18  # Elements in all. A reference this large is slow, and gets few pairs.
_TINY, _SMALL = 2.0**-40, 2.0**-17  # Only a jump moves an output as far for one as for the other.


def finite(values: Array) -> Array:
    """In float64, with 0 for NaN and infinity."""
    return np.where(np.isfinite(values), values, 0).astype(np.float64, copy=False)


class Nudger:
    """`answer` gives the task's outputs for some inputs."""

    def __init__(
        self, problem: Problem, answer: Callable[[Mapping[str, Array]], dict[str, Array]]
    ) -> None:
        self._problem, self._answer = problem, answer
        self._rng = np.random.default_rng(0)
        self._floats = {
            name: problem.known[name]
            for name, operand in problem.inputs.items()
            if is_float(operand.dtype)
        }
        self._draws: dict[str, Array] = {}  # Which random number each element takes; 0 is none.
        if self._floats and self._is_on_a_jump():
            for name, values in self._floats.items():
                self._draws[name] = _draws_at_a_jump(values, problem.inputs[name].dtype)

    def pairs(self, unit: float) -> Iterator[tuple[Changes, Changes]]:
        """The changes from a random nudge of up to `unit`, and from its opposite."""
        elements = sum(operand.start.size for operand in self._problem.operands.values())
        count = _FEW_PAIRS if elements > _LARGE else _MANY_PAIRS
        for _ in range(count if self._floats else 0):
            direction = self._direction()
            yield self._changes(direction, unit), self._changes(direction, -unit)

    def _direction(self) -> dict[str, Array]:
        direction = {}
        for name, values in self._floats.items():
            drawn = self._rng.uniform(-1, 1, values.shape)
            direction[name] = np.append(0, drawn)[self._draws[name]] if self._draws else drawn
        return direction

    def _changes(self, direction: Mapping[str, Array], size: float) -> Changes:
        """An output is left out if the task no longer gives it."""
        nudged = {name: x * (1 + size * direction[name]) for name, x in self._floats.items()}
        try:
            answers = self._answer(self._problem.known | nudged)
        except InputError:
            return {}
        return {
            name: finite(answers[name].astype(np.float64) - right)
            for name, right in self._problem.answers.items()
            if name in answers and answers[name].shape == right.shape
        }

    def _is_on_a_jump(self) -> bool:
        """As with a tie, a value on a threshold, or a float that is used as an index."""
        direction = self._direction()
        for sign in (1, -1):
            tiny = self._changes(direction, sign * _TINY)
            if tiny.keys() != self._problem.answers.keys():
                return True
            moved = {
                name: abs(change) > _SMALL * abs(finite(self._problem.answers[name]))
                for name, change in tiny.items()
            }
            if any(marks.any() for marks in moved.values()):
                for name, change in self._changes(direction, sign * _SMALL).items():
                    if (moved[name] & (abs(tiny[name]) > abs(change) / 4)).any():
                        return True
        return False


def _draws_at_a_jump(values: Array, dtype: np.dtype) -> Array:
    """Equal values move together, and those that the task chose do not move.

    A kernel must be on the right side of a jump at those. They are the round and the repeated
    values, except in a short type, which has both by chance.
    """
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_round = 4 * distinct == np.round(4 * distinct)
    is_chosen = is_round.all() if dtype.itemsize < 4 else is_round | (counts > 1)
    draws = np.where(is_chosen, 0, 1 + np.arange(distinct.size))
    return draws[places].reshape(values.shape)
