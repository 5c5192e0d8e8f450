"""The simulator's speed and memory, beside its aims. Exits with 1 if it misses one.

Times are by the clock, and include compiling: LADDERKIT_CACHE points at an empty folder.
"""

import math
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import ladderkit as lk

ENDLESS = """
extern "C" __global__ void endless(const float* A, const float* B, float* C, int M, int K, int N) {
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
  for (int k = 0; k != K; k += 16)  // Steps over K.
    if (row < M && col < N && k < K) sum += A[row * K + k] * B[k * N + col];
  if (row < M && col < N) C[row * N + col] = sum;
}
"""


def checked_product(name: str, size: int) -> None:
    A, B, C = np.random.default_rng(0).normal(size=(3, size, size)).astype(np.float32)
    lk.rung(name).run_on(lk.sim.Simulator(), A, B, C, (size,) * 3)
    assert np.allclose(C, A @ B, atol=1e-3)


def tiled() -> lk.Kernel:
    return lk.Kernel(lk.rung("tiled").source, block=(32, 32), tile=(32, 32))


def hopper() -> lk.Kernel:
    """As a reader's own kernel, which gets more shapes than a rung."""
    rung, maps = lk.rung("hopper"), dict.fromkeys("AB", lk.TensorMap())
    maps["C"] = lk.TensorMap(16, 32, dtype="fp32")
    return lk.Kernel(rung.source, rung.block, rung.tile, rung.shared, grid=2, tensor_maps=maps)


def verify(make: Callable[[], lk.Kernel]) -> None:
    assert lk.verify(make(), live=False).ok


def report_hang() -> None:
    assert lk.verify(lk.Kernel(ENDLESS)).faults[0].kind == "hang"


def main() -> int:
    tasks: list[tuple[str, Callable[[], object], float]] = [
        ("verify a tiled kernel", partial(verify, tiled), 3),
        ("then review it", lambda: lk.review(tiled()), 1),
        ("verify hopper", partial(verify, hopper), 10),
        ("then review it", lambda: lk.review(hopper()), 2),
        ("report an endless loop", report_hang, 10),
    ]
    for name in ("naive", "tiled", "register_tiled", "warp_tiled"):
        tasks.append((f"trace {name}, 256³", partial(lk.trace, name, (256,) * 3), 3))
    for size in (128, 256, 512):
        tasks.append((f"checked tiled, {size}³", partial(checked_product, "tiled", size), math.inf))

    rows, missed = [], False
    for label, task, aim in tasks:
        start = time.perf_counter()
        task()
        seconds = time.perf_counter() - start
        rows.append([label, f"{seconds:.2f} s", f"{aim} s" if aim < math.inf else ""])
        missed |= seconds > aim
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        lk.Table(["task", "took", "aim"], [*rows, ["peak memory", f"{peak:.0f} MiB", "1024 MiB"]])
    )
    return int(missed or peak > 1024)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LADDERKIT_CACHE"]:
        sys.exit(main())
