// A reader's register-tiled product, in many styles. The tests of the blank file choose among them.
#include "async_copy.cuh"

#define BM 64
#define BN 64
#define BK 16
#define TM 4
#define TN 4
#define WIDE 1     // Floats in one access: 1 or 4
#define PAD 2      // Floats added to each row of A's transposed tile
#define SWIZZLE 0  // The step by which each k permutes that row, in place of padding
#define FETCH 1    // 0 waits for each tile; 1 prefetches into registers; 2 uses cp.async
#define A_DOWN 0   // 1 lets neighbouring lanes load neighbouring rows of A

constexpr int ACROSS = BN / TN, DOWN = BM / TM, THREADS = ACROSS * DOWN;

struct alignas(4 * WIDE) Run {
  float at[WIDE];
};

struct alignas(16) Tiles {
  float a_rows[BK][BM + PAD], b[BK][BN];
  __device__ float& a(int k, int m) { return a_rows[k][m ^ k / WIDE * SWIZZLE % 32]; }
};

__device__ Run fetch(const float* matrix, int rows, int cols, int row, int col) {
  if (WIDE > 1 && cols % WIDE == 0 && row < rows && col < cols)
    return reinterpret_cast<const Run&>(matrix[row * cols + col]);
  Run run;
  for (int j = 0; j < WIDE; ++j)
    run.at[j] = row < rows && col + j < cols ? matrix[row * cols + col + j] : 0.0f;
  return run;
}

// Calls visit(i, row, col) for each run of a tile that this thread moves.
template <int ROWS, int COLS, bool BY_COLUMNS, class Visit> __device__ void my_runs(Visit visit) {
#pragma unroll
  for (int i = 0; i < ROWS * COLS / WIDE / THREADS; ++i) {
    const int n = i * THREADS + threadIdx.x, runs = COLS / WIDE;
    visit(i, BY_COLUMNS ? n % ROWS : n / runs, (BY_COLUMNS ? n / ROWS : n % runs) * WIDE);
  }
}

__global__ void own(const float* A, const float* B, float* C, int M, int K, int N) {
  __shared__ Tiles tiles[2];
  const int top = blockIdx.y * BM, left = blockIdx.x * BN;
  auto row_of = [](int i) { return (i / WIDE * DOWN + threadIdx.x / ACROSS) * WIDE + i % WIDE; };
  auto col_of = [](int j) { return (j / WIDE * ACROSS + threadIdx.x % ACROSS) * WIDE + j % WIDE; };
  Run next_a[BM * BK / WIDE / THREADS], next_b[BK * BN / WIDE / THREADS];
  float patch[TM][TN] = {};

  auto start = [&](Tiles& to, int k0) {
    my_runs<BM, BK, A_DOWN>([&](int i, int m, int k) {
      if (FETCH < 2) next_a[i] = fetch(A, M, K, top + m, k0 + k);
      else copy_async<4>(&to.a(k, m), A + (top + m) * K + k0 + k, top + m < M && k0 + k < K);
    });
    my_runs<BK, BN, false>([&](int i, int k, int n) {
      if (FETCH < 2) next_b[i] = fetch(B, K, N, k0 + k, left + n);
      else copy_async<4>(&to.b[k][n], B + (k0 + k) * N + left + n, k0 + k < K && left + n < N);
    });
    if (FETCH == 2) commit_copies();
  };
  auto finish = [&](Tiles& to) {
    if (FETCH == 2) return wait_for_copies<0>();
    my_runs<BM, BK, A_DOWN>([&](int i, int m, int k) {
      for (int j = 0; j < WIDE; ++j) to.a(k + j, m) = next_a[i].at[j];
    });
    my_runs<BK, BN, false>([&](int i, int k, int n) { (Run&)to.b[k][n] = next_b[i]; });
  };

  start(tiles[0], 0);
  finish(tiles[0]);
  for (int k0 = 0, s = 0; k0 < K; k0 += BK, s ^= 1) {
    __syncthreads();
    start(tiles[s ^ 1], k0 + BK);
    if (FETCH == 0) finish(tiles[s ^ 1]);
#pragma unroll
    for (int k = 0; k < BK; ++k) {
      Run a[TM / WIDE], b[TN / WIDE];
      for (int i = 0; i < TM; i += WIDE) a[i / WIDE] = (Run&)tiles[s].a(k, row_of(i));
      for (int j = 0; j < TN; j += WIDE) b[j / WIDE] = (Run&)tiles[s].b[k][col_of(j)];
      for (int i = 0; i < TM; ++i)
        for (int j = 0; j < TN; ++j)
          patch[i][j] += a[i / WIDE].at[i % WIDE] * b[j / WIDE].at[j % WIDE];
    }
    if (FETCH != 0) finish(tiles[s ^ 1]);
  }
#pragma unroll
  for (int i = 0; i < TM; ++i)
#pragma unroll
    for (int j = 0; j < TN; ++j) {
      const int row = top + row_of(i), col = left + col_of(j);
      if (row < M && col < N) C[row * N + col] = patch[i][j];
    }
}
