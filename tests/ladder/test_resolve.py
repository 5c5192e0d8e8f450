"""`resolve` says what a call will run, and whoever needs to know asks it."""

from dataclasses import replace

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.sim import Simulator

BIG = (4096,) * 3
A100 = replace(lk.H100, name="A100", capability=(8, 0))


@pytest.mark.parametrize(
    ("name", "dims", "device", "runs", "why"),
    [
        ("tiled", BIG, lk.H100, "tiled", None),
        ("auto", BIG, lk.H100, "hopper_split", None),
        ("auto", BIG, A100, "split", None),
        ("hopper", BIG, A100, "wmma", "needs a Hopper"),
        ("hopper", (8, 8, 8), A100, "warp_tiled", "A100; M = 8 is not a multiple"),
    ],
)
def test_the_plan_names_the_kernel_and_the_reason(name, dims, device, runs, why):
    plan = lk.rung(name).resolve(dims, device)
    assert (plan.kernel.name, plan.program.entry) == (runs, f"sgemm_{runs}")
    assert why in plan.fallback if why else plan.fallback is None


@pytest.mark.parametrize("name", ["naive", "split", "hopper", "hopper_split", "auto"])
def test_the_plan_is_among_the_launches_of_a_call(name):
    class Watcher(Simulator):
        def launch(self, program, grid, *rest):
            launched.append((program, grid))

    launched, dims = [], (16, 1024, 16)
    arrays = (np.ones(shape, np.float32) for shape in ((16, 1024), (1024, 16), (16, 16)))
    lk.rung(name).run_on(Watcher(), *arrays, dims)
    plan = lk.rung(name).resolve(dims, Watcher().device)
    assert (plan.program, plan.grid) in launched


def test_a_compute_only_entry_has_no_stand_in():
    with pytest.raises(lk.LadderError, match="no fallback"):
        lk.rung("wmma", dtype=np.float16).resolve((8, 8, 8))


def test_pictures_draw_what_runs():
    chosen = lk.rung("auto").choose(BIG, lk.occupancy("naive").device)
    for draw in (lk.pictures.waves, lk.pictures.tiling):
        assert draw("auto", BIG).alt == draw(chosen, BIG).alt
    assert "hopper_split" in lk.pictures.waves("auto", BIG, lk.H100).alt


def test_slices_and_auto_are_traced():
    dims = (128, 64, 256)
    sliced = lk.trace(lk.rung("warp_tiled").split_k(2), dims)
    assert sliced.fmas == 128 * 64 * 256 and sliced.label == "warp_tiled in 2 slices"
    assert sliced.global_store_sectors == 2 * lk.trace("warp_tiled", dims).global_store_sectors
    assert lk.trace("auto", dims).label == lk.rung("auto").choose(dims, Simulator().device).label


@pytest.mark.parametrize(
    "ask",
    [
        lk.occupancy,
        lk.sass,
        lk.show,
        lambda k: lk.diff("naive", k),
        lambda k: k.resources(),
        lk.pictures.warp_layout,
    ],
)
def test_auto_passes_off_no_code_as_its_own(ask):
    with pytest.raises(lk.LadderError, match="auto has no code of its own"):
        ask(lk.rung("auto"))
    assert ask(lk.rung("auto").choose((8192, 16, 8192), lk.H100))


@pytest.mark.parametrize("name", [*lk.LADDER, "tf32_split", "matvec", "short_k", "auto"])
def test_a_key_covers_all_that_its_kernel_launches(name):
    for dims in (BIG, (16, 8192, 16), (1, 100_000, 256), (128, 4096, 4096)):
        plan = lk.rung(name).resolve(dims, lk.H100)
        assert [
            x.program.entry for x in plan.launches if x.program.digest not in plan.kernel.key
        ] == []
