"""A kernel's parameter types, from the compiler, which alone sees through macros and templates.

Each compilation also instantiates an empty kernel with one number for each parameter. Its mangled
name then holds those numbers.
"""

import re
from typing import NamedTuple

import numpy as np

from ..elements import FORMATS

_INTEGERS = {"short": "i2", "int": "i4", "long long": "i8", "long": "long"}
# The C++ types whose elements are of each dtype
_NUMBERS = [
    *((form.dtype, form.in_cuda.split()) for form in FORMATS.values()),
    (np.dtype("i1"), ["bool", "char", "signed char"]),
    (np.dtype("u1"), ["unsigned char"]),
    *((np.dtype(code), [name]) for name, code in _INTEGERS.items()),
    *(
        (np.dtype(f"u{np.dtype(code).itemsize}"), [f"unsigned {name}"])
        for name, code in _INTEGERS.items()
    ),
]
# Kernels also use these to move 8 or 16 bytes of any type.
_WIDE: list[tuple[np.dtype, list[str]]] = [
    (np.dtype("f4"), ["float2", "float3", "float4"]),
    (np.dtype("f8"), ["double2"]),
]
_DTYPES: list[np.dtype | None] = [None, *(dtype for dtype, _ in _NUMBERS + _WIDE)]
_STRUCTS = [name for _, names in _NUMBERS for name in names if name.startswith("__")]
_POINTER, _CONST, _INDIRECT = 100, 200, 400

HEADER_NAME = "ladderkit_signature.h"
# It comes before the reader's macros, and takes only reserved names.
HEADER = """
{structs}
template <class T> struct __lk_number { enum { code = 0 }; };
{numbers}
template <class T, size_t N> struct __lk_number<T[N]> : __lk_number<T> {};
template <class T> struct __lk_type : __lk_number<T> {};
template <class T> struct __lk_type<const T> : __lk_type<T> {};
template <class T> struct __lk_type<T*> { enum { code = __lk_number<T>::code + 100 }; };
template <class T> struct __lk_type<const T*> { enum { code = __lk_number<T>::code + 300 }; };
template <class T> struct __lk_type<volatile T*> : __lk_type<T*> {};
template <class T> struct __lk_type<const volatile T*> : __lk_type<const T*> {};
template <class T> struct __lk_type<T* __restrict__> : __lk_type<T*> {};
template <class T> struct __lk_type<T**> { enum { code = __lk_type<T*>::code + 400 }; };
template <class T> struct __lk_type<T* const*> : __lk_type<T**> {};
template <class T> struct __lk_type<T* __restrict__*> : __lk_type<T**> {};
template <class T> struct __lk_type<T* const __restrict__*> : __lk_type<T**> {};
template <int... codes> struct __lk_list {};
template <class... T> __device__ __lk_list<__lk_type<T>::code...> __lk_codes(void (*)(T...));
template <class List> __global__ void __lk_probe() {}
""".replace("{structs}", "\n".join(f"struct {name};" for name in _STRUCTS)).replace(
    "{numbers}",
    "\n".join(
        f"template <> struct __lk_number<{name}> {{ enum {{ code = {code} }}; }};"
        for code, (_, names) in enumerate(_NUMBERS + _WIDE, 1)
        for name in names
    ),
)


class ParameterType(NamedTuple):
    dtype: np.dtype | None  # Of the number, or of what it points to. None for any other type.
    is_pointer: bool
    is_const: bool  # Of what it points to.
    is_wide: bool = False  # As float4 is
    is_indirect: bool = False  # It points to pointers, of which the rest holds.


def probe(entry: str) -> str:
    """The name expression whose mangled form `read_types` reads."""
    return f"__lk_probe<decltype(__lk_codes({entry}))>"


def read_numbers(mangled: str) -> list[int]:
    return [int(number) for number in re.findall(r"Li(\d+)E", mangled)]


def type_of(code: int) -> ParameterType:
    number, is_const = code % _POINTER, code % _INDIRECT >= _CONST
    is_wide = number > len(_NUMBERS)
    return ParameterType(_DTYPES[number], code >= _POINTER, is_const, is_wide, code >= _INDIRECT)


def read_types(mangled: str) -> tuple[ParameterType, ...]:
    return tuple(map(type_of, read_numbers(mangled)))
