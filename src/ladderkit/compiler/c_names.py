"""The types and constants of C's headers: <stdint.h>, <math.h>, <float.h> and <limits.h>."""

import math
import sys
from collections.abc import Iterator

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
TYPES = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **{f"u{name}": f"unsigned {name}" for name in ("short", "int", "long")},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
    **{
        f"{u}int{bits}_t": f"unsigned {name}"
        for u in ("u_", "__u", "cuu")
        for bits, name in _INTEGERS.items()
    },
    **{f"__int{bits}_t": f"signed {name}" for bits, name in _INTEGERS.items()},
    "ssize_t": "long long",
    "CUdeviceptr": "unsigned long long",
}
_MATH = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
_FLOAT_FACTS = {  # Of float, and of double
    "MANT_DIG": (24, 53),
    "DIG": (6, 15),
    "MAX_EXP": (128, 1024),
    "MIN_EXP": (-125, -1021),
    "MAX_10_EXP": (38, 308),
    "MIN_10_EXP": (-37, -307),
    "TRUE_MIN": ("1.401298464e-45f", 5e-324),
}
# The bits of the integer types, by what their limits are called
_SIGNED = {"CHAR": 8, "SCHAR": 8, "SHRT": 16, "LLONG": 64, "INTPTR": 64, "PTRDIFF": 64}
_SIGNED |= {f"INT{bits}": bits for bits in _INTEGERS}
_SUFFIXES = {32: "u", 64: "ull"}


def _integer_limits() -> Iterator[tuple[str, str]]:
    for name, bits in _SIGNED.items():
        largest = f"{2 ** (bits - 1) - 1}{'ll' if bits == 64 else ''}"
        yield f"{name}_MAX", largest
        yield f"{name}_MIN", f"(-{largest} - 1)"
        yield f"U{name}_MAX", f"{2**bits - 1}{_SUFFIXES.get(bits, '')}"
    for bits in _INTEGERS:
        yield f"INT{bits}_C(x)", "x##ll" if bits == 64 else "x"
        yield f"UINT{bits}_C(x)", f"x##{_SUFFIXES[bits]}" if bits in _SUFFIXES else "x"


# A recording is found by the prelude's text too, so a line that is here must keep its spelling.
CONSTANTS = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fffffff)",
    "FLT_MAX": "3.402823466e38f",
    "FLT_MIN": "1.175494351e-38f",
    "FLT_EPSILON": "1.192092896e-7f",
    "INT_MAX": "2147483647",
    "INT_MIN": "(-2147483647 - 1)",
    "SIZE_MAX": "18446744073709551615ull",
    "UINT_MAX": "4294967295u",
    "ULONG_MAX": "(~0ul)",  # A long has 32 bits on Windows.
    "LONG_MAX": "((long)(~0ul >> 1))",
    "LONG_MIN": "(-(long)(~0ul >> 1) - 1)",
    "CHAR_BIT": "8",
    "FLT_RADIX": "2",
    "MAXFLOAT": "3.402823466e38f",
    "HUGE_VALF": "(1.0f / 0.0f)",
    "HUGE_VAL": "(1.0 / 0.0)",
    "DBL_MAX": repr(sys.float_info.max),
    "DBL_MIN": repr(sys.float_info.min),
    "DBL_EPSILON": repr(sys.float_info.epsilon),
    "offsetof(type, field)": "((size_t)__INTADDR__(&((type*)0)->field))",
    "__asm__": "asm",  # GCC's spellings, which nvcc takes
    "__asm": "asm",
    "__volatile__": "volatile",
    **{f"FLT_{name}": f"({values[0]})" for name, values in _FLOAT_FACTS.items()},
    **{f"DBL_{name}": f"({values[1]})" for name, values in _FLOAT_FACTS.items()},
    **{f"M_{name}": repr(value) for name, value in _MATH.items()},
    **{f"M_{name}f": f"{value!r}f" for name, value in _MATH.items()},
    **dict(_integer_limits()),
}
AT_COMPILE_TIME = {"INFINITY": "(1.0f / 0.0f)", "NAN": "(0.0f / 0.0f)"}
