"""`%%kernel` compiles in its cell, and a failure leaves only its cause behind."""

import pytest
from IPython.core.interactiveshell import InteractiveShell
from samples import SOFTMAX, SOFTMAX_TASK

import ladderkit as lk

CELL = """%%kernel mine --block 1 --tile 1
__global__ void f(const float* A, const float* B, float* C, int M, int K, int N) {
  C[0] = A[0] * B[0];
}"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    for _ in range(2):  # As in JupyterLab, where the import has already registered it
        lk.load_ipython_extension(shell)
    yield shell
    InteractiveShell.clear_instance()


def refusal(shell):
    """Why the next cell cannot use `mine`."""
    graded = lk.grade("02_first_kernel", shell.user_ns["mine"])
    error = shell.run_cell("lk.verify(mine)").error_in_exec
    assert not graded.right and isinstance(error, lk.LadderError) and str(error) in repr(graded)
    assert "The cell that makes `mine` failed" in str(error)
    return str(error)


@pytest.mark.parametrize("above", ["", "\n", " \n\n", "# Try 2\n// and\n#define X 1\n"])
@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("A[0]", "oops", 3), ("int N)", "int N", 2), ("f(const", "f const", 2), ("B[0];", "B[0]", 4)],
)
def test_an_error_has_the_cells_line_and_removes_the_old_kernel(shell, above, old, new, line):
    assert shell.run_cell(CELL).success and "mine" in shell.user_ns
    error = shell.run_cell(above + CELL.replace(old, new)).error_in_exec
    assert f"this cell, line {line + above.count(chr(10))}:" in str(error)
    assert f"line {line + above.count(chr(10))}:" in refusal(shell)


def test_a_bad_option_removes_it_too_and_nothing_else(shell):
    shell.run_cell(CELL)
    shell.run_cell("other = mine")
    assert not shell.run_cell(CELL.replace("--tile 1", "--tile other")).success
    assert "whole number" in refusal(shell) and shell.user_ns["other"].binding


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("%%kernel", "import math\n%%kernel", "`import math` does"),
        ("%%kernel", "const int T = 4;\n%%kernel", "Move CUDA below"),
        ("%%kernel", "%kernel", "exactly %%kernel"),
        ("%%kernel", "%%kernal", "exactly %%kernel"),
        ("%%kernel", "# %%kernel", "exactly %%kernel"),
        ("%%kernel", "%%time\n%%kernel", "exactly %%kernel"),
        ("mine --block 1", "--block mine mine", "whole number"),
        ("mine --block 1", "mine --block '1", "quotation"),
    ],
)
def test_whatever_stops_the_cell_is_told_to_the_next(shell, old, new, cause):
    assert shell.run_cell(CELL).success
    assert not shell.run_cell(CELL.replace(old, new).replace("A[0]", "(A[0]")).success
    assert cause in refusal(shell)


def test_a_cell_that_lost_its_first_line_is_known_by_its_id(shell):
    assert shell.run_cell(CELL, cell_id="a").success
    assert not shell.run_cell("1 / 0", cell_id="b").success and shell.user_ns["mine"].binding
    assert not shell.run_cell(CELL.partition("\n")[2], cell_id="a").success
    assert "run as Python" in refusal(shell)


def test_an_interrupt_stops_it_too(shell, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    shell.run_cell(CELL)
    monkeypatch.setattr("ladderkit.cli.magic.load_kernel", interrupt)
    shell.run_cell(CELL)
    assert "interrupted" in refusal(shell)


@pytest.mark.parametrize(
    "above",
    ["# if it's right\n#Try 2", "// Mine", "/* Two\nlines */", "  # 注释", "# define the kernel"],
)
def test_comments_and_defines_may_stand_above(shell, above):
    cell = f"{above}\n#define FIRST 0\n{CELL.replace('A[0]', 'A[FIRST]')}"
    assert shell.run_cell(cell).success
    assert shell.user_ns["mine"].params == {"FIRST": 0}
    assert shell.user_ns["mine"].source.rstrip().count("\n") == cell.count("\n")


def test_python_that_only_mentions_the_magic_is_left_alone(shell, tmp_path):
    assert shell.run_cell(f"text = '''\n{CELL}'''").success and "mine" not in shell.user_ns
    assert shell.run_cell(f"%%writefile {tmp_path / 'a.cu'}\n{CELL}").success
    assert (tmp_path / "a.cu").read_text().strip() == CELL == shell.user_ns["text"].strip()


@pytest.mark.parametrize("body", [CELL, CELL.replace("A[0]", "oops")])
def test_no_other_variable_is_touched(shell, body):
    shell.user_ns["tiled"] = tiled = lk.rung("tiled")
    shell.run_cell(body.replace("void f", "void tiled").replace("mine", "mine --kernel tiled"))
    assert shell.user_ns["tiled"] is tiled


def test_a_task_is_found_in_the_notebook(shell):
    cell = f"%%kernel mine --block 32 --grid rows --task soft\n{SOFTMAX}"
    assert "soft" in str(shell.run_cell(cell).error_in_exec)
    shell.user_ns["soft"] = lk.Task(**SOFTMAX_TASK)
    assert shell.run_cell(cell).success and lk.verify(shell.user_ns["mine"]).ok
