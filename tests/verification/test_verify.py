"""`verify`: what it rejects, what it says, and what it lets reach a GPU."""

import contextlib

import numpy as np
import pytest
from samples import TO_TF32, naive

import ladderkit as lk
from ladderkit.device import H100
from ladderkit.errors import InputError, KernelFault, TooLarge
from ladderkit.kernel import Run
from ladderkit.runtime import backend, cublas
from ladderkit.sim import Simulator
from ladderkit.verification import require_sound

NO_GUARD = {"if (row >= M || col >= N) return;": ""}
NOT_SIMULATED = {"float sum = 0;": 'float sum = 0; asm volatile("pmevent 1;");'}
SWAP_AXES = {"row = blockIdx.y": "row = blockIdx.x", "col = blockIdx.x": "col = blockIdx.y"}


class PretendGpu:
    """Stands where a GPU would: NumPy multiplies, and `damage` may then spoil the arrays."""

    name, xp, device = "gpu", np, H100

    def __init__(self, damage=lambda A, B, C: None):
        self.damage, self.shapes = damage, []

    def run(self, plan, arrays, numbers, whole_tiles=False):
        A, B, C = (arrays[name] for name in "ABC")
        self.shapes.append((*A.shape, B.shape[1]))
        C[...] = A @ B
        self.damage(A, B, C)
        return Run(plan)

    def address(self, array):
        return 0

    def to_host(self, array):
        return array

    def on(self, stream):
        return contextlib.nullcontext()


@pytest.fixture
def gpu(monkeypatch):
    pretend = PretendGpu()
    monkeypatch.setattr(backend, "current", lambda: pretend)
    monkeypatch.setattr(cublas, "gemm", lambda A, B, C, precision: np.matmul(A, B, out=C))
    return pretend


def test_a_right_kernel_passes():
    verdict = lk.verify(naive())
    assert verdict.ok and verdict.faults == [] and verdict.picture is None
    assert {(1, 1, 1), (7, 7, 7), (9, 9, 9)} < set(verdict.shapes)
    assert str(verdict).startswith(f"gemm: passed {len(verdict.shapes)} shapes in the simulator")


@pytest.mark.parametrize(
    ("edits", "kind", "cause"),
    [
        ({"k < K;": "k < K - 1;"}, "wrong-result", "the end of K"),
        ({"k < K;": "k < K / 4 * 4;"}, "wrong-result", "the end of K"),
        ({"k = 0;": "k = 1;"}, "wrong-result", "leaves out k = 0, the start of K"),
        ({"++k": "k += 2"}, "wrong-result", "leaves out k = 1, 3, 5, 7 and more"),
        ({"sum = 0": "sum = A[row * K] * B[col]"}, "wrong-result", "k = 0 more than once"),
        ({"= sum;": "= 2 * sum;"}, "wrong-result", "2 times"),
        ({"= sum;": "+= sum;"}, "wrong-result", "adds to what C held"),
        ({"= sum;": "= row == M - 1 ? NAN : sum;"}, "wrong-result", "is nan"),
        ({"C[row * N + col]": "C[col * M + row]"}, "wrong-result", "C is stored transposed"),
        ({"A[row * K + k]": "A[k * M + row]"}, "wrong-result", "A is read transposed"),
        ({"B[k * N + col]": "B[col * K + k]"}, "wrong-result", "B is read transposed"),
        ({"C[row * N + col]": "C[row * N + N - 1 - col]"}, "wrong-result", "wrong places"),
        ({"A[row * K": "A[threadIdx.y * K"}, "wrong-result", "block's offset"),
        ({"float sum": "int sum"}, "wrong-result", "declared as an integer"),
        (TO_TF32, "wrong-result", "rounding, not indexing"),
        ({"row >= M": "row >= M / 8 * 8"}, "unwritten", "partly filled tiles"),
        ({"C[row * N + col] = sum;": ""}, "unwritten", "stores nothing"),
        (
            {"const float* A": "float* A", "= sum;": "= sum; if (N == 1) A[row * K] = 0;"},
            "wrong-result",
            "changed its input A",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_result_is_told_its_cause(edits, kind, cause):
    verdict = lk.verify(naive(edits))
    assert not verdict.ok
    assert [fault.kind for fault in verdict.faults] == [kind]
    assert cause in verdict.faults[0].message


def test_a_long_sum_hides_neither_a_lost_term_nor_rounded_inputs(gpu):
    def drop_last_term(A, B, C):
        C[...] = A[:, :-1] @ B[:-1]

    def round_inputs(A, B, C):
        C[...] = A.astype(np.float16).astype(np.float32) @ B

    dims = (2, 16_384, 3)
    assert lk.verify("naive", dims).ok
    gpu.damage = drop_last_term
    assert "rounding, not" not in lk.verify("naive", dims).faults[0].message
    gpu.damage = round_inputs
    assert "rounding, not" in lk.verify("naive", dims).faults[0].message


def test_the_root_fault_is_told_at_the_smallest_shape_without_what_follows():
    shapes = [(17, 3, 8), (8, 3, 8), (9, 3, 8)]
    verdict = lk.verify(naive({**NO_GUARD, "k < K;": "k < K - 1;"}), shapes)
    assert [(f.kind, f.line, f.dims) for f in verdict.faults] == [("out-of-bounds", 5, (9, 3, 8))]


def test_reading_c_for_beta_is_no_fault():
    edits = {"int N)": "int N, float alpha, float beta)"}
    store = "= alpha * sum + beta * C[row * N + col];"
    assert lk.verify(naive({**edits, "= sum;": store})).ok
    skips = {**edits, "= sum;": store, "col >= N": "col >= N - 1"}
    assert lk.verify(naive(skips)).faults[0].kind == "unwritten"


def test_a_kernel_with_one_size_is_tried_on_squares():
    verdict = lk.verify(naive({"int M, int K, int N) {": "int N) { const int M = N, K = N;"}))
    assert verdict.ok and all(M == K == N for M, K, N in verdict.shapes)


@pytest.mark.parametrize(
    ("edits", "hint", "cure"),
    [
        (SWAP_AXES, "--rows-on x", {"rows_on": "x"}),
        (
            {"int M, int K, int N) {": "int m, int n, int k_) { const int M = m, K = n, N = k_;"},
            "--bind n=K --bind k_=N",
            {"bind": {"n": "K", "k_": "N"}},
        ),
        (NO_GUARD, "M is a multiple of 8, N of 8", {"multiples": (8, 1, 8)}),
        ({"k < K;": "k < K / 4 * 4;"}, "--multiples 1,4,1", {"multiples": (1, 4, 1)}),
        (
            {**SWAP_AXES, **NO_GUARD},
            "(8, 1, 8)). That holds only if blockIdx.x counts rows",
            {"rows_on": "x", "multiples": (8, 1, 8)},
        ),
    ],
    ids=["rows on x", "K and N", "no guards", "no K tail", "both"],
)
def test_a_hint_names_an_option_that_works(edits, hint, cure):
    verdict = lk.verify(naive(edits))
    assert not verdict.ok and hint in str(verdict)
    assert lk.verify(naive(edits, **cure)).ok


def test_a_plain_bug_gets_no_hint():
    assert "It passes" not in str(lk.verify(naive({"= sum;": "= -sum;"})))


def test_html_keeps_source_as_text_and_draws_wrong_elements():
    script = "<script>alert(1)</script>"
    edits = {**NO_GUARD, "B[k * N + col];": f"B[k * N + col]; // {script}"}
    html = lk.verify(naive(edits, label=script))._repr_html_()
    assert "<script" not in html and html.count("&lt;script&gt;") >= 2
    assert "<img" in lk.verify(naive({"col >= N": "col >= N - 1"}))._repr_html_()


@pytest.mark.parametrize("dims", [5, (1, 2), (0, 1, 1), "123", [], [(1, 1, 1), (1.5, 1, 1)]])
def test_nonsense_dims_are_refused(dims):
    with pytest.raises(InputError):
        lk.verify(naive(), dims)


def test_without_a_gpu_a_large_shape_is_refused(no_gpu):
    with pytest.raises(TooLarge, match="256, 256, 256"):
        lk.verify(naive(), (4096, 4096, 4096))


def test_without_a_gpu_not_simulated_is_no_pass(no_gpu):
    verdict = lk.verify(naive(NOT_SIMULATED))
    assert not verdict.ok and not verdict.faults
    assert "not simulated" in str(verdict) and "pmevent" in verdict.not_simulated


def test_a_fallback_is_reported_as_what_ran(no_gpu):
    verdict = lk.verify("wmma", (17, 16, 16))
    assert verdict.ok and verdict.ran == "warp_tiled" and "multiple of 16" in verdict.fallback
    assert "wmma did not run; warp_tiled" in str(verdict) and "FP32 bound" in str(verdict)


def test_a_rung_is_tried_on_shapes_that_its_own_code_takes(no_gpu):
    verdict = lk.verify(lk.rung("wmma", BM=32, BN=32, WM=16, WN=16))
    assert (verdict.ok, verdict.ran, verdict.fallback) == (True, "wmma", None)


def test_a_sound_kernel_goes_on_to_the_gpu_beside_cublas(gpu):
    verdict = lk.verify(naive())
    assert verdict.ok and set(gpu.shapes) == set(verdict.shapes)
    assert "in the simulator and on NVIDIA H100" in str(verdict) and "cuBLAS" in str(verdict)


@pytest.mark.parametrize("dims", [None, (9, 9, 9), (401, 400, 400)])
def test_a_faulty_kernel_never_reaches_the_gpu(gpu, dims):
    assert lk.verify(naive(NO_GUARD), dims).faults[0].kind == "out-of-bounds"
    assert gpu.shapes == []


def test_a_large_shape_that_needs_no_guards_reaches_the_gpu(gpu):
    verdict = lk.verify(naive(NO_GUARD), (400, 400, 400))
    assert verdict.ok and set(gpu.shapes) == {(400, 400, 400)} and len(verdict.shapes) > 3


def test_the_gpu_alone_decides_what_is_not_simulated(gpu):
    verdict = lk.verify(naive(NOT_SIMULATED))
    assert verdict.ok and gpu.shapes and "Not simulated" in str(verdict)


def test_a_rung_goes_straight_to_the_gpu(gpu):
    assert {trial.where for trial in lk.verify("tiled").trials} == {H100.name}


@pytest.mark.parametrize(("offset", "side"), [(-1, "before"), (6, "after")])
def test_guard_bands_catch_a_stray_store(gpu, offset, side):
    def stray_store(A, B, C):
        C.base[(C.base.size - C.size) // 2 + offset] = 0

    gpu.damage = stray_store
    fault = lk.verify("naive", (2, 2, 3)).faults[0]
    assert fault.kind == "out-of-bounds" and f"{side} C" in fault.message


def test_require_sound_allows_only_shapes_that_need_no_guard():
    require_sound(naive())
    require_sound(naive(NO_GUARD), (4096, 4095, 4096))
    for dims in (None, (4096, 4096, 4092)):
        with pytest.raises(KernelFault, match="out-of-bounds"):
            require_sound(naive(NO_GUARD), dims)


def test_require_sound_simulates_a_kernel_once(monkeypatch):
    require_sound(naive())
    monkeypatch.setattr(Simulator, "run", lambda *args: pytest.fail("simulated again"))
    require_sound(naive())


@pytest.mark.gpu
def test_a_readers_kernel_passes_on_the_hardware_at_a_large_shape():
    verdict = lk.verify(naive(), (1023, 1025, 1021))
    last = verdict.trials[-1]
    assert verdict.ok and last.dims == (1023, 1025, 1021) and last.where != "the simulator"
    assert last.cublas.ok


@pytest.mark.gpu
def test_bound_parameters_reach_the_hardware():
    edits = {
        "const float* A, const float* B, float* C, int M, int K, int N": "size_t M, int N, "
        "long long K, float alpha, const float* A, const float* B, double beta, float* C",
        "= sum;": "= alpha * sum + beta * C[row * N + col];",
    }
    verdict = lk.verify(naive({**edits, **SWAP_AXES}, rows_on="x"))
    assert verdict.ok and verdict.trials[-1].where != "the simulator"


@pytest.mark.gpu
def test_a_wrong_result_is_explained_on_the_hardware():
    kernel = naive({"k < K;": "k < K - 1;"})
    kernel.trusted = True  # It stays within its arrays, so it may skip the simulator.
    verdict = lk.verify(kernel)
    assert "the end of K" in verdict.faults[0].message and verdict.picture is not None
    assert verdict.trials[0].where != "the simulator"


@pytest.mark.parametrize("dims", [(1024, 1024, 1024), (4096, 4096, 4096), (4096, 1, 4096)])
def test_a_large_product_is_refused_before_any_launch(no_gpu, monkeypatch, dims):
    monkeypatch.setattr(Simulator, "launch", lambda *args: pytest.fail("It was launched."))
    M, K, N = dims
    a, b = np.broadcast_to(1.0, (M, K)), np.broadcast_to(1.0, (K, N))
    c = np.ones((M, N), np.float32)
    advice = rf"\(256, {min(K, 256)}, 256\) would do"
    for kernel in (naive(), lk.rung("split"), lk.rung("auto")):
        with pytest.raises(TooLarge, match=advice):
            kernel.run_on(Simulator(), a, b, c, dims)
    with pytest.raises(TooLarge, match=advice):
        lk.sgemm(a, b)
    assert (c == 1).all()


def test_a_hint_gives_the_least_multiple(no_gpu):
    verdict = lk.verify(naive({"k < K;": "k < K - (K % 4 == 2);"}))
    assert verdict.faults[0].kind == "wrong-result" and "--multiples 1,4,1 " in str(verdict)


TILE = "__shared__ float s[8][8]; const int x = threadIdx.x, y = threadIdx.y;"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("s[y][x] = 0; __syncthreads(); sum = s[7][7];", "threads of this block have returned"),
        ("volatile float* v = s[y]; v[x] = x; sum = v[0];", "__syncwarp()"),
        ("if (x + y == 0) *C = 0; atomicAdd(C, 1);", "only beside other atomics"),
    ],
)
def test_the_likely_cause_fits_the_code(no_gpu, code, cause):
    kernel = naive({"float sum = 0;": f"float sum = 0; {TILE} {code}"})
    assert cause in lk.verify(kernel, (3, 3, 3)).faults[0].message


def test_a_kernel_that_is_right_for_one_tile_of_k_gets_no_hint(no_gpu):
    edits = {"k < K;": "k < min(K, 6);", ".y * 8": ".y * 6", ".x * 8": ".x * 6"}
    verdict = lk.verify(naive(edits, tile=6, block=(6, 6)), (6, 7, 6))
    assert verdict.faults[0].kind == "wrong-result" and not verdict.notes


def test_soundness_belongs_to_the_exact_program():
    def edited(statement, above=""):
        line = f'  if (M < 0) printf("http://x"); {statement}\n  C[row * N + col] = sum;'
        source = above + lk.rung("naive").source.replace("  C[row * N + col] = sum;", line)
        return lk.Kernel(source, (32, 32), 32)

    require_sound(edited(""))
    lines = []
    for above in ("", "// One line more\n"):
        with pytest.raises(KernelFault, match="out-of-bounds") as caught:
            require_sound(edited("C[M * N] = 0;", above))
        lines.append(caught.value.fault.line)
    assert lines[1] == lines[0] + 1
