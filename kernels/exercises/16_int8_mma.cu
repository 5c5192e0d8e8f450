// In bytes, m16n8k32 has the layout of m16n8k16. The scales wait for the epilogue.

__global__ void int8_solution(const int8_t* A, const int8_t* W, const float* a_scale,
                              const float* w_scale, float* C, int K, int N) {
  const int group = threadIdx.x / 4, in_group = threadIdx.x % 4;
  const int row = blockIdx.y * 16 + group, left = blockIdx.x * 8;
  auto four = [&](const int8_t* matrix, int r, int k) { return *(const int*)&matrix[r * K + k]; };

  int c[4] = {};
  for (int k = 4 * in_group; k < K; k += 32) {
    const int a[4] = {four(A, row, k), four(A, row + 8, k), four(A, row, k + 16),
                      four(A, row + 8, k + 16)};
    const int b[2] = {four(W, left + group, k), four(W, left + group, k + 16)};
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
  for (int e = 0; e < 4; ++e) {
    const int i = row + e / 2 * 8, j = left + 2 * in_group + e % 2;
    C[i * N + j] = c[e] * a_scale[i] * w_scale[j];
  }
}
