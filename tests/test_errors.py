"""A natural mistake gets a LadderError that names it, and never a number or a raw exception."""

import numpy as np
import pytest

import ladderkit as lk

ONES = np.ones((2, 2), np.float32)
MASKED = np.ma.masked_array(ONES, [[0, 1], [0, 0]])
MISTAKES = {
    "masked array": lambda: lk.sgemm(MASKED, ONES),
    "b is a masked": lambda: lk.Reference(ONES, MASKED),
    "product's shape": lambda: lk.Reference(ONES, ONES).error(ONES[0]),
    "a must be": lambda: lk.Reference(ONES[0], ONES),
    "needs a GPU|CuPy matrix": lambda: lk.cublas_gemm(ONES, ONES, ONES),
    "three whole numbers": lambda: lk.random_operands(64),
    "by_line": lambda: lk.trace("naive", (1, 1, 1)).line_of(24),
    "or a label": lambda: lk.benchmark("tiled", live=False)[0],
    "Kernel or a rung's name": lambda: lk.benchmark(64, live=False),
    "launch shape too": lambda: lk.trace("mine.cu"),
    "such as lk.H100": lambda: lk.occupancy("naive", 90),
    "not `f": lambda: lk.measure("x", {"a": 1}),
    "for `values`": lambda: lk.pictures.bars([1, 2], "title"),
    "for `function`": lambda: lk.show("naive", 12),
    r"\(M, K, N\), not 64": lambda: lk.rung("naive").grid(64),
    "for `series`": lambda: lk.pictures.lines([1, 2], "title"),
    "for `opcode`": lambda: lk.sass("naive").count(3),
    "for `others`": lambda: lk.occupancy("naive").beside("tiled"),
    "for each lane": lambda: lk.pictures.lanes_to_sectors(4),
    "cannot cut K": lambda: lk.rung("tiled").split_k(2),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(lk.LadderError, match=words):
        MISTAKES[words]()
