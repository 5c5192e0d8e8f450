// Programmatic dependent launch, from sm_90 on. A launch ordinarily starts when the one before it
// has ended, which leaves the GPU idle for a microsecond or two. The host can let it start early,
// provided that it waits here before it touches global memory.

#pragma once

// Wait until the launch before has ended, and let the next one start.
__device__ __forceinline__ void overlap_launches() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
