"""The helper of SGEMM Ladder: run, verify, count and time CUDA matrix multiplies."""

import importlib
import sys
from typing import Any

from . import sim
from .api import (
    benchmark,
    diff,
    estimates,
    measure,
    occupancy,
    profile,
    ptx,
    sass,
    sgemm,
    show,
    trace,
    verify,
)
from .benchmarking import ALL_SHAPES, SUITE, Benchmark, random_operands
from .benchmarking.timing import time_call, time_loop
from .cli import magic as _magic
from .device import H100
from .display import Table
from .errors import LadderError
from .exercises import Exercise, grade, predict, tasks
from .exercises.mysteries import mystery
from .exercises.progress import progress
from .kernel import Kernel
from .ladder.names import rung
from .ladder.table import LADDER
from .paths import KERNELS
from .problems import Task
from .problems.accuracy import Reference
from .reviewing import review
from .runtime import backend as _backend
from .runtime.backend import card, current_device, with_tensor_cores
from .runtime.cublas import gemm as cublas_gemm
from .tensor_map import TensorMap

__all__ = [
    "ALL_SHAPES",
    "H100",
    "KERNELS",
    "LADDER",
    "SUITE",
    "Benchmark",
    "Exercise",
    "Kernel",
    "LadderError",
    "Reference",
    "Table",
    "Task",
    "TensorMap",
    "benchmark",
    "card",
    "cublas_gemm",
    "current_device",
    "diff",
    "estimates",
    "grade",
    "measure",
    "mystery",
    "occupancy",
    "predict",
    "profile",
    "progress",
    "ptx",
    "random_operands",
    "review",
    "rung",
    "sass",
    "sgemm",
    "show",
    "sim",
    "tasks",
    "time_call",
    "time_loop",
    "trace",
    "verify",
    "with_tensor_cores",
]

_magic.register()


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext ladderkit`. `ladderkit lab` does it, so that any exercise can be run first."""
    _magic.register(shell)
    shell.user_ns.setdefault("lk", sys.modules[__name__])


def __getattr__(name: str) -> Any:
    # Chosen at first use, so that `ladderkit doctor` can start on a broken machine.
    if name == "xp":
        return _backend.current().xp
    if name == "RawKernel":
        return _backend.raw_kernel_class()
    if name in ("pictures", "experiments"):  # Matplotlib and ipywidgets are slow to load.
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module 'ladderkit' has no attribute {name!r}")
