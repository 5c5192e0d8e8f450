// No warp is set aside: thread 0 fetches a step ahead, through libcu++'s barrier and copies.
// Two warpgroups share B, and the dynamic shared memory is aligned by hand.
#include <cuda/barrier>
#include <cuda/ptx>

#include "hopper.cuh"

using Landed = cuda::barrier<cuda::thread_scope_block>;
struct Stage {
  Box a[2], b[2];
};

__device__ void fetch(Box& box, const TensorMap& map, int row, int col, Landed& landed) {
  const int corner[] = {col, row};
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, &box, &map,
                                  corner, cuda::device::barrier_native_handle(landed));
}

extern "C" __global__ void library_barrier(const __grid_constant__ TensorMap A,
                                           const __grid_constant__ TensorMap B, float* C, int M,
                                           int K, int N) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Landed landed[2];
  extern __shared__ char bytes[];
  Stage* stages = reinterpret_cast<Stage*>((reinterpret_cast<size_t>(bytes) + 1023) & ~size_t(1023));
  const int top = blockIdx.y * 128, left = blockIdx.x * 128, half_of = threadIdx.x / 128;
  if (threadIdx.x < 2) init(&landed[threadIdx.x], blockDim.x);
  cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
  __syncthreads();

  auto start = [&](int k0) {
    const int s = k0 / 64 % 2;
    if (threadIdx.x != 0) return landed[s].arrive();
    for (int i = 0; i < 2; ++i) {
      fetch(stages[s].a[i], A, top + 64 * i, k0, landed[s]);
      fetch(stages[s].b[i], B, k0, left + 64 * i, landed[s]);
    }
    return cuda::device::barrier_arrive_tx(landed[s], 1, sizeof(Stage));
  };
  float sums[64] = {};
  auto token = start(0);
  for (int k0 = 0; k0 < K; k0 += 64) {
    const int s = k0 / 64 % 2;
    landed[s].wait(cuda::std::move(token));
    if (k0 + 64 < K) token = start(k0 + 64);
    begin_wgmmas();
#pragma unroll
    for (int k = 0; k < 64; k += 16)
      wgmma(sums, a_slice(stages[s].a[half_of], k), b_slice(stages[s].b, k), true);
    commit_wgmmas();
    wait_for_sums<0>(sums);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const int row = top + 64 * half_of + sum_row(i), col = left + sum_col(i);
    if (row < M && col < N) C[row * N + col] = sums[i];
  }
}
