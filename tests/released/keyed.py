"""Kernels of every kind whose `key` is in recordings, and in people's saved benchmarks."""

import numpy as np

import ladderkit as lk
from ladderkit.exercises import Exercise

COPY = """__global__ void f(const float* A, const float* B, float* C, int M, int K, int p) {
  C[0] = A[0] * B[0];
}"""
SIZED = COPY.replace("int p", "int N")


def keyed():
    kernels = {name: lk.rung(name) for name in (*lk.LADDER, "tf32_split", "matvec", "auto")}
    for name in ("wmma", "mma", "hopper"):
        kernels[f"{name} in FP16"] = lk.rung(name, dtype=np.float16)
    for name in ("warp_tiled", "tf32_split", "matvec"):
        kernels[f"{name} in slices"] = lk.rung(name).split_k(3)
    kernels["a tile"] = lk.rung("warp_tiled", BM=64, TM=4).split_k(2)
    kernels["on a T4"] = lk.rung("mma").for_card("T4")
    kernels["bound"] = lk.Kernel(COPY, 32, (4, 8), 64, bind={"p": "N"}, rows_on="x")
    kernels["by columns"] = lk.Kernel(SIZED, layout="rcr", zeroed=True, precision="tf32")
    kernels["a grid"] = lk.Kernel(SIZED, grid="cdiv(M,16)*cdiv(N,16)")
    kernels["a task"] = lk.Kernel(
        "__global__ void f(const float* x, float* y, int n) { y[0] = x[0]; }",
        grid="n",
        task=lk.Task([{"n": 5}], lambda n: {"x": np.ones(n)}, lambda x: {"y": x}),
    )
    for name, element in (("halves", "__half"), ("bfloat16", "__nv_bfloat16")):
        source = SIZED.replace("const float", f"const {element}")
        kernels[name] = lk.Kernel(f"#include <cuda_bf16.h>\n{source}")
    kernels["tensor maps"] = Exercise.named("13_fetch").solution()
    return kernels
