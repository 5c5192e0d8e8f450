"""NVRTC has no standard library. This declares the few standard names that kernels use."""

import re
from collections.abc import Mapping

from .scan import Scan, declarations, macros, words

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_TYPES = {
    **{f"int{bits}_t": f"signed {name}" for bits, name in _INTEGERS.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    **{f"u{name}": f"unsigned {name}" for name in ("short", "int", "long")},
    "intptr_t": "long long",
    "uintptr_t": "unsigned long long",
}
_CONSTANTS = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fffffff)",
    "FLT_MAX": "3.402823466e38f",
    "FLT_MIN": "1.175494351e-38f",
    "FLT_EPSILON": "1.192092896e-7f",
    "INT_MAX": "2147483647",
    "INT_MIN": "(-2147483647 - 1)",
    "INT32_MAX": "2147483647",
    "UINT32_MAX": "4294967295u",
    "SIZE_MAX": "18446744073709551615ull",
    "UINT_MAX": "4294967295u",
}
_BUILT_IN = set("size_t ptrdiff_t min max abs fabs fma fmaf fmin fmax printf memcpy".split())  # noqa: SIM905
_STD_HEADERS = ("array", "cmath", "limits", "type_traits", "utility")
ALL_OF_CUB = "cub/cub.cuh"  # It holds host code too, so the prelude includes the parts in use.
PRELUDE_NAME = "ladderkit_prelude.h"


def prelude(scans: Mapping[str, Scan], entry: str) -> str:
    """Declarations of the standard names that the device code uses."""
    defined, declared = macros(scans.values()), declarations(scans.values())
    code = " ".join([entry, *(scan.code for scan in scans.values()), *defined.values()])
    # `using std::uint32_t;` declares nothing of the file's own.
    own = {
        name for item in declared if not re.match(r"using\s+std", item.head) for name in item.names
    }
    missing = words(code) - defined.keys() - own
    lines = [f"typedef {old} {new};" for new, old in _TYPES.items() if new in missing]
    lines += [f"#define {key} {value}" for key, value in _CONSTANTS.items() if key in missing]
    lines += ["#define register"] if "register" in missing else []  # C++17 dropped this hint.
    types = words(" ".join(part for declaration in declared for part in declaration.parameters))
    includes = any(line.header for scan in scans.values() for line in scan.directives)
    if missing & types & {"half", "__half"} and not includes:  # It was cut from a larger file.
        lines.append("#include <cuda_fp16.h>")
    if missing & types & {"nv_bfloat16", "__nv_bfloat16"} and not includes:
        lines.append("#include <cuda_bf16.h>")
    from_std = set(re.findall(r"(?<!cuda::)\bstd\s*::\s*(\w+)", code)) - {"move", "forward"}
    unqualified = sorted(missing & {"numeric_limits", "swap"})  # After `using namespace std`
    if unqualified or from_std - _BUILT_IN - _TYPES.keys():
        lines += [f"#include <cuda/std/{header}>" for header in _STD_HEADERS]
        lines.append("namespace std { using namespace cuda::std; }")
        lines += [f"using cuda::std::{name};" for name in unqualified]
    parts = re.findall(r"\b(Block|Warp)(Reduce|Scan|Load|Store|Exchange)\s*<", code)
    for level, verb in sorted(set(parts)) if "cub" in words(code) else []:
        lines.append(f"#include <cub/{level}/{level}_{verb}.cuh>".lower())
    at_hand = sorted(from_std & (_BUILT_IN | _TYPES.keys()))
    return "\n".join([*lines, *(f"namespace std {{ using ::{name}; }}" for name in at_hand)])
