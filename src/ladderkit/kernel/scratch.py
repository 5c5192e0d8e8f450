"""A kernel's `scratch=` and `zeroed=`: working memory, and what is cleared before a call."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..elements import is_real
from ..errors import InputError
from ..plan import Buffer
from ..problems.functions import call_by_name

Described = Mapping[str, tuple[Any, Any]]  # Each array's shape and type, by name
Scratch = Described | Callable[..., Described]

_EXAMPLE = 'dict(parts=((4, M, N), "f4"))'


def scratch_from(scratch: Scratch | None, known: Mapping[str, object]) -> dict[str, Buffer]:
    """`known` holds the task's sizes and the kernel's parameters."""
    if scratch is None:
        return {}
    described = call_by_name("The scratch", scratch, known) if callable(scratch) else scratch
    if not isinstance(described, Mapping):
        raise InputError(f"scratch must give a dict, such as {_EXAMPLE}, not {described!r}.")
    return {name: _buffer(name, entry) for name, entry in described.items()}


def _buffer(name: str, entry: Any) -> Buffer:
    try:
        shape, kind = entry
        shape = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
        if isinstance(name, str) and min(shape) >= 0 and is_real(np.dtype(kind)):
            return Buffer(name, shape, np.dtype(kind))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"The scratch `{name}` must be a shape and a type, as in {_EXAMPLE}, not {entry!r}."
    )


def as_zeroed(value: object) -> bool | tuple[str, ...]:
    """True for every output, or else the names of some outputs and scratch arrays."""
    if not isinstance(value, Iterable):
        return bool(value)
    names = (value,) if isinstance(value, str) else tuple(value)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f'zeroed must be True or names, such as ["flags"], not {value!r}.')
    return names or False
