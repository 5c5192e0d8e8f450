"""Shapes (M, K, N) that are awkward for a kernel's tile, or that suit it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..device import MAX_STATIC_SHARED
from ..dims import Dims, Shape, ceil_div
from .steps import USUAL_STEPS, measured_step

if TYPE_CHECKING:
    from ..kernel import Kernel

QUICKLY_SIMULATED = 160**3  # M·K·N
# With steps of 8, 16, 32 or 64, these leave a tail after each count of steps from 1 to 4.
_TAILS = (11, 19, 27, 35, 51, 67, 99, 131, 195, 259)
_DEEPEST_RING = 6  # Stages, where a kernel does not say
_MOST_STEPS = 8
_MOST_THREADS = 2**18  # For a long shape. A kernel with a warp for each element would take more.


def default_shapes(kernel: "Kernel", multiples: Dims) -> list[Shape]:
    """Small shapes that are awkward for this kernel's tile, rounded up to its multiples."""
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


def further_shapes(kernel: "Kernel", multiples: Dims) -> list[Shape]:
    """Shapes for rarer faults, for a reader's kernel that has passed the default ones."""
    if kernel.trusted:
        return []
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


def later_shapes(kernel: "Kernel", multiples: Dims) -> list[Shape]:
    """The further shapes, and then every count of steps along K."""
    further = further_shapes(kernel, multiples)
    if kernel.trusted or kernel.square:  # A square of such a side would be slow.
        return further
    step = _small_param(kernel, "BK") or measured_step(kernel, depth_guess(kernel))
    if step:  # The tails of longer steps would add nothing.
        short = [depth for depth in _TAILS if depth <= 5 * max(step, 8)]
        needless = {*_one_block(kernel, _TAILS, multiples)} - {
            *_one_block(kernel, short, multiples)
        }
        further = [dims for dims in further if dims not in needless]
    tried = default_shapes(kernel, multiples) + further
    depths = _untried_depths([step] if step else _possible_steps(kernel), [K for _, K, _ in tried])
    more = _one_block(kernel, depths, multiples)
    return further + [dims for dims in more if dims not in tried]


def _one_block(kernel: "Kernel", depths: Sequence[int], multiples: Dims) -> list[Shape]:
    rows, cols = kernel.tile
    return rounded_up([(min(rows, 20), K, min(cols, 20)) for K in depths], multiples)


def _possible_steps(kernel: "Kernel") -> list[int]:
    """Where the counts show no step: the usual ones that its code names."""
    numbers = set(
        re.findall(r"\b\d+", " ".join([kernel.source, *map(str, kernel.params.values())]))
    )
    return [step for step in USUAL_STEPS[:4] if str(step) in numbers]


def _untried_depths(steps: list[int], tried: list[int]) -> list[int]:
    """Whole steps, for each count that is missing if a tail counts as a step, or if it does not."""
    return [
        count * step
        for step in steps
        for count in range(1, _MOST_STEPS + 1)
        if count not in {K // step for K in tried} & {ceil_div(K, step) for K in tried}
    ]


def long_shapes(kernel: "Kernel", multiples: Dims) -> list[Shape]:
    """A tall C that no 16-bit index reaches across, and a wide one that no signed one does."""
    if kernel.trusted:
        return []
    rows, cols = kernel.tile
    depth = min(depth_guess(kernel), cols // 2 + 1)  # So that A's index may pass 15 bits too
    shapes = [(2**16 // cols + 2, min(depth, cols // 2 + 1), cols), (rows, 2, 2**15 // rows + 2)]
    if kernel.square:  # Only just past 15 bits, since the work grows with the side's cube
        step = math.lcm(*multiples)
        shapes = [(side, side, side) for side in range(182, 193) if side % step == 0][:1]
    return [
        dims
        for dims in rounded_up(shapes, multiples)
        if math.prod(kernel.grid(dims)) * kernel.threads <= _MOST_THREADS
        and kernel.shared_at(dims) <= max(kernel.shared_at(multiples), MAX_STATIC_SHARED)
    ]


def aligned_steps(kernel: "Kernel") -> Dims:
    """Steps of M, K and N that should leave none of the kernel's tiles partly filled."""
    depth = depth_guess(kernel)
    return kernel.tile[0], math.lcm(depth, 64) if depth % 8 == 0 else depth, kernel.tile[1]


def multiples_like(kernel: "Kernel", dims: Shape) -> Dims:
    m, k, n = (
        math.lcm(math.gcd(size, math.lcm(step, 4)), needed)
        for size, step, needed in zip(dims, aligned_steps(kernel), kernel.multiples, strict=True)
    )
    return m, k, n


def _telling(step: int) -> list[int]:
    """A few multiples of `step`: within one tile and past it, with several remainders."""
    return [5 * step, step, 6 * step] if step < 16 else [step]


def limit(
    kernel: "Kernel", failed: Shape | None, all_pass: Callable[[list[Shape]], bool]
) -> str | None:
    """The multiples that M, K and N must be, if there are such."""
    given = kernel.multiples

    def passes(*shapes: Dims) -> bool:
        return all_pass(rounded_up([*shapes], given))

    def passes_later(tried: list[Shape], multiples: Dims) -> bool:
        later = later_shapes(kernel, multiples) + long_shapes(kernel, multiples)
        return all_pass([dims for dims in later if dims not in tried])

    m, k, n = steps = aligned_steps(kernel)
    if kernel.square:
        candidates = [(math.lcm(m, n),) * 3]
    elif passes(steps):
        depths = (d for d in range(given[1], k + 1, given[1]) if k % d == 0)
        depth = next((d for d in depths if passes(*((m, K, n) for K in _telling(d)))), k)
        rows = 1 if passes((m + 1, k, n)) else m
        cols = next((d for d in (1, 4) if passes((m, k, n + d), (m, k, n + 2 * d))), n)
        candidates = [(rows, depth, cols), (rows, k, cols), steps]
    else:
        return None
    for found in dict.fromkeys(candidates):
        m, k, n = map(math.lcm, found, given)
        if failed and not (failed[0] % m or failed[1] % k or failed[2] % n):
            continue
        shapes = default_shapes(kernel, (m, k, n)) + further_shapes(kernel, (m, k, n))
        changes = zip("MKN", (m, k, n), given, strict=True)
        rule = ", ".join(f"{name} of {step}" for name, step, old in changes if step != old)
        if rule and all_pass(shapes) and passes_later(shapes, (m, k, n)):
            return (
                f"where {rule.replace(' of', ' is a multiple of', 1)} ({len(shapes)} such shapes "
                f"tried). If it is meant only for those, use --multiples {m},{k},{n} (in Python, "
                f"multiples={(m, k, n)})"
            )
    return None


def fitted(kernel: "Kernel", dims: Shape) -> Shape:
    """The nearest shape that the kernel's own code takes."""
    return rounded_up([(max(dims),) * 3 if kernel.square else dims], kernel.multiples)[0]


def rounded_up(shapes: list[Shape], multiples: Dims) -> list[Shape]:
    def up(size: int, step: int) -> int:
        return ceil_div(max(size, 1), step) * step

    m, k, n = multiples
    return smallest_first([(up(M, m), up(K, k), up(N, n)) for M, K, N in shapes])


def smallest_first(shapes: list[Shape]) -> list[Shape]:
    return sorted(set(shapes), key=lambda dims: (math.prod(dims), dims))


def depth_guess(kernel: "Kernel") -> int:
    """A guess at how far along K one tile reaches."""
    side, boxes = min(kernel.tile), [form.cols for form in kernel.tensor_maps.values()]
    return _small_param(kernel, "BK") or [*boxes, side if 5 <= side <= 32 else 16][0]


def _small_param(kernel: "Kernel", name: str) -> int | None:
    value = kernel.params.get(name)
    return value if isinstance(value, int) and 1 <= value <= 128 else None
