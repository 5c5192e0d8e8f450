"""Every kernel compiles for every card, and the compiler's complaints reach the reader."""

import shutil
import subprocess

import pytest

import ladderkit as lk
from ladderkit import compiler
from ladderkit.compiler import nvrtc
from ladderkit.errors import CompileError
from ladderkit.inspection.disassembly import find_nvdisasm
from ladderkit.ladder.table import RUNGS
from ladderkit.paths import KERNELS
from ladderkit.workers import Pool

ARCHS = ["70", "75", "80", "86", "89", "90", "90a", "120"]
T4_SHARED = 64 * 1024
TF32_FALLBACK = "sgemm_fallback_tf32"


def programs(arch):
    oldest = {"mma": 75, "tf32_split": 80}
    names = [name for name in RUNGS if int(arch.rstrip("a")) >= oldest.get(name, 0)]
    kernels = [*map(lk.rung, names), lk.rung("auto").choose((16, 4096, 4096), lk.H100)]
    found = {
        p.entry: p for kernel in kernels for p in (kernel.program, *kernel.rung.helpers(kernel))
    }
    if "tf32_split" not in names:
        del found[TF32_FALLBACK]
    return found


@pytest.mark.parametrize("arch", ARCHS)
def test_no_kernel_spills_at_its_default_tile(arch):
    if int(arch.rstrip("a")) not in compiler.architectures():
        pytest.skip(f"NVRTC {compiler.version()} has no sm_{arch}")
    found = programs(arch)
    if arch == "90":  # The same code as sm_90a's, but for the Hopper rungs.
        found = {entry: program for entry, program in found.items() if "hopper" in entry}
    spills = {
        entry: compiler.compile_program(program, f"sm_{arch}").resources.spill_bytes
        for entry, program in found.items()
    }
    assert spills.pop(TF32_FALLBACK, 0) <= 16  # What its loop over tiles keeps: see the next test.
    assert not any(spills.values()), spills


@pytest.mark.skipif(not find_nvdisasm(), reason="needs nvdisasm")
def test_the_tf32_fallback_does_not_spill_in_its_mainloop():
    loop = lk.sass(
        lk.rung("tf32_split").replace(program=programs("90a")[TF32_FALLBACK])
    ).main_loop()
    assert loop.count("HMMA") and not (loop.count("LDL") or loop.count("STL"))


@pytest.mark.parametrize("name", [name for name in lk.LADDER if "hopper" not in name])
def test_default_tiles_fit_a_t4(name):
    kernel = lk.rung(name).for_card("T4")
    used = compiler.compile_program(kernel.program, "sm_75").resources
    assert used.static_shared + kernel.shared <= T4_SHARED
    assert used.registers * kernel.threads <= 65_536


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_nvcc_compiles_the_same_files(tmp_path):
    files = [*KERNELS.glob("*.cu"), *KERNELS.glob("support/*.cu")]
    subprocess.run(["nvcc", "-ptx", *files], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("*.ptx"))) == len(files) > 10


def test_a_compile_error_quotes_its_line():
    source = (
        "__global__ void f(float* A, float* B, float* C, int M, int K, int N) {\n  C[0] = oops;\n}"
    )
    with pytest.raises(
        CompileError, match=r'line 2: identifier "oops"[\s\S]*C\[0\] = oops;'
    ) as caught:
        lk.sgemm([[1]], [[1]], lk.Kernel(source))
    assert caught.value.line == 2


def test_the_digest_follows_code_and_not_comments():
    def digest(text):
        return compiler.Program(text, "f").digest

    assert digest('f("http://x"); a = 1;') != digest('f("http://x"); a = 2;')
    assert (
        digest("int a = 1;  // one") == digest("/* the same */\nint a=1;") != digest("int a = 2;")
    )


def test_headers_under_any_users_name_are_named_in_ascii(tmp_path, monkeypatch):
    folders = [tmp_path / "René 张" / f"include{n}" for n in range(len(nvrtc.include_folders()))]
    for copy, folder in zip(folders, nvrtc.include_folders(), strict=True):
        shutil.copytree(folder, copy)
    monkeypatch.setattr(nvrtc, "include_folders", lambda: tuple(map(str, folders)))
    run, options = Pool.ask, []

    def watch(pool, request, *rest, **more):
        options.extend(request[4])
        return run(pool, request, *rest, **more)

    monkeypatch.setattr(Pool, "ask", watch)
    assert b"wmma.mma" in nvrtc.compile_afresh(lk.rung("wmma").program, "compute_80").code
    assert any(each.startswith("-I") for each in options) and "".join(options).isascii()
