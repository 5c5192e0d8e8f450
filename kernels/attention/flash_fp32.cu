// FP32 attention on Tensor Cores: flash.cu with each product done as three, as in 08_split.cu.
// A first launch scales each row of Q, K and V by its amax, and splits it into FP16 parts, hi and
// lo. P is scaled and split in registers. For any number of tokens, from sm_75.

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
#define BN 64  // Keys in one tile
#endif

#include "../scaling.cuh"
#include "guard.cuh"
#include "tensor_cores.cuh"

static_assert(BM % 32 == 0 && BN % 32 == 0, "BM and BN must be multiples of 32");

enum Matrix { OF_Q, OF_K, OF_V };
enum Part { HI, LO };

__device__ void split_pair(float x, float y, unsigned& hi, unsigned& lo) {
  const half2 rounded = __floats2half2_rn(x, y);
  const float2 kept = __half22float2(rounded);
  hi = as_register(rounded);
  lo = as_register(__floats2half2_rn((x - kept.x) * LO_SCALE, (y - kept.y) * LO_SCALE));
}

// First launch. parts is [Matrix][Part][heads][tokens][D], and scales is [Matrix][heads][tokens].
// D / 4 lanes share a row, and blockIdx.y is the Matrix.
extern "C" __global__ void split_rows(const float* Q, const float* K, const float* V, half* parts,
                                      float* scales, Guard* guards, int heads, int tokens) {
  const size_t rows = size_t(heads) * tokens, matrix = blockIdx.y;
  const size_t at = 4 * (size_t(blockIdx.x) * blockDim.x + threadIdx.x), row = at / D;
  const float* from = matrix == OF_Q ? Q : matrix == OF_K ? K : V;
  const float4 four = row < rows ? *(const float4*)&from[at] : float4{};
  float x[4] = {four.x, four.y, four.z, four.w};

  unsigned amax = 0;
  for (float each : x) amax = max(amax, magnitude(each));
  for (int d = D / 8; d > 0; d /= 2) amax = max(amax, __shfl_xor_sync(~0u, amax, d));
  if (row >= rows) return;
  const int shift = min(shift_for(amax), 74);
  const bool is_extreme = amax && (amax < magnitude(0x1p-60f) || amax > magnitude(0x1p60f));
  unsigned long long count = is_extreme ? tokens : 0;
  for (float& each : x) {
    count += each != 0.0f && fabsf(each * power_of_two(shift)) < SMALLEST_NORMAL_HALF;
    each = is_extreme ? 0.0f : each * power_of_two(shift);
  }
  if (count) atomicAdd(&guards[row / tokens].misfits, count);
  if (matrix != OF_V && amax > magnitude(LARGE) && at % D == 0)
    atomicAdd(&guards[row / tokens].large_rows, 1ull);

  uint2 hi, lo;
  split_pair(x[0], x[1], hi.x, lo.x);
  split_pair(x[2], x[3], hi.y, lo.y);
  *(uint2*)&parts[(2 * matrix + HI) * rows * D + at] = hi;
  *(uint2*)&parts[(2 * matrix + LO) * rows * D + at] = lo;
  if (at % D == 0) scales[matrix * rows + row] = is_extreme ? 1.0f : power_of_two(-shift);
}

template <int HEIGHT>
struct SplitTile {
  Tile<half, HEIGHT, D> hi, lo;
  float scales[HEIGHT];  // What each row must be multiplied by
};

struct Tiles {
  SplitTile<BM> q;
  SplitTile<BN> k, v;
};

// One head's rows, up to `end`, in the first launch's arrays.
struct Source {
  const half* parts;
  const float* scales;
  size_t all_rows;
  int end;

  template <int HEIGHT>
  __device__ void load(SplitTile<HEIGHT>& tile, Matrix matrix, int top) const {
    static_assert(HEIGHT <= THREADS, "each scale needs a thread to copy it");
    const int i = threadIdx.x;
    if (i < HEIGHT)
      copy_async<4>(&tile.scales[i], scales + matrix * all_rows + top + i, top + i < end);
    load_tile(tile.hi, parts + (2 * matrix + HI) * all_rows * D, end, top);
    load_tile(tile.lo, parts + (2 * matrix + LO) * all_rows * D, end, top);
  }
};

// s = Q K^T, still to be multiplied by the scale of its query.
__device__ void multiply_qk(Scores& s, Tiles& tiles) {
  Scores small = {};
#pragma unroll
  for (int d = 0; d < D; d += 16) {
    unsigned q_hi[WM / 16][4], q_lo[WM / 16][4], k_hi[4], k_lo[4];
    for (int i = 0; i < WM / 16; ++i) {
      load_a(q_hi[i], tiles.q.hi, warp_row() + 16 * i, d);
      load_a(q_lo[i], tiles.q.lo, warp_row() + 16 * i, d);
    }
#pragma unroll
    for (int n = 0; n < BN / 16; ++n) {
      load_b_from_rows(k_hi, tiles.k.hi, 16 * n, d);
      load_b_from_rows(k_lo, tiles.k.lo, 16 * n, d);
      for (int i = 0; i < WM / 16; ++i)
        for (int j = 0; j < 2; ++j) {
          mma(small[i][2 * n + j], q_lo[i], k_hi + 2 * j);
          mma(s[i][2 * n + j], q_hi[i], k_hi + 2 * j);
          mma(small[i][2 * n + j], q_hi[i], k_lo + 2 * j);
        }
    }
  }
#pragma unroll
  for (int j = 0; j < BN / 8; ++j)
    for (int r = 0; r < ROWS; ++r)
      for (int e = 0; e < 2; ++e)
        pair(s, r, j)[e] =
            (pair(s, r, j)[e] + pair(small, r, j)[e] / LO_SCALE) * tiles.k.scales[lane_col(j) + e];
}

// What a lane keeps for one of its rows.
struct Row {
  float to_base_2, most = -INFINITY, sum = 0.0f;
  float rescale, p_scale;  // For this tile: of the output so far, and of P V
};

// V's scales cannot wait for the epilogue, since P V sums over rows. So they go into P. Each row
// of the tile is then scaled by its own amax, as any other input is.
__device__ void online_softmax(Scores& s, Operands (&p)[2], Row (&rows)[ROWS], Tiles& tiles) {
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    Row& row = rows[r];
    const float new_most = row_max(s, r, row.most);
    row.rescale = ex2((row.most - new_most) * row.to_base_2);
    row.most = new_most;
    float sum = 0.0f;
#pragma unroll
    for (int j = 0; j < BN / 8; ++j)
      for (int e = 0; e < 2; ++e) {
        const float power = ex2((pair(s, r, j)[e] - new_most) * row.to_base_2);
        sum += power;
        pair(s, r, j)[e] = power * tiles.v.scales[lane_col(j) + e];
      }
    row.sum = row.sum * row.rescale + sum;

    const int shift = shift_for(magnitude(row_max(s, r, 0.0f)));
    const float up = power_of_two(shift);
    row.p_scale = power_of_two(-shift);
#pragma unroll
    for (int j = 0; j < BN / 8; ++j)
      split_pair(pair(s, r, j)[0] * up, pair(s, r, j)[1] * up, operand(p[HI], r, j),
                 operand(p[LO], r, j));
  }
}

// o = rescale o + P V. Tensor Cores truncate, so each tile's product goes to fresh accumulators.
__device__ void multiply_pv(Output& o, const Operands (&p)[2], const Row (&rows)[ROWS],
                            Tiles& tiles) {
#pragma unroll
  for (int d = 0; d < D / 16; ++d) {
    float large[WM / 16][2][4] = {}, small[WM / 16][2][4] = {};
#pragma unroll
    for (int n = 0; n < BN / 16; ++n) {
      unsigned v_hi[4], v_lo[4];
      load_b(v_hi, tiles.v.hi, 16 * n, 16 * d);
      load_b(v_lo, tiles.v.lo, 16 * n, 16 * d);
      for (int i = 0; i < WM / 16; ++i)
        for (int j = 0; j < 2; ++j) {
          mma(small[i][j], p[LO][i][n], v_hi + 2 * j);
          mma(large[i][j], p[HI][i][n], v_hi + 2 * j);
          mma(small[i][j], p[HI][i][n], v_lo + 2 * j);
        }
    }
    for (int r = 0; r < ROWS; ++r)
      for (int j = 0; j < 2; ++j)
        for (int e = 0; e < 2; ++e) {
          const float fresh = pair(large, r, j)[e] + pair(small, r, j)[e] / LO_SCALE;
          float& value = pair(o, r, 2 * d + j)[e];
          value = value * rows[r].rescale + fresh * rows[r].p_scale;
        }
  }
}

// Second launch
extern "C" __global__ void __launch_bounds__(THREADS)
    flash_fp32(const half* parts, const float* scales, float* O, int heads, int tokens) {
  __builtin_assume(threadIdx.x < THREADS);  // Lets the compiler fold the swizzle's arithmetic.
  extern __shared__ Tiles tiles[];
  const size_t all_rows = size_t(heads) * tokens, head = this_head(tokens) * tokens;
  const int top = first_query(tokens), end = CAUSAL ? min(tokens, top + BM) : tokens;
  const Source source = {parts + head * D, scales + head, all_rows, end};
  source.load(tiles->q, OF_Q, top);
  source.load(tiles->k, OF_K, 0);

  Output o = {};
  Row rows[ROWS];
  for (int r = 0; r < ROWS; ++r)
    rows[r].to_base_2 = TO_BASE_2 * scales[head + min(top + lane_row(r), tokens - 1)];
  for (int n0 = 0; n0 < end; n0 += BN) {
    wait_for_tiles();
    source.load(tiles->v, OF_V, n0);
    Scores s = {};
    multiply_qk(s, *tiles);
    mask(s, top, n0, tokens);

    wait_for_tiles();
    source.load(tiles->k, OF_K, n0 + BN);
    Operands p[2];
    online_softmax(s, p, rows, *tiles);
    multiply_pv(o, p, rows, *tiles);
  }

#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const float inverse = 1 / quad_sum(rows[r].sum);
    float* row = O + (head + top + lane_row(r)) * D;
    if (top + lane_row(r) >= tokens) continue;
#pragma unroll
    for (int j = 0; j < D / 8; ++j)
      *(float2*)&row[lane_col(j)] = {pair(o, r, j)[0] * inverse, pair(o, r, j)[1] * inverse};
  }
}
