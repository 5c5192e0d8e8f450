"""A task's kernel on a program's own arrays, and beside a peer of its own."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from products import host
from samples import naive

import ladderkit as lk
from ladderkit import cli
from ladderkit.benchmarking import Benchmark
from ladderkit.errors import InputError
from ladderkit.problems.extents import Extents
from ladderkit.runtime.backend import has_gpu
from ladderkit.runtime.owners import Owner, TorchOwner

SOURCE = """#include <cuda_bf16.h>
__global__ void flip(const ELEMENT* x, ELEMENT* y, float scale, int cols) {
  for (int i = threadIdx.x; i < cols; i += 32)
    y[blockIdx.x * cols + i] = scale * float(x[blockIdx.x * cols + cols - 1 - i]);
}"""
TASK = """import ladderkit as lk
flip = lk.Task(
    [dict(rows=1, cols=1), dict(rows=3, cols=45)],
    lambda rng, rows, cols: dict(x=rng.standard_normal((rows, cols)), scale=0.5),
    lambda x, scale: dict(y=scale * x[:, ::-1]),
    **OPTIONS,
)
"""
VALUES = np.arange(35, dtype=np.float32).reshape(5, 7)
SIZES = {"rows": 5, "cols": 7}


def flip(element="float", **options):
    exec(TASK, names := {"OPTIONS": options})
    return lk.Kernel(SOURCE, 32, grid="rows", params={"ELEMENT": element}, task=names["flip"])


@pytest.fixture(scope="module")
def kernel():
    return flip()


@pytest.fixture
def copies(monkeypatch):
    made = []
    for owner in (Owner, TorchOwner):
        monkeypatch.setattr(owner, "copy", lambda *args, real=owner.copy: made.append(real(*args)))
    return made


@pytest.mark.parametrize("kind", ["float32", "bfloat16"])
@pytest.mark.parametrize("library", ["numpy", "xp", "torch"])
def test_it_is_called_by_names_with_no_copy(library, kind, copies):
    kernel = flip("float" if kind == "float32" else "__nv_bfloat16")
    if library == "torch":
        torch = pytest.importorskip("torch")
        x = torch.tensor(VALUES).to("cuda" if has_gpu() else "cpu", getattr(torch, kind))
    else:
        x = (np if library == "numpy" else lk.xp).asarray(VALUES.astype(kind))
    y = x + x
    for scale in (2, -0.25):
        kernel(x=x, y=y, scale=scale, **SIZES)
        found = y.float().cpu().numpy() if library == "torch" else host(y)
        assert np.array_equal(found, scale * VALUES[:, ::-1])
    assert not copies or (library == "numpy" and has_gpu())


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x, spare: (x, x),
        lambda x, spare: (x.T.copy().T, spare[:35].reshape(7, 5).T),
        lambda x, spare: (x[::-1].copy()[::-1], spare[::2].reshape(5, 7)),
        lambda x, spare: (x, spare[1:36].reshape(5, 7)),
    ],
    ids=["in place", "by columns", "strided", "misaligned"],
)
def test_an_array_that_lies_otherwise_gives_the_same(kernel, arrange):
    x, y = arrange(lk.xp.array(VALUES), lk.xp.zeros(70, np.float32))
    kernel(x=x, y=y, scale=1, **SIZES)
    assert np.array_equal(host(y), VALUES[:, ::-1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, y: {"x": x.astype(np.float64)}, "^x must hold float32, not float64"),
        (lambda x, y: {"x": x.T}, r"x must have the shape \(5, 7\), not \(7, 5\)"),
        (lambda x, y: {"y": y[:4]}, r"y must have the shape \(5, 7\)"),
        (lambda x, y: {"rows": 6}, r"With rows=6, cols=7, x must have the shape \(6, 7\)"),
        (lambda x, y: {"rows": 2**40}, "must have the shape"),
        (lambda x, y: {"rows": -1}, "size rows"),
        (lambda x, y: {"cols": 7.5}, "^cols must be a whole number"),
        (lambda x, y: {"scale": x}, "^scale must be a number"),
        (lambda x, y: {"y": VALUES.tolist()}, "^y must be an array"),
        (lambda x, y: {"y": lk.xp.broadcast_to(y[0], y.shape)}, "^y is (read-only|broadcast)"),
        (lambda x, y: {"bias": x}, "takes no bias"),
    ],
)
def test_what_does_not_fit_is_refused_by_name_and_nothing_is_written(kernel, change, words):
    x, y = lk.xp.array(VALUES), lk.xp.zeros((5, 7), np.float32)
    with pytest.raises(lk.LadderError, match=words):
        kernel(**{"x": x, "y": y, "scale": 1, **SIZES} | change(x, y))
    assert not y.any()


def test_a_call_in_the_wrong_form_is_told_the_right_one(kernel):
    x = lk.xp.array(VALUES)
    for call in (lambda: kernel(x, x, 1, 7), lambda: lk.sgemm(x, x.T, kernel)):
        with pytest.raises(lk.LadderError, match=r"names.* k\(x=…, y=…, scale=…, cols=…, rows=…"):
            call()
    with pytest.raises(lk.LadderError, match="takes no `bias`"):
        naive()(x, x.T, x, 5, 7, 5, bias=x)


def test_a_size_that_only_makes_the_data_may_be_left_out():
    task = lk.Task(
        [SIZES | {"spread": 3}],
        lambda rng, rows, cols, spread: {"x": rng.normal(0, spread, (rows, cols)), "scale": 1},
        lambda x: {"y": x[:, ::-1]},
    )
    kernel = lk.Kernel(SOURCE, 32, grid="rows", params={"ELEMENT": "float"}, task=task)
    for more in ({}, {"spread": 9}):
        kernel(x=lk.xp.array(VALUES), y=(y := lk.xp.zeros((5, 7), "f4")), scale=1, **SIZES | more)
        assert np.array_equal(host(y), VALUES[:, ::-1])
    with pytest.raises(lk.LadderError, match="lacks rows"):
        kernel(x=y, y=y, scale=1, cols=7)


def test_an_empty_call_does_nothing(kernel):
    x = lk.xp.zeros((0, 7), np.float32)
    assert kernel(x=x, y=x.copy(), scale=1, rows=0, cols=7).ran == "flip"


def test_in_place_masks_unsigned_numbers_and_two_outputs():
    source = """__global__ void mix(unsigned* h, unsigned* old, const bool* mask, unsigned seed) {
      old[threadIdx.x] = h[threadIdx.x];
      if (mask[threadIdx.x]) h[threadIdx.x] ^= seed;
    }"""
    task = lk.Task(
        [{"n": 4}],
        lambda n: {"h": np.arange(n), "mask": np.arange(n) > 1, "seed": 5},
        lambda h, mask, seed: {"h": h ^ seed * mask, "old": h},
    )
    kernel, xp = lk.Kernel(source, 4, grid=1, task=task), lk.xp
    h, old = xp.arange(8, dtype=np.uint32)[::2], xp.zeros(4, np.uint32)
    rest = {"mask": xp.array([True, False] * 2), "seed": 2**31, "n": 4}
    kernel(h=h, old=old, **rest)
    assert (h.tolist(), old.tolist()) == ([2**31, 2, 2**31 + 4, 6], [0, 2, 4, 6])
    with pytest.raises(lk.LadderError, match="h and old are both written"):
        kernel(h=old, old=old, **rest)


@pytest.mark.parametrize("signature", ["float alpha, float beta", "float* D", "int lda"])
def test_any_product_gives_the_product_whatever_c_held(signature):
    edits = {
        "float alpha, float beta": {"= sum;": "= alpha * sum + beta * C[row * N + col];"},
        "float* D": {"C[row * N + col] = sum;": "D[row * N + col] = sum + C[row * N + col];"},
        "int lda": {"A[row * K": "A[row * lda"},
    }[signature]
    a, c = lk.xp.array(VALUES), lk.xp.full((5, 5), np.nan, np.float32)
    naive({"int N)": f"int N, {signature})"} | edits)(a, a.T, c, 5, 7, 5)
    assert np.array_equal(host(c), VALUES @ VALUES.T)


LENGTHS = {
    "products": lambda a, b: (a, 3 * a * b, b * b, 7),
    "a share": lambda a, b: (a, b // 4),
    "blocks": lambda a, b: (-(-a // 1024), b),
    "capped": lambda a, b: (min(a, 64), b),
    "at least": lambda a, b: (max(b, 8), a),
    "the larger": lambda a, b: (max(a, b),),
    "a window": lambda a, b: (a + b - 1,),
}


@settings(max_examples=60)
@given(st.sampled_from(sorted(LENGTHS)), st.integers(1, 10**5), st.integers(1, 10**5))
def test_shapes_are_right_at_any_size_and_products_need_no_run_there(name, a, b):
    tried = []
    extents = Extents(
        lambda sizes: tried.append(sizes) or {"x": LENGTHS[name](*sizes)}, [(1, 8), (5, 12)]
    )
    tried.clear()
    assert extents.at((a, b)) == {"x": LENGTHS[name](a, b)}
    assert not tried or name != "products"


def test_flags_and_sizes_that_divide_each_other_need_no_run_at_full_size():
    def measure(sizes):
        heads, groups, tokens, _ = tried[:] = sizes
        if heads % groups:
            raise InputError("The groups do not divide the heads.")
        return {"q": (heads, tokens), "k": (groups, tokens)}

    tried = []
    extents = Extents(measure, [(1, 1, 1, 0), (4, 2, 9, 0)])
    assert extents.at((32, 8, 12345, 1)) == {"q": (32, 12345), "k": (8, 12345)}
    assert 12345 not in tried


def test_a_task_may_be_written_with_tensors_and_bfloat16():
    torch = pytest.importorskip("torch")
    for x in (torch.tensor(VALUES).bfloat16(), VALUES.astype(ml_dtypes.bfloat16)):
        task = lk.Task(
            [SIZES], lambda x=x: {"x": x, "scale": 2}, lambda x: {"y": 2 * torch.tensor(x).flip(1)}
        )
        options = {"grid": "rows", "params": {"ELEMENT": "__nv_bfloat16"}, "task": task}
        assert lk.verify(lk.Kernel(SOURCE, 32, **options)).ok


def test_check_takes_a_task_from_a_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "flip.cu").write_text(SOURCE)
    (tmp_path / "wrong.cu").write_text(SOURCE.replace("cols - 1 - i", "i"))
    (tmp_path / "tasks.py").write_text(f"OPTIONS = {{}}\n{TASK}", encoding="utf-8-sig")
    (tmp_path / "broken.py").write_text("1 / 0")

    def check(file, task):
        launch = ["--block", "32", "--grid", "rows", "-D", "ELEMENT=float", "--trace"]
        return cli.main(["check", file, *launch, "--task", task]), "".join(capsys.readouterr())

    assert check("wrong.cu", "tasks.py:flip")[0] == 1
    for task, status, words in [
        ("tasks.py:flip", 0, "with rows=3, cols=45"),
        ("tasks.py:flop", 2, "no lk.Task called flop. It has: flip"),
        ("tasks.py", 2, "FILE.py:NAME"),
        ("absent.py:flip", 2, "no file absent.py"),
        ("broken.py:flip", 2, "raised ZeroDivisionError"),
    ]:
        found, said = check("flip.cu", task)
        assert found == status and words in said


def test_flops_and_baseline_must_be_functions():
    for options in ({"flops": 5}, {"baseline": "cuBLAS"}):
        with pytest.raises(lk.LadderError, match="must be a function"):
            flip(**options)


@pytest.mark.gpu
def test_a_call_on_two_devices_is_refused(kernel):
    with pytest.raises(lk.LadderError, match="x is on the CPU, and y on the GPU"):
        kernel(x=VALUES, y=lk.xp.array(VALUES), scale=1, **SIZES)


@pytest.mark.gpu
@pytest.mark.parametrize("by_pytorch", [False, True])
def test_a_benchmark_has_the_tasks_flops_and_peer(tmp_path, by_pytorch):
    torch = pytest.importorskip("torch") if by_pytorch else None

    def peer(x, scale):
        return scale * torch.from_dlpack(x).flip(1) if torch else {"y": scale * x[:, ::-1]}

    sizes = {"rows": 512, "cols": 512}
    kernel = flip(
        "__nv_bfloat16" if torch else "float", flops=lambda rows, cols: rows * cols, baseline=peer
    )
    result = lk.benchmark([kernel], sizes, 1, 3)
    theirs, ours = result.rows
    assert (theirs.label, ours.baseline, ours.unit, theirs.unit) == (
        "peer",
        "peer",
        *["TFLOP/s"] * 2,
    )
    assert ours.ratio == pytest.approx(theirs.ms / ours.ms)
    assert ours.tflops == pytest.approx(512**2 / ours.ms / 1e9)
    assert "of its baseline" in str(result) and "TFLOP/s" in repr(result.plot())
    result.save(tmp_path / "saved.json")
    assert Benchmark.load(tmp_path / "saved.json").rows == result.rows


@pytest.mark.gpu
def test_flops_or_a_peer_alone_and_a_wrong_peer():
    def units(**options):
        return [row.unit for row in lk.benchmark([flip(**options)], SIZES, 1, 3)]

    assert units(flops=lambda rows: rows) == ["GB/s", "TFLOP/s"]
    assert units(baseline=lambda x: x[:, ::-1] / 2) == ["GB/s", "GB/s"]
    with pytest.raises(lk.LadderError, match="baseline is not timed"):
        units(baseline=lambda x: x)
