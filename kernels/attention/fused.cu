// Fused attention: the two GEMMs of three_launches.cu share one loop over the keys, with an online
// softmax between them. A tile of scores never leaves the SM.

#ifndef D
#define D 64  // The head size: 64 or 128
#endif
#ifndef CAUSAL
#define CAUSAL 0  // With 1, a query sees only the keys up to its own.
#endif

#include "cuda_cores.cuh"
#include "guard.cuh"

// Take one more tile of scores into each row's maximum and sum, and leave its powers in tiles.p.
__device__ void online_softmax(const Scores& s, float (&most)[BM / 16], float (&sum)[BM / 16],
                               Output& o, Tiles& tiles) {
  for (int i = 0; i < BM / 16; ++i) {
    float new_most = most[i];
    for (float score : s[i]) new_most = fmaxf(new_most, score);
    new_most = max_of_lanes<16>(new_most);

    const float rescale = expf(most[i] - new_most);
    most[i] = new_most;
    sum[i] *= rescale;
    for (float& value : o[i]) value *= rescale;

    for (int j = 0; j < BN / 16; ++j) {
      const float power = expf(s[i][j] - new_most);
      sum[i] += power;  // Only this thread's share. The lanes add theirs up at the end.
      tiles.p[16 * i + threadIdx.y][16 * j + threadIdx.x] = power;
    }
  }
}

__device__ void attend(const float* Q, const float* K, const float* V, float* O, int tokens) {
  extern __shared__ Tiles tiles[];
  const size_t head = this_head(tokens) * tokens * D;
  const int top = first_query(tokens), end = CAUSAL ? min(tokens, top + BM) : tokens;
  load_tile(tiles->q, Q + head, tokens, D, top);

  Output o = {};
  float most[BM / 16], sum[BM / 16] = {};
  for (float& each : most) each = -INFINITY;
  for (int n0 = 0; n0 < end; n0 += BN) {
    load_tile(tiles->k_or_v, K + head, tokens, D, n0);
    __syncthreads();
    Scores s;
    multiply_qk(s, *tiles);
    for (int i = 0; i < BM / 16; ++i)
      for (int j = 0; j < BN / 16; ++j) {
        const int query = top + 16 * i + threadIdx.y, key = n0 + 16 * j + threadIdx.x;
        if (key >= tokens || (CAUSAL && key > query)) s[i][j] = -INFINITY;
      }
    online_softmax(s, most, sum, o, *tiles);
    __syncthreads();
    load_tile(tiles->k_or_v, V + head, tokens, D, n0);
    __syncthreads();
    multiply_pv(o, *tiles);
    __syncthreads();
  }

  for (int i = 0; i < BM / 16; ++i) {
    const float total = sum_of_lanes<16>(sum[i]);
    for (float& value : o[i]) value /= total;
  }
  store_tile(o, O + head, tokens, D, top);
}

extern "C" __global__ void fused(const float* Q, const float* K, const float* V, float* O,
                                 int tokens) {
  attend(Q, K, V, O, tokens);
}

// As the fallback of flash_fp32.cu: only for the heads that its guard rejects.
extern "C" __global__ void fallback(const float* Q, const float* K, const float* V, float* O,
                                    int tokens, const Guard* guards) {
  if (guards[this_head(tokens)].rejects(size_t(tokens) * D)) attend(Q, K, V, O, tokens);
}
