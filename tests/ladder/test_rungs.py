"""Every rung gives the right product, and refuses a tile that cannot work."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from products import assert_right, host, multiply, normal, precision_of

import ladderkit as lk
from ladderkit.ladder.table import RUNGS
from ladderkit.problems.accuracy import Reference
from ladderkit.runtime import cublas

EVERY = [*RUNGS, "auto"]
SMALL_TILES = {
    "naive": {"BLOCK_SIZE": 7},
    "tiled": {"TILE_SIZE": 12},
    "register_tiled": {"BM": 32, "BN": 16, "BK": 8, "TM": 2, "TN": 4},
    "bank_free": {"BM": 32, "BN": 64, "BK": 8, "TM": 4, "TN": 8},
    "double_buffer": {"BM": 32, "BN": 32, "BK": 8, "TM": 4, "TN": 4, "STAGES": 3},
    "warp_tiled": {"BM": 32, "BN": 64, "BK": 16, "TM": 4, "TN": 4, "STAGES": 2},
    "wmma": {"BM": 32, "BN": 64, "BK": 16, "WM": 32, "WN": 32, "STAGES": 2},
    "split": {"BM": 32, "BN": 32, "BK": 16, "WM": 16, "WN": 32, "STAGES": 3},
    "mma": {"BM": 32, "BN": 64, "BK": 32, "WM": 32, "WN": 16, "STAGES": 2, "BAND": 3},
    "hopper": {"BN": 128, "STAGES": 2, "CLUSTER": 1},
    "hopper_split": {"STAGES": 2, "CLUSTER": 1},
    "tf32_split": {"BM": 48, "BN": 32, "WM": 48, "STAGES": 2},
    "matvec": {"BM": 4, "BN": 2, "THREADS": 64, "AHEAD": 1},
    "short_k": {"BM": 6, "BN": 64, "BK": 64, "TM": 2},
}


def check(kernel, dims):
    a, b = normal(dims)
    c, run = multiply(kernel, a, b)
    assert_right(c, a, b, precision_of(run))
    return run


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    "dims", [(1, 1, 1), (15, 15, 15), (17, 19, 23), (33, 33, 33), (16, 32, 48)]
)
def test_awkward_shapes(name, dims):
    check(lk.rung(name), dims)


@pytest.mark.parametrize("name", RUNGS)
def test_another_tile_one_past_each_edge(name):
    kernel = lk.rung(name, **SMALL_TILES[name])
    steps = kernel.multiples
    check(kernel, (kernel.tile[0] + steps[0], 64 + steps[1], kernel.tile[1] + steps[2]))


def test_one_stage_is_still_right():
    check(lk.rung("double_buffer", **{**SMALL_TILES["double_buffer"], "STAGES": 1}), (33, 25, 35))


@pytest.mark.parametrize(("slices", "K"), [(2, 33), (5, 40), (40, 700)])
def test_split_k(slices, K):
    check(lk.rung("warp_tiled", **SMALL_TILES["warp_tiled"]).split_k(slices), (33, K, 20))


@pytest.mark.parametrize(("name", "long"), [("tf32_split", 520), ("matvec", 8500)])
@pytest.mark.parametrize(("odd_k", "odd_n"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_rows_of_any_alignment_in_slices(name, long, odd_k, odd_n):
    kernel, dims = lk.rung(name), (3, long + odd_k, 12 + odd_n)
    assert kernel.resolve(dims, lk.H100).grid[2] > 1
    check(kernel, dims)


def test_split_slices_a_long_k():
    kernel, dims = lk.rung("split", **SMALL_TILES["split"]), (5, 1100, 7)
    assert check(kernel, dims).fallback == kernel.resolve(dims).fallback  # Only for the card


@pytest.mark.parametrize(("card", "slices"), [("H100", 4), ("A100", 3), ("T4", 3), ("RTX 4070", 5)])
def test_a_small_card_sums_no_longer_slices_for_having_few_sms(card, slices):
    assert lk.rung("split").resolve((512, 16_384, 512), card).grid[2] == slices


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY)
def test_random_shapes_against_float64_and_cublas(name):
    kernel = lk.rung(name)
    size = st.one_of(st.integers(1, 70), st.integers(1, 700), st.integers(1, 1500))

    @settings(max_examples=120)
    @given(st.tuples(size, size, size), st.booleans())
    def agrees(dims, rounded):
        if rounded:  # Shapes on which the Tensor Core rungs run their own code.
            dims = tuple(-(-size // 16) * 16 for size in dims)
        A, B = map(lk.xp.asarray, normal(dims, seed=sum(dims)))
        c, run = multiply(kernel, A, B)
        theirs = lk.xp.empty_like(c)
        cublas.gemm(A, B, theirs)
        reference, precision = Reference(A, B), precision_of(run)
        assert reference.error(c, precision).ok and reference.error(theirs).ok
        assert (abs(c - theirs) <= reference.bound(precision) + reference.bound()).all()

    agrees()


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY)
def test_more_rows_than_one_grid_holds(name):
    kernel = lk.rung(name)
    M = 65_536 * kernel.tile[0] + 16
    A = (lk.xp.arange(M * 16, dtype=np.int32) % 7).astype(np.float32).reshape(M, 16)
    B = lk.xp.asarray(np.arange(256, dtype=np.float32).reshape(16, 16) % 5)
    c, _ = multiply(kernel, A, B)
    assert (c == A @ B).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY)
def test_calls_repeat_exactly(name):
    a, b = normal((528, 2064, 1040))
    first, second = (host(multiply(lk.rung(name), a, b)[0]) for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("name", "params", "words"),
    [
        ("fastest", {}, "no rung 'fastest'.*naive"),
        ("tiled", {"TILE": 8}, "no parameter TILE.*TILE_SIZE"),
        ("tiled", {"TILE_SIZE": 64}, "4,096 threads.*1024"),
        ("tiled", {"TILE_SIZE": 0}, "TILE_SIZE must be a whole number"),
        ("tiled", {"TILE_SIZE": 2.5}, "TILE_SIZE must be a whole number"),
        ("tiled", {"dtype": np.float16}, "takes float32"),
        ("auto", {"BM": 64}, "chooses its own"),
        ("register_tiled", {"BK": 128}, "shared memory.*49,152"),
        ("register_tiled", {"TM": 32, "TN": 32}, "1024 accumulators"),
        ("register_tiled", {"TM": 7}, r"line \d+.*thread tiles must fill"),
        ("warp_tiled", {"STAGES": 40}, r"shared memory.*limit.*\d"),
    ],
)
def test_a_bad_tile_is_explained_and_harms_nothing(name, params, words):
    with pytest.raises(lk.LadderError, match=words):
        check(lk.rung(name, **params), (16, 16, 16))
    check(lk.rung("naive"), (2, 3, 4))


def test_chapter_7_takes_its_changes_out_of_the_real_warp_tiled():
    rung = lk.rung("warp_tiled")
    names = ("ADDRESSES_ONCE", "VECTORIZE", "LARGE_TILE", "WARP_TILES", "PREFETCH", "SERPENTINE")
    source, params = lk.KERNELS / "steps/warp_tiling.cu", dict.fromkeys(names, 1)
    switched = lk.Kernel(source, rung.block, rung.tile, rung.shared, params=params)
    ours, theirs = (lk.sass(kernel, lk.H100).instructions for kernel in (switched, rung))
    assert [each.text for each in ours] == [each.text for each in theirs]
