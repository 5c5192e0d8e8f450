"""Any honest design reaches the top tier, and below it the review names what is in the way."""

import json
from functools import partial
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from samples import edited, naive, tiled

import ladderkit as lk
from ladderkit.drawing.canvas import ORANGE
from ladderkit.exercises import Exercise, Grade
from ladderkit.paths import BOOK
from ladderkit.reviewing.spending import Spending
from ladderkit.reviewing.wastes import wastes
from ladderkit.sim import Simulator
from ladderkit.verification.trial import attempt

NAME = "15_blank_file"
DESIGN = Path(__file__).parents[1] / "data/own_design.cu"
LARGE = {"BM": 128, "BN": 128, "TM": 8, "TN": 8}


def own(edits=None, **params):
    source = edited(DESIGN.read_text(encoding="utf-8"), edits)
    threads = lambda BM, BN, TM, TN: BM * BN // (TM * TN)  # noqa: E731
    return lk.Kernel(source, threads, lambda BM, BN: (BM, BN), params=params)


def tier(kernel):
    """Of a kernel that is taken to be right."""
    exercise = Exercise.named(NAME)
    return Grade(exercise, counts=lk.trace(kernel, exercise.dims)).tier


def first_waste(kernel):
    """The first finding of `lk.review`, without the time that it takes to verify."""
    return wastes(Spending(kernel))[0].kind


HONEST = {
    "64, 4 x 4, BK 32, swizzled, cp.async": partial(own, BK=32, PAD=0, SWIZZLE=1, FETCH=2),
    "64, 4 x 4, BK 16, swizzled, float4, registers": partial(own, WIDE=4, PAD=0, SWIZZLE=8),
    "128, 8 x 8, BK 8, padded, float4, registers": partial(own, **LARGE, BK=8, WIDE=4, PAD=4),
    "128 x 64, 8 x 4, BK 8, padded, cp.async": partial(own, BM=128, TM=8, BK=8, PAD=4, FETCH=2),
}


@pytest.mark.parametrize("design", HONEST)
def test_an_honest_design_reaches_the_top(design):
    kernel = HONEST[design]()
    assert attempt(kernel, Simulator(), (131, 100, 133)).ok and tier(kernel) == "overlapped"


SWAPPED = {"8 + threadIdx.y": "8 + threadIdx.x", "* 8 + threadIdx.x;": "* 8 + threadIdx.y;"}
ROLLED = {"      for (int i = 0; i < TM; ++i)": "#pragma unroll 1\nfor (int i = 0; i < TM; ++i)"}
FIRST_STEP_ONLY = {"if (FETCH == 0)": "if (k0 > 0)", "if (FETCH != 0)": "if (k0 == 0)"}
B_NOT_AHEAD = {
    "= next_b[i]; });": "= fetch(B, K, N, k1 + k, left + n); });",
    "(Tiles& to) {": "(Tiles& to, int k1 = 0) {",
    "0) finish(tiles[s ^ 1])": "0) finish(tiles[s ^ 1], k0 + BK)",
}
FROM_GLOBAL = {
    "a_tile[y + 16 * i][k] * b_tile[k][x + 16 * j]": (
        "A[(top + y + 16 * i) * K + k0 + k] * B[(k0 + k) * N + left + x + 16 * j]"
    )
}


def solution(edits):
    return lk.Kernel(edited(Exercise.named(NAME).solution().source, edits), (16, 16), 64)


def rung(name):
    return partial(lk.rung, name)


# name: (kernel, its tier, the review's first finding)
CLIMB = {
    "lanes down the rows": (partial(naive, SWAPPED), "right", "uncoalesced"),
    "all but coalescing": (partial(own, A_DOWN=1), "right", "uncoalesced"),
    "naive": (rung("naive"), "coalesced", "global-reuse"),
    "naive in double": (partial(naive, {"float sum": "double sum"}), "coalesced", "global-reuse"),
    "sums in C": (partial(lk.mystery, 3), "coalesced", "repeated-stores"),
    "tiles of 8": (tiled, "coalesced", "global-reuse"),
    "patches with no tiles": (partial(solution, FROM_GLOBAL), "coalesced", "global-reuse"),
    "tiled": (rung("tiled"), "tiled", "shared-reuse"),
    "tiled, all in one bank": (partial(lk.mystery, 0), "tiled", "bank-conflicts"),
    "tiled in double": (partial(lk.mystery, 5), "tiled", "fp64"),
    "patches of 1, and conflicts": (
        partial(own, BM=32, BN=32, BK=32, TM=1, TN=1, PAD=0),
        "tiled",
        "shared-reuse",
    ),
    "patches of 2 x 2": (partial(own, BM=32, BN=32, TM=2, TN=2), "tiled", "shared-reuse"),
    "a patch in local memory": (partial(own, ROLLED), "tiled", "spills"),
    "a patch that spills": (partial(lk.mystery, 7), "tiled", "spills"),
    "register_tiled": (rung("register_tiled"), "register-tiled", "bank-conflicts"),
    "a few conflicts": (partial(own, PAD=4, FETCH=0), "register-tiled", "bank-conflicts"),
    "all but the padding": (partial(own, PAD=0), "register-tiled", "bank-conflicts"),
    "bank_free": (rung("bank_free"), "conflict-free", "no-overlap"),
    "two buffers and no overlap": (partial(own, FETCH=0), "conflict-free", "no-overlap"),
    "overlap in one step": (partial(own, FIRST_STEP_ONLY), "conflict-free", "no-overlap"),
    "only A is fetched ahead": (partial(own, B_NOT_AHEAD), "conflict-free", "no-overlap"),
    "half of each sector": (
        partial(own, WIDE=4, PAD=0, A_DOWN=1, FETCH=0),
        "conflict-free",
        "no-overlap",
    ),
    "a tile of 96": (partial(own, BM=96, BN=96, TM=6, TN=6), "overlapped", "overhead"),
    "double_buffer": (rung("double_buffer"), "overlapped", "overhead"),
    "warp_tiled": (rung("warp_tiled"), "overlapped", "no-tensor-cores"),
}


@pytest.mark.parametrize("name", CLIMB)
def test_a_kernel_stops_at_the_idea_that_it_lacks_and_is_told_so(name):
    make, reached, waste = CLIMB[name]
    assert (tier(make()), first_waste(make())) == (reached, waste)


def test_a_wrong_kernel_has_no_tier():
    racy = solution({"    __syncthreads();\n  }": "  }"})
    assert lk.grade(NAME, racy).tier is None and lk.review(racy).findings[0].kind == "race"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    lk.load_ipython_extension(shell)
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("body", ["", "\n", "\n \n\n", "\n// Later\n"])
def test_an_empty_cell_says_what_to_do(shell, body, capsys):
    shell.user_ns["mine"] = naive()
    assert shell.run_cell(f"%%kernel mine --block 16,16 --tile 16{body}").success
    mine = shell.user_ns["mine"]
    result = lk.grade(NAME, mine)
    assert (result.right, result.mark) == (False, 0)
    for said in (capsys.readouterr().out, repr(result), lk.review(mine)._repr_html_()):
        assert "no code yet" in said
    with pytest.raises(lk.LadderError, match="no code yet"):
        lk.verify(mine)


def test_the_chapter_times_only_a_right_kernel_and_marks_it(monkeypatch):
    cells = json.loads((BOOK / f"academy/{NAME}.ipynb").read_bytes())["cells"]
    (code,) = (text for cell in cells if "lk.benchmark(" in (text := "".join(cell["source"])))
    recorded, asked = lk.benchmark(["tiled"], live=False), []
    monkeypatch.setattr(lk, "benchmark", lambda kernels, **_: asked.append(kernels) or recorded)
    for right in (False, True):
        exec(
            code,
            {"lk": lk, "mine": "mine", "grade": Grade(Exercise.named(NAME), counts=right or None)},
        )
    assert ["mine" in each for each in asked] == [False, True]
    marked, plain = (lk.pictures.ladder(recorded, each).svg for each in (["tiled"], []))
    assert ORANGE.lower() in marked.lower() and ORANGE.lower() not in plain.lower()
