// FlashAttention on mma: fused.cu with both GEMMs on Tensor Cores, in FP16. The scores come out of
// one mma in the layout that the next takes in, so P never leaves the registers.
// For any number of tokens, from sm_75.

#ifndef D
#define D 64  // The head size: 64 or 128
#endif
#ifndef CAUSAL
#define CAUSAL 0  // With 1, a query sees only the keys up to its own.
#endif
#ifndef WARPS
#define WARPS 4
#endif
#ifndef WM
#define WM 32  // Queries for one warp
#endif
#ifndef BN
#define BN 128  // Keys in one tile
#endif

#include "tensor_cores.cuh"

struct Tiles {
  Tile<half, BM, D> q;
  Tile<half, BN, D> k, v;
};

// s = Q K^T
__device__ void multiply_qk(Scores& s, Tiles& tiles) {
#pragma unroll
  for (int d = 0; d < D; d += 16) {
    unsigned q[WM / 16][4], k[4];
    for (int i = 0; i < WM / 16; ++i) load_a(q[i], tiles.q, warp_row() + 16 * i, d);
#pragma unroll
    for (int j = 0; j < BN / 8; j += 2) {
      load_b_from_rows(k, tiles.k, 8 * j, d);
      for (int i = 0; i < WM / 16; ++i) mma(s[i][j], q[i], k), mma(s[i][j + 1], q[i], k + 2);
    }
  }
}

// Take a tile of scores into each row's sum, and turn them into the operand P.
__device__ void online_softmax(Scores& s, Operands& p, float (&most)[ROWS], float (&sum)[ROWS],
                               Output& o) {
  float new_most[ROWS];
  bool too_large = false;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    new_most[r] = row_max(s, r, most[r]);
    too_large |= (new_most[r] - most[r]) * TO_BASE_2 > 8;
  }
  // An old maximum will do, as long as no power passes 2^8. So most tiles skip the rescaling.
  if (__any_sync(~0u, too_large)) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float rescale = ex2((most[r] - new_most[r]) * TO_BASE_2);
      most[r] = new_most[r];
      sum[r] *= rescale;
      for (int j = 0; j < D / 8; ++j) pair(o, r, j)[0] *= rescale, pair(o, r, j)[1] *= rescale;
    }
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r)
#pragma unroll
    for (int j = 0; j < BN / 8; ++j) {
      float power[2];
      for (int e = 0; e < 2; ++e) power[e] = ex2((pair(s, r, j)[e] - most[r]) * TO_BASE_2);
      sum[r] += power[0] + power[1];
      operand(p, r, j) = as_register(__floats2half2_rn(power[0], power[1]));
    }
}

// o += P V
__device__ void multiply_pv(Output& o, const Operands& p, Tiles& tiles) {
#pragma unroll
  for (int n = 0; n < BN / 16; ++n)
#pragma unroll
    for (int j = 0; j < D / 8; j += 2) {
      unsigned v[4];
      load_b(v, tiles.v, 16 * n, 8 * j);
      for (int i = 0; i < WM / 16; ++i) mma(o[i][j], p[i][n], v), mma(o[i][j + 1], p[i][n], v + 2);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    flash(const half* Q, const half* K, const half* V, half* O, int tokens) {
  __builtin_assume(threadIdx.x < THREADS);  // Lets the compiler fold the swizzle's arithmetic.
  extern __shared__ Tiles tiles[];
  const size_t head = this_head(tokens) * tokens * D;
  const int top = first_query(tokens), end = CAUSAL ? min(tokens, top + BM) : tokens;
  load_tile(tiles->q, Q + head, tokens, top);
  load_tile(tiles->k, K + head, tokens, 0);

  Output o = {};
  float most[ROWS], sum[ROWS] = {};
  for (float& each : most) each = -INFINITY;
  // K and V have one buffer each, and each loads while the other is multiplied.
  for (int n0 = 0; n0 < end; n0 += BN) {
    wait_for_tiles();
    load_tile(tiles->v, V + head, tokens, n0);
    Scores s = {};
    multiply_qk(s, *tiles);
    mask(s, top, n0, tokens);

    wait_for_tiles();
    load_tile(tiles->k, K + head, end, n0 + BN);
    Operands p;
    online_softmax(s, p, most, sum, o);
    multiply_pv(o, p, *tiles);
  }

#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const float inverse = 1 / quad_sum(sum[r]);
    half* row = O + head + size_t(top + lane_row(r)) * D;
    if (top + lane_row(r) >= tokens) continue;
#pragma unroll
    for (int j = 0; j < D / 8; ++j)
      *(half2*)&row[lane_col(j)] =
          __floats2half2_rn(pair(o, r, j)[0] * inverse, pair(o, r, j)[1] * inverse);
  }
}
