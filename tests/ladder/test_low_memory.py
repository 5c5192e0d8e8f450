"""Default tiles follow the card's shared memory."""

import numpy as np
import pytest
from products import normal

import ladderkit as lk
from ladderkit.sim import Simulator

WARPS = {"double_buffer": 16, "wmma": 8, "split": 8, "mma": 8}


@pytest.mark.parametrize("card", ["T4", "A100", "RTX 4070", "H100", "RTX 5090"])
@pytest.mark.parametrize("name", WARPS)
def test_a_default_tile_keeps_its_warps(name, card):
    fit = lk.occupancy(name, card)
    assert fit.warps >= WARPS[name] and fit.spill_bytes == 0


@pytest.mark.parametrize("card", ["T4", "RTX 4070"])
@pytest.mark.parametrize("name", [*WARPS, "hopper", "hopper_split"])
def test_a_call_runs_within_the_cards_limits(name, card):
    a, b = normal(dims := (144, 80, 144))
    c, simulator = np.empty((144, 144), np.float32), Simulator(count=True, device=lk.card(card))
    run, plan = lk.rung(name).run_on(simulator, a, b, c, dims), lk.rung(name).resolve(dims, card)
    assert (
        run.ran == plan.kernel.name
        and run.kernel.program == plan.program
        and run.simulated.counts.blocks
    )
    assert lk.Reference(a, b).error(c, plan.kernel.precision).ok


def test_a_tile_that_was_asked_for_is_kept_if_it_can_launch():
    assert lk.rung("double_buffer").for_card("T4").label == "double_buffer(BK=8)"
    assert lk.occupancy(lk.rung("double_buffer", BK=16), "T4").blocks == 1
    assert lk.rung("wmma", WM=32).for_card("T4").label == "wmma(WM=32)"
    assert lk.rung("mma", BAND=1).for_card("RTX 4070").label == "mma(BN=128, BK=32, BAND=1)"
    whole = lk.rung("mma", BN=256, BK=64, STAGES=3)
    with pytest.raises(lk.LadderError, match="147,456 bytes.*Tesla T4"):
        whole.run_on(Simulator(device=lk.card("T4")), *np.ones((3, 16, 16), "f4"), (16, 16, 16))


def test_a_leaner_tile_keeps_its_entry():
    kernel = lk.rung("mma", dtype=np.float16).for_card("T4")
    assert kernel.label.endswith("compute-only") and not kernel.converts
