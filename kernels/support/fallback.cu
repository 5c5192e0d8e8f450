// warp_tiled as a fallback. It is launched after a guarded Tensor Core GEMM, and returns at
// once unless the guard has set its flag. That way the host never has to wait to read the flag.

#define WITHOUT_ENTRY
#include "../06_warp_tiled.cu"

extern "C" __global__ void __launch_bounds__(THREADS)
    sgemm_fallback(const float* A, const float* B, float* C, int M, int K, int N, const int* flag) {
  if (*flag) multiply(A, B, C, M, K, N, 0, K);
}
