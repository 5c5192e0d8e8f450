// tf32_split as the fallback of the 3xFP16 kernels. Like fallback.cu, it is launched after every
// GEMM, and returns at once unless the guard has set its flag. Its blocks are persistent, since
// each wave of blocks that only read the flag would take time from every call.

#define WITHOUT_ENTRY
#include "../12_tf32_split.cu"
#include "doubt.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK)
    sgemm_fallback_tf32(const float* A, const float* B, float* C, int M, int K, int N, int tiles,
                        Findings* findings) {
  overlap_launches();
  if (!findings->flag) return;
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const bool in_fp32 = multiply_block(A, B, C, M, K, N, tile);
    if (in_fp32 && thread_in_block() == 0) atomicAdd(&findings->blocks_in_fp32, 1);
    __syncthreads();  // The epilogue has read shared memory.
  }
}
