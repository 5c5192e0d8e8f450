// The guard of flash_fp32.cu: what its first launch finds in a head, and whether that is too much.
//
// A misfit is a value that becomes subnormal when its row is scaled. It is off by up to 2^-50 of
// the row's amax. In V, that is far below the rounding of the row's larger values. In Q or K it
// moves a score, but by less than one FP32 rounding unless some row of those is LARGE.

#pragma once

constexpr float LARGE = 1024.0f;

struct Guard {
  // A row so large or small that two scales could overflow a float counts as many misfits.
  unsigned long long misfits, large_rows;

  // Ordinary data has a stray misfit now and then. Many would spoil V's small columns.
  __device__ bool rejects(size_t values) const { return misfits > (large_rows ? 0 : values >> 16); }
};
