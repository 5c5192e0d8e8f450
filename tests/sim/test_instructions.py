"""Each family of instructions against NumPy, and against a real GPU."""

import functools

import numpy as np
import products
import pytest
from families import FAMILIES

from ladderkit.compiler import Program
from ladderkit.runtime.gpu import Gpu
from ladderkit.sim import Simulator

BACKENDS = [Simulator, pytest.param(Gpu, marks=pytest.mark.gpu)]


@functools.cache
def simulated(name):
    return FAMILIES[name].run(Simulator())


@pytest.mark.parametrize("name", FAMILIES)
def test_family_agrees_with_numpy(name):
    family = FAMILIES[name]
    wrong = {
        text: family.differences(got, family.expected(text))
        for text, got in simulated(name).items()
    }
    assert not {text: cases for text, cases in wrong.items() if cases}


@pytest.mark.gpu
@pytest.mark.parametrize("name", FAMILIES)
def test_family_agrees_with_the_gpu(name):
    family = FAMILIES[name]
    real = family.run(Gpu())
    wrong = {text: family.differences(got, real[text]) for text, got in simulated(name).items()}
    assert not {text: cases for text, cases in wrong.items() if cases}


def launch(backend, source, entry, arrays, threads=32):
    """Run one block, and give the last array back."""
    args = tuple(backend.xp.asarray(each) for each in arrays)
    products.launch(backend, Program(source, entry), threads, args)
    return backend.to_host(args[-1])


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


WMMA = """
#include <mma.h>
using namespace nvcuda::wmma;

// C = A·B + C, through shared memory for A and from global memory for B.
template <int M, int N, int K, class In, class Held, class Sum, class LayoutA, class LayoutB>
__device__ void product(const float* A, const float* B, float* C, Held* b_copy, layout_t layout) {
  __shared__ __align__(32) Held a_copy[M * K];
  __shared__ __align__(32) Sum c_copy[M * N];
  const bool a_rows = sizeof(LayoutA) == 1, b_rows = sizeof(LayoutB) == 1;
  const bool c_rows = layout == mem_row_major;
  for (int i = threadIdx.x; i < M * K; i += 32) a_copy[a_rows ? i : i % K * M + i / K] = A[i];
  for (int i = threadIdx.x; i < K * N; i += 32) b_copy[b_rows ? i : i % N * K + i / N] = B[i];
  for (int i = threadIdx.x; i < M * N; i += 32) c_copy[c_rows ? i : i % N * M + i / N] = C[i];
  __syncthreads();
  fragment<matrix_a, M, N, K, In, typename LayoutA::type> a;
  fragment<matrix_b, M, N, K, In, typename LayoutB::type> b;
  fragment<accumulator, M, N, K, Sum> c;
  load_matrix_sync(a, a_copy, a_rows ? K : M);
  load_matrix_sync(b, b_copy, b_rows ? N : K);
  load_matrix_sync(c, c_copy, c_rows ? N : M, layout);
  mma_sync(c, a, b, c);
  __syncthreads();
  store_matrix_sync(c_copy, c, c_rows ? N : M, layout);
  __syncthreads();
  for (int i = threadIdx.x; i < M * N; i += 32) C[i] = c_copy[c_rows ? i : i % N * M + i / N];
  __syncthreads();
}
struct Rows { using type = row_major; };
struct Cols { using type = col_major; char two[2]; };

extern "C" __global__ void products(const float* A, const float* B, float* spare, float* C) {
  half* h = (half*)spare;
  product<16, 16, 16, half, half, float, Rows, Rows>(A, B, C, h, mem_row_major);
  product<16, 16, 16, half, half, float, Cols, Cols>(A, B, C + 256, h, mem_col_major);
  product<16, 16, 16, half, half, half, Rows, Cols>(A, B, C + 512, h, mem_row_major);
  product<32, 8, 16, half, half, float, Cols, Rows>(A, B, C + 768, h, mem_row_major);
  product<8, 32, 16, half, half, float, Rows, Cols>(A, B, C + 1024, h, mem_col_major);
  product<16, 16, 16, __nv_bfloat16, __nv_bfloat16, float, Rows, Rows>(
      A, B, C + 1280, (__nv_bfloat16*)spare, mem_row_major);
  product<16, 16, 8, precision::tf32, float, float, Rows, Cols>(
      A, B, C + 1536, spare, mem_row_major);
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_wmma_in_each_shape_layout_and_type(backend):
    shapes = [(16, 16, 16)] * 3 + [(32, 8, 16), (8, 32, 16), (16, 16, 16), (16, 16, 8)]
    A, B, C = small_integers(512), small_integers(513), small_integers(len(shapes), 256)
    got = launch(backend(), WMMA, "products", [A, B, np.zeros(512, "f"), C.copy()])
    for (m, n, k), before, after in zip(shapes, C, got, strict=True):
        product = A[: m * k].reshape(m, k) @ B[: k * n].reshape(k, n)
        np.testing.assert_array_equal(after, before + product.ravel(), err_msg=f"{m}×{n}×{k}")


FRAGMENTS = """
#include <mma.h>
using namespace nvcuda::wmma;
extern "C" __global__ void fragments(const half* halves, const float* floats, float* out) {
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(a, halves, 16);
  load_matrix_sync(b, halves, 16);
  load_matrix_sync(c, floats, 16, mem_row_major);
  for (int i = 0; i < 8; ++i) {
    out[threadIdx.x * 8 + i] = a.x[i];
    out[256 + threadIdx.x * 8 + i] = b.x[i];
    out[512 + threadIdx.x * 8 + i] = c.x[i];
  }
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_which_elements_of_a_fragment_a_lane_holds(backend):
    if backend is Gpu and Gpu().device.capability < (8, 0):
        pytest.skip("older GPUs lay fragments out differently")
    numbers = np.arange(256, dtype="f")
    arrays = [numbers.astype(np.float16), numbers, np.zeros((3, 32, 8), "f")]
    a, b, c = launch(backend(), FRAGMENTS, "fragments", arrays)
    line, pair = np.divmod(np.arange(32)[:, None], 4)
    np.testing.assert_array_equal(c, 16 * line + 2 * pair + [0, 1, 128, 129, 8, 9, 136, 137])
    np.testing.assert_array_equal(a, c)
    np.testing.assert_array_equal(b, 32 * pair + line + [0, 16, 128, 144, 8, 24, 136, 152])


MMA = r"""
extern "C" __global__ void mma(const short* A, const short* B, float* C) {
  __shared__ __align__(16) short a_tile[16][16], b_tile[16][8];
  const int lane = threadIdx.x;
  for (int i = lane; i < 256; i += 32) a_tile[i / 16][i % 16] = A[i];
  for (int i = lane; i < 128; i += 32) b_tile[i / 8][i % 8] = B[i];
  __syncwarp();
  unsigned a[4], b[2];
  float c[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
      : "r"((unsigned)__cvta_generic_to_shared(&a_tile[lane % 16][lane / 16 * 8])) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
      : "=r"(b[0]), "=r"(b[1])
      : "r"((unsigned)__cvta_generic_to_shared(b_tile[lane % 16])) : "memory");
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  for (int i = 0; i < 4; ++i) C[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c[i];
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_ldmatrix_and_mma(backend):
    A, B = small_integers(16, 16), small_integers(16, 8)
    arrays = [A.astype(np.float16), B.astype(np.float16), np.zeros((16, 8), "f")]
    np.testing.assert_array_equal(launch(backend(), MMA, "mma", arrays), A @ B)


PIPELINE = """
#include <cuda_pipeline.h>
extern "C" __global__ void copy(const unsigned char* in, unsigned char* out) {
  __shared__ __align__(16) unsigned char tile[32][16];
  const int t = threadIdx.x;
  __pipeline_memcpy_async(tile[t], in + 16 * t, 16, t % 17);  // The last t % 17 bytes are zeros.
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  for (int i = 0; i < 16; ++i) out[16 * t + i] = tile[31 - t][i];
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_cp_async_fills_the_rest_with_zeros(backend):
    data = np.random.default_rng(0).integers(1, 256, (32, 16), np.uint8)
    wanted = data * (np.arange(16) < 16 - np.arange(32)[:, None] % 17)
    got = launch(backend(), PIPELINE, "copy", [data, np.zeros_like(data)])
    np.testing.assert_array_equal(got, wanted[::-1])


GROUPS = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
extern "C" __global__ void groups(const float* in, float* out) {
  __shared__ float values[64];
  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<8>(block);
  const int t = block.thread_rank();
  values[t] = cg::reduce(tile, in[t], cg::plus<float>()) + tile.thread_rank();
  tile.sync();
  const float mirrored = values[t ^ 7];
  block.sync();
  out[t] = mirrored + values[63 - t];
}
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_cooperative_groups(backend):
    data, t = small_integers(64), np.arange(64)
    values = data.reshape(8, 8).sum(axis=1).repeat(8) + t % 8
    got = launch(backend(), GROUPS, "groups", [data, np.zeros(64, "f")], threads=64)
    np.testing.assert_array_equal(got, values[t ^ 7] + values[::-1])
