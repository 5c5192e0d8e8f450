// Scale each row of A and column of B (scaling.cuh), and split every value into two FP16
// values, hi + lo. Values so far below their amax that they become subnormal, and so lose bits,
// are counted for audit.cu.

#include <cuda_fp16.h>

#include "../overlap.cuh"
#include "../scaling.cuh"
#include "forecast.cuh"

struct alignas(16) Float4 {
  float x[4];
};

// Four values of a row from `col` on, with zeros past its end.
__device__ Float4 load_four(const float* matrix, int row, int col, int cols) {
  const float* first = matrix + size_t(row) * cols + col;
  if (cols % 4 == 0) return col < cols ? *reinterpret_cast<const Float4*>(first) : Float4{};
  Float4 four;
  for (int j = 0; j < 4; ++j) four.x[j] = col + j < cols ? first[j] : 0.0f;
  return four;
}

__device__ void split_four(const Float4& four, const float (&scale)[4], half* to_hi, half* to_lo,
                           int (&subnormals)[4]) {
  alignas(8) half hi[4], lo[4];
  for (int j = 0; j < 4; ++j) {
    const float x = four.x[j] * scale[j];
    hi[j] = __float2half(x);
    lo[j] = __float2half((x - __half2float(hi[j])) * LO_SCALE);
    subnormals[j] += is_subnormal(four.x[j], scale[j]);
  }
  *reinterpret_cast<uint2*>(to_hi) = *reinterpret_cast<uint2*>(hi);
  *reinterpret_cast<uint2*>(to_lo) = *reinterpret_cast<uint2*>(lo);
}

// One block for each row of A. It reads the row twice, the second time from the cache.
extern "C" __global__ void split_rows(const float* A, half* hi, half* lo, int K, int ld,
                                      unsigned* amax_of, int* subnormals_of, int* b_lines, int N,
                                      Findings* findings) {
  __shared__ unsigned amax_of_warp[32];
  overlap_launches();
  const int row = blockIdx.x, lane = threadIdx.x % 32;

  // This launch comes first, so it clears what the later ones count in. A memset would take as long
  // as a launch.
  if (threadIdx.x == 0) subnormals_of[row] = 0;
  if (row == 0 && threadIdx.x == 0) *findings = {};
  const size_t threads = size_t(gridDim.x) * blockDim.x;
  for (size_t i = size_t(row) * blockDim.x + threadIdx.x; i < 2ull * N; i += threads)
    b_lines[i] = 0;

  unsigned amax = 0;
#pragma unroll 4
  for (int k = 4 * threadIdx.x; k < K; k += 4 * blockDim.x)
    for (float x : load_four(A, row, k, K).x) amax = max(amax, magnitude(x));
  amax = warp_amax(amax);
  if (lane == 0) amax_of_warp[threadIdx.x / 32] = amax;
  __syncthreads();
  amax = warp_amax(lane < blockDim.x / 32 ? amax_of_warp[lane] : 0);
  if (threadIdx.x == 0) amax_of[row] = amax;

  const float scale = power_of_two(shift_for(amax));
  int subnormals[4] = {};
#pragma unroll 4
  for (int k = 4 * threadIdx.x; k < ld; k += 4 * blockDim.x) {
    const size_t at = size_t(row) * ld + k;
    split_four(load_four(A, row, k, K), {scale, scale, scale, scale}, hi + at, lo + at, subnormals);
  }
  const int count = subnormals[0] + subnormals[1] + subnormals[2] + subnormals[3];
  if (count) atomicAdd(&subnormals_of[row], count);
}

// A column is too long for one block to read twice, so B takes two launches. In both, a block of
// 32 x 8 threads covers 128 columns of 64 rows.
constexpr int ROWS_EACH = 8;

extern "C" __global__ void column_amax(const float* B, int K, int N, unsigned* amax_of) {
  __shared__ unsigned found[8][128];
  overlap_launches();
  const int across = (N + 127) / 128, left = blockIdx.x % across * 128;
  const int top = (blockIdx.x / across * 8 + threadIdx.y) * ROWS_EACH;

  Float4 rows[ROWS_EACH];
#pragma unroll
  for (int i = 0; i < ROWS_EACH; ++i)
    rows[i] = load_four(B, min(top + i, K - 1), left + 4 * threadIdx.x, N);
  for (int j = 0; j < 4; ++j) {
    unsigned amax = 0;
    for (const Float4& row : rows) amax = max(amax, magnitude(row.x[j]));
    found[threadIdx.y][4 * threadIdx.x + j] = amax;
  }
  __syncthreads();

  const int n = 32 * threadIdx.y + threadIdx.x;
  if (n >= 128 || left + n >= N) return;
  unsigned amax = 0;
  for (int y = 0; y < 8; ++y) amax = max(amax, found[y][n]);
  atomicMax(&amax_of[left + n], amax);
}

// Its first blocks make the guard's forecast, which spares that a launch of its own.
extern "C" __global__ void split_columns(const float* B, half* hi, half* lo, int K, int N, int ld,
                                         const unsigned* amax_of, int* subnormals_of,
                                         const float* A, int M, const unsigned* a_amax,
                                         const int* a_subnormals, Findings* findings) {
  overlap_launches();
  if (blockIdx.x < samples_for(M))
    return forecast(A, B, M, K, N, a_amax, a_subnormals, amax_of, findings);

  // Backwards, to begin with the rows that column_amax has just left in the cache.
  const int block = gridDim.x - 1 - blockIdx.x, across = (N + 127) / 128;
  const int col = block % across * 128 + 4 * threadIdx.x;
  const int top = (block / across * 8 + threadIdx.y) * ROWS_EACH;
  if (col >= ld) return;

  Float4 rows[ROWS_EACH];
#pragma unroll
  for (int i = 0; i < ROWS_EACH; ++i) rows[i] = load_four(B, min(top + i, K - 1), col, N);
  float scale[4];
  for (int j = 0; j < 4; ++j) scale[j] = power_of_two(shift_for(amax_of[min(col + j, N - 1)]));

  int subnormals[4] = {};
#pragma unroll
  for (int i = 0; i < ROWS_EACH; ++i) {
    const size_t at = size_t(top + i) * ld + col;
    if (top + i < K) split_four(rows[i], scale, hi + at, lo + at, subnormals);
  }
  for (int j = 0; j < 4; ++j)
    if (subnormals[j]) atomicAdd(&subnormals_of[col + j], subnormals[j]);
}
