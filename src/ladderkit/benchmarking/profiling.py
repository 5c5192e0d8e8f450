"""`profile`: the hardware's own counters for one launch, through Nsight Compute (ncu)."""

import csv
import os
import pickle
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..compiler import compile_program
from ..device import Device
from ..dims import Dims, check_dims
from ..display import Table, Tabular
from ..errors import InputError, LaunchError, SetupError, public, spell_sizes
from ..kernel import Kernel, Product
from ..ladder.auto import AUTO
from ..ladder.base import Row
from ..ladder.rungs import as_kernel, row_named
from ..paths import PACKAGE
from ..runtime import backend as backends
from ..runtime.machine import find_ncu
from ..verification import require_sound
from . import recording
from .recording import NO_RECORDING, Origin
from .rows import random_operands

TIME_LIMIT = 300  # Seconds
COUNTERS = {
    "global_load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    "instructions": "smsp__inst_executed.sum",
    "fma_instructions": "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "issue_percent": "smsp__issue_active.avg.pct_of_peak_sustained_active",
    "l1_busy_percent": "l1tex__throughput.avg.pct_of_peak_sustained_active",
    "dram_busy_percent": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
}
_RENAMED_IN_SM_120 = {"dram_read_bytes": "dram__bytes_op_read.sum"}
# Why a warp could not issue, by ncu's name.
STALLS = {
    "long_scoreboard": "waiting for global memory",
    "short_scoreboard": "waiting for shared memory",
    "lg_throttle": "global memory's queue is full",
    "mio_throttle": "shared memory's queue is full",
    "barrier": "waiting at a barrier",
    "math_pipe_throttle": "the arithmetic unit is busy",
    "not_selected": "ready, but another warp went first",
}
_STALL_METRIC = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"


class NoProfiler(SetupError):
    """ncu is not installed, or may not read this GPU's counters."""


@dataclass(frozen=True, repr=False)
class Profile(Tabular):
    """ncu's view of one launch. Empty, with `origin` None, where there is no recording.

    Each key of `counters` is also an attribute. `stalls` gives the cycles that a warp waits for
    each instruction that it issues, by reason. Instructions are counted once for a warp.
    """

    label: str
    dims: Dims
    counters: dict[str, float]
    stalls: dict[str, float]
    origin: Origin | None
    note: str = ""

    def __getattr__(self, name: str) -> float | None:
        if name not in COUNTERS:
            raise AttributeError(name)
        return self.counters.get(name)

    @public
    def beside(self, *others: "Profile", only: tuple[str, ...] = ()) -> Table:
        """Several profiles in one table; `only` picks counters and stalls by name."""
        profiles = (self, *others)
        rows = [
            [name.replace("_", " "), *(_figure(each.counters.get(name)) for each in profiles)]
            for name in COUNTERS
            if name in (only or COUNTERS)
        ] + [
            [f"stall: {why} ({name})", *(_figure(each.stalls.get(name)) for each in profiles)]
            for name, why in STALLS.items()
            if name in (only or STALLS)
        ]
        notes = dict.fromkeys(
            f"ncu, {spell_sizes(each.dims)}. "
            + f"{each.origin or NO_RECORDING} {each.note}".strip()
            for each in profiles
        )
        found = any(each.origin for each in profiles)
        return Table(["", *(each.label for each in profiles)], rows * found, "\n".join(notes))

    def _table(self) -> Table:
        return self.beside()


def _figure(value: float | None) -> object:
    if value is None:
        return "–"
    return value if isinstance(value, int) else f"{value:.2f}"


def profile(kernel: str | Kernel, dims: Dims = (1024, 1024, 1024), *, live: bool = True) -> Profile:
    """A few of ncu's counters and stall reasons, for the kernel's main launch.

    With `live=False`, or without a GPU, ncu or leave to profile, it gives the labelled recording.
    """
    chosen = as_kernel(kernel)
    if not isinstance(chosen.task, Product):
        raise InputError(f"profile is for products. For {chosen.label}, use lk.trace or lk.review.")
    dims, note = check_dims(dims, smallest=1), ""
    try:
        found = recording.measure(
            "profile", lambda: _run_ncu(chosen, dims), [chosen], dims, live=live
        )
    except NoProfiler as error:
        if recording.is_on():
            raise
        found, note = recording.measure("profile", dict, [chosen], dims, live=False), str(error)
    counters, stalls = found.value or ({}, {})
    return Profile(chosen.label, dims, counters, stalls, found.origin, note)


def _run_ncu(kernel: Kernel, dims: Dims) -> tuple[dict[str, float], dict[str, float]]:
    ncu = find_ncu()
    if not ncu:
        raise NoProfiler("ncu is not installed here.")
    require_sound(kernel, dims)
    plan = kernel.resolve(dims)
    if plan.fallback:
        raise InputError(
            f"{kernel.name} would fall back ({plan.fallback}). Profile {plan.kernel.name} instead."
        )
    symbol = compile_program(plan.program, backends.current().device.arch).symbol
    metrics = counters_of(backends.installed_card())
    stalls = {name: _STALL_METRIC.format(name) for name in STALLS}
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job")
        with job.open("wb") as file:
            fixed = kernel if kernel.own_grid is None else kernel.but(own_grid=plan.grid)
            _WithoutFunctions(file).dump((fixed, dims))
        command = [
            ncu, "--clock-control", "none", "--csv", "--print-units", "base",
            "--kernel-name-base", "mangled", "--kernel-name", symbol, "--launch-count", "1",
            "--metrics", ",".join([*metrics.values(), *stalls.values()]),
            sys.executable, "-c", f"from {__name__} import launch_job; launch_job()", str(job),
        ]  # fmt: skip
        path = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": path}
        try:
            done = subprocess.run(
                command, capture_output=True, errors="replace", timeout=TIME_LIMIT, env=environment
            )
        except subprocess.TimeoutExpired:
            raise LaunchError(f"ncu took over {TIME_LIMIT} s. Use a smaller shape.") from None
    values = read_report(done.stdout, done.stderr)
    counters = {
        name: values[metric] if name.endswith("percent") else round(values[metric])
        for name, metric in metrics.items()
        if metric in values
    }
    if "fma_instructions" in counters:
        counters["fma_instructions"] //= 32  # ncu counts these for each thread.
    return counters, {name: values[metric] for name, metric in stalls.items() if metric in values}


def counters_of(device: Device) -> dict[str, str]:
    """ncu's name for each counter on that card."""
    return COUNTERS | _RENAMED_IN_SM_120 if device.capability >= (12, 0) else COUNTERS


def _number(text: str) -> float:
    """ncu writes 1,024.50 as the reader's locale does. Only a group of thousands has 3 digits."""
    *whole, last = re.findall(r"\d+", text)
    is_fraction = whole and len(last) != 3
    return float("".join(whole) + "." * bool(is_fraction) + last)


def read_report(output: str, errors: str = "") -> dict[str, float]:
    """Each metric's value in ncu's CSV output."""
    table = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    values = {
        row["Metric Name"]: _number(row["Metric Value"])
        for row in table
        if re.search(r"\d", row.get("Metric Value") or "")  # Not "n/a"
    }
    if values:
        return values
    if "ERR_NVGPUCTRPERM" in output + errors:
        raise NoProfiler("This user may not read the GPU's counters; see `ladderkit doctor`.")
    if "Traceback" in errors:
        raise LaunchError(f"The launch failed under ncu: {errors.strip().splitlines()[-1]}")
    complaints = [line for line in (output + errors).splitlines() if "==ERROR==" in line]
    raise NoProfiler(f"ncu could not profile here: {' '.join(complaints) or 'it gave no report'}")


class _WithoutFunctions(pickle.Pickler):
    """A Kernel's launch shape may be lambdas, which do not pickle. Their values are enough."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Row):
            return row_named, ("auto" if value is AUTO else value.name,)
        if not isinstance(value, Kernel):
            return NotImplemented
        state = {**vars(value), "_shape": (value.block, value.tile, value.shared)}
        state |= {"binding": value.binding, "dtype": value.dtype}
        del state["_files"]
        # The other process cannot import a class that a notebook defined.
        kind = next(each for each in type(value).__mro__ if each.__module__ != "__main__")
        return object.__new__, (kind,), state


def launch_job() -> None:
    """What ncu runs, in a process of its own: one launch of the kernel pickled in argv[1]."""
    kernel, dims = pickle.loads(Path(sys.argv[1]).read_bytes())
    A, B, C = random_operands(dims)
    kernel(A, B, C, *dims)
    backends.current().xp.cuda.Device().synchronize()
