"""One verdict serves all who ask about the same text, launch and task, and no others."""

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.sim import Simulator, parallel
from ladderkit.verification import judge, trial

pytestmark = pytest.mark.usefixtures("no_gpu")

TILED = lk.Exercise.named("03_stage_tiles").solution().source
SCALE = """__global__ void scale(const float* x, float* y, int n) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}"""


@pytest.fixture
def checked(monkeypatch):
    """The grid of each run that the simulator checks, starting with nothing remembered."""
    grids, run = [], Simulator.run

    def watch(simulator, plan, *rest):
        grids.extend([plan.grid] if simulator.check else [])
        return run(simulator, plan, *rest)

    monkeypatch.setattr(Simulator, "run", watch)
    monkeypatch.setattr(judge, "_remembered", type(judge._remembered)())
    return grids


def test_review_grade_and_a_benchmarks_check_repeat_no_trial(checked):
    first = lk.verify(lk.Kernel(TILED), live=False)
    lk.verify(lk.Kernel(TILED), (64, 64, 64), live=False)
    runs, kernel = len(checked), lk.Kernel(TILED)
    assert first.ok and runs > 20
    assert lk.review(kernel).findings and lk.grade("03_stage_tiles", kernel).ok
    judge.require_sound(kernel, (4096, 4096, 4096))
    assert repr(lk.verify(kernel)) == repr(first) and len(checked) == runs


def test_a_verdict_is_its_callers_own(checked):
    kernel = lk.Kernel(TILED.replace("__syncthreads();", ""))
    first = lk.verify(kernel)
    shown = repr(first)
    first.faults.clear()
    first.notes.append("mine")
    assert repr(lk.verify(kernel)) == shown


def test_another_text_or_launch_has_its_own(checked):
    racy = TILED.replace("__syncthreads();", "")
    lines = [lk.verify(lk.Kernel(text)).faults[0].line for text in (racy, f"// New\n{racy}")]
    assert lines[1] == lines[0] + 1
    kernel = lk.Kernel(TILED)
    assert lk.verify(kernel, (40, 8, 40))
    kernel.tile = (32, 32)
    assert not lk.verify(kernel, (40, 8, 40))


def test_a_task_or_grid_that_reads_a_variable_follows_it(checked):
    now = {"factor": 2, "blocks": 2}
    task = lk.Task([{"n": 40}], lambda n: {"x": np.ones(n)}, lambda x: {"y": now["factor"] * x})
    kernel = lk.Kernel(SCALE, 32, grid=lambda: now["blocks"], task=task)
    outcomes = []
    for change in ({}, {"factor": 3}, {"factor": 2, "blocks": 1}, {"blocks": 2}):
        now |= change
        outcomes.append(lk.verify(kernel).ok)
    assert outcomes == [True, False, False, True]


def test_a_kernel_that_prints_prints_each_time(checked, capsys):
    kernel = lk.Kernel(TILED.replace("float sum", 'if (threadIdx.x > 14) printf("hi");float sum'))
    for _ in range(2):
        lk.verify(kernel, (1, 1, 1))
        assert "hi" in capsys.readouterr().out


@pytest.mark.parametrize("edits", [{}, {"k < 16;": "k < 15;"}, {"row < M &&": ""}])
def test_workers_give_the_same_verdict(checked, monkeypatch, edits):
    kernel, asked, ask = lk.Kernel(TILED), [], parallel._POOL.ask
    for old, new in edits.items():
        assert old in TILED
        kernel = lk.Kernel(TILED.replace(old, new))
    monkeypatch.setenv("LADDERKIT_JOBS", "1")
    alone = lk.verify(kernel)
    judge._remembered.clear()
    monkeypatch.setenv("LADDERKIT_JOBS", "2")
    monkeypatch.setattr(trial, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(parallel._POOL, "ask", lambda request: asked.append(0) or ask(request))
    together = lk.verify(kernel)
    assert asked and together.ok == (not edits)
    assert (repr(together), repr(together.table)) == (repr(alone), repr(alone.table))
