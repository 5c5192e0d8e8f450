"""How far from a task's own answer an honest result may be, where the task does not say."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..elements import FP8, UNITS, Array, largest, precision_of, underflow
from . import rounding
from .accuracy import Error, Expected
from .nudging import Nudger, finite
from .problem import Problem

if TYPE_CHECKING:
    from ..kernel import Kernel

# What stands for one rounding. Floats and doubles go through long sums and library functions.
_UNITS = UNITS | {"fp32": 1e-5, "fp64": 5e-13}
_SHORT = ("fp16", "bf16")
_SIGMAS = 6
_SHORTEST_ROW = 32  # Fewer elements say too little of what is typical.
_LEAST_MASK, _MASK_GAP = 7, 4  # In powers of two


@dataclass(frozen=True)
class Unbiased(Expected):
    """Rounding errs both ways, so the result as a whole may not be a multiple of the answer."""

    weights: Array = 0  # Of each element's error, in the least-squares slope on the answer
    most_gain: float = math.inf

    def _shares(self, result: Array) -> Array:
        """What each element adds to the slope."""
        with np.errstate(invalid="ignore"):
            off = result.astype(np.float64) - self.exact
        return np.where(np.isfinite(off), off, 0) * self.weights

    def wrong(self, result: Array) -> Array:
        outside, shares = super().wrong(result), self._shares(result)
        gain = float((shares * ~outside).sum())  # Gross errors have their own pattern.
        return outside if abs(gain) <= self.most_gain else outside | (shares * gain > 0)

    def error(self, result: Array) -> Error:
        error, gain = super().error(result), float(self._shares(result).sum())
        return replace(error, worst=max(error.worst, abs(gain) / self.most_gain))


def default_expected(
    kernel: "Kernel",
    problem: Problem,
    answer: Callable[[Mapping[str, Array]], dict[str, Array]],
    xp: ModuleType,
) -> dict[str, Expected]:
    """`answer` gives the task's outputs for some inputs."""
    with np.errstate(all="ignore"):
        outputs = {name: _Output(kernel, problem, name) for name in problem.answers}
        nudger = Nudger(problem, answer)
        for unit in sorted({output.unit for output in outputs.values()}):
            for up, down in nudger.pairs(unit):
                for name, output in outputs.items():
                    if output.unit == unit and name in up and name in down:
                        output.add(up[name], down[name])
        return {name: output.expected(xp) for name, output in outputs.items()}


def _arithmetic(kernel: "Kernel", problem: Problem, name: str) -> str:
    """The coarsest type that the values on their way to that output may pass through."""
    inputs = {precision_of(operand.dtype) for operand in problem.inputs.values()}
    outputs = {precision_of(operand.dtype) for operand in problem.outputs.values()}
    stored = precision_of(problem.outputs[name].dtype)
    allowed = ["fp64" if (inputs | outputs) - {"integer"} == {"fp64"} else "fp32"]
    allowed += filter(None, [kernel.asked_precision])
    for short in _SHORT:
        # Where another output has the type, that alone would explain the code's rounding.
        is_between = short in inputs - outputs and short in rounding.roundings(kernel)
        if short == stored or is_between:
            allowed.append(short)
    if rounding.sums_fp8_on_tensor_cores(kernel):
        allowed.append("bf16")
    return max(allowed, key=_UNITS.__getitem__)


class _Output:
    """One output's bound, from the changes that nudges make to it."""

    def __init__(self, kernel: "Kernel", problem: Problem, name: str) -> None:
        self._dtype = problem.outputs[name].dtype
        self._exact = problem.answers[name].astype(np.float64)
        if self._dtype in FP8:  # Conversions to it saturate.
            self._exact = np.clip(self._exact, -largest(self._dtype), largest(self._dtype))
        self.unit = _UNITS[_arithmetic(kernel, problem, name)]

        values = _as_rows(finite(self._exact))
        self._size, self._is_data = abs(values), _is_data(abs(values))
        self._row_size = _row_sizes(self._size, self._is_data)
        weights = finite(self._is_data * values / (self._size + self._row_size) ** 2)
        self._weights = weights / ((weights * values).sum() or 1)
        self._squares, self._jump = np.zeros_like(values), np.zeros_like(values)
        self._gains: list[float] = []

    def add(self, up: Array, down: Array) -> None:
        """A smooth output moves as far one way as the other. The rest of a change is a jump."""
        up, down = _as_rows(up), _as_rows(down)
        is_smooth = (up * down < 0) & (precision_of(self._dtype) != "integer")
        smooth = is_smooth * np.minimum(abs(up), abs(down))
        self._squares += smooth**2
        self._jump = np.maximum(self._jump, np.maximum(abs(up), abs(down)) - smooth)
        self._gains.append(float((np.sign(up) * smooth * self._weights).sum()))

    def expected(self, xp: ModuleType) -> Expected:
        def shaped(rows: Array) -> Array:
            return xp.asarray(rows.reshape(self._exact.shape))

        stored, exact = precision_of(self._dtype), shaped(self._exact)
        if stored == "integer":
            return Expected(exact, shaped(self._jump))
        # FP8 is only ever the last rounding, and two of those would hide a 12% error.
        relative = 2 * self.unit + (UNITS[stored] if self._dtype in FP8 else 0)
        bound = relative * self._size + self._spread() + self._jump + underflow(self._dtype)
        if relative <= 2 * _UNITS["fp32"]:
            return Expected(exact, shaped(bound))
        by_nudges = math.sqrt(np.mean(np.square(self._gains or [0])))
        by_chance = math.sqrt(((self._weights * bound) ** 2).sum())
        most_gain = max(2 * self.unit, relative / 2) + _SIGMAS * by_nudges + by_chance
        return Unbiased(exact, shaped(bound), weights=shaped(self._weights), most_gain=most_gain)

    def _spread(self) -> Array:
        """What an element may be off by, however small it is itself."""
        sigma = finite(np.sqrt(self._squares / max(1, len(self._gains))))
        typical = _row_medians(sigma, self._is_data & (sigma > 0))
        # Nudged inputs do not show a difference that cancels further on, as in 1 + erf(x).
        return _SIGMAS * np.maximum(sigma, typical) + 2 * self.unit * self._row_size


def _as_rows(array: Array) -> Array:
    """As a matrix. Short rows are joined along the axis before them."""
    length = 1
    for size in reversed(array.shape):
        length *= size if length < _SHORTEST_ROW else 1
    return array.reshape(-1, length)


def _is_data(size: Array) -> Array:
    """False for the likes of a mask's -1e9: large, and far above all the smaller elements."""
    powers = np.frexp(size)[1]
    present = np.unique(powers[size > 0])
    above_gaps = present[1:][(np.diff(present) > _MASK_GAP) & (present[1:] >= _LEAST_MASK)]
    return powers < above_gaps[0] if above_gaps.size else np.ones(size.shape, bool)


def _row_sizes(size: Array, counted: Array) -> Array:
    """Each row's root mean square, as a column. A row of nearly nothing borrows from the rest."""
    squares = np.where(counted, size, 0) ** 2
    sizes = finite(np.sqrt(squares.sum(1, keepdims=True) / counted.sum(1, keepdims=True)))
    return np.maximum(sizes, np.median(sizes) / 64)


def _row_medians(values: Array, counted: Array) -> Array:
    """As a column. 0 for a row in which nothing is counted."""
    ordered = np.sort(np.where(counted, values, np.inf), axis=1)
    middle = np.maximum(counted.sum(1, keepdims=True) - 1, 0) // 2
    return finite(np.take_along_axis(ordered, middle, axis=1))
