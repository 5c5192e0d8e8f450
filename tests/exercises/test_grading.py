"""Each starter fails for its intended reason, each solution passes, and no shortcut does."""

import json
import re

import pytest
from samples import edited

import ladderkit as lk
from ladderkit import exercises
from ladderkit.cli.magic import kernel_from_cell, parse_magic
from ladderkit.exercises import Exercise
from ladderkit.paths import BOOK

every_exercise = pytest.mark.parametrize("name", exercises.names())


def code_cells(chapter):
    notebook = json.loads((BOOK / "academy" / f"{chapter}.ipynb").read_text(encoding="utf-8"))
    return ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]


def starter(name):
    """The kernel of the %%kernel cell that the chapter hands to the grader."""
    if mystery := re.fullmatch(r"09_mystery_(\d+)", name):
        return lk.mystery(int(mystery[1]))
    exercise = Exercise.named(name)
    cells = code_cells(exercise.chapter)
    graded = next(i for i, cell in enumerate(cells) if f'grade("{name}"' in cell)
    cell = next(cell for cell in reversed(cells[:graded]) if cell.startswith("%%kernel"))
    line, _, body = cell.removeprefix("%%kernel").partition("\n")
    return kernel_from_cell(line, body, 0, {parse_magic(line).task: exercise.own_task})[1]


@every_exercise
def test_the_solution_passes(name):
    result = lk.grade(name, Exercise.named(name).solution())
    assert result.ok and result.mark == 100 and repr(result).startswith("Solved"), result


@pytest.mark.parametrize("name", [n for n in exercises.names() if n != "15_blank_file"])
def test_the_starter_fails_as_intended(name):
    result = lk.grade(name, starter(name))
    assert Exercise.named(name).starter_fails in result.failed, result
    assert "Solved" not in result._repr_html_()
    assert not result.is_borrowed
    assert result.mark == 50 * result.right
    assert not result.right or sorted(result.failed) == sorted(result.exercise.asked)


def test_the_grader_keeps_back_advice_to_change_the_terms():
    name = "03_early_return"
    assert "--multiples" in repr(lk.verify(starter(name), live=False))
    assert "--multiples" not in repr(lk.grade(name, starter(name)))


@pytest.mark.parametrize("name", [n for n in exercises.names() if Exercise.named(n).previous])
def test_the_previous_rung_misses_the_budget(name):
    exercise = Exercise.named(name)
    counts = lk.trace(exercise.previous, exercise.dims)
    assert exercise.missed(counts)


@pytest.mark.parametrize("chapter", sorted(p.stem for p in BOOK.glob("academy/0[2-8]*.ipynb")))
def test_each_rung_has_two_exercises(chapter):
    code = "\n".join(code_cells(chapter))
    assert "lk.grade(" in code and len(re.findall(r"lk\.(grade|predict)\(", code)) >= 2


WILD = """__global__ void f(const float* A, const float* B, float* C, int M, int K, int N) {
  C[threadIdx.x] = A[0] < B[0];  // <b>
}"""


def test_a_fault_has_the_cells_line_number():
    name, kernel = kernel_from_cell("mine --block 32 --tile 1,32", WILD)
    assert (name, kernel.block, lk.verify(kernel).faults[0].line) == ("mine", (32, 1), 3)
    assert "// <b>" not in lk.grade(exercises.names()[0], kernel)._repr_html_()


def test_a_compile_error_is_feedback_too():
    _, kernel = kernel_from_cell("mine --block 32 --tile 1,32", WILD.replace("A[0]", "oops"))
    result = lk.grade(exercises.names()[0], kernel)
    assert not result.ok and "line 3" in repr(result)


@pytest.mark.parametrize(
    ("line", "words"),
    [("mine", "--block"), ("2x --block 1 --tile 1", "variable"), ("a --block x --tile 1", "whole")],
)
def test_a_bad_magic_line(line, words):
    with pytest.raises(lk.LadderError, match=words):
        kernel_from_cell(line, WILD)


def variant(name, edits):
    solution = Exercise.named(name).solution()
    return lk.Kernel(edited(solution.source, edits), solution.block, solution.tile)


def test_a_missing_transpose_is_wrong():
    kernel = variant("12_ldmatrix", {"ldmatrix_trans(b": "ldmatrix(b"})
    assert lk.grade("12_ldmatrix", kernel).failed == ["wrong-result"]
