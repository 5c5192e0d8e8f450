// Chapter 12's swizzled tile and Tensor Core instructions, for the kernels of chapters 16 and 17.

#pragma once

#include <cuda_fp16.h>

// Each row stores its 16-byte chunks in a different order, so that ldmatrix meets no bank conflict.
template <typename Element, int HEIGHT, int WIDTH>
struct alignas(128) Tile {
  static constexpr int CHUNK = 16 / sizeof(Element);
  static_assert(WIDTH % (8 * CHUNK) == 0, "a row must be a multiple of 128 bytes");
  Element values[HEIGHT][WIDTH];

  __device__ Element* at(unsigned row, unsigned col) {
    return &values[row][col ^ (row % 8 * CHUNK)];
  }
};

// Load four matrices of 8 chunks. Lanes 8i to 8i + 7 supply the addresses for to[i].
__device__ void ldmatrix(unsigned (&to)[4], const void* chunk) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(unsigned(__cvta_generic_to_shared(chunk)))
               : "memory");
}

__device__ void ldmatrix_trans(unsigned (&to)[4], const void* chunk) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(unsigned(__cvta_generic_to_shared(chunk)))
               : "memory");
}

// The A operand: 16 rows of a tile from `top`, and 32 bytes of each from `left`.
template <typename AnyTile>
__device__ void load_a(unsigned (&to)[4], AnyTile& tile, int top, int left) {
  const unsigned lane = threadIdx.x % 32;
  ldmatrix(to, tile.at(top + lane % 16, left + lane / 16 * AnyTile::CHUNK));
}

// Two B operands, to[0..1] and to[2..3], from a tile whose rows are 16 columns of B.
template <typename AnyTile>
__device__ void load_b_from_rows(unsigned (&to)[4], AnyTile& tile, int top, int left) {
  const unsigned lane = threadIdx.x % 32;
  ldmatrix(to, tile.at(top + lane / 16 * 8 + lane % 8, left + lane / 8 % 2 * AnyTile::CHUNK));
}

// The same from a row-major tile of B, in FP16.
template <typename AnyTile>
__device__ void load_b(unsigned (&to)[4], AnyTile& tile, int top, int left) {
  const unsigned lane = threadIdx.x % 32;
  ldmatrix_trans(to, tile.at(top + lane % 16, left + lane / 16 * 8));
}

// c (16 x 8) += a (16 x 16) * b (16 x 8), in FP16. Before sm_80, that takes two m16n8k8.
__device__ void mma(float (&c)[4], const unsigned* a, const unsigned* b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  for (int k = 0; k < 2; ++k)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
#endif
}

// Two FP16 values as one of mma's registers.
__device__ unsigned as_register(half2 pair) { return reinterpret_cast<unsigned&>(pair); }
