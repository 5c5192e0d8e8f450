// GEMV: when C has only a few rows or columns, each value of the large matrix is used only a few
// times, and shared memory gains nothing. So read it once, straight into registers, with many
// loads in flight. A block's threads divide K, and the epilogue adds up their accumulators.

#include "overlap.cuh"
#include "slices.cuh"

#ifndef BM
#define BM 1  // Rows of C for one block, and for each of its threads
#endif
#ifndef BN
#define BN 32  // Columns of C for one block
#endif
#ifndef THREADS
#define THREADS 512
#endif
#ifndef AHEAD
#define AHEAD 1  // Steps along K whose loads are issued together
#endif

constexpr int TN = BN < 4 ? BN : 4;         // Columns of C for one thread
constexpr int ACROSS = BN / TN;             // Threads side by side. The rest divide K.
constexpr int STEP = 4 * THREADS / ACROSS;  // Values of k in a step: 4 for each thread
constexpr bool B_IS_LARGE = BN >= 16;       // A narrower tile is for a large A.
static_assert(128 % BN == 0, "BN must be a power of two, up to 128");
static_assert(THREADS % 32 == 0, "THREADS must be a multiple of 32");

template <int COUNT>
struct alignas(4 * COUNT) Floats {
  float x[COUNT];
};

// COUNT neighbours in a row, or zeros outside it. VECTORIZED says that one load can fetch them.
// ONCE says that they will not be needed again: __ldcs then spares the caches.
template <int COUNT, bool VECTORIZED, bool ONCE>
__device__ Floats<COUNT> load(const float* matrix, int ld, int row, int rows, int col, int cols) {
  const float* first = matrix + size_t(row) * ld + col;
  Floats<COUNT> values = {};
  if (VECTORIZED && row < rows && col < cols) {
    if constexpr (ONCE && COUNT == 4)
      reinterpret_cast<float4&>(values) = __ldcs(reinterpret_cast<const float4*>(first));
    else
      values = *reinterpret_cast<const Floats<COUNT>*>(first);
  }
  for (int j = 0; j < COUNT; ++j)
    if (!VECTORIZED && row < rows && col + j < cols) values.x[j] = first[j];
  return values;
}

template <bool VECTORIZED_A, bool VECTORIZED_B>
__device__ void multiply(const float* A, const float* B, float (&acc)[BM][TN], int M, int K, int N,
                         int top, int col) {
  const int k_begin = slice_start<32>(K, blockIdx.z);
  const int k_end = min(K, slice_start<32>(K, blockIdx.z + 1));
#pragma unroll 1
  for (int k0 = k_begin + threadIdx.x / ACROSS * 4; k0 < k_end; k0 += AHEAD * STEP) {
    Floats<4> a[AHEAD][BM];
    Floats<TN> b[AHEAD][4];
#pragma unroll
    for (int s = 0; s < AHEAD; ++s) {
      const int k = k0 + s * STEP;
      for (int i = 0; i < BM; ++i)
        a[s][i] = load<4, VECTORIZED_A, !B_IS_LARGE>(A, K, top + i, M, k, k_end);
      for (int e = 0; e < 4; ++e)
        b[s][e] = load<TN, VECTORIZED_B, B_IS_LARGE>(B, N, k + e, k_end, col, N);
    }
#pragma unroll
    for (int s = 0; s < AHEAD; ++s)
      for (int e = 0; e < 4; ++e)
        for (int i = 0; i < BM; ++i)
          for (int j = 0; j < TN; ++j) acc[i][j] += a[s][i].x[e] * b[s][e].x[j];
  }
}

// Add up the threads' accumulators: within a warp by shuffles, which read another lane's register,
// and then across the warps through shared memory.
__device__ void epilogue(float (&acc)[BM][TN], float* C, int M, int N, int top, int left) {
  __shared__ float of_warps[THREADS / 32][BM][BN];
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < BM; ++i)
#pragma unroll
    for (int j = 0; j < TN; ++j) {
      for (int distance = 16; distance >= ACROSS; distance /= 2)
        acc[i][j] += __shfl_xor_sync(0xffffffff, acc[i][j], distance);
      if (lane < ACROSS) of_warps[threadIdx.x / 32][i][lane * TN + j] = acc[i][j];
    }
  __syncthreads();

  for (int element = threadIdx.x; element < BM * BN; element += THREADS) {
    const int i = element / BN, j = element % BN;
    float total = 0.0f;
    for (auto& warp : of_warps) total += warp[i][j];
    if (top + i < M && left + j < N) C[(top + i) * N + left + j] = total;
  }
}

// blockIdx.x numbers the tiles of C row by row. blockIdx.z is the slice of K, if there are several.
extern "C" __global__ void __launch_bounds__(THREADS)
    sgemm_matvec(const float* __restrict__ A, const float* __restrict__ B, float* C, int M, int K,
                 int N) {
  overlap_launches();
  const int across = (N + BN - 1) / BN;
  const int top = blockIdx.x / across * BM, left = blockIdx.x % across * BN;
  const int col = left + threadIdx.x % ACROSS * TN;

  float acc[BM][TN] = {};
  if (K % 4 == 0 && N % TN == 0)
    multiply<true, true>(A, B, acc, M, K, N, top, col);
  else if (K % 4 == 0)
    multiply<true, false>(A, B, acc, M, K, N, top, col);
  else if (N % TN == 0)
    multiply<false, true>(A, B, acc, M, K, N, top, col);
  else
    multiply<false, false>(A, B, acc, M, K, N, top, col);
  epilogue(acc, C + size_t(blockIdx.z) * M * N, M, N, top, left);
}
