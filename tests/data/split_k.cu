#define SLICES 3

__global__ void partial_products(const float* A, const float* B, float* parts, int M, int K,
                                 int N) {
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  if (row >= M || col >= N) return;
  float sum = 0;
  for (int k = blockIdx.z; k < K; k += SLICES) sum += A[row * K + k] * B[k * N + col];
  parts[(blockIdx.z * M + row) * N + col] = sum;
}

__global__ void add_parts(const float* parts, float* C, int count) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i >= count) return;
  float sum = 0;
  for (int slice = 0; slice < SLICES; ++slice) sum += parts[slice * count + i];
  C[i] = sum;
}

// Two blocks share each tile. The second waits for the first's half of the sum.
__global__ void handed_on(const float* A, const float* B, float* C, float* parts, int* flags, int M,
                          int K, int N) {
  const int tile = blockIdx.y * (gridDim.x / 2) + blockIdx.x / 2, is_second = blockIdx.x % 2;
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x / 2 * 16 + threadIdx.x;
  const bool leads = threadIdx.x + threadIdx.y == 0, is_inside = row < M && col < N;
  float sum = 0;
  for (int k = is_second; is_inside && k < K; k += 2) sum += A[row * K + k] * B[k * N + col];
  if (!is_second) {
    if (is_inside) parts[row * N + col] = sum;
    __threadfence();
    __syncthreads();
    if (leads) atomicExch(&flags[tile], 1);
    return;
  }
  if (leads) {
    while (atomicAdd(&flags[tile], 0) == 0) {}
    __threadfence();
  }
  __syncthreads();
  if (is_inside) C[row * N + col] = sum + __ldcg(&parts[row * N + col]);
}
