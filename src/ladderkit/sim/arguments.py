"""Refuse what CuPy would hand to a kernel as garbage: it passes bytes, whatever their type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..compiler import Program, compile_simulated
from ..errors import InputError
from .names import parameter_names


def check_types(program: Program, args: Sequence[Any]) -> None:
    types, names = (
        compile_simulated(program).parameter_types,
        parameter_names(program.text, program.entry),
    )
    for position, (taken, value) in enumerate(zip(types, args, strict=False)):
        name = "".join(names[position : position + 1]) or f"argument {position + 1}"
        if isinstance(value, np.ndarray) and not value.dtype.isnative:
            raise InputError(
                f"{name} is a big-endian array. Pass {name}.astype(np.{value.dtype.type.__name__})."
            )
        if taken.dtype is None:
            continue
        if taken.is_pointer:
            if isinstance(value, np.ndarray) and not _can_point_to(taken.dtype, value.dtype):
                raise InputError(
                    f"{name} points to {taken.dtype}, but was given an array of {value.dtype}. "
                    f"Convert it with .astype(np.{taken.dtype}), or use .view to pass its bytes."
                )
        elif value is None or (taken.dtype.kind != "f" and isinstance(value, float | np.floating)):
            raise InputError(f"{name} is a number: pass an np.{taken.dtype}, not {value!r}.")


def _can_point_to(taken: np.dtype[Any], given: np.dtype[Any]) -> bool:
    """Kernels do move data as bytes, and keep the bits of floats in unsigned integers."""
    if given.kind not in "biufc" or taken.itemsize == 1:
        return True
    if given.kind in "fc":
        return taken.kind == "u" or taken == np.finfo(given).dtype
    return taken.itemsize == given.itemsize and (taken.kind != "f" or given.kind == "u")
