// Each lane already holds the elements of P that it must supply, so it only rounds and packs them.

#include "warp_mma.cuh"

__global__ void chained(const half* Q, const half* K, const half* V, float* O, int tokens) {
  const int group = threadIdx.x / 4, pair = threadIdx.x % 4 * 2, row = blockIdx.x * 16 + group;
  auto along = [&](const half* X, int r, int d) { return *(const unsigned*)&X[r * 16 + d]; };
  auto down = [&](int n, int d) { return as_register({V[n * 16 + d], V[(n + 1) * 16 + d]}); };
  const unsigned q[4] = {along(Q, row, pair), along(Q, row + 8, pair), along(Q, row, pair + 8),
                         along(Q, row + 8, pair + 8)};

  float o[2][4] = {};
  for (int n0 = 0; n0 < tokens; n0 += 16) {
    float s[2][4] = {};
    for (int j = 0; j < 2; ++j) {
      const int key = n0 + 8 * j + group;
      const unsigned k[2] = {along(K, key, pair), along(K, key, pair + 8)};
      mma(s[j], q, k);
    }

    unsigned p[4];
    for (int j = 0; j < 2; ++j)
      for (int r = 0; r < 2; ++r)
        p[2 * j + r] = as_register(__floats2half2_rn(s[j][2 * r], s[j][2 * r + 1]));

    for (int j = 0; j < 2; ++j) {
      const unsigned v[2] = {down(n0 + pair, 8 * j + group), down(n0 + pair + 8, 8 * j + group)};
      mma(o[j], p, v);
    }
  }
  for (int j = 0; j < 2; ++j)
    for (int e = 0; e < 4; ++e) O[(row + e / 2 * 8) * 16 + 8 * j + pair + e % 2] = o[j][e];
}
