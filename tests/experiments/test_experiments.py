import asyncio
import itertools
import json
import re

import numpy as np
import pytest

import ladderkit as lk
from ladderkit import experiments
from ladderkit.benchmarking import Benchmark, Row
from ladderkit.benchmarking.recording import Origin
from ladderkit.errors import InputError, LaunchError
from ladderkit.experiments import Experiment, choices, explorer, sweeping, widget
from ladderkit.experiments.small import ldmatrix_offsets, rounding_errors
from ladderkit.ladder.names import LADDER, rung
from ladderkit.paths import KERNELS
from ladderkit.problems.accuracy import relative_bound
from ladderkit.runtime import backend

SHAPE = (512, 512, 512)
TILED = (KERNELS / "02_tiled.cu").read_text()


def own(source=TILED, **keywords):
    def side(TILE_SIZE):
        return TILE_SIZE, TILE_SIZE

    return lk.Kernel(source, side, side, params={"TILE_SIZE": 8}, **keywords)


def fact(html, name):
    return re.search(rf">{name}</td><td[^>]*>([^<]*)", html)[1]


@pytest.fixture
def calls(monkeypatch):
    """Stands in for the GPU with made-up speeds: a quarter of TILE_SIZE. 12 has no recording."""
    made = []

    def benchmark(kernels, dims, **_):
        made.append(([kernel.tile[0] for kernel in kernels], tuple(dims)))
        if any(kernel.tile[0] == 5 for kernel in kernels):
            raise LaunchError("a made-up refusal")
        rows = tuple(
            Row(
                k.label, k.name, None, "compute-only", "fp32", False, False, 1.0, 0.0,
                k.tile[0] / 4, "cuBLAS SGEMM", k.tile[0] / 4 / 40, 1e-6, k.key,
            )
            for k in kernels
            if k.tile[0] != 12
        )  # fmt: skip
        return Benchmark(dims, rows, Origin("a made-up card", "2000-01-01", recorded=True))

    monkeypatch.setattr(sweeping, "benchmark", benchmark)
    monkeypatch.delenv("LADDERKIT_RECORD", raising=False)
    return made


def test_a_move_changes_counts_and_speed_and_earlier_tries_stay(calls):
    tiles = experiments.tiles("tiled", SHAPE)
    assert "lk-explorer" in tiles.widget._dom_classes
    assert tiles.sliders["TILE_SIZE"].description == "TILE_SIZE"
    for size in (16, 8):
        tiles.sliders["TILE_SIZE"].value = size
        assert fact(tiles.html, "Shared bytes per block") == f"{8 * size * size:,}"
        assert fact(tiles.html, "Global reads") == f"{8 * 512**3 / size / 1e6:.0f} MB"
    assert "2.0 TFLOP/s, 0.05 × cuBLAS SGEMM. Recorded on a made-up card" in tiles.html
    assert "32: 8; 16: 4; 8: 2; cuBLAS SGEMM: 40" in tiles.html
    tiles.set(shape=(1024, 1024, 1024))
    assert calls[-1] == ([8], (1024, 1024, 1024)) and "16: 4" not in tiles.html


def test_a_tile_seen_before_costs_no_work(calls, monkeypatch):
    tiles = experiments.tiles("tiled", SHAPE)
    tiles.set(TILE_SIZE=8)
    monkeypatch.setattr(explorer, "study", None)
    tiles.set(TILE_SIZE=32)
    assert len(calls) == 2 and fact(tiles.html, "Threads per block") == "1,024"


def test_gaps_and_refusals_are_explained_in_place(calls):
    tiles = experiments.tiles(own(), SHAPE, TILE_SIZE=(5, 12, 64))
    tiles.set(TILE_SIZE=64)
    assert "4,096 threads" in tiles.html and "<img" not in tiles.html
    tiles.set(TILE_SIZE=12)
    assert "No recording" in tiles.html and fact(tiles.html, "Threads per block") == "144"
    tiles.set(TILE_SIZE=5)
    assert "Not timed: a made-up refusal" in tiles.html


def test_a_wrong_kernel_gets_its_fault_and_no_speed(calls):
    racy = own(TILED.replace("__syncthreads();  // Everyone", "//"), label="<script>")
    tiles = experiments.tiles(racy, SHAPE)
    assert "race" in tiles.html and "<script>" not in tiles.static_html() and not calls


def test_a_failed_static_assert_is_quoted(calls):
    tiles = experiments.tiles(rung("register_tiled", BM=32, BN=32, BK=8, TM=1, TN=1), SHAPE)
    assert "divide evenly" in tiles.html


def test_a_tensor_core_rung_is_verified_on_its_own_code(calls):
    if backend.has_gpu() and not backend.current().device.has_tensor_cores:
        pytest.skip("this GPU has no Tensor Cores")
    tiles = experiments.tiles(rung("wmma", BM=64, BN=64, WM=32, WN=32), SHAPE)
    assert "Verified at" in tiles.html
    assert fact(tiles.html, "Global reads") == f"{4 * 512**3 / 64 / 1e6:.0f} MB"


def stored(html):
    """Each stored state's HTML, by its sliders' values."""
    data = json.loads(re.search(r"<script[^>]*>(.*)</script>", html)[1])
    return {key: "".join(data["pieces"][i] for i in frame) for key, frame in data["frames"].items()}


def stops(html):
    return json.loads(re.search(r"<script[^>]*>(.*)</script>", html)[1])["stops"]


def reachable(html):
    """The HTML of each state that the book's sliders can reach."""
    states = stored(html)
    return [states[" ".join(labels)] for labels in itertools.product(*stops(html).values())]


def test_recording_times_the_whole_grid_at_each_shape_and_stores_the_frames_whole(
    calls, monkeypatch, tmp_path
):
    monkeypatch.setenv("LADDERKIT_RECORD", str(tmp_path))
    frames = [{"TILE_SIZE": 8}, {}, {"TILE_SIZE": 64}, {"TILE_SIZE": 12}, {"shape": (1024,) * 3}]
    html = experiments.tiles("tiled", SHAPE, frames=frames, TILE_SIZE=(8, 12, 16, 64)).static_html()
    assert [sorted(sizes) for sizes, _ in calls] == [[8, 12, 16, 32]] * 4
    assert "TILE_SIZE=32, shape=512³" in html.partition("<script")[0]
    small, start, too_large, untimed, larger = reachable(html)
    for state in (small, start, larger):
        assert state.count("<img") == 3 and "Global reads" in state and "Recorded on" in state
    assert "shape=1024³" in larger and "8: 2; 32: 8; cuBLAS" in small
    for state, reason in ((too_large, "cannot run"), (untimed, "No recording")):
        assert reason in state and "lk-problem" in state and "<table" not in state


def test_a_tile_without_counts_is_stored_as_a_refusal(calls, monkeypatch):
    monkeypatch.setattr("ladderkit.experiments.study._count", lambda _: (None, SHAPE))
    tiles = experiments.tiles(own(), SHAPE)
    assert "TFLOP/s" in tiles.html and "TFLOP/s" not in tiles.static_html()
    assert "cannot count it" in tiles.static_html()


@pytest.mark.parametrize(
    ("frames", "sliders"),
    [
        ("100", {"a": ["0", "1"]}),
        ("000 010 100 110", {"a": ["0", "1"], "b": ["0", "1"]}),
        ("110 010", {"setting": ["a=1, b=1", "a=0, b=1", "a=0, b=0"]}),
        ("000 001 110 111", {"setting": ["a=0, b=0", "a=1, b=1"], "c": ["0", "1"]}),
    ],
)
def test_the_books_sliders_reach_each_frame_and_nothing_else(frames, sliders):
    states = [dict(zip("abc", frame, strict=True)) for frame in frames.split()]
    toy = Experiment(dict.fromkeys("abc", "012"), dict.fromkeys("abc", "0"), str, states)
    html = toy.static_html()
    assert stops(html) == sliders and sorted(reachable(html)) == sorted(stored(html).values())
    assert len(stored(html)) == len({*frames.split(), "000"})


def test_only_with_brief_are_the_other_states_stored():
    toy = Experiment({"n": (1, 2)}, {"n": 1}, lambda _: "whole", brief=lambda _: "short")
    frames = stored(toy.static_html()).values()
    assert [("whole" in frame, "short" in frame) for frame in frames] == [(1, 0), (0, 1)]


def test_show_leaves_out_what_the_reader_has_not_met(calls):
    html = experiments.tiles(own(), SHAPE, show=["tiling", "global"]).html
    assert re.findall(r"<tr><td[^>]*>([^<]*)", html) == ["Threads per block", "Global reads"]
    assert html.count("<img") == 2 and not re.search("Roofline|Shared|wavefront", html)


def test_a_label_cannot_end_the_stored_script():
    html = Experiment({"n": (1, "</script><!--")}, {"n": 1}, str, [{"n": "</script><!--"}])
    assert "<!--" not in html.static_html() and "</script><!--" in stored(html.static_html())


def test_a_typed_value_moves_its_slider_or_is_refused(calls):
    tiles = experiments.tiles("tiled", SHAPE)
    controls, status, *_ = tiles.widget.children
    size, shape = (row.children[1] for row in controls.children)
    size.value, shape.value = " 16", "1024"
    assert "TILE_SIZE=16, shape=1024³" in tiles.html and (size.value, shape.value) == (
        "16",
        "1024³",
    )
    size.value = "17"
    assert size.value == "16" and "stops at 4, 8," in status.value and "not at 17" in status.value


@pytest.mark.parametrize("start", [32, 64])
def test_the_box_shows_the_stop_at_which_its_slider_starts(start):
    controls = Experiment({"BK": (32, 64)}, {"BK": start}, str).widget.children[0]
    box = controls.children[0].children[1]
    assert box.value == str(start)
    box.value = "17"
    assert box.value == str(start)


def test_a_map_goes_when_its_settings_change(calls):
    tiles = experiments.tiles("tiled", SHAPE, TILE_SIZE=(8, 32))
    tiles.sweep("TILE_SIZE")
    tiles.set(TILE_SIZE=8)
    assert "lk-sweep" in tiles.widget.children[-1].value
    tiles.set(shape=(1024, 1024, 1024))
    assert tiles.widget.children[-1].value == ""


def test_a_tile_that_cannot_run_is_not_called_unrecorded():
    result = experiments.sweep(rung("register_tiled", BM=32, BN=32, TM=1, TN=1), (9, 9, 9), BK=[8])
    assert "divide evenly" in result.problems[8,] and "No recording" not in repr(result)


def test_an_interrupt_leaves_no_progress_bar_and_no_stale_view(calls, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    tiles = experiments.tiles("tiled", SHAPE, TILE_SIZE=(8, 32))
    monkeypatch.setattr(sweeping, "launchable", interrupt)
    tiles.sweep("TILE_SIZE")
    assert "interrupted" in tiles.widget.children[-1].value
    monkeypatch.setattr(explorer, "study", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tiles.set(TILE_SIZE=8)
    assert "Interrupted" in tiles.html and "TFLOP/s" not in tiles.html


@pytest.mark.parametrize("name", LADDER)
def test_each_rungs_frames_are_stops_of_its_sliders(name):
    kernel = rung(name)
    stops = choices.default_choices(kernel)
    frames = choices.default_frames(kernel, stops)
    assert 3 <= len(frames) <= 12 and {key: kernel.params[key] for key in stops} in frames
    assert all(value in stops[key] for frame in frames for key, value in frame.items())


def test_outwards_reaches_each_state_once_nearest_first():
    states = choices.outwards({"a": 1, "b": 0}, {"a": (0, 1, 2), "b": (0, 1)})
    assert [abs(state["a"] - 1) + state["b"] for state in states] == [0, 1, 1, 1, 2, 2]


def test_sweep_fills_a_heat_map_and_one_bad_tile_spoils_no_other(calls):
    result = experiments.sweep(own(), SHAPE, TILE_SIZE=(8, 12, 16, 64))
    assert result.best.params["TILE_SIZE"] == 16 and list(result.problems) == [(64,)]
    assert "8: 2; TILE_SIZE 12: –" in repr(result).replace(", ", "") and "made-up card" in repr(
        result
    )
    assert "4,096 threads" in result._repr_html_()
    result = experiments.sweep(own(), SHAPE, TILE_SIZE=(5, 8))
    assert list(result.rows) == [(8,)] and result.problems == {(5,): "a made-up refusal"}


def test_the_button_sweeps(calls):
    tiles = experiments.tiles("tiled", SHAPE, TILE_SIZE=(8, 12, 32))
    *_, buttons, heat_map = tiles.widget.children
    shown = []
    heat_map.observe(lambda change: shown.append(change.new), "value")
    buttons.children[0].click()
    assert "<progress" in shown[0] and "TILE_SIZE 32: 8" in shown[-1]


def test_the_real_benchmark_gives_a_labelled_speed_or_says_there_is_none():
    result = experiments.sweep("tiled", (96, 80, 112), TILE_SIZE=(8, 16))
    tiles = experiments.tiles("tiled", (96, 80, 112))
    for html in (result._repr_html_(), tiles.html):
        assert ("Measured on" if backend.has_gpu() else "No recording") in html
    assert (result.best is not None) == backend.has_gpu()


def test_moves_made_in_a_rush_get_one_answer():
    answered = []

    async def rush():
        toy = Experiment({"n": range(9)}, {"n": 0}, lambda state: str(answered.append(state["n"])))
        for n in range(1, 9):
            toy.sliders["n"].value = n
        while len(answered) < 2:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)

    asyncio.run(asyncio.wait_for(rush(), 30))
    assert answered == [0, 8]


def test_one_output_has_both_forms_except_on_ipywidgets_7(monkeypatch):
    shown = []
    monkeypatch.setattr(widget, "display", lambda thing, **_: shown.append(thing))
    toy = Experiment({"n": (1, 2)}, {"n": 2}, str, [{"n": 1}, {"n": 2}])
    if hasattr(toy.widget, "_repr_mimebundle_"):
        toy._ipython_display_()
        assert "application/vnd.jupyter.widget-view+json" in shown[0]
        assert "n=2" in shown[0]["text/html"] and "n=1" not in shown[0]["text/html"]
    toy.widget = "a widget without _repr_mimebundle_"
    toy._ipython_display_()
    assert shown[-1] is toy.widget


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"stride": 32}, "32 wavefronts"),
        ({"stride": 32, "padding": 1}, "1 wavefront,"),
        ({"stride": 0}, "1 wavefront,"),
        ({"stride": 1, "width": 16}, "4 wavefronts, no conflict"),
        ({"stride": 8, "width": 16, "padding": 1}, "misaligned"),
        ({"stride": 8, "width": 16, "padding": 4, "op": "st"}, "4 wavefronts, no conflict"),
    ],
)
def test_banks(state, expected):
    banks = experiments.banks(stride=2)
    banks.set(**state)
    assert expected in banks.html


@pytest.mark.parametrize("signs", ["mixed", "positive"])
def test_ordinary_data_lies_within_both_bounds(signs):
    errors = rounding_errors(1.0, signs)
    for K, fp32 in errors["FP32"].items():
        assert 0 < fp32 < relative_bound(K) and fp32 < errors["FP16"][K] < relative_bound(K, "fp16")


def test_only_fp16_minds_the_scale():
    precision = experiments.precision()
    assert precision.html.count(">within<") == 2 and "Computed by NumPy" in precision.html
    for scale, verdict in ((1e-8, ">outside<"), (1e5, ">overflows<")):
        precision.set(scale=scale)
        assert precision.html.index(">within<") < precision.html.index(verdict)
    assert rounding_errors(1e5, "mixed")["FP16"][1024] == np.inf


@pytest.mark.parametrize(
    ("name", "states"), [("banks", 20), ("precision", 18), ("swizzle", 12), ("boxes", 8)]
)
def test_every_state_is_whole_names_its_source_and_fits_in_a_page(name, states):
    html = getattr(experiments, name)().static_html()
    assert len(reachable(html)) == states and len(html) < 310_000
    for state in reachable(html):
        assert "lk-problem" in state or (
            "<img" in state and re.search("(Counted|Computed) by", state)
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: experiments.tiles("tiled", BM=(1, 2)), "no parameter BM"),
        (lambda: experiments.tiles("tiled", TILE_SIZE=16), "needs 1 to 64 values"),
        (lambda: experiments.tiles("tiled", frames=[{"BK": 1}]), "has no slider"),
        (lambda: experiments.tiles("tiled", show=["spills"]), "some of tiling, global"),
        (lambda: experiments.tiles("auto"), "no parameter to explore"),
        (lambda: experiments.sweep("tiled"), "needs parameters"),
        (lambda: experiments.sweep("tiled", TILE_SIZE=range(1, 10**9)), "needs 1 to 64 values"),
        (lambda: experiments.sweep("bank_free", BM=range(30), BN=[1]), "24 combinations"),
        (lambda: experiments.banks(width=3), "width must be"),
        (lambda: experiments.banks().set(stride=7), "stops at"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("width", [32, 64])
def test_the_swizzle_slider_shows_what_the_rung_does(width):
    counts = lk.trace(rung("mma", BM=16, BN=32, BK=width, WM=16, WN=32), (16, 64, 32))
    from_a = counts.access("__cvta_generic_to_shared(row)")
    assert from_a.offsets == ldmatrix_offsets("swizzled", width, 0)


@pytest.mark.parametrize(("layout", "cost"), [("plain", 32), ("swizzled", 4), ("padded", 4)])
def test_swizzle(layout, cost):
    swizzle = experiments.swizzle()
    swizzle.set(layout=layout)
    assert f"{cost} wavefronts" in swizzle.html


def test_sliders_show_a_readers_own_function():
    found = experiments.sliders(lambda name, n=2: f"<{name}>" * n, name="ab", n=(1, 2, 3))
    assert found.state == {"name": "a", "n": 2} and "&lt;a&gt;&lt;a&gt;<" in found.html
    assert found.static_html().count("&lt;b&gt;") == 1 + 2 + 3
    table = experiments.sliders(lambda n: lk.Table(["n"], [[n * 7]]), n=[5, 6])
    table.set(n=6)
    assert "42</td>" in table.html
    assert experiments.sliders(lambda n: n, n=(2**i for i in range(3))).state == {"n": 1}
    for stops in ({}, {"n": 5}, {"n": ()}):
        with pytest.raises(lk.LadderError, match="its stops"):
            experiments.sliders(str, **stops)
