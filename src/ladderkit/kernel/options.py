"""Check the options of a `Kernel`, and give each in its one form."""

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..compiler.signature import ParameterType
from ..device import MAX_BLOCK_THREADS
from ..dims import Dims, check_dims
from ..elements import FORMATS, UNITS
from ..errors import InputError, LaunchError
from ..problems import BaseTask, Product, Task
from ..tensor_map import TensorMap

Pair = int | tuple[int, ...] | list[int]
Params = Mapping[str, Any]  # The values of #define lines and template parameters

MAX_TILE_SIDE, MAX_TILE_AREA = 4096, 512 * 512


def as_dict(name: str, value: Any, example: str) -> dict[str, Any]:
    try:
        if not isinstance(value, str):
            return dict(value or {})
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a dict, such as {example}, not {value!r}.")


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


def as_pair(name: str, value: Any, widen: Callable[[int], tuple[int, int]]) -> tuple[int, int]:
    try:
        sizes = [operator.index(size) for size in (value if np.ndim(value) else [value])]
    except (TypeError, ValueError):
        sizes = []
    if len(sizes) not in (1, 2) or min(sizes) < 1:
        raise InputError(f"{name} must be one or two positive whole numbers, not {value!r}.")
    return widen(sizes[0]) if len(sizes) == 1 else (sizes[0], sizes[1])


def launch_shape(
    parts: tuple[object, ...], params: Params
) -> tuple[tuple[int, int], tuple[int, int], int]:
    """The block, the tile and the dynamic shared bytes at these parameters."""
    block, tile, shared = (evaluate(part, params) for part in parts)
    block = as_pair("block", block, lambda x: (x, 1))
    tile = as_pair("tile", tile, lambda rows: (rows, rows))
    if max(tile) > MAX_TILE_SIDE or math.prod(tile) > MAX_TILE_AREA:
        raise InputError(
            f"A tile of {tile[0]:,} × {tile[1]:,} is too large: the limit is "
            f"{MAX_TILE_SIDE:,} a side and {MAX_TILE_AREA:,} elements."
        )
    if not isinstance(shared, int | np.integer) or shared < 0:
        raise InputError(f"shared must be a number of bytes, not {shared!r}.")
    if math.prod(block) > MAX_BLOCK_THREADS:
        raise LaunchError(
            f"A block of {block[0]} × {block[1]} is {math.prod(block):,} threads; the limit is "
            f"{MAX_BLOCK_THREADS}."
        )
    return block, tile, int(shared)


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


def maps_as_pointers(
    maps: Mapping[str, TensorMap], names: Sequence[str], types: Sequence[ParameterType]
) -> list[ParameterType]:
    """The parameters' types, with each tensor map as a pointer to what it describes."""
    found, result = dict(zip(names, types, strict=False)), list(types)
    for name, form in maps.items():
        if name not in found:
            raise InputError(f"The kernel has no parameter `{name}`. It has: {', '.join(names)}.")
        if found[name].is_pointer or found[name].dtype is not None:
            raise InputError(
                f"`{name}` cannot be a tensor map. Declare it `const __grid_constant__ TensorMap "
                f"{name}`."
            )
        result[names.index(name)] = ParameterType(FORMATS[form.dtype].dtype, True, True)
    return result
