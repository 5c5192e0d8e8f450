"""NVRTC has no standard library. This declares the names of skipped headers that kernels use."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .nvrtc import include_folders, version
from .scan import Declaration, Scan, declarations, macros, without_comments, words

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TYPES = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **{f"u{name}": f"unsigned {name}" for name in ("short", "int", "long")},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
    **{
        f"{u}int{bits}_t": f"unsigned {name}"
        for u in ("u_", "cuu")
        for bits, name in _INTEGERS.items()
    },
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
_CONSTANTS = {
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
    **{f"FLT_{name}": f"({values[0]})" for name, values in _FLOAT_FACTS.items()},
    **{f"DBL_{name}": f"({values[1]})" for name, values in _FLOAT_FACTS.items()},
    **{f"M_{name}": repr(value) for name, value in _MATH.items()},
    **{f"M_{name}f": f"{value!r}f" for name, value in _MATH.items()},
    **dict(_integer_limits()),
}
_AT_COMPILE_TIME = {"INFINITY": "(1.0f / 0.0f)", "NAN": "(0.0f / 0.0f)"}
_BUILT_IN = set("size_t ptrdiff_t min max abs fabs fma fmaf fmin fmax printf memcpy".split())  # noqa: SIM905
_STD_HEADERS = ("array", "cmath", "limits", "type_traits", "utility")
_RARE_STD_HEADERS = {
    "bit": {"bit_cast", "bit_ceil", "bit_width", "has_single_bit", "popcount"},
    "concepts": {"same_as", "integral", "floating_point", "convertible_to"},
    "cstddef": {"byte", "nullptr_t"},
    "tuple": {"tuple", "make_tuple", "tie", "apply"},
}
# CUDA's device headers, by the names that they declare
_DEVICE_NAMES = {
    "cuda_fp16.h": r"(?:__|nv_)?half2?(?:_raw)?|__\w*2half\w*|__(?:half2|low2|high2)\w+",
    "cuda_bf16.h": r"(?:__)?nv_bfloat162?(?:_raw)?|__\w*2bfloat16\w*|__bfloat162\w+",
    "cuda_fp8.h": r"__nv_fp8\w+|__nv_cvt_\w*fp8\w*",
    "cuComplex.h": r"(?:make_)?cu(?:Float|Double)?Complex",
    "math_constants.h": r"CUDART_(?!VERSION)\w+",
}
# The host's libraries whose headers include some of those
_BRINGS_DEVICE_HEADERS = re.compile(
    r"cu(?:blas|dnn|sparse|solver|fft|tensor|rand|b/|tlass/|te/)|nccl|thrust/|torch/|ATen/|c10/"
)
_TENSOR_MAP = """\
struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; };
typedef struct CUtensorMap_st CUtensorMap;"""
ALL_OF_CUB = "cub/cub.cuh"  # It holds host code too, so the prelude includes the parts in use.
PRELUDE_NAME = "ladderkit_prelude.h"


def prelude(scans: Mapping[str, Scan], entry: str, skipped: Iterable[str] = ()) -> str:
    """Declarations of the standard names that the device code uses, and of `skipped` headers'."""
    defined, declared = macros(scans.values()), declarations(scans.values())
    directives = [line for scan in scans.values() for line in scan.directives]
    conditions = [line.rest for line in directives if line.verb.startswith(("if", "elif"))]
    code = " ".join([entry, *(scan.code for scan in scans.values()), *defined.values()])
    # `using std::uint32_t;` declares nothing of the file's own.
    own = {
        name for item in declared if not re.match(r"using\s+std", item.head) for name in item.names
    }
    missing = words(" ".join([code, *conditions])) - defined.keys() - own
    lines = [f"typedef {old} {new};" for new, old in _TYPES.items() if new in missing]
    lines += _constants(missing, declared)
    lines += ["#define register"] if "register" in missing else []  # C++17 dropped this hint.
    if any(map(_BRINGS_DEVICE_HEADERS.match, skipped)):
        lines += _device_headers(missing)
    elif not any(line.header for line in directives):  # It was cut from a larger file.
        types = words(" ".join(part for item in declared for part in item.parameters))
        lines += _device_headers(missing & types)
    lines += _driver_types(missing)
    from_std = set(re.findall(r"(?<!cuda::)\bstd\s*::\s*(\w+)", code)) - {"move", "forward"}
    unqualified = sorted(missing & {"numeric_limits", "swap"})  # After `using namespace std`
    if unqualified or from_std - _BUILT_IN - _TYPES.keys():
        rare = [header for header, names in _RARE_STD_HEADERS.items() if names & from_std]
        lines += [f"#include <cuda/std/{header}>" for header in (*_STD_HEADERS, *rare)]
        lines.append("namespace std { using namespace cuda::std; }")
        lines += [f"using cuda::std::{name};" for name in unqualified]
    parts = re.findall(r"\b(Block|Warp)(Reduce|Scan|Load|Store|Exchange)\s*<", code)
    for level, verb in sorted(set(parts)) if "cub" in words(code) else []:
        lines.append(f"#include <cub/{level}/{level}_{verb}.cuh>".lower())
    at_hand = sorted(from_std & (_BUILT_IN | _TYPES.keys()))
    return "\n".join([*lines, *(f"namespace std {{ using ::{name}; }}" for name in at_hand)])


def _constants(missing: set[str], declared: list[Declaration]) -> list[str]:
    values = dict(_CONSTANTS)
    if "CUDA_VERSION" in missing:
        values["CUDA_VERSION"] = str(1000 * version()[0] + 10 * version()[1])
    if "constexpr" in missing or any(not item.function for item in declared):
        values |= _AT_COMPILE_TIME  # A constant may be made of them.
    used = (head for head in values if head.partition("(")[0] in missing)
    return [f"#define {head} {values[head]}" for head in used]


def _device_headers(names: set[str]) -> list[str]:
    return [
        f"#include <{header}>"
        for header, pattern in _DEVICE_NAMES.items()
        if any(re.fullmatch(pattern, name) for name in names)
    ]


def _driver_types(missing: set[str]) -> list[str]:
    """A tensor map and its enums. Their header, <cuda.h>, needs the host's."""
    lines = [_TENSOR_MAP] if missing & {"CUtensorMap", "CUtensorMap_st"} else []
    named = {name for name in missing if re.match(r"CUtensorMap[A-Z]|CU_TENSOR_MAP_", name)}
    paths = (Path(folder, "cuda.h") for folder in include_folders() if named)
    if path := next(filter(Path.is_file, paths), None):
        text = path.read_text(encoding="utf-8", errors="replace")
        found = re.findall(r"^typedef enum CUtensorMap[^}]*\} *\w+;", text, re.MULTILINE)
        enums = (" ".join(without_comments(enum).split()) for enum in found)
        lines += [enum for enum in enums if words(enum) & named]
    return lines
