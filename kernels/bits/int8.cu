// int8: the GEMM of 09_mma.cu, on bytes. The accumulators are integers, and so exact. The epilogue
// multiplies each by the scales of its row of A and its row of W: C = (a_scale A) (w_scale W)^T.
// For any M and N, and K up to 131,071, past which a sum could overflow. From sm_80.

#include "../async_copy.cuh"
#include "../warp_mma.cuh"

#ifndef BM
#define BM 128  // Rows of the block tile
#endif
#ifndef BN
#define BN 128  // Columns of the block tile
#endif
#ifndef STAGES
#define STAGES 3  // K-tiles in shared memory
#endif

constexpr int BK = 128, WM = 64, WN = 64;
constexpr int THREADS = 32 * (BM / WM) * (BN / WN);
static_assert(BM % WM == 0 && BN % WN == 0 && BM % (THREADS / 8) == 0 && BN % (THREADS / 8) == 0,
              "each tile must divide evenly among the warps, and its copies among the threads");
static_assert(STAGES >= 2, "STAGES must be at least 2");

struct Tiles {
  Tile<int8_t, BM, BK> a;
  Tile<int8_t, BN, BK> w;
};

// This lane's operands for 32 values of k. Each register holds four.
struct Fragments {
  unsigned a[WM / 16][4], b[WN / 16][4];
};
using Accumulators = int[WM / 16][WN / 8][4];

__device__ unsigned warp_row() { return threadIdx.x / 32 / (BN / WN) * WM; }
__device__ unsigned warp_col() { return threadIdx.x / 32 % (BN / WN) * WN; }

// c (16 x 8) += a (16 x 32) * b (32 x 8)
__device__ void mma_int8(int (&c)[4], const unsigned* a, const unsigned* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// VECTORIZED says that K is a multiple of 16. If not, rows are not aligned, and bytes move singly.
template <bool VECTORIZED, int HEIGHT>
__device__ void load_tile(Tile<int8_t, HEIGHT, BK>& tile, const int8_t* matrix, int rows, int K,
                          int top, int k0) {
  if (VECTORIZED) {
    const int y = threadIdx.x / 8, x = threadIdx.x % 8 * 16;
    const int8_t* first = matrix + size_t(top + y) * K + k0 + x;
    const int rows_left = k0 + x < K ? rows - top - y : 0;
#pragma unroll
    for (int i = 0; i < HEIGHT; i += THREADS / 8, first += size_t(THREADS / 8) * K)
      copy_async<16>(tile.at(y + i, x), first, i < rows_left);
  } else if (k0 < K) {
#pragma unroll 8
    for (int i = threadIdx.x; i < HEIGHT * BK; i += THREADS) {
      const int row = top + i / BK, k = k0 + i % BK;
      *tile.at(i / BK, i % BK) = row < rows && k < K ? matrix[size_t(row) * K + k] : 0;
    }
  }
}

// Both operands have k along their rows, so neither needs .trans, which could not move bytes.
__device__ void load_fragments(Fragments& fragments, Tiles& tiles, int k) {
#pragma unroll
  for (int i = 0; i < WM / 16; ++i) load_a(fragments.a[i], tiles.a, warp_row() + 16 * i, k);
#pragma unroll
  for (int j = 0; j < WN / 16; ++j)
    load_b_from_rows(fragments.b[j], tiles.w, warp_col() + 16 * j, k);
}

__device__ void multiply_fragments(const Fragments& fragments, Accumulators& acc) {
#pragma unroll
  for (int i = 0; i < WM / 16; ++i)
#pragma unroll
    for (int step = 0; step < WN / 8; ++step) {
      const int j = i % 2 ? WN / 8 - 1 - step : step;
      mma_int8(acc[i][j], fragments.a[i], &fragments.b[j / 2][j % 2 * 2]);
    }
}

template <bool VECTORIZED>
__device__ __forceinline__ void mainloop(Accumulators& acc, const int8_t* A, const int8_t* W, int M,
                                         int K, int N, int top, int left) {
  extern __shared__ Tiles tiles[];
  Fragments fragments;
  auto start_loading = [&](int stage, int k0) {
    load_tile<VECTORIZED>(tiles[stage].a, A, M, K, top, k0);
    load_tile<VECTORIZED>(tiles[stage].w, W, N, K, left, k0);
    commit_copies();
  };

  for (int stage = 0; stage < STAGES - 1; ++stage) start_loading(stage, stage * BK);
  for (int k0 = 0, stage = 0, spare = STAGES - 1; k0 < K; k0 += BK) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();  // This K-tile has arrived, and nobody is still reading the last one.
#pragma unroll
    for (int k = 0; k < BK; k += 32) {
      load_fragments(fragments, tiles[stage], k);
      if (k == 0) start_loading(spare, k0 + (STAGES - 1) * BK);
      multiply_fragments(fragments, acc);
    }
    spare = stage;
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }
}

__device__ void epilogue(const Accumulators& acc, const float* __restrict__ a_scale,
                         const float* __restrict__ w_scale, float* C, int M, int N, int top,
                         int left) {
  const int lane = threadIdx.x % 32;
  top += warp_row() + lane / 4, left += warp_col() + lane % 4 * 2;
  float of_row[WM / 8], of_col[WN / 8][2];  // Past an edge, any scale will do.
  for (int i = 0; i < WM / 8; ++i) of_row[i] = a_scale[min(top + 8 * i, M - 1)];
  for (int j = 0; j < WN / 8; ++j)
    for (int e = 0; e < 2; ++e) of_col[j][e] = w_scale[min(left + 8 * j + e, N - 1)];

#pragma unroll
  for (int i = 0; i < WM / 8; ++i)
#pragma unroll
    for (int j = 0; j < WN / 8; ++j) {
      const int row = top + 8 * i, col = left + 8 * j;
      const int* sum = &acc[i / 2][j][i % 2 * 2];
      const float2 pair = {sum[0] * of_row[i] * of_col[j][0], sum[1] * of_row[i] * of_col[j][1]};
      float* c = C + size_t(row) * N + col;
      if (row >= M || col >= N) continue;
      if (N % 2 == 0) {
        *reinterpret_cast<float2*>(c) = pair;
      } else {
        c[0] = pair.x;
        if (col + 1 < N) c[1] = pair.y;
      }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    gemm_int8(const int8_t* A, const int8_t* W, const float* a_scale, const float* w_scale,
              float* C, int M, int K, int N) {
  __builtin_assume(threadIdx.x < THREADS);  // Lets the compiler fold the swizzle's arithmetic.
  const int top = blockIdx.y * BM, left = blockIdx.x * BN;
  Accumulators acc = {};
  if (K % 16 == 0)
    mainloop<true>(acc, A, W, M, K, N, top, left);
  else
    mainloop<false>(acc, A, W, M, K, N, top, left);
  epilogue(acc, a_scale, w_scale, C, M, N, top, left);
}
