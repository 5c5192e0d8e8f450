"""The product in other types, layouts and grids, and with BLAS's further arguments."""

import itertools

import numpy as np
import pytest
from products import host, multiply
from samples import TO_TF32, naive

import ladderkit as lk
from ladderkit.errors import InputError


def typed(inputs, output, total="float"):
    return {
        "__global__": "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n__global__",
        "const float*": f"const {inputs}*",
        "float* C": f"{output}* C",
        "float sum": f"{total} sum",
        "A[row * K + k] * B[k * N + col]": f"({total})A[row * K + k] * ({total})B[k * N + col]",
    }


def laid_out(layout):
    by_columns = {
        "A[row * K + k]": "A[k * M + row]",
        "B[k * N + col]": "B[col * K + k]",
        "C[row * N + col]": "C[col * M + row]",
    }
    return dict(itertools.compress(by_columns.items(), (order == "c" for order in layout)))


BLAS = {
    "int N)": "int N, float alpha, float beta, int lda, int ldb, int ldc)",
    "A[row * K": "A[row * lda",
    "B[k * N": "B[k * ldb",
    "C[row * N + col] = sum;": "float& c = C[row * ldc + col];"
    "c = alpha * sum + (beta ? beta * c : 0);",
}
ADDEND = {
    "float* C": "const float* C, float* D, float alpha, float beta",
    "C[row * N + col] = sum;": "D[row * N + col] = alpha * sum + beta * C[row * N + col];",
}
FLAT = {
    "blockIdx.y": "(blockIdx.x / ((N + 7) / 8))",
    "l = blockIdx.x": "l = blockIdx.x % ((N + 7) / 8)",
}
VARIANTS = {
    "half C": (typed("half", "half"), {}),
    "bfloat16": (typed("__nv_bfloat16", "float"), {}),
    "bfloat16 C": (typed("__nv_bfloat16", "__nv_bfloat16"), {}),
    "double": (typed("double", "double", "double"), {}),
    "int": (typed("int", "int", "int"), {}),
    "int8": (typed("signed char", "int", "int"), {}),
    "x @ W.T": (laid_out("rcr"), {"layout": "rcr"}),
    "columns": (laid_out("ccc"), {"layout": "ccc"}),
    "flat grid": (FLAT, {"grid": "cdiv(M,8)*cdiv(N,8)"}),
    "zeroed": ({"= sum;": "+= sum;"}, {"zeroed": True}),
    "tf32": (TO_TF32, {"precision": "tf32"}),
    "BLAS": (BLAS, {}),
    "D": (ADDEND, {}),
    "null": (
        {"int N)": "int N, const float* bias)", "sum = 0": "sum = bias ? bias[col] : 0"},
        {"bind": {"bias": 0}},
    ),
}


@pytest.fixture(params=VARIANTS)
def variant(request):
    return VARIANTS[request.param]


def test_a_right_variant_passes_and_a_wrong_one_fails(variant):
    edits, options = variant
    verdict = lk.verify(naive(edits, **options))
    assert verdict.ok, verdict
    broken = naive(edits | {"k < K;": "k < K - (K == 23);"}, **options)
    assert lk.verify(broken, (9, 23, 10)).faults[0].kind == "wrong-result"


def test_a_call_multiplies_ordinary_arrays_whatever_the_variant(variant):
    edits, options = variant
    a, b = (np.random.default_rng(0).integers(-2, 3, size) for size in ((9, 5), (5, 11)))
    c, _ = multiply(naive(edits, **options), a.astype(np.float32), b.astype(np.float32))
    assert np.array_equal(host(c), a @ b)


@pytest.mark.gpu
def test_a_variant_is_timed_beside_its_like(variant):
    edits, options = variant
    kernel = naive(edits, **options)
    result = lk.benchmark([kernel], (256, 384, 640), repeats=3)
    row = result[kernel]
    like = "bytes" if kernel.precision == "integer" else kernel.precision
    assert result[row.baseline].precision == like and not row.tensor_cores


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("x @ W.T", "--layout rcr"),
        ("columns", "--layout ccc"),
        ("flat grid", "--grid 'cdiv(M,8)*cdiv(N,8)'"),
        ("zeroed", "--zeroed"),
        ("tf32", "--precision tf32"),
    ],
)
def test_without_its_option_a_variant_fails_and_is_told_the_option(name, option):
    verdict = lk.verify(naive(VARIANTS[name][0]))
    assert not verdict.ok and option in str(verdict)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"alpha * sum": "sum"}, "alpha = 3"),
        ({"beta ? beta * c : 0": "0"}, "beta = -2"),
        ({"row * lda": "row * K"}, "step through A by K"),
        ({"k * ldb": "k * N"}, "step through B by N"),
        ({"row * ldc": "row * N"}, "step through C by N"),
    ],
)
def test_an_argument_that_is_taken_must_be_used(mistake, said):
    verdict = lk.verify(naive(BLAS | mistake))
    assert not verdict.ok and said in str(verdict)


def test_reading_c_when_beta_is_0_passes_with_a_note():
    assert "reads C" not in str(lk.verify(naive(BLAS)))
    verdict = lk.verify(naive(BLAS | {"beta ? beta * c : 0": "beta * c"}))
    assert verdict.ok and "reads C when beta is 0" in str(verdict)


def test_doubles_are_held_to_their_own_bound():
    assert not lk.verify(naive(typed("double", "double", "float")), (9, 9, 9)).ok


@pytest.mark.parametrize(
    "grid", ["__import__('os').getpid()", "M ** 99", "M.real", "1.5", "1,1,1,1", "", "M+" * 200]
)
def test_a_grids_formula_is_arithmetic_alone(grid):
    with pytest.raises(InputError, match="A grid's formula"):
        naive(grid=grid)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"grid": "rows"}, "uses `rows`"),
        ({"grid": "M/0"}, "divides by zero"),
        ({"grid": lambda M: M / 2}, "whole numbers"),
        ({"layout": "nt"}, "layout must be"),
        ({"precision": "fp8"}, "precision must be"),
        ({"card": "Voodoo"}, "Voodoo"),
    ],
)
def test_a_bad_option_is_named(options, said):
    with pytest.raises(InputError, match=said):
        lk.verify(naive(**options))
