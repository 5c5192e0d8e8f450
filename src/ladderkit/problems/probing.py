"""Ask a wrong product what it multiplied, by giving it matrices that are nearly all zeros."""

from typing import TYPE_CHECKING

import numpy as np

from ..dims import Shape
from ..elements import Array
from ..runtime.backend import Backend
from ..sim import Simulator

if TYPE_CHECKING:
    from ..kernel import Kernel


class Probe:
    """Questions about one element of C."""

    def __init__(self, kernel: "Kernel", backend: Backend, dims: Shape, row: int, col: int) -> None:
        self._kernel, self._dims, self._row, self._col = kernel, dims, row, col
        self._backend = Simulator(check=False) if backend.name == "sim" else backend
        M, K, N = dims
        rng = np.random.default_rng(0)
        self._a, self._b = (rng.integers(1, 12, size).astype(float) for size in ((M, K), (K, N)))

    def _element(self, a: Array, b: Array) -> float:
        xp = self._backend.xp
        c = xp.zeros((len(a), b.shape[1]), np.float32)
        A, B = (xp.asarray(matrix, np.float32) for matrix in (a, b))
        self._kernel.run_on(self._backend, A, B, c, self._dims)
        return float(c[self._row, self._col])

    def _has_wrong_term(self, ks: range) -> bool:
        b = np.zeros_like(self._b)
        b[ks, self._col] = self._b[ks, self._col]
        exact = self._a[self._row] @ b[:, self._col]
        is_exact = self._kernel.types["C"].dtype == np.float32 or len(ks) == 1
        rounding = 0 if is_exact else 2.0**-7
        return not abs(self._element(self._a, b) - exact) <= rounding * exact

    def _partner(self, name: str, k: int) -> tuple[float, tuple[int, int] | None]:
        """How often term k's other factor is used, and with which one element of `name`."""
        values, other = (self._a, self._b) if name == "A" else (self._b, self._a)
        lone = np.zeros_like(other)
        lone[(k, self._col) if name == "A" else (self._row, k)] = 1

        def ask(matrix: Array) -> float:
            return self._element(matrix, lone) if name == "A" else self._element(lone, matrix)

        times = ask(np.ones_like(values))
        if not 1 <= times < np.inf:
            return times, None
        found = [ask(index) / times for index in np.indices(values.shape)]
        if not all(x.is_integer() and 0 <= x < n for x, n in zip(found, values.shape, strict=True)):
            return times, None
        place = int(found[0]), int(found[1])
        # Several elements would average to a place too, so confirm it with other values.
        is_confirmed = all(ask(matrix) == times * matrix[place] for matrix in (values, values**2))
        return times, place if is_confirmed else None

    def wrong_term(self) -> str | None:
        """A sentence on one term of the sum that is not as it should be, if that is certain."""
        ks, row, col = range(self._dims[1]), self._row, self._col
        if not self._has_wrong_term(ks):
            return None
        while len(ks) > 1:
            half = len(ks) // 2
            ks = ks[:half] if self._has_wrong_term(ks[:half]) else ks[half:]
        k, element, uses = ks[0], f"C[{row}][{col}]", []
        needed = {"A": (row, k), "B": (k, col)}
        a, b = (f"{name}[{i}][{j}]" for name, (i, j) in needed.items())
        for name, right, factor in (("A", a, b), ("B", b, a)):
            times, place = self._partner(name, k)
            uses.append(times)
            if place and place != needed[name]:
                used = f"{name}[{place[0]}][{place[1]}]"
                return f"{element} multiplied {used} where it needed {right}, to go with {factor}."
            if place and times != 1:
                return f"{element} adds the term {a} · {b} {times:g} times."
        return f"{element} leaves out the term {a} · {b}." if not any(uses) else None
