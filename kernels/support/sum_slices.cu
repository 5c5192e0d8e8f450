// Add up the slices of a split-K GEMM. Atomic adds would spare this launch, but their order
// changes from run to run, and with it the last bits of C.

#include "../overlap.cuh"

constexpr int EACH = 4;  // Elements for one thread, so that it has several loads in flight.

// In a block of 256 threads, x picks the elements and y divides up the slices. The kernel is
// memory-bound, so double precision costs little here, and many slices add no error.
extern "C" __global__ void sum_slices(const float* partial, float* C, int size, int slices) {
  __shared__ double shares[EACH][256];
  overlap_launches();
  const int first = blockIdx.x * EACH * blockDim.x + threadIdx.x;
  double acc[EACH] = {};
#pragma unroll 4
  for (int slice = threadIdx.y; slice < slices; slice += blockDim.y)
    for (int e = 0; e < EACH; ++e)
      acc[e] += partial[size_t(slice) * size + min(first + e * int(blockDim.x), size - 1)];

  if (threadIdx.y > 0)
    for (int e = 0; e < EACH; ++e) shares[e][threadIdx.y * blockDim.x + threadIdx.x] = acc[e];
  __syncthreads();
  if (threadIdx.y > 0) return;
  for (int y = 1; y < blockDim.y; ++y)
    for (int e = 0; e < EACH; ++e) acc[e] += shares[e][y * blockDim.x + threadIdx.x];
  for (int e = 0; e < EACH; ++e)
    if (first + e * blockDim.x < size) C[first + e * blockDim.x] = acc[e];
}
