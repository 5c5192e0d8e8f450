"""A compilation can be interrupted, and is stopped at its limits. The next one still works."""

import os
import signal
import subprocess
import sys

import pytest

import ladderkit as lk
from ladderkit.cli import main
from ladderkit.compiler import nvrtc
from ladderkit.errors import CompileLimit

NAIVE = lk.rung("naive").source
DOUBLING = "".join(f"#define D{n + 1} D{n} D{n}\n" for n in range(30))
ENDLESS = "#define D0 sum += 0;\n" + DOUBLING + NAIVE.replace("  C[row", "  D30 C[row")
INTERRUPTED = """
import sys, threading, time
import ladderkit as lk
from ladderkit import workers

def announce():
    while not workers._busy:
        time.sleep(0.01)
    time.sleep(0.5)
    print("compiling", flush=True)

for _ in range(2):
    threading.Thread(target=announce).start()
    try:
        lk.Kernel(sys.argv[1])
    except KeyboardInterrupt:
        print("interrupted", len(workers._busy), flush=True)
print(lk.sgemm([[2]], [[3]], "naive").item())
"""


def test_a_slow_file_is_refused_and_the_next_is_judged(tmp_path, monkeypatch, capsys):
    slow, fine = tmp_path / "slow.cu", tmp_path / "fine.cu"
    slow.write_text(ENDLESS)
    fine.write_text(NAIVE)
    lk.Kernel(fine)  # Compiled now, so that a busy machine cannot push it past the short limit.
    monkeypatch.setenv("LADDERKIT_COMPILE_SECONDS", "1")
    monkeypatch.setattr("ladderkit.compiler.nvrtc.ASSEMBLY_FACTOR", 100)
    options = ["--block", "32,32", "--tile", "32", "--dims", "3", "3", "3"]
    assert main(["check", str(slow), str(fine), *options]) == 2
    printed = capsys.readouterr()
    assert "did not compile within the limit of 1 s" in printed.err
    assert "1 passed, 0 failed, 1 could not be judged" in printed.out


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds the compiler's memory")
def test_the_compilers_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(nvrtc, "MEMORY_LIMIT", 2**28)
    with pytest.raises(CompileLimit, match="limit of 0.25 GiB"):
        lk.Kernel(ENDLESS)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_first_or_later_compile_and_python_lives(tmp_path):
    env = os.environ | {"LADDERKIT_CACHE": str(tmp_path), "LADDERKIT_BACKEND": "sim"}
    # A shell's background job starts with Ctrl-C ignored.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", listen + INTERRUPTED, ENDLESS]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as python:
        for _ in range(2):
            assert python.stdout.readline() == "compiling\n"
            python.send_signal(signal.SIGINT)
            assert python.stdout.readline() == "interrupted 0\n"
        assert python.stdout.read() == "6.0\n"
