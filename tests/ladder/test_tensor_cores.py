"""The Tensor Core rungs: when they fall back, what they say, and how accurate the split is."""

from dataclasses import replace

import numpy as np
import pytest
from products import assert_right, host, multiply, normal

import ladderkit as lk
from ladderkit.benchmarking import timing
from ladderkit.device import H100
from ladderkit.problems.accuracy import Reference
from ladderkit.runtime import cublas
from ladderkit.sim import Simulator

HALF_RUNGS = ["wmma", "mma", pytest.param("hopper", marks=pytest.mark.gpu)]
SPLIT_RUNGS = ["split", pytest.param("hopper_split", marks=pytest.mark.gpu)]


def own_code(name):
    if reason := lk.rung(name).resolve((16, 16, 16)).fallback:
        pytest.skip(reason)
    return lk.rung(name)


def fallback_of(name):
    return "tf32_split" if "split" in name and lk.current_device().has_tf32 else "warp_tiled"


def spoil(change):
    a, b = normal((16, 32, 48))
    change(a, b)
    return a, b


@pytest.mark.parametrize("name", HALF_RUNGS)
@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (normal((16, 20, 16)), "K = 20 is not a multiple"),
        (spoil(lambda a, b: a.put(5, 7e4)), "overflow"),
        (spoil(lambda a, b: b.put(-1, np.float32(-1e20))), "overflow"),
        (spoil(lambda a, b: np.multiply(a, 1e-8, out=a)), "vanish"),
        (spoil(lambda a, b: np.multiply(a[3], 1e-7, out=a[3])), "vanish"),
        (spoil(lambda a, b: np.multiply(b[:, 47], 1e-7, out=b[:, 47])), "vanish"),
        (spoil(lambda a, b: np.multiply(a[:, 2], 1e-7, out=a[:, 2])), "vanish"),
    ],
)
def test_the_safe_entry_falls_back_with_a_reason(name, inputs, words):
    c, run = multiply(own_code(name), *inputs)
    assert run.ran == "warp_tiled" and words in run.fallback
    assert_right(c, *inputs)


@pytest.mark.parametrize("name", HALF_RUNGS)
def test_a_stray_tiny_value_or_a_zero_row_is_no_reason(name):
    a, b = normal((16, 32, 48))
    a[2, 3], a[5], b[:, 7] = 1e-12, 0, 0
    c, run = multiply(own_code(name), a, b)
    assert (run.ran, run.fallback) == (name, None)
    assert assert_right(c, a, b, "fp16").frobenius > 1e-5


@pytest.mark.parametrize("name", HALF_RUNGS)
def test_compute_only_multiplies_or_refuses(name):
    a, b = (m.astype(np.float16) for m in normal((16, 32, 48)))
    c, run = multiply(own_code(name), a, b)
    assert run.ran == name
    assert_right(c, a, b)  # The inputs are exact, so FP32's bound holds.
    with pytest.raises(lk.LadderError, match="N = 20 is not a multiple"):
        multiply(lk.rung(name), a, b[:, :20])


def run_simulated(name, device, dtype=np.float32):
    a, b = (m.astype(dtype) for m in normal((16, 16, 16)))
    c, simulator = np.empty((16, 16), np.float32), Simulator(device=device)
    run = lk.rung(name).run_on(simulator, a, b, c, (16, 16, 16))
    assert Reference(a, b).error(c, lk.rung(run.ran).precision).ok
    return run


@pytest.mark.parametrize("name", ["wmma", "split", "mma", "hopper", "hopper_split"])
def test_without_tensor_cores(name):
    run = run_simulated(name, replace(H100, name="GTX 1080", capability=(6, 1)))
    assert (run.ran, run.fallback) == ("warp_tiled", "GTX 1080 has no Tensor Cores")


@pytest.mark.parametrize(("name", "other"), [("hopper", "wmma"), ("hopper_split", "split")])
def test_off_hopper(name, other):
    a100 = replace(H100, name="A100", capability=(8, 0))
    run = run_simulated(name, a100)
    assert run.ran == other and "needs a Hopper GPU" in run.fallback
    with pytest.raises(lk.LadderError, match="needs a Hopper GPU"):
        run_simulated("hopper", a100, np.float16)


def powers(rng, reach, shape):
    return 10 ** rng.uniform(-reach, reach, shape)


def sparse(rng, m):
    m = m * (rng.random(m.shape) < 0.01)
    m[0], m[:, 0] = 0, 0
    return m


ORDINARY = {
    "normal": lambda rng, a, b: (a, b),
    "positive": lambda rng, a, b: (rng.random(a.shape), rng.random(b.shape)),
    "large": lambda rng, a, b: (a * 1e15, b * 1e15),
    "small": lambda rng, a, b: (a * 1e-15, b * 1e-15),
    "opposite": lambda rng, a, b: (a * 1e33, b * 1e-30),
    "rows and columns": lambda rng, a, b: (
        a * powers(rng, 8, (len(a), 1)),
        b * powers(rng, 8, b.shape[1]),
    ),
    "log-uniform": lambda rng, a, b: (a * powers(rng, 4, a.shape), b * powers(rng, 4, b.shape)),
    "sparse": lambda rng, a, b: (sparse(rng, a), sparse(rng, b)),
    "identity": lambda rng, a, b: (a, np.eye(*b.shape)),
}


def data(kind, dims):
    return tuple(
        m.astype(np.float32) for m in ORDINARY[kind](np.random.default_rng(1), *normal(dims))
    )


@pytest.mark.parametrize("name", SPLIT_RUNGS)
@pytest.mark.parametrize("kind", ORDINARY)
def test_the_split_keeps_fp32_accuracy(name, kind):
    a, b = data(kind, (19, 150, 21))
    c, run = multiply(own_code(name), a, b)
    assert (run.ran, run.fallback) == (name, None)
    assert assert_right(c, a, b).frobenius < 2.5e-7


TOO_LARGE_FOR_TF32 = ("large", "opposite")


@pytest.mark.parametrize("kind", ORDINARY)
def test_the_tf32_split_keeps_fp32_accuracy(kind):
    a, b = data(kind, (19, 150, 21))
    c, run = multiply(own_code("tf32_split"), a, b)
    assert bool(run.fallback) == (kind in TOO_LARGE_FOR_TF32)
    assert assert_right(c, a, b).frobenius < 2.5e-7


@pytest.mark.parametrize(
    ("a_scale", "b_scale"),
    [(2.0**-137, 1e26), (1e26, 2.0**-149), (1e-36, 1), (1e-19, 1e-19), (1e-22, 1e-22)],
)
@pytest.mark.parametrize("K", [1, 70])
def test_the_tf32_split_loses_nothing_of_tiny_values(a_scale, b_scale, K):
    a, b = normal((20, K, 24))
    a, b = (a * np.float64(a_scale)).astype("f4"), (b * np.float64(b_scale)).astype("f4")
    c, run = multiply(own_code("tf32_split"), a, b)
    plain = Reference(a, b).error(lk.sgemm(a, b, "warp_tiled")).frobenius
    assert run.fallback is None and assert_right(c, a, b).frobenius <= max(1.1 * plain, 2.5e-7)


@pytest.mark.parametrize("value", [np.finfo(np.float32).max, -1e31, np.inf, np.nan])
def test_only_the_blocks_that_meet_a_huge_value_use_fp32_and_they_say_so(value):
    kernel = own_code("tf32_split").with_params(BM=16, BN=32, WM=16)
    a, b = normal((48, 40, 32))
    a[20, 39], b = value, b / 8
    b[39, 5] = 0
    c, run = multiply(kernel, a, b)
    assert "1 of its 3 blocks used plain FP32" in run.fallback
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(float) * b).sum(axis=1)
    np.testing.assert_allclose(host(c), expected, rtol=1e-6, atol=1e-6)


def test_a_gaussian_kernel_matrix_stays_on_the_tensor_cores():
    g = np.exp(-((np.subtract.outer(*[np.arange(64)] * 2) / 3) ** 2)).astype(np.float32)
    assert "too wide a range" in multiply(own_code("split"), g, g)[1].fallback
    c, run = multiply(own_code("tf32_split"), g, g)
    assert run.fallback is None and assert_right(c, g, g).frobenius < 2.5e-7


def too_wide(rows):
    """So many rows of A span 30 powers of ten, and the rest are zeros."""
    a, b = normal((130, 70, 40))
    scales = np.logspace(-15, 15, 70, dtype=np.float32)
    a[rows:] = 0
    return a * scales, b / scales[:, None]


@pytest.mark.parametrize(("rows", "is_skipped"), [(130, True), (2, False)])
def test_a_gemm_that_is_sure_to_be_thrown_away_is_skipped(rows, is_skipped):
    """Two rows are too few for the samples to meet three, so only the audit finds them."""
    (a, b), c = too_wide(rows), np.empty((130, 40), np.float32)
    run = lk.rung("split").run_on(Simulator(count=True), a, b, c, (130, 70, 40))
    assert run.ran == "tf32_split" and "too wide a range" in run.fallback
    assert (run.simulated.counts.tensor_ops == 0) == is_skipped
    assert assert_right(c, a, b).frobenius < 2.5e-7


@pytest.mark.parametrize("name", SPLIT_RUNGS)
def test_a_fallback_that_needs_plain_fp32_too_says_so(name):
    a, b = too_wide(130)
    a[129] *= 1e20
    c, run = multiply(own_code(name), a, b)
    assert run.ran == "warp_tiled" or "blocks used plain FP32" in run.fallback
    assert_right(c, a, b)


def test_without_tf32_the_split_falls_back_to_plain_fp32():
    (a, b), c = too_wide(130), np.empty((130, 40), np.float32)
    run = lk.rung("split").run_on(Simulator(device=lk.card("T4")), a, b, c, (130, 70, 40))
    assert run.ran == "warp_tiled" and "too wide a range" in run.fallback
    assert_right(c, a, b)


def test_the_tf32_split_falls_back_on_a_t4():
    run = run_simulated("tf32_split", lk.card("T4"))
    assert run.ran == "warp_tiled" and "needs sm_80" in run.fallback


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["split", "hopper_split", "tf32_split"])
@pytest.mark.parametrize("kind", ORDINARY)
def test_the_split_is_at_least_as_accurate_as_cublas(name, kind):
    is_tf32 = name == "tf32_split"
    shapes = [(1500, 2048, 1111), (512, 16384, 512), (64, 16384, 64), (1, 16384, 300)]
    for dims in [*shapes, (700, 64, 700), (300, 128, 300), (256, 384, 640)]:
        A, B = map(lk.xp.asarray, data(kind, dims))
        c, run = multiply(own_code(name), A, B)
        theirs = lk.xp.empty_like(c)
        cublas.gemm(A, B, theirs)
        limit = max(Reference(A, B).error(theirs).frobenius, 3.5e-7 if is_tf32 else 2.5e-7)
        assert run.fallback is None or (is_tf32 and kind in TOO_LARGE_FOR_TF32), dims
        error = assert_right(c, A, B)
        # In one row with scaled columns, the norm is a single element's, and either side may win
        # by luck (the book says so). The bound above is all that holds there.
        assert error.frobenius <= limit or (kind, dims[0]) == ("rows and columns", 1), dims


@pytest.mark.parametrize("name", [*SPLIT_RUNGS, "tf32_split"])
@pytest.mark.parametrize("reach", [1, 3, 4, 5, 8, 15])
def test_a_wide_range_within_rows_is_never_silently_worse(name, reach):
    a, b = normal((20, 70, 24))
    scales = np.logspace(-reach, reach, 70, dtype=np.float32)
    a, b = a * scales, b / scales[:, None]
    c, run = multiply(own_code(name), a, b)
    assert assert_right(c, a, b).frobenius < 2.5e-7
    if name == "tf32_split":
        assert run.fallback is None
    elif reach >= 8:
        assert run.ran == fallback_of(name) and "too wide a range" in run.fallback
        assert np.array_equal(host(c), lk.sgemm(a, b, run.kernel))


@pytest.mark.parametrize("name", SPLIT_RUNGS)
@pytest.mark.parametrize("transposed", [False, True])
def test_one_element_that_rests_on_a_faint_value_is_mended(name, transposed):
    a, b = normal((40, 40, 40))[0], np.eye(40, dtype=np.float32)
    a[7, 33] = 1.2345678e-14
    a, b = (b, a.T) if transposed else (a, b)
    c, run = multiply(own_code(name), a, b)
    assert run.fallback is None
    assert_right(c, a, b)


@pytest.mark.parametrize("name", [*HALF_RUNGS, *SPLIT_RUNGS])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_values_that_are_not_finite(name, value):
    _, run = multiply(own_code(name), *spoil(lambda a, b: b.put(-1, value)))
    assert run.ran == fallback_of(name) and "NaN or infinity" in run.fallback


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["wmma", "split", "mma", "hopper", "hopper_split", "tf32_split", "matvec", "auto"]
)
def test_a_call_neither_waits_nor_grows(name):
    kernel, dims, xp = lk.rung(name), (2048, 2048, 2048), lk.xp
    A, B = map(xp.asarray, normal(dims))
    C, _ = multiply(kernel, A, B)
    pool = xp.cuda.MemoryPool()
    with xp.cuda.using_allocator(pool.malloc):
        kernel(A, B, C, *dims)
        first = pool.total_bytes()
        for _ in range(4):  # One launch of 2 s would meet a display's watchdog.
            timing.hold_gpu(0.5)
        for _ in range(10):
            kernel(A, B, C, *dims)
        assert not xp.cuda.get_current_stream().done
        xp.cuda.Device().synchronize()
    assert first <= 1.01 * (A.nbytes + B.nbytes)
    assert pool.total_bytes() <= first + 4096


def test_mma_falls_back_on_a_v100():
    run = run_simulated("mma", lk.card("V100"))
    assert run.ran == "wmma" and "needs sm_75" in run.fallback
    with pytest.raises(lk.LadderError, match="needs sm_75.*no fallback"):
        run_simulated("mma", lk.card("V100"), np.float16)


def test_mma_is_right_with_turings_instructions():
    rung = lk.rung("mma").for_card("T4")
    source = rung.source.replace("__CUDA_ARCH__ >= 800", "0")
    kernel = lk.Kernel(source, rung.block, rung.tile, rung.shared, params=rung.params, multiples=16)
    counts = lk.trace(kernel, (128, 32, 128))
    assert counts.tensor_fmas == counts.tensor_ops * 16 * 8 * 8
    assert lk.verify(kernel, (144, 80, 48), live=False).ok


@pytest.mark.parametrize("card", ["H100", "RTX 4070", "T4"])
def test_mma_has_no_bank_conflict_and_no_padding(card):
    kernel = lk.rung("mma").for_card(card)
    counts, p = lk.trace(kernel, (128, 128, 256)), kernel.params
    assert counts.shared_wavefronts == counts.shared_minimum_wavefronts > 0
    assert counts.shared_bytes == p["STAGES"] * 2 * p["BK"] * (p["BM"] + p["BN"])


@pytest.mark.parametrize("band", [1, 2, 3, 8])
def test_every_band_covers_every_tile(band):
    kernel = lk.rung("mma", BM=16, BN=32, BK=32, WM=16, WN=32, BAND=band)
    a, b = normal((16 * 7, 16, 32 * 3))
    assert_right(multiply(kernel, a, b)[0], a, b, "fp16")


def test_an_entry_is_told_apart_by_what_it_takes():
    entries = [lk.rung("mma"), lk.rung("mma", dtype=np.float16)]
    assert [each.dtype for each in entries] == [np.float32, np.float16]
