"""What auto chooses."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladderkit as lk
from ladderkit.benchmarking import SUITE
from ladderkit.cards import CARDS

AUTO = lk.rung("auto")


@pytest.mark.parametrize(
    ("card", "name"), [("H100", "hopper_split"), ("A100", "split"), ("T4", "warp_tiled")]
)
def test_a_large_product_takes_the_cards_fastest_rung(card, name):
    assert AUTO.choose((3000, 3000, 3000), CARDS[card]).name == name


def test_a_small_c_is_sliced_until_it_fills_the_card():
    dims = (24, 9000, 700)
    kernel = AUTO.choose(dims, lk.H100)
    assert kernel.slices > 1 and math.prod(kernel.grid(dims)) >= lk.H100.sms


@pytest.mark.parametrize(
    ("dims", "name"),
    [
        ((1, 5000, 3000), "matvec"),
        ((2, 300_000, 700), "matvec"),
        ((32, 500, 500), "matvec"),
        ((40, 3000, 5000), "tf32_split"),
        ((128, 4096, 4096), "tf32_split"),
        ((200, 4096, 4096), "hopper_split"),
        ((3000, 16, 3000), "short_k"),
        ((100_000, 3, 3), "warp_tiled"),
    ],
)
def test_a_shape_and_its_mirror_image_take_the_same_kernel(dims, name):
    assert {AUTO.choose(each, lk.H100).name for each in (dims, dims[::-1])} == {name}


@pytest.mark.parametrize("side", [64, 256, 512])
def test_a_square_that_python_would_hold_up_takes_one_launch(side):
    assert len(AUTO.resolve((side, side, side), lk.H100).launches) == 1


@pytest.mark.parametrize("card", ["T4", "RTX 4070", "V100", "GTX 1660"])
def test_slow_tensor_cores_are_left_alone(card):
    assert {AUTO.choose(dims, card).name for dims in SUITE} == {"matvec", "short_k", "warp_tiled"}


@given(st.tuples(*[st.integers(1, 30_000)] * 3), st.sampled_from(list(CARDS.values())))
def test_any_choice_has_fp32_accuracy_and_fits_the_card(dims, card):
    kernel = AUTO.choose(dims, card)
    assert kernel.label == lk.estimates(dims, card)[0].kernel.label
    assert kernel.precision == "fp32" and kernel.shared <= card.shared_per_block


@pytest.mark.parametrize("card", ["H100", "T4"])
@pytest.mark.parametrize("dims", [(4, 500_000, 1024), (3000, 200_000, 8)])
def test_a_thin_c_is_not_summed_in_long_slices_of_plain_fp32(dims, card):
    kernel = AUTO.choose(dims, card)
    assert kernel.name in ("matvec", "tf32_split") or dims[1] / kernel.slices <= 1024
