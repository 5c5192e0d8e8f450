"""A teacher's own terms, and the marks that they give."""

import json
import re

import pytest
from samples import edited

import ladderkit as lk
from ladderkit.cli.magic import kernel_from_cell
from ladderkit.cli.marking import mark_one
from ladderkit.errors import InputError
from ladderkit.exercises import Exercise, grading
from ladderkit.exercises.tasks import TASKS
from ladderkit.exercises.terms import spell_launch

TERMS = {
    "launch": {"block": [16, 16], "tile": [16, 16]},
    "dims": [64, 64, 64],
    "at_most": {"global_load_sectors": 5000, "barriers": 200},
}


@pytest.fixture
def terms(tmp_path):
    def write(encoding="utf-8", **changes):
        path = tmp_path / "hw1.json"
        kept = {key: value for key, value in (TERMS | changes).items() if value is not None}
        path.write_text(json.dumps(kept, indent=1, ensure_ascii=False), encoding=encoding)
        return path

    return write


@pytest.fixture
def recorded(monkeypatch):
    names = []
    monkeypatch.setattr(grading, "mark_solved", names.append)
    return names


def solution(name="03_stage_tiles"):
    return Exercise.named(name).solution()


def test_terms_need_no_solution_and_show_none(terms, recorded):
    path = terms(hints=["Use <b>shared</b> memory."])
    path.with_suffix(".cu").write_text("// the teacher's secret")
    result = lk.grade(str(path), solution())
    assert (result.ok, result.right, result.mark, recorded) == (True, True, 100, [])
    html = result._repr_html_()
    assert "A solution" not in html and "secret" not in html and "&lt;b&gt;shared" in html


def test_a_right_kernel_gets_a_share_for_each_count_that_it_meets(terms):
    naive = solution("02_first_kernel")
    assert lk.grade(terms(), naive).mark == 75
    result = lk.grade(terms(marks={"right": 2, "budget": 8}, at_least={"barriers": 1}), naive)
    assert (result.right, result.ok, result.mark) == (True, False, 2)
    assert "It has 0 barriers; the budget is at least 1." in result.reason


TIERS = [
    {"name": "coalesced", "at_most": {"global_load_sectors": 45000}},
    {"name": "tiled", "at_most": {"global_load_sectors": 5000}},
    {"name": "spread", "at_least": {"blocks": 16}},
]


def test_tiers_are_climbed_in_order(terms):
    path = terms(at_most=None, tiers=TIERS, marks={"right": 1, "budget": 3})
    naive, tiled = lk.grade(path, solution("02_first_kernel")), lk.grade(path, solution())
    assert (naive.tier, naive.ok, naive.mark, naive.counts.blocks) == ("coalesced", False, 2, 16)
    assert "The next is tiled" in repr(naive) and "at most 5,000" in naive.reason
    assert (tiled.tier, tiled.ok, tiled.mark) == ("spread", True, 4)
    assert lk.grade(path, lk.Kernel(solution().source.replace("__syncthreads();", ""))).tier is None


TWICE = """__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  if (i < n) y[i] += 2 * x[i];
}"""


def test_a_task_goes_on_a_file_and_on_a_cell(terms, tmp_path, monkeypatch):
    task = lk.Task([{"n": 33}], lambda rng, n: {"x": rng.random(n)}, lambda x: {"y": 2 * x})
    monkeypatch.setitem(TASKS, "twice", task)
    launch = {"block": 32, "grid": "cdiv(n,32)", "zeroed": True}
    exercise = Exercise.named(
        terms(task="twice", launch=launch, dims={"n": 64}, at_most={"blocks": 2})
    )
    line = spell_launch(launch)
    for text in (TWICE, f"%%kernel mine {line} --task theirs\n{TWICE}"):
        (path := tmp_path / "ann.cu").write_text(text)
        row = mark_one(exercise, "ann.cu", path)
        assert (row.status, row.counts) == ("solved", {"blocks": 2}), row
    lenient = lk.Task([{"n": 33}], task.inputs, lambda x: {"y": 3 * x})
    tripled = lk.Kernel(TWICE.replace("2 *", "3 *"), **launch, task=lenient)
    assert grading.assess(exercise, tripled).failed == ["wrong-result"]
    assert "plain product" in grading.assess(exercise, lk.rung("naive")).reason


def test_a_wrong_kernel_gets_nothing(terms):
    wrong = lk.Kernel(solution().source.replace("__syncthreads();", ""))
    result = lk.grade(terms(), wrong)
    assert (result.right, result.mark) == (False, 0) and result.reason.startswith("race")


@pytest.mark.parametrize(
    "make", [lambda: "tiled", lambda: lk.Kernel('#include "exercises/03_stage_tiles.cu"')]
)
def test_the_courses_own_code_is_graded_but_earns_nothing(make, recorded):
    result = lk.grade("03_stage_tiles", make())
    assert (result.ok, result.mark, recorded) == (True, 0, [])
    assert "Solved" not in repr(result) and "earns no marks" in repr(result)
    assert lk.grade("03_stage_tiles", solution()).mark == 100 and recorded == ["03_stage_tiles"]


WRAPPER = """#include "06_warp_tiled.cu"
__global__ void mine(const float* A, const float* B, float* C, int M, int K, int N) {
  multiply(A, B, C, M, K, N, 0, K);
}"""
ONE_SLICE = {"name": "sgemm_split_k", "bind": {"partial": "C", "depth": "K"}}


@pytest.mark.parametrize(
    ("source", "options"),
    [(WRAPPER, {}), ('#include "support/split_k.cu"', ONE_SLICE)],
    ids=["the reader's", "the course's"],
)
def test_a_wrapper_around_a_rungs_multiply_earns_nothing(terms, source, options):
    rung = lk.rung("warp_tiled", BM=32, BN=32, BK=8, TM=4, TN=4)  # Quick to compile and to run
    kernel = lk.Kernel(source, rung.block, rung.tile, rung.shared, params=rung.params, **options)
    result = lk.grade(terms(), kernel)
    assert (result.right, result.mark) == (True, 0)


def test_halves_do_not_pass_for_floats(terms):
    source = "#include <cuda_fp16.h>\n" + solution().source.replace("const float*", "const half*")
    source = source.replace("? A[", "? (float)A[").replace("? B[", "? (float)B[")
    assert lk.grade(terms(dtype="float16"), lk.Kernel(source)).ok
    assert "A and B are float32" in lk.grade(terms(), lk.Kernel(source)).reason


def test_a_layout_in_the_terms_binds(terms):
    assert not lk.grade(terms(launch=TERMS["launch"] | {"layout": "rcr"}), solution()).right


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_terms_as_notepad_saves_them(terms, encoding):
    assert Exercise.named(terms(encoding, hints=["16 × 16"])) == Exercise.named(
        terms(hints=["16 × 16"])
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"dims": None}, '"dims" is missing'),
        ({"dims": [64, 64]}, "three whole numbers"),
        ({"dims": [4096] * 3}, "too large for the simulator"),
        ({"multiples": [1, 48, 1]}, '"dims" must be multiples'),
        ({"atmost": {}}, 'Is "at_most" meant'),
        ({"at_most": None}, "no budget"),
        ({"at_most": 5000}, "must be an object"),
        ({"at_most": {"global_load_sector": 1}}, 'Is "global_load_sectors" meant'),
        ({"at_most": {"time": 1}}, "It may have: async_copy_wavefronts"),
        ({"at_most": {"barriers": "12"}}, 'number of 0 or more, not "12"'),
        ({"at_most": {"barriers": float("nan")}}, "not NaN"),
        ({"at_least": {"fma_share": 80}}, "from 0 to 1"),
        ({"at_least": {"barriers": 201}}, "at least 201 and at most 200"),
        ({"launch": {"block": [16, 16]}}, '"tile" or else "grid"'),
        ({"launch": {"block": [64, 64], "tile": 64}}, "4,096 threads"),
        ({"launch": {"block": 32, "grid": "M +"}}, "M \\+"),
        ({"launch": {"blocks": 32, "tile": 32}}, 'Is "block" meant'),
        ({"marks": {"right": 5}}, 'both "right" and "budget"'),
        ({"hints": "Try."}, "Expected `array`, got `str` - at `..hints`"),
        ({"also_scaled_by": 0}, ">= 1e-15 - at `..also_scaled_by`"),
        ({"task": "sort"}, '"task" must be one of'),
        ({"tiers": [{"name": "a", "at_most": {"barriers": 1}}]}, "belongs inside a tier"),
        ({"at_most": None, "tiers": []}, "length >= 1 - at `..tiers`"),
        ({"at_most": None, "tiers": [{"at_most": {"barriers": 1}}]}, '"name" of its own'),
        ({"at_most": None, "tiers": [{"name": "a"}]}, 'no budget for "a"'),
        ({"launch": TERMS["launch"] | {"zeroed": "no"}}, "Expected `bool`.*launch.zeroed"),
        ({"launch": TERMS["launch"] | {"tensor_maps": {"A": 64}}}, '"tensor_maps" must be'),
        ({"dtype": "float"}, "'float' - at `..dtype`"),
    ],
)
def test_a_mistake_in_the_terms_is_named(terms, changes, words):
    with pytest.raises(InputError, match=f"hw1.json cannot be used.*{words}"):
        lk.grade(terms(**changes), "tiled")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"dims": [1, 1, 1],\n}', "hw1.json, line [23], is not JSON"),
        ("[]", "must be an object"),
        ('{"dims": 1, "dims": 2}', '"dims" is given twice'),
    ],
)
def test_a_file_that_is_no_terms(terms, text, words):
    path = terms()
    path.write_text(text)
    with pytest.raises(InputError, match=words):
        lk.grade(path, "tiled")


def test_terms_that_are_not_there():
    with pytest.raises(InputError, match="Cannot read hw9.json"):
        lk.grade("hw9.json", "tiled")
    with pytest.raises(InputError, match="no exercise 'hw9'"):
        lk.grade("hw9", "tiled")


def test_only_what_the_terms_ask_to_improve_earns_marks(terms):
    naive, limits = solution("02_first_kernel"), TERMS["at_most"] | {"atomics": 0}
    asked = ["global_load_sectors", "barriers"]
    assert lk.grade(terms(at_most=limits, improve=asked[:1]), naive).mark == 50
    assert lk.grade(terms(at_most=limits, improve=asked), naive).mark == 75
    assert lk.grade(terms(at_most=limits, improve=asked[1:]), naive).mark == 50
    with pytest.raises(InputError, match='"improve" must be a list of counts'):
        lk.grade(terms(improve=["fmas"]), naive)


SQUARE = {"int M, int K, int N) {": "int N) { const int M = N, K = N;"}


@pytest.mark.parametrize(
    ("edits", "options", "words"),
    [
        (SQUARE, "", "square matrices only"),
        ({}, "--bind M=size --bind K=size --bind N=size", "square matrices only"),
        ({}, "--bind M=size", "square matrices only"),
        ({"col] = sum": "col] += sum"}, "--zeroed", "--zeroed is set aside"),
        ({"C[row * N + col]": "C[col * M + row]"}, "--layout rrc", "layout is rrr"),
        ({}, "--bind M=64 --bind K=K --bind N=N", "out-of-bounds"),
    ],
)
def test_an_answer_cannot_change_the_problem(terms, tmp_path, edits, options, words):
    line, source = f"mine --block 16,16 --tile 16,16 {options}", edited(solution().source, edits)
    result = lk.grade(terms(), kernel_from_cell(line, source)[1])
    assert result.mark == 0 and words in repr(result), result
    (path := tmp_path / "ann.cu").write_text(f"%%kernel {line}\n{source}", encoding="utf-8")
    row = mark_one(Exercise.named(terms()), "ann.cu", path)
    assert (row.status, row.mark) == ("wrong", 0)


def test_what_the_terms_give_needs_no_asking():
    for name in ("10_split_k", "14_linear"):
        exercise = Exercise.named(name)
        launch = {k: v for k, v in exercise.launch.items() if k not in ("zeroed", "layout")}
        assert lk.grade(name, lk.Kernel(solution(name).source, **launch)).mark == 100


@pytest.mark.parametrize(
    "atomic", ["atomicAdd((float*)&{}, 0.0f)", "__int_as_float(atomicOr((int*)&{}, 0))"]
)
def test_an_atomic_is_traffic_too(atomic):
    naive = solution("02_first_kernel")
    source = re.sub(r"\b[AB]\[[^]]*\]", lambda load: atomic.format(load[0]), naive.source)
    counts, plain = (
        lk.trace(lk.Kernel(x, naive.block, naive.tile)) for x in (source, naive.source)
    )
    assert counts.atomics and counts.global_load_sectors == plain.global_load_sectors
    summed = lk.trace(solution("10_split_k"))
    assert summed.global_store_requests == summed.atomics > 0
    assert summed.global_load_sectors == lk.trace(solution()).global_load_sectors


def test_a_tasks_solution_is_borrowed_too():
    exercise = Exercise.named("14_softmax")
    result = lk.grade("14_softmax", exercise.launched('#include "exercises/14_softmax.cu"'))
    assert (result.ok, result.mark) == (True, 0)
