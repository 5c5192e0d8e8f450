"""Chapter 17's task and kernels. Q, K, V and O have the shape (heads, tokens, D).

kernel = flash(64, causal=True)
kernel(Q=q, K=k, V=v, O=out, heads=len(q), tokens=q.shape[1])
"""

from math import ceil
from pathlib import Path

import numpy as np

import ladderkit as lk

HERE = Path(__file__).parent


def attend(Q: np.ndarray, K: np.ndarray, V: np.ndarray, causal: bool = False) -> np.ndarray:
    S = Q @ K.swapaxes(1, 2) / Q.shape[2] ** 0.5
    if causal:
        S = np.where(np.tri(Q.shape[1], dtype=bool), S, -np.inf)
    P = np.exp(S - S.max(axis=2, keepdims=True))
    return P / P.sum(axis=2, keepdims=True) @ V


def task(D: int, causal: bool = False) -> lk.Task:
    if D not in (64, 128):
        raise ValueError(f"The head size must be 64 or 128, not {D!r}.")
    return lk.Task(
        cases=[{"heads": 1, "tokens": 1}, {"heads": 2, "tokens": 45}, {"heads": 1, "tokens": 163}],
        inputs=lambda rng, heads, tokens: {
            name: rng.standard_normal((heads, tokens, D), np.float32) for name in "QKV"
        },
        outputs=lambda Q, K, V: {"O": attend(Q, K, V, causal)},
        flops=lambda heads, tokens: (2 if causal else 4) * heads * tokens**2 * D,
    )


def on_cuda_cores(D: int) -> dict:
    """The launch that cuda_cores.cuh expects."""
    BM, BN = 64, 4096 // D
    return {
        "block": (16, 16),
        "grid": lambda heads, tokens: heads * ceil(tokens / BM),
        "shared": 4 * ((BM + BN) * (D + 1) + BM * (BN + 1)),
    }


def three_launches(D: int) -> lk.Kernel:
    scores = lk.Kernel(
        HERE / "three_launches.cu",
        name="scores",
        label="three_launches",
        task=task(D),
        params={"D": D},
        scratch=lambda heads, tokens: {"S": ((heads, tokens, tokens), "f4")},
        **on_cuda_cores(D),
    )
    softmax = scores.then(name="softmax", block=32, grid="heads*tokens")
    return softmax.then(name="weighted_sum", **on_cuda_cores(D))


def fused(D: int, causal: bool = False) -> lk.Kernel:
    params = {"D": D, "CAUSAL": causal}
    return lk.Kernel(
        HERE / "fused.cu", name="fused", task=task(D, causal), params=params, **on_cuda_cores(D)
    )


def flash(D: int, causal: bool = False, **tile: int) -> lk.Kernel:
    """`tile` may set WARPS, WM and BN."""
    return lk.Kernel(
        HERE / "flash.cu",
        task=task(D, causal),
        params={"D": D, "CAUSAL": causal, "BN": 8192 // D} | tile,
        block=lambda WARPS: 32 * WARPS,
        grid=lambda heads, tokens, WARPS, WM: heads * ceil(tokens / (WARPS * WM)),
        shared=lambda WARPS, WM, BN: 2 * D * (WARPS * WM + 2 * BN),
    )


def flash_fp32(D: int, causal: bool = False, guarded: bool = True, **tile: int) -> lk.Kernel:
    """Unless `guarded`, it leaves out the fallback, and is wrong on data that needs that."""
    if lk.card().shared_per_block < 97 * 1024:
        tile = {"WARPS": 2, "BN": 32} | tile
    split = lk.Kernel(
        HERE / "flash_fp32.cu",
        name="split_rows",
        label="flash_fp32",
        task=task(D, causal),
        params={"D": D, "CAUSAL": causal, "WM": 2048 // D} | tile,
        block=256,
        grid=lambda heads, tokens: (ceil(heads * tokens * D / 1024), 3),
        scratch=lambda heads, tokens: {
            "parts": ((3, 2, heads, tokens, D), "f2"),
            "scales": ((3, heads, tokens), "f4"),
            "guards": ((heads, 2), "u8"),
        },
        zeroed=["guards"],
    )
    kernel = split.then(
        name="flash_fp32",
        block=lambda WARPS: 32 * WARPS,
        grid=lambda heads, tokens, WARPS, WM: heads * ceil(tokens / (WARPS * WM)),
        shared=lambda WARPS, WM, BN: 4 * (D + 1) * (WARPS * WM + 2 * BN),
    )
    if not guarded:
        return kernel
    params = {"D": D, "CAUSAL": causal}
    return kernel.then(HERE / "fused.cu", name="fallback", params=params, **on_cuda_cores(D))
