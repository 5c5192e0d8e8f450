"""Scratch, several launches, structs, and launches that follow the sizes."""

from pathlib import Path

import numpy as np
import pytest
from products import assert_right, normal

import ladderkit as lk
from ladderkit import cli
from ladderkit.cli.magic import kernel_from_cell
from ladderkit.dims import ceil_div as cdiv

FILE = Path(__file__).parents[1] / "data/split_k.cu"
SOURCE = FILE.read_text()


def first_launch(source=SOURCE, **options):
    usual = {
        "grid": lambda M, N, SLICES: (cdiv(N, 16), cdiv(M, 16), SLICES),
        "scratch": lambda M, N, SLICES: {"parts": ((SLICES, M, N), "f4")},
    }
    return lk.Kernel(source, name="partial_products", **usual | options)


def split_k(old="", new="", **options):
    return first_launch(SOURCE.replace(old, new), **options).then(
        name="add_parts", block=256, grid="cdiv(M*N,256)", bind={"count": lambda M, N: M * N}
    )


def handed_on(zeroed):
    return lk.Kernel(
        SOURCE,
        name="handed_on",
        grid="2*cdiv(N,16),cdiv(M,16)",
        scratch=lambda M, N: {"parts": ((M, N), "f4"), "flags": (cdiv(M, 16) * cdiv(N, 16), "i4")},
        zeroed=zeroed,
    )


@pytest.mark.parametrize(
    "make",
    [
        split_k,
        lambda: split_k().with_params(SLICES=2),
        lambda: split_k("col] = sum", "col] += sum", zeroed=["parts"]),
        lambda: handed_on(["flags"]),
    ],
)
def test_launches_and_scratch_are_one_kernel(make):
    kernel, (a, b) = make(), normal((20, 70, 33))
    assert (verdict := lk.verify(kernel)).ok, verdict
    for _ in range(2):  # What is zeroed is so at every call.
        assert_right(lk.sgemm(a, b, kernel), a, b)


@pytest.mark.parametrize(
    ("make", "kind", "line", "words"),
    [
        (lambda: split_k("col] = sum", "col] += sum"), "uninitialized", 9, "reads parts[0]"),
        (
            lambda: split_k("  parts[(", "  if (blockIdx.z < K) parts[("),
            "uninitialized",
            16,
            "add_parts",
        ),
        (lambda: split_k("blockIdx.z * M + row", "row"), "race", 9, "parts[0]"),
        (lambda: split_k("slice < SLICES", "slice <= SLICES"), "out-of-bounds", 16, "parts[3]"),
        (lambda: split_k("i >= count", "i >= count - 1"), "unwritten", None, "256 threads"),
        (lambda: handed_on(False), "uninitialized", 36, "reads flags[0]"),
    ],
)
def test_a_fault_in_any_launch_has_its_line(make, kind, line, words):
    fault = lk.verify(make()).faults[0]
    assert (fault.kind, fault.line) == (kind, line) and words in fault.message


def test_a_later_launch_may_have_its_own_source_and_is_part_of_the_verdict():
    relu = "__global__ void relu(float* y) { y[threadIdx.x] = fmaxf(y[threadIdx.x], %d); }"
    task = lk.Task(
        [{"n": 32}], lambda rng, n: {"x": rng.normal(size=n)}, lambda x: {"y": x.clip(0)}
    )
    copy = "__global__ void copy(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }"
    first = lk.Kernel(copy, 32, grid=1, task=task)
    right, wrong = (first.then(relu % floor, 32, grid=1) for floor in (0, 1))
    assert [lk.verify(each).ok for each in (first, right, wrong)] == [False, True, False]
    assert len({first.key, right.key, wrong.key}) == 3
    assert "Only the first launch is counted, and not relu" in str(lk.trace(right))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (first_launch, "No launch takes C"),
        (lambda: lk.Kernel(SOURCE, name="handed_on"), "scratch="),
        (lambda: split_k(zeroed=["flags"]), "zeroed names `flags`"),
        (lambda: split_k(zeroed=[1]), "zeroed must be"),
        (lambda: split_k(scratch={"parts": 5}), "`parts` must be a shape and a type"),
        (lambda: split_k(scratch={"parts": (-1, "f4")}), "`parts` must be a shape and a type"),
        (lambda: split_k(scratch=lambda rows: {}), "takes `rows`"),
        (lambda: split_k(scratch={"parts": (9, "f4"), "C": (9, "f4")}), "product's own names"),
        (lambda: split_k(scratch={"parts": (9, "f4"), "more": (9, "f4")}), "scratch `more`"),
        (lambda: first_launch().then(name="add_parts"), "what `count` should be"),
        (lambda: first_launch().then(name="nobody"), "no kernel `nobody`"),
        (lambda: lk.rung("naive").then(), "launches of its own"),
    ],
)
def test_what_cannot_be_launched_is_named(make, words):
    with pytest.raises(lk.LadderError, match=words):
        lk.verify(make())


def test_an_exercise_takes_no_launch_that_would_go_uncounted():
    grade = lk.grade("03_stage_tiles", split_k())
    assert not grade.ok and "one launch" in str(grade)


def test_scratch_from_a_cell_and_a_terminal(capsys):
    launch = ["--kernel", "handed_on", "--block", "16,16", "--grid", "2*cdiv(N,16),cdiv(M,16)"]
    launch += ["--scratch", "parts=M*N,f4", "--scratch", "flags=cdiv(M,16)*cdiv(N,16),i4,zeroed"]
    assert cli.main(["check", str(FILE), *launch]) == 0
    assert lk.verify(kernel_from_cell(" ".join(["mine", *launch]), SOURCE)[1]).ok
    assert cli.main(["check", str(FILE), *launch[:-1], "flags=9999,i4"]) == 1
    assert "reads flags[0], which nothing has written" in capsys.readouterr().out


BODY = """{
  const int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  if (row >= {M} || col >= {N}) return;
  float sum = 0;
  for (int k = 0; k < {K}; ++k) sum += {A}[row * {K} + k] * {B}[k * {N} + col];
  {C}[row * {N} + col] = sum;
}"""
IN_JOB = {name: f"job.{name}" for name in "ABCMKN"}
STRUCTS = {
    "padded": (
        "struct Job { int M; const float *A, *B; short K; float* C; long N; };",
        "Job job",
        IN_JOB,
    ),
    "inherited": (
        "struct Sizes { static const int LIMIT = 9; int M, K, N; };\n"
        "template <class T> struct Job : Sizes {\n"
        "  const T* __restrict__ A; const T* B; T* const C;\n"
        "  __device__ int size() const { return M * N; } };\nusing Floats = Job<float>;",
        "const __grid_constant__ Floats job",
        IN_JOB,
    ),
    "beside others": (
        "typedef struct { int N, K; } Sizes;",
        "const float* A, Sizes job, const float* B, float* C, int M",
        IN_JOB | {name: name for name in "ABCM"},
    ),
    "one for each matrix": (
        "typedef struct { int width, height; float* elements; } Matrix;",
        "const Matrix A, const Matrix B, Matrix C",
        {name: f"{name}.elements" for name in "ABC"}
        | {"M": "C.height", "K": "A.width", "N": "B.width"},
    ),
}


def with_struct(declared, signature, names):
    body = BODY
    for role, name in names.items():
        body = body.replace(f"{{{role}}}", name)
    return lk.Kernel(f"{declared}\n__global__ void k({signature}) {body}")


@pytest.mark.parametrize("style", STRUCTS)
def test_parameters_may_be_fields(style):
    kernel, (a, b) = with_struct(*STRUCTS[style]), normal((20, 70, 33))
    assert (verdict := lk.verify(kernel, [(1, 1, 1), (19, 7, 35)])).ok, verdict
    assert_right(lk.sgemm(a, b, kernel), a, b)


def test_a_stray_access_names_its_field():
    declared, signature, names = STRUCTS["padded"]
    kernel = with_struct(declared, signature, names | {"B": "(job.B + 1)"})
    assert "reads B[1]" in lk.verify(kernel, (1, 1, 1)).faults[0].message


@pytest.mark.parametrize("field", ["int steps[2];", "const int steps[2];", "int2 steps;"])
def test_a_field_that_cannot_be_given_is_named(field):
    declared, signature, names = STRUCTS["padded"]
    with pytest.raises(lk.LadderError, match="`steps` has a type that cannot be passed"):
        with_struct(declared.replace("long N;", f"long N; {field}"), signature, names)


REVERSE = """__global__ void reverse(const float* x, float* y, int n) {
  extern __shared__ float line[];
  const int first = (threadIdx.z * 2 + threadIdx.y) * 8 + threadIdx.x;
  for (int i = first; i < n; i += 64) line[i] = x[i];
  __syncthreads();
  for (int i = first; i < n; i += 64) y[i] = line[n - 1 - i];
}"""
REVERSED = lk.Task(
    [{"n": 1}, {"n": 99}], lambda rng, n: {"x": rng.normal(size=n)}, lambda x: {"y": x[::-1]}
)


def test_a_block_of_three_sizes_and_shared_memory_that_follows_the_sizes():
    kernel = lk.Kernel(REVERSE, (8, 2, 4), shared=lambda n: 4 * n, grid=1, task=REVERSED)
    line = "mine --block 8,2,4 --shared 4*n --grid 1 --task t"
    typed = kernel_from_cell(line, REVERSE, variables={"t": REVERSED})[1]
    assert lk.verify(kernel).ok and typed.key == kernel.key and lk.occupancy(kernel).shared == 396
    x = lk.xp.arange(15_000, dtype=np.float32)  # Past the 48 KiB that a launch gets unasked
    kernel(x=x, y=(y := lk.xp.empty_like(x)), n=len(x))
    assert (y == x[::-1]).all()
    short = lk.Kernel(REVERSE, (8, 2, 4), shared=lambda n: 4 * min(n, 98), grid=1, task=REVERSED)
    assert lk.verify(short).faults[0].kind == "out-of-bounds"
    with pytest.raises(lk.LadderError, match="z stops at 64"):
        lk.Kernel(REVERSE, (1, 1, 128), grid=1, task=REVERSED)


@pytest.mark.parametrize(
    "signature",
    ["const float* x, const __grid_constant__ Map y", "const __grid_constant__ Job job"],
)
def test_a_tasks_output_may_leave_by_a_tensor_map(signature):
    source = """struct alignas(64) Map { char opaque[128]; };
    struct Job { const float* x; Map y; };
    __global__ void twice(%s) {
      __shared__ alignas(128) float row[32];
      row[threadIdx.x] = 2 * JOB x[blockIdx.x * 32 + threadIdx.x];
      asm volatile("fence.proxy.async;" ::: "memory");
      __syncthreads();
      if (threadIdx.x) return;
      asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%%0, {0, %%1}], [%%2];"
                   :: "l"(&JOB y), "r"(blockIdx.x), "r"((unsigned)__cvta_generic_to_shared(row))
                   : "memory");
      asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    }"""
    source = (source % signature).replace("JOB ", "job." if "job" in signature else "")
    task = lk.Task(
        [{"rows": 3}], lambda rng, rows: {"x": rng.normal(size=(rows, 32))}, lambda x: {"y": 2 * x}
    )
    maps = {"y": lk.TensorMap(1, 32, 0, "fp32")}
    kernel = lk.Kernel(source, 32, grid="rows", task=task, tensor_maps=maps)
    assert (verdict := lk.verify(kernel)).ok, verdict
    if lk.current_device().is_hopper or lk.xp is np:
        x = lk.xp.arange(7 * 32, dtype=np.float32).reshape(7, 32)
        kernel(x=x, y=(y := lk.xp.empty_like(x)), rows=7)
        assert (y == 2 * x).all()


@pytest.mark.gpu
def test_several_launches_are_timed_and_profiled_as_a_kernel():
    kernel = split_k()
    row = lk.benchmark([kernel], (256, 512, 256), 1, 3)[kernel]
    assert (row.baseline, row.includes) == ("cuBLAS SGEMM", "end-to-end")
    if (profile := lk.profile(kernel, (64, 96, 64))).origin:
        assert profile.global_store_sectors == lk.trace(kernel, (64, 96, 64)).global_store_sectors
