"""Garbage, races and counts, through the instructions that work on a warp's fragments."""

import numpy as np
import pytest

import ptxsim
from ladderkit.compiler import Program, compile_program

SOURCE = r"""#include <mma.h>
using namespace nvcuda::wmma;
#define KERNEL extern "C" __global__ void
#define STMATRIX(form, to, value) asm volatile( \
    "stmatrix.sync.aligned.m8n8" form ".shared.b16 [%0], {%1, %1, %1, %1};" \
    :: "r"((unsigned)__cvta_generic_to_shared(to)), "r"(value) : "memory")

// One lane's value is garbage.
__device__ int spoilt(int lane, int value) {
  __shared__ volatile int values[32];
  if (threadIdx.x != lane) values[threadIdx.x] = value;
  return values[threadIdx.x];
}
KERNEL bytes(int* out, int lane, int b) {
  int c[2] = {};
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(c[0]), "+r"(c[1]) : "r"(spoilt(5, 1)), "r"(threadIdx.x % 4 == 1 ? b : 1));
  if (threadIdx.x == lane) *out = c[0];
}
KERNEL fp8(int* out, int lane, int b) {
  int c[2] = {};
  short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "r"(spoilt(5, 0)));
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.e4m3.e4m3.f16 {%0, %1}, {%2, %3}, {%3},"
      "{%0, %1};" : "+r"(c[0]), "+r"(c[1]) : "r"((int)pair), "r"(b));
  if (threadIdx.x == lane) *out = c[0];
}
KERNEL moved(int* out, int lane, int) {
  int value = spoilt(5, 1);
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(value));
  if (threadIdx.x == lane) *out = value;
}
KERNEL stored(int* out, int element, int) {
  __shared__ __align__(16) short tile[256];
  STMATRIX(".x4.trans", &tile[8 * threadIdx.x], spoilt(5, 1));
  *out = tile[element];
}
KERNEL rows(int* out, int pitch, int reader) {
  __shared__ int4 tile[256];
  if (threadIdx.x < 32) STMATRIX(".x4", &tile[pitch * threadIdx.x], threadIdx.x);
  if (threadIdx.x == reader) *out = tile[0].y;
}
KERNEL fragments(int* out, int pitch, int) {
  __shared__ __align__(32) signed char tile[16 * 128];
  for (int i = threadIdx.x; i < 512; i += 32) ((int*)tile)[i] = 0x01010101;
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, signed char, row_major> a;
  fragment<matrix_b, 16, 16, 16, signed char, col_major> b;
  fragment<accumulator, 16, 16, 16, int> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tile, pitch);
  load_matrix_sync(b, (signed char*)out, 16);
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, 16, mem_row_major);
}
"""


def launch(kernel, first, second=0, threads=32):
    module = ptxsim.load(compile_program(Program(SOURCE, "bytes"), "compute_90a").ptx, SOURCE)
    return module.launch(kernel, 1, threads, [np.zeros(256, np.int32), first, second])


def spoilt(kernel, count, second=0):
    faults = [launch(kernel, place, second).fault for place in range(count)]
    assert {fault.kind for fault in faults if fault} <= {"uninitialized"}
    return [place for place, fault in enumerate(faults) if fault]


@pytest.mark.parametrize("kernel", ["bytes", "fp8"])
def test_garbage_spreads_along_its_row(kernel):
    assert spoilt(kernel, 12, 0x01010101) == [4, 5, 6, 7]


def test_garbage_times_zero_is_zero_only_for_integers():
    assert (spoilt("bytes", 12), spoilt("fp8", 12)) == ([], [4, 5, 6, 7])
    assert spoilt("bytes", 12, 0x0101) == []  # The tail of K begins within a register.


def test_garbage_is_transposed_with_its_matrix():
    """Lane 5 holds columns 2 and 3 of row 1."""
    assert spoilt("moved", 16) == [8, 12]
    assert spoilt("stored", 32) == [17, 25]


def test_stmatrix_is_ordered_only_within_its_warp():
    assert launch("rows", 1, 9, threads=64).fault is None
    assert launch("rows", 1, 40, threads=64).fault.kind == "race"


def test_stmatrix_stays_in_its_array():
    assert launch("rows", 9).fault.kind == "out-of-bounds"


@pytest.mark.parametrize(("pitch", "wavefronts"), [(1, 4), (2, 8), (8, 32)])
def test_stmatrix_takes_a_wavefront_for_each_piece(pitch, wavefronts):
    counts = launch("rows", pitch).counts
    assert (counts.shared_store_requests, counts.shared_store_minimum_wavefronts) == (1, 4)
    assert counts.shared_store_wavefronts == wavefronts


@pytest.mark.parametrize(("pitch", "wavefronts"), [(16, 2), (128, 16)])
def test_what_fragments_of_bytes_cost(pitch, wavefronts):
    counts = launch("fragments", pitch).counts
    assert (counts.shared_load_requests, counts.shared_load_wavefronts) == (1, wavefronts)
    assert (counts.global_load_requests, counts.global_load_sectors) == (2, 8)
    assert (counts.tensor_ops, counts.tensor_fmas) == (1, 16**3)
