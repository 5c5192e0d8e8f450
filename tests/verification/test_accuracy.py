"""The bound accepts honest FP32 arithmetic, and nothing less."""

import numpy as np
import pytest
from products import normal

import ladderkit as lk
from ladderkit.problems import accuracy


def summed_in_order(a, b):
    """The least accurate honest product: one long chain of float32 additions."""
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)[:, -1]


@pytest.mark.parametrize("K", [1, 2, 17, 256, 4096, 16_384])
@pytest.mark.parametrize("data", [lambda m: m, abs, lambda m: m**9, lambda m: m * 1e-22])
def test_an_honest_product_passes(K, data):
    a, b = map(data, normal((12, K, 12)))
    assert lk.Reference(a, b).error(summed_in_order(a, b)).ok


def to_tf32(matrix):
    return ((matrix.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("K", [16, 512])
def test_dishonest_products_fail(K):
    a, b = normal((24, K, 24))
    reference, with_nan = lk.Reference(a, b), a @ b
    with_nan[3, 5] = np.nan
    assert not reference.error(a[:, :-1] @ b[:-1]).ok
    assert not reference.error(with_nan).ok and reference.wrong(with_nan).sum() == 1
    rounded = to_tf32(a) @ to_tf32(b)
    assert not reference.error(rounded).ok and reference.error(rounded, "tf32").ok


def test_slabs_change_no_verdict(monkeypatch):
    a, b = np.random.default_rng(0).standard_normal((2, 37, 37), np.float32)
    c = a @ b
    c[30, 3] += 1
    whole = lk.Reference(a, b)
    error, wrong = whole.error(c), whole.wrong(c)
    monkeypatch.setattr(accuracy, "_SLAB_ELEMENTS", 200)
    monkeypatch.setattr(accuracy, "_SLAB_FMAS", 3 * 37 * 37)
    cut = lk.Reference(a, b)
    assert np.allclose(cut.exact, a.astype(float) @ b.astype(float), rtol=0, atol=1e-12)
    assert np.allclose(cut.magnitude, whole.magnitude) and np.array_equal(cut.wrong(c), wrong)
    assert vars(cut.error(c)) == pytest.approx(vars(error)) and wrong.sum() == 1
    c[-1, -1] = np.nan
    assert not cut.error(c).ok


def test_tf32_may_truncate():
    a, b = (np.full((1, 1), 1 + 0.999 * 2**-10, np.float32) for _ in "ab")
    assert lk.Reference(a, b).error(np.ones((1, 1), np.float32), "tf32").ok
