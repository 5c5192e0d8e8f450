"""NVRTC has no standard library. This declares the names of skipped headers that kernels use."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from .c_names import AT_COMPILE_TIME, CONSTANTS, TYPES
from .nvrtc import include_folders, version
from .scan import Declaration, Scan, declarations, macros, without_comments, words

_BUILT_IN = set("size_t ptrdiff_t abs fabs fma fmaf fmin fmax printf memcpy".split())  # noqa: SIM905
_CUB_OPERATORS = {"Sum": "std::plus", "Max": "maximum", "Min": "minimum"}
_ALGORITHMS = """\
namespace std {
template <class T> __device__ constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> __device__ constexpr T max(T a, T b) { return a < b ? b : a; }
template <class T> __device__ constexpr T clamp(T x, T a, T b) { return x < a ? a : b < x ? b : x; }
// Here int64_t is not long, so a call that has one type under nvcc may have two.
template <int = 0, class A, class B>
__device__ constexpr auto min(A a, B b) { return b < a ? b : a; }
template <int = 0, class A, class B>
__device__ constexpr auto max(A a, B b) { return a < b ? b : a; }
}"""
_ALGORITHM_NAMES = {"min", "max", "clamp"}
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
# What <cuda_runtime.h> has for a launch that overlaps the one before it
_DEPENDENT_LAUNCH = {
    "cudaGridDependencySynchronize": "wait",
    "cudaTriggerProgrammaticLaunchCompletion": "launch_dependents",
}
_TORCH_TYPES = {"Half": "__half", "BFloat16": "__nv_bfloat16"}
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
    lines = [f"typedef {old} {new};" for new, old in TYPES.items() if new in missing]
    lines += _constants(missing, declared)
    lines += ["#define register"] if "register" in missing else []  # C++17 dropped this hint.
    from_torch = sorted(set(re.findall(r"\b(at|c10|torch)::(Half|BFloat16)\b", code)))
    from_torch = [(scope, name) for scope, name in from_torch if name not in own]
    if any(map(_BRINGS_DEVICE_HEADERS.match, skipped)) or from_torch:
        lines += _device_headers(missing | {_TORCH_TYPES[name] for _, name in from_torch})
    elif not any(line.header for line in directives):  # It was cut from a larger file.
        types = words(" ".join(part for item in declared for part in item.parameters))
        lines += _device_headers(missing & types)
    for scope, name in from_torch:
        lines.append(f"namespace {scope} {{ using {name} = {_TORCH_TYPES[name]}; }}")
    for name, verb in _DEPENDENT_LAUNCH.items():
        if name in missing:
            lines.append(f'#define {name}() asm volatile("griddepcontrol.{verb};" ::: "memory")')
    return "\n".join([*lines, *_driver_types(missing), *_templates(code, missing)])


def _templates(code: str, missing: set[str]) -> list[str]:
    """What the code takes from `std` and from CUB."""
    lines = []
    from_std = set(re.findall(r"(?<!cuda::)\bstd\s*::\s*(\w+)", code)) - {"move", "forward"}
    unqualified = sorted(missing & {"numeric_limits", "swap"})  # After `using namespace std`
    if unqualified or from_std - _BUILT_IN - _ALGORITHM_NAMES - TYPES.keys():
        rare = [header for header, names in _RARE_STD_HEADERS.items() if names & from_std]
        lines += [f"#include <cuda/std/{header}>" for header in (*_STD_HEADERS, *rare)]
        lines.append("namespace std { using namespace cuda::std; }")
        lines += [f"using cuda::std::{name};" for name in unqualified]
    parts = re.findall(r"\b(Block|Warp)(Reduce|Scan|Load|Store|Exchange)\s*<", code)
    for level, verb in sorted(set(parts)) if "cub" in words(code) else []:
        lines.append(f"#include <cub/{level}/{level}_{verb}.cuh>".lower())
    if version()[0] >= 13:  # Its CUB has dropped these, which public kernels still use.
        for name in sorted(set(re.findall(r"\bcub\s*::\s*(Sum|Max|Min)\b", code))):
            lines.append("#include <cuda/functional>\n#include <cuda/std/functional>")
            lines.append(f"namespace cub {{ using {name} = ::cuda::{_CUB_OPERATORS[name]}<>; }}")
    lines += [_ALGORITHMS] if from_std & _ALGORITHM_NAMES else []
    at_hand = sorted(from_std & (_BUILT_IN | TYPES.keys()))
    return [*lines, *(f"namespace std {{ using ::{name}; }}" for name in at_hand)]


def _constants(missing: set[str], declared: list[Declaration]) -> list[str]:
    values = dict(CONSTANTS)
    if "CUDA_VERSION" in missing:
        values["CUDA_VERSION"] = str(1000 * version()[0] + 10 * version()[1])
    if "constexpr" in missing or any(not item.function for item in declared):
        values |= AT_COMPILE_TIME  # A constant may be made of them.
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
