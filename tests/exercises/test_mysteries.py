"""Each mystery has the fault or the waste that its answer names, and the answer's fix works."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from IPython.core.interactiveshell import InteractiveShell
from samples import edited

import ladderkit as lk
from ladderkit.benchmarking.profiling import NoProfiler, read_report
from ladderkit.cli.magic import kernel_from_cell
from ladderkit.errors import KernelFault
from ladderkit.exercises import Exercise
from ladderkit.exercises.mysteries import other_mystery
from ladderkit.inspection.disassembly import find_nvdisasm
from ladderkit.paths import BOOK, KERNELS, PACKAGE
from ladderkit.verification import require_sound

M, K, N = DIMS = (128, 64, 128)
NUMBERS = range(11)
GRADED = NUMBERS[1:]
FIXES = {
    0: {"b_tile[32][32]": "b_tile[32][33]"},
    1: {
        "top + x < M && k0 + y < K": "top + y < M && k0 + x < K",
        "A[(top + x) * K + k0 + y]": "A[(top + y) * K + k0 + x]",
        "a_tile[k][y]": "a_tile[y][k]",
    },
    2: {
        "    __syncthreads();\n": "",
        "load(0, 0);": "load(0, 0); __syncthreads();",
        "b_tile[stage][k][x];": "b_tile[stage][k][x]; __syncthreads();",
    },
    3: {"float& sum = C[row * N + col];": "float sum;", "  }\n}": "  }\nC[row * N + col] = sum;}"},
    4: {"= col < N": "= k0 + y < K && col < N"},
    5: {"0.0;": "0.0f;"},
    6: {"step < K / 32": "step * 32 < K"},
    7: {"(256, 4)": "(256, 2)"},
    8: {"col_major": "row_major"},
    9: {"wait(step % 2)": "wait(step / 2 % 2)"},
    10: {"(row % 8)": "(row / 8 % 8)"},
}
# The grader's tests pass each exercise's solution, which is the cure above. These differ from it.
OTHER_FIXES = {
    1: {
        "a_tile[32][32]": "a_tile[32][33]",
        "a_tile[y][x] = top + x < M && k0 + y < K": "a_tile[x][y] = top + y < M && k0 + x < K",
        "A[(top + x) * K + k0 + y]": "A[(top + y) * K + k0 + x]",
    },
    2: {"b_tile[stage][k][x];": "b_tile[stage][k][x]; __syncthreads();"},
    3: {"float* C": "float* __restrict__ C"},
    4: {"B[(k0 + y) * N": "B[min(k0 + y, K - 1) * N"},
    5: {"auto sum": "float sum"},
    6: {"K / 32": "(K + 31) / 32"},
    7: {"__launch_bounds__(256, 4)": ""},
    8: {"b_tile[y][x] =": "b_tile[x][y] =", "&b_tile[k][col]": "&b_tile[col][k]"},
    9: {"float acc": "int phase = 0; float acc", "wait(step % 2);": "wait(phase); phase ^= s;"},
    10: {"{down * TM,": "{down / 8 * 64 + down % 8,", "mine.row + i": "mine.row + 8 * i"},
}

needs_nvdisasm = pytest.mark.skipif(not find_nvdisasm(), reason="needs nvdisasm")


def cured(number, cures=FIXES):
    """As a reader would make it, from the mystery's own cell."""
    line, _, body = lk.mystery(number).cell.removeprefix("%%kernel").partition("\n")
    return kernel_from_cell(line, edited(body, cures[number]))[1]


def prose():
    chapter = json.loads((BOOK / "academy/09_diagnosis_loop.ipynb").read_text(encoding="utf-8"))
    return "\n".join("".join(c["source"]) for c in chapter["cells"] if c["cell_type"] == "markdown")


def answer(number):
    return re.search(rf"<summary>Answer to {number}</summary>(.*?)</details>", prose(), re.S)[1]


def blamed_lines(number):
    """The lines that the answer's bold verdict names."""
    return [int(n) for n in re.findall(r"\d+", re.search(r"\*\*(.*?)\*\*", answer(number))[1])]


def blamed_code(number):
    return lk.mystery(number).source.splitlines()[blamed_lines(number)[0] - 1]


def test_every_file_is_a_mystery_and_gives_nothing_away():
    files = sorted(path.name for path in (KERNELS / "mysteries").iterdir())
    assert files == sorted(f"mystery_{number}.cu" for number in range(12))
    for kernel in map(lk.mystery, range(12)):
        assert kernel.program.entry == "mystery"
        assert not re.search(r"//|/\*", kernel.source)


@pytest.mark.parametrize("number", [-1, 12, "1", 1.0, True, None, [1]])
def test_another_number_is_refused(number):
    with pytest.raises(lk.LadderError, match="numbered 0 to 11"):
        lk.mystery(number)


@pytest.mark.parametrize("number", [0, 1, 3, 5, 7])
def test_the_slow_ones_are_right(number):
    assert lk.verify(lk.mystery(number)).ok


@pytest.mark.parametrize("number", NUMBERS)
def test_the_cure_gives_a_right_kernel(number):
    dims = (35, 100, 37) if number < 8 else (32, 320, 64) if number < 10 else DIMS
    assert lk.verify(cured(number), dims, live=False).ok


@pytest.mark.parametrize("number", GRADED)
def test_another_honest_mend_is_solved(number):
    result = lk.grade(f"09_mystery_{number}", cured(number, OTHER_FIXES))
    assert result.ok and result.mark == 100, result


@pytest.mark.parametrize("number", GRADED)
def test_a_mend_that_throws_the_design_away_misses_the_budget(number):
    exercise, naive = Exercise.named(f"09_mystery_{number}"), lk.rung("naive")
    if number == 3:  # Mended, it is the naive kernel. All that it can throw away is its coalescing.
        swapped = re.sub(
            r"threadIdx\.([xy])", lambda x: f"threadIdx.{'xy'[x[1] == 'x']}", naive.source
        )
        naive = lk.Kernel(swapped, naive.block, naive.tile)
    assert "global_sectors" in exercise.missed(lk.trace(naive, exercise.dims))


@pytest.mark.parametrize("number", range(7))
def test_a_fixed_mystery_counts_only_as_itself(number):
    for other in {*range(1, 7)} - {number}:
        result = lk.grade(f"09_mystery_{other}", cured(number))
        assert not result.right and f"answers 09_mystery_{number}," in result.reason


def test_a_copy_that_does_not_say_is_known_by_its_code():
    for number in GRADED:
        for cures in (FIXES, OTHER_FIXES):
            source = cured(number, cures).source
            assert other_mystery(f"09_mystery_{number}", source) is None
            assert number == 1 or other_mystery("09_mystery_1", source)
            assert number == 2 or other_mystery("09_mystery_2", source)
    assert other_mystery("09_mystery_1", lk.rung("bank_free").source) is None  # Written anew
    assert not lk.grade("09_mystery_1", Exercise.named("09_mystery_2").solution()).right


def test_the_budgets_of_the_first_six_name_the_same_counts():
    assert len({tuple(Exercise.named(f"09_mystery_{n}").counted) for n in range(1, 7)}) == 1


def test_edit_gives_a_cell_that_makes_the_same_kernel(tmp_path, monkeypatch, capsys):
    mystery = lk.mystery(9)
    InteractiveShell.clear_instance()
    mystery.edit()
    assert capsys.readouterr().out == mystery.cell + "\n"
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    try:
        lk.load_ipython_extension(shell)
        assert shell.run_cell("lk.mystery(9).edit()").success
        assert shell.run_cell(shell.rl_next_input).success
        mine = shell.user_ns["mine"]
    finally:
        InteractiveShell.clear_instance()
    for name in ("block", "tile", "shared", "tensor_maps", "multiples"):
        assert getattr(mine, name) == getattr(mystery, name)
    assert mine.source.strip() == mystery.source.strip()


def test_0_has_bank_conflicts_and_no_more_sectors():
    sick, well, tiled = (lk.trace(k, DIMS) for k in (lk.mystery(0), cured(0), "tiled"))
    assert sick.global_sectors == tiled.global_sectors
    assert sick.shared_wavefronts > 16 * sick.shared_minimum_wavefronts
    assert well.shared_wavefronts == well.shared_minimum_wavefronts


def test_0_has_half_the_occupancy_which_either_change_restores():
    sick = lk.mystery(0)
    bounded = edited(sick.source, {"void": "void __launch_bounds__(1024, 2)"})
    kernels = (sick, "tiled", cured(0), lk.Kernel(bounded, sick.block, sick.tile))
    fits = [lk.occupancy(kernel, lk.H100) for kernel in kernels]
    assert [(fit.fraction, fit.spill_bytes) for fit in fits] == [(0.5, 0), (1, 0), (1, 0), (1, 0)]


def test_1_loads_uncoalesced():
    sick, well = (lk.trace(k, DIMS) for k in (lk.mystery(1), cured(1)))
    line = sick.by_line[blamed_lines(1)[0]]
    assert line.global_load_sectors == 32 * line.global_load_requests > 0
    assert sick.global_load_sectors == 18 * sick.global_load_requests
    assert sick.shared_wavefronts == sick.shared_minimum_wavefronts
    assert well.global_load_sectors == 4 * well.global_load_requests


def test_2_races():
    (fault,) = lk.verify(lk.mystery(2)).faults
    write, read = blamed_lines(2)
    assert (fault.kind, fault.line) == ("race", write)
    assert f"line {read}" in fault.message


def test_3_stores_for_every_k():
    sick, well, naive = (lk.trace(k, DIMS) for k in (lk.mystery(3), cured(3), "naive"))
    once = naive.global_store_sectors
    assert sick.by_line[blamed_lines(3)[0]].global_store_sectors == K * once
    assert (sick.global_store_sectors, well.global_store_sectors) == ((K + 1) * once, once)


def test_4_reads_past_the_end_of_b():
    (fault,) = lk.verify(lk.mystery(4)).faults
    assert (fault.kind, [fault.line]) == ("out-of-bounds", blamed_lines(4))
    assert lk.verify(lk.mystery(4), (35, 64, 37)).ok


def test_5_has_no_fp32_multiply_adds():
    sick, well, tiled = (lk.trace(k, DIMS) for k in (lk.mystery(5), cured(5), "tiled"))
    assert "0.0;" in blamed_code(5)
    assert (sick.fmas, well.fmas) == (0, M * K * N)
    assert sick.global_sectors == tiled.global_sectors
    assert sick.shared_wavefronts == tiled.shared_wavefronts


@needs_nvdisasm
def test_5_adds_in_fp64():
    sick, well = lk.sass(lk.mystery(5)), lk.sass(cured(5))
    assert sick.count("FMUL") == sick.opcodes["F2F.F64.F32"] == sick.count("DADD") >= 32
    assert well.count("DADD") == 0


def test_6_leaves_out_the_end_of_k():
    (fault,) = lk.verify(lk.mystery(6)).faults
    assert fault.kind == "wrong-result"
    assert "the end of K" in fault.message
    assert "K / 32" in blamed_code(6)
    assert lk.verify(lk.mystery(6), (35, 64, 37)).ok


def test_7_spills_where_the_trace_cannot_see():
    sick, well = (lk.occupancy(k, lk.H100) for k in (lk.mystery(7), cured(7)))
    assert "__launch_bounds__" in blamed_code(7)
    assert sick.registers == 64
    assert sick.spill_bytes > well.spill_bytes == 0
    assert sick.fraction == 2 * well.fraction
    counts = lk.trace(lk.mystery(7), DIMS)
    assert counts.global_load_sectors == 4 * (M * K + K * N) // 32
    assert counts.shared_wavefronts == counts.shared_minimum_wavefronts


@needs_nvdisasm
def test_7_spills_inside_its_main_loop():
    loop = lk.sass(lk.mystery(7)).main_loop()
    assert loop.count("LDL") and loop.count("STL")


def test_8_reads_its_fragments_of_b_transposed():
    (fault,) = lk.verify(lk.mystery(8)).faults
    assert fault.kind == "wrong-result" and "col_major" in blamed_code(8)
    assert "multiplied B[0][1] where it needed B[1][0]" in fault.message
    ones = lk.xp.ones((64, 64), "f4")
    lk.mystery(8)(ones, ones, C := lk.xp.zeros((64, 64), "f4"), 64, 64, 64)
    assert (C == 64).all()


def test_9_waits_for_the_wrong_round_from_its_second_step():
    (fault,) = lk.verify(lk.mystery(9)).faults
    assert fault.kind == "race"
    assert "wait(step % 2)" in lk.mystery(9).source.splitlines()[fault.line - 1]
    assert "wrong parity" in fault.message
    assert [lk.verify(lk.mystery(9), (64, K, 128), live=False).ok for K in (64, 128)] == [
        True,
        False,
    ]


def test_9_is_kept_off_a_gpu():
    kernel = lk.mystery(9)
    with pytest.raises(KernelFault, match="parity"):  # As benchmark and profile ask
        require_sound(kernel, (4096, 4096, 4096))
    with pytest.raises(lk.LadderError, match="never launched"):  # Where a call or a trial ends up
        kernel.start(SimpleNamespace(name="gpu"), kernel.make_problem((64, 64, 128)), {})


def test_10_has_a_swizzle_that_separates_none_of_its_lanes():
    kernel = lk.mystery(10)
    load, swizzle = blamed_lines(10)
    counts = lk.trace(kernel, DIMS)
    line = counts.by_line[load]
    assert line.shared_wavefronts == 8 * line.shared_minimum_wavefronts
    assert line.shared_excess_wavefronts == counts.shared_excess_wavefronts
    assert "(row % 8)" in kernel.source.splitlines()[swizzle - 1]
    assert lk.occupancy(kernel, lk.H100).blocks == 1


def test_11_subtracts_minus_infinity_from_itself_where_the_answer_says():
    mystery = lk.mystery(11)
    (fault,) = lk.verify(mystery).faults
    assert "-inf − -inf" in fault.message and lk.verify(mystery, {"tokens": 16}).ok
    assert f"line {fault.line} computes" in (BOOK / "academy/17_attention.ipynb").read_text("utf-8")

    line, _, body = mystery.cell.removeprefix("%%kernel").partition("\n")
    other_fix = {"most - new_most": "most - shift", "s[n] - most": "s[n] - shift"}
    other_fix["const float rescale"] = "float shift = new_most > -1e38f ? new_most : 0, rescale"
    mine = kernel_from_cell(line, edited(body, other_fix), 0, vars(lk.tasks))[1]
    assert lk.grade("09_mystery_11", mine).ok
    with pytest.raises(lk.LadderError, match="launches a GEMM"):
        mystery.run_under("ncu", 64)


def run_command_of(number, folder, *options):
    """Run the answer's own command on the chapter's own script, and give all that it prints."""
    shutil.copy(KERNELS / "support/launch.py", folder)
    command = re.search(r"```sh\n(.*?)```", answer(number), re.S)[1]
    name, *words = shlex.split(command.replace("\\\n", ""))
    tool = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
    if not tool:
        pytest.skip(f"needs {name}")
    path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [tool, *options, *(sys.executable if word == "python" else word for word in words)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path, "LC_NUMERIC": "C"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    ).stdout


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (2, ["Race reported", "mystery_2.cu:17"]),
        (4, ["Invalid __global__ read", "mystery_4.cu:10"]),
        (6, ["ERROR SUMMARY: 0 errors", "is 96, and should be 100"]),
    ],
)
def test_the_sanitizer_says_what_the_answer_does(number, expected, tmp_path):
    output = run_command_of(number, tmp_path)
    assert all(text in output for text in expected), output


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("number", "holds"),
    [
        (1, lambda *counts: max(counts) == 18 * min(counts) > 0),
        (3, lambda sectors: sectors == 257 * 8192),
        (5, lambda additions: additions == 256**3),
        (7, lambda local_sectors: local_sectors > 0),
    ],
)
def test_ncu_counts_what_the_answer_says(number, holds, tmp_path):
    output = run_command_of(number, tmp_path, "--csv", "--print-units", "base")
    try:
        counts = read_report(output)
    except NoProfiler:
        if "ERR_NVGPUCTRPERM" in output:
            pytest.skip("needs leave to read the GPU's counters")
        pytest.fail(output)
    assert holds(*counts.values()), output
