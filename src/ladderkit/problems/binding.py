"""Match a kernel's parameters to A, B, C, M, K and N by name, and never by their order alone."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from ..elements import FLOAT, precision_of
from ..errors import InputError
from ..plan import Argument, Buffer, Maps, Number, Slices, Struct
from ..tensor_map import TensorMap
from .functions import call_by_name

MATRICES = ("A", "B", "C")
SIZES = ("M", "K", "N", "size")  # "size" is the one side of square matrices.

# Names are compared as sorted lower-case words: `numARows` and `rows_a` are both "a rows".
_FILLER = (
    "d dev device g gpu global p ptr mat matrix in input num n of dim size len map tma tensor "
    "data elements values"
)
_SYNONYMS = {
    **dict.fromkeys(["row", "height", "h", "nrows"], "rows"),
    **dict.fromkeys(["col", "columns", "column", "width", "w", "ncols"], "cols"),
    **dict.fromkeys(["stride", "pitch"], "ld"),
}
_POINTER_NAMES = {
    "A": ["a", "da", "ad", "lhs", "left"],
    "B": ["b", "db", "bd", "rhs", "right"],
    "C": ["c", "dc", "cd", "out", "output", "result", "res", "dst", "dest", "c out"],
    "D": ["d", "dd", "d d", "d out"],
}
_NUMBER_NAMES = {
    "M": ["m", "a rows", "c rows", "rows"],
    "K": ["k", "a cols", "b rows", "inner", "common"],
    "N": ["n", "b cols", "c cols", "cols"],
    "lda": ["lda", "a ld"],
    "ldb": ["ldb", "b ld"],
    "ldc": ["ldc", "c ld", "ldd"],
    "alpha": ["alpha"],
    "beta": ["beta"],
}
_INT = np.dtype(np.int32)
_SIDE = re.compile(r"^[nmw]$|width|size|dim|side|order|len", re.IGNORECASE)


class Place(NamedTuple):
    """Where a field lies."""

    position: int  # Of its struct, among the kernel's parameters
    struct_size: int
    offset: int


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel, or one field of a struct that it takes."""

    name: str
    dtype: np.dtype | None  # Of the number, or of what it points to. None if unknown.
    is_pointer: bool
    is_const: bool
    is_wide: bool = False  # A vector such as float4, which may carry another type
    is_indirect: bool = False  # It points to pointers.
    place: Place | None = None
    tensor_map: TensorMap | None = None  # It then counts as a pointer.
    points_to_map: bool = False

    @property
    def is_opaque(self) -> bool:
        """Whether it is neither a pointer nor a number."""
        return self.dtype is None and not self.is_pointer

    def joined(self, other: "Parameter") -> "Parameter":
        """As two launches take it, together."""
        dtypes = {each.dtype for each in (self, other) if each.dtype is not None}
        if self.is_pointer != other.is_pointer or (self.is_pointer and len(dtypes) > 1):
            raise InputError(f"The launches take `{self.name}` as different types.")
        return replace(
            other,
            dtype=self.dtype if other.dtype is None else other.dtype,
            is_const=self.is_const and other.is_const,
            is_wide=bool(dtypes) and all(x.is_wide or x.dtype is None for x in (self, other)),
            tensor_map=other.tensor_map or self.tensor_map,
        )

    def number(self, name: str) -> Number:
        dtype = np.dtype(np.int64 if self.is_pointer else self.dtype)
        signed = np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype
        return Number(name, signed, self.name, dtype.kind == "u")

    def argument(self, value: Buffer | str | float) -> Argument:
        """A name stands for the caller's array or number."""
        if isinstance(value, str) and self.is_pointer:
            value = Buffer(value)
        if isinstance(value, Buffer) and self.is_indirect:
            return Slices(value)
        if isinstance(value, Buffer):
            return Maps(self.tensor_map, (value,), self.points_to_map) if self.tensor_map else value
        number = self.number(str(value))
        return number if isinstance(value, str) else number.converted(value)

    @property
    def role(self) -> str | None:
        """What its name says that it is."""
        parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]|\d+", self.name)
        table = _POINTER_NAMES if self.is_pointer else _NUMBER_NAMES
        readings = [[self.name.lower().strip("_")], [part.lower() for part in parts]]
        readings += [[part for part in readings[1] if part not in _FILLER.split()]]
        readings += [[part for part in readings[1] if part == "n" or part not in _FILLER.split()]]
        for reading in readings:
            key = " ".join(sorted(_SYNONYMS.get(part, part) for part in reading))
            if role := next((role for role, names in table.items() if key in names), None):
                return role
        return None


Types = Mapping[str, Parameter]  # By role
# The reader's own role, number or function of the sizes, by a parameter's name
Overrides = Mapping[str, str | float | Callable[..., float]]


@dataclass(frozen=True)
class Binding:
    """What each parameter is given: a role such as "K", a number, or a function of the sizes."""

    parameters: tuple[Parameter, ...]
    roles: tuple[Any, ...]
    square: bool = False  # It takes one size for M, K and N.
    scratch: tuple[str, ...] = ()  # The roles that are working memory, and not the task's

    @classmethod
    def standard(cls, inputs: np.dtype) -> "Binding":
        """That of `(A, B, C, M, K, N)`, the course's own signature."""
        matrices = [Parameter(name, inputs, True, True) for name in "AB"]
        sizes = [Parameter(name, _INT, False, False) for name in "MKN"]
        return cls((*matrices, Parameter("C", FLOAT, True, False), *sizes), tuple("ABCMKN"))

    @property
    def by_role(self) -> dict[str, Parameter]:
        pairs = zip(self.roles, self.parameters, strict=True)
        return {
            role: each for role, each in pairs if isinstance(role, str) and role not in self.scratch
        }

    @property
    def input_dtype(self) -> np.dtype | None:
        """That of A; in a task without one, of the first array of floats."""
        types = self.by_role
        if "A" in types:
            return types["A"].dtype
        arrays = (parameter.dtype for parameter in types.values() if parameter.is_pointer)
        return next((dtype for dtype in arrays if dtype and precision_of(dtype) != "integer"), None)

    def arguments(self, known: Mapping[str, Any], params: Mapping[str, object]) -> list[Argument]:
        """A role that is not `known` stands for the caller's array or number of that name."""
        arguments: list[Argument] = []
        for parameter, role in zip(self.parameters, self.roles, strict=True):
            if callable(role):
                value = call_by_name(f"The value of `{parameter.name}`", role, {**params, **known})
                argument = parameter.argument(parameter.number(parameter.name).checked(value))
            else:
                argument = parameter.argument(known.get(role, role))
            if place := parameter.place:
                if len(arguments) == place.position:
                    arguments.append(Struct(place.struct_size, ()))
                size, fields = cast(Struct, arguments.pop())
                argument = Struct(size, (*fields, (parameter.name, place.offset, argument)))
            arguments.append(argument)
        return arguments


def _check_overrides(
    parameters: Sequence[Parameter], overrides: Overrides, scratch: Sequence[str]
) -> None:
    names = [parameter.name for parameter in parameters]
    for name in overrides.keys() - set(names):
        raise InputError(f"The kernel has no parameter `{name}`. It has: {', '.join(names)}.")
    for parameter in parameters:
        role = overrides.get(parameter.name, parameter.name)
        if parameter.is_pointer and not (isinstance(role, str) or role == 0):
            raise InputError(
                f"`{parameter.name}` is a pointer: bind it to an array, or to 0 for null."
            )
        if role in scratch and not parameter.is_pointer:
            raise InputError(f"`{parameter.name}` is a number, and the scratch `{role}` an array.")


def bind_by_name(
    parameters: Sequence[Parameter], overrides: Overrides, scratch: tuple[str, ...]
) -> Binding:
    """For a task: each parameter is given what has its name, unless `overrides` says otherwise."""
    _check_overrides(parameters, overrides, scratch)
    roles = tuple(overrides.get(parameter.name, parameter.name) for parameter in parameters)
    return Binding(tuple(parameters), roles, scratch=scratch)


def bind(
    parameters: Sequence[Parameter], overrides: Overrides, scratch: tuple[str, ...], is_whole: bool
) -> Binding:
    """For the product: find each parameter's role from its name.

    A launch that may be one of several is not `is_whole`, and need not take all there is.
    """
    _check_overrides(parameters, overrides, scratch)
    roles: dict[str, object] = {
        each.name: each.name if each.name in scratch else each.role for each in parameters
    }
    roles |= overrides
    own = [parameter for parameter in parameters if roles[parameter.name] not in scratch]
    pointers = [param for param in own if param.is_pointer and roles[param.name] != 0]
    if len(pointers) == 3:  # D has a meaning of its own only beside a C.
        roles |= {pointer.name: None for pointer in pointers if roles[pointer.name] == "D"}
    elif len(named := [pointer for pointer in pointers if roles[pointer.name] == "C"]) == 2:
        written = [pointer for pointer in named if not pointer.is_const]  # As in (C, out)
        roles |= {written[0].name: "D"} if len(written) == 1 else {}
    numbers = [parameter for parameter in parameters if not parameter.is_pointer]
    _complete_pointers(pointers, roles, overrides)
    sizes = [number.name for number in numbers if roles[number.name] in (*SIZES, None)]
    if is_whole and len(sizes) == 1 and sizes[0] not in overrides and _SIDE.search(sizes[0]):
        roles[sizes[0]] = "size"

    for parameter in own:
        _check_parameter(parameter, roles[parameter.name])
    given = list(roles.values())
    lacks_matrix = is_whole and not set(MATRICES) <= set(given)
    if lacks_matrix or any(given.count(matrix) > 1 for matrix in (*MATRICES, "D")):
        raise _unclear("which pointers are A, B and C", [pointer.name for pointer in pointers], "A")
    if unknown := [name for name, role in roles.items() if role is None]:
        raise _unclear(f"what `{'`, `'.join(unknown)}` should be", unknown, "K")
    binding = Binding(tuple(parameters), tuple(given), "size" in given, scratch)
    if is_whole:
        _check_sizes(sizes, given, overrides)
        check_matrices(binding.by_role)
    return binding


def _check_sizes(sizes: list[str], given: list[object], overrides: Overrides) -> None:
    """With a size missing, the others' names prove little: (m, n) might be any two of the three."""
    are_named = all(name in overrides or len(name) > 1 for name in sizes)
    explicit = are_named and {"K", "N"} <= set(given)
    if not ({"M", "K", "N"} <= set(given) or "size" in given or explicit):
        if not sizes:
            raise InputError("The kernel takes no sizes. Give it `int M, int K, int N`.")
        if not set(sizes) <= overrides.keys():
            raise _unclear(f"which sizes `{'`, `'.join(sizes)}` are", sizes, "K")


def check_matrices(types: Types) -> None:
    if missing := [matrix for matrix in MATRICES if matrix not in types]:
        raise InputError(f"No launch takes {missing[0]}. Add the one that does with .then(…).")
    a, b, c = (np.dtype(types[role].dtype) for role in MATRICES)
    if a != b:
        raise InputError("A and B must have the same type, such as both float, or both half.")
    if precision_of(c) == "integer" != precision_of(a):
        raise InputError("C holds integers, and A and B do not. Should it be float?")


def _complete_pointers(
    pointers: list[Parameter], roles: dict[str, object], overrides: Overrides
) -> None:
    """Name three pointers whose own names say nothing, where only one of them can be written."""
    outputs = [
        pointer for pointer in pointers if not pointer.is_const or roles[pointer.name] == "C"
    ]
    if [re.sub("^d_?|_?d$", "", pointer.name.lower()) for pointer in pointers] == ["m", "n", "p"]:
        outputs = pointers[2:]  # P = M · N, as in Kirk and Hwu's textbook
    elif named := [pointer for pointer in pointers if roles[pointer.name] == "C"]:
        outputs = named
    if len(pointers) != 3 or len(outputs) != 1:
        return
    roles[outputs[0].name] = overrides.get(outputs[0].name, "C")
    free = [role for role in "AB" if role not in roles.values()]
    for pointer in pointers:
        if roles[pointer.name] is None and free:
            roles[pointer.name] = free.pop(0)


def _check_parameter(parameter: Parameter, role: object) -> None:
    if parameter.is_pointer and role != 0:
        if parameter.is_indirect:
            raise InputError(f"`{parameter.name}` points to pointers. Give the kernel an lk.Task.")
        if role not in (*MATRICES, "D"):
            unclear = _unclear(f"which matrix `{parameter.name}` is", [parameter.name], "A")
            raise InputError(
                f"{unclear} If it is none of them, --bind {parameter.name}=0 passes a null "
                "pointer, scratch= gives it working memory, and an lk.Task can give it values."
            )
        if parameter.dtype is None:
            raise InputError(
                f"`{parameter.name}` points to an unknown type. A matrix must be of float, half, "
                "bfloat16, FP8, double or integers. Declare it so, and cast it inside the kernel."
            )
    elif not (
        role in (None, "size", *_NUMBER_NAMES) or isinstance(role, int | float) or callable(role)
    ):
        raise InputError(
            f"`{parameter.name}` can be bound to {', '.join(_NUMBER_NAMES)}, size or a number, "
            f"not {role!r}."
        )


def _unclear(what: str, names: list[str], example: str) -> InputError:
    if not names:
        return InputError("The kernel must take pointers to A, B and C.")
    return InputError(
        f"It is unclear {what}. For C[M,N] = A[M,K] · B[K,N], say so with --bind "
        f'{names[0]}={example} and the like (in Python, bind={{"{names[0]}": "{example}"}}).'
    )
