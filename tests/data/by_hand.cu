// wgmma on tiles that the threads store, and swizzle, themselves.
#include "hopper.cuh"

__device__ half& at(Box& box, int row, int col) {
  return box.values[row * 64 + (col / 8 ^ row % 8) * 8 + col % 8];
}

extern "C" __global__ void by_hand(const half* A, const half* B, float* C, int M, int K, int N) {
  __shared__ Box a, b[2];
  const int top = blockIdx.y * 64, left = blockIdx.x * 128;
  float sums[64] = {};
  for (int k0 = 0; k0 < K; k0 += 64) {
    for (int i = threadIdx.x; i < 64 * 128; i += 128) {
      const int r = i / 128, c = i % 128;
      at(b[c / 64], r, c % 64) = k0 + r < K && left + c < N ? B[(k0 + r) * N + left + c] : half(0);
      if (c < 64) at(a, r, c) = top + r < M && k0 + c < K ? A[(top + r) * K + k0 + c] : half(0);
    }
    PTX("fence.proxy.async;" ::: "memory");
    __syncthreads();  // The tiles are whole.
    begin_wgmmas();
#pragma unroll
    for (int k = 0; k < 64; k += 16) wgmma(sums, a_slice(a, k), b_slice(b, k), true);
    commit_wgmmas();
    wait_for_sums<0>(sums);
    __syncthreads();  // They may be replaced.
  }
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const int row = top + sum_row(i), col = left + sum_col(i);
    if (row < M && col < N) C[row * N + col] = sums[i];
  }
}
