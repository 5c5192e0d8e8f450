"""With no recording and no GPU, a benchmark and a sweep show counts, and claim no time."""

import pytest
from samples import naive, softmax, tiled

import ladderkit as lk
from ladderkit.benchmarking import Benchmark, counted, results
from ladderkit.runtime import backend

BIG = (4096, 4096, 4096)
REFUSED = (
    "__global__ void timer(const float* A, const float* B, float* C, int M, int K, int N) {"
    '  asm volatile("pmevent 1;"); }'
)


def test_kernels_are_counted_at_one_named_shape_beside_the_recorded_ones():
    result = lk.benchmark([tiled(label="<mine>"), "tiled"], BIG, live=False)
    assert result.missing == ("<mine>",) and result["tiled"].ms and result["<mine>"] is None
    mine, rung = result.counts
    assert mine.counts.dims == rung.counts.dims == (128, 128, 128)
    assert mine.counts.global_load_sectors == 4 * rung.counts.global_load_sectors == 65_536
    assert rung.fit == lk.occupancy("tiled")
    for shown in (repr(result), result._repr_html_()):
        assert "65,536" in shown and "M=128, K=128, N=128" in shown and "Recorded on" in shown
    assert "<mine>" not in result._repr_html_()


def test_a_thin_shape_stays_thin_and_no_speed_is_shown():
    result = lk.benchmark([naive()], (3, 5000, 7), live=False)
    assert result.counts[0].counts.dims == (3, 128, 7)
    assert not result.rows and "TFLOP/s" not in repr(result) and "No recording" in repr(result)


def test_a_kernel_that_is_refused_has_a_reason_and_spoils_no_other_row():
    result = lk.benchmark([lk.Kernel(REFUSED), naive()], (9, 9, 9), live=False)
    refused, other = result.counts
    assert refused.counts is None and refused.fit and "pmevent" in refused.reason
    assert other.counts.fmas == 9**3 and "pmevent" in repr(result)


def test_a_task_is_counted_at_the_largest_case_that_is_quick(monkeypatch):
    cases = [{"rows": 2, "cols": 40}, {"rows": 2, "cols": 4000}]
    kernel, sizes = softmax(task={"cases": cases}), {"rows": 10**6, "cols": 10**6}

    def shape():
        return lk.benchmark(kernel, sizes, live=False).counts[0].counts.dims

    assert shape() == (2, 4000)
    monkeypatch.setattr(counted, "_MOST_WORK", 2000)
    assert shape() == (2, 40)


def test_nothing_is_counted_for_a_recording_or_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(counted, "trace", None)
    assert "Counted" not in repr(lk.benchmark(["naive", "tiled"], live=False))
    monkeypatch.setattr(
        results, "count_kernels", lambda kernels, dims: [*map(pytest.fail, kernels)]
    )
    result = lk.benchmark([naive(), "tiled"], live=False)
    result.save(tmp_path / "run.json")
    loaded = Benchmark.load(tmp_path / "run.json")
    assert loaded == result and "No recording: " in repr(loaded)


def test_a_sweep_shows_each_tiles_counts_in_the_order_asked_for():
    if backend.has_gpu():
        pytest.skip("A GPU times them.")
    result = lk.experiments.sweep("tiled", (32, 32, 32), TILE_SIZE=(16, 8, 64))
    assert result.best is None and not result.rows
    assert [row.counts.global_load_sectors for row in result.counts.values()] == [512, 1024]
    labels = [line.split()[0] for line in repr(result).splitlines()[1:4]]
    assert labels == ["TILE_SIZE=16", "TILE_SIZE=8", "TILE_SIZE=64"]
    for shown in (repr(result), result._repr_html_()):
        assert "4,096 threads" in shown and "TFLOP/s" not in shown
