// nvcc -arch=native host.cu -o host && ./host
#include <cstdio>
#include <vector>
#include "../06_warp_tiled.cu"

int main() {
  const int M = 300, K = 200, N = 500, shared = STAGES * sizeof(Tiles);
  std::vector<float> a(M * K), b(K * N), c(M * N);
  for (float& x : a) x = rand() % 7 - 3;  // Small integers, so that every sum is exact.
  for (float& x : b) x = rand() % 7 - 3;

  float *A = nullptr, *B = nullptr, *C = nullptr;
  cudaMalloc(&A, 4 * M * K), cudaMalloc(&B, 4 * K * N), cudaMalloc(&C, 4 * M * N);
  cudaMemcpy(A, a.data(), 4 * M * K, cudaMemcpyHostToDevice);
  cudaMemcpy(B, b.data(), 4 * K * N, cudaMemcpyHostToDevice);
  cudaFuncSetAttribute(sgemm_warp_tiled, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
  const dim3 grid((N + BN - 1) / BN, (M + BM - 1) / BM);
  sgemm_warp_tiled<<<grid, THREADS, shared>>>(A, B, C, M, K, N);
  cudaMemcpy(c.data(), C, 4 * M * N, cudaMemcpyDeviceToHost);  // This waits for the kernel.
  cudaFree(A), cudaFree(B), cudaFree(C);
  if (cudaError_t error = cudaGetLastError()) return puts(cudaGetErrorString(error)), 2;

  int wrong = 0;
  for (int i = 0; i < M * N; ++i) {
    for (int k = 0; k < K; ++k) c[i] -= a[i / N * K + k] * b[k * N + i % N];
    wrong += c[i] != 0;
  }
  printf("%d of %d elements are wrong\n", wrong, M * N);
  return wrong != 0;
}
