// Short K: with few FMAs for each element of C, the time goes into starting up and into storing C.
// So there is no pipeline to fill, and a warp's lanes take neighbouring columns: every store is
// coalesced, whatever N is.

#include "async_copy.cuh"

#ifndef BM
#define BM 64  // Rows of C for one block
#endif
#ifndef BN
#define BN 128  // Columns of C for one block
#endif
#ifndef BK
#define BK 32  // The most values of k that shared memory holds
#endif
#ifndef TM
#define TM 8  // Rows of C for one warp, and for each of its threads
#endif

constexpr int WARPS = BM / TM, TN = BN / 32;
static_assert(BM % TM == 0, "BM must be a multiple of TM");
static_assert(BN % 32 == 0 && BK % 32 == 0, "BN and BK must be multiples of 32");

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    sgemm_short_k(const float* A, const float* B, float* C, int M, int K, int N) {
  __shared__ alignas(16) float a_tile[BM][BK], b_tile[BK][BN];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int row = blockIdx.y * BM + warp * TM, col = blockIdx.x * BN + lane;

  float acc[TM][TN] = {};
  for (int k0 = 0; k0 < K; k0 += BK) {
    const int depth = min(BK, K - k0 + 3) / 4 * 4;  // No further than K, in steps of 4
    if (k0 > 0) __syncthreads();
#pragma unroll
    for (int k = lane; k - lane < BK; k += 32)
      for (int i = 0; i < TM && k < depth; ++i)
        copy_async<4>(&a_tile[warp * TM + i][k], A + size_t(row + i) * K + k0 + k,
                      row + i < M && k0 + k < K);
#pragma unroll 2
    for (int k = warp; k < depth; k += WARPS)
      for (int j = 0; j < BN; j += 32)
        copy_async<4>(&b_tile[k][j + lane], B + size_t(k0 + k) * N + col + j,
                      k0 + k < K && col + j < N);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();

#pragma unroll 2
    for (int k = 0; k < depth; k += 4) {
      float b[4][TN];
      for (int e = 0; e < 4; ++e)
        for (int j = 0; j < TN; ++j) b[e][j] = b_tile[k + e][32 * j + lane];
#pragma unroll
      for (int i = 0; i < TM; ++i) {
        const float4 four = *reinterpret_cast<float4*>(&a_tile[warp * TM + i][k]);  // A broadcast
        const float a[4] = {four.x, four.y, four.z, four.w};
        for (int e = 0; e < 4; ++e)
          for (int j = 0; j < TN; ++j) acc[i][j] += a[e] * b[e][j];
      }
    }
  }

#pragma unroll
  for (int i = 0; i < TM; ++i) {
    float* c = C + size_t(row + i) * N + col;
    for (int j = 0; j < TN; ++j)
      if (row + i < M && col + 32 * j < N) c[32 * j] = acc[i][j];
  }
}
