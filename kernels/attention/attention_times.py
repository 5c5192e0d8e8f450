"""Time chapter 17's kernels beside PyTorch's, on a GPU. Each result is checked first."""

from collections.abc import Callable
from functools import partial

import attention
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import ladderkit as lk

BATCH, TOKENS, CHANNELS = 4, 4096, 2048
BACKENDS = {
    "PyTorch flash": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "PyTorch FP32": SDPBackend.EFFICIENT_ATTENTION,
}
MOST_ERROR = {torch.float16: 1e-3, torch.float32: 5e-6}


def in_float64(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """Head by head, so that the scores fit in memory."""
    out = torch.empty_like(q, dtype=torch.float64)
    later = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool, device=q.device).triu(1)
    for head in range(len(q)):
        scores = q[head].double() @ k[head].double().T / q.shape[2] ** 0.5
        if causal:
            scores.masked_fill_(later, -torch.inf)
        out[head] = scores.softmax(1) @ v[head].double()
    return out


def race(
    entrants: dict[str, lk.Kernel | None],
    D: int,
    causal: bool,
    dtype: torch.dtype,
    heads: int | None = None,
    tokens: int = TOKENS,
) -> dict[str, dict[str, float]]:
    """A row for each, on N(0,1) data. None stands for PyTorch's backend of that name.

    The ratio is to the first. A causal kernel is credited with half of the FLOPs.
    """
    heads = heads or BATCH * CHANNELS // D
    seed = torch.Generator("cuda").manual_seed(0)
    q, k, v = torch.randn(3, heads, tokens, D, device="cuda", dtype=dtype, generator=seed)
    exact, out = in_float64(q, k, v, causal), torch.empty_like(q)

    def theirs(name: str) -> torch.Tensor:
        with sdpa_kernel(BACKENDS[name]):
            return scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]

    def ours(kernel: lk.Kernel) -> torch.Tensor:
        kernel(Q=q, K=k, V=v, O=out, heads=heads, tokens=tokens)
        return out

    rows: dict[str, dict[str, float]] = {}
    for name, kernel in entrants.items():
        call: Callable[[], torch.Tensor] = (
            partial(ours, kernel) if kernel else partial(theirs, name)
        )
        out.fill_(torch.nan)
        error = float((call() - exact).norm() / exact.norm())
        if not error < MOST_ERROR[dtype]:
            raise lk.LadderError(f"{name} is not timed: its error is {error:.1e}.")
        if kernel and kernel.name == "flash_fp32":
            guarded = out.clone()
            if not torch.equal(guarded, ours(attention.flash_fp32(D, causal, guarded=False))):
                raise lk.LadderError(f"{name} is not timed: it fell back to the CUDA cores.")
        ms = lk.time_call(call).ms
        first_ms = next(iter(rows.values()))["ms"] if rows else ms
        tflops = (2 if causal else 4) * heads * tokens**2 * D / ms / 1e9
        rows[name] = {"ms": ms, "TFLOP/s": tflops, "ratio": first_ms / ms, "error": error}
    return rows
