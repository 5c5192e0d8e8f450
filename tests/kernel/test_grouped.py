"""Tasks whose arrays are reached through pointers, or have gaps."""

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.errors import InputError

GROUPED = """
__global__ void scale(const float* const* __restrict__ xs, float** ys, const int* lengths) {
  const int group = blockIdx.x, i = threadIdx.x;
  if (i < lengths[group] + EXTRA) ys[group][i] = (group + 1) * xs[group][i];
}"""


def grouped(lengths, extra=0):
    task = lk.Task(
        [{}],
        lambda rng: {"xs": [rng.random(n, "f4") for n in lengths], "lengths": np.array(lengths)},
        lambda xs: {"ys": [(g + 1) * xs[g][:n] for g, n in enumerate(lengths)]},
    )
    return lk.Kernel(GROUPED.replace("EXTRA", str(extra)), 32, grid=len(lengths), task=task)


@pytest.mark.parametrize("lengths", [[5], [4, 4], [3, 20, 7]])
def test_a_list_of_arrays_goes_to_a_pointer_to_pointers(lengths):
    verdict = lk.verify(grouped(lengths))
    assert verdict.ok, verdict


def test_each_array_has_its_own_bounds():
    (fault,) = lk.verify(grouped([4, 4], extra=1)).faults
    assert fault.kind == "out-of-bounds" and "xs[0] has only 4 elements" in fault.message


def test_a_call_takes_them_stacked_and_keeps_the_padding():
    xs, ys = lk.xp.ones((2, 4), "f4"), lk.xp.full((2, 4), 9, "f4")
    grouped([2, 4])(xs=xs, ys=ys, lengths=lk.xp.asarray([2, 4], "i4"))
    assert ys.tolist() == [[1, 1, 9, 9], [2, 2, 2, 2]]


def test_a_plain_product_cannot_take_them():
    source = (
        "__global__ void k(const float** A, const float** B, float** C, int M, int K, int N) {}"
    )
    with pytest.raises(InputError, match="`A` points to pointers"):
        lk.Kernel(source)


@pytest.mark.parametrize("zeroed", [False, True])
@pytest.mark.parametrize(("stored", "words"), [(3, None), (4, "padding of y"), (2, "y[0][2]")])
def test_masked_elements_must_be_left_alone(stored, words, zeroed):
    source = """__global__ void copy(const float* x, float* y, int stored) {
      if (threadIdx.x < stored) y[4 * blockIdx.x + threadIdx.x] = x[4 * blockIdx.x + threadIdx.x];
    }"""
    task = lk.Task(
        [{"stored": stored}],
        lambda rng: {"x": 1 + rng.random((2, 4), "f4")},
        lambda x: {"y": np.ma.array(x, mask=[[0, 0, 0, 1]] * 2)},
    )
    verdict = lk.verify(lk.Kernel(source, 32, grid=2, task=task, zeroed=zeroed))
    assert verdict.ok == (words is None) and (words or "passed") in str(verdict)
