// One producer and one consumer round a ring of two stages. The tests break it, a line at a time.
#include "hopper.cuh"

#define STAGES 2

struct Stage {
  Box a, b[2];
};

extern "C" __global__ void ring(const __grid_constant__ TensorMap A,
                                const __grid_constant__ TensorMap B, float* C, int M, int K, int N) {
  extern __shared__ Stage stages[];
  __shared__ Barrier full[STAGES], empty[STAGES];
  const int top = blockIdx.y * 64, left = blockIdx.x * 128, steps = (K + 63) / 64;
  if (threadIdx.x < STAGES) {
    full[threadIdx.x].init(1);
    empty[threadIdx.x].init(1);
  }
  __syncthreads();

  if (threadIdx.x == WARPGROUP) {
    for (int step = 0; step < steps; ++step) {
      const int s = step % STAGES, round = step / STAGES;
      empty[s].wait((round + 1) % 2);
      full[s].arrive_expecting(sizeof(Stage));
      fetch_box(stages[s].a, A, top, step * 64, full[s]);
      fetch_box(stages[s].b[0], B, step * 64, left, full[s]);
      fetch_box(stages[s].b[1], B, step * 64, left + 64, full[s]);
    }
  } else if (threadIdx.x < WARPGROUP) {
    float sums[64] = {};
    for (int step = 0; step < steps; ++step) {
      const int s = step % STAGES, round = step / STAGES;
      full[s].wait(round % 2);
      begin_wgmmas();
#pragma unroll
      for (int k = 0; k < 64; k += 16)
        wgmma(sums, a_slice(stages[s].a, k), b_slice(stages[s].b, k), true);
      commit_wgmmas();
      wait_for_sums<0>(sums);
      if (threadIdx.x == 0) empty[s].arrive_in(0);
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const int row = top + sum_row(i), col = left + sum_col(i);
      if (row < M && col < N) C[row * N + col] = sums[i];
    }
  }
}
