#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void mystery(const half* A, const half* B, float* C, int M, int K, int N) {
  __shared__ __align__(32) half a_tile[32][40], b_tile[32][40];
  const int top = blockIdx.y * 32, left = blockIdx.x * 32;
  const int x = threadIdx.x, row = threadIdx.y / 2 * 16, col = threadIdx.y % 2 * 16;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;

  fill_fragment(sum, 0.0f);
  for (int k0 = 0; k0 < K; k0 += 32) {
    for (int y = threadIdx.y; y < 32; y += 4) {
      a_tile[y][x] = A[(top + y) * K + k0 + x];
      b_tile[y][x] = B[(k0 + y) * N + left + x];
    }
    __syncthreads();
    for (int k = 0; k < 32; k += 16) {
      load_matrix_sync(a, &a_tile[row][k], 40);
      load_matrix_sync(b, &b_tile[k][col], 40);
      mma_sync(sum, a, b, sum);
    }
    __syncthreads();
  }
  store_matrix_sync(&C[(top + row) * N + left + col], sum, N, mem_row_major);
}
