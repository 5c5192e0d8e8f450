// Fill an array of pointers, one to each slice of an array, for a kernel that takes a `float**`.

extern "C" __global__ void point_at_slices(char* array, long long slice_bytes, long long slices,
                                           char** pointers) {
  for (long long i = threadIdx.x; i < slices; i += blockDim.x)
    pointers[i] = array + i * slice_bytes;
}
