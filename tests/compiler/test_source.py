"""Files as they were really written: encodings, host code, headers, templates and #defines."""

import codecs
import shutil
import struct

import pytest

import ladderkit as lk
from ladderkit.compiler import compile_program
from ladderkit.compiler.files import MAX_SOURCE_BYTES
from ladderkit.compiler.source import Source
from ladderkit.errors import CompileError, InputError
from ladderkit.paths import KERNELS

KERNEL = """\
__global__ void gemm(const float* A, const float* B, float* C, int M, int K, int N) {
  C[0] = %s;
}
"""
CHINESE = "// 矩阵乘法：每个线程算一个元素，誠\n#define TILE 16 /* 分块 */\n" + KERNEL % "TILE"

HOST_PROGRAM = r"""#include <cuda_runtime.h>
#include "device_launch_parameters.h"
#include <stdio.h>
#include <bits/stdc++.h>
#include <cstdint>
#include <cublas_v2.h>
#include <curand_kernel.h>
using namespace std;
using std::cout;
using namespace std::chrono;
typedef void (*Launcher)(cublasHandle_t, std::string);
#define CHECK(call) \
  do { check((call), __LINE__); } while (0)
#define HD __host__ __device__ inline

void check(cudaError_t status, int line);
static std::vector<float> A, B;
float *C, *host_c;
const std::string title = "not a kernel: __global__ void decoy() {";
struct Timer {
  cudaEvent_t start;
  Timer() { cudaEventCreate(&start); }
} timer;
enum class Mode { Fast, Slow };
enum { SEVEN = 7 };
constexpr int twice(int x) { return 2 * x; }
HD int ceil_div(int a, int b) { return (a + b - 1) / b; }
typedef struct __align__(8) { float x, y; } Pair;
__device__ Pair operator+(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }
std::ostream& operator<<(std::ostream& out, Pair p) { return out << p.x << '}'; }
__global__ void fill(float* x, curandState* state) { *x = curand_uniform(state); }
#if 0
__global__ void old(const float* A, const float* B, float* C, int n) { it's broken
#endif

namespace course {
template <int STEP = 1'000>
static __global__ void __launch_bounds__(twice(128))
gemm(const float* A, const float* B, float* C, int M, int K, int N) {
  const uint32_t i = std::min(ceil_div(M, twice(SEVEN)), STEP);
  const uint j = half(threadIdx.x);
  C[0] = i + j < FLT_MAX ? (Pair{1, 2} + Pair{3, 4}).x : %s;
}
}  // namespace course

template <typename T>
void launch(T* a, T* b, T* c, int n = 4) { course::gemm<><<<1, dim3(16, 16)>>>(a, b, c, n, n, n); }

int main(int argc, char** argv) {
#ifdef _OPENMP /* a comment
  that runs on */
#pragma omp parallel for
#endif
  for (int i = 0; i < 3; ++i) cout << R"(})" << "{" << endl;
  CHECK(cudaDeviceSynchronize());
}
"""


def ptx(source, name=None, **params):
    return compile_program(Source(source).program(name, params)).code.decode()


def stores(value):
    """How PTX spells a float that is moved as a constant."""

    return str(struct.unpack("<i", struct.pack("<f", value))[0])


@pytest.mark.parametrize(
    "data",
    [
        CHINESE.encode(),
        CHINESE.replace("\n", "\r\n").encode(),
        CHINESE.replace("\n", "\r").encode(),
        CHINESE.encode("utf-8-sig"),
        CHINESE.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CHINESE.encode("utf-16-be"),
        CHINESE.encode("utf-16-le"),
        CHINESE.encode("utf-16-be"),
        CHINESE.encode("utf-32"),
        CHINESE.encode("gbk"),  # The last character ends in a backslash's byte.
        CHINESE.replace("  C[0]", "\xa0\u3000C[0]").encode(),
    ],
    ids=lambda data: data[:8].hex(),
)
def test_every_encoding_gives_the_same_text(tmp_path, data):
    path = tmp_path / "my 作业 (1).cu"
    path.write_bytes(data)
    assert Source(path).text == CHINESE


def test_western_comments_are_read(tmp_path):
    path = tmp_path / "a.cu"
    path.write_bytes(("// café\n" + KERNEL % 1).encode("cp1252"))
    assert Source(path).text.startswith("// café\n")


def test_an_odd_file_name_assembles(tmp_path):
    path = tmp_path / "作业 it's (2).cu"
    path.write_text(KERNEL % 1)
    assert lk.Kernel(path).resources().registers > 0
    assert lk.Kernel(str(path)).key == lk.Kernel(KERNEL % 1).key


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b" \r\n", "is empty"),
        (b"\x7fELF\x02\x01\x01\x00" + bytes(range(256)), "binary"),
        (bytes(64), "binary"),
        (b"/" * (MAX_SOURCE_BYTES + 1), "limit is 1,048,576 bytes"),
        (b"int main() {}", "no __global__ function"),
        (None, "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_refused(tmp_path, data, message):
    if data is not None:
        (tmp_path / "a.cu").write_bytes(data)
    with pytest.raises(InputError, match=message):
        lk.Kernel(tmp_path / "a.cu")


def test_host_code_is_skipped():
    program = Source(HOST_PROGRAM % 0).program()
    assert program.entry == "course::gemm<>"
    assert compile_program(program).symbol.startswith("_ZN6course")


def test_lines_keep_their_numbers_around_host_code():
    line = HOST_PROGRAM[: HOST_PROGRAM.index("%s")].count("\n") + 1
    with pytest.raises(CompileError, match="mistake") as raised:
        ptx(HOST_PROGRAM % "mistake")
    assert raised.value.line == line


def test_a_helper_without_device_is_named():
    with pytest.raises(CompileError, match="line 1: .*__device__"):
        ptx("float one() { return 1; }\n" + KERNEL % "one()")


def test_an_unclosed_brace_is_left_to_the_compiler():
    with pytest.raises(CompileError, match="expected"):
        ptx((KERNEL % 1).replace("}", ""))


def test_standard_templates_are_available():
    source = "#include <type_traits>\n" + KERNEL % "std::is_same_v<std::int32_t, int> ? 7 : 0"
    assert stores(7) in ptx(source)


def test_old_and_unqualified_spellings_compile():
    body = "0; register float x = 1; float y = numeric_limits<int>::max() / INT32_MAX + 1"
    source = "using namespace std;\n" + KERNEL % f"{body}; swap(x, y); C[0] = x"
    assert stores(2.0) in ptx(source)


def test_all_of_cub_stands_for_the_parts_in_use():
    body = "0; using R = cub::WarpReduce<float>; __shared__ R::TempStorage t; C[1] = R(t).Sum(*A)"
    assert "shfl" in ptx("#include <cub/cub.cuh>\n" + KERNEL % body)


def test_headers_are_found_beside_the_file_that_includes_them(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.cuh").write_text('#include <iostream>\n#include "b.h"\nvoid log() {}\n')
    (tmp_path / "lib/b.h").write_text("#pragma once\nconstexpr int NINE = 9;\n", "utf-16")
    (tmp_path / "k.cu").write_text('#include "lib/a.cuh"\n#include "lib/b.h"\n' + KERNEL % "NINE")
    assert stores(9) in ptx(tmp_path / "k.cu")


def test_a_missing_header_is_named_if_the_kernel_needs_it():
    source = '\n#include "my_tiles.h"\n' + KERNEL
    assert '"my_tiles.h" was not found' in Source(source % 1).notes({})[0]
    with pytest.raises(CompileError, match='(?s)TILE.*"my_tiles.h" was not found.*-I DIR'):
        _ = lk.Kernel(source % "TILE").binding


def test_the_digest_follows_headers_but_not_folders(tmp_path):
    first = tmp_path / "first"
    first.mkdir()
    (first / "k.cu").write_text('#include "h.h"\n' + KERNEL % "X")
    (first / "h.h").write_text("#define X 1\n")
    second = shutil.copytree(first, tmp_path / "second")
    assert Source(first / "k.cu").program().digest == Source(second / "k.cu").program().digest
    (second / "h.h").write_text("#define X 2\n")
    assert Source(first / "k.cu").program().digest != Source(second / "k.cu").program().digest


@pytest.mark.parametrize("path", sorted(KERNELS.glob("[0-9]*.cu")), ids=lambda path: path.name)
def test_a_rung_reaches_the_compiler_untouched(path):
    text = path.read_text(encoding="utf-8")
    assert Source(path).program().text == text
    assert Source(path).program().digest == Source(text).program().digest


@pytest.mark.parametrize(
    "define",
    [
        "#define X 3",
        "#define X (3)  // three",
        "#define X 3 /* runs\n on */",
        "#ifndef X\n#define X 3\n#endif",
        "#define X (1 + \\\n 2)",
        "#if __CUDA_ARCH__ < 800\n#define X 5\n#else\n#define X 3\n#endif",
    ],
)
def test_a_define_is_overridden_however_it_is_written(define):
    source = define + "\n" + KERNEL % "X"
    assert stores(3) in compile_program(lk.Kernel(source).program).code.decode()
    assert stores(5) in ptx(source, X=5)
    assert Source(source).program(params={"X": 5}).text.count("\n") == source.count("\n")


def test_a_name_that_the_file_never_defines_is_passed_in():
    assert stores(5) in ptx(KERNEL % "X", X=5)


def test_a_constant_cannot_be_overridden():
    with pytest.raises(InputError, match="X is a C\\+\\+ constant"):
        ptx("constexpr int W = 2, X = 3;\n" + KERNEL % "X", X=5)


def test_parameters_reach_an_included_file(tmp_path):
    (tmp_path / "base.cu").write_text("#ifndef X\n#define X 3\n#endif\n" + KERNEL % 0)
    main = '#include "base.cu"\n' + (KERNEL % "X").replace("gemm", "mine")
    (tmp_path / "k.cu").write_text(main)
    kernel = lk.Kernel(tmp_path / "k.cu")
    assert (kernel.name, kernel.params) == ("mine", {"X": 3})
    assert stores(5) in compile_program(kernel.with_params(X=5).program).code.decode()


def test_several_kernels_need_a_name():
    source = KERNEL % 1 + (KERNEL % 2).replace("gemm", "other")
    with pytest.raises(InputError, match="several kernels: gemm, other.*--kernel"):
        lk.Kernel(source)
    with pytest.raises(InputError, match="no kernel `third`. It has: gemm, other"):
        lk.Kernel(source, name="third")
    assert lk.Kernel(source, name="other").program.entry == "other"


def test_template_arguments_come_from_the_name_or_the_parameters():
    source = "template <int X, int Y = X + 1>\n" + KERNEL % "X * Y"
    with pytest.raises(InputError, match="--kernel 'gemm<X, Y>'"):
        lk.Kernel(source)
    assert stores(10) in ptx(source, "gemm<2, 5>")
    assert stores(12) in ptx(source, X=3)
    swept = lk.Kernel(source, params={"X": 3}).with_params(X=4)
    assert (swept.name, swept.program.entry) == ("gemm<4>", "gemm<4>")


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [("ｱ 表", "cp932"), ("成功", "big5"), ("умножение", "cp1251"), ("naïve é \u200b", "utf-8")],
)
def test_a_comment_in_any_encoding_leaves_the_code_whole(tmp_path, comment, encoding):
    (tmp_path / "a.cu").write_bytes(f"// {comment}\n{KERNEL % 1}".encode(encoding))
    assert lk.Kernel(tmp_path / "a.cu").key == lk.Kernel(KERNEL % 1).key
