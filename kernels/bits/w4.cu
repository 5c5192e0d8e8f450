// The GEMV of w4_plain.cu, with few enough instructions to be memory-bound. Codes become FP16
// values two at a time, by bit operations, and mma multiplies and adds them in FP32. A block takes
// ROWS rows of W, and its warps divide K. For any N and K, from sm_75.

#include "../warp_mma.cuh"

#ifndef WARPS
#define WARPS 1
#endif
#ifndef ROWS
#define ROWS 4
#endif

static_assert(ROWS % 2 == 0 && ROWS <= 32, "ROWS must be even, and at most 32");

// 16 bytes: 32 codes, or 8 FP16 values
struct alignas(16) Chunk {
  unsigned words[4];
};

// Codes i and i + 4 of a word, less 8. A code goes into the mantissa of an FP16 number, at the bit
// that is worth 1: bit 0 of 1024 (0x6400), or bit 4 of 64 (0x5400), which spares a shift.
__device__ unsigned two_weights(unsigned word, int i) {
  const unsigned mask = i % 2 ? 0x00f000f0 : 0x000f000f, number = i % 2 ? 0x54005400 : 0x64006400;
  unsigned bits;  // (word & mask) | number, in one instruction
  asm("lop3.b32 %0, %1, %2, %3, 0xea;"
      : "=r"(bits)
      : "r"(word >> i / 2 * 8), "r"(mask), "r"(number));
  return as_register(reinterpret_cast<half2&>(bits) - __float2half2_rn(i % 2 ? 64 + 8 : 1024 + 8));
}

// x[k] to x[k + 7], paired as the codes are, with zeros past the end.
__device__ Chunk load_x(const half* x, int k, int K) {
  alignas(16) half values[8];
  if (k + 8 <= K)
    *reinterpret_cast<uint4*>(values) = *reinterpret_cast<const uint4*>(x + k);
  else
    for (int i = 0; i < 8; ++i) values[i] = k + i < K ? x[k + i] : half(0.0f);
  Chunk pairs;
  for (int i = 0; i < 4; ++i) pairs.words[i] = as_register({values[i], values[i + 4]});
  return pairs;
}

// Each lane supplies 32 weights of two rows, and their x. So quad g holds one group: as rows g and
// g + 8 of mma's A, and as column g of its B. The group's two totals come out in that column.
__device__ float2 sums_of_group(const Chunk& upper, const Chunk& lower, const Chunk (&x)[4]) {
  float fresh[4] = {};
#pragma unroll
  for (int word = 0; word < 4; ++word)
    for (int i = 0; i < 4; i += 2) {
      const unsigned one = upper.words[word], other = lower.words[word];
      const unsigned a[4] = {two_weights(one, i), two_weights(other, i), two_weights(one, i + 1),
                             two_weights(other, i + 1)};
      mma(fresh, a, &x[word].words[i]);
    }
  const int quad = threadIdx.x / 4;  // Column `quad` is in its lane quad / 2.
  return quad % 2 ? float2{fresh[1], fresh[3]} : float2{fresh[0], fresh[2]};
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    gemv_w4(const uint4* __restrict__ codes, const half* __restrict__ scales,
            const half* __restrict__ x, half* y, int N, int K) {
  const int lane = threadIdx.x, quad = lane / 4, top = blockIdx.x * ROWS;
  const int groups = (K + 127) / 128;

  float acc[ROWS] = {};
#pragma unroll 1
  for (int first = 8 * threadIdx.y; first < groups; first += 8 * WARPS) {
    Chunk w[ROWS], of_x[4];
    half scale[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      // Past an edge, any weights will do. Not branching lets all these loads start at once.
      const size_t group = size_t(min(top + r, N - 1)) * groups + min(first + quad, groups - 1);
      reinterpret_cast<uint4&>(w[r]) = __ldcs(&codes[4 * group + lane % 4]);
      scale[r] = scales[group];
    }
    for (int word = 0; word < 4; ++word)
      of_x[word] = load_x(x, 128 * first + 32 * lane + 8 * word, K);
#pragma unroll
    for (int r = 0; r < ROWS; r += 2) {
      const float2 sums = sums_of_group(w[r], w[r + 1], of_x);
      acc[r] += float(scale[r]) * sums.x;
      acc[r + 1] += float(scale[r + 1]) * sums.y;
    }
  }

  __shared__ float of_quads[8 * WARPS][ROWS];
  if (lane % 4 == quad / 2)
    for (int r = 0; r < ROWS; ++r) of_quads[8 * threadIdx.y + quad][r] = acc[r];
  __syncthreads();
  if (threadIdx.y > 0 || lane >= ROWS || top + lane >= N) return;
  float total = 0.0f;
  for (auto& each : of_quads) total += each[lane];
  y[top + lane] = total;
}
