"""Match a kernel's parameters to A, B, C, M, K and N by name, and never by their order alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compiler.signature import ParameterType
from ..elements import FLOAT, precision_of
from ..errors import InputError
from ..plan import Argument, Buffer, Number

MATRICES = ("A", "B", "C")
SIZES = ("M", "K", "N", "size")  # "size" is the one side of square matrices.

# Names are compared as sorted lower-case words: `numARows` and `rows_a` are both "a rows".
_FILLER = "d dev device g gpu global p ptr mat matrix in input num n of dim size len map tma tensor"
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


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel."""

    name: str
    dtype: np.dtype | None  # Of the number, or of what it points to. None if unknown.
    is_pointer: bool
    is_const: bool

    def number(self, name: str) -> Number:
        """Signed, so that -1 is all ones as it is in C."""
        dtype = np.dtype(np.int64 if self.is_pointer else self.dtype)
        signed = np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype
        return Number(name, signed, self.name)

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
Overrides = Mapping[str, str | float]  # The reader's own role or number, by a parameter's name


@dataclass(frozen=True)
class Binding:
    """What each parameter is given: a role such as "K", or a fixed number."""

    parameters: tuple[Parameter, ...]
    roles: tuple[Any, ...]
    square: bool = False  # It takes one size for M, K and N.

    @classmethod
    def standard(cls, inputs: np.dtype) -> "Binding":
        """That of `(A, B, C, M, K, N)`, the course's own signature."""
        matrices = [ParameterType(inputs, True, True)] * 2 + [ParameterType(FLOAT, True, False)]
        return bind("ABCMKN", matrices + [ParameterType(_INT, False, False)] * 3, {})

    @property
    def by_role(self) -> dict[str, Parameter]:
        pairs = zip(self.roles, self.parameters, strict=True)
        return {role: parameter for role, parameter in pairs if isinstance(role, str)}

    @property
    def input_dtype(self) -> np.dtype | None:
        """That of A; in a task without one, of the first array of floats."""
        if "A" in self.roles:
            return self.parameters[self.roles.index("A")].dtype
        arrays = (parameter.dtype for parameter in self.parameters if parameter.is_pointer)
        return next((dtype for dtype in arrays if dtype and precision_of(dtype) != "integer"), None)

    def arguments(self, known: Mapping[str, Buffer | int]) -> list[Argument]:
        """A role that is not `known` stands for the caller's array or number of that name."""
        arguments: list[Argument] = []
        for parameter, role in zip(self.parameters, self.roles, strict=True):
            value, number = known.get(role, role), parameter.number(role)
            if isinstance(value, str):
                arguments.append(Buffer(role) if parameter.is_pointer else number)
            else:
                arguments.append(value if isinstance(value, Buffer) else number.converted(value))
        return arguments


def _parameters(
    names: Sequence[str], types: Sequence[ParameterType], overrides: Overrides
) -> tuple[Parameter, ...]:
    if len(names) != len(types) or not all(names):
        raise InputError(
            "Each parameter of the kernel needs a type and a name, written in its list."
        )
    parameters = tuple(Parameter(name, *taken) for name, taken in zip(names, types, strict=True))
    for name in overrides.keys() - set(names):
        raise InputError(f"The kernel has no parameter `{name}`. It has: {', '.join(names)}.")
    for parameter in parameters:
        role = overrides.get(parameter.name, "")
        if parameter.dtype is None and not parameter.is_pointer:
            raise InputError(
                f"`{parameter.name}` has a type that cannot be passed; use int or float. If it is "
                f"a tensor map, give its box with --tensor-map {parameter.name}=64,64 (in Python, "
                "tensor_maps=)."
            )
        if parameter.is_pointer and not (isinstance(role, str) or role == 0):
            raise InputError(
                f"`{parameter.name}` is a pointer: bind it to an array, or to 0 for null."
            )
    return parameters


def bind_by_name(
    names: Sequence[str], types: Sequence[ParameterType], overrides: Overrides
) -> Binding:
    """For a task: each parameter is given what has its name, unless `overrides` says otherwise."""
    roles = tuple(overrides.get(name, name) for name in names)
    return Binding(_parameters(names, types, overrides), roles)


def bind(names: Sequence[str], types: Sequence[ParameterType], overrides: Overrides) -> Binding:
    """For the product: find each parameter's role from its name."""
    parameters = _parameters(names, types, overrides)
    roles: dict[str, object] = {parameter.name: parameter.role for parameter in parameters}
    roles |= overrides
    pointers = [param for param in parameters if param.is_pointer and roles[param.name] != 0]
    if len(pointers) == 3:  # D has a meaning of its own only beside a C.
        roles |= {pointer.name: None for pointer in pointers if roles[pointer.name] == "D"}
    elif len(named := [pointer for pointer in pointers if roles[pointer.name] == "C"]) == 2:
        written = [pointer for pointer in named if not pointer.is_const]  # As in (C, out)
        roles |= {written[0].name: "D"} if len(written) == 1 else {}
    numbers = [parameter for parameter in parameters if not parameter.is_pointer]
    _complete_pointers(pointers, roles, overrides)
    sizes = [number.name for number in numbers if roles[number.name] in (*SIZES, None)]
    if len(sizes) == 1 and sizes[0] not in overrides and _SIDE.search(sizes[0]):
        roles[sizes[0]] = "size"

    for parameter in parameters:
        _check_parameter(parameter, roles[parameter.name])
    given = list(roles.values())
    if any(given.count(matrix) != 1 for matrix in MATRICES) or given.count("D") > 1:
        raise _unclear("which pointers are A, B and C", [pointer.name for pointer in pointers], "A")
    if unknown := [name for name, role in roles.items() if role is None]:
        raise _unclear(f"what `{'`, `'.join(unknown)}` should be", unknown, "K")
    # With a size missing, the others' names prove little: (m, n) might be any two of the three.
    are_named = all(name in overrides or len(name) > 1 for name in sizes)
    explicit = are_named and {"K", "N"} <= set(given)
    if not ({"M", "K", "N"} <= set(given) or "size" in given or explicit):
        if not sizes:
            raise InputError("The kernel takes no sizes. Give it `int M, int K, int N`.")
        if not set(sizes) <= overrides.keys():
            raise _unclear(f"which sizes `{'`, `'.join(sizes)}` are", sizes, "K")

    binding = Binding(parameters, tuple(given), "size" in given)
    a, b, c = (precision_of(np.dtype(parameters[given.index(role)].dtype)) for role in MATRICES)
    if a != b or binding.input_dtype != parameters[given.index("B")].dtype:
        raise InputError("A and B must have the same type, such as both float, or both half.")
    if c == "integer" != a:
        raise InputError("C holds integers, and A and B do not. Should it be float?")
    return binding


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
        if role not in (*MATRICES, "D"):
            unclear = _unclear(f"which matrix `{parameter.name}` is", [parameter.name], "A")
            raise InputError(
                f"{unclear} If it is none of them, --bind {parameter.name}=0 passes a null "
                "pointer, and an lk.Task can give it values."
            )
        if parameter.dtype is None:
            raise InputError(
                f"`{parameter.name}` points to an unknown type. A matrix must be of float, half, "
                "bfloat16, double or integers."
            )
    elif not (role in (None, "size", *_NUMBER_NAMES) or isinstance(role, int | float)):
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
