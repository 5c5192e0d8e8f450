"""Faults that only a long shape, one count of steps, or large integers would show."""

import pytest
from samples import naive, tiled

import ladderkit as lk
from ladderkit.errors import KernelFault
from ladderkit.problems.steps import measured_step
from ladderkit.verification import require_sound

pytestmark = pytest.mark.usefixtures("no_gpu")


def stepping_by(step, edits=None):
    """The tiled kernel, with `step` values of K between one pair of barriers."""
    deeper = {
        "a[8][8], b[8][8]": f"a[8][{step}], b[{step}][8]",
        "k0 += 8) {": f"k0 += {step}) {{ for (int x = threadIdx.x; x < {step}; x += 8)",
        "b[y][x] =": f"for (int y = threadIdx.y; y < {step}; y += 8) b[y][x] =",
        "k < 8;": f"k < {step};",
    }
    return tiled(deeper | (edits or {}))


def depths(kernel):
    first = kernel.task.shapes(kernel, kernel.multiples)
    later = [dims for dims, _ in kernel.task.later_trials(kernel, first, kernel.multiples)]
    return [K for _, K, _ in first + later]


@pytest.mark.parametrize("step", [8, 16, 32, 64])
def test_every_count_of_steps_is_tried(step):
    kernel = stepping_by(step)
    assert measured_step(kernel, 8) == measured_step(kernel, 32) == step
    tried = depths(kernel)
    assert {K // step for K in tried} & {-(-K // step) for K in tried} >= set(range(1, 9))


def test_a_last_step_that_is_lost_only_when_there_are_six_is_found():
    with pytest.raises(KernelFault, match="K=96"):
        require_sound(stepping_by(16, {"k0 < K;": "k0 < ((K + 15) / 16 == 6 ? 80 : K);"}))


def test_a_step_that_no_count_shows_is_taken_from_the_code():
    assert {6 * 32, 7 * 32} < set(depths(naive({"k < K;": "k < K + K / 32 * 0;"})))
    assert 6 * 32 not in depths(naive())


def test_a_16_bit_index_into_c_is_found():
    with pytest.raises(KernelFault, match="M=8194"):
        require_sound(naive({"C[row * N + col]": "C[(unsigned short)(row * N + col)]"}))
    square = {"int M, int K, int N) {": "int N) { const int M = N, K = N;"}
    with pytest.raises(KernelFault, match="M=182"):
        require_sound(naive(square | {"C[row * N + col]": "C[(short)(row * N + col)]"}))


def test_a_long_shape_is_left_out_where_it_would_take_too_many_threads():
    kernel = naive(block=256, tile=1)
    trials = kernel.task.later_trials(kernel, [(1, 1, 1)], kernel.multiples)
    assert max(M * N for (M, _, N), _ in trials) < 2**15


@pytest.mark.parametrize(("element", "total"), [("signed char", "short"), ("short", "float")])
def test_an_integer_sum_that_is_too_narrow_is_found(element, total):
    edits = {"const float*": f"const {element}*", "float* C": "int* C", "float sum": f"{total} sum"}
    assert "narrower type" in lk.verify(naive(edits)).faults[0].message
