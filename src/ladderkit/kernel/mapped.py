"""Parameters that are tensor maps: each is bound as a pointer, and described at the launch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..compiler.signature import BFLOAT16, ParameterType
from ..dims import Dims
from ..errors import InputError
from ..runtime.backend import Backend
from ..tensor_map import PIECE, TensorMap
from .binding import Binding, Parameter
from .options import as_dict

Maps = Mapping[str, TensorMap]
_DTYPES: dict[str, Any] = {
    "fp16": np.dtype(np.float16),
    "bf16": BFLOAT16,
    "fp32": np.dtype(np.float32),
}
_AXES = {"A": (0, 1), "B": (1, 2), "C": (0, 2), "D": (0, 2)}  # Among M, K and N


def as_tensor_maps(value: Any) -> dict[str, TensorMap]:
    maps = as_dict("tensor_maps", value, '{"A": lk.TensorMap(64, 64)}')
    for name, form in maps.items():
        if not isinstance(form, TensorMap):
            raise InputError(f"tensor_maps[{name!r}] must be an lk.TensorMap, not {form!r}.")
    return maps


def as_pointers(
    maps: Maps, names: Sequence[str], types: Sequence[ParameterType]
) -> list[ParameterType]:
    """The parameters' types, with each map as a pointer to what it describes."""
    found = dict(zip(names, types, strict=False))
    for name in maps:
        if name not in found:
            raise InputError(f"The kernel has no parameter `{name}`. It has: {', '.join(names)}.")
        if found[name].is_pointer or found[name].dtype is not None:
            raise InputError(
                f"`{name}` cannot be a tensor map. Declare it `const __grid_constant__ TensorMap "
                f"{name}`."
            )
    pointers = {names.index(name): _DTYPES[form.dtype] for name, form in maps.items()}
    return [
        ParameterType(pointers[n], True, True) if n in pointers else each
        for n, each in enumerate(types)
    ]


def multiples_for(maps: Maps, types: Mapping[str, Parameter], layout: str, given: Dims) -> Dims:
    """TMA's rows are whole 16-byte pieces."""
    steps = list(given)
    for role, parameter in types.items():
        if form := maps.get(parameter.name):
            axis = _AXES[role][layout[min("ABCD".index(role), 2)] == "r"]
            steps[axis] = math.lcm(steps[axis], PIECE // form.item_size)
    return steps[0], steps[1], steps[2]


def described(
    maps: Maps, backend: Backend, binding: Binding, values: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The kernel's arguments, from a value for each role."""
    args = list(binding.given(values))
    for position, parameter in enumerate(binding.parameters):
        if form := maps.get(parameter.name):
            form.check(args[position])
            args[position] = backend.tensor_maps(form, args[position])
    return tuple(args)
