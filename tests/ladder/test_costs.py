"""The cost model: its counts, its constants, and every candidate that it can choose."""

import importlib.util
import re
from dataclasses import replace

import numpy as np
import pytest
from products import assert_right, multiply, normal

import ladderkit as lk
from ladderkit.compiler import compile_program
from ladderkit.ladder import auto, costs
from ladderkit.paths import ROOT

FIRST_STEP = r"griddepcontrol\.wait|\b(ld|st|atom|red|cp)\.\S*global|\bret;"
TILES = {k.label: k for name in ("H100", "A100") for k in auto.candidates(lk.card(name))}


def counts(dims, slices=1):
    return costs.counts(lk.rung("warp_tiled"), dims, slices, lk.H100)


def test_a_part_of_a_wave_or_of_a_tile_counts_as_a_whole_one():
    full, over = counts((1408, 1024, 3072)), counts((1409, 1024, 3072))
    assert (full["waves"], full["steps"], full["FMAs"]) == (1, 64, 128 * 256 * 1024)
    assert (over["waves"], over["steps"], over["FMAs"]) == (2, 128, 2 * 128 * 256 * 1024)


def test_slices_shorten_a_block_and_cost_a_launch():
    found = counts((128, 4096, 256), 4)
    assert (found["steps"], found["second launch"]) == (64, 1)
    assert found["bytes loaded"] == 4 * 1024 * (128 + 256)
    assert found["bytes of partial results"] == 4 * 4 * 128 * 256


@pytest.mark.parametrize(("K", "N", "lines"), [(64, 256, 0), (65, 256, 128), (64, 257, 256)])
def test_only_the_matrix_with_odd_rows_is_loaded_narrowly(K, N, lines):
    assert counts((128, K, N))["bytes loaded 4 at a time"] == 4 * K * lines


def test_the_constants_are_those_of_todays_tiles_and_counts():
    """If not, run benchmarks/fit_costs.py."""
    assert costs.FITTED["blocks_per_sm"].keys() == TILES.keys()
    assert costs.FITTED["us"].keys() == {kernel.name for kernel in TILES.values()}
    for constants in costs.FITTED["us"].values():
        assert constants.keys() <= counts((1, 1, 1)).keys() and min(constants.values()) > 0


def test_another_gpu_is_scaled_by_its_peaks_and_says_so():
    slow = replace(lk.H100, name="Slow", clock_hz=0.99e9, bytes_per_second=3.35232e12 / 4)
    ours, theirs = (costs.constants("warp_tiled", device) for device in (lk.H100, slow))
    for term, us in ours.items():
        assert theirs[term] == pytest.approx(us * (4 if "device memory" in term else 2))
    assert "scaled by the peaks of Tesla T4" in str(lk.estimates((99, 99, 99), "T4")[0])
    assert "scaled" not in str(lk.estimates((99, 99, 99), "H100")[0])


@pytest.mark.parametrize("dims", [(1, 2), (-1, 2, 3), (1.5, 2, 3), "big"])
def test_estimates_refuses_what_is_no_shape(dims):
    with pytest.raises(lk.LadderError):
        lk.estimates(dims)


@pytest.mark.parametrize("label", TILES)
def test_every_candidate_is_right_past_each_edge(label):
    kernel = TILES[label]
    rows, cols = kernel.tile
    a, b = normal((rows + 1, min(kernel.step, 300) + 37, cols + 3))
    assert_right(multiply(kernel if kernel.slices is None else kernel.split_k(2), a, b)[0], a, b)


@pytest.mark.parametrize("dims", [(300, 9000, 300), (3, 90_000, 36), (64, 16384, 64)])
@pytest.mark.parametrize("name", ["hopper_split", "auto"])
def test_a_launch_that_starts_early_waits_before_it_touches_global_memory(name, dims):
    """The simulator runs launches one after another, so it could not see such a race."""
    first, *later = lk.rung(name).resolve(dims, lk.H100).launches
    assert not first.overlaps and later and all(launch.overlaps for launch in later)
    for launch in later:
        ptx = compile_program(launch.program, "compute_90a").code.decode()
        entry = ptx[ptx.index(f".entry {launch.program.entry}(") :]
        assert re.search(FIRST_STEP, entry)[0] == "griddepcontrol.wait"


def test_the_fit_finds_the_constants_that_made_the_times():
    spec = importlib.util.spec_from_file_location("fit_costs", ROOT / "benchmarks/fit_costs.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    shapes = list(script.shapes())[:60]
    found = [each for dims in shapes for each in lk.estimates(dims, lk.H100)]
    fitted = script.fit([(e.dims, e.tile.tile_label, e.slices, e.us) for e in found])
    again = [sum(e.counts[t] * us for t, us in fitted[e.tile.name].items()) for e in found]
    np.testing.assert_allclose(again, [each.us for each in found], rtol=0.01)
