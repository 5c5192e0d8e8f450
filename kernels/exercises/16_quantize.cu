// The lanes agree on the row's amax, and then round each value to the nearest multiple of the scale.
// A row of zeros has a scale of 0, which must not be divided by.

__global__ void quantize_solution(const float* x, int8_t* codes, float* scale, int cols) {
  const int row = blockIdx.x, lane = threadIdx.x;
  x += row * cols, codes += row * cols;

  float amax = 0.0f;
  for (int i = lane; i < cols; i += 32) amax = fmaxf(amax, fabsf(x[i]));
  for (int d = 16; d > 0; d /= 2) amax = fmaxf(amax, __shfl_xor_sync(~0u, amax, d));

  const float step = amax / 127;
  for (int i = lane; i < cols; i += 32) codes[i] = step > 0 ? int(rintf(x[i] / step)) : 0;
  if (lane == 0) scale[row] = step;
}
