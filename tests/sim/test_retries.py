"""The plain load that starts a compare-and-swap loop is no race, and any other still is."""

import ml_dtypes
import numpy as np
import pytest

import ptxsim
from ladderkit.compiler import Program, compile_program

SOURCE = """#include <cuda_bf16.h>
#define KERNEL extern "C" __global__ void
__device__ void atomic_max(float* place, float value) {
  int old = __float_as_int(*place), assumed;
  do {
    assumed = old;
    old = atomicCAS((int*)place, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
  } while (assumed != old);
}
KERNEL sum(__nv_bfloat16* y) { atomicAdd(y + threadIdx.x % 2, __float2bfloat16(1)); }
KERNEL largest(float* y) { atomic_max(y + threadIdx.x % 2, threadIdx.x); }
KERNEL cleared(float* y) {
  if (threadIdx.x == 40) *y = -1;
  atomic_max(y, threadIdx.x);
}
KERNEL read_too(float* y) { atomic_max(y, threadIdx.x + ((volatile float*)y)[blockIdx.y]); }
KERNEL never_retried(int* y) { const int old = *y; atomicCAS(y, old, old + 1); }
"""


def launch(kernel, y):
    ptx = compile_program(Program(SOURCE, "sum")).ptx
    return ptxsim.load(ptx, SOURCE).launch(kernel, 2, 48, [y]).fault


@pytest.mark.parametrize(
    ("kernel", "dtype", "wanted"),
    [("sum", ml_dtypes.bfloat16, [48, 48]), ("largest", np.float32, [46, 47])],
)
def test_an_atomic_made_from_a_loop_is_no_race(kernel, dtype, wanted):
    y = np.zeros(2, dtype)
    assert launch(kernel, y) is None
    assert y.tolist() == wanted


@pytest.mark.parametrize("kernel", ["cleared", "read_too", "never_retried"])
def test_other_plain_accesses_to_its_place_still_race(kernel):
    assert launch(kernel, np.zeros(2, np.float32)).kind == "race"
