"""Chapter 17's kernels, on lengths and values that their task's cases do not have."""

import functools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import ladderkit as lk

attention = SimpleNamespace(**runpy.run_path(str(lk.KERNELS / "attention/attention.py")))
TYPES = {"fused": "f4", "flash": "f2", "flash_fp32": "f4"}
MOST_ERROR = {"f2": 2e-3, "f4": 3e-6}


@functools.cache
def kernel(name, *options):
    return getattr(attention, name)(*options)


def normal(heads, tokens, D, dtype="f4"):
    return np.random.default_rng(tokens).standard_normal((3, heads, tokens, D)).astype(dtype)


def run(k, Q, K, V):
    out = np.full_like(Q, np.nan)
    k(Q=Q, K=K, V=V, O=out, heads=len(Q), tokens=Q.shape[1])
    return out


def worst_row(out, data, causal):
    exact = attention.attend(*(x.astype(float) for x in data), causal)
    off, size = (np.linalg.norm(x, axis=2) for x in (out - exact, exact))
    return (off / np.where(size > 0, size, 1)).max()


@pytest.mark.parametrize(("D", "causal"), [(64, False), (128, True)])
@pytest.mark.parametrize("name", TYPES)
def test_a_length_just_past_a_block(name, D, causal):
    data = normal(1, 65 if name == "fused" else 129, D, TYPES[name])
    assert worst_row(run(kernel(name, D, causal), *data), data, causal) < MOST_ERROR[TYPES[name]]


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("D", [64, 128])
@pytest.mark.parametrize("name", TYPES)
def test_many_lengths(name, D, causal):
    for tokens in (1, 2, 31, 33, 63, 64, 65, 127, 128, 129, 257, 1000):
        data = normal(3, tokens, D, TYPES[name])
        out = run(kernel(name, D, causal), *data)
        assert worst_row(out, data, causal) < MOST_ERROR[TYPES[name]], tokens


@pytest.mark.parametrize("size", [8, 10_000])
def test_fp16_scores_may_be_huge_and_may_keep_rising(size):
    Q, K, V = normal(1, 100, 64, "f2")
    Q[:], K[:] = size, size * np.linspace(-1, 1, 100)[:, None]
    assert worst_row(run(kernel("flash", 64, False), Q, K, V), (Q, K, V), False) < 2e-3


def spoilt(x, where, factor):
    x = x.copy()
    x[where] *= np.float32(factor)
    return x


SPREAD = np.logspace(-10, 10, 64, dtype="f4")
ROWS = np.logspace(-15, 15, 40, dtype="f4")[:, None]
# Each set of data, and whether the scales hold it with no help from the guard
HARD = {
    "tiny rows of Q and K": (lambda Q, K, V: (spoilt(Q, (0, 3), 1e-12), K * ROWS / 1e15, V), False),
    "rows of V that grow": (lambda Q, K, V: (Q, K, V * ROWS), True),
    "an outlier in each": (lambda *qkv: [spoilt(x, (0, 9, 5), 30) for x in qkv], True),
    "zeros": (lambda Q, K, V: (spoilt(Q, (0, 1), 0), K * 0, spoilt(V, (0, 0), 0)), True),
    "a huge element of V": (lambda Q, K, V: (Q, K, spoilt(V, (0, 20, 3), 1e20)), False),
    "spread channels": (lambda Q, K, V: (Q * SPREAD, K / SPREAD, V * SPREAD), False),
    "the ends of the range": (lambda Q, K, V: (Q * 1e-36, K * 1e36, V * 1e-33), False),
}


@pytest.mark.parametrize("kind", HARD)
def test_fp32_accuracy_on_hard_data(kind):
    change, is_held = HARD[kind]
    data = change(*normal(1, 40, 64))
    out = run(kernel("flash_fp32", 64, True), *data)
    assert worst_row(out, data, True) < 3e-6
    if is_held:
        assert np.array_equal(out, run(kernel("flash_fp32", 64, True, False), *data))


def guard_rejects(guards, tokens):
    """Whether the fallback runs for a long head, in which the first launch found this."""
    source = (lk.KERNELS / "attention/guard.cuh").read_text() + (
        'extern "C" __global__ void f(const Guard* g, int* y, int n) { *y = g->rejects(n); }'
    )
    found = np.zeros(1, "i4")
    lk.sim.RawKernel(source, "f")((1,), (1,), (np.uint64(guards), found, np.int32(64 * tokens)))
    return bool(found[0])


def test_a_stray_misfit_passes_only_where_no_row_is_large():
    cases = [(1, 0), (0, 9), (1, 1), (5, 0)]
    assert [guard_rejects(each, 4096) for each in cases] == [False, False, True, True]


@pytest.mark.gpu
def test_one_tiny_value_that_meets_a_huge_one_in_a_long_head():
    Q, K, V = normal(1, 2048, 64)
    Q[0, 1500, 0], K[0, 7] = 1e-15, np.eye(64)[0] * 1e17
    assert worst_row(run(kernel("flash_fp32", 64, True), Q, K, V), (Q, K, V), True) < 3e-6


def test_only_the_head_that_needs_it_falls_back():
    Q, K, V = normal(2, 20, 64)
    V[1] *= SPREAD
    guarded, bare = (run(kernel("flash_fp32", 64, True, g), Q, K, V) for g in (True, False))
    assert np.array_equal(guarded[0], bare[0])
    assert np.array_equal(guarded[1], run(kernel("fused", 64, True), Q, K, V)[1])


def test_on_tensors_it_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    device = "cpu" if lk.xp is np else "cuda"
    # Heads that are split off the channels, as a model has them, are not contiguous.
    q, k, v = torch.tensor(normal(19, 2, 64), device=device).transpose(1, 2)
    out = q.new_empty(q.shape)
    kernel("flash_fp32", 64, True)(Q=q, K=k, V=v, O=out, heads=2, tokens=19)
    theirs = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    torch.testing.assert_close(out, theirs)


def test_another_head_size_or_an_unfit_tile_is_refused():
    with pytest.raises(ValueError, match="64 or 128"):
        attention.flash(96)
    with pytest.raises(lk.LadderError, match="multiples of 32"):
        lk.occupancy(attention.flash_fp32(64, BN=48))
