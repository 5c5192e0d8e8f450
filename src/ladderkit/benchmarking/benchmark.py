"""`benchmark`: verified times, always beside cuBLAS."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..device import H100, Device
from ..dims import Dims
from ..errors import InputError
from ..kernel import Kernel, Product
from ..ladder.auto import Auto
from ..ladder.rungs import as_kernel, rung
from ..ladder.table import LADDER, RUNGS
from ..ladder.tensor_cores import TensorCoreRung
from ..runtime import backend as backends
from ..runtime import cublas
from . import recording
from .recording import Origin
from .results import Benchmark, Row
from .rows import has_cublas_like, measure_rows
from .timing import check_counts

DEFAULT_DIMS = (4096, 4096, 4096)


def benchmark(
    kernels: Iterable[str | Kernel] | str | Kernel = LADDER,
    dims: Any = DEFAULT_DIMS,
    warmup: int = 5,
    repeats: int = 20,
    *,
    live: bool = True,
) -> Benchmark:
    """Check each kernel's result, then time it beside cuBLAS, on N(0,1) data.

    For kernels with a task, `dims` is a dict of its sizes, and the data is the task's. Unless the
    sizes are M, K and N, speeds are in GB/s, beside a copy that moves as many bytes.
    The names `wmma`, `mma` and `hopper` give two rows, compute-only and end-to-end. Without a GPU,
    or with `live=False`, the result is a recording and says so.
    """
    kernels = recording.several(kernels)
    tasks = [each.task for each in kernels if isinstance(each, Kernel)]
    tasks += [Product()] * (len(tasks) < len(kernels) or not kernels)
    if len({task.names for task in tasks}) > 1:
        raise InputError("These kernels' tasks have different sizes. Time them one task at a time.")
    dims = tasks[0].sizes(dims, DEFAULT_DIMS)
    check_counts(warmup, repeats)
    live = live and backends.has_gpu()
    device = backends.current().device if live else H100
    chosen = _expand(kernels, device, dims)
    precisions = _baselines(chosen, device)
    if not live:
        return _replay(chosen, precisions, dims)

    with backends.current().on(None):
        rows = measure_rows(chosen, precisions, dims, warmup, repeats)
    origin = Origin.here()
    values = {row.key: row.saved() for row in rows}
    recording.store("benchmark", dims, values, origin, {each.key: [each] for each in chosen})
    return Benchmark(dims, tuple(rows), origin)


def _expand(kernels: Iterable[str | Kernel], device: Device, dims: Dims) -> list[Kernel]:
    chosen: list[Kernel] = []
    for kernel in kernels:
        if isinstance(kernel, str) and kernel in RUNGS and np.float16 in RUNGS[kernel].kind.entries:
            compute_only = rung(kernel, dtype=np.float16)
            if not RUNGS[kernel].default.resolve(dims, device).fallback:
                chosen.append(compute_only)
        chosen.append(as_kernel(kernel))
    return chosen


def _baselines(kernels: list[Kernel], device: Device) -> list[str]:
    """SGEMM beside any product; TF32 beside an emulation of FP32; and each kernel's own like."""
    wanted = {
        cublas.like(kernel.precision, device) for kernel in kernels if has_cublas_like(kernel)
    }
    emulates = any(isinstance(k, TensorCoreRung | Auto) and k.precision == "fp32" for k in kernels)
    wanted |= {"fp32"} if wanted or not kernels else set()
    wanted |= {"tf32"} if emulates and device.has_tf32 else set()
    return [precision for precision in cublas.LABELS if precision in wanted]


def _replay(kernels: list[Kernel], precisions: list[str], dims: Dims) -> Benchmark:
    if not backends.has_gpu():
        backends.current()  # Tells the reader, once, that times are recordings.
    baselines = {cublas.LABELS[precision]: cublas.LABELS[precision] for precision in precisions}
    ours = {kernel.key: kernel.label for kernel in kernels}
    values, origin = recording.replay(
        "benchmark", dims, ours or baselines, {each.key: [each] for each in kernels}
    )
    copies = (values[key]["baseline"] for key in ours if key in values)
    labels = {**baselines, **{key: key for key in copies}, **ours}
    rows = (Row(**{**values[key], "label": labels[key]}) for key in labels if key in values)
    missing = (label for key, label in ours.items() if key not in values)
    return Benchmark(dims, tuple(rows), origin, tuple(missing))
