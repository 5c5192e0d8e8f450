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


def _quantized(x: np.ndarray) -> dict[str, np.ndarray]:
    scale = abs(x).max(axis=1) / 127
    codes = np.rint(x / np.where(scale > 0, scale, 1)[:, None])
    return {"codes": codes.astype(np.int8), "scale": scale}


def _with_a_row_of_zeros(rng: np.random.Generator, rows: int, cols: int) -> dict[str, np.ndarray]:
    return {"x": _normal(rng, rows, cols)["x"] * (np.arange(rows)[:, None] != 2)}


def _heads(rng: np.random.Generator, tokens: int) -> dict[str, np.ndarray]:
    """One head, of size 16."""
    return {name: rng.standard_normal((tokens, 16), np.float32) for name in "QKV"}


def _causal(Q: np.ndarray, K: np.ndarray, V: np.ndarray) -> dict[str, np.ndarray]:
    return {"O": _softmax(np.where(np.tri(len(Q), dtype=bool), Q @ K.T / 4, -np.inf))["y"] @ V}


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
quantize = Task(_ROWS[:4], _with_a_row_of_zeros, _quantized)
int8_product = Task(
    [{"M": 16, "K": 32, "N": 8}, {"M": 48, "K": 96, "N": 24}],
    lambda rng, M, K, N: {
        "A": rng.integers(-128, 128, (M, K), np.int8),
        "W": rng.integers(-128, 128, (N, K), np.int8),
        "a_scale": rng.uniform(0.01, 0.04, M),
        "w_scale": rng.uniform(0.01, 0.04, N),
    },
    lambda A, W, a_scale, w_scale: {"C": (a_scale[:, None] * A) @ (w_scale[:, None] * W).T},
)
weighted_mean = Task(
    [*_ROWS[:3], {"rows": 4, "cols": 300}],
    lambda rng, rows, cols: _logits(rng, rows, cols) | {"v": rng.standard_normal(cols, np.float32)},
    lambda x, v: {"y": _softmax(x)["y"] @ v},
    tolerance=1e-4,
)
causal_attention = Task([{"tokens": n} for n in (1, 16, 45, 70)], _heads, _causal)
two_products = Task([{"tokens": 16}, {"tokens": 48}], _heads, lambda Q, K, V: {"O": Q @ K.T @ V})

TASKS: dict[str, Task] = {
    "bias_relu": bias_relu,
    "transpose": transpose,
    "row_sums": row_sums,
    "softmax": softmax,
    "quantize": quantize,
    "int8_product": int8_product,
    "weighted_mean": weighted_mean,
    "causal_attention": causal_attention,
    "two_products": two_products,
}
