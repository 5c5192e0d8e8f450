"""Chapter 4's loader is graded on its idea: all threads share the copying, and it is coalesced."""

import pytest
from samples import edited

import ladderkit as lk
from ladderkit.exercises import Exercise

A_LOOP, A_SPLIT = "int i = t; i < 32 * 16; i += 128", "m = i / 16, k = i % 16"
B_LOOP, B_SPLIT = "int i = t; i < 16 * 64; i += 128", "k = i / 64, n = i % 64"


def missed(edits):
    """The counts over budget, of a variant that is right. One shape keeps the test short."""
    exercise = Exercise.named("04_loader")
    solution = exercise.solution()
    kernel = lk.Kernel(edited(solution.source, edits), solution.block, solution.tile)
    assert lk.verify(kernel, (37, 21, 70), live=False).ok
    return exercise.missed(lk.trace(kernel, exercise.dims))


HONEST = {
    "a fixed column for each thread": {
        A_LOOP: "int m = t / 16; m < 32; m += 8",
        A_SPLIT: "k = t % 16",
        B_LOOP: "int k = t / 64; k < 16; k += 2",
        B_SPLIT: "n = t % 64",
    },
    "a sector from each of four rows": {A_SPLIT: "m = i / 8 % 32, k = i / 256 * 8 + i % 8"},
    "half of the block for each tile": {
        A_LOOP: "int i = t - 64; i >= 0 && i < 32 * 16; i += 64",
        B_LOOP: "int i = t; t < 64 && i < 16 * 64; i += 64",
    },
}
DODGES = {
    "one warp copies everything": {
        A_LOOP: "int i = t; t < 32 && i < 32 * 16; i += 32",
        B_LOOP: "int i = t; t < 32 && i < 16 * 64; i += 32",
    },
    "eight threads copy A": {A_LOOP: "int i = t; t < 8 && i < 32 * 16; i += 8"},
    "each thread copies a run": {B_LOOP: "int i = 8 * t; i < 8 * t + 8; ++i"},
    "lanes follow the transposed tile": {A_SPLIT: "m = i % 32, k = i / 32"},
    "B is not staged": {
        B_LOOP: "int i = 0; false;",
        "* b_tile[k][x + j]": "* (k0 + k < K && left + x + j < N ? B[(k0+k) * N + left+x+j] : 0)",
    },
}


@pytest.mark.parametrize("style", HONEST)
def test_any_shared_coalesced_loader_passes(style):
    assert not missed(HONEST[style])


@pytest.mark.parametrize("dodge", DODGES)
def test_a_right_kernel_without_the_idea_misses_the_budget(dodge):
    assert missed(DODGES[dodge])
