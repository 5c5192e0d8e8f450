// Attention as it is written on paper: a GEMM, a softmax and a GEMM. Between them, each head's
// tokens x tokens matrix of scores, S, lies in global memory.

#ifndef D
#define D 64  // The head size: 64 or 128
#endif

#include "cuda_cores.cuh"

extern __shared__ Tiles tiles[];

extern "C" __global__ void scores(const float* Q, const float* K, float* S, int tokens) {
  const size_t head = this_head(tokens);
  const int top = first_query(tokens);
  load_tile(tiles->q, Q + head * tokens * D, tokens, D, top);
  for (int n0 = 0; n0 < tokens; n0 += BN) {
    load_tile(tiles->k_or_v, K + head * tokens * D, tokens, D, n0);
    __syncthreads();
    Scores s;
    multiply_qk(s, *tiles);
    store_tile(s, S + head * tokens * tokens, tokens, tokens, top, n0);
    __syncthreads();
  }
}

// One warp for each row, which it turns into probabilities in place.
extern "C" __global__ void softmax(float* S, int tokens) {
  float* row = S + size_t(blockIdx.x) * tokens;
  float most = -INFINITY, sum = 0.0f;
  for (int n = threadIdx.x; n < tokens; n += 32) most = fmaxf(most, row[n]);
  most = max_of_lanes<32>(most);
  for (int n = threadIdx.x; n < tokens; n += 32) sum += expf(row[n] - most);
  sum = sum_of_lanes<32>(sum);
  for (int n = threadIdx.x; n < tokens; n += 32) row[n] = expf(row[n] - most) / sum;
}

extern "C" __global__ void weighted_sum(const float* S, const float* V, float* O, int tokens) {
  const size_t head = this_head(tokens);
  const int top = first_query(tokens);
  Output o = {};
  for (int n0 = 0; n0 < tokens; n0 += BN) {
    load_tile(tiles->p, S + head * tokens * tokens, tokens, tokens, top, n0);
    load_tile(tiles->k_or_v, V + head * tokens * D, tokens, D, n0);
    __syncthreads();
    multiply_pv(o, *tiles);
    __syncthreads();
  }
  store_tile(o, O + head * tokens * D, tokens, D, top);
}
