// The guard of the 3xFP16 kernels, after the GEMM. Each element of C that is in doubt (doubt.cuh)
// is computed again in FP32. If too many are, it sets the flag, and the fallback computes all of C.

#include "../overlap.cuh"
#include "doubt.cuh"

constexpr int TILE = 128;  // A block of 32 x 8 threads audits TILE x TILE elements.
constexpr unsigned ALL_LANES = 0xffffffff;

// One element of C, by a whole warp.
__device__ float dot_product(const float* a_row, const float* b_col, int K, int N) {
  float sum = 0.0f;
#pragma unroll 8
  for (int k = threadIdx.x; k < K; k += 32) sum += a_row[k] * b_col[k * N];
  return warp_sum(sum);
}

extern "C" __global__ void audit(const float* A, const float* B, float* C, int M, int K, int N,
                                 const unsigned* a_amax, const int* a_subnormals,
                                 const unsigned* b_amax, const int* b_subnormals, int most_doubts,
                                 Findings* findings) {
  __shared__ Line lines[2 * TILE];  // The tile's rows, then its columns.
  overlap_launches();
  const int across = (N + TILE - 1) / TILE;
  const int top = blockIdx.x / across * TILE, left = blockIdx.x % across * TILE;

  const int t = 32 * threadIdx.y + threadIdx.x;
  const bool foreseen = findings->foreseen;
  Line line = {};
  if (t < TILE && top + t < M) line = {a_amax[top + t], a_subnormals[top + t]};
  if (t >= TILE && left + t - TILE < N)
    line = {b_amax[left + t - TILE], b_subnormals[left + t - TILE]};
  lines[t] = line;
  if (!__syncthreads_or(line.subnormals && !foreseen))
    return;  // For ordinary data, nearly every block ends here.

  auto element = [&](int i, int j) { return C + (top + i) * N + left + j; };
  auto doubted = [&](int i, int j) { return in_doubt(element(i, j), lines[i], lines[TILE + j]); };
  // Add to the count of all warps, and say whether that has passed the limit.
  auto too_many = [&](int more) {
    int total = 0;
    if (threadIdx.x == 0) total = atomicAdd(&findings->doubted_elements, more) + more;
    if (total > most_doubts) atomicMax(&findings->flag, TOO_WIDE);
    return __any_sync(ALL_LANES, total > most_doubts);
  };

  // Count first: a dot product is slow, and wasted if the fallback runs after all.
  int count = 0;
  for (int i = threadIdx.y; i < TILE && top + i < M; i += blockDim.y)
    for (int j = threadIdx.x; j < TILE && left + j < N; j += 32) count += doubted(i, j);
  count = warp_sum(count);
  if (count == 0 || too_many(count)) return;

  for (int i = threadIdx.y; i < TILE && top + i < M; i += blockDim.y)
    for (int j = 0; j < TILE && left + j < N; j += 32)
      for (unsigned lanes = __ballot_sync(ALL_LANES, doubted(i, j + threadIdx.x)); lanes;
           lanes &= lanes - 1) {
        if (too_many(0)) return;
        const int lane = __ffs(lanes) - 1;
        const float sum = dot_product(A + (top + i) * K, B + left + j + lane, K, N);
        if (threadIdx.x == lane) *element(i, j + lane) = sum;
      }
}
