// Split (3xFP16): FP32 emulated on Tensor Cores. Each input arrives as two FP16 values, hi + lo,
// that hold 22 of its 24 bits (support/split_inputs.cu), and the product becomes
//   hi * hi  +  (hi * lo + lo * hi),
// since lo * lo is too small to matter. It takes any M, K and N.

#include <cuda_fp16.h>
#include <mma.h>

#include "async_copy.cuh"
#include "overlap.cuh"
#include "scaling.cuh"

#ifndef BM
#define BM 64  // Rows of C for one block
#endif
#ifndef BN
#define BN 128  // Columns of C for one block
#endif
#ifndef BK
#define BK 32  // Depth of one K-tile
#endif
#ifndef WM
#define WM 64  // Rows of C for one warp
#endif
#ifndef WN
#define WN 32  // Columns of C for one warp
#endif
#ifndef STAGES
#define STAGES 2  // K-tiles in shared memory at once
#endif

namespace wmma = nvcuda::wmma;
using AFragment = wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major>;
using BFragment = wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major>;
using CFragment = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

constexpr int THREADS = 32 * (BM / WM) * (BN / WN);
constexpr int PAD = 8;  // 16 bytes, so that the rows of a fragment start in different banks.
static_assert(WM % 16 == 0 && WN % 16 == 0 && BK % 16 == 0, "WM, WN, BK must be multiples of 16");
static_assert(BM % WM == 0 && BN % WN == 0, "the warps' tiles must fill the block's tile");
static_assert(STAGES >= 2, "STAGES must be at least 2");

struct alignas(32) Tiles {
  half a_hi[BM][BK + PAD], a_lo[BM][BK + PAD];
  half b_hi[BK][BN + PAD], b_lo[BK][BN + PAD];
};

// Where the warp tile starts within the block tile.
__device__ int warp_row() { return threadIdx.x / 32 / (BN / WN) * WM; }
__device__ int warp_col() { return threadIdx.x / 32 % (BN / WN) * WN; }

// Copy the tile at (top, left) of a rows x cols matrix, 8 FP16 values (16 bytes) at a time.
template <int HEIGHT, int LD>
__device__ void load_tile(half (&tile)[HEIGHT][LD], const half* matrix, int rows, int cols, int top,
                          int left) {
  constexpr int ACROSS = (LD - PAD) / 8, DOWN = THREADS / ACROSS;
  static_assert(THREADS % ACROSS == 0 && HEIGHT % DOWN == 0,
                "each tile must divide evenly among the threads");
  const int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS * 8;
  const half* first = matrix + size_t(top + y) * cols + left + x;
#pragma unroll
  for (int i = 0; i < HEIGHT; i += DOWN)
    copy_async<16>(&tile[y + i][x], first + unsigned(i) * cols,
                   top + y + i < rows && left + x < cols);
}

struct Accumulators {
  CFragment large;  // hi * hi
  CFragment small;  // hi * lo + lo * hi, still multiplied by LO_SCALE
};

__device__ void multiply_tiles(const Tiles& tiles, Accumulators (&acc)[WM / 16][WN / 16]) {
  BFragment b_hi[BK / 16][WN / 16], b_lo[BK / 16][WN / 16];
#pragma unroll
  for (int k = 0; k < BK / 16; ++k)
#pragma unroll
    for (int j = 0; j < WN / 16; ++j) {
      wmma::load_matrix_sync(b_hi[k][j], &tiles.b_hi[16 * k][warp_col() + 16 * j], BN + PAD);
      wmma::load_matrix_sync(b_lo[k][j], &tiles.b_lo[16 * k][warp_col() + 16 * j], BN + PAD);
    }

#pragma unroll
  for (int i = 0; i < WM / 16; ++i) {
    CFragment fresh[WN / 16];
    for (auto& sum : fresh) wmma::fill_fragment(sum, 0.0f);
#pragma unroll
    for (int k = 0; k < BK / 16; ++k) {
      AFragment a_hi, a_lo;
      wmma::load_matrix_sync(a_hi, &tiles.a_hi[warp_row() + 16 * i][16 * k], BK + PAD);
      wmma::load_matrix_sync(a_lo, &tiles.a_lo[warp_row() + 16 * i][16 * k], BK + PAD);
#pragma unroll
      for (int j = 0; j < WN / 16; ++j) {
        wmma::mma_sync(fresh[j], a_hi, b_hi[k][j], fresh[j]);
        wmma::mma_sync(acc[i][j].small, a_hi, b_lo[k][j], acc[i][j].small);
        wmma::mma_sync(acc[i][j].small, a_lo, b_hi[k][j], acc[i][j].small);
      }
    }
    // Tensor Cores truncate as they accumulate, so they get only one K-tile of hi * hi.
    // Ordinary FP32 additions, which round to nearest, keep the total.
#pragma unroll
    for (int j = 0; j < WN / 16; ++j)
      for (int e = 0; e < CFragment::num_elements; ++e) acc[i][j].large.x[e] += fresh[j].x[e];
  }
}

// A lane cannot know which elements of a fragment it holds, but each needs its own row's and
// column's scale. So each fragment is staged in shared memory, which also allows bounds checks.
__device__ void epilogue(Accumulators& acc, float* staging, float* C, int M, int N, int top,
                         int left, const unsigned* a_amax, const unsigned* b_amax) {
  for (int e = 0; e < CFragment::num_elements; ++e) acc.large.x[e] += acc.small.x[e] / LO_SCALE;
  wmma::store_matrix_sync(staging, acc.large, 16, wmma::mem_row_major);
  __syncwarp();
  const int lane = threadIdx.x % 32, col = left + lane % 16;
#pragma unroll
  for (int i = 0; i < 16; i += 2) {
    const int row = top + i + lane / 16;
    if (row < M && col < N)
      C[row * N + col] =
          unscale(staging[16 * i + lane], shift_for(a_amax[row]), shift_for(b_amax[col]));
  }
  __syncwarp();
}

// The inputs' rows are padded with zeros to the leading dimensions lda and ldb. With gridDim.z > 1
// this is split-K: each slice of K writes a C of its own.
extern "C" __global__ void __launch_bounds__(THREADS)
    sgemm_split(const half* A_hi, const half* A_lo, const half* B_hi, const half* B_lo, float* C,
                int M, int K, int N, int lda, int ldb, const unsigned* a_amax,
                const unsigned* b_amax, const int* guard_flag) {
  overlap_launches();
  if (*guard_flag) return;  // The fallback will compute C.
  extern __shared__ Tiles tiles[];
  Accumulators acc[WM / 16][WN / 16];
  for (auto& row : acc)
    for (auto& sum : row) {
      wmma::fill_fragment(sum.large, 0.0f);
      wmma::fill_fragment(sum.small, 0.0f);
    }

  // The grid's x counts tiles row by row, so that no M is too tall for it.
  const int across = (N + BN - 1) / BN;
  const int top = blockIdx.x / across * BM, left = blockIdx.x % across * BN;
  const long long all_tiles = (K + BK - 1) / BK;
  const int first = all_tiles * blockIdx.z / gridDim.z;
  const int num_tiles = all_tiles * (blockIdx.z + 1) / gridDim.z - first;

  auto start_loading = [&](int t) {
    Tiles& stage = tiles[t % STAGES];
    const int k0 = (first + t) * BK;
    load_tile(stage.a_hi, A_hi, M, lda, top, k0);
    load_tile(stage.a_lo, A_lo, M, lda, top, k0);
    load_tile(stage.b_hi, B_hi, K, ldb, k0, left);
    load_tile(stage.b_lo, B_lo, K, ldb, k0, left);
    commit_copies();
  };

  for (int t = 0; t < STAGES - 1; ++t) start_loading(t);
  for (int t = 0; t < num_tiles; ++t) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();  // K-tile t has arrived, and nobody is still reading K-tile t - 1.
    start_loading(t + STAGES - 1);
    multiply_tiles(tiles[t % STAGES], acc);
  }

  wait_for_copies<0>();
  __syncthreads();  // The mainloop is over, so the epilogue can reuse its shared memory.
  float* staging = reinterpret_cast<float*>(tiles) + threadIdx.x / 32 * 256;
#pragma unroll
  for (int i = 0; i < WM / 16; ++i)
#pragma unroll
    for (int j = 0; j < WN / 16; ++j)
      epilogue(acc[i][j], staging, C + size_t(blockIdx.z) * M * N, M, N, top + warp_row() + 16 * i,
               left + warp_col() + 16 * j, a_amax, b_amax);
}
