"""Small kernels as a reader might write them, and a way to plant a change in one."""

import numpy as np

import ladderkit as lk

NAIVE = """\
__global__ void gemm(const float* A, const float* B, float* C, int M, int K, int N) {
  const int row = blockIdx.y * 8 + threadIdx.y, col = blockIdx.x * 8 + threadIdx.x;
  if (row >= M || col >= N) return;
  float sum = 0;
  for (int k = 0; k < K; ++k) sum += A[row * K + k] * B[k * N + col];
  C[row * N + col] = sum;
}
"""
TILED = """\
__global__ void gemm(const float* A, const float* B, float* C, int M, int K, int N) {
  __shared__ float a[8][8], b[8][8];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * 8 + y, col = blockIdx.x * 8 + x;
  float sum = 0;
  for (int k0 = 0; k0 < K; k0 += 8) {
    a[y][x] = row < M && k0 + x < K ? A[row * K + k0 + x] : 0;
    b[y][x] = k0 + y < K && col < N ? B[(k0 + y) * N + col] : 0;
    __syncthreads();
    for (int k = 0; k < 8; ++k) sum += a[y][k] * b[k][x];
    __syncthreads();  // Read
  }
  if (row < M && col < N) C[row * N + col] = sum;
}
"""
SOFTMAX = """\
__global__ void softmax(const float* x, float* y, int rows, int cols) {
  const float* in = x + blockIdx.x * cols;
  float sum = 0;
  for (int i = threadIdx.x; i < cols; i += 32) sum += expf(in[i]);
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  for (int i = threadIdx.x; i < cols; i += 32) y[blockIdx.x * cols + i] = expf(in[i]) / sum;
}
"""
SOFTMAX_TASK = {
    "cases": [{"rows": 1, "cols": 1}, {"rows": 5, "cols": 333}],
    "inputs": lambda rng, rows, cols: {"x": rng.standard_normal((rows, cols), "f4")},
    "outputs": lambda x: {"y": np.exp(x) / np.exp(x).sum(1, keepdims=True)},
}
TO_TF32 = {
    "__global__": "__device__ float tf32(float x) {"
    " return __int_as_float((__float_as_int(x) + 0x1000) & ~0x1fff); } __global__",
    "A[row * K + k] * B[k * N + col]": "tf32(A[row * K + k]) * tf32(B[k * N + col])",
}


def edited(source, edits):
    for old, new in (edits or {}).items():
        assert old in source
        source = source.replace(old, new)
    return source


def naive(edits=None, **options):
    return lk.Kernel(edited(NAIVE, edits), **{"block": (8, 8), "tile": (8, 8), **options})


def tiled(edits=None, **options):
    return lk.Kernel(edited(TILED, edits), **{"block": (8, 8), "tile": (8, 8), **options})


def softmax(edits=None, task=None, **options):
    launch = {"block": 32, "grid": lambda rows: rows, **options}
    return lk.Kernel(edited(SOFTMAX, edits), task=lk.Task(**SOFTMAX_TASK | (task or {})), **launch)
