"""Benchmarks: measured on a GPU, replayed without one, and saved."""

import json
import pickle
from pathlib import Path

import pytest

import ladderkit as lk
from ladderkit import benchmarking
from ladderkit.benchmarking import profiling, recording
from ladderkit.errors import InputError
from ladderkit.ladder import auto

BIG = (4096, 4096, 4096)


@pytest.mark.parametrize("dims", benchmarking.ALL_SHAPES)
def test_the_shipped_recording_says_that_it_is_one(dims):
    result = lk.benchmark(dims=dims, live=False)
    assert result.origin and not result.missing, "Has a key changed? If it should, `make record`."
    assert result.rows[0].label == "cuBLAS SGEMM"
    assert f"Recorded on {result.origin.card}, {result.origin.date}" in repr(result)
    for row in result:
        assert row.ratio == pytest.approx(result[row.baseline].ms / row.ms)
        assert result[row.baseline].precision == row.precision
        assert not (row.ran == "warp_tiled" and row.tensor_cores)


def test_what_was_not_recorded_says_so():
    result = lk.benchmark(["naive"], (3, 5, 7), live=False)
    assert (result.rows, result.missing, result["naive"]) == ((), ("naive",), None)
    assert "No recording" in repr(result) and "No recording" in result._repr_html_()


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("LADDERKIT_RECORD", str(tmp_path))
    monkeypatch.setattr(recording, "RECORDINGS", tmp_path)
    return lambda values, card: recording.store("x", BIG, values, recording.Origin(card, "today"))


def test_replay_never_mixes_runs(store):
    store({"a": 1, "b": 2}, "first")
    store({"b": 3, "c": 4, "d": 5}, "second")
    values, origin = recording.replay("x", BIG, "abcd")
    assert (values["b"], "a" in values, origin.card, origin.recorded) == (3, False, "second", True)
    assert recording.replay("x", (1, 1, 1), "a") == ({}, None)


def test_a_recording_belongs_to_its_code_and_parameters(store):
    store({lk.rung("tiled").key: {"<b>": 1.5}}, "card")

    def find(kernel):
        return lk.measure("x", dict, [kernel], BIG, live=False)

    assert find("tiled").value == {"<b>": 1.5} and "<b>" not in find("tiled")._repr_html_()
    assert find(lk.rung("tiled", TILE_SIZE=16)).value is None


@pytest.mark.parametrize("dims", [BIG, None])
def test_a_recording_of_auto_belongs_to_its_rules(store, monkeypatch, dims):
    kernel = lk.rung("auto")
    origin = recording.Origin("card", "today")
    recording.store("x", dims, {kernel.key: 7}, origin, {kernel.key: [kernel]})
    assert lk.measure("x", dict, ["auto"], dims, live=False).value == 7
    monkeypatch.setattr(auto, "candidates", lambda device: [lk.rung("warp_tiled")])
    monkeypatch.setattr(auto, "choose", auto.choose.__wrapped__)
    assert lk.measure("x", dict, ["auto"], dims, live=False).value is None


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    resource = pytest.importorskip("resource")
    path, result = tmp_path / "saved.json", lk.Benchmark((1, 1, 1), (), None, ("x" * 10**7,))
    path.write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 10**6, limits[1]))  # As on a full disk
    try:
        with pytest.raises(InputError, match="Cannot write"):
            result.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_null_anywhere_in_a_saved_benchmark_is_refused(tmp_path):
    text = (Path(__file__).parents[1] / "released/benchmark_format_1.json").read_text()
    whole = json.loads(text)
    places = [(False, key) for key in whole if key not in ("kernels_hash", "recorded")]
    for in_row, key in places + [(True, key) for key in whole["rows"][0] if key != "fallback"]:
        saved = json.loads(text)
        (saved["rows"][0] if in_row else saved)[key] = None
        (tmp_path / "saved.json").write_text(json.dumps(saved))
        with pytest.raises(InputError, match="not a saved benchmark"):
            lk.Benchmark.load(tmp_path / "saved.json")


def test_a_plan_reaches_the_profilers_process_whole():
    naive = lk.rung("naive")
    own = lk.Kernel(naive.source, lambda BLOCK_SIZE: (BLOCK_SIZE,) * 2, 32).with_params()
    for kernel in (own, lk.rung("auto"), lk.rung("hopper"), lk.rung("warp_tiled").split_k(2)):
        plan = kernel.resolve(BIG, lk.H100)
        copy = pickle.loads(pickle.dumps(plan))
        assert vars(copy) == vars(plan) | {"kernel": None, "guard": None} and copy.launches


def test_version_1_files_open(tmp_path):
    row = {
        "label": "cuBLAS SGEMM", "ran": "cuBLAS SGEMM", "fallback": None,
        "includes": "compute-only",
        "precision": "fp32", "tensor_cores": False, "is_cublas": True, "ms": 2.0, "spread": 0.0,
        "tflops": 1.0, "baseline": "cuBLAS SGEMM", "ratio": 1.0, "error": 1e-6, "key": "k",
    }  # fmt: skip
    saved = {
        "format_version": 1, "dims": [1, 2, 3], "card": "a card", "date": "a day", "driver": "d",
        "libraries": {"cupy": "14"}, "kernels_hash": "h", "rows": [row], "missing": [],
    }  # fmt: skip
    path = tmp_path / "saved.json"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):  # PowerShell's > writes the last two.
        path.write_text(json.dumps(saved), encoding=encoding)
        loaded = lk.Benchmark.load(path)
        assert loaded["cuBLAS SGEMM"].ms == 2 and str(loaded.origin) == "Recorded on a card, a day."
    loaded.save(path)
    assert lk.Benchmark.load(path) == loaded
    for text, words in (('{"format_version": 2}', "version 2"), ("{", "not a saved benchmark")):
        path.write_text(text)
        with pytest.raises(InputError, match=words):
            lk.Benchmark.load(path)


@pytest.mark.parametrize("options", [{"dims": (0, 1, 1)}, {"dims": 64}, {"repeats": 0}])
def test_bad_options(options):
    with pytest.raises(InputError):
        lk.benchmark(["naive"], **options)


def test_reading_ncus_report():
    report = '==PROF== hi\n"ID","Metric Name","Metric Value"\n"0","a.sum","1,024"\n"0","b","n/a"\n'
    assert profiling.read_report(report) == {"a.sum": 1024}
    with pytest.raises(profiling.NoProfiler, match="may not read"):
        profiling.read_report("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("42.02", 42.02), ("42,02", 42.02), ("0,50", 0.5), ("7", 7), ("1,024", 1024),
        ("1.024", 1024), ("1.048.576", 2**20), ("1\u202f048\u202f576", 2**20), ("10,48,576", 2**20),
        ("1'024.50", 1024.5), ("1.024,50", 1024.5), ("1,024.50", 1024.5),
    ],
)  # fmt: skip
def test_ncus_numbers_in_any_locale(text, value):
    assert profiling.read_report(f'"Metric Name","Metric Value"\n"a","{text}"') == {"a": value}


def test_a_counter_has_its_cards_name():
    names = [profiling.counters_of(lk.card(x))["dram_read_bytes"] for x in ("B200", "RTX 5090")]
    assert names == ["dram__bytes_read.sum", "dram__bytes_op_read.sum"]


@pytest.mark.gpu
def test_rows_say_what_ran_and_survive_saving(tmp_path):
    result = lk.benchmark(["tiled", "wmma"], (64, 48, 32), repeats=3)
    assert [(row.label, row.includes) for row in result.rows[-2:]] == [
        ("wmma compute-only", "compute-only"),
        ("wmma", "end-to-end"),
    ]
    result.save(tmp_path / "saved.json")
    saved = json.loads((tmp_path / "saved.json").read_text())
    assert all(saved[key] for key in ("card", "driver", "libraries", "date", "kernels_hash"))
    assert lk.Benchmark.load(tmp_path / "saved.json").rows == result.rows

    row = lk.benchmark("wmma", (64, 47, 32), repeats=3)["wmma"]
    assert (row.ran, row.tensor_cores, row.baseline) == ("warp_tiled", False, "cuBLAS SGEMM")


@pytest.mark.gpu
def test_a_wrong_kernel_is_not_timed():
    naive = lk.rung("naive")
    # Right on every shape that the simulator tries, so only the GPU's check can see it.
    source = naive.source.replace("k < K;", "k < min(K, 5000);")
    with pytest.raises(lk.LadderError, match="not timed"):
        lk.benchmark(lk.Kernel(source, naive.block, naive.tile), (32, 6000, 32))
