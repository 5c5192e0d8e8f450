"""The shapes that a kernel is tried on."""

import math
from collections.abc import Mapping
from typing import Any

from ..dims import Dims, Sizes, ceil_div
from ..errors import InputError
from ..kernel import Kernel, Product

QUICKLY_SIMULATED = 160**3  # M·K·N
# With steps of 8, 16, 32 or 64, these leave a tail after each count of steps from 1 to 4.
_TAILS = (11, 19, 27, 35, 51, 67, 99, 131, 195, 259)
_DEEPEST_RING = 6  # Stages, where a kernel does not say


def requested_shapes(kernel: Kernel, dims: Any) -> list[Dims]:
    """One shape or several, smallest first."""
    try:
        items = [dims] if isinstance(dims, Mapping | Sizes) else list(dims)
    except TypeError:
        raise InputError(f"dims must be (M, K, N) or a list of such, not {dims!r}.") from None
    several = items and all(
        hasattr(item, "__len__") and not isinstance(item, str) for item in items
    )
    return smallest_first([kernel.task.sizes(each) for each in (items if several else [items])])


def default_shapes(kernel: Kernel, multiples: Dims | None = None) -> list[Dims]:
    """Small shapes that are awkward for this kernel's tile, rounded up to its multiples."""
    multiples = multiples or kernel.multiples
    if not isinstance(kernel.task, Product):
        cases = kernel.task.cases
        return rounded_up(cases, multiples) if kernel.task.multiplies else smallest_first(cases)
    rows, cols = kernel.tile
    if kernel.square:
        side, step = max(rows, cols), math.lcm(*multiples)
        side = min(side, 256)  # The work grows with its cube.
        sides = [1, 7, 67, side, side + 1, *([side - step, 2 * side + 3] if side <= 64 else [])]
        return rounded_up([(side, side, side) for side in sides], (step, step, step))

    m, k, n = multiples
    depth = depth_guess(kernel)
    # Long enough for a pipeline to reuse every buffer, or to overrun a fixed-length array. A
    # ring goes round twice, for its parities to repeat.
    stages = _small_param(kernel, "STAGES") or (_DEEPEST_RING if kernel.tensor_maps else 2)
    long = max(
        (stages * (2 if kernel.tensor_maps else 1) + 1) * depth + 3,
        263 if rows * cols <= 32 * 32 else 131,
    )
    shapes = [
        (1, 1, 1),
        (3, 7, 5),
        (rows - m, depth - k, cols - n),  # One under each edge of the tile,
        (rows, 64 if 64 % depth == 0 else 2 * depth, cols),  # on it,
        (rows + 1, depth + 1, cols + 1),  # and one over.
        (rows + 4, 12, cols + 4),  # 16-byte accesses are aligned, but the tiles are not full.
        (max(2 * rows + 3, 37), 5, max(cols + 2, 19)),  # Tall
        (max(rows + 2, 17), depth + 3, max(2 * cols + 5, 43)),  # Wide
        (19, long, 17),
    ]
    return rounded_up(shapes, multiples)


def further_shapes(kernel: Kernel, multiples: Dims | None = None) -> list[Dims]:
    """Shapes for rarer faults, for a reader's kernel that has passed the default ones."""
    if kernel.trusted or not isinstance(kernel.task, Product):
        return []
    multiples = multiples or kernel.multiples
    (rows, cols), depth = kernel.tile, depth_guess(kernel)
    if kernel.square:
        multiples = (math.lcm(*multiples),) * 3
        shapes = [(side, side, side) for side in (cols + 2, cols + 4, 3 * cols, 35, 51, 99)]
    else:
        shapes = [
            (rows, 2 * depth, cols + 2),  # A's rows suit a float4, and B's only a float2,
            (rows + 2, depth + 2, 2 * cols),  # and the reverse.
            (9 * rows + 1, 2, 2 * cols + 1),  # Blocks taken in groups leave a last, short group.
            (3, 1031 if rows * cols <= 32 * 32 else 263, 67),  # Past a fixed length or 16 bits
            *((min(rows, 20), K, min(cols, 20)) for K in _TAILS),
        ]
    known = default_shapes(kernel, multiples)
    fresh = (dims for dims in rounded_up(shapes, multiples) if dims not in known)
    return [dims for dims in fresh if math.prod(dims) <= QUICKLY_SIMULATED]


def aligned_steps(kernel: Kernel) -> Dims:
    """Steps of M, K and N that should leave none of the kernel's tiles partly filled."""
    depth = depth_guess(kernel)
    return kernel.tile[0], math.lcm(depth, 64) if depth % 8 == 0 else depth, kernel.tile[1]


def rounded_up(shapes: list[Dims], multiples: Dims) -> list[Dims]:
    def up(size: int, step: int) -> int:
        return ceil_div(max(size, 1), step) * step

    m, k, n = multiples
    return smallest_first([(up(M, m), up(K, k), up(N, n)) for M, K, N in shapes])


def smallest_first(shapes: list[Dims]) -> list[Dims]:
    return sorted(set(shapes), key=lambda dims: (math.prod(dims), dims))


def depth_guess(kernel: Kernel) -> int:
    """A guess at how far along K one tile reaches."""
    side, boxes = min(kernel.tile), [each.cols for each in kernel.tensor_maps.values()]
    return _small_param(kernel, "BK") or [*boxes, side if 5 <= side <= 32 else 16][0]


def _small_param(kernel: Kernel, name: str) -> int | None:
    value = kernel.params.get(name)
    return value if isinstance(value, int) and 1 <= value <= 128 else None
