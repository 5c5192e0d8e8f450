// FP8: the pipeline of 10_hopper.cu, on E4M3 bytes. C = scale A W^T. The Tensor Cores keep too few
// bits of an FP8 sum, so each K-tile goes to a fresh accumulator, and FP32 additions keep the
// total. K must be a multiple of 16 and N of 4, since TMA needs rows of whole 16-byte chunks.

#ifndef BN
#define BN 256  // Columns of C for one block: 128 or 256
#endif
#ifndef STAGES
#define STAGES 4  // K-tiles that shared memory holds
#endif
#ifndef CLUSTER
#define CLUSTER 2  // Blocks in a cluster, which share each load of W
#endif
#ifndef PROMOTE
#define PROMOTE 1  // With 0, the total stays on the Tensor Cores.
#endif

#include "../hopper_pipeline.cuh"

constexpr int DEPTH = 128;  // Of a K-tile. A box is still 64 rows of 128 bytes.

struct Tiles {
  Box a[CONSUMERS];
  Box w[BN / BOX];
};

// clang-format off
// acc = a (64 x 32) * w^T (32 x 128) + (add ? acc : 0)
__device__ __forceinline__ void wgmma_fp8(float (&acc)[64], Descriptor a, Descriptor w, bool add) {
  PTX("{ .reg .pred add; setp.ne.b32 add, %66, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
      " %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"
      " %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63},"
      "%64, %65, add, 1, 1; }"
      : ACC_32(0), ACC_32(32) : "l"(a), "l"(w), "r"(int(add)));
}
// clang-format on

__device__ void produce(Pipeline<Tiles>& pipeline, const TensorMap& A, const TensorMap& W, int M,
                        int K, int N) {
  unsigned t = 0;
  for_each_tile(M, N, [&](int top, int left) {
#pragma unroll 1
    for (int k0 = 0; k0 < K; k0 += DEPTH, ++t) {
      Tiles& tiles = pipeline.producer_acquire(t);
      for (int i = 0; i < CONSUMERS; ++i)
        fetch_box(tiles.a[i], A, top + i * BOX, k0, pipeline.producer_barrier(t));
      for (int j = rank_in_cluster(); j < BN / BOX; j += CLUSTER)
        fetch_box_for_all<CLUSTER>(tiles.w[j], W, left + j * BOX, k0, pipeline.producer_barrier(t));
    }
  });
}

// Add one K-tile's products to 128 columns of accumulators.
__device__ void multiply_tiles(const Box& a, const Box* w, float (&acc)[64]) {
  float fresh[64];
  float (&sums)[64] = PROMOTE ? fresh : acc;
  begin_wgmmas();
#pragma unroll
  for (int k = 0; k < DEPTH; k += 32)  // A descriptor counts in 16 bytes.
    wgmma_fp8(sums, describe(&a) + k / 16, describe(w) + k / 16, k > 0 || !PROMOTE);
  commit_wgmmas();
  wait_for_sums<0>(sums);  // Meanwhile, the other consumer has the Tensor Cores.
  if (PROMOTE)
    for (int i = 0; i < 64; ++i) acc[i] += fresh[i];
}

__device__ void consume(Pipeline<Tiles>& pipeline, Staging& staging, int consumer,
                        const TensorMap& C, float scale, int M, int K, int N) {
  unsigned t = 0;
  for_each_tile(M, N, [&](int top, int left) {
    float acc[BN / 128][64] = {};
    for (int k0 = 0; k0 < K; k0 += DEPTH, ++t) {
      const Tiles& tiles = pipeline.consumer_wait(t);
#pragma unroll
      for (int j = 0; j < BN / 128; ++j) multiply_tiles(tiles.a[consumer], &tiles.w[2 * j], acc[j]);
      pipeline.consumer_release(t);
    }
    float scaled[BN / 2];
#pragma unroll
    for (int i = 0; i < BN / 2; ++i) scaled[i] = scale * acc[i / 64][i % 64];
    staging.epilogue(scaled, C, top + consumer * BOX, left);
  });
  wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTER_OF(CLUSTER)
    gemm_fp8(const __grid_constant__ TensorMap A, const __grid_constant__ TensorMap W,
             const __grid_constant__ TensorMap C, float scale, int M, int K, int N) {
  extern __shared__ Staging staging[];  // The pipeline is stored after it.
  Pipeline<Tiles>& pipeline = Pipeline<Tiles>::create(staging + 1);
  const int warpgroup = this_warpgroup();
  if (warpgroup == 0) {
    shrink_registers_to<40>();
    if (threadIdx.x == 0) produce(pipeline, A, W, M, K, N);
  } else {
    grow_registers_to<232>();
    consume(pipeline, *staging, warpgroup - 1, C, scale, M, K, N);
  }
  sync_cluster();  // A block must outlive its neighbour's last arrival at its barriers.
}
