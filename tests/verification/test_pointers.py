"""FP8, and pointers that do not say what they point to."""

import pytest
from samples import naive

import ladderkit as lk
from ladderkit.elements import E4M3
from ladderkit.errors import InputError

DOUBLING = """#include <cuda_fp16.h>
struct Eight { int4 bits; };
__global__ void f(const CARRIER* x, CARRIER* y) {
  CARRIER v = x[threadIdx.x];
  for (int i = 0; i < 4; ++i) ((half2*)&v)[i] = __hadd2(((half2*)&v)[i], ((half2*)&v)[i]);
  y[threadIdx.x] = v;
}"""
SCALING = """#include <cuda_fp8.h>
__global__ void f(const __nv_fp8_e4m3* x, __nv_fp8_e5m2* y, float scale) {
  y[threadIdx.x] = __nv_fp8_e5m2(scale * float(x[threadIdx.x]));
}"""


def doubling(carrier, given, result):
    task = lk.Task(
        [{"n": 256}],
        lambda rng, n: {"x": rng.standard_normal(n).astype(given)},
        lambda x: {"y": (2 * x).astype(result)},
    )
    return lk.Kernel(DOUBLING.replace("CARRIER", carrier), 32, grid=1, task=task)


@pytest.mark.parametrize("carrier", ["float4", "Eight"])
def test_an_array_behind_any_pointer_has_the_tasks_type(carrier):
    assert lk.verify(doubling(carrier, "f2", "f2")).ok
    with pytest.raises(InputError, match=r"type of `y` does not say.*astype.*half\*"):
        lk.verify(doubling(carrier, "f2", "f8"))
    with pytest.raises(InputError, match="reads FP16 values, but `x`, `y` can only be given float"):
        lk.verify(doubling(carrier, "f4", "f4"))


def test_numpys_default_type_says_nothing():
    with pytest.raises(InputError, match="type of `x` does not say.*float64"):
        lk.verify(doubling("Eight", "f8", "f2"))


def test_a_failure_on_floats_that_were_a_guess_says_so():
    source = "__global__ void f(const int4* x, int4* y) { y[threadIdx.x] = x[threadIdx.x]; }"

    def copy(n):
        inputs = lambda rng, n: {"x": rng.random(n, "f4")}  # noqa: E731
        task = lk.Task([{"n": n}], inputs, lambda x: {"y": x.astype("f4")})
        return str(lk.verify(lk.Kernel(source, 32, grid=1, task=task)))

    assert "passed" in copy(128) and "given floats" not in copy(128)
    assert "given floats for `x`, `y`" in copy(256)


@pytest.mark.parametrize("as_bits", [False, True])
def test_fp8_is_given_as_values_or_as_its_bits(as_bits):
    def scaling(factor):
        def inputs(rng):
            x = rng.standard_normal(256)
            return {"x": x.astype(E4M3).view("u1") if as_bits else x, "scale": 1.7}

        def outputs(x):
            return {"y": factor * (x.astype("u1").view(E4M3).astype(float) if as_bits else x)}

        return lk.Kernel(SCALING, 256, grid=1, task=lk.Task([{"n": 256}], inputs, outputs))

    assert lk.verify(scaling(1.7)).ok
    assert lk.verify(scaling(1.9)).faults[0].kind == "wrong-result"


def fp8_product(output, edits=None):
    typed = {
        "__global__": "#include <cuda_fp8.h>\n__global__",
        "const float*": "const __nv_fp8_e5m2*",
        "float* C": f"{output}* C",
        "A[row * K + k] * B[k * N + col]": "float(A[row * K + k]) * float(B[k * N + col])",
        "= sum;": f"= {output}(sum);",
    }
    return naive(typed | (edits or {}))


@pytest.mark.parametrize("output", ["float", "__nv_fp8_e4m3"])
def test_a_product_may_be_of_fp8(output):
    assert lk.verify(fp8_product(output), (9, 23, 10)).ok


def test_a_product_of_fp8_is_not_excused_its_inputs_rounding():
    verdict = lk.verify(fp8_product("float", {"(sum);": "(sum * 1.02f);"}), (9, 23, 10))
    assert "1.02 times" in verdict.faults[0].message


@pytest.mark.gpu
def test_fp8_reaches_the_hardware():
    for output in ("float", "__nv_fp8_e4m3"):
        kernel = fp8_product(output)
        verdict = lk.verify(kernel, (9, 23, 10))
        assert verdict.ok and verdict.trials[-1].where != "the simulator"
        assert lk.benchmark([kernel], (256, 256, 256), repeats=3)[kernel].ms > 0
