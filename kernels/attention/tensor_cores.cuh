// What both kernels on Tensor Cores are made of. A warp takes WM queries and all of a tile's keys,
// so each row of scores lies in the four lanes of a quad, and the softmax needs no barrier.
// The including file defines D, CAUSAL, WARPS, WM and BN.

#pragma once

#include "../async_copy.cuh"
#include "../warp_mma.cuh"

constexpr int BM = WARPS * WM, THREADS = 32 * WARPS;
static_assert(WM % 16 == 0 && BN % 16 == 0, "WM and BN must be multiples of 16");
constexpr int ROWS = WM / 8;  // A lane has every 8th row of its warp's.

// Accumulators of mma. A lane's row r is the pair at [r / 2][...][r % 2 * 2].
using Scores = float[WM / 16][BN / 8][4];
using Output = float[WM / 16][D / 8][4];
using Operands = unsigned[WM / 16][BN / 16][4];  // P, as mma's A

template <int COLS>
__device__ float* pair(float (&acc)[WM / 16][COLS][4], int r, int j) {
  return &acc[r / 2][j][r % 2 * 2];
}
__device__ int warp_row() { return threadIdx.x / 32 * WM; }
__device__ int lane_row(int r) { return warp_row() + 8 * r + threadIdx.x % 32 / 4; }
__device__ int lane_col(int j) { return 8 * j + threadIdx.x % 4 * 2; }

// The grid counts the blocks of each head in turn, from its last queries, which have most to do.
__device__ int blocks_per_head(int tokens) { return (tokens + BM - 1) / BM; }
__device__ size_t this_head(int tokens) { return blockIdx.x / blocks_per_head(tokens); }
__device__ int first_query(int tokens) {
  return (blocks_per_head(tokens) - 1 - blockIdx.x % blocks_per_head(tokens)) * BM;
}

// Start to copy the rows from `top` of a tokens x D matrix, with zeros past its end.
template <int HEIGHT>
__device__ void load_tile(Tile<half, HEIGHT, D>& tile, const half* matrix, int tokens, int top) {
  constexpr int DOWN = THREADS / (D / 8);
  static_assert(HEIGHT % DOWN == 0, "each tile must divide evenly among the threads");
  const int y = threadIdx.x / (D / 8), x = threadIdx.x % (D / 8) * 8;
  const half* first = matrix + size_t(top + y) * D + x;
#pragma unroll
  for (int i = 0; i < HEIGHT; i += DOWN)
    copy_async<16>(tile.at(y + i, x), first + i * D, i < tokens - top - y);
  commit_copies();
}

__device__ void wait_for_tiles() {
  wait_for_copies<0>();
  __syncthreads();
}

// Hide the keys past the end, and if CAUSAL those after the query. Most tiles have neither.
__device__ void mask(Scores& s, int top, int n0, int tokens) {
  if (n0 + BN <= (CAUSAL ? min(tokens, top + warp_row() + 1) : tokens)) return;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int last_key = CAUSAL ? min(tokens - 1, top + lane_row(r)) : tokens - 1;
#pragma unroll
    for (int j = 0; j < BN / 8; ++j)
      for (int e = 0; e < 2; ++e)
        if (n0 + lane_col(j) + e > last_key) pair(s, r, j)[e] = -INFINITY;
  }
}

__device__ float row_max(Scores& s, int r, float most) {
#pragma unroll
  for (int j = 0; j < BN / 8; ++j) most = fmaxf(most, fmaxf(pair(s, r, j)[0], pair(s, r, j)[1]));
  for (int d = 1; d <= 2; d *= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, d));
  return most;
}

__device__ float quad_sum(float x) {
  for (int d = 1; d <= 2; d *= 2) x += __shfl_xor_sync(~0u, x, d);
  return x;
}

// e^(s / sqrt(D)) is 2^(s * TO_BASE_2), and a power of 2 takes one instruction.
constexpr float TO_BASE_2 = 1.4426950408889634 / (D == 64 ? 8 : 11.313708498984761);
static_assert(D == 64 || D == 128, "D must be 64 or 128");
__device__ float ex2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Where the pair of row r and 8 columns j goes. Two 16 x 8 accumulators make one 16 x 16 operand,
// and every value is already in the right lane.
__device__ unsigned& operand(Operands& p, int r, int j) {
  return p[r / 2][j / 2][j % 2 * 2 + r % 2];
}
