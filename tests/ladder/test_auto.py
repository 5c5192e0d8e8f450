"""auto's rules."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ladderkit as lk
from ladderkit.cards import CARDS

AUTO = lk.rung("auto")


@pytest.mark.parametrize(
    ("card", "name"), [("H100", "hopper_split"), ("A100", "split"), ("T4", "warp_tiled")]
)
def test_a_large_product_takes_the_cards_fastest_rung(card, name):
    assert AUTO.choose((3000, 3000, 3000), CARDS[card]).label == name


def test_a_small_c_is_sliced_until_it_fills_the_card():
    dims = (24, 9000, 700)
    kernel = AUTO.choose(dims, lk.H100)
    assert kernel.slices > 1 and math.prod(kernel.grid(dims)) >= lk.H100.sms


@given(st.tuples(*[st.integers(1, 30_000)] * 3), st.sampled_from(list(CARDS.values())))
def test_any_choice_has_fp32_accuracy_and_fits_the_card(dims, card):
    kernel = AUTO.choose(dims, card)
    assert kernel.precision == "fp32" and kernel.shared <= card.shared_per_block
