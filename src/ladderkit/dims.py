"""The shape of a product, and the limits on it."""

import operator
from collections.abc import Mapping
from typing import Any

from .errors import InputError, TooLarge, spell_sizes

Dims = tuple[int, int, int]  # Always (M, K, N).
Shape = tuple[Any, ...]  # A task's sizes: Dims, or else Sizes

# Kernels index with `int`, and may form an index up to a tile past the end before they test it.
MAX_ELEMENTS = 2**31 - 2**16
MAX_CUBE_SIDE, MAX_MATRIX_SIDE = 512, 2048  # In the simulator


class Sizes(Shape):
    """The sizes of a task other than the product: a tuple that knows their names."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, named: Mapping[str, object]) -> "Sizes":
        sizes = cls(named.values())
        sizes.names = tuple(named)
        return sizes

    def __str__(self) -> str:
        return spell_sizes(self)


def by_name(sizes: Shape) -> dict[str, Any]:
    return dict(zip(getattr(sizes, "names", "MKN"), sizes, strict=True))


def check_dims(dims: Any, smallest: int = 0) -> Dims:
    """Give (M, K, N) as Python integers, or say why no kernel can take them."""
    if type(dims) is not tuple and isinstance(dims, Mapping) and dims.keys() == set("MKN"):
        dims = [dims[name] for name in "MKN"]
    try:
        M, K, N = map(operator.index, dims)
    except (TypeError, ValueError):
        raise InputError(
            f"The shape must be three whole numbers (M, K, N), not {dims!r}."
        ) from None
    if min(M, K, N) < smallest:
        raise InputError(f"M, K and N must be at least {smallest}; got M={M}, K={K}, N={N}.")
    for name, rows, cols in (("A", M, K), ("B", K, N), ("C", M, N)):
        if rows * cols > MAX_ELEMENTS:
            raise InputError(
                f"{name} is {rows:,} × {cols:,}, too large to index with 32-bit integers: the "
                f"limit is {MAX_ELEMENTS:,} elements."
            )
    return M, K, N


def check_product(dims: Shape) -> None:
    """Refuse a product too large to simulate. A launch would learn that only by running."""
    M, K, N = dims
    if M * K * N > MAX_CUBE_SIDE**3 or max(M * K, K * N, M * N) > MAX_MATRIX_SIDE**2:
        smaller = tuple(min(size, MAX_CUBE_SIDE // 2) for size in dims)
        raise TooLarge(
            f"M={M}, K={K}, N={N} is too large for the simulator: M·K·N may be at most "
            f"{MAX_CUBE_SIDE}³, and a matrix {MAX_MATRIX_SIDE}² elements. {smaller} would do."
        )


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)
