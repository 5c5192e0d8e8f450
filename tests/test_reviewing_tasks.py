"""`review` of what is no FP32 product says only what the counts show."""

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.dims import ceil_div
from ladderkit.reviewing.spending import Spending
from ladderkit.reviewing.wastes import wastes

STREAM = """__global__ void stream(const short* x, const short* w, short* y, int n) {
  const int i = blockIdx.x * 128 + threadIdx.x, mode = MODE;
  if (mode == 0 && 2 * i < n) ((int*)y)[i] = ((const int*)x)[i];
  if (mode == 1 && i < n) y[i] = x[i];
  if (mode == 2 && 4 * i < n) for (int j = 4 * i; j < 4 * i + 4; ++j) y[j] = x[j];
  if (mode == 3 && 2 * i < n) ((int*)y)[i] = ((const int*)x)[i] + ((const int*)w)[i % 32];
  if (mode == 4 && 2 * i < n) ((int*)y)[i] = ((const int*)x)[i] + ((const int*)x)[i ^ 32]
      + ((const int*)x)[i ^ 64];
  if (mode == 5 && 2 * i < n) ((int*)y)[i % 32 * (n / 64) + i / 32] = ((const int*)x)[i];
  if (mode == 6 && 16 * i < n) ((int*)y)[i] = ((const int*)x)[8 * i];
  if (mode == 7 && 2 * i < n) atomicAdd((int*)y, ((const int*)x)[i]);
  if (mode == 8 && 2 * i < n) atomicAdd((int*)y + i * 37 % 256, ((const int*)x)[i]);
  const int piece = (i / 8 * 72 + i % 8 + 1) % (n / 2);
  if (mode == 9 && 2 * i < n) ((int*)y)[piece] = ((const int*)x)[piece];
}"""
# Each of a block's 64 threads weighs all the keys, a tile at a time, as attention does.
WEIGH = """__global__ void weigh(const float* keys, float* out, int n, int mode) {
  __shared__ float tile[64];
  float sums[8] = {}, next = mode == 1 ? keys[threadIdx.x] : 0;
  for (int j0 = 0; j0 < n; j0 += 64) {
    if (mode == 0) tile[threadIdx.x] = keys[j0 + threadIdx.x];
    if (mode == 1) tile[threadIdx.x] = next;
    __syncthreads();
    if (mode == 1 && j0 + 64 < n) next = keys[j0 + 64 + threadIdx.x];
    if (mode == 2) for (int j = 0; j < 64; ++j) sums[0] += keys[j0 + j] * j;
    if (mode < 2) for (int j = 0; j < 64; ++j) {
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] += tile[j] * (i + 2);
    }
    __syncthreads();
  }
  out[blockIdx.x * 64 + threadIdx.x] = sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5]
      + sums[6] + sums[7];
}"""
# One warp makes 16 × 8 of C. Each lane stores its two neighbours at once, or one at a time.
MMA = """__global__ void product(const __half* A, const __half* B, __half* C, int M, int K, int N) {
  const int row = blockIdx.y * 16 + threadIdx.x / 4, t = threadIdx.x % 4 * 2, left = blockIdx.x * 8;
  float c[4] = {};
  for (int k = 0; k < K; k += 8)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(*(const int*)&A[row * K + k + t]), "r"(*(const int*)&A[(row + 8) * K + k + t]),
          "r"(*(const int*)&B[(left + threadIdx.x / 4) * K + k + t]));
  for (int e = 0; e < 4; ++e) C[(row + e / 2 * 8) * N + left + t + e % 2] = c[e];
}"""
GEMV = """__global__ void gemv(const float* A, const float* B, float* C, int M, int K) {
  float sum = 0;
  for (int k = threadIdx.x; k < K; k += 32) sum += A[blockIdx.x * K + k] * B[k];
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x == 0) C[blockIdx.x] = sum;
}"""
INTEGERS = """__global__ void integers(const int* A, const int* B, int* C, int M, int K, int N) {
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  if (row >= M || col >= N) return;
  int sum = 0;
  for (int k = 0; k < K; ++k) sum += A[row * K + k] * B[k * N + col];
  C[row * N + col] = sum;
}"""


def found(kernel):
    """As `lk.review` finds them, but without verifying, so a task need give only shapes."""
    return {finding.kind: finding for finding in wastes(Spending(kernel))}


def stream(mode, sizes=(4096,)):
    task = lk.Task(
        [{"n": n, "flag": 0} for n in sizes],
        lambda n: {"x": np.ones(n), "w": np.ones(64)},
        lambda x: {"y": x},
    )
    return lk.Kernel(STREAM, 128, grid=lambda n: ceil_div(n, 128), task=task, params={"MODE": mode})


def weigh(mode, n):
    task = lk.Task(
        [{"n": n, "mode": mode}], lambda n: {"keys": np.ones(n)}, lambda: {"out": np.ones(128)}
    )
    return lk.Kernel(WEIGH, 64, grid=2, task=task)


@pytest.mark.parametrize(
    ("mode", "kinds"),
    [
        pytest.param(0, [], id="a word a lane"),
        pytest.param(1, ["narrow-loads"], id="2 bytes a lane"),
        pytest.param(2, ["narrow-loads", "narrow-stores"], id="four neighbours, one at a time"),
        pytest.param(3, [], id="a small input is read beside each row"),
        pytest.param(4, ["global-reuse"], id="three passes"),
        pytest.param(5, ["uncoalesced"], id="a transpose"),
        pytest.param(6, [], id="a strided copy needs every sector"),
        pytest.param(7, ["repeated-stores"], id="one atomic for each element"),
        pytest.param(8, [], id="a histogram's bins are far apart"),
        pytest.param(9, [], id="short rows that start inside a sector"),
    ],
)
def test_a_streaming_kernel_is_told_its_own_waste_and_no_other(mode, kinds):
    findings = found(stream(mode))
    assert sorted(findings) == kinds
    assert all("Tiled" not in each.message for each in findings.values())
    assert all(
        f"mode == {mode}" in STREAM.splitlines()[each.line - 1] for each in findings.values()
    )


def test_a_narrow_store_gives_its_figures():
    message = found(stream(2))["narrow-stores"].message
    assert "2 bytes a lane here moves 256 bytes of sectors for 64 of data" in message
    assert "4.0 times" in message


def test_with_no_finding_it_says_what_it_looked_at_and_shows_no_rung():
    review = lk.review(stream(0, sizes=(2, 4096)))  # Each case's sizes multiply to 0.
    assert not review.findings and "waste" not in repr(review)
    assert "Looked at: coalescing" in repr(review) and "Not looked at: caches" in repr(review)
    assert [row[:3] for row in review.table.rows] == [["stream(MODE=0)", 256, 256]]
    assert "n=4096" in review.table.caption


def test_a_tiny_case_is_said_to_show_little():
    review = lk.review(stream(1, sizes=(40,)))
    assert not review.findings and "too small to show much" in repr(review)


@pytest.mark.parametrize(
    ("mode", "n", "kinds"),
    [
        pytest.param(0, 1024, ["no-overlap"], id="waits for each tile"),
        pytest.param(1, 1024, [], id="fetches ahead"),
        pytest.param(1, 128, [], id="fetches ahead, in two steps"),
        pytest.param(0, 64, [], id="has no next tile"),
        pytest.param(2, 1024, ["global-reuse"], id="has no tiles"),
    ],
)
def test_a_loop_over_tiles_is_judged_by_its_multiply_adds(mode, n, kinds):
    assert sorted(found(weigh(mode, n))) == kinds


def test_a_product_on_tensor_cores_is_set_beside_their_rungs_and_told_of_its_epilogue():
    source = f"#include <cuda_fp16.h>\n{MMA}"
    kernel = lk.Kernel(source, 32, (16, 8), layout="rcr", multiples=(16, 8, 8))
    rows = lk.review(kernel).table.rows
    assert [row[0] for row in rows][:3] == ["product", "wmma", "mma"]
    assert found(kernel)["narrow-loads"].line == 9
    # The stores are lost among the loads, until the loop is short of those.
    assert "narrow-stores" not in found(kernel)
    lean = source.replace("k += 8", "k += 64")
    stores = found(lk.Kernel(lean, 32, (16, 8), layout="rcr", multiples=(16, 8, 8)))[
        "narrow-stores"
    ]
    assert stores.line == 11 and "4.0 times" in stores.message


def test_a_product_of_integers_has_no_rung_of_its_kind():
    review = lk.review(lk.Kernel(INTEGERS))
    assert [each.kind for each in review.findings] == ["global-reuse"]
    (row,) = review.table.rows
    assert row[4] == "–" and "not counted" in review.table.caption


def test_a_gemv_is_counted_at_its_own_case_and_not_told_to_tile():
    task = lk.Task(
        [{"M": 16, "K": 256, "N": 1}],
        lambda rng, M, K, N: {"A": rng.random((M, K)), "B": rng.random((K, N))},
        lambda A, B: {"C": A @ B},
    )
    review = lk.review(lk.Kernel(GEMV, 32, grid=lambda M: M, task=task))
    assert not review.findings and "M=16, K=256, N=1" in review.table.caption
