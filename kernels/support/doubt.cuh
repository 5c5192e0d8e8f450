// What the guard of the 3xFP16 kernels asks of an element of C: could the bits that subnormal
// inputs lost matter to it?
//
// After scaling, a subnormal is off by at most 2^-35, and is multiplied by less than 2^15. So n of
// them in an element's row and column move it by at most n * 2^-20. If the element is at least
// 8n, that is no more than two FP32 roundings. Any other element is in doubt.

#pragma once

#include "../scaling.cuh"
#include "guard_flags.cuh"

// The guard's findings. guards.py reads them as integers, in this order.
struct Findings {
  int flag;            // A GuardFlag. If it is set, the fallback computes all of C.
  int blocks_in_fp32;  // Of the fallback, where that is tf32_split
  int foreseen;        // The flag was set before the GEMM, which therefore did not run.
  int doubted_samples, doubted_elements;
};

// A row of A, or a column of B.
struct Line {
  unsigned amax;
  int subnormals;
};

__device__ bool is_subnormal(float x, float scale) {
  return x != 0.0f && fabsf(x * scale) < SMALLEST_NORMAL_HALF;
}

__device__ bool in_doubt(const float* element, Line row, Line col) {
  const float subnormals = float(row.subnormals) + float(col.subnormals);
  if (subnormals == 0.0f || row.amax == 0 || col.amax == 0) return false;
  return fabsf(*element) <= unscale(8.0f * subnormals, shift_for(row.amax), shift_for(col.amax));
}

template <typename Number>
__device__ Number warp_sum(Number x) {
  for (int offset = 16; offset > 0; offset /= 2) x += __shfl_xor_sync(0xffffffff, x, offset);
  return x;
}
