"""What people really pass."""

import numpy as np
import pytest
from products import assert_right, host, multiply, normal

import ladderkit as lk
from ladderkit.sim import Simulator

RUNGS = ["tiled", "warp_tiled", "wmma", "split", "mma", "tf32_split", "matvec", "auto"]
ONLY_ON_GPU = [name for name in lk.LADDER if name not in RUNGS]
every_rung = pytest.mark.parametrize(
    "name", [*RUNGS, *(pytest.param(name, marks=pytest.mark.gpu) for name in ONLY_ON_GPU)]
)


def at_odd_offset(matrix):
    buffer = lk.xp.empty(matrix.size + 1, matrix.dtype)
    buffer[1:] = matrix.ravel()
    return buffer[1:].reshape(matrix.shape)


LAYOUTS = {
    "transposed": lambda m: m.T.copy().T,
    "fortran": lambda m: lk.xp.asfortranarray(m),
    "sliced": lambda m: lk.xp.repeat(m, 2, axis=1)[:, ::2],
    "reversed": lambda m: m[::-1].copy()[::-1],
    "odd offset": at_odd_offset,
    "float64": lambda m: m.astype(np.float64),
    "flat": lambda m: lk.xp.concatenate([m.ravel(), m.ravel()]),
}


@every_rung
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_all_three(name, layout):
    a, b = (np.round(3 * m) for m in normal((16, 32, 48)))
    A, B, C = (LAYOUTS[layout](lk.xp.asarray(m)) for m in (a, b, np.ones((16, 48), np.float32)))
    kernel = lk.rung(name)  # Only the card may make it fall back.
    assert kernel(A, B, C, 16, 32, 48).fallback == kernel.resolve((16, 32, 48)).fallback
    assert np.array_equal(host(C).ravel()[: 16 * 48], (a @ b).ravel())


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.bool_, np.float16, ">f4"])
def test_sgemm_converts(dtype):
    a, b = np.arange(6).reshape(2, 3).astype(dtype), np.arange(12).reshape(3, 4).astype(dtype)
    c = lk.sgemm(a, b)
    assert type(c) is np.ndarray and c.dtype == np.float32
    assert np.array_equal(c, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each != "flat"])
@pytest.mark.parametrize("on_host", [False, True])
def test_sgemm_writes_out_and_returns_it(layout, on_host):
    a, b = (np.round(3 * m) for m in normal((5, 7, 9)))
    out = LAYOUTS[layout](lk.xp.zeros((5, 9), np.float32))
    out = host(out) if on_host else out
    assert lk.sgemm(a, lk.xp.asarray(b), out=out) is out
    assert np.array_equal(host(out), a @ b)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (np.zeros((3, 2)), r"shape \(2, 2\)"),
        (np.zeros(4), r"shape \(2, 2\)"),
        (np.zeros((2, 2), int), "must hold floats"),
        ([[0, 0], [0, 0]], "not list"),
        (np.broadcast_to(0.0, (2, 2)), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(2), (2, 2), (0, 8)), "share their memory"),
    ],
)
def test_sgemm_refuses_an_out_that_cannot_hold_the_product(out, words):
    with pytest.raises(lk.LadderError, match=words):
        lk.sgemm(np.ones((2, 3)), np.ones((3, 2)), out=out)
    assert not np.any(out)


@pytest.mark.parametrize("dims", [(1, 70, 131), (3, 70, 131), (131, 70, 3), (65, 130, 67)])
@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_transposed_operands(dims, orders):
    a, b = normal(dims)
    A, B = (lk.xp.asarray(m, order=order) for m, order in zip((a, b), orders, strict=True))
    c = lk.sgemm(A, B)
    assert c.flags.c_contiguous
    assert_right(c, a, b)


def test_a_few_rows_times_transposed_weights_do_not_copy_the_weights():
    class Watcher(Simulator):
        def launch(self, program, grid, block, args, *rest):
            reads.append((program.entry, np.shares_memory(args[0], w)))

    reads, x, w = [], np.ones((4, 64), np.float32), np.ones((96, 64), np.float32)
    lk.rung("auto").run_on(Watcher(), x, w.T, np.empty((4, 96), np.float32), (4, 64, 96))
    assert reads == [("transpose", False), ("sgemm_matvec", True), ("transpose", False)]


def test_sgemm_takes_lists():
    assert lk.sgemm([[1, 2]], [[3], [4]], "naive").tolist() == [[11]]


@every_rung
@pytest.mark.parametrize("dims", [(0, 3, 4), (3, 0, 4), (3, 4, 0)])
def test_empty_dimensions(name, dims):
    assert np.array_equal(lk.sgemm(*normal(dims), name), np.zeros((dims[0], dims[2])))


@every_rung
@pytest.mark.parametrize("dims", [(16, 16, 16), (5, 19, 7)])
def test_nan_and_infinity_reach_only_their_rows_and_columns(name, dims):
    a, b = normal(dims)
    a[1, 2], a[3, -1], b[-1, 4] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(float) * b).sum(axis=1)
    np.testing.assert_allclose(lk.sgemm(a, b, name), expected, atol=1e-5)


@every_rung
@pytest.mark.parametrize("other", [1.0, 1e30])
def test_denormals_are_kept(name, other):
    a, b = normal((16, 16, 16))
    a, b = a * np.float32(1e-40), b * np.float32(other)
    c = lk.sgemm(a, b, name)
    assert c.all()
    reference = a.astype(float) @ b.astype(float)
    assert abs(c - reference).max() <= 1e-4 * abs(reference).max()


def test_float64_denormals_survive_conversion():
    a = lk.xp.asarray(np.full((1, 2), 2.0**-140))
    assert host(lk.sgemm(a, lk.xp.ones((2, 1)), "naive")).item() == 2.0**-139


def test_c_may_be_an_input():
    a, b = normal((40, 40, 40))
    A = lk.xp.asarray(a.copy())
    lk.rung("tiled", TILE_SIZE=8)(A, lk.xp.asarray(b), A, 40, 40, 40)
    assert_right(A, a, b)


@pytest.mark.parametrize(
    ("shapes", "dims", "words"),
    [
        (((4, 5), (6, 4), (4, 4)), (4, 5, 4), None),
        (((5, 4), (5, 4), (4, 4)), (4, 5, 4), r"A has shape \(5, 4\)"),
        (((20,), (19,), (16,)), (4, 5, 4), "B is too small"),
        (((4, 5), (5, 4), (4, 3)), (4, 5, 4), "C is too small"),
        (((1,), (1,), (1,)), (50_000, 1, 50_000), "too large to index"),
        (((1,), (1,), (1,)), (1, -1, 1), "at least 0"),
        (((1,), (1,), (1,)), (1, 1.5, 1), "whole numbers"),
    ],
)
def test_buffers_must_suit_the_shape(shapes, dims, words):
    A, B, C = (lk.xp.ones(shape, np.float32) for shape in shapes)
    if words is None:  # Spare rows do no harm.
        lk.rung("naive")(A, B, C, *dims)
        assert (C == 5).all()
        return
    with pytest.raises(lk.LadderError, match=words):
        lk.rung("naive")(A, B, C, *dims)


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (np.ones((2, 3)), np.ones((2, 3)), "do not match"),
        (np.ones(3), np.ones((3, 2)), "do not match"),
        (np.ones((2, 2), complex), np.ones((2, 2)), "real numbers"),
        ("a", "b", "real numbers"),
        ([[1], [1, 2]], [[1]], "not a matrix"),
        (np.broadcast_to(1.0, (60_000, 60_000)), np.ones((60_000, 1)), "too large to index"),
    ],
)
def test_sgemm_refuses(a, b, words):
    with pytest.raises(lk.LadderError, match=words):
        lk.sgemm(a, b)


@pytest.mark.gpu
def test_cupy_in_cupy_out():
    a, b = normal((3, 4, 5))
    c = lk.sgemm(lk.xp.asarray(a), b)
    assert isinstance(c, lk.xp.ndarray)
    assert_right(c, a, b)


@pytest.mark.gpu
def test_a_failed_allocation_leaves_the_gpu_usable():
    pool = lk.xp.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 2**26)
    try:
        with pytest.raises(lk.LadderError, match="memory"):
            lk.sgemm(np.ones((40_000, 1)), np.ones((1, 40_000)))
    finally:
        pool.set_limit(0)
    assert lk.sgemm([[2]], [[3]]).item() == 6


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*RUNGS, *ONLY_ON_GPU])
def test_two_streams_do_not_disturb_each_other(name):
    kernel, dims = lk.rung(name), (528, 1040, 1040)
    streams = [lk.xp.cuda.Stream(non_blocking=True) for _ in range(2)]
    pairs = [normal(dims, seed) for seed in range(2)]
    pairs[1][0][0, 0] = 1e6  # One of them makes the FP16 rungs fall back.
    inputs = [tuple(map(lk.xp.asarray, pair)) for pair in pairs]
    alone = [multiply(kernel, *pair) for pair in inputs]
    outputs = [lk.xp.empty_like(c) for c, _ in alone]
    lk.xp.cuda.Device().synchronize()
    for _ in range(5):
        jobs = zip(inputs, outputs, streams, strict=True)
        runs = [kernel(*pair, c, *dims, stream=stream) for pair, c, stream in jobs]
    assert [run.ran for run in runs] == [run.ran for _, run in alone]
    lk.xp.cuda.Device().synchronize()
    assert all((c == expected).all() for c, (expected, _) in zip(outputs, alone, strict=True))


def test_an_array_is_not_taken_for_a_stream():
    a, c = np.ones((2, 4, 4), np.float32)
    with pytest.raises(lk.LadderError, match="stream must be .* as out="):
        lk.sgemm(a, a, "auto", c)
    with pytest.raises(lk.LadderError, match="stream must be .* not int"):
        lk.rung("naive")(*lk.xp.ones((3, 4, 4), np.float32), 4, 4, 4, 4)
