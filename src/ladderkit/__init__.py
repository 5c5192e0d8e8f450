"""The helper of SGEMM Ladder: run, verify, count and time CUDA matrix multiplies."""

import importlib
import sys
from typing import Any

from .benchmarking import Benchmark, benchmark, random_operands
from .benchmarking.profiling import profile
from .benchmarking.recording import measure
from .benchmarking.timing import time_call
from .cli import magic as _magic
from .device import H100
from .errors import LadderError
from .exercises import grade, predict
from .exercises.mysteries import mystery
from .exercises.progress import progress
from .inspection.disassembly import sass
from .inspection.listing import diff, show
from .inspection.occupancy import occupancy
from .kernel import Kernel, Task
from .ladder.rungs import rung
from .ladder.sgemm import sgemm
from .ladder.table import LADDER
from .reviewing import review
from .runtime import backend as _backend
from .runtime.backend import card, current_device
from .runtime.cublas import gemm as cublas_gemm
from .tensor_map import TensorMap
from .tracing import trace
from .verification import verify
from .verification.accuracy import Reference

__all__ = [
    "H100",
    "LADDER",
    "Benchmark",
    "Kernel",
    "LadderError",
    "Reference",
    "Task",
    "TensorMap",
    "benchmark",
    "card",
    "cublas_gemm",
    "current_device",
    "diff",
    "grade",
    "measure",
    "mystery",
    "occupancy",
    "predict",
    "profile",
    "progress",
    "random_operands",
    "review",
    "rung",
    "sass",
    "sgemm",
    "show",
    "time_call",
    "trace",
    "verify",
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
