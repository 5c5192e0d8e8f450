"""`benchmark`: verified times, always beside cuBLAS."""

from ..device import H100, Device
from ..dims import Shape
from ..errors import InputError
from ..kernel import Kernel
from ..problems import Product
from ..runtime import backend as backends
from ..runtime import cublas
from . import recording
from .recording import Origin
from .results import Benchmark, Row
from .rows import has_cublas_like, measure_rows
from .timing import check_counts

DEFAULT_DIMS = (4096, 4096, 4096)
_FEW_RUNGS = 6


def timed_device(live: bool) -> Device:
    """This GPU, or else the one of the recordings."""
    return backends.current().device if live and backends.has_gpu() else H100


def benchmark(
    kernels: list[Kernel],
    sizes: object = DEFAULT_DIMS,
    warmup: int = 5,
    repeats: int = 20,
    *,
    live: bool = True,
) -> Benchmark:
    """See `lk.benchmark`."""
    tasks = [kernel.task for kernel in kernels] or [Product()]
    if len({task.names for task in tasks}) > 1:
        raise InputError("These kernels' tasks have different sizes. Time them one task at a time.")
    dims = tasks[0].sizes(sizes, DEFAULT_DIMS)
    check_counts(warmup, repeats)
    precisions = _baselines(kernels, timed_device(live))
    if not (live and backends.has_gpu()):
        return _replay(kernels, precisions, dims)

    with backends.current().on(None):
        rows = measure_rows(kernels, precisions, dims, warmup, repeats)
    origin = Origin.here()
    values = {row.key: row.saved() for row in rows}
    recording.store("benchmark", dims, values, origin, {kernel.key: [kernel] for kernel in kernels})
    return Benchmark(dims, tuple(rows), origin)


def _baselines(kernels: list[Kernel], device: Device) -> list[str]:
    """SGEMM beside any product; TF32 beside an emulation of FP32; and each kernel's own like."""
    wanted = {
        cublas.like(kernel.precision, device) for kernel in kernels if has_cublas_like(kernel)
    }
    emulates = any(kernel.emulates_fp32 for kernel in kernels)
    wanted |= {"fp32"} if wanted or not kernels else set()
    wanted |= {"tf32"} if emulates and device.has_tf32 else set()
    return [precision for precision in cublas.LABELS if precision in wanted]


def _replay(kernels: list[Kernel], precisions: list[str], dims: Shape) -> Benchmark:
    if not backends.has_gpu():
        backends.current()  # Tells the reader, once, that times are recordings.
    baselines = {cublas.LABELS[precision]: cublas.LABELS[precision] for precision in precisions}
    ours = {kernel.key: kernel.label for kernel in kernels}
    values, origin = recording.replay(
        "benchmark", dims, ours or baselines, {kernel.key: [kernel] for kernel in kernels}
    )
    copies = (values[key]["baseline"] for key in ours if key in values)
    labels = {**baselines, **{key: key for key in copies}, **ours}
    rows = (Row(**{**values[key], "label": labels[key]}) for key in labels if key in values)
    missing = (label for key, label in ours.items() if key not in values)
    compared = _compared(kernels) if ours.keys() - values.keys() else []
    return Benchmark(dims, tuple(rows), origin, tuple(missing), tuple(compared))


def _compared(kernels: list[Kernel]) -> list[Kernel]:
    """A whole ladder is slow to count, so a reader's kernels get only the rungs of their kind."""
    own = [kernel for kernel in kernels if not kernel.trusted]
    if not own or len(kernels) - len(own) <= _FEW_RUNGS:
        return kernels
    kinds = {kernel.tensor_cores for kernel in own}
    return [kernel for kernel in kernels if kernel.tensor_cores in kinds]
