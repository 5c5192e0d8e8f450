"""What an array holds, where the kernel's pointer to it does not say, or says FP8."""

import re
from typing import TYPE_CHECKING

import numpy as np

from ..elements import FLOAT, FP8, precision_of
from ..errors import InputError
from . import rounding
from .binding import Parameter

if TYPE_CHECKING:
    from ..kernel import Kernel

_BYTE = np.dtype(np.uint8)
_SHORT_TYPES = re.compile(
    r"\b(?:__|__nv_|nv_)?(?:half2?|bfloat162?|fp8\w+)\b|\.(?:b?f16|e4m3|e5m2)"
)
_DECLARE = "Declare it as a pointer to its elements, such as half*, and cast it inside the kernel."


def _says_a_type(dtype: np.dtype) -> bool:
    """NumPy makes float64 and int64 unasked, and a task's outputs are computed in them."""
    return dtype not in (np.float64, np.int64)


def input_type(pointer: Parameter, given: np.dtype) -> np.dtype:
    """`given` is the type of the task's own array."""
    if pointer.dtype in FP8 and given == _BYTE:  # The bits themselves
        return given
    is_carried = pointer.is_wide and _says_a_type(given) and given != FLOAT
    if pointer.dtype is not None and not is_carried:
        return pointer.dtype
    if not _says_a_type(given):
        raise _unknown(pointer, given)
    return given


def output_type(
    pointer: Parameter, given: np.dtype, inputs: list[tuple[Parameter, np.dtype]]
) -> np.dtype:
    """`inputs` has each input's pointer, and the type that it was given."""
    recast = [each for each, dtype in inputs if each.dtype is not None and each.dtype != dtype]
    if pointer.dtype in FP8 and given == np.int64 and any(each.dtype in FP8 for each in recast):
        return _BYTE
    if pointer.is_wide and not _says_a_type(given) and any(each.is_wide for each in recast):
        raise _unknown(pointer, given)
    return input_type(pointer, given)


def _unknown(pointer: Parameter, given: np.dtype) -> InputError:
    return InputError(
        f"The type of `{pointer.name}` does not say what it holds, and nor does the task's array, "
        f"which is NumPy's default {given}. Give that array its type, as with "
        f".astype(np.float16). Or: {_DECLARE}"
    )


def check_floats(kernel: "Kernel", given: dict[str, np.dtype]) -> None:
    """Refuse a verdict on floats that should be halves: the code uses some, and makes none."""
    guessed = _guessed(kernel, given)
    if not guessed or any(dtype.itemsize < 4 for dtype in given.values()):
        return
    others = given.keys() - set(guessed)
    if any(given[name] != FLOAT for name in others):  # Integers may hold the halves.
        return
    for precision, kind in (("fp16", "f16"), ("bf16", "bf16")):
        is_used = rounding.uses(kernel, kind, f"{kind}x2")
        if is_used and not rounding.converts_to(kernel, precision):
            raise InputError(
                f"The kernel reads {precision.upper()} values, but {_listed(kernel, guessed)} "
                f"can only be given floats. {_DECLARE} Or give a task's array that type."
            )


def doubt(kernel: "Kernel", given: dict[str, np.dtype]) -> str | None:
    """For a kernel that has failed: the arrays whose type may be the cause."""
    guessed = _guessed(kernel, given)
    if not any(_SHORT_TYPES.search(program.code) for program in kernel.programs):
        guessed = [name for name in guessed if not kernel.types[name].is_wide]
    if not guessed:
        return None
    return (
        f"The kernel was given floats for {_listed(kernel, guessed)}. Does it mean another type? "
        f"{_DECLARE} Or give a task's array that type."
    )


def _guessed(kernel: "Kernel", given: dict[str, np.dtype]) -> list[str]:
    """The arrays of floats behind pointers that may carry any type."""
    return [
        name
        for name, pointer in kernel.types.items()
        if name in given and precision_of(given[name]) == "fp32"
        if pointer.is_wide or pointer.dtype is None
    ]


def _listed(kernel: "Kernel", names: list[str]) -> str:
    return ", ".join(f"`{kernel.types[name].name}`" for name in names)
