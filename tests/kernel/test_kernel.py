"""`Kernel`: how parameters are bound, and what is launched."""

import numpy as np
import pytest

import ladderkit as lk
from ladderkit import compiler
from ladderkit.errors import InputError, LaunchError
from ladderkit.kernel.kernel import MAX_GRID_ROWS
from ladderkit.sim import Simulator

POINTERS = "const float* A, const float* B, float* C"


class Recorder(Simulator):
    """A backend that keeps each launch in place of running it."""

    def __init__(self):
        super().__init__(device=lk.H100)
        self.launches = []

    def launch(self, program, grid, block, args, *rest):
        self.launches.append((grid, tuple(args)))


def kernel(parameters, before="", **options):
    return lk.Kernel(f"{before}\n__global__ void gemm({parameters}) {{}}", **options)


def launches(k, dims):
    M, K, N = dims
    backend = Recorder()
    A, B, C = np.full((M, K), 1, k.dtype), np.full((K, N), 2, k.dtype), np.full((M, N), 3, "f")
    k.run_on(backend, A, B, C, dims)
    return backend.launches


@pytest.mark.parametrize(
    ("parameters", "roles"),
    [
        (f"{POINTERS}, int M, int N, int K", "A B C M N K"),
        (
            "int M, int N, int K, float alpha, float *A, const float *B, float beta, float *C",
            "M N K alpha A B beta C",
        ),
        ("float* d_C, float* d_B, float* d_A, size_t k, size_t m, size_t n", "C B A K M N"),
        ("float *dB, float *dA, float *dC, unsigned dimN, int dim_m, int K_", "B A C N M K"),
        ("float* __restrict__ matB, float a[], float* c_ptr, int N", "B A C size"),
        ("float* out, const float* x, const float* y, int Width", "C A B size"),
        ("float* M, float* N, float* P, int Width", "A B C size"),
        ("float* Md, float* Nd, float* Pd, int Width", "A B C size"),
        ("float* Cd, float* Ad, float* Bd, int Width", "C A B size"),
        (
            "int m, int n, int k, float* a, int lda, float* b, int ldb, float* c, int ldc",
            "M N K A lda B ldb C ldc",
        ),
        (
            f"{POINTERS}, int numARows, int numAColumns, int numBRows, int numBColumns",
            "A B C M K K N",
        ),
        ("float* C, float* A, float* B, int wA, int wB", "C A B K N"),
        (f"{POINTERS}, /* rows, */ int rows, int cols, // outer\n int inner = 1", "A B C M N K"),
    ],
)
def test_parameters_are_bound_by_name(parameters, roles):
    assert kernel(parameters).binding.roles == tuple(roles.split())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (f"{POINTERS}, int m, int n, int p", "unclear what `p`.*--bind p="),
        (f"{POINTERS}, int x, int y, int z", "unclear what `x`, `y`, `z`"),
        (f"{POINTERS}, int M, int N", "unclear which sizes `M`, `N`"),
        (f"{POINTERS}, int K", "unclear which sizes `K`"),
        (f"{POINTERS}, int rows, int cols, int width", "unclear which sizes"),
        (f"{POINTERS}, int M, int K, int N, bool transpose", "unclear what `transpose`"),
        (f"{POINTERS}, const float* bias, int N", "unclear which matrix `bias`"),
        ("float* x, float* y, float* z, int N", "unclear which matrix `x`"),
        (POINTERS, "takes no sizes"),
        (f"{POINTERS}, int, int, int", "needs a type and a name"),
        (f"{POINTERS}, dim3 shape", "cannot be passed"),
        ("const dim3* A, const dim3* B, float* C, int N", "unknown type"),
        ("const float* A, const float* B, int* C, int N", "C holds integers"),
        ("const half* A, const float* B, float* C, int N", "same type"),
    ],
)
def test_an_unclear_binding_is_never_guessed(parameters, message):
    with pytest.raises(InputError, match=message):
        kernel(parameters)


def test_the_reader_can_answer():
    parameters = f"{POINTERS}, int m, int n, int p, bool flag"
    k = kernel(parameters, bind={"n": "K", "p": "N", "flag": 0})
    assert launches(k, (2, 3, 5))[0][1][3:] == (2, 3, 5, 0)
    assert k.key != kernel(parameters, bind={"p": "K", "flag": 0}).key
    with pytest.raises(InputError, match="unclear which sizes"):  # Now two of them are N.
        kernel(parameters, bind={"p": "N", "flag": 0})
    with pytest.raises(InputError, match="no parameter `q`"):
        kernel(parameters, bind={"q": "K"})
    with pytest.raises(InputError, match="not 'Q'"):
        kernel(parameters, bind={"p": "Q"})


def test_numbers_are_passed_in_the_kernels_own_types():
    k = kernel(
        "size_t N, index K, unsigned M, T alpha, const T* B, const T* A, double beta, float* C, "
        "long long lda, short ldb",
        before="typedef std::int64_t index;\ntemplate <typename T>",
        name="gemm<float>",
    )
    N, K, M, alpha, B, A, beta, C, lda, ldb = launches(k, (2, 3, 5))[0][1]
    numbers = [(x.item(), x.dtype.name) for x in (N, K, M, alpha, beta, lda, ldb)]
    assert numbers == [
        (5, "int64"), (3, "int64"), (2, "int32"), (1, "float32"), (0, "float64"),
        (3, "int64"), (5, "int16"),
    ]  # fmt: skip
    assert (A[0, 0], B[0, 0], C[0, 0]) == (1, 2, 0)  # With beta, C starts finite.


def test_half_inputs_are_seen_in_the_signature():
    parameters = "const __half* A, const __half* B, float* C, int M, int K, int N"
    assert (kernel(parameters).dtype, kernel(parameters).precision) == (np.float16, "fp16")
    with pytest.raises(InputError, match="dtype is float32, but .* float16"):
        kernel(parameters, dtype=np.float32)


def test_types_come_from_the_compiler():
    before = """#include <cuda_fp16.h>
    #if HALVES
    typedef half real;
    #else
    typedef float real;
    #endif
    template <class T> struct Wide { using type = long long; };"""
    parameters = "const real* A, const real* B, float* C, Wide<real>::type N"
    k = kernel(parameters, before, params={"HALVES": 0})
    assert (k.dtype, k.with_params(HALVES=1).dtype) == (np.float32, np.float16)
    assert launches(k, (2, 2, 2))[0][1][3].dtype == np.int64


def test_a_subclass_is_bound_like_any_kernel():
    class Mine(lk.Kernel):
        pass

    source = "#include <cuda_fp16.h>\n" + lk.rung("naive").source.replace(
        "const float*", "const half*"
    )
    mine = Mine(
        source.replace("sum += ", "sum += (float)").replace("* B[", "* (float)B["), (32, 32), 32
    )
    assert (mine.dtype, mine.trusted) == (np.float16, False)
    assert lk.sgemm([[1, 2]], [[3], [4]], mine).item() == 11


@pytest.mark.parametrize("name", lk.LADDER[:7])
def test_a_rungs_binding_is_that_of_its_file(name):
    rung = lk.rung(name)
    assert rung.binding == lk.Kernel(rung.source, rung.block, rung.tile).binding


def test_rows_can_lie_on_either_axis():
    parameters = f"{POINTERS}, int M, int K, int N"
    assert kernel(parameters, tile=(4, 8)).grid((9, 1, 33)) == (5, 3)
    assert kernel(parameters, tile=(4, 8), rows_on="x").grid((9, 1, 33)) == (3, 5)


def test_a_shape_that_the_kernel_cannot_take_is_refused():
    with pytest.raises(InputError, match="must be equal"):
        launches(kernel(f"{POINTERS}, int N"), (4, 4, 5))
    with pytest.raises(InputError, match=r"multiples of \(4, 4, 4\)"):
        launches(kernel(f"{POINTERS}, int M, int K, int N", multiples=4), (4, 4, 5))


def test_a_tall_product_is_launched_in_slabs():
    k = kernel(f"int N, int K, int M, {POINTERS}", tile=1)
    found = [(grid, args[2], len(args[3])) for grid, args in launches(k, (MAX_GRID_ROWS + 3, 1, 1))]
    assert found == [((1, MAX_GRID_ROWS), MAX_GRID_ROWS, MAX_GRID_ROWS), ((1, 3), 3, 3)]


def test_the_launch_shape_follows_the_parameters():
    k = kernel(
        f"{POINTERS}, int N",
        before="#define T 8",
        block=lambda T: (T, T),
        tile=lambda p: 2 * p["T"],
        shared=lambda T: 4 * T,
    ).with_params(T=4)
    assert (k.block, k.tile, k.shared, k.label) == ((4, 4), (8, 8), 16, "gemm(T=4)")
    with pytest.raises(LaunchError, match="limit is 1024"):
        k.with_params(T=64)
    with pytest.raises(InputError, match="no parameter U. It has: T"):
        k.with_params(U=1)


@pytest.mark.parametrize(
    "options",
    [
        {"block": 0},
        {"block": "16,16"},
        {"tile": (1, 2, 3)},
        {"tile": 4096},
        {"shared": -1},
        {"dtype": "nonsense"},
        {"dtype": np.float64},
        {"rows_on": "z"},
        {"multiples": (0, 1, 1)},
        {"params": {"X": "1\n2"}},
        {"params": "TILE=4"},
        {"params": 4},
        {"bind": "p=N"},
        {"bind": {"N": ["K"]}},
        {"name": 3},
    ],
    ids=str,
)
def test_nonsense_options_are_refused(options):
    with pytest.raises(InputError):
        kernel(f"{POINTERS}, int N", **options)


@pytest.mark.parametrize("name", ["gemma.cu", "wgmma.mbarrier.bf16.f16.trap;%ctaid.y.cu"])
def test_only_a_kernels_own_instructions_say_what_it_uses(tmp_path, name):
    naive = lk.rung("naive").source.replace("sgemm_naive", "mma")
    (tmp_path / name).write_text(f'#include "07_wmma.cu"\n{naive}', encoding="utf-8")
    kernel = lk.Kernel(tmp_path / name)
    assert not kernel.tensor_cores and not compiler.needs_hopper(kernel.program)
    ptx = compiler.compile_simulated(kernel.program)
    assert ptx.uses("fma") and ptx.uses("%ctaid.y") and ptx.uses("wmma.mma", anywhere=True)
    assert not ptx.uses("wgmma", "mbarrier", "bf16", "f16", "trap", "%ctaid.z")
    assert lk.Kernel(tmp_path / name, name="sgemm_wmma").tensor_cores
