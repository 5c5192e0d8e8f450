"""The shapes of a task's arrays at a caller's sizes, without computing the task there.

A task states shapes only by making arrays, which at a real program's sizes may take minutes.
Nearly every length is a constant times some of the sizes, so small runs can tell which.
"""

import math
import time
from collections.abc import Callable, Iterator
from fractions import Fraction

from ..dims import Shape
from ..errors import InputError, TooLarge

Shapes = dict[str, tuple[int, ...]]  # By an array's name

_LARGEST_PROBE = 2**20
_SLOW_SECONDS = 0.02  # A size is not doubled again once a run takes this long.
_POWERS = {1: 0, 2: 1, 4: 2}  # By how much a length grows when a size doubles


class Extents:
    """`measure` runs the task at some sizes, and gives the shapes that it made."""

    def __init__(self, measure: Callable[[Shape], Shapes], cases: list[Shape]) -> None:
        self.measure = measure
        smallest, *others = sorted(cases, key=math.prod)
        small = [smallest, *(sizes for sizes in others if math.prod(sizes) <= _LARGEST_PROBE)]
        self._holds = any(self._fits(base) and all(map(self._agrees, small)) for base in small)

    def at(self, sizes: Shape) -> Shapes:
        return (self._holds and self._predict(sizes)) or self.measure(sizes)

    def matters(self, axis: int) -> bool:
        """Whether that size may change a shape."""
        return not self._holds or axis in self._powers

    def _fits(self, base: Shape) -> bool:
        """Double each size of one case in turn, and see which lengths grow."""
        self._base, self._shapes = base, self.measure(base)
        self._powers: dict[int, list[int]] = {}  # For a size, its power in each length
        whole = [axis for axis, size in enumerate(base) if isinstance(size, int)]
        before = _lengths(self._shapes)
        try:
            for axis in whole:
                after = _lengths(self.measure(self._with(axis, 2 * base[axis] or 1)))
                if after == before:
                    continue
                growths = [new / (old or 1) for old, new in zip(before, after, strict=False)]
                if not base[axis] or len(after) != len(before) or set(growths) - set(_POWERS):
                    return False
                self._powers[axis] = [_POWERS[int(growth)] for growth in growths]
            doubled = tuple(2 * size if isinstance(size, int) else size for size in base)
            return self._agrees(doubled) and all(all(self._along(axis)) for axis in whole)
        except (InputError, TooLarge):  # The task does not take such sizes.
            return False

    def _along(self, axis: int) -> Iterator[bool]:
        """Whether the fit holds as one size shrinks to 1, and as it grows."""
        size = self._base[axis] or 1
        for probe in (1, *(size << power for power in range(2, 21))):
            began = time.thread_time()
            try:
                yield self._agrees(self._with(axis, probe))
            except (InputError, TooLarge):  # No caller can use such a size either.
                if probe > size:
                    return
            is_slow = time.thread_time() - began > _SLOW_SECONDS
            if probe > size and (is_slow or probe >= _LARGEST_PROBE):
                return

    def _with(self, axis: int, size: int) -> Shape:
        return (*self._base[:axis], size, *self._base[axis + 1 :])

    def _agrees(self, sizes: Shape) -> bool:
        predicted = self._predict(sizes)
        return predicted is None or predicted == self.measure(sizes)

    def _predict(self, sizes: Shape) -> Shapes | None:
        """None where a length would be no whole number."""
        lengths = list(map(Fraction, _lengths(self._shapes)))
        for axis, powers in self._powers.items():
            ratio = Fraction(sizes[axis]) / self._base[axis]
            lengths = [length * ratio**power for length, power in zip(lengths, powers, strict=True)]
        if any(length.denominator > 1 for length in lengths):
            return None
        rest = map(int, lengths)
        return {name: tuple(next(rest) for _ in shape) for name, shape in self._shapes.items()}


def _lengths(shapes: Shapes) -> list[int]:
    return [length for shape in shapes.values() for length in shape]
