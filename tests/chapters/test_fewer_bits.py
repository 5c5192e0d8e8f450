"""Chapter 16's kernels, on shapes and values that their tasks' cases do not have."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import ladderkit as lk

bits = SimpleNamespace(**runpy.run_path(str(lk.KERNELS / "bits/bits.py")))
needs_sm_80 = pytest.mark.skipif(not lk.current_device().has_tf32, reason="needs sm_80")
needs_hopper = pytest.mark.skipif(not lk.card().is_hopper, reason="needs Hopper")


def call_int8(A, W):
    (M, K), N = A.shape, len(W)
    C, scales = np.empty((M, N), "f4"), {"a_scale": np.ones(M, "f4"), "w_scale": np.ones(N, "f4")}
    bits.int8()(A=A, W=W, C=C, M=M, K=K, N=N, **scales)
    return C


@needs_sm_80
@pytest.mark.parametrize(("M", "K", "N"), [(3, 400, 129), (129, 17, 2)])
def test_int8_sums_are_exact_at_the_ends_of_the_range(M, K, N):
    rng = np.random.default_rng(0)
    A, W = (rng.choice(np.int8([-128, 127]), (rows, K)) for rows in (M, N))
    assert np.array_equal(call_int8(A, W), A.astype(int) @ W.astype(int).T)


@needs_sm_80
def test_int8_refuses_a_k_that_could_overflow():
    row = np.full((1, 2**17), -128, np.int8)
    with pytest.raises(lk.LadderError, match="could overflow"):
        call_int8(row, row)


def test_int8_refuses_a_tile_whose_copies_would_overrun():
    with pytest.raises(lk.LadderError, match="divide evenly"):
        lk.occupancy(bits.int8(BM=192))


def test_packing_loses_at_most_half_a_step():
    W = np.random.default_rng(0).standard_normal((5, 300)).astype("f4")
    W[1], W[2, 7] = 0, 1000
    packed = bits.pack(W)
    steps = packed["scales"].astype(float)
    off = abs(bits.unpack(packed["codes"], steps, 300) - W)
    assert (off <= 0.501 * steps.repeat(128, axis=1)[:, :300]).all()


@pytest.mark.parametrize("name", ["w4", "w4_plain"])
@pytest.mark.parametrize(("N", "K"), [(17, 129), (3, 2176)])
def test_a_gemv_takes_tensors_with_an_outlier_that_fp16_sums_could_not_hold(name, N, K):
    torch = pytest.importorskip("torch")
    rng, device = np.random.default_rng(0), "cpu" if lk.xp is np else "cuda"
    packed, x = bits.pack(rng.standard_normal((N, K)) / 100), rng.standard_normal(K).astype("f2")
    x[-1] = 60_000
    given = {key: torch.tensor(a, device=device) for key, a in (packed | {"x": x}).items()}
    y = given["x"].new_empty(N)
    getattr(bits, name)()(**given, y=y, N=N, K=K)
    exact = bits.unpack(packed["codes"], packed["scales"].astype(float), K) @ x.astype(float)
    np.testing.assert_allclose(y.cpu().numpy(), exact, rtol=1e-3, atol=1e-3)


@needs_hopper
def test_fp8_takes_tensors_and_refuses_rows_that_tma_cannot():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    device, kernel = "cpu" if lk.xp is np else "cuda", bits.fp8()
    A, W = (torch.randint(-8, 9, (rows, 144), device=device).float() for rows in (5, 12))
    a, w, C = A.to(torch.float8_e4m3fn), W.to(torch.float8_e4m3fn), A.new_empty(5, 12)
    kernel(A=a, W=w, C=C, scale=0.5, M=5, K=144, N=12)
    assert torch.equal(C, A @ W.T / 2)
    with pytest.raises(lk.LadderError, match="multiple of 16"):
        kernel(A=a[:, :140], W=w[:, :140], C=C, scale=0.5, M=5, K=140, N=12)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        pytest.param("int8", {"M": 1001, "K": 777, "N": 513}, marks=needs_sm_80),
        pytest.param("int8", {"M": 300, "K": 4112, "N": 1030}, marks=needs_sm_80),
        pytest.param("fp8", {"M": 2100, "K": 400, "N": 2308}, marks=needs_hopper),
        ("w4", {"N": 1001, "K": 5000}),
        ("w4", {"N": 100, "K": 14_336}),
    ],
)
def test_a_large_awkward_shape(name, sizes):
    assert (verdict := lk.verify(getattr(bits, name)(), sizes)).ok, verdict
