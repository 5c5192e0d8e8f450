// TF32 split (3xTF32): FP32 emulated on Tensor Cores, with no pass over the inputs. Each lane
// splits its floats into two TF32 values, in its own registers. For any M, K and N, from sm_80.

#include "async_copy.cuh"
#include "overlap.cuh"
#include "slices.cuh"

#ifndef BM
#define BM 128  // Rows of C for one block
#endif
#ifndef BN
#define BN 64  // Columns of C for one block
#endif
#ifndef WM
#define WM 64  // Rows of C for one warp
#endif
#ifndef STAGES
#define STAGES 3  // K-tiles in shared memory at once
#endif
#ifndef GROUPS
#define GROUPS 1  // Groups of warps that divide K: split-K inside the block
#endif

constexpr int BK = 32, WN = 32;
constexpr int THREADS = 32 * (BM / WM) * (BN / WN);  // In one group
constexpr int BLOCK = THREADS * GROUPS;
static_assert(WM % 16 == 0, "WM must be a multiple of 16");
static_assert(BM % WM == 0 && BN % WN == 0, "BM must be a multiple of WM, and BN of 32");
static_assert(STAGES >= 2, "STAGES must be at least 2");

struct alignas(16) Float4 {
  float x[4];
};

// Swizzled for the way in which 8 lanes read it: two neighbouring rows of A, every 8th row of B.
template <int HEIGHT, int WIDTH, bool IS_A>
struct alignas(128) Tile {
  float values[HEIGHT][WIDTH];

  __device__ float* at(unsigned row, unsigned col) {
    return &values[row][col ^ (IS_A ? row % 2 * 4 : row / 8 * 8)];
  }
  // `down` rows below (row, col), in a row that is swizzled alike.
  __device__ Float4 four(unsigned row, unsigned col, int down = 0) {
    return *(Float4*)(at(row, col) + down * WIDTH);
  }
};

struct Tiles {
  Tile<BM, BK, true> a;
  Tile<BK, BN, false> b;
};

extern __shared__ Tiles shared_tiles[];  // STAGES for each group
__device__ unsigned group() { return GROUPS > 1 ? threadIdx.y : 0; }
__device__ unsigned thread_in_block() { return group() * THREADS + threadIdx.x; }

// A lane's accumulators: every 8th row of the warp tile, and 8 neighbouring columns.
using Accumulators = float[WM / 8][8];
__device__ unsigned quad() { return threadIdx.x % 32 / 4; }
__device__ unsigned lane_in_quad() { return threadIdx.x % 4; }
__device__ unsigned warp_col() { return threadIdx.x / 32 % (BN / WN) * WN; }
__device__ unsigned acc_row(int i) { return threadIdx.x / 32 / (BN / WN) * WM + 8 * i + quad(); }
__device__ unsigned acc_col(int j) { return warp_col() + 8 * lane_in_quad() + j; }

// Tensor Cores lose bits of subnormals. Multiplied by this, which is free, no float is subnormal.
constexpr float SCALE = 0x1p23f;

struct Split {
  float hi, lo;
};

// Veltkamp's split: 8192 x + x has room for only 11 bits of x. Subtracting 8192 x leaves those.
__device__ Split split(float x) {
  const float hi = fmaf(x, -8192.0f * SCALE, x * (8193.0f * SCALE));
  return {hi, fmaf(x, SCALE, -hi)};
}

// c (16 x 8) += a (16 x 8) * b (8 x 8). A lane has two values of k: in two rows of a, and in b.
__device__ void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

// One of the three products, for 16 rows and one K-tile.
template <bool A_LO, bool B_LO>
__device__ void add_product(float (&c)[4][4], const Split (&a)[2][8], const Split (&b)[8][4]) {
  auto of_a = [&](int row, int k) { return A_LO ? a[row][k].lo : a[row][k].hi; };
  auto of_b = [&](int k, int j) { return B_LO ? b[k][j].lo : b[k][j].hi; };
#pragma unroll
  for (int k = 0; k < 8; k += 2)
#pragma unroll
    for (int j = 0; j < 4; ++j)
      mma(c[j], {of_a(0, k), of_a(1, k), of_a(0, k + 1), of_a(1, k + 1)},
          {of_b(k, j), of_b(k + 1, j)});
}

// Any lane may supply any k or any column, as long as A, B and the epilogue agree. So each lane
// takes 8 neighbouring values of k and 4 neighbouring columns, and reads 16 bytes at a time.
__device__ void multiply_tiles(Tiles& tiles, Accumulators& acc) {
  Split a[2][8], b[8][4];
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const Float4 four = tiles.b.four(8 * lane_in_quad(), warp_col() + 4 * quad(), k);
    for (int j = 0; j < 4; ++j) b[k][j] = split(four.x[j]);
  }
#pragma unroll
  for (int i = 0; i < WM / 8; i += 2) {
    for (int row = 0; row < 2; ++row)
      for (int k = 0; k < 8; k += 4) {
        const Float4 four = tiles.a.four(acc_row(0), 8 * lane_in_quad() + k, 8 * (i + row));
        for (int e = 0; e < 4; ++e) a[row][k + e] = split(four.x[e]);
      }
    float fresh[4][4] = {};
    add_product<true, false>(fresh, a, b);  // The corrections go first, while fresh is small
    add_product<false, true>(fresh, a, b);  // and truncating it loses almost nothing.
    add_product<false, false>(fresh, a, b);
    for (int j = 0; j < 4; ++j)
      for (int e = 0; e < 4; ++e) acc[i + e / 2][e % 2 * 4 + j] += fresh[j][e] / (SCALE * SCALE);
  }
}

// The same in plain FP32, for values that the split cannot hold.
__device__ void multiply_in_fp32(Tiles& tiles, Accumulators& acc) {
  Accumulators fresh = {};
#pragma unroll 1
  for (int k = 0; k < BK; ++k) {
    const Float4 b[2] = {tiles.b.four(k, acc_col(0)), tiles.b.four(k, acc_col(4))};
    for (int i = 0; i < WM / 8; ++i)
      for (int j = 0; j < 8; ++j) fresh[i][j] += *tiles.a.at(acc_row(i), k) * b[j / 4].x[j % 4];
  }
  for (int i = 0; i < WM / 8; ++i)
    for (int j = 0; j < 8; ++j) acc[i][j] += fresh[i][j];
}

// Copy the tile at (top, left) of a rows x cols matrix, FLOATS at a time.
template <int FLOATS, int HEIGHT, int WIDTH, bool IS_A>
__device__ void load_tile(Tile<HEIGHT, WIDTH, IS_A>& tile, const float* matrix, int rows, int cols,
                          int top, int left) {
  constexpr int ACROSS = WIDTH / FLOATS, DOWN = THREADS / ACROSS;
  static_assert(HEIGHT % DOWN == 0, "each tile must divide evenly among the threads");
  const int y = threadIdx.x / ACROSS, x = threadIdx.x % ACROSS * FLOATS;
  const float* from = matrix + size_t(top + y) * cols + left + x;
  const int rows_left = left + x < cols ? rows - top - y : 0;
#pragma unroll
  for (int i = 0; i < HEIGHT; i += DOWN, from += size_t(DOWN) * cols)
    copy_async<4 * FLOATS>(tile.at(y + i, x), from, i < rows_left);
}

// The mainloop for the tile of C at (top, left), over this block's slice of K.
template <int A_FLOATS, int B_FLOATS, bool IN_FP32 = false>
__device__ __forceinline__ void multiply(const float* A, const float* B, Accumulators& acc, int M,
                                         int K, int N, int top, int left) {
  Tiles* tiles = shared_tiles + group() * STAGES;
  const int k_begin = slice_start<BK>(K, blockIdx.z), k_end = slice_start<BK>(K, blockIdx.z + 1);
  const int own = group() * BK, step = GROUPS * BK;  // The groups take K-tiles in turn.
  auto start_loading = [&](int stage, int k0) {
    if (k0 + own < k_end) {
      load_tile<A_FLOATS>(tiles[stage].a, A, M, K, top, k0 + own);
      load_tile<B_FLOATS>(tiles[stage].b, B, K, N, k0 + own, left);
    }
    commit_copies();
  };

  for (auto& row : acc)
    for (float& sum : row) sum = 0.0f;
  for (int stage = 0; stage < STAGES - 1; ++stage) start_loading(stage, k_begin + stage * step);
  for (int k0 = k_begin, stage = 0, spare = STAGES - 1; k0 < k_end; k0 += step) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();  // K-tile t has arrived, and nobody is still reading K-tile t - 1.
    start_loading(spare, k0 + (STAGES - 1) * step);
    if (k0 + own < k_end)
      IN_FP32 ? multiply_in_fp32(tiles[stage], acc) : multiply_tiles(tiles[stage], acc);
    spare = stage;
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }
}

using CTile = Tile<BM, BN, true>;

// Add up the groups' tiles, and store the sum with neighbouring lanes at neighbouring addresses.
template <int FLOATS>
__device__ void store_tile(CTile* of_group, float* C, int M, int N, int top, int left) {
  struct alignas(4 * FLOATS) Floats {
    float x[FLOATS];
  };
  constexpr int ACROSS = FLOATS == 1 ? 32 : BN / 4, DOWN = BLOCK / ACROSS;
  const unsigned y = thread_in_block() / ACROSS, x = thread_in_block() % ACROSS * FLOATS;
#pragma unroll
  for (int i = 0; i < BM; i += DOWN) {
    if (BM % DOWN && y + i >= BM) break;
    float* c = C + size_t(top + y + i) * N + left + x;
#pragma unroll
    for (int j = 0; j < BN; j += ACROSS * FLOATS) {
      Floats sum = *(Floats*)of_group[0].at(y + i, x + j);
      for (int g = 1; g < GROUPS; ++g) {
        const Floats part = *(Floats*)of_group[g].at(y + i, x + j);
        for (int e = 0; e < FLOATS; ++e) sum.x[e] += part.x[e];
      }
      if (top + y + i < M && left + x + j < N) *(Floats*)(c + j) = sum;
    }
  }
}

// Straight from the accumulators, a warp's store would fill only a part of each sector. So the
// tile passes through the shared memory that the mainloop has finished with.
__device__ void epilogue(const Accumulators& acc, float* C, int M, int N, int top, int left) {
  CTile* of_group = reinterpret_cast<CTile*>(shared_tiles);
#pragma unroll
  for (int i = 0; i < WM / 8; ++i)
    for (int j = 0; j < 8; j += 4)
      *(Float4*)of_group[group()].at(
          acc_row(i), acc_col(j)) = {{acc[i][j], acc[i][j + 1], acc[i][j + 2], acc[i][j + 3]}};
  __syncthreads();
  if (N % 4 == 0)
    store_tile<4>(of_group, C, M, N, top, left);
  else
    store_tile<1>(of_group, C, M, N, top, left);
}

// One tile of C, counted row by row. Returns whether the block had to use FP32.
__device__ __forceinline__ bool multiply_block(const float* A, const float* B, float* C, int M,
                                               int K, int N, unsigned tile) {
  __builtin_assume(threadIdx.x < THREADS);  // Lets the compiler fold the swizzle's arithmetic.
  const int across = (N + BN - 1) / BN;
  const int top = tile / across * BM, left = tile % across * BN;

  Accumulators acc;
  if (K % 4 == 0 && N % 4 == 0)  // Only then does every row start on a 16-byte boundary.
    multiply<4, 4>(A, B, acc, M, K, N, top, left);
  else if (K % 4 == 0)
    multiply<4, 1>(A, B, acc, M, K, N, top, left);
  else if (N % 4 == 0)
    multiply<1, 4>(A, B, acc, M, K, N, top, left);
  else
    multiply<1, 1>(A, B, acc, M, K, N, top, left);

  // The guard. A value too large to split leaves NaN or infinity in acc, and 0 * that is NaN.
  float zero = 0.0f;
  for (auto& row : acc)
    for (float sum : row) zero += 0.0f * sum;
  const bool not_finite = __syncthreads_or(zero != 0.0f);
  if (not_finite) {
    multiply<1, 1, true>(A, B, acc, M, K, N, top, left);
    __syncthreads();
  }
  epilogue(acc, C + size_t(blockIdx.z) * M * N, M, N, top, left);
  return not_finite;
}

#ifndef WITHOUT_ENTRY  // support/fallback_tf32.cu has an entry of its own.
extern "C" __global__ void __launch_bounds__(BLOCK)
    sgemm_tf32_split(const float* A, const float* B, float* C, int M, int K, int N,
                     int* fell_back) {
  overlap_launches();
  const bool in_fp32 = multiply_block(A, B, C, M, K, N, blockIdx.x);
  if (thread_in_block() == 0) fell_back[blockIdx.z * gridDim.x + blockIdx.x] = in_fp32;
}
#endif
