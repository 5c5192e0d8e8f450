// One pass. Both sums are kept relative to the largest score so far, and rescaled when that rises.
// The lanes then bring theirs to the row's maximum in the same way.

__global__ void online_solution(const float* x, const float* v, float* y, int cols) {
  x += blockIdx.x * cols;
  float most = -INFINITY, sum = 0.0f, total = 0.0f;
  for (int i = threadIdx.x; i < cols; i += 32) {
    const float score = x[i], new_most = fmaxf(most, score);
    const float rescale = expf(most - new_most), power = expf(score - new_most);
    sum = sum * rescale + power;
    total = total * rescale + power * v[i];
    most = new_most;
  }

  float row_most = most;
  for (int d = 16; d > 0; d /= 2) row_most = fmaxf(row_most, __shfl_xor_sync(~0u, row_most, d));
  sum *= expf(most - row_most);
  total *= expf(most - row_most);
  for (int d = 16; d > 0; d /= 2) {
    sum += __shfl_xor_sync(~0u, sum, d);
    total += __shfl_xor_sync(~0u, total, d);
  }
  if (threadIdx.x == 0) y[blockIdx.x] = total / sum;
}
