"""A task's default tolerance, on results that NumPy computes as a kernel would."""

import numpy as np
import pytest
from samples import softmax

import ladderkit as lk
from ladderkit.elements import BFLOAT16, E4M3


def share(inputs, output, right, computed, *, kinds=("float", "float"), **options):
    """The worst error of `computed`, as a share of its bound. Both functions take x."""
    declared = (f"struct {kind};" if kind.startswith("__") else "" for kind in kinds)
    source = f"{''.join(declared)}__global__ void f(const {kinds[0]}* x, {kinds[1]}* y) {{}}"
    task = lk.Task([{"n": 1}], lambda rng: {"x": inputs(rng)}, lambda x: {"y": right(x)})
    kernel = lk.Kernel(source, 32, grid=1, task=task, **options)
    problem = kernel.make_problem(task.cases[0])
    result = computed(problem.inputs["x"].values.astype("f4")).astype(output).astype("f8")
    return task.expected(kernel, problem, kernel.precision, np)["y"].error(result).worst


def in_floats(inputs, right, computed=None):
    return share(inputs, "f4", right, computed or right)


def in_bfloat16(inputs, right, computed=None):
    return share(inputs, BFLOAT16, right, computed or right, kinds=["__nv_bfloat16"] * 2)


def to_integers(inputs, right, computed=None, kind="float"):
    return share(inputs, "i4", right, computed or right, kinds=(kind, "int"))


def normal(*shape):
    return lambda rng: rng.standard_normal(shape, "f4")


def bfloat16(x):
    return x.astype(BFLOAT16).astype("f4")


@pytest.mark.parametrize("judge", [in_floats, in_bfloat16])
@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38, -np.inf])
@pytest.mark.parametrize("kept", [np.tri(40, dtype=bool), np.arange(40) < 3], ids=["tri", "pad"])
def test_a_mask_excuses_no_other_element(judge, mask, kept):
    def scores(x, scale=0.3):
        return np.where(kept, scale * x, mask * (1 + abs(x) / 1000))

    assert judge(normal(40, 40), scores) < 0.5
    assert judge(normal(40, 40), scores, lambda x: scores(x, 0)) > 1
    assert judge(normal(40, 40), scores, lambda x: scores(x, 0.31)) > 1


def attention(x, scale=0.25, reach=0, rounded=lambda p: p):
    """Causal. The first queries see a few keys, and the last see all 4,096."""
    rows = np.r_[:16, 4080:4096]
    scores = x[0, rows] @ x[1].T * scale
    scores = np.where(np.arange(4096) <= rows[:, None] + reach, scores, -np.inf)
    p = np.exp(scores - scores.max(1, keepdims=True))
    return rounded(p) @ x[2] / p.sum(1, keepdims=True)


def test_long_attention_may_round_its_probabilities_and_no_more():
    def judged(**options):
        computed = lambda x: attention(x, rounded=bfloat16, **options)  # noqa: E731
        return in_bfloat16(normal(3, 4096, 16), attention, computed)

    assert judged() < 0.5
    assert judged(scale=0.2625) > 1 and judged(reach=1) > 1


def rms_norm(x, gain=1.0, rounded=lambda r: r):
    return x * rounded(gain / np.sqrt(rounded((x * x).mean(1, keepdims=True))))


@pytest.mark.parametrize("rows", [1, 8])
def test_a_small_gain_fails_though_each_element_is_near(rows):
    assert in_bfloat16(normal(rows, 2048), rms_norm, lambda x: rms_norm(x, 1, bfloat16)) < 1
    for gain in (0.987, 1.013):
        assert in_bfloat16(normal(rows, 2048), rms_norm, lambda x, g=gain: rms_norm(x, g)) > 1


def test_a_small_row_is_judged_by_its_own_size():
    scales = np.array([[1e4]] + [[1]] * 7, "f4")
    computed = lambda x: x * scales + np.float32(0.01)  # noqa: E731
    assert in_floats(normal(8, 64), lambda x: x * scales, computed) > 1


def test_a_tail_that_cancels_or_underflows_is_no_fault():
    def gelu(x, rounded=lambda t: t):
        return x / 2 * (1 + rounded(np.tanh(rounded(0.8 * (x + 0.045 * x**3)))))

    assert in_floats(lambda rng: 3 * rng.standard_normal((500, 2), "f4"), gelu) < 0.5
    assert in_bfloat16(normal(8, 500), gelu, lambda x: gelu(x, bfloat16)) < 1
    assert in_floats(normal(4, 64), lambda x: np.exp(x - 110)) < 0.5


def quantised(x, rounded=np.rint):
    return rounded(x * 127 / abs(x).max(1, keepdims=True))


@pytest.mark.parametrize("kind", ["float", "__nv_bfloat16"])
def test_a_value_beside_a_jump_may_fall_on_either_side(kind):
    def by_a_scale(x):
        return np.rint(x * (126.9999 / abs(x).max(1, keepdims=True)))

    assert 0 < to_integers(normal(1000, 128), quantised, by_a_scale, kind) <= 1
    assert to_integers(normal(4, 128), quantised, lambda x: quantised(x, np.floor), kind) > 1


@pytest.mark.parametrize("judge", [in_floats, in_bfloat16])
def test_steps_in_floats_are_no_free_pass(judge):
    assert judge(normal(8, 128), lambda x: np.floor(7.3 * x)) <= 1
    assert judge(normal(8, 128), lambda x: np.floor(7.3 * x), lambda x: np.rint(7.3 * x)) > 1


def test_ties_that_the_task_chose_must_go_its_way():
    def tied(rng):
        return np.round(rng.standard_normal((50, 40)), 1)

    def halves(rng):
        return np.r_[rng.standard_normal(99), 2.5]

    first, last = (lambda x: x.argmax(1)), (lambda x: 39 - x[:, ::-1].argmax(1))
    assert to_integers(tied, first) == 0 and to_integers(tied, first, last) > 1
    assert to_integers(normal(500, 40), first, last, "__nv_bfloat16") > 1
    assert in_floats(halves, np.rint, lambda x: np.floor(x + 0.5)) > 1


def test_floats_that_are_indices_are_not_nudged_to_their_neighbours():
    table = np.random.default_rng(1).standard_normal(64)

    def indices(rng):
        return rng.integers(1, 64, 200).astype("f4")

    look_up = lambda x: table[x.astype(int)]  # noqa: E731
    assert in_floats(indices, look_up) < 0.5
    assert in_floats(indices, look_up, lambda x: look_up(x - 1)) > 1


def test_fp8_results_are_allowed_one_rounding_and_saturate():
    def judged(gain):
        computed = lambda x: np.clip(gain * 200 * x, -448, 448)  # noqa: E731
        kinds = ("float", "__nv_fp8_e4m3")
        return share(normal(8, 128), E4M3, lambda x: 200 * x, computed, kinds=kinds)

    assert judged(1) <= 1 < judged(1.03)


@pytest.mark.usefixtures("no_gpu")
def test_a_precision_is_suggested_only_if_the_code_rounds_to_it():
    assert "precision" not in str(lk.verify(softmax({"/ sum;": "/ sum * 1.0003f;"})))
    edits = {"__global__": "#include <cuda_fp16.h>\n__global__", "/ sum;": "/ (float)half(sum);"}
    assert "--precision fp16" in str(lk.verify(softmax(edits)))
