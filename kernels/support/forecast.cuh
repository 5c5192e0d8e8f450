// The guard of the 3xFP16 kernels, before the GEMM: spare a GEMM whose result would be thrown away.
// Each of a few blocks computes one element of C in FP32. If several are in doubt, so are far
// more than audit.cu would fix.

#pragma once

#include "doubt.cuh"

constexpr int TOO_MANY = 3;

__device__ int samples_for(int M) { return min(M, 64); }  // As in guards.py

__device__ void foresee(Findings* findings, GuardFlag flag) {
  atomicMax(&findings->flag, flag);
  atomicMax(&findings->foreseen, 1);
}

// For a block of 32 x 8 threads, whose blockIdx.x is under samples_for(M).
__device__ void forecast(const float* A, const float* B, int M, int K, int N,
                         const unsigned* a_amax, const int* a_subnormals, const unsigned* b_amax,
                         Findings* findings) {
  __shared__ float sums[8];
  __shared__ int counts[8];
  const unsigned t = 32 * threadIdx.y + threadIdx.x, samples = samples_for(M);

  // Evenly down C, and across it in steps of the golden ratio, which no pattern of data follows.
  const int row = (2 * blockIdx.x + 1ll) * M / (2 * samples);
  const int col = __umulhi(blockIdx.x * 0x9e3779b9u, N);
  const Line a_row = {a_amax[row], a_subnormals[row]};
  Line b_col = {b_amax[col], 0};  // Its subnormals are still being counted, by other blocks.
  const float scale = power_of_two(shift_for(b_col.amax));
  float sum = 0.0f;
  int count = 0;
#pragma unroll 8
  for (int k = t; k < K; k += 256) {
    const float b = B[k * N + col];
    sum += A[row * K + k] * b;
    count += is_subnormal(b, scale);
  }
  sum = warp_sum(sum), count = warp_sum(count);
  if (threadIdx.x == 0) sums[threadIdx.y] = sum, counts[threadIdx.y] = count;

  unsigned amax = 0;
  for (unsigned i = 256 * blockIdx.x + t; i < M; i += 256 * samples) amax = max(amax, a_amax[i]);
  for (unsigned i = 256 * blockIdx.x + t; i < N; i += 256 * samples) amax = max(amax, b_amax[i]);
  const bool not_finite = __syncthreads_or(amax >= INFINITE);
  if (t > 0) return;
  if (not_finite) foresee(findings, NOT_FINITE);

  float element = 0.0f;
  for (int warp = 0; warp < 8; ++warp) element += sums[warp], b_col.subnormals += counts[warp];
  if (in_doubt(&element, a_row, b_col) && atomicAdd(&findings->doubted_samples, 1) + 1 == TOO_MANY)
    foresee(findings, TOO_WIDE);
}
