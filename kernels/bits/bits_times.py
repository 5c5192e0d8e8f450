"""Time chapter 16's kernels beside cuBLAS, through PyTorch, on a GPU. Each is checked first."""

import itertools
from collections.abc import Callable
from functools import partial

import bits
import torch

import ladderkit as lk

Rows = dict[str, dict[str, float]]
# A call that gives its result, what that should be, and the most error that is no fault
Entrant = tuple[Callable[[], torch.Tensor], torch.Tensor, float]


def race(entrants: dict[str, Entrant]) -> Rows:
    """The ratio is to the first. The error is against a float64 product of the same inputs."""
    rows: Rows = {}
    for name, (call, exact, most) in entrants.items():
        error = float((call().double() - exact).norm() / exact.norm())
        if not error <= most:
            raise lk.LadderError(f"{name} is not timed: its error is {error:.1e}.")
        us = 1000 * lk.time_call(call).ms
        first_us = next(iter(rows.values()))["µs"] if rows else us
        rows[name] = {"µs": us, "ratio": first_us / us, "error": error}
    return rows


def with_rate(rows: Rows, unit: str, work: float) -> Rows:
    return {name: {unit: work / row["µs"] / 1e6} | row for name, row in rows.items()}


def calling(kernel: lk.Kernel, name: str, out: torch.Tensor, **given: object) -> Callable:
    out = torch.full_like(out, torch.nan)

    def call(**more: object) -> torch.Tensor:
        kernel(**given, **more, **{name: out})
        return out

    return call


def int8(kernels: dict[str, lk.Kernel], n: int = 4096) -> Rows:
    """cuBLAS writes its 32-bit sums. Ours scales them too, and writes as many bytes."""
    torch.manual_seed(0)
    A, W = (40 * torch.randn(2, n, n, device="cuda")).round().clamp(-127, 127).to(torch.int8)
    a_scale, w_scale = torch.rand(2, n, device="cuda") / 40
    sums, C = A.double() @ W.double().T, torch.empty(n, n, device="cuda")
    exact = sums * a_scale[:, None].double() * w_scale.double()
    given = {"A": A, "W": W, "a_scale": a_scale, "w_scale": w_scale, "M": n, "K": n, "N": n}
    entrants = {"cuBLAS int8": (partial(torch._int_mm, A, W.T), sums, 0.0)}
    entrants |= {name: (calling(k, "C", C, **given), exact, 2e-7) for name, k in kernels.items()}
    return with_rate(race(entrants), "TOP/s", 2 * n**3)


def fp8(kernels: dict[str, lk.Kernel], n: int = 4096) -> Rows:
    """Both write FP32. cuBLAS promotes its sums to FP32, as ours does, unless asked to be fast."""
    torch.manual_seed(0)
    A, W = (64 * torch.randn(2, n, n, device="cuda")).to(torch.float8_e4m3fn)
    exact, C = A.double() @ W.double().T / 64**2, torch.empty(n, n, device="cuda")
    scale = torch.tensor(1 / 64, device="cuda")
    theirs = partial(torch._scaled_mm, A, W.T, scale, scale, out_dtype=torch.float32)
    given = {"A": A, "W": W, "scale": 1 / 64**2, "M": n, "K": n, "N": n}
    entrants = {
        "cuBLAS FP8": (partial(theirs, use_fast_accum=False), exact, 1e-3),
        "cuBLAS FP8, fast accumulation": (partial(theirs, use_fast_accum=True), exact, 1e-2),
    }
    for name, kernel in kernels.items():
        most = 1e-3 if kernel.params["PROMOTE"] else 1e-2
        entrants[name] = (calling(kernel, "C", C, **given), exact, most)
    return with_rate(race(entrants), "TFLOP/s", 2 * n**3)


def w4(kernels: dict[str, lk.Kernel], N: int = 14336, K: int = 4096, copies: int = 8) -> Rows:
    """Each call takes the next of several copies of the weights, so that none is found in L2."""
    torch.manual_seed(0)
    packed = bits.pack(torch.randn(N, K).numpy())
    W = torch.from_numpy(bits.unpack(packed["codes"], packed["scales"].astype(float), K)).cuda()
    x = torch.randn(K, device="cuda", dtype=torch.float16)
    y = x.new_empty(N)
    in_fp16 = itertools.cycle([W.half() for _ in range(copies)])
    in_4_bits = itertools.cycle(
        [{name: torch.tensor(a).cuda() for name, a in packed.items()} for _ in range(copies)]
    )
    entrants = {
        "cuBLAS FP16": (
            lambda: torch.nn.functional.linear(x[None], next(in_fp16))[0],
            W.half().double() @ x.double(),
            1e-3,
        )
    }
    for name, kernel in kernels.items():
        call = calling(kernel, "y", y, x=x, N=N, K=K)
        entrants[name] = (lambda call=call: call(**next(in_4_bits)), W @ x.double(), 1e-3)
    sizes = [2 * N * K] + [sum(array.nbytes for array in packed.values())] * len(kernels)
    rows = race(entrants).items()
    return {
        name: {"TB/s": size / row["µs"] / 1e6} | row
        for (name, row), size in zip(rows, sizes, strict=True)
    }
