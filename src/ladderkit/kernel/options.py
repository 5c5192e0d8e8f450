"""Check the options of a `Kernel`, and give each in its one form."""

import inspect
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..device import MAX_BLOCK_THREADS
from ..dims import Dims, check_dims
from ..elements import UNITS
from ..errors import InputError, LaunchError
from ..problems import BaseTask, Product, Task
from ..tensor_map import TensorMap
from .grids import Formula

Pair = int | tuple[int, ...] | list[int]
Params = Mapping[str, Any]  # The values of #define lines and template parameters

MAX_TILE_SIDE, MAX_TILE_AREA = 4096, 512 * 512
MAX_BLOCK_DEPTH = 64


def as_dict(name: str, value: Any, example: str) -> dict[str, Any]:
    try:
        if not isinstance(value, str):
            return dict(value or {})
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a dict, such as {example}, not {value!r}.")


def as_overrides(bind: object) -> dict[str, Any]:
    """A role with arithmetic in it, such as "M*N", is a formula."""
    roles = as_dict("bind", bind, '{"p": "N"}')
    return {
        name: Formula(role) if isinstance(role, str) and re.search(r"\w\s*[-+*/(]", role) else role
        for name, role in roles.items()
    }


def input_type(asked: Any, taken: np.dtype | None) -> np.dtype:
    """The type of A and B, from what the reader asked for and what the kernel's pointers take."""
    if asked is None:
        return np.dtype(np.float32) if taken is None else taken
    try:
        dtype = np.dtype(asked)
    except TypeError:
        dtype = None
    if dtype is None or dtype not in (np.float32, np.float16, *([taken] if taken else [])):
        raise InputError(f"dtype must be float32 or float16, not {dtype or asked}.")
    if taken is not None and dtype != taken:
        raise InputError(f"dtype is {dtype}, but the kernel's A and B point to {taken}.")
    return taken or dtype


def as_multiples(value: Any) -> Dims:
    try:
        return check_dims(value if np.ndim(value) else [value] * 3, smallest=1)
    except ValueError:
        raise InputError(
            f"multiples must be one or three positive whole numbers, not {value!r}."
        ) from None


def evaluate(part: Any, params: Params) -> Any:
    """A launch-shape value, which may be a function of the parameters."""
    if not callable(part):
        return part
    wanted = inspect.signature(part).parameters
    try:
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            return part(**params)
        if len(wanted) == 1 and not wanted.keys() <= params.keys():
            return part(params)
        return part(**{name: params[name] for name in wanted})
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise InputError(f"The launch shape cannot be computed from {params}: {error!r}") from error


def takes_sizes(part: object, sizes: Sequence[str], params: Params) -> bool:
    """Whether it is a function of a task's sizes, and not only of the kernel's parameters."""
    if not callable(part) or isinstance(part, Formula):
        return callable(part)
    return any(name in sizes and name not in params for name in inspect.signature(part).parameters)


def _as_sizes(name: str, value: Any, most: int) -> list[int]:
    try:
        sizes = [operator.index(size) for size in (value if np.ndim(value) else [value])]
    except (TypeError, ValueError):
        sizes = []
    if not 1 <= len(sizes) <= most or min(sizes) < 1:
        count = "one or two" if most == 2 else "one to three"
        raise InputError(f"{name} must be {count} positive whole numbers, not {value!r}.")
    return sizes


def as_bytes(shared: object) -> int:
    if not isinstance(shared, int | np.integer) or shared < 0:
        raise InputError(f"shared must be a number of bytes, not {shared!r}.")
    return int(shared)


def launch_shape(
    parts: tuple[object, ...], params: Params
) -> tuple[tuple[int, ...], tuple[int, int], int]:
    """The block, the tile and the dynamic shared bytes at these parameters."""
    block, tile, shared = (evaluate(part, params) for part in parts)
    x, y, z = (*_as_sizes("block", block, 3), 1, 1)[:3]
    block = (x, y) if z == 1 else (x, y, z)
    rows, cols = (_as_sizes("tile", tile, 2) * 2)[:2]
    tile = rows, cols
    if max(tile) > MAX_TILE_SIDE or math.prod(tile) > MAX_TILE_AREA:
        raise InputError(
            f"A tile of {tile[0]:,} × {tile[1]:,} is too large: the limit is "
            f"{MAX_TILE_SIDE:,} a side and {MAX_TILE_AREA:,} elements."
        )
    if math.prod(block) > MAX_BLOCK_THREADS:
        raise LaunchError(
            f"A block of {' × '.join(map(str, block))} is {math.prod(block):,} threads; the limit "
            f"is {MAX_BLOCK_THREADS}."
        )
    if z > MAX_BLOCK_DEPTH:
        raise LaunchError(f"A block's z stops at {MAX_BLOCK_DEPTH}; got {block}.")
    return block, tile, as_bytes(shared)


def as_precision(value: str | None) -> str | None:
    if value is not None and value not in list(UNITS):
        raise InputError(f"precision must be one of {', '.join(UNITS)}, not {value!r}.")
    return value and str(value)


def as_task(task: object, layout: str) -> BaseTask:
    product = Product(layout)
    if task is not None and not isinstance(task, Task):
        raise InputError(f"task must be an lk.Task, not {type(task).__name__}.")
    if task and product.layout != "rrr":
        raise InputError("layout is for the plain product. A task's own functions set its layout.")
    return task or product


def as_tensor_maps(value: object) -> dict[str, TensorMap]:
    maps = as_dict("tensor_maps", value, '{"A": lk.TensorMap(64, 64)}')
    for name, form in maps.items():
        if not isinstance(form, TensorMap):
            raise InputError(f"tensor_maps[{name!r}] must be an lk.TensorMap, not {form!r}.")
    return maps
