"""The simulator runs the code that the reader's GPU would, and says which other went untried."""

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.compiler import for_card, simulated_arch, unmet_need, untried_note
from ladderkit.compiler.forks import forks
from ladderkit.compiler.source import Source
from ladderkit.errors import KernelFault
from ladderkit.sim import Simulator
from ladderkit.verification.judge import require_sound

TINY = (3, 3, 3)
PRODUCT = """\
__global__ void k(const float* A, const float* B, float* C, int M, int K, int N) {
  int r = blockIdx.y * 4 + threadIdx.y, c = blockIdx.x * 4 + threadIdx.x;
  if (r >= M || c >= N) return;
  float sum = 0;
%s
  C[r * N + c] = sum;
}
"""
RIGHT = "  for (int i = 0; i < K; ++i) sum += A[r * K + i] * B[i * N + c];"
WRONG = RIGHT.replace("i = 0", "i = 1")
WRONG_ON_HOPPER = PRODUCT % f"#if __CUDA_ARCH__ >= 900\n{WRONG}\n#else\n{RIGHT}\n#endif"


def program(body, above=""):
    return Source(above + PRODUCT % body).program()


def arch_on(card, code):
    return simulated_arch(for_card(code, lk.card(card))).removeprefix("compute_")


def test_the_verdict_is_of_the_cards_own_branch(no_gpu, monkeypatch):
    kernel = lk.Kernel(WRONG_ON_HOPPER, (4, 4), 4)
    verdict = lk.verify(kernel, TINY)
    assert [fault.kind for fault in verdict.faults] == ["wrong-result"]
    assert 'untried: line 7, after the #if on line 5. To check it, use --card "A100"' in str(
        verdict
    )

    named = lk.verify(lk.Kernel(WRONG_ON_HOPPER, (4, 4), 4, card="A100"), TINY)
    assert named.ok and "sm_80 was checked" in str(named) and "untried: line 5." in str(named)

    monkeypatch.setenv("LADDERKIT_CARD", "RTX 4090")
    assert lk.verify(kernel, TINY).ok
    assert not lk.verify(kernel, TINY, live=False).ok  # As it is graded


def test_naming_a_card_lets_no_unchecked_branch_reach_the_gpu(monkeypatch):
    monkeypatch.setenv("LADDERKIT_CARD", "H100")
    with pytest.raises(KernelFault, match="wrong-result"):
        require_sound(lk.Kernel(WRONG_ON_HOPPER, (4, 4), 4, card="A100"))


def test_a_call_takes_the_branch_of_the_simulators_card():
    kernel, sums = lk.Kernel(WRONG_ON_HOPPER, (4, 4), 4), []
    for simulator in (Simulator(), Simulator(device=lk.card("T4"))):
        a, b, c = np.ones((3, 3, 3), "f4")
        kernel.run_on(simulator, a, b, c, TINY)
        sums.append(c[0, 0])
    assert sums == [2, 3]


@pytest.mark.parametrize(
    ("above", "body", "archs", "untried"),
    [
        ("", "#ifdef __CUDA_ARCH__\nsum = 1;\n#else\nsum = 2;\n#endif", "80 80 80", None),
        ("", "#if __CUDA_ARCH__ >= 800\nsum = 1;\n#else\n#error old\n#endif", "80 80 80", None),
        ("", "#if 0\n#elif __CUDA_ARCH__ == 890\nsum = 1;\n#endif", "80 89 80", "line 6,"),
        ("", "#ifndef __CUDA_ARCH_FEAT_SM90_ALL\nsum = 1;\n#endif", "80 80 90a", "line 5."),
        (
            "#define NEW (__CUDA_ARCH__ > 800)\n",
            "#if !NEW\nsum = 1;\n#endif",
            "80 89 90a",
            "line 6",
        ),
        ("", "if constexpr (__CUDA_ARCH__ < 900) sum = 1;", "80 89 90a", "line 5."),
        (
            "#include <nv/target>\n",
            "NV_IF_TARGET(NV_PROVIDES_SM_90, (sum = 1;), (sum = 2;))",
            "80 89 90a",
            "line 6.",
        ),
        (
            "__device__ int unused() {\n#if __CUDA_ARCH__ < 800\nreturn 1;\n#endif\nreturn 2; }\n",
            "",
            "80 80 80",
            None,
        ),
    ],
    ids=["any GPU", "error", "elif", "feature", "macro", "constexpr", "nv/target", "unused"],
)
def test_every_way_to_ask_for_the_architecture(above, body, archs, untried):
    code = program(body, above)
    assert [arch_on(card, code) for card in ("A100", "L4", "H100")] == archs.split()
    note = untried_note(code, [lk.H100])
    assert note is None if untried is None else f"untried: {untried}" in note


def test_a_branch_in_a_header_is_named_with_its_file(tmp_path):
    choice = "#if __CUDA_ARCH__ >= 900\n#define STAGES 4\n#else\n#define STAGES 2\n#endif\n"
    (tmp_path / "tune.h").write_text(choice)
    (tmp_path / "k.cu").write_text('#include "tune.h"\n' + PRODUCT % "sum = STAGES;")
    code = Source(tmp_path / "k.cu").program()
    assert "in tune.h, line 3" in untried_note(code, [lk.H100])
    assert untried_note(code, [lk.H100, lk.card("T4")]) is None


@pytest.mark.parametrize("name", ["double_buffer", "mma", "hopper"])
def test_the_courses_branches_are_not_the_readers(name):
    assert forks(Source("// Mine\n" + lk.rung(name).source).program()) == ()


FP8 = 'short x; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(x) : "f"(*A)); sum = x;'
STMATRIX = 'asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%0};" :: "r"(r));'


@pytest.mark.parametrize(
    ("body", "arch", "lacking", "having", "reason"),
    [
        (FP8, "89", "A100", "L4", "sm_89 or later"),
        (STMATRIX, "90a", "L4", "RTX 5090", "a Hopper GPU or a later one, for `stmatrix`"),
        ("atomicAdd((float2*)C, float2{});", "90a", "L4", "B200", "does not compile for sm_80"),
    ],
    ids=["fp8", "stmatrix", "built-in"],
)
def test_newer_instructions_get_a_target_that_has_them(body, arch, lacking, having, reason):
    kernel = lk.Kernel(PRODUCT % body, (4, 4), 4, card=lacking)
    assert arch_on("H100", kernel.program) == arch
    assert unmet_need(lk.card(having), kernel.program) is None
    (fault,) = lk.verify(kernel, TINY, live=False).faults
    assert fault.kind == "launch" and reason in fault.message


def test_an_optional_instruction_is_no_need():
    code = program(f"#if __CUDA_ARCH__ >= 890\n{FP8}\n#endif")
    assert unmet_need(lk.card("A100"), code) is None
    assert [arch_on(card, code) for card in ("A100", "L4", "H100")] == ["80", "89", "90a"]
