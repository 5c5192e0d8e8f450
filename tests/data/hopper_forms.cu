// A small kernel for each form of wgmma and of bulk copy. Every wait gives up, so none can hang.
struct alignas(64) Map {
  uint4 opaque[8];
};
using Barrier = unsigned long long;
#define PTX(...) asm volatile(__VA_ARGS__)
#define KERNEL extern "C" __global__ void
#define LANDS ".mbarrier::complete_tx::bytes"

constexpr unsigned long long EVICT_FIRST = 0x12f0000000000000;

__device__ unsigned at(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void publish() {
  PTX("fence.proxy.async;" ::: "memory");
  __syncthreads();
}

__device__ void expect(Barrier& landed, int bytes) {
  if (threadIdx.x == 0)
    PTX("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
        :: "r"(at(&landed)), "r"(bytes) : "memory");
  publish();
}

__device__ void await(Barrier& landed) {
  unsigned open = 0;
#pragma unroll 1
  for (int tries = 0; !open && tries < 1 << 22; ++tries)
    PTX("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
        : "=r"(open) : "r"(at(&landed)) : "memory");
}

__device__ void finish_stores() {
  PTX("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

__device__ void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

__device__ void copy(uint4* to, const uint4* from, int bytes) {
#pragma unroll 1
  for (int i = threadIdx.x; i < bytes / 16; i += blockDim.x) to[i] = from[i];
}

// ---- wgmma. A and B are 64 rows of 128 bytes, taken in four steps. C is 64 x 16, in words.

__device__ void stage(uint4* tile, const uint4* matrix) {
#pragma unroll 1
  for (int i = threadIdx.x; i < 512; i += 128) tile[i ^ i / 8 % 8] = matrix[i];
}

__device__ unsigned long long describe(const uint4* start) {
  return (at(start) & 0x3ffff) / 16 | 512ull << 16 | 64ull << 32 | 1ull << 62;
}

#define SUMS_8 "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define SUMS_4 "{%0, %1, %2, %3}"
#define A_SHARED "%8"
#define A_REGISTERS "{%10, %11, %12, %13}"

#define WGMMA(name, form, WORDS, A_FROM, rest, B_STEP)                                          \
  KERNEL name(const uint4* A, const uint4* B, unsigned* C) {                                    \
    __shared__ alignas(1024) uint4 a[512], b[512];                                              \
    stage(a, A), stage(b, B), publish();                                                        \
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, place = threadIdx.x % 4;      \
    auto word = [&](int i) {                                                                    \
      return WORDS == 8 ? (row + i / 2 % 2 * 8) * 16 + i / 4 * 8 + place * 2 + i % 2            \
                        : (row + i % 2 * 8) * 8 + i / 2 * 4 + place;                            \
    };                                                                                          \
    unsigned d[8] = {};                                                                         \
    for (int i = 0; i < WORDS; ++i) d[i] = C[word(i)];                                          \
    _Pragma("unroll 1") for (int k = 0; k < 4; ++k) {                                           \
      const unsigned* own = (const unsigned*)A + row * 32 + k * 8 + place;                      \
      PTX("{ .reg .pred add; setp.eq.b32 add, 0, 0; wgmma.fence.sync.aligned;"                  \
          "wgmma.mma_async.sync.aligned." form " " SUMS_##WORDS ", " A_FROM ", %9, add" rest ";" \
          "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }"                 \
          : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]), \
            "+r"(d[7])                                                                          \
          : "l"(describe(a + 2 * k)), "l"(describe(b + B_STEP * k)), "r"(own[0]),               \
            "r"(own[256]), "r"(own[4]), "r"(own[260])                                           \
          : "memory");                                                                          \
    }                                                                                           \
    for (int i = 0; i < WORDS; ++i) C[word(i)] = d[i];                                          \
  }

// ---- Tensor maps. A box is loaded, shown as it lies in shared memory, and stored elsewhere.

#define PLACE_1 "{%3}"
#define PLACE_2 "{%3, %4}"
#define PLACE_3 "{%3, %4, %5}"
#define PLACE_4 "{%3, %4, %5, %6}"
#define PLACE_5 "{%3, %4, %5, %6, %7}"
#define OPERANDS(map, c)                                                                        \
  :: "r"(at(box)), "l"(map), "r"(at(&landed)), "r"((c)[0]), "r"((c)[1]), "r"((c)[2]),           \
     "r"((c)[3]), "r"((c)[4]), "l"(EVICT_FIRST) : "memory"

#define BOXES(name, RANK, STORE, OPERATION, KEEP)                                               \
  KERNEL name(const __grid_constant__ Map from, const __grid_constant__ Map to, uint4* shown,   \
              const int* corners, Map* spare, int bytes) {                                      \
    __shared__ alignas(1024) uint4 box[512];                                                    \
    __shared__ Barrier landed;                                                                  \
    expect(landed, bytes);                                                                      \
    if (threadIdx.x == 0) {                                                                     \
      const Map* map = KEEP(from, spare);                                                       \
      PTX("prefetch.tensormap [%1];"                                                            \
          "cp.async.bulk.prefetch.tensor." #RANK "d.L2.global.tile [%1, " PLACE_##RANK "];"     \
          "cp.async.bulk.tensor." #RANK "d.shared::cluster.global" LANDS ".L2::cache_hint"      \
          " [%0], [%1, " PLACE_##RANK "], [%2], %8;" OPERANDS(map, corners));                   \
    }                                                                                           \
    await(landed), copy(shown, box, bytes);                                                     \
    if (threadIdx.x == 0)                                                                       \
      PTX(STORE ".async.bulk.tensor." #RANK "d.global.shared::cta" OPERATION ".tile.bulk_group" \
          ".L2::cache_hint [%1, " PLACE_##RANK "], [%0], %8;" OPERANDS(&to, corners + 5));      \
    finish_stores();                                                                            \
  }

__device__ const Map* in_place(const Map& map, Map*) { return &map; }

__device__ const Map* in_global(const Map& map, Map* spare) {
  *spare = map;
  __threadfence();
  PTX("fence.proxy.tensormap::generic.release.gpu;"
      "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(spare) : "memory");
  return spare;
}

BOXES(boxes_1, 1, "cp", "", in_place)
BOXES(boxes_2, 2, "cp", "", in_place)
BOXES(boxes_3, 3, "cp", "", in_place)
BOXES(boxes_4, 4, "cp", "", in_place)
BOXES(boxes_5, 5, "cp", "", in_place)
BOXES(boxes_add, 2, "cp.reduce", ".add", in_place)
BOXES(boxes_min, 2, "cp.reduce", ".min", in_place)
BOXES(boxes_global, 2, "cp", "", in_global)

// ---- Runs of bytes

#define RUN(name, STORE, OPERATION)                                                             \
  KERNEL name(const uint4* from, uint4* to, int bytes) {                                        \
    __shared__ uint4 box[64];                                                                   \
    __shared__ Barrier landed;                                                                  \
    expect(landed, bytes);                                                                      \
    if (threadIdx.x != 0) return;                                                               \
    PTX("cp.async.bulk.prefetch.L2.global [%1], %2;"                                            \
        "cp.async.bulk.shared::cluster.global" LANDS ".L2::cache_hint [%0], [%1], %2, [%3], %4;" \
        :: "r"(at(box + 1)), "l"(from + 1), "r"(bytes), "r"(at(&landed)), "l"(EVICT_FIRST)      \
        : "memory");                                                                            \
    await(landed);                                                                              \
    PTX(STORE ".async.bulk.global.shared::cta.bulk_group" OPERATION " [%0], [%1], %2;"          \
        :: "l"(to + 2), "r"(at(box + 1)), "r"(bytes) : "memory");                               \
    finish_stores();                                                                            \
  }

RUN(run_copy, "cp", "")
RUN(run_add_f32, "cp.reduce", ".add.f32")
RUN(run_add_bf16, "cp.reduce", ".add.noftz.bf16")
RUN(run_max_s32, "cp.reduce", ".max.s32")
RUN(run_xor_b64, "cp.reduce", ".xor.b64")

// Block 0 multicasts 256 bytes to both. Each adds its rank, and sends the sum to the other.
KERNEL __cluster_dims__(2, 1, 1) exchange(const int* from, int* to) {
  __shared__ alignas(16) int both[64], own[64], others[64];
  __shared__ Barrier landed, passed;
  expect(landed, 256), expect(passed, 256), sync_cluster();
  if (blockIdx.x + threadIdx.x == 0)
    PTX("cp.async.bulk.shared::cluster.global" LANDS ".multicast::cluster [%0], [%1], 256, [%2], %3;"
        :: "r"(at(both)), "l"(from), "r"(at(&landed)), "h"((unsigned short)3) : "memory");
  await(landed);
  own[threadIdx.x] = both[threadIdx.x] + blockIdx.x;
  publish();
  if (threadIdx.x == 0)
    PTX("{ .reg .b32 to, twin; mapa.shared::cluster.u32 to, %0, %3;"
        "mapa.shared::cluster.u32 twin, %2, %3;"
        "cp.async.bulk.shared::cluster.shared::cta" LANDS " [to], [%1], 256, [twin]; }"
        :: "r"(at(others)), "r"(at(own)), "r"(at(&passed)), "r"(blockIdx.x ^ 1) : "memory");
  await(passed);
  to[blockIdx.x * 64 + threadIdx.x] = others[threadIdx.x];
  sync_cluster();
}
