"""Each fault is found on its line, and each harmless thing that resembles one is let through."""

import numpy as np
import pytest

from ladderkit.compiler import Program
from ladderkit.errors import KernelFault, TooLarge
from ladderkit.sim import Simulator
from ptxsim.checks import hangs

PRELUDE = r"""
#define COPY(to, from) asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" \
    :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory")
#define COMMIT() asm volatile("cp.async.commit_group;" ::: "memory")
#define WAIT(n) asm volatile("cp.async.wait_group " #n ";" ::: "memory")
#define SIDE 8
__constant__ float TABLE[4] = {1, 2, 3, 4};
__device__ unsigned counter;
"""
SIGNATURE = """
extern "C" __global__ void test(const float* in, float* out, int n) {
  __shared__ float s[64], grid[SIDE][SIDE];
  extern __shared__ float dynamic[];
  const int t = threadIdx.x, i = blockIdx.x * 64 + t;
"""
IN = np.arange(1, 129, dtype=np.float32)
T = np.arange(128)


def program(body):
    helpers, _, body = body.rpartition("// kernel")
    return Program(f"{PRELUDE}{helpers}{SIGNATURE}{body}\n}}", "test")


def run(body, check=True):
    """Two blocks of 64 threads, with 128 floats in and out, and n = 5."""
    out = np.zeros(128, np.float32)
    Simulator(check).launch(program(body), (2,), (64,), (IN, out, np.int32(5)), shared=64)
    return out


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    """So that hangs are found quickly, and honest loops outlast it many times over."""
    monkeypatch.setattr(hangs, "PATIENCE_WORK", 2_000)


# name: (kind, what the message says, a kernel whose faulty line ends in //!)
FAULTS = {
    "past a global array": ("out-of-bounds",
        "Thread (63, 0) of block (1, 0) reads in[128], but in has only 128", """
        out[i] = in[i + 1];  //!"""),
    "before a global array": ("out-of-bounds", "writes out[-1]", """
        out[i - 1] = 1;  //!"""),
    "a wrapped unsigned index": ("out-of-bounds", "reads in[4294967295]", """
        out[i] = in[threadIdx.x - 1];  //!"""),
    "a null pointer": ("out-of-bounds", "far from any array", """
        ((float*)(size_t)(n - 5))[t] = 1;  //!"""),
    "one shared array into the next": ("out-of-bounds", "grid[8][0], but grid has only 8 × 8", """
        s[t] = 1;
        grid[t / 8 + 1][t % 8] = 2;  //!
        __syncthreads();
        out[i] = s[63 - t] + grid[n][n];"""),
    "dynamic shared memory": ("out-of-bounds", "64 bytes of dynamic shared memory", """
        dynamic[t] = 1;  //!"""),
    "one local array into the next": ("out-of-bounds", "element 4 of a local array", """
        float first[4], second[16];
        for (int k = 0; k < 16; ++k) second[(k + n) % 16] = in[k];
        for (int k = 0; k < n; ++k) first[k] = in[k];  //!
        out[i] = first[t % 4] + second[t % 16];"""),
    "a constant table": ("out-of-bounds", "TABLE[4]", """
        out[i] = TABLE[t % n];  //!"""),
    "in an inlined function": ("out-of-bounds", "in[128]", """
        __device__ float fetch(const float* p, int at) {
          return __ldg(p + at);  //!
        }
        // kernel
        out[i] = fetch(in, i + n);"""),
    "the source of a cp.async": ("out-of-bounds", "in[128]", """
        COPY(&s[t], &in[i + 1]);  //!"""),
    "a vector that overhangs": ("out-of-bounds", "16 bytes from three[0]", """
        __shared__ __align__(16) float three[3];
        if (t == 0) ((float4*)three)[n - 5] = *(float4*)in;  //!
        __syncthreads();
        out[i] = three[t % 3];"""),
    "a global vector": ("misaligned", "4 bytes past a multiple of 16", """
        const float4 v = *(const float4*)(in + n);  //!
        out[i] = v.x + v.y + v.z + v.w;"""),
    "a shared vector": ("misaligned", "s[5]", """
        if (t == 0) *(float2*)&s[n] = *(float2*)in;  //!
        __syncthreads();
        out[i] = s[n];"""),
    "read after write": ("race", "which thread (63, 0) writes on line", """
        s[t] = in[i];
        out[i] = s[63 - t];  //!"""),
    "read after write in one warp": ("race", "no barrier", """
        s[t] = in[i];
        out[i] = s[t ^ 1];  //!"""),
    "write after read": ("race", "at the end of the loop", """
        for (int k = 0; k < n; ++k) {
          s[t] = in[t + k];  //!
          __syncthreads();
          out[i] += s[63 - t];
        }"""),
    "a read that the simulator runs first": ("race", "s[", """
        const float early = s[63 - t];
        out[i] = early;
        s[t] = in[i];  //!"""),
    "one reader among many": ("race", "overwrites s[0]", """
        if (t == 0) s[0] = in[0];
        __syncthreads();
        if (t == 40) out[i] = s[n - 5];
        if (t == 63) out[i] = s[n / 6];
        if (t == 63) s[n / 7] = 7;  //!"""),
    "different values to one place": ("race", "another value", """
        out[blockIdx.x] = t;  //!"""),
    "equal increments of one place": ("race", "atomic", """
        out[blockIdx.x] += 1;  //!"""),
    "between blocks": ("race", "nothing orders two blocks", """
        out[t] = in[i];  //!"""),
    "the same thread of another block": ("race", "nothing orders two blocks", """
        out[i] = in[i];
        if (blockIdx.x) out[i] = ((volatile float*)out)[t];  //!"""),
    "a barrier does not order blocks": ("race", "nothing orders two blocks", """
        out[i] = in[i];
        __syncthreads();
        if (i == 0) out[0] = out[100];  //!"""),
    "__syncwarp does not order warps": ("race", "s[", """
        s[t] = in[i];
        __syncwarp();
        out[i] = s[t ^ 32];  //!"""),
    "__syncwarp orders only its mask": ("race", "__syncwarp()", """
        s[t] = in[i];
        __syncwarp(0xffffu << (t & 16));
        out[i] = s[t ^ 16];  //!"""),
    "a fence is not a barrier": ("race", "s[", """
        s[t] = in[i];
        __threadfence_block();
        out[i] = s[63 - t];  //!"""),
    "a plain read of an atomic sum": ("race", "updates", """
        if (t == 0) s[0] = 0;
        __syncthreads();
        atomicAdd(s, 1);
        if (t == 63) out[i] = s[0];  //!"""),
    "an atomic on what is being cleared": ("race", "s[0]", """
        if (t == 0) s[0] = 0;
        atomicAdd(s, 1);  //!
        __syncthreads();
        out[i] = s[0];"""),
    "another thread's equal store": ("race", "s[", """
        s[t / 2] = in[t / 2];
        out[i] = s[(t / 2 + 16) % 32];  //!"""),
    "a missing wait": ("race", "cp.async that has not been waited for", """
        COPY(&s[t], &in[i]); COMMIT();
        __syncthreads();
        out[i] = s[t];  //!"""),
    "a wait that leaves too much": ("race", "cp.async", """
        COPY(&s[t], &in[i]); COMMIT();
        COPY(&grid[t / 8][t % 8], &in[i]); COMMIT(); WAIT(1);
        out[i] = s[t];
        out[i] += grid[t / 8][t % 8];  //!"""),
    "a wait without a commit": ("race", "cp.async", """
        COPY(&s[t], &in[i]); WAIT(0);
        out[i] = s[t];  //!"""),
    "a wait after the barrier": ("race", "no barrier", """
        COPY(&s[t], &in[i]); COMMIT();
        __syncthreads();
        WAIT(0);
        out[i] = s[63 - t];  //!"""),
    "a barrier in each branch": ("barrier", "while thread (", """
        if (t < n) {
          s[t] = in[t];
          __syncthreads();  //!
          out[i] = s[0];
        } else {
          out[i] = in[t];
          __syncthreads();  //!
          atomicAdd(&out[i], s[1]);
        }"""),
    "a skipped barrier, before the race that follows": ("barrier", "same barrier", """
        s[t] = in[i];
        if (t < 40) __syncthreads();  //!
        out[i] = s[63 - t];
        __syncthreads();  //!"""),
    "a loop that some leave sooner": ("barrier", "same barrier", """
        for (int k = t; k < 20 * n; k += 64) {
          out[i] += in[k];
          __syncthreads();  //!
        }
        __syncthreads();  //!"""),
    "a shuffle that waits for a barrier": ("barrier", "the rest of its warp", """
        if (t < n) out[i] = __shfl_sync(~0u, in[i], 0);  //!
        __syncthreads();  //!"""),
    "unwritten shared memory": ("uninitialized", "reads s[5], which nothing has written", """
        if (t < n) s[t] = 1;
        __syncthreads();
        const float kept = s[t];  //!
        __syncthreads();
        grid[0][t] = 0 * kept;
        __syncthreads();
        out[i] = grid[0][63 - t];"""),
    "a sum without a start": ("uninitialized", "variable", """
        float sum;
        for (int k = 0; k < n; ++k)
          sum += in[k];  //!
        out[i] = sum;"""),
    "a local array": ("uninitialized", "local array", """
        float local[8];
        for (int k = 0; k < n; ++k) local[k] = in[k];
        out[i] = local[t % 8];  //!"""),
    "an unwritten index": ("uninitialized", "decides an address", """
        if (t < n) s[t] = 0;
        __syncthreads();
        const int index = __float_as_int(s[t]);  //!
        out[i] = in[index];"""),
    "an unwritten condition": ("uninitialized", "decides a branch", """
        if (t < n) s[t] = 0;
        __syncthreads();
        if (s[t] > 0) out[i] = 1;  //!"""),
    "an atomic sum without a start": ("uninitialized", "s[0]", """
        atomicAdd(s, 1);  //!
        __syncthreads();
        out[i] = s[0];"""),
    "a shuffle from a lane that has left": ("uninitialized", "lane 20", """
        if (t % 32 >= 20) return;
        out[i] = __shfl_down_sync(0xfffff, in[i], 1);  //!"""),
    "a counter that stands still": ("hang", "no end in sight", """
        for (int k = 0; k < n; k += n / 6) atomicAdd(&out[i], 1);  //!"""),
    "a counter that steps over its end": ("hang", "no end in sight", """
        for (int k = 0; k != n; k += n - 1) if ((unsigned)k < 9) atomicAdd(&out[i], 1);  //!"""),
    "a constant stride that steps over its end": ("hang", "no end in sight", """
        float sum = 0;
        for (int k = 0; k != n; k += 16) if (k < n) sum += in[k];  //!
        out[i] = sum;"""),
    "a bound that has wrapped": ("hang", "no end in sight", """
        for (unsigned k = 0; k < n - 6u; ++k) out[i] += in[k % 4];  //!"""),
    "a flag that nobody sets": ("hang", "no end in sight", """
        while (atomicAdd(&counter, 0) == 0) {}  //!"""),
    "a failed assertion": ("wrong-result",
        "Thread (5, 0) of block (0, 0) fails the assertion `t < n`", """
        assert(t < n);  //!"""),
    "a trap": ("wrong-result", "trap", """
        if (t == n) __trap();  //!"""),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    kind, words, body = FAULTS[name]
    with pytest.raises(KernelFault) as raised:
        run(body)
    fault = raised.value.fault
    assert (fault.kind, fault.code[-3:]) == (kind, "//!"), fault
    assert program(body).text.split("\n")[fault.line - 1] == fault.code
    assert words in fault.message


# name: (the right output, a kernel)
HARMLESS = {
    "equal values to one place": (T == 0, "out[0] = in[n - 5];"),
    "equal values at different times": (T == 0, """
        if (t % 2) out[n - 5] = in[0];
        if (t % 3) out[n / 6] = in[n / 7];"""),
    "reading what one stored with others": (IN[T % 8], """
        s[t % 8] = in[t % 8];
        out[i] = ((volatile float*)s)[t % 8];"""),
    "each warp fills the same table": (IN[31 - T % 32], """
        s[t % 32] = in[t % 32];
        __syncwarp();
        out[i] = s[31 - t % 32];"""),
    "returning before a barrier": (IN[4 - T % 64] * (T % 64 < 5), """
        if (t >= n) return;
        s[t] = in[t];
        __syncthreads();
        out[i] = s[n - 1 - t];"""),
    "blocks at different barriers": (np.where(T < 64, IN[63 - T], -1), """
        if (blockIdx.x == 0) {
          s[t] = in[t];
          __syncthreads();
          out[i] = s[63 - t];
        } else {
          grid[0][t] = -1;
          __syncthreads();
          atomicAdd(&out[i], grid[0][t ^ 33]);
        }"""),
    "__syncwarp in both branches": (IN[T ^ 1], """
        if (t & 1) {
          s[t] = in[i];
          __syncwarp();
          atomicAdd(&out[i], s[t - 1]);
        } else {
          s[t] = __ldg(&in[i]);
          __syncwarp();
          out[i] = s[t + 1];
        }"""),
    "order passed from mask to mask": (IN[T ^ 3], """
        s[t] = in[i];
        __syncwarp(3u << (t & 30));
        __syncwarp(5u << (t & 29));
        out[i] = s[t ^ 3];"""),
    "a barrier for two named warps": (IN[T ^ 32] * (T % 64 >= 32), r"""
        if (t < 32) {
          s[t] = in[i];
          asm volatile("bar.arrive 1, 64;" ::: "memory");
        } else {
          asm volatile("bar.sync 1, 64;" ::: "memory");
          out[i] = s[t - 32];
        }"""),
    "reconverging after uneven loops": (np.full(128, 32), """
        for (int k = 0; k < t; ++k) { if (in[k] == n) continue; s[t] = k; if (in[k] > 40) break; }
        out[i] = __popc(__activemask());"""),
    "garbage that is not selected": (T % 64 < 5, """
        if (t < n) s[t] = 1;
        __syncthreads();
        const float value = ((volatile float*)s)[t];
        out[i] = t < n ? value : 0;"""),
    "garbage that is not stored": (3 * (T % 64 < 5), """
        if (t < n) s[t] = 1;
        __syncthreads();
        grid[0][t] = 3 * s[t];
        __syncthreads();
        if (t < n) out[i] = grid[0][n - 1 - t];"""),
    "garbage behind a false condition": (T % 64 < 5, """
        if (t < n) s[t] = 1;
        __syncthreads();
        if ((t < n) & (((volatile float*)s)[t] > 0)) out[i] = 1;"""),
    "garbage in the rest of a vector": (np.ones(128), """
        if (t < n) s[t] = 1;
        __syncthreads();
        const float4 v = ((float4*)s)[n / 4];
        out[i] = n == 5 ? v.x : v.y + v.z + v.w;"""),
    "garbage in the rest of a word": (np.full(128, 7), """
        if (t < n) ((short*)s)[t] = 7;
        __syncthreads();
        out[i] = ((volatile int*)s)[n / 2] & 0xffff;"""),
    "a variable set only where it is used": (IN * (T % 64 < 5), """
        float value;
        if (t < n) value = in[i];
        __syncthreads();
        if (t - n < 0) out[i] = value;"""),
    "neighbouring bytes": (T % 64 ^ 1, """
        ((char*)s)[t] = t;
        __syncwarp();
        out[i] = ((char*)s)[t ^ 1];"""),
    "a barrier orders global memory too": (IN[T ^ 63], """
        out[i] = in[i];
        __syncthreads();
        const float other = out[i ^ 63];
        __syncthreads();
        out[i] = other;"""),
    "atomics from all blocks": ((T == 0) * IN.sum(), "atomicAdd(out, in[i]);"),
    "the last block finishes the sum": (np.select([T == 0, T == 64, T == 1], [1, 65, 66]), """
        if (t == 0) {
          out[i] = in[i];
          __threadfence();
          if (atomicInc(&counter, 9) == 1) out[1] = out[0] + out[64];
        }"""),
    "a lock": ((T == 0) * 16, """
        if (t < 8) {
          while (atomicCAS(&counter, 0, 1)) {}
          __threadfence();
          out[0] += 1;
          __threadfence();
          atomicExch(&counter, 0);
        }"""),
    "an unused read of a copy in flight": (IN, """
        COPY(&s[t], &in[i]); COMMIT();
        const float early = ((volatile float*)s)[t ^ 1];
        WAIT(0);
        out[i] = n > 9 ? early : s[t];"""),
    "a long loop": (np.full(128, 3000), """
        float sum = 0;
        #pragma unroll 1
        for (int k = 0; k < 600 * n; ++k) sum += in[0];
        out[i] = sum;"""),
    "a long loop inside another": (np.full(128, 3000), """
        float sum = 0;
        for (int j = 0; j < n; ++j)
          #pragma unroll 1
          for (int k = 120 * n; k; --k) sum += in[0];
        out[i] = sum;"""),
    "a walk that only the data ends": (np.full(128, 127), """
        int k = 0;
        while (__float2int_rn(((volatile float*)in)[k]) / 128 == 0) ++k;
        out[i] = k;"""),
}  # fmt: skip


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless(name):
    wanted, body = HARMLESS[name]
    np.testing.assert_array_equal(run(body), wanted)


@pytest.mark.parametrize(
    "name", [name for name, (kind, *_) in FAULTS.items() if kind not in ("hang", "wrong-result")]
)
def test_without_checks_a_faulty_kernel_runs_to_its_end(name):
    assert run(FAULTS[name][2] + "\n out[i] = 9;", check=False)[0] == 9


def test_a_loop_that_is_meant_to_be_very_long_is_refused_not_condemned():
    with pytest.raises(TooLarge, match="too many trips"):
        run("float x = in[i]; for (int k = 0; k < 1000000000; ++k) x = x * x + 1; out[i] = x;")


def test_stray_stores_never_land_in_the_memory_beside_an_array():
    memory = np.zeros(384, np.float32)
    args = (IN, memory[128:256], np.int32(5))
    Simulator(check=False).launch(program("out[3 * i - 128] = 1;"), (2,), (64,), args)
    assert memory[128:256].any() and not memory[:128].any() and not memory[256:].any()


def test_a_race_between_blocks_of_different_batches():
    code = program("if (t == 0 && blockIdx.x % 999 == 0) out[0] = in[n] + blockIdx.x;")
    with pytest.raises(KernelFault, match=r"(?s)block \(999, 0\).*block \(0, 0\)"):
        Simulator().launch(code, (1000,), (64,), (IN, np.zeros(1, "f"), np.int32(5)))


FRAGMENTS = """
#include <mma.h>
using namespace nvcuda::wmma;
extern "C" __global__ void test(float* out, int filled, int kept, int pitch, int lanes) {
  __shared__ __align__(32) half tile[16 * 32];
  __shared__ __align__(32) float result[16 * 16];
  for (int i = threadIdx.x; i < filled * pitch; i += 32) tile[i] = 1;
  __syncwarp();
  if (threadIdx.x >= lanes) return;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tile, pitch);
  load_matrix_sync(b, tile, pitch);
  mma_sync(c, a, b, c);
  store_matrix_sync(result, c, 16, mem_row_major);
  __syncwarp();
  if (threadIdx.x < kept) out[threadIdx.x] = result[17 * threadIdx.x];
}
"""


def run_fragments(filled=16, kept=16, pitch=16, lanes=32):
    out = np.zeros(16, np.float32)
    Simulator().launch(Program(FRAGMENTS, "test"), (1,), (32,), (out, filled, kept, pitch, lanes))
    return out


def test_garbage_rows_of_a_fragment_spoil_only_their_own_results():
    assert run_fragments(filled=5, kept=5).tolist() == [16] * 5 + [0] * 11


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("uninitialized", {"filled": 5, "kept": 6}),
        ("misaligned", {"pitch": 20}),
        ("out-of-bounds", {"filled": 1, "pitch": 40}),
        ("barrier", {"lanes": 16}),
    ],
)
def test_fragment_faults_point_at_the_readers_line(kind, change):
    with pytest.raises(KernelFault) as raised:
        run_fragments(**change)
    assert raised.value.fault.kind == kind
    assert "load_matrix_sync(a" in raised.value.fault.code
