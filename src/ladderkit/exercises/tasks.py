"""What the exercises that are not a plain product should compute. Their terms name one of these."""

import numpy as np

from ..problems import Task

# Rows shorter than a warp, with a tail, and of the most that the softmax must take.
_ROWS = [
    {"rows": rows, "cols": cols} for rows, cols in ((1, 1), (3, 7), (19, 45), (4, 1000), (9, 1024))
]


def _normal(rng: np.random.Generator, rows: int, cols: int) -> dict[str, np.ndarray]:
    return {"x": rng.standard_normal((rows, cols), np.float32)}


def _logits(rng: np.random.Generator, rows: int, cols: int) -> dict[str, np.ndarray]:
    """Rows near -200, and rows that spread over hundreds, so the maximum must be subtracted.

    Every fourth is near the lowest float, as a masked row is, so no guess can start the maximum.
    """
    x = rng.standard_normal((rows, cols), np.float32)
    x[0::4] -= 200
    x[1::4] *= 100
    x[3::4] = -3.4e38
    return {"x": x}


def _softmax(x: np.ndarray) -> dict[str, np.ndarray]:
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return {"y": powers / powers.sum(axis=1, keepdims=True)}


bias_relu = Task(
    [{"M": M, "K": K, "N": N} for M, K, N in ((1, 1, 1), (33, 40, 36), (130, 3, 259))],
    lambda rng, M, K, N: {
        "A": rng.standard_normal((M, K), np.float32),
        "B": rng.standard_normal((K, N), np.float32),
        "bias": rng.standard_normal(N, np.float32),
    },
    lambda A, B, bias: {"C": np.maximum(A @ B + bias, 0)},
)
transpose = Task(
    [{"rows": rows, "cols": cols} for rows, cols in ((1, 1), (33, 70), (100, 31))],
    _normal,
    lambda x: {"y": x.T},
    tolerance=0,
)
row_sums = Task(_ROWS, _normal, lambda x: {"y": x.sum(axis=1)}, tolerance=2e-5)
softmax = Task(_ROWS, _logits, _softmax, tolerance=1e-4)

TASKS: dict[str, Task] = {
    "bias_relu": bias_relu,
    "transpose": transpose,
    "row_sums": row_sums,
    "softmax": softmax,
}
