// Split-K: when C has too few tiles to fill the GPU, cut K into slices as well. Each slice of the
// grid writes a C of its own, and sum_slices.cu adds them up.

#define WITHOUT_ENTRY
#include "../06_warp_tiled.cu"
#include "../overlap.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    sgemm_split_k(const float* A, const float* B, float* partial, int M, int K, int N, int depth) {
  overlap_launches();
  const int k_begin = blockIdx.z * depth;
  multiply(A, B, partial + size_t(blockIdx.z) * M * N, M, K, N, k_begin,
           k_begin + min(depth, K - k_begin));
}
