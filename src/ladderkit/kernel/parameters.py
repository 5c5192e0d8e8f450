"""A kernel's parameters: names from the scanner, types from the compiler, and structs by field."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..compiler import Program
from ..compiler.program import Compiled
from ..compiler.structs import struct_layout
from ..errors import InputError
from ..problems.binding import Parameter, Place
from ..tensor_map import MAX_RANK, TensorMap


def read_parameters(
    program: Program,
    names: Sequence[str],
    compiled: Compiled,
    maps: Mapping[str, TensorMap],
) -> list[Parameter]:
    """A tensor map counts as a pointer to what it describes."""
    types = compiled.parameter_types
    if maps:
        ranks = tuple(rank for rank in range(1, MAX_RANK + 1) if compiled.uses(f"{rank}d"))
        maps = {name: replace(form, ranks=ranks) for name, form in maps.items()}
    if len(names) != len(types) or not all(names):
        raise InputError(
            "Each parameter of the kernel needs a type and a name, written in its list."
        )
    found: list[Parameter] = []
    for position, (name, kind) in enumerate(zip(names, types, strict=True)):
        whole = Parameter(name, *kind)
        is_struct = whole.is_opaque and name not in maps
        found += (is_struct and _fields(program, position, name)) or [whole]
    # `job.A` is `A`, unless another has that name, as in (Matrix A, Matrix B, Matrix C).
    takers = Counter(_last(parameter.name) for parameter in found)
    found = [
        replace(each, name=_last(each.name)) if takers[_last(each.name)] == 1 else each
        for each in found
    ]
    for name in maps.keys() - {parameter.name for parameter in found}:
        listed = ", ".join(parameter.name for parameter in found)
        raise InputError(f"The kernel has no parameter `{name}`. It has: {listed}.")
    return [_passed(parameter, maps.get(parameter.name)) for parameter in found]


def _last(name: str) -> str:
    return name.rpartition(".")[2]


def _fields(program: Program, position: int, name: str) -> list[Parameter]:
    size, fields = struct_layout(program, position)
    parameters = [
        Parameter(f"{name}.{field.name}", *field.type, Place(position, size, field.offset))
        for field in fields
    ]
    return [] if size == 128 and all(each.is_opaque for each in parameters) else parameters


def _passed(parameter: Parameter, form: TensorMap | None) -> Parameter:
    name = parameter.name
    if form is None and parameter.is_opaque:
        raise InputError(
            f"`{name}` has a type that cannot be passed; use int or float, a pointer, or a struct "
            f"of those. If it is a tensor map, give its box with --tensor-map {name}=64,64 (in "
            "Python, tensor_maps=)."
        )
    if form is None:
        return parameter
    if parameter.dtype is not None:
        raise InputError(
            f"`{name}` cannot be a tensor map. Declare it `const __grid_constant__ CUtensorMap "
            f"{name}`, or `const CUtensorMap* {name}`."
        )
    return replace(
        parameter,
        dtype=form.element,
        is_pointer=True,
        is_const=True,
        tensor_map=form,
        points_to_map=parameter.is_pointer,
    )
