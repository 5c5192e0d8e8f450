// A key after the query gets a score of minus infinity. The loop ends with the block's last query.

__global__ void masked(const float* Q, const float* K, const float* V, float* O, int tokens) {
  __shared__ float k_tile[16][16], v_tile[16][16];
  const int top = blockIdx.x * 32, query = top + threadIdx.x;
  float q[16], o[16] = {}, most = -INFINITY, sum = 0.0f;
  for (int d = 0; d < 16; ++d) q[d] = query < tokens ? Q[query * 16 + d] / 4 : 0.0f;

  for (int n0 = 0; n0 < min(tokens, top + 32); n0 += 16) {
    for (int i = threadIdx.x; i < 16 * 16; i += 32) {
      k_tile[i / 16][i % 16] = n0 + i / 16 < tokens ? K[n0 * 16 + i] : 0.0f;
      v_tile[i / 16][i % 16] = n0 + i / 16 < tokens ? V[n0 * 16 + i] : 0.0f;
    }
    __syncthreads();
    float s[16] = {}, new_most = most;
    for (int n = 0; n < 16; ++n) {
      for (int d = 0; d < 16; ++d) s[n] += q[d] * k_tile[n][d];
      if (n0 + n > query) s[n] = -INFINITY;
      new_most = fmaxf(new_most, s[n]);
    }
    const float rescale = expf(most - new_most);
    most = new_most;
    sum *= rescale;
    for (int d = 0; d < 16; ++d) o[d] *= rescale;
    for (int n = 0; n < 16; ++n) {
      const float power = expf(s[n] - most);
      sum += power;
      for (int d = 0; d < 16; ++d) o[d] += power * v_tile[n][d];
    }
    __syncthreads();
  }
  if (query < tokens)
    for (int d = 0; d < 16; ++d) O[query * 16 + d] = o[d] / sum;
}
