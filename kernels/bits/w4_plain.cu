// A GEMV on 4-bit weights, in its plainest form: y = W x, with one warp for each row of W.
// A word holds 8 codes, the first in its lowest bits. A weight is (code - 8) times the scale of its
// group of 128. Each row is padded to whole groups.

#include <cuda_fp16.h>

extern "C" __global__ void gemv_w4_plain(const int* codes, const half* scales, const half* x,
                                         half* y, int N, int K) {
  const int lane = threadIdx.x, row = blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= N) return;
  const int groups = (K + 127) / 128;

  float acc = 0.0f;
#pragma unroll 4
  for (int k = 8 * lane; k < K; k += 8 * 32) {
    const unsigned word = codes[size_t(row) * groups * 16 + k / 8];
    float sum = 0.0f;
    for (int i = 0; i < 8; ++i)
      if (k + i < K) sum += (int(word >> 4 * i & 15) - 8) * float(x[k + i]);
    acc += sum * float(scales[size_t(row) * groups + k / 128]);
  }
  for (int distance = 16; distance > 0; distance /= 2) acc += __shfl_xor_sync(~0u, acc, distance);
  if (lane == 0) y[row] = acc;
}
