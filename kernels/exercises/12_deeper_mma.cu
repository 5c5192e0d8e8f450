// m16n8k16 is two m16n8k8 side by side: a[2], a[3] and b[1] are a[0], a[1] and b[0], 8 further
// along K.

#include <cuda_fp16.h>

__device__ unsigned pack(half low, half high) {
  return __half_as_ushort(low) | unsigned(__half_as_ushort(high)) << 16;
}

__global__ void sgemm(const half* A, const half* B, float* C, int M, int K, int N) {
  const int group = threadIdx.x / 4, pair = threadIdx.x % 4 * 2;
  const int row = blockIdx.y * 16 + group, left = blockIdx.x * 8;
  auto from_a = [&](int r, int k) { return pack(A[r * K + k], A[r * K + k + 1]); };
  auto from_b = [&](int k, int n) { return pack(B[k * N + n], B[(k + 1) * N + n]); };

  float c[4] = {};
  for (int k = pair; k < K; k += 16) {
    const unsigned a[4] = {from_a(row, k), from_a(row + 8, k), from_a(row, k + 8),
                           from_a(row + 8, k + 8)};
    const unsigned b[2] = {from_b(k, left + group), from_b(k + 8, left + group)};
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
  for (int e = 0; e < 4; ++e) C[(row + e / 2 * 8) * N + left + pair + e % 2] = c[e];
}
