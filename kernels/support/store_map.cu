// Put a tensor map into global memory, for a kernel that takes a pointer to one. A launch carries
// the bytes, so that a CUDA graph keeps them.

struct alignas(64) Map {
  unsigned words[32];
};

extern "C" __global__ void store_map(const Map map, Map* to) { *to = map; }
