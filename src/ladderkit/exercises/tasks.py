"""What the exercises that are not a plain product should compute. Their terms name one of these."""

import numpy as np

from ..kernel import Task

bias_relu = Task(
    cases=[dict(M=1, K=1, N=1), dict(M=5, K=40, N=3), dict(M=130, K=17, N=135)],
    inputs=lambda rng, M, K, N: dict(
        A=rng.standard_normal((M, K), "f4"),
        B=rng.standard_normal((K, N), "f4"),
        bias=rng.standard_normal(N, "f4"),
    ),
    outputs=lambda A, B, bias: dict(C=np.maximum(A @ B + bias, 0)),
)

transpose = Task(
    cases=[dict(rows=1, cols=1), dict(rows=33, cols=70), dict(rows=100, cols=31)],
    inputs=lambda rng, rows, cols: dict(x=rng.standard_normal((rows, cols), "f4")),
    outputs=lambda x: dict(y=x.T),
)

row_sums = Task(
    cases=[dict(rows=1, cols=1), dict(rows=3, cols=45), dict(rows=9, cols=1031)],
    inputs=lambda rng, rows, cols: dict(x=rng.standard_normal((rows, cols), "f4")),
    outputs=lambda x: dict(y=x.sum(axis=1)),
)

softmax = Task(
    cases=[dict(rows=1, cols=1), dict(rows=3, cols=45), dict(rows=9, cols=1031)],
    inputs=lambda rng, rows, cols: dict(x=rng.standard_normal((rows, cols), "f4")),
    outputs=lambda x: dict(y=np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)),
)

TASKS: dict[str, Task] = {
    "bias_relu": bias_relu,
    "transpose": transpose,
    "row_sums": row_sums,
    "softmax": softmax,
}
