"""The fields of a struct that a kernel takes by value, as the compiler has laid them out.

The scanner offers every name that some struct may declare. The compiler says which of them this
one has, so typedefs, templates and base classes need no parsing.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from .program import Program
from .scan import Scan, declarations, outline, words
from .signature import ParameterType, read_numbers, type_of
from .targets import compile_simulated

_HEADER_NAME = "ladderkit_fields.h"
_HEADER = """
template <int n, class T, class... Rest> struct __lk_nth : __lk_nth<n - 1, Rest...> {};
template <class T, class... Rest> struct __lk_nth<0, T, Rest...> { typedef T type; };
template <int n, class... T> __device__ typename __lk_nth<n, T...>::type __lk_at(void (*)(T...));
template <class F, class C> __device__ char (&__lk_is_data(F C::*))[sizeof(F)];
"""
_FIELD = """
template <class T, class = char> struct __lk_field{n} {{ enum {{ code, offset = 0, size = 0 }}; }};
template <class T> struct __lk_field{n}<T, decltype(__lk_is_data(&T::{name}), char())> {{
  enum {{
    code = __lk_type<decltype(T::{name})>::code,
    offset = (int)(size_t)__INTADDR__(&((T*)0)->{name}),
    size = sizeof(T::{name})
  }};
}};
"""
# Those that may stand where a field's name does
_KEYWORDS = words(
    "auto bool char class const default delete double enum false float int long mutable noexcept "
    "nullptr operator short signed struct this true typename union unsigned void volatile"
)


class Field(NamedTuple):
    name: str
    type: ParameterType
    offset: int


def struct_layout(program: Program, position: int) -> tuple[int, list[Field]]:
    """The size and fields of the entry's parameter. An array or a struct within has no dtype."""
    names = _candidates(program)
    lines = [_FIELD.format(n=n, name=name) for n, name in enumerate(names)]
    facts = ["sizeof(T)"] + [
        f"__lk_field{n}<T>::{fact}"
        for n in range(len(names))
        for fact in ("code", "offset", "size")
    ]
    lines.append(f"template <class T> using __lk_fields = __lk_list<{', '.join(facts)}>;")
    probe = replace(
        program,
        entry=f"__lk_probe<__lk_fields<decltype(__lk_at<{position}>({program.entry}))>>",
        options=(f"--pre-include={_HEADER_NAME}", *program.options),
        headers=(*program.headers, (_HEADER_NAME, _HEADER + "".join(lines))),
    )
    whole, *found = read_numbers(compile_simulated(probe).symbol)
    fields = []
    for name, code, offset, size in zip(names, found[::3], found[1::3], found[2::3], strict=True):
        kind = type_of(code)
        if not kind.is_pointer and kind.dtype is not None and kind.dtype.itemsize != size:
            kind = kind._replace(dtype=None)
        if size:
            fields.append(Field(name, kind, offset))
    return whole, sorted(fields, key=lambda field: field.offset)


def _candidates(program: Program) -> list[str]:
    texts = [program.text, *dict(program.headers).values()]
    names: set[str] = set()
    for declaration in declarations(map(Scan, texts)):
        if not declaration.function and words(declaration.head) & {"struct", "class"}:
            body = outline(declaration.code.partition("{")[2].rpartition("}")[0])
            names.update(re.findall(r"\b(?!__)([A-Za-z_]\w*)\s*[;,=[{]", body))
    return sorted(names - _KEYWORDS)
