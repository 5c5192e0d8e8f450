// What attention on CUDA cores is made of. A block is 16 x 16 threads, and takes BM queries of one
// head. Thread (x, y) has every 16th row from y, and every 16th column from x.
// The including file defines D, the head size.

#pragma once

constexpr int BM = 64, BN = 4096 / D;  // Queries for one block, and keys in one tile

using Scores = float[BM / 16][BN / 16];
using Output = float[BM / 16][D / 16];

// Padded, so that reading a column has no bank conflicts.
struct Tiles {
  float q[BM][D + 1], k_or_v[BN][D + 1], p[BM][BN + 1];
};

// The grid counts the blocks of each head in turn.
__device__ size_t this_head(int tokens) { return blockIdx.x / ((tokens + BM - 1) / BM); }
__device__ int first_query(int tokens) { return blockIdx.x % ((tokens + BM - 1) / BM) * BM; }

// Copy the tile at (top, left) of a rows x cols matrix, with zeros past its edges.
template <int HEIGHT, int PADDED>
__device__ void load_tile(float (&tile)[HEIGHT][PADDED], const float* matrix, int rows, int cols,
                          int top, int left = 0) {
  constexpr int WIDTH = PADDED - 1;
  for (int i = 16 * threadIdx.y + threadIdx.x; i < HEIGHT * WIDTH; i += 256) {
    const int row = top + i / WIDTH, col = left + i % WIDTH;
    tile[i / WIDTH][i % WIDTH] = row < rows && col < cols ? matrix[size_t(row) * cols + col] : 0.0f;
  }
}

// s = Q K^T / sqrt(D)
__device__ void multiply_qk(Scores& s, const Tiles& tiles) {
  Scores sums = {};
#pragma unroll 8
  for (int d = 0; d < D; ++d)
    for (int i = 0; i < BM / 16; ++i)
      for (int j = 0; j < BN / 16; ++j)
        sums[i][j] += tiles.q[16 * i + threadIdx.y][d] * tiles.k_or_v[16 * j + threadIdx.x][d];
  for (int i = 0; i < BM / 16; ++i)
    for (int j = 0; j < BN / 16; ++j) s[i][j] = sums[i][j] * (1 / sqrtf(D));
}

// o += P V
__device__ void multiply_pv(Output& o, const Tiles& tiles) {
#pragma unroll 8
  for (int n = 0; n < BN; ++n)
    for (int i = 0; i < BM / 16; ++i)
      for (int j = 0; j < D / 16; ++j)
        o[i][j] += tiles.p[16 * i + threadIdx.y][n] * tiles.k_or_v[n][16 * j + threadIdx.x];
}

// Store a thread's part of the tile at (top, left) of a rows x cols matrix.
template <int COLS>
__device__ void store_tile(const float (&acc)[BM / 16][COLS], float* matrix, int rows, int cols,
                           int top, int left = 0) {
  for (int i = 0; i < BM / 16; ++i)
    for (int j = 0; j < COLS; ++j) {
      const int row = top + 16 * i + threadIdx.y, col = left + 16 * j + threadIdx.x;
      if (row < rows && col < cols) matrix[size_t(row) * cols + col] = acc[i][j];
    }
}

// Over LANES neighbouring lanes
template <int LANES>
__device__ float max_of_lanes(float x) {
  for (int d = LANES / 2; d > 0; d /= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, d));
  return x;
}
template <int LANES>
__device__ float sum_of_lanes(float x) {
  for (int d = LANES / 2; d > 0; d /= 2) x += __shfl_xor_sync(~0u, x, d);
  return x;
}
