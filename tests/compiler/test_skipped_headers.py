"""What a kernel takes from headers that NVRTC cannot read, from libraries, and beside host code."""

import json
import math

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.compiler import compile_simulated, simulated_arch
from ladderkit.compiler.files import MAX_SOURCE_BYTES
from ladderkit.compiler.headers import OwnHeaders
from ladderkit.compiler.source import MAX_HEADERS, Source
from ladderkit.errors import CompileError, InputError
from ladderkit.sim import Simulator


def values(expressions, above="", include=()):
    """What a kernel makes of each expression, as a double."""
    stores = "".join(f"out[{n}] = {each};\n" for n, each in enumerate(expressions))
    source = Source(f"{above}\n__global__ void k(double* out) {{\n{stores}}}", include)
    out = np.zeros(len(expressions))
    Simulator().launch(source.program("k"), (1,), (1,), (out,))
    return out.tolist()


def test_the_constants_of_cs_headers():
    expected = {
        "M_PI": math.pi,
        "M_SQRT1_2": math.sqrt(0.5),
        "M_2_SQRTPI": 2 / math.sqrt(math.pi),
        "DBL_EPSILON": 2.0**-52,
        "FLT_MANT_DIG": 24,
        "INT8_MIN": -128,
        "USHRT_MAX": 65535,
        "LLONG_MIN": -(2.0**63),
        "UINT64_C(1) << 40": 2.0**40,
        "offsetof(float4, z)": 8,
        "HUGE_VALF": math.inf,
        "LOWEST": -math.inf,
        "SIDE": 4,
        "std::clamp(7, 0, 5)": 5,
        "std::min<int>(-1, 2u)": -1,
        "CUDA_VERSION / 1000": lk.compiler.version()[0],
    }
    above = "#include <cmath>\nconstexpr float LOWEST = -INFINITY, SIDE = std::max(3, 4);"
    assert dict(zip(expected, values(expected, above), strict=True)) == expected


def test_a_tensor_map_and_its_enums_are_the_toolkits():
    above = """#include <cudaTypedefs.h>
    typedef struct CUtensorMap_st CUtensorMap_;  // As <cuda/barrier> declares it
    struct Operand {
      CUtensorMap map;
      static constexpr CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
      void encode(cuuint64_t* sizes) { cuTensorMapEncodeTiled(&map, sizes); }
    };
    PFN_cuTensorMapEncodeTiled_v12000 encoder() { return nullptr; }"""
    asked = ["sizeof(Operand)", "alignof(CUtensorMap_)", "Operand::swizzle"]
    assert values([*asked, "CU_TENSOR_MAP_DATA_TYPE_FLOAT32"], above) == [128, 64, 3, 7]


@pytest.mark.parametrize("header", ["cublas_v2.h", "torch/extension.h"])
def test_a_skipped_library_brings_the_short_floats(header):
    asked = ["float(__nv_bfloat16(257.0f))", "__half2float(__float2half(2049.0f))"]
    assert values(asked, f"#include <{header}>") == [256, 2048]


def test_a_header_that_is_really_missing_is_still_a_mistake():
    with pytest.raises(CompileError, match="__float2half"):
        values(["float(__float2half(1.0f))"], "#include <cuda_runtime.h>")


def test_host_members_and_what_macros_write():
    above = """#include <iostream>
    #define OPERATION(name, sign) __device__ int name(int a, int b) { return a sign b; }
    #define LAUNCHER(name) void name(torch::Tensor x) { constexpr int n = 1; k<<<n, 1>>>(x); }
    OPERATION(add, +)
    OPERATION(times, *);
    LAUNCHER(run)
    class Tile {
     public:
      int side;
      Tile() = default;
      Tile(void** memory) { cudaMalloc(memory, 4); }
      __host__ void show() const { std::cout << side; }
      static constexpr cublasComputeType_t type = CUBLAS_COMPUTE_32F;
      __device__ int area() { __asm__ __volatile__(""); side = 3; return times(side, side); }
    };"""
    assert values(["add(Tile().area(), 1)"], above) == [10]


def test_a_library_may_pass_the_limits_of_a_readers_own_headers(tmp_path):
    names = [f"part{n}.h" for n in range(MAX_HEADERS + 1)]
    for n, name in enumerate(names):
        (tmp_path / name).write_text(f"#include <vector>\nconstexpr int PART{n} = {n};")
    padding = f"/*{' ' * MAX_SOURCE_BYTES}*/\n"
    (tmp_path / "all.h").write_text(padding + "".join(f'#include "{name}"\n' for name in names))
    assert values(["PART100"], "#include <all.h>", [tmp_path]) == [100]

    (tmp_path / "k.cu").write_text('#include "all.h"\n__global__ void k() {}')
    submission = OwnHeaders(tmp_path, lambda path: True, lambda name: None)
    for include in ((), submission):
        with pytest.raises(InputError, match="all.h is too large"):
            Source(tmp_path / "k.cu", include)


@pytest.fixture
def library(tmp_path):
    """One that is written for NVRTC, in include/, with a branch for each architecture."""
    (folder := tmp_path / "include/lib").mkdir(parents=True)
    for n in range(10):
        (folder / f"{n}.hpp").write_text(f'#pragma once\n#include "{(n + 1) % 10}.hpp"\n')
    (folder / "all.hpp").write_text(
        """#include <lib/0.hpp>
#ifndef __CUDACC_RTC__
#include <iostream>
#endif
namespace cutlass { struct alignas(2) half_t { unsigned short storage; }; }
#define LIB_DEVICE __device__ inline
namespace lib { constexpr int arch = __CUDA_ARCH__, edition = 1; }"""
    )
    return tmp_path / "include"


def test_the_compiler_reads_a_library_that_is_written_for_it(library):
    above = """#include <lib/all.hpp>
    using namespace lib;
    LIB_DEVICE int mine() { return edition; }
    int main() { std::cout << mine(); }"""
    assert values(["arch", "mine()"], above, [library]) == [900, 1]
    header = library / "lib/all.hpp"
    header.write_text(header.read_text().replace("edition = 1", "edition = 2"))
    assert values(["arch", "mine()"], above, [library]) == [900, 2]


def test_a_library_that_is_not_found_is_named():
    text = "#include <cute/tensor.hpp>\n__global__ void k(float* C) { *C = cute::_1{}; }"
    with pytest.raises(CompileError, match="<cute/tensor.hpp> was not found.*-I DIR"):
        _ = lk.Kernel(text).binding


def test_cutlasss_half_is_a_half(library):
    text = "#include <lib/all.hpp>\n__global__ void k(const cutlass::half_t* x) {}"
    (taken,) = compile_simulated(Source(text, [library]).program()).parameter_types
    assert taken.dtype == np.float16


def test_naming_the_toolkits_own_folder_changes_nothing():
    text = '#include "cuda.h"\n#include <mma.h>\n__global__ void k(const CUtensorMap* map) {}'
    assert Source(text, list(lk.compiler.include_folders())).program() == Source(text).program()


def test_a_submission_never_hands_the_compiler_a_folder(library):
    headers = OwnHeaders(library.parent, lambda path: True, lambda name: None)
    program = Source("#include <lib/all.hpp>\n__global__ void k() {}", headers).program()
    assert not program.libraries and not any("-I" in option for option in program.options)
    assert simulated_arch(program) == "compute_90a" and compile_simulated(program).symbol


PASTED = "#define N 4\n// Stores N\n__global__ void k(int* out) {\n  *out = N;\n}\n"


@pytest.mark.parametrize(("mark", "name"), [("\v", "vertical tab"), ("\f", "form feed")])
def test_a_word_processors_line_breaks_are_mended_and_named(tmp_path, mark, name):
    cell = {"cell_type": "code", "source": "%%cuda\n" + PASTED.replace("\n", mark)}
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [cell]}))
    (tmp_path / "a.cu").write_text(PASTED.replace("\n", mark))
    for file in ("a.cu", "a.ipynb"):
        source = Source(tmp_path / file)
        assert source.text.lstrip() == PASTED and f"has a {name} in place" in source.notes(())[-1]


def test_one_such_break_is_left_and_named_only_where_it_hides_code():
    with pytest.raises(InputError, match="no __global__.*Line 2 of kernel.cu has a vertical tab"):
        lk.Kernel(PASTED.replace("N\n__", "N\v__"))
    assert Source(PASTED.replace("\n__", "\n\f\n__")).notes(()) == []


def test_cubs_own_operators_outlive_their_removal():
    source = """#include <cub/cub.cuh>
    __global__ void top(const float* x, float* y) {
      __shared__ cub::BlockReduce<float, 32>::TempStorage room;
      const float most = cub::BlockReduce<float, 32>(room).Reduce(x[threadIdx.x], cub::Max{});
      if (threadIdx.x == 0) *y = most;
    }"""
    task = lk.Task([{}], lambda rng: {"x": rng.random(32, "f4")}, lambda x: {"y": x.max()})
    x, y = lk.xp.arange(32, dtype="f4"), lk.xp.zeros(1, "f4")
    lk.Kernel(source, 32, grid=1, task=task)(x=x, y=y)
    assert y.tolist() == [31]
