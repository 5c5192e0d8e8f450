// Hopper split: FP32 emulation by three FP16 products, as in 08_split.cu, on the pipeline of
// 10_hopper.cu. FP32 accuracy, for any M, K and N.

#ifndef STAGES
#define STAGES 3  // K-tiles that shared memory holds
#endif
#ifndef CLUSTER
#define CLUSTER 2  // Blocks in a cluster, which share each load of B
#endif

constexpr int BN = 128;  // At this width, three sets of accumulators take 192 registers a thread.

#include "hopper_pipeline.cuh"
#include "overlap.cuh"
#include "scaling.cuh"

struct Tiles {
  Box a_hi[CONSUMERS], a_lo[CONSUMERS];
  Box b_hi[BN / BOX], b_lo[BN / BOX];
};

struct SplitMaps {
  TensorMap hi, lo;
};

// Split-K: a grid that is several blocks deep cuts K into slices, and writes one C for each.
__device__ int slice_start(int K, int slice) {
  return 1LL * ((K + BK - 1) / BK) * slice / gridDim.z * BK;
}

__device__ void produce(Pipeline<Tiles>& pipeline, const SplitMaps& A, const SplitMaps& B, int M,
                        int N, int k_begin, int k_end) {
  unsigned t = 0;
  for_each_tile(M, N, [&](int top, int left) {
    for (int k0 = k_begin; k0 < k_end; k0 += BK, ++t) {
      Tiles& tiles = pipeline.producer_acquire(t);
      for (int i = 0; i < CONSUMERS; ++i) {
        fetch_box(tiles.a_hi[i], A.hi, top + i * BOX, k0, pipeline.producer_barrier(t));
        fetch_box(tiles.a_lo[i], A.lo, top + i * BOX, k0, pipeline.producer_barrier(t));
      }
      for (int j = rank_in_cluster(); j < BN / BOX; j += CLUSTER) {
        fetch_box_for_all<CLUSTER>(tiles.b_hi[j], B.hi, k0, left + j * BOX,
                                   pipeline.producer_barrier(t));
        fetch_box_for_all<CLUSTER>(tiles.b_lo[j], B.lo, k0, left + j * BOX,
                                   pipeline.producer_barrier(t));
      }
    }
  });
}

__device__ void multiply_tiles(const Tiles& tiles, int consumer, float (&large)[BN / 2],
                               float (&small)[BN / 2]) {
  float fresh[BN / 2];
  begin_wgmmas();
#pragma unroll
  for (int k = 0; k < BK; k += 16)
    wgmma(fresh, a_slice(tiles.a_hi[consumer], k), b_slice(tiles.b_hi, k), k > 0);
  commit_wgmmas();
#pragma unroll
  for (int k = 0; k < BK; k += 16) {
    wgmma(small, a_slice(tiles.a_hi[consumer], k), b_slice(tiles.b_lo, k), true);
    wgmma(small, a_slice(tiles.a_lo[consumer], k), b_slice(tiles.b_hi, k), true);
  }
  commit_wgmmas();

  // Add hi * hi to the total in ordinary FP32, while the Tensor Cores are busy with the rest.
  wait_for_sums<1>(fresh);
#pragma unroll
  for (int i = 0; i < BN / 2; ++i) large[i] += fresh[i];
  wait_for_sums<0>(small);
}

// A consumer warp's staging buffer: 8 rows of C, padded against bank conflicts.
using Rows = float[8][BN + 8];

// A lane's accumulators are pairs of columns. Stored as they are, they would fill only parts of
// sectors unless N is a multiple of 8. So they pass through shared memory, and leave in whole rows.
__device__ void epilogue(const float (&large)[BN / 2], const float (&small)[BN / 2], Rows& rows,
                         float* C, int M, int N, int top, int left, const unsigned* a_amax,
                         const unsigned* b_amax) {
  const int lane = threadIdx.x % 32, first_row = top + sum_row(0) / 16 * 16;
  // Past an edge, any scale will do. Lane i fetches that of the warp's row i.
  const int row_shifts = shift_for(a_amax[min(first_row + lane % 16, M - 1)]);
  int col_shift[BN / 32];
  for (int j = 0; j < BN / 32; ++j)
    col_shift[j] = shift_for(b_amax[min(left + 32 * j + lane, N - 1)]);

#pragma unroll
  for (int part = 0; part < 2; ++part) {
    __syncwarp();
#pragma unroll
    for (int i = 2 * part; i < BN / 2; i += 4)
      *(float2*)&rows[sum_row(i) % 8][sum_col(i)] = {large[i] + small[i] / LO_SCALE,
                                                     large[i + 1] + small[i + 1] / LO_SCALE};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = first_row + 8 * part + i;
      const int row_shift = __shfl_sync(0xffffffff, row_shifts, 8 * part + i);
      float* c = C + size_t(row) * N + left + lane;
      for (int j = 0; j < BN / 32; ++j) {
        const float value = unscale(rows[i][32 * j + lane], row_shift, col_shift[j]);
        if (row < M && left + 32 * j + lane < N) c[32 * j] = value;
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTER_OF(CLUSTER)
    sgemm_hopper_split(const __grid_constant__ SplitMaps A, const __grid_constant__ SplitMaps B,
                       float* C, int M, int K, int N, const unsigned* a_amax,
                       const unsigned* b_amax, const int* guard_flag) {
  extern __shared__ Box memory[];
  Pipeline<Tiles>& pipeline = Pipeline<Tiles>::create(memory);
  overlap_launches();
  if (*guard_flag) return;  // The fallback will compute C.
  const int k_begin = slice_start(K, blockIdx.z), k_end = slice_start(K, blockIdx.z + 1);
  const int warpgroup = this_warpgroup();
  if (warpgroup == 0) {
    shrink_registers_to<40>();
    if (threadIdx.x == 0) produce(pipeline, A, B, M, N, k_begin, k_end);
  } else {
    grow_registers_to<232>();
    const int consumer = warpgroup - 1;
    Rows* staging = reinterpret_cast<Rows*>(&pipeline + 1);
    unsigned t = 0;
    for_each_tile(M, N, [&](int top, int left) {
      float large[BN / 2] = {}, small[BN / 2] = {};
      for (int k0 = k_begin; k0 < k_end; k0 += BK, ++t) {
        multiply_tiles(pipeline.consumer_wait(t), consumer, large, small);
        pipeline.consumer_release(t);
      }
      epilogue(large, small, staging[threadIdx.x / 32 - 4], C + size_t(blockIdx.z) * M * N, M, N,
               top + consumer * BOX, left, a_amax, b_amax);
    });
  }
  sync_cluster();  // A block must outlive its neighbour's last arrival at its barriers.
}
