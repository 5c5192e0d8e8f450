"""Kernels with a task of their own go wherever a product goes."""

import numpy as np
import pytest
from samples import naive, softmax

import ladderkit as lk
from ladderkit.benchmarking import Benchmark
from ladderkit.errors import InputError, TooLarge

FUSED = {"int N)": "int N, const float* bias)", "= sum;": "= fmaxf(sum + bias[col], 0);"}
RELU = lk.Task(
    cases=[{"M": 1, "K": 1, "N": 1}, {"M": 19, "K": 23, "N": 17}],
    inputs=lambda rng, M, K, N: {
        "A": rng.standard_normal((M, K), "f4"),
        "B": rng.standard_normal((K, N), "f4"),
        "bias": rng.standard_normal(N, "f4"),
    },
    outputs=lambda A, B, bias: {"C": np.maximum(A @ B + bias, 0)},
)


def elementwise(signature, body, inputs, outputs, **options):
    source = f"""#include <cuda_fp16.h>
    __global__ void f({signature}, int n) {{
      const int i = blockIdx.x * 64 + threadIdx.x;
      if (i < n) {{ {body} }}
    }}"""
    task = lk.Task([{"n": 1}, {"n": 1000}], inputs, outputs)
    return lk.Kernel(source, 64, grid="cdiv(n,64)", task=task, **options)


def normal_x(rng, n):
    return {"x": rng.standard_normal(n, "f4")}


@pytest.mark.parametrize("make", [softmax, lambda: naive(FUSED, task=RELU)], ids=["soft", "relu"])
def test_a_right_kernel_passes_its_cases(make):
    verdict = lk.verify(make())
    assert verdict.ok and len(verdict.shapes) == 2 and "task's tolerance" in str(verdict)


@pytest.mark.parametrize(
    ("edits", "kind", "line", "said"),
    [
        ({"d = 16": "d = 8"}, "wrong-result", None, "rows=5, cols=333"),
        ({"i < cols; i += 32) sum": "i <= cols; i += 32) sum"}, "out-of-bounds", 4, "x[1]"),
        ({"i += 32) y": "i += 64) y"}, "unwritten", None, "y[0][32] was never written"),
    ],
)
def test_a_wrong_kernel_is_told_in_the_tasks_own_names(edits, kind, line, said):
    (fault,) = lk.verify(softmax(edits)).faults
    assert (fault.kind, fault.line) == (kind, line) and said in str(fault)


def test_a_missing_epilogue_fails():
    assert not lk.verify(naive(FUSED | {"= sum;": "= sum + bias[col];"}, task=RELU)).ok


def test_an_array_may_be_updated_in_place():
    def axpy(body):
        return elementwise(
            "float a, const float* x, float* y",
            body,
            lambda rng, n: normal_x(rng, n) | {"y": rng.random(n, "f4"), "a": 2.5},
            lambda a, x, y: {"y": a * x + y},
        )

    assert lk.verify(axpy("y[i] += a * x[i];")).ok
    assert lk.verify(axpy("y[i] = a * x[i];")).faults[0].kind == "wrong-result"


def test_a_sum_that_cancels_is_judged_by_the_size_of_its_terms():
    def centred(rng, n):
        x = rng.standard_normal(n)
        return {"x": (x - x.mean()).astype("f4")}

    def total(body, **options):
        outputs = lambda x: {"s": x.sum()}  # noqa: E731
        return elementwise("const float* x, float* s", body, centred, outputs, **options)

    assert lk.verify(total("atomicAdd(s, x[i]);", zeroed=True)).ok
    assert not lk.verify(total("if (i != 7) atomicAdd(s, x[i]);", zeroed=True)).ok
    assert "--zeroed" in str(lk.verify(total("atomicAdd(s, x[i]);")))


def test_the_tolerance_follows_the_outputs_type():
    def scaled(kind, body):
        return elementwise(f"const float* x, {kind}* y", body, normal_x, lambda x: {"y": x / 3})

    assert lk.verify(scaled("half", "y[i] = x[i] / 3;")).ok
    assert not lk.verify(scaled("float", "y[i] = half(x[i] / 3);")).ok


def test_integers_must_be_exact():
    def doubled(body):
        inputs = lambda rng, n: {"x": rng.integers(10**8, size=n)}  # noqa: E731
        return elementwise("const int* x, int* y", body, inputs, lambda x: {"y": 2 * x})

    assert lk.verify(doubled("y[i] = 2 * x[i];")).ok
    assert not lk.verify(doubled("y[i] = 2 * x[i] + (i == 999);")).ok


def test_a_given_tolerance_is_the_one_used():
    sloppy = {"/ sum;": "/ sum * 1.001f;"}
    assert not lk.verify(softmax(sloppy)).ok
    assert lk.verify(softmax(sloppy, {"tolerance": 2e-3})).ok


def test_bind_renames_a_parameter():
    assert lk.verify(softmax({"float* y": "float* out", " y[": " out["}, bind={"out": "y"})).ok


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"inputs": lambda width: {}}, "takes `width`"),
        ({"inputs": lambda: 1 / 0}, "inputs raised ZeroDivisionError"),
        ({"inputs": lambda: np.ones(3)}, "must give a dict"),
        ({"inputs": lambda: {"z": np.ones(3)}}, "no pointer `z`"),
        ({"outputs": lambda x: {"probabilities": x}}, "cannot write `probabilities`"),
        ({"outputs": lambda x: {"x": x}}, "cannot write `x`"),
        ({"outputs": lambda x: {"y": x * np.nan}}, "holds NaN"),
        ({"outputs": lambda: {}}, "nothing to check"),
        ({"cases": []}, "cases must be a list"),
        ({"cases": [{"rows": 1, "cols": 1}, {"rows": 1}]}, "sizes are dict"),
        ({"tolerance": -1}, "tolerance must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_task_that_does_not_fit_is_told_why(task, said):
    with pytest.raises(InputError, match=said):
        lk.verify(softmax(task=task))


def test_a_task_without_m_k_and_n_needs_a_grid():
    with pytest.raises(InputError, match="grid=lambda rows"):
        lk.verify(softmax(grid=None))


def test_arrays_past_the_simulators_limit_are_refused_before_they_are_made():
    with pytest.raises(TooLarge, match="too large for the simulator"):
        lk.trace(softmax(), {"rows": 10**6, "cols": 10**6})


def test_trace_and_occupancy_take_a_task():
    counts = lk.trace(softmax(), {"rows": 8, "cols": 1024})
    assert (counts.global_load_sectors, counts.global_store_sectors) == (2 * 8 * 128, 8 * 128)
    assert lk.occupancy(softmax()).fraction == 0.5  # 32 blocks of one warp, of 64 warps


def test_grade_sets_a_task_aside_and_says_so():
    grade = lk.grade("02_first_kernel", softmax())
    assert not grade.ok and "own task is set aside" in str(grade)


def test_the_explorer_and_a_sweep_take_a_task():
    kernel = softmax({"__global__": "#define T 32\n__global__", "+= 32": "+= T"})
    sizes = {"rows": 64, "cols": 256}
    explorer = lk.experiments.tiles(kernel, sizes, T=(32, 64))
    assert "Global sectors" in explorer.html and "lk-problem" not in explorer.html
    explorer.set(T=64)
    assert "never written" in explorer.html
    shown = "load sectors" if lk.xp is np else "GB/s at 64 × 256"
    assert shown in repr(lk.experiments.sweep(kernel, sizes, T=(32,)))


def test_tasks_of_different_sizes_are_not_timed_together():
    with pytest.raises(InputError, match="one task at a time"):
        lk.benchmark([softmax(), "tiled"], {"rows": 8, "cols": 8})


@pytest.mark.gpu
def test_a_task_is_timed_beside_a_copy_and_can_be_saved(tmp_path):
    kernel = softmax()
    assert lk.verify(kernel, {"rows": 4096, "cols": 4096}).trials[-1].where != "the simulator"
    result = lk.benchmark([kernel], {"rows": 4096, "cols": 4096}, repeats=3)
    copy, row = result.rows
    assert row is result[kernel] and row.baseline == copy.label and not row.tflops
    assert row.gbps == pytest.approx(2 * 4 * 4096**2 / row.ms / 1e6)
    assert "GB/s" in str(result) and "<img" in result.plot()._repr_html_()
    result.save(tmp_path / "saved.json")
    loaded = Benchmark.load(tmp_path / "saved.json")
    assert (loaded.dims, loaded.rows) == (result.dims, result.rows)


@pytest.mark.gpu
def test_a_fused_product_is_timed_beside_cublas():
    kernel = naive(FUSED, task=RELU)
    result = lk.benchmark([kernel], (256, 256, 256), repeats=3)
    assert result[kernel].baseline == result.rows[0].label and result.rows[0].is_cublas


OUTER = """__global__ void add(const float* x, const float* b, float* y, int M, int K, int N) {
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  if (row < M && col < N) y[row * N + col] = x[row * K] + b[col];
}"""


@pytest.mark.parametrize("case", [(40, 3, 50), (32, 32, 32)])
def test_sizes_named_m_k_and_n_make_no_gemm(case):
    task = lk.Task(
        [dict(zip("MKN", case, strict=True))],
        lambda rng, M, K, N: {"x": rng.random((M, K)), "b": rng.random(N)},
        lambda x, b: {"y": x[:, :1] + b},
    )
    kernel = lk.Kernel(OUTER, task=task)
    assert lk.verify(kernel).ok and task.flops(case) == 0
    assert "multiply-adds" not in repr(lk.review(kernel))
    run = lk.benchmark(kernel, repeats=1)
    assert run.dims == case and not any(row.is_cublas or row.tflops for row in run)
    assert lk.tasks.bias_relu.flops((2, 3, 4)) == 2 * 24
