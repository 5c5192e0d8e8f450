// A grid that is several blocks deep cuts K into slices, and writes one C for each.
// support/sum_slices.cu adds those up.

#pragma once

// Where a slice begins, at a multiple of STEP. The slices differ in length by one step at most.
template <int STEP>
__device__ int slice_start(int K, int slice) {
  const unsigned steps = (K + STEP - 1) / STEP;
  return (steps / gridDim.z * slice + min(slice, steps % gridDim.z)) * STEP;
}
