"""A class as it arrives, and what each submission in it may read."""

import io
import json
import zipfile

import pytest

from ladderkit.cli import archives
from ladderkit.cli.classroom import Classroom
from ladderkit.cli.marking import mark_submission
from ladderkit.errors import InputError
from ladderkit.exercises import Exercise
from ladderkit.paths import KERNELS

EXERCISE = Exercise.named("03_stage_tiles")
TILED = EXERCISE.solution().source.replace("void staged", "void sgemm")
NAIVE = Exercise.named("02_first_kernel").solution().source.replace("* 8", "* 16")
NAIVE = NAIVE.replace("* 32", "* 16").replace("void first", "void naive")
HOST = '#include "kernel.cu"\nint main() {}'
SECRET = "hunter2"
TELLTALE = f"__device__ int x = {SECRET};\n"  # The compiler's error would quote it.
BODY = TILED.replace("__global__", "__device__")
GRADESCOPE = """---
submission_11:
  :submitters:
  - :name: Ann Ng
    :sid: '007'
  - :name: Bo
  :created_at: !ruby/object:ActiveSupport::TimeWithZone {}
"""


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def arrive(tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")  # As the marking process is

    def submissions(*arguments):
        return Classroom([str(each) for each in arguments], tmp_path / "empty").submissions

    return submissions


USES = '#include "tile.cuh"'
LAYOUTS = {
    "flat": (
        {"ann.cu": USES, "tile.cuh": TILED, "bo.cu.txt": NAIVE, "roster.csv": "", "cy/a.pdf": ""},
        {"ann": "solved", "bo.cu": "over budget", "cy": "not judged"},
    ),
    "numbered, but not by Canvas": (
        {"hw_1_2026_ann.cu": TILED, "hw_1_2026_bo.cu": NAIVE},
        {"hw_1_2026_ann": "solved", "hw_1_2026_bo": "over budget"},
    ),
    "a folder each": (
        {
            "ann/src/kernel.cu": USES,
            "ann/src/main.cu": HOST,
            "ann/include/tile.cuh": TILED,
            "bo.zip": zipped({"hw/kernel.cu": NAIVE}),
            "cy.zip": "damaged",
        },
        {"ann": "solved", "bo": "over budget", "cy": "not judged"},
    ),
    "Canvas": (
        {
            "ngann_101_5001_hw1-1.cu": USES,
            "ngann_101_5002_tile-1.cuh": TILED,
            "bo_LATE_102_5003_naive.cu": NAIVE,
            "bo_LATE_102_5004_tiled.cu": TILED,
            "cy_103_5005_hw1.cu": USES,
            "di_104_5006_report.pdf": "",
            "ed_105_5007_hw1.zip": zipped({"a.cu": USES, "tile.cuh": NAIVE, "__MACOSX/._a.cu": ""}),
        },
        {
            "bo": "solved",
            "cy": "not judged",
            "di": "not judged",
            "ed": "over budget",
            "ngann": "solved",
        },
    ),
    "Moodle": (
        {
            "Zoë 张_21_assignsubmission_file_/main.cu": HOST,
            "Zoë 张_21_assignsubmission_file_/kernel.cu": TILED,
            "Zoë 张_21_assignsubmission_onlinetext_/onlinetext.html": "",
            "Bo_22_assignsubmission_file_hw1.cu": USES,
            "Bo_22_assignsubmission_file_tile.cuh": NAIVE,
        },
        {"Bo": "over budget", "Zoë 张": "solved"},
    ),
    "Gradescope": (
        {
            "assignment_9_export/submission_metadata.yml": GRADESCOPE,
            "assignment_9_export/submission_11/hw1.cu": NAIVE + TILED,
            "assignment_9_export/submission_12/hw1.cu": TILED.replace("__syncthreads();", ""),
        },
        {"Ann Ng; Bo": "solved", "submission_12": "wrong"},
    ),
    "GitHub Classroom": (
        {
            "hw1-submissions/hw1-ann/.git/HEAD": "",
            "hw1-submissions/hw1-ann/old/first.cu": NAIVE,
            "hw1-submissions/hw1-ann/src/kernel.cu": '#include "../lib/tile.cuh"',
            "hw1-submissions/hw1-ann/lib/tile.cuh": TILED,
            "hw1-submissions/hw1-bo/.github/keep": "",
            "hw1-submissions/hw1-bo/kernel.cu": '#include "../hw1-ann/lib/tile.cuh"',
            "hw1-submissions/hw1-bo/.ipynb_checkpoints/kernel-checkpoint.cu": TILED,
        },
        {"hw1-ann": "solved", "hw1-bo": "not judged"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_row_for_each_submission(arrive, tmp_path, layout):
    files, expected = LAYOUTS[layout]
    files = files | {f"__MACOSX/._{name.replace('/', '_')}": "\0\5" for name in files}
    folder = lay_out(tmp_path / "class", files)
    (tmp_path / "class.zip").write_bytes(zipped(files))
    from_zip = arrive(tmp_path / "class.zip")
    assert {x.student: mark_submission(EXERCISE, x).status for x in from_zip} == expected
    listed = [each for each in sorted(folder.iterdir()) if each.suffix != ".csv"]
    listed = [each for each in listed if each.name != "tile.cuh"]

    def files_of(submissions, prefix):
        return [
            (x.student, [y.removeprefix(prefix) for y in x.answers.values()]) for x in submissions
        ]

    for arguments in ([folder], listed):
        assert files_of(arrive(*arguments), str(folder)) == files_of(from_zip, f"{folder}.zip")


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        (TILED + NAIVE, "solved", "of `sgemm` in a.cu. `naive` in a.cu is over budget"),
        (NAIVE + TILED.replace("__syncthreads();", ""), "over budget", "`sgemm` in a.cu is wrong"),
        (NAIVE + TILED.replace("int N)", "int N, int what)"), "not judged", "`what`"),
        ("".join(NAIVE.replace("naive", f"k{n}") for n in range(9)), "not judged", "limit is 8"),
        (f'#include "absent.h"\n{TILED.replace("16", "T")}', "not judged", "absent.h"),
    ],
    ids=range(5),
)
def test_several_kernels_and_missing_headers(arrive, tmp_path, text, status, words):
    row = mark_submission(EXERCISE, *arrive(lay_out(tmp_path, {"a.cu": text}) / "a.cu"))
    assert row.status == status and words in row.message, row


@pytest.fixture
def marked(arrive, tmp_path):
    """The row of a text that is handed in beside others' work, and under the teacher's."""
    files = {"solution.cu": TILED, "solution.h": TILED, "roster.csv": TELLTALE}
    files |= {"body.h": BODY, "class/lib/body.h": BODY}
    files |= {
        f"class/{x}": TILED for x in ("ann.cu", "bo/a.cu", "bo/b.h", "cy_1_2_b.h", ".git/b.h")
    }
    lay_out(tmp_path, files | {"class/roster.csv": files["roster.csv"], "class/lib/own.h": TILED})
    for name in ("solution.cu", "roster.csv"):
        (tmp_path / "class" / f"{name}.h").symlink_to(tmp_path / name)
    (tmp_path / "class/up").symlink_to(tmp_path)

    def mark(text):
        (tmp_path / "class/me.cu").write_text(text.replace("TOP", str(tmp_path)))
        return mark_submission(EXERCISE, *arrive(tmp_path / "class/me.cu"))

    return mark


@pytest.mark.parametrize(
    "path",
    [
        *("ann.cu", "../solution.cu", "../solution.h", "TOP/solution.h", "lib/../../solution.h"),
        *("..\\solution.h", "solution.cu.h", "up/solution.h", "bo/b.h", "cy_1_2_b.h", ".git/b.h"),
        *("roster.csv", "../roster.csv", "roster.csv.h", "exercises/03_stage_tiles.cu"),
        *(f"{KERNELS}/exercises/03_stage_tiles.cu", "support/../exercises/03_stage_tiles.cu"),
        *(f"cuda/{'../' * 20}TOP/solution.h", f"cuda/{'../' * 20}TOP/roster.csv"),
    ],
)
def test_a_submission_reads_nobody_elses_files(marked, path):
    for text in (f'#include "{path}"', f"#include <{path}>", f'#define P "{path}"\n#include P'):
        row = marked(text)
        assert (row.status, row.mark) == ("not judged", 0) and SECRET not in row.message, row


CALLER = TILED[: TILED.index("{")].replace("sgemm", "mine") + "{ sgemm(A, B, C, M, K, N); }"


def wrapped(directive, path):
    """A kernel that is right if `directive` brings in BODY, whatever our scanner sees."""
    return f"{directive.replace('PATH', path)}\n{CALLER}"


@pytest.mark.parametrize(
    "directive",
    [
        '%:include "PATH"',
        '#inc\\\nlude "PATH"',
        '#\\\ninclude "PATH"',
        '#/*\n*/include "PATH"',
        '\f#include "PATH"',
        '#include_next "PATH"',
        '#import "PATH"',
        '#\\u0069nclude "PATH"',
        '??=include "PATH"',
        "#define S(x) #x\n#include S(PATH)",
        '#if 0\n#elif 1\n#include "PATH"\n#endif',
        '#define A R"-(")-" /*\n*/\n#include "PATH"',
        '#line 1 "PATH"\noops oops;',
    ],
)
def test_however_the_directive_is_spelt(marked, directive):
    for path in ("TOP/body.h", "TOP/roster.csv"):
        row = marked(wrapped(directive, path))
        assert row.mark == 0 and SECRET not in row.message, row


def test_cudas_headers_take_no_path_from_it(marked, tmp_path):
    (tmp_path / "detail").mkdir()
    (tmp_path / "detail/execution_policy.h").write_text(TELLTALE)
    config = '#include "thrust/detail/config.h"\n#undef __THRUST_HOST_SYSTEM_ROOT'
    tag = f'#include "thrust/iterator/detail/host_system_tag.h"\n{TILED}'
    defines = f"-D thrust={'../' * 20}TOP -D system=. -D cpp=."
    for text in (
        f"{config}\n#define __THRUST_HOST_SYSTEM_ROOT TOP\n{tag}",
        f"%%kernel k --block 16,16 --tile 16,16 {defines}\n{tag}",
    ):
        row = marked(text)
        assert SECRET not in row.message, row


def test_a_link_or_a_cells_options_lead_nowhere_either(marked, arrive, tmp_path):
    magic = "%%kernel k --block 16,16 --tile 16,16"
    for options, line in (
        ("-I TOP", '#include "solution.h"'),
        ("-D P='\"TOP/solution.h\"'", "#include P"),
    ):
        assert marked(f"{magic} {options}\n{line}").status == "not judged"
    (tmp_path / "class/link.cu").symlink_to(tmp_path / "solution.cu")
    assert "is a link" in mark_submission(EXERCISE, *arrive(tmp_path / "class/link.cu")).message


@pytest.mark.parametrize(
    "text",
    [
        '#include "lib/own.h"',
        '#define OWN "lib/own.h"\n#include OWN',
        wrapped('#include "PATH"', "lib/body.h"),
        f'// #include "ann.cu", and import nothing\n#include "async_copy.cuh"\n{TILED}',
        f"#include <cuda_fp16.h>\n#include <cstdio>\n#include <cub/warp/warp_reduce.cuh>\n{TILED}",
        f"%%kernel k --block 16,16 --tile 16,16 -D T=16\n{TILED.replace('16', 'T')}",
    ],
    ids=range(6),
)
def test_its_own_headers_cudas_and_the_courses_are_read(marked, text):
    row = marked(text)
    assert row.status == "solved", row


def test_of_many_notebooks_the_one_that_grades_the_exercise_is_marked(arrive, tmp_path):
    def notebook(source, *more):
        texts = [f"%%kernel k --block 16,16 --tile 16,16\n{source}", *more]
        return json.dumps({"cells": [{"cell_type": "code", "source": each} for each in texts]})

    files = {
        "demo.ipynb": notebook(TILED),
        "hw.ipynb": notebook(NAIVE, 'lk.grade("03_stage_tiles", k)'),
    }
    row = mark_submission(EXERCISE, *arrive(lay_out(tmp_path / "submission_1", files)))
    assert row.status == "over budget" and row.file.endswith("hw.ipynb")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"../a.cu": TILED}, "outside its folder"),
        ({"/a.cu": TILED}, "outside its folder"),
        ({"a.cu": " " * 2**21}, "the limit is 1 MiB"),
        ({f"{n}.pdf": "" for n in range(11)}, "limit of 10 files"),
        ({"a.pdf": " " * 2**21}, "no .cu file or notebook"),
    ],
)
def test_a_zip_past_its_limits_is_refused(arrive, tmp_path, monkeypatch, files, words):
    monkeypatch.setattr(archives, "MAX_BYTES", 2**20)
    monkeypatch.setattr(archives, "MAX_FILES", 10)
    (tmp_path / "class.zip").write_bytes(zipped(files))
    with pytest.raises(InputError, match=words):
        arrive(tmp_path / "class.zip")
    assert not [each for each in tmp_path.rglob("a.*") if each.stat().st_size]


def test_a_students_bad_zip_costs_only_their_row(arrive, tmp_path):
    deep = zipped({"b.zip": zipped({"a.cu": TILED})})
    files = {"ann_1_2_a.zip": deep, "bo_3_4_a.zip": zipped({"../a.cu": ""}), "cy_5_6_a.cu": TILED}
    (tmp_path / "class.zip").write_bytes(zipped(files))
    ann, bo, cy = (mark_submission(EXERCISE, each) for each in arrive(tmp_path / "class.zip"))
    assert "inside a zip" in ann.message and "outside" in bo.message and cy.status == "solved"
