"""What `trace` counts, against the hardware's counters and against arithmetic."""

import json
from pathlib import Path

import pytest

import ladderkit as lk
from ladderkit.errors import InputError, KernelFault, NotSimulated, TooLarge
from ladderkit.sim import sectors, wavefronts

# One-warp shared-memory accesses, with the wavefronts that ncu measured for them on an H200.
PATTERNS = Path(__file__).parent / "data" / "bank_wavefronts.jsonl"
MEASURED = [json.loads(line) for line in PATTERNS.read_text().splitlines()]

NAIVE = """
extern "C" __global__ void naive(const float* A, const float* B, float* C, int M, int K, int N) {
  const int row = blockIdx.y * 32 + threadIdx.y, col = blockIdx.x * 32 + threadIdx.x;
  if (row >= M || col >= N) return;
  float sum = 0;
  for (int k = 0; k < K; ++k) sum += A[row * K + k] * B[k * N + col];
  C[row * N + col] = sum;
}
"""
SWAPPED = (
    NAIVE.replace("threadIdx.y", "@")
    .replace("threadIdx.x", "threadIdx.y")
    .replace("@", "threadIdx.x")
)


def kernel(source):
    return lk.Kernel(source, block=(32, 32), tile=(32, 32))


def one_warp(body):
    """The trace of a warp whose code starts on line 4."""
    source = f"""extern "C" __global__ void one(
      const float* A, const float* B, float* C, int M, int K, int N) {{
      __shared__ __align__(16) float s[1024]; const int t = threadIdx.x;
      {body}
    }}"""
    return lk.trace(lk.Kernel(source, block=32, tile=64))


def test_every_measured_bank_pattern():
    counted = [wavefronts(each["byte_offsets"], each["width"], each["op"]) for each in MEASURED]
    assert len(MEASURED) == 300
    assert counted == [each["wavefronts"] for each in MEASURED]


def test_idle_lanes_cost_nothing():
    assert sectors([None] * 32, 4) == wavefronts([None] * 32, 4, "ld") == 0
    assert sectors([0, None, 28, 32], 4) == 2
    assert wavefronts([16 * lane if lane < 8 else None for lane in range(32)], 16, "st") == 1


@pytest.mark.parametrize(
    "arguments", [([2], 4), ([-4], 4), ([0] * 33, 4), ([0], 3), ([0], 4, "load")]
)
def test_an_impossible_access_is_refused(arguments):
    with pytest.raises(InputError):
        wavefronts(*arguments)


@pytest.mark.parametrize(
    ("make", "requests", "sector_count", "store_wavefronts"),
    [
        (lambda: kernel(NAIVE), 1_048_576, 2_621_440, 0),
        (lambda: kernel(SWAPPED), 1_048_576, 17_301_504, 0),
        (lambda: lk.rung("tiled", TILE_SIZE=32), 32_768, 131_072, 32_768),
    ],
)
def test_counts_that_ncu_measured_on_an_h100(make, requests, sector_count, store_wavefronts):
    t = lk.trace(make(), dims=(256, 256, 256))
    assert (t.global_load_requests, t.global_load_sectors) == (requests, sector_count)
    assert t.shared_store_wavefronts == store_wavefronts
    assert t.fmas == 256**3 == 32 * t.fma_instructions


def test_a_partly_idle_warp_still_issues_whole_instructions():
    t = lk.trace(kernel(NAIVE), dims=(3, 5, 9))
    assert (t.fmas, t.fma_instructions) == (3 * 5 * 9, 3 * 5)
    assert (t.global_load_requests, t.global_store_requests) == (2 * 3 * 5, 3)
    assert t.fma_share == t.fma_instructions / t.instructions


def test_lines_add_up_to_the_total():
    t = lk.trace(lk.rung("tiled", TILE_SIZE=16), dims=(32, 48, 32))
    for name in ("instructions", "fmas", "global_sectors", "shared_wavefronts", "barriers"):
        assert sum(getattr(line, name) for line in t.by_line.values()) == getattr(t, name) > 0
    assert t.barriers == 4 * 3 * 2  # Blocks, tiles of K, and barriers a tile.


def test_conflicts_are_charged_to_their_line_beside_their_minimum():
    t = one_warp("""s[32 * t] = A[t];
      ((float4*)s)[t] = ((const float4*)B)[t];
      __syncthreads();
      C[2 * t] = s[2 * t];""")
    figures = [
        (t.by_line[n].shared_wavefronts, t.by_line[n].shared_minimum_wavefronts) for n in (4, 5, 7)
    ]
    assert figures == [(32, 1), (4, 4), (2, 1)]
    assert [t.by_line[n].global_sectors for n in (4, 5, 7)] == [4, 16, 8]
    assert t.access().offsets == t.access("s[32 * t]").offsets == list(range(0, 4096, 128))
    assert t.access(4, "global").offsets == list(range(0, 128, 4))
    assert "32 wavefronts" in t.draw(4)._repr_html_()
    assert "8 sectors" in t.draw(7, kind="store")._repr_html_()
    with pytest.raises(InputError, match="Line 6 has no shared load. These lines have one: 7"):
        t.draw(6, "shared", "load")


def test_a_generic_pointer_is_counted_where_it_points():
    t = one_warp("s[t] = 1; const volatile float* p = t < M / 8 ? A : s; C[t] = p[t];")
    assert (t.global_load_sectors, t.shared_load_wavefronts) == (1, 1)


def test_a_wrong_kernel_is_counted_too():
    t = one_warp("s[t + 5000] = A[t - 64]; C[0] = s[t] + B[t + (1 << 30)];")
    assert (t.global_load_sectors, t.shared_store_wavefronts, t.global_store_sectors) == (8, 1, 1)


def test_an_endless_kernel_is_still_reported(monkeypatch):
    monkeypatch.setattr("ptxsim.checks.hangs.PATIENCE_WORK", 1000)
    with pytest.raises(KernelFault, match="hang"):
        one_warp("for (int k = 0; k < K; k += M - N) atomicAdd(C, 1);")


def test_cp_async_is_a_global_load_and_a_shared_store():
    plain, asynchronous = (
        lk.trace(name, (128, 32, 128)) for name in ("bank_free", "double_buffer")
    )
    assert asynchronous.global_load_sectors == plain.global_load_sectors == 2 * 128 * 32 // 8
    assert asynchronous.shared_store_minimum_wavefronts >= 2 * 128 * 32 // 32


def test_only_the_product_of_a_tensor_core_rung_is_counted():
    t = lk.trace("wmma", (128, 64, 128))
    assert (t.tensor_fmas, t.tensor_ops, t.fmas) == (128 * 64 * 128, 8 * 4 * 8, 0)
    assert t.global_load_sectors == 2 * 128 * 64 * 2 // 32  # Each half once.
    assert t.global_store_sectors == 128 * 128 * 4 // 32


@pytest.mark.parametrize(("name", "dims"), [("hopper", (16, 15, 16)), ("wmma", (15, 16, 16))])
def test_a_fallback_is_never_counted_as_the_rung(name, dims):
    with pytest.raises(NotSimulated, match=f"{name} cannot be traced"):
        lk.trace(name, dims)


def test_too_large_a_shape_is_refused_with_one_that_would_do():
    with pytest.raises(TooLarge, match=r"\(256, 256, 256\) would do"):
        lk.trace("naive", (4096, 4096, 4096))


def test_the_table_keeps_source_as_text():
    t = one_warp("C[t] = t<M ? A[t] : 0;")
    assert "t<M" in repr(t) and "PTX as written" in repr(t)
    assert "t&lt;M" in t._repr_html_() and "wavefronts" not in t._repr_html_()
