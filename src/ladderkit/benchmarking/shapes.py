"""The shapes that the book times."""

from ..dims import Dims

ALL_SHAPES: tuple[Dims, ...] = (
    *((size, size, size) for size in (512, 1024, 2048, 4096)),
    (256, 384, 640),
    (511, 513, 1025),
)
_ONE_WAY: tuple[Dims, ...] = (
    *((size, size, size) for size in (512, 1000, 1024, 2048, 4096, 8192)),
    (4095, 4097, 4093),
    (256, 384, 640),
    (511, 513, 1025),
    (8192, 128, 8192),
    (16, 4096, 4096),
    (64, 16384, 64),
    *((1, 4096, 4096), (1, 768, 50_257), (1, 100_000, 256), (2, 1024, 1024)),  # Vectors
    *((4, 3072, 12_288), (8, 4096, 4096), (32, 1024, 8192), (48, 5120, 5120)),  # Thin
    *((128, 4096, 4096), (192, 2000, 6000), (1024, 16, 8192), (1024, 64, 8192)),  # Thin or shallow
    *((96, 65_536, 320), (256, 8192, 1024), (200_000, 4, 4)),  # Deep, or long
    *((3, 4097, 4095), (37, 1001, 9001), (100, 999, 10_001), (1023, 777, 3001)),  # Odd
    *((size, size, size) for size in (128, 256, 1536)),
)
# The shapes that `auto` is judged on: those, and each with M and N swapped.
SUITE: tuple[Dims, ...] = tuple(dict.fromkeys([*_ONE_WAY, *(dims[::-1] for dims in _ONE_WAY)]))
