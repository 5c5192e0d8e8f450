"""`ladderkit grade`: which cell is marked, and what a class's CSV says."""

import csv
import io
import json

import pytest

from ladderkit.cli import main
from ladderkit.cli.marking import mark_one
from ladderkit.cli.submissions import submitted
from ladderkit.errors import InputError
from ladderkit.exercises import Exercise, names
from ladderkit.paths import BOOK

NAME = "03_stage_tiles"
EXERCISE = Exercise.named(NAME)
TILED, NAIVE = (Exercise.named(each).solution().source for each in (NAME, "02_flat_block"))
GRADE, OTHER = f'lk.grade("{NAME}", staged)', 'lk.grade("03_early_return", edgy)'


def cell(name, source=TILED, launch="--block 16,16 --tile 16,16"):
    return f"%%kernel {name} {launch}\n{source}"


def notebook(path, *sources):
    cells = [{"cell_type": "code", "source": each.splitlines(True)} for each in sources]
    path.write_text(json.dumps({"cells": cells}), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("sources", "marked", "doubts"),
    [
        ([cell("staged"), GRADE, cell("edgy"), OTHER], 1, ""),
        ([cell("new"), GRADE.replace("staged", "new"), cell("scratch")], 1, ""),
        ([cell("renamed"), GRADE, cell("edgy"), OTHER], 1, ""),
        ([cell("renamed"), cell("demo", launch="--block 32 --tile 8")], 1, ""),
        ([cell("edgy"), OTHER, cell("edgy"), GRADE.replace("staged", "edgy")], 3, ""),
        ([cell("a"), f"# {GRADE.replace('staged', 'a')}", cell("b")], 3, "also 1 (`a`)"),
        ([cell("staged"), cell("staged"), GRADE, cell("staged")], 2, "1 (`staged`), 4 (`staged`)"),
        (
            ["\n\n" + cell("staged"), f"assert grade(\n  'terms/{NAME}.json', staged)", cell("b")],
            1,
            "",
        ),
    ],
)
def test_which_cell_is_marked(tmp_path, sources, marked, doubts):
    notes = []
    submitted(notebook(tmp_path / "a.ipynb", *sources), EXERCISE, notes)
    assert notes[0].startswith(f"Cell {marked} ")
    assert doubts in notes[1] if doubts else len(notes) == 1


def test_another_exercises_cell_is_not_taken(tmp_path):
    with pytest.raises(InputError, match="graded as another exercise"):
        submitted(notebook(tmp_path / "a.ipynb", cell("edgy"), OTHER), EXERCISE, [])


@pytest.mark.parametrize("name", [each for each in names() if "mystery" not in each])
def test_in_a_chapter_there_is_no_doubt(name):
    exercise, notes = Exercise.named(name), []
    kernel = submitted(BOOK / "academy" / f"{exercise.chapter}.ipynb", exercise, notes)
    text = (BOOK / "academy" / f"{exercise.chapter}.ipynb").read_text(encoding="utf-8")
    assert len(notes) == 1 and f'grade(\\"{name}\\", {kernel.name})' in text


def test_a_cells_own_launch_and_line_numbers_count(tmp_path):
    naive = Exercise.named("02_first_kernel").solution().source
    path = tmp_path / "pasted.cu"
    path.write_text(cell("mine", naive, "--block 32,8 --tile 8,32"), encoding="utf-16")
    assert mark_one(EXERCISE, "x", path).status == "over budget"
    row = mark_one(
        EXERCISE,
        "x",
        notebook(tmp_path / "b.ipynb", "\n" + cell("k", TILED.replace("float sum", "oops sum"))),
    )
    line = 3 + TILED[: TILED.index("float sum")].count("\n")
    assert (row.status, row.mark) == ("wrong", 0) and f"line {line}:" in row.message


def graded(capsys, *words):
    status = main(["grade", *words, "--csv"])
    return status, list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_a_class(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trap = "open('ran', 'w')"
    chatty = TILED.replace("float sum", 'if (M == 1) printf("a,b\\n");\nfloat sum', 1)
    assert chatty != TILED
    files = {
        "=1+1.cu": chatty,
        "张三.cu": TILED.replace("__syncthreads();", ""),
        "empty.cu": "",
        "cut.ipynb": '{"cells": [',
    }
    for name, text in {**files, "numpy.py": trap, "pickle.py": trap}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/body.h").write_text(NAIVE, encoding="utf-8")
    slow = cell("k", '#include "body.h"', "--block 256 --tile 16")
    notebook(tmp_path / "work/slow.ipynb", trap, slow)

    status, rows = graded(capsys, NAME, *files, "work/slow.ipynb", "absent.cu")
    assert [list(row.values())[:5] for row in rows] == [
        ["'=1+1.cu", "true", "true", "100", "solved"],
        ["张三.cu", "false", "false", "0", "wrong"],
        ["empty.cu", "false", "false", "0", "not judged"],
        ["cut.ipynb", "false", "false", "0", "not judged"],
        ["work/slow.ipynb", "true", "false", "50", "over budget"],
        ["absent.cu", "false", "false", "0", "not judged"],
    ]
    assert list(rows[0])[:4] == ["file", "right", "within_budget", "mark"] and status == 2
    assert rows[0]["global_load_sectors"] == "4096" and "race" in rows[1]["message"]
    assert not list(tmp_path.rglob("ran"))


def test_a_message_stays_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "@sum.cu").write_text("")
    (row,) = graded(capsys, NAME, "@sum.cu")[1]
    assert row["message"] == "'@sum.cu is empty."


def test_a_file_that_takes_too_long_is_stopped(tmp_path, capsys):
    endless = "#define A0 x\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(40))
    (tmp_path / "slow.cu").write_text(f"{endless}#define x\n{TILED}\nA40")
    status, (row,) = graded(capsys, NAME, str(tmp_path / "slow.cu"), "--seconds", "2")
    assert (status, row["status"]) == (2, "not judged") and "after 2 s" in row["message"]


def test_the_exit_status_and_the_plain_report(tmp_path, capsys):
    (tmp_path / "a.cu").write_text(TILED)
    assert main(["grade", NAME, str(tmp_path / "a.cu")]) == 0
    assert "a.cu: solved, 100 of 100." in capsys.readouterr().out
    assert main(["grade", "03_early_return", str(BOOK / "academy/03_tiled.ipynb")]) == 1
    assert main(["grade", "hw9.json", "a.cu", "--csv"]) == 2
    assert "file,right" not in capsys.readouterr().out
