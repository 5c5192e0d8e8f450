"""`ladderkit grade`: which cell is marked, and what a class's CSV says."""

import csv
import io
import json
import zipfile
from dataclasses import replace

import pytest

import ladderkit as lk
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


@pytest.mark.parametrize(
    "answer",
    [
        cell("staged").replace("%%kernel", "%kernel"),
        cell("staged").replace("%%kernel", "%%kernal"),
        cell("staged").replace("%%kernel", "# %%kernel"),
        "import ladderkit as lk\n" + cell("staged"),
        cell("staged", launch="--block"),
        f"staged = lk.Kernel({TILED!r})",
        TILED,
        "print('I deleted it')",
    ],
)
@pytest.mark.parametrize("demo", ["demo", "staged"])
def test_no_demo_is_marked_in_place_of_a_cell_that_cannot_be_read(tmp_path, demo, answer):
    if (demo, answer[:5]) == ("staged", "print"):
        answer = "staged = staged.with_params()"
    path = notebook(tmp_path / "a.ipynb", cell(demo), answer, GRADE)
    row = mark_one(EXERCISE, "a", path)
    assert (row.status, row.mark) == ("not judged", 0), row


def test_comments_above_the_magic_are_no_obstacle(tmp_path):
    answer = "# Mine\n#define T 16\n" + cell("staged", TILED.replace("16", "T"))
    path = notebook(tmp_path / "a.ipynb", cell("demo", NAIVE), answer, GRADE)
    assert mark_one(EXERCISE, "a", path).status == "solved"


@pytest.mark.parametrize("ours", ["hw1.json", "hw1 (2).json"])
@pytest.mark.parametrize(
    "theirs",
    ["hw1 (1).json", "HW1(1).json", "hw1-1.json", "hw1 copy.json", "C:\\x\\hw1 - Copy.json"],
)
def test_a_second_download_of_the_terms_is_the_same_exercise(tmp_path, ours, theirs):
    calls = f'lk.grade(r"{theirs}", a)', 'lk.grade("hw10.json", b)'
    path = notebook(tmp_path / "a.ipynb", cell("a"), calls[0], cell("b"), calls[1])
    assert submitted(path, replace(EXERCISE, name=ours), []).name == "a"


def test_each_mystery_finds_its_own_cell(tmp_path):
    cells = [lk.mystery(number).cell for number in (1, 2)]
    path = notebook(tmp_path / "a.ipynb", *cells, 'lk.grade("09_mystery_1", mine)')
    for name in ("09_mystery_1", "09_mystery_2"):
        assert submitted(path, Exercise.named(name), []).exercise == name
    with pytest.raises(InputError, match="graded as another exercise"):
        submitted(path, Exercise.named("09_mystery_4"), [])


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


def test_the_saved_file_is_one_that_excel_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("class.zip", "w") as archive:
        archive.writestr("=张三_7_assignsubmission_file_/a.cu", TILED)
    assert main(["grade", NAME, "class.zip", "--output", "marks.csv"]) == 0
    saved = (tmp_path / "marks.csv").read_bytes()
    (row,) = csv.DictReader(io.StringIO(saved.decode("utf-8-sig")))
    assert saved.startswith(b"\xef\xbb\xbffile,") and saved.count(b"\r\n") == 2
    assert (row["student"], row["mark"]) == (
        "'=张三",
        "100",
    ) and "solved" in capsys.readouterr().out
    for place in ("class.zip", "absent/marks.csv"):
        assert main(["grade", NAME, "class.zip", "--output", place]) == 2
        assert not capsys.readouterr().out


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
