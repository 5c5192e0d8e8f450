"""The simulator against the GPU, and the rungs under NVIDIA's own tools."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hopper_kernels import RIGHT
from products import host, multiply, normal

import ladderkit as lk
from ladderkit.device import SIMULATED
from ladderkit.ladder.table import RUNGS
from ladderkit.sim import Simulator

pytestmark = pytest.mark.gpu

TESTS = Path(__file__).parents[1]
CASES = json.loads((TESTS / "samples" / "cases.json").read_text(encoding="utf-8"))
# The other faults make a result undefined, or would harm the GPU.
DEFINED = [case for case in CASES if case["expect"] in ("ok", "wrong-result", "unwritten")]


def on_both(kernel, a, b, device):
    simulated = np.full((len(a), b.shape[1]), np.nan, np.float32)
    kernel.run_on(Simulator(check=False, device=device), a, b, simulated, (*a.shape, b.shape[1]))
    return simulated, host(multiply(kernel, a, b)[0])


def assert_agree(kernel, dims, device=SIMULATED):
    a, b = (m.astype(kernel.dtype) if kernel.dtype.kind == "f" else m for m in normal(dims))
    np.testing.assert_array_equal(*on_both(kernel, np.round(2 * a), np.round(2 * b), device))
    simulated, real = on_both(kernel, a, b, device)
    assert np.array_equal(np.isnan(simulated), np.isnan(real))
    assert not (abs(simulated - real) > lk.Reference(a, b).bound(kernel.precision)).any()


@pytest.mark.parametrize("name", [name for name in RUNGS if "hopper" not in name])
def test_a_rung_gives_the_same_on_both(name):
    for dims in [(48, 80, 144), (33, 37, 131)]:
        assert_agree(lk.rung(name), dims)


@pytest.mark.parametrize("name", [*RIGHT, "hopper", "hopper_split"])
def test_hoppers_code_gives_the_same_on_both(name):
    if not lk.current_device().is_hopper:
        pytest.skip("needs a Hopper GPU")
    assert_agree(RIGHT[name]() if name in RIGHT else lk.rung(name), (72, 328, 136), lk.H100)


@pytest.mark.parametrize("case", DEFINED, ids=lambda case: case["file"])
def test_a_sample_gives_the_same_on_both(case):
    kernel = lk.Kernel(
        TESTS / "samples" / case["file"], case["block"], case["tile"], case["shared"]
    )
    assert_agree(kernel, tuple(case["dims"]))


@pytest.mark.parametrize("name", ["naive", "tiled", "register_tiled"])
def test_trace_counts_what_ncu_counts(name):
    dims = (100, 72, 136)
    measured = lk.profile(name, dims)
    if measured.note:
        pytest.skip(measured.note)
    counted = lk.trace(name, dims)
    for counter in ("global_load_requests", "global_load_sectors", "global_store_sectors"):
        assert getattr(counted, counter) == getattr(measured, counter), counter


def sanitize(tool, *arguments):
    program = shutil.which("compute-sanitizer")
    if not program:
        pytest.skip("compute-sanitizer is not installed")
    # cuda-bindings asks the driver for functions that it may lack, which is no fault of a kernel.
    options = ["--report-api-errors", "no", "--error-exitcode", "9"]
    command = [program, "--tool", tool, *options, sys.executable]
    done = subprocess.run(
        [*command, TESTS / "launch_bare.py", *arguments],
        capture_output=True,
        text=True,
        timeout=600,
    )
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not support this device")
    return done


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize(
    "names",
    [
        lk.LADDER[:6],
        lk.LADDER[6:8],
        ["mma"],
        lk.LADDER[9:],
        ["tf32_split", "matvec", "short_k"],
        ["auto"],
    ],
    ids="+".join,
)
def test_the_sanitizer_finds_nothing(tool, names):
    done = sanitize(tool, *names)
    assert done.returncode == 0 and "launched" in done.stdout, done.stdout[:3000] + done.stderr


@pytest.mark.parametrize(
    ("tool", "sample"),
    [("memcheck", "store_past_last_row.cu"), ("racecheck", "no_barrier_after_fill.cu")],
)
def test_the_sanitizer_would_find_a_fault(tool, sample):
    found = sanitize(tool, TESTS / "samples" / sample).stdout
    assert "Invalid __global__ write" in found or "Race reported" in found


def test_the_books_card_is_described_as_its_driver_does():
    if lk.current_device().name != lk.H100.name:
        pytest.skip(f"needs an {lk.H100.name}")
    assert lk.current_device() == lk.H100
