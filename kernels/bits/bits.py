"""Chapter 16's tasks and kernels. As in a linear layer, W is N × K, and each computes A @ W.T.

int8()(A=a, W=w, a_scale=of_a, w_scale=of_w, C=out, M=M, K=K, N=N)
"""

from math import ceil
from pathlib import Path

import numpy as np

import ladderkit as lk

HERE = Path(__file__).parent
GROUP = 128  # 4-bit weights that share a scale


def shapes(*cases: tuple[int, int, int]) -> list[dict[str, int]]:
    return [dict(zip("MKN", case, strict=True)) for case in cases]


def int8(**tile: int) -> lk.Kernel:
    """`tile` may set BM, BN and STAGES."""
    task = lk.Task(
        cases=shapes((1, 1, 1), (33, 150, 45), (130, 528, 20)),
        inputs=lambda rng, M, K, N: {
            "A": rng.integers(-128, 128, (M, K), np.int8),
            "W": rng.integers(-128, 128, (N, K), np.int8),
            "a_scale": rng.uniform(0.01, 0.04, M),
            "w_scale": rng.uniform(0.01, 0.04, N),
        },
        outputs=lambda A, W, a_scale, w_scale: {
            "C": (a_scale[:, None] * A) @ (w_scale[:, None] * W).T
        },
        tolerance=2e-7,  # Three roundings in the epilogue, and none before
    )

    def grid(M: int, K: int, N: int, BM: int, BN: int) -> tuple[int, int]:
        if K * 128 * 128 >= 2**31:
            raise ValueError(f"K = {K:,} could overflow a 32-bit sum. The limit is 131,071.")
        return ceil(N / BN), ceil(M / BM)

    return lk.Kernel(
        HERE / "int8.cu",
        task=task,
        params=tile,
        block=lambda BM, BN: 32 * (BM // 64) * (BN // 64),
        grid=grid,
        shared=lambda BM, BN, STAGES: STAGES * 128 * (BM + BN),
    )


def fp8(**options: int) -> lk.Kernel:
    """`options` may set BN, STAGES, CLUSTER and PROMOTE. K must be a multiple of 16, and N of 4."""
    task = lk.Task(
        cases=shapes((1, 16, 4), (131, 656, 268)),
        inputs=lambda rng, M, K, N: {
            "A": 64 * rng.standard_normal((M, K)),  # The tensor maps round these to E4M3.
            "W": 64 * rng.standard_normal((N, K)),
            "scale": 1 / 64**2,
        },
        outputs=lambda A, W, scale: {"C": scale * A @ W.T},
    )
    box, staged = lk.TensorMap(64, 128, dtype="e4m3"), lk.TensorMap(16, 32, dtype="fp32")
    return lk.Kernel(
        HERE / "fp8.cu",
        task=task,
        params=options,
        block=384,
        # Persistent: a cluster for each of its tiles, or else as many as an H100 holds.
        grid=lambda M, N, BN, CLUSTER: min(CLUSTER * ceil(M / 128 / CLUSTER) * ceil(N / BN), 132),
        shared=lambda BN, STAGES: 32 * 1024 + STAGES * (128 * (128 + BN) + 16),
        tensor_maps={"A": box, "W": box, "C": staged},
        card="H100",
    )


def pack(W: np.ndarray) -> dict[str, np.ndarray]:
    """4-bit codes, 8 to a word, and an FP16 scale for each group. Rows are padded with zeros."""
    groups = np.pad(W, [(0, 0), (0, -W.shape[1] % GROUP)]).reshape(len(W), -1, GROUP)
    scales = np.maximum(abs(groups).max(axis=2) / 7, 2.0**-24).astype(np.float16)
    codes = np.rint(groups / scales[..., None]).clip(-8, 7).astype(np.int32) + 8
    words = codes.reshape(len(W), -1, 8) << np.arange(0, 32, 4, dtype=np.int32)
    return {"codes": np.bitwise_or.reduce(words, axis=2), "scales": scales}


def unpack(codes: np.ndarray, scales: np.ndarray, K: int) -> np.ndarray:
    nibbles = codes[..., None] >> np.arange(0, 32, 4, dtype=np.int32) & 15
    groups = (nibbles - 8).reshape(len(codes), -1, GROUP) * scales[..., None]
    return groups.reshape(len(codes), -1)[:, :K]


GEMV = lk.Task(
    cases=[{"N": 1, "K": 1}, {"N": 19, "K": 333}, {"N": 37, "K": 2304}],
    inputs=lambda rng, N, K: (
        pack(rng.standard_normal((N, K), np.float32)) | {"x": rng.standard_normal(K)}
    ),
    outputs=lambda codes, scales, x, K: {"y": unpack(codes, scales, K) @ x},
)


def w4_plain() -> lk.Kernel:
    return lk.Kernel(HERE / "w4_plain.cu", task=GEMV, block=(32, 4), grid="cdiv(N,4)")


def w4(**options: int) -> lk.Kernel:
    """`options` may set WARPS and ROWS."""
    return lk.Kernel(
        HERE / "w4.cu",
        task=GEMV,
        params=options,
        block=lambda WARPS: (32, WARPS),
        grid=lambda N, ROWS: ceil(N / ROWS),
    )
