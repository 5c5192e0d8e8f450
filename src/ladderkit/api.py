"""The helper's functions as readers call them. Here a rung's name becomes a `Kernel`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import benchmarking, tracing, verification
from .benchmarking import Benchmark, profiling, recording
from .benchmarking.benchmark import DEFAULT_DIMS, timed_device
from .device import Device
from .dims import Dims, check_dims
from .elements import HALF, Array
from .inspection import disassembly, listing
from .inspection import occupancy as fitting
from .kernel import Kernel
from .ladder import auto, costs
from .ladder.names import as_kernel, rung
from .ladder.sgemm import directly, product
from .ladder.table import LADDER, RUNGS
from .runtime import backend as backends
from .runtime.owners import owner_for
from .runtime.tensors import is_tensor


def sgemm(
    a: Array, b: Array, rung: str | Kernel = "auto", stream: object = None, *, out: Array = None
) -> Array:
    """`a · b` in float32: a tensor if either is one, else a CuPy array if either is, else NumPy's.

    Any strides and any real type will do. Given `out`, an array or tensor, it writes that and
    returns it. To learn what ran, call a `Kernel` and read its `Run`.

    On tensors it has gradients, takes an `a` of shape (..., K), and works under autocast,
    `torch.compile` and `torch.cuda.graph`.
    """
    if is_tensor(a) or is_tensor(b) or is_tensor(out):
        from .ladder.torch_op import sgemm as on_tensors  # It imports PyTorch.

        return on_tensors(a, b, rung, stream, out)
    if stream is out is None:
        c = directly(owner_for(backends.current()), a, b, rung)
        if c is not None:
            return c
    return product(a, b, rung, stream, out)


def estimates(dims: Dims, device: Device | str | None = None) -> list[costs.Estimate]:
    """What `auto`'s cost model expects of each of its candidates, the fastest first.

    `auto` runs the first. By default `device` is yours, `lk.card()`. Nothing is run or timed.
    """
    return auto.ranked(check_dims(dims), backends.card(device))


def verify(k: Kernel | str, dims: object = None, *, live: bool = True) -> verification.Verdict:
    """Check a kernel, or the rung of that name, against float64.

    `dims` is one shape `(M, K, N)` or a list of them; by default, small and awkward ones. For a
    kernel with a task, a shape is a dict of sizes, and the default is the task's cases.
    A kernel of your own runs in the simulator first, and on a GPU only if it passes there.
    `live=False` leaves your GPU out of it: the verdict is the simulator's, the same everywhere.
    """
    return verification.verify(as_kernel(k), dims, live=live)


def trace(kernel: Kernel | str, dims: object = tracing.DEFAULT_DIMS) -> tracing.Trace:
    """Count what a `Kernel`, or the rung of that name, spends on one product of shape (M, K, N).

    For a kernel with a task, `dims` is a dict of its sizes, by default its largest case.
    It runs in the simulator, with or without a GPU, and a wrong or racy kernel is counted too.
    Of a rung that makes several launches, only the product itself is counted; of `auto`, the
    kernel that it chooses for the simulator.
    """
    return tracing.trace(as_kernel(kernel), dims)


def occupancy(kernel: Kernel | str, device: Device | str | None = None) -> fitting.Occupancy:
    """How full a kernel (or a rung, by name) keeps an SM, and what limits that.

    It needs only the compiler. By default `device` is yours, `lk.card()`. The result shows as a
    table, and has `.blocks`, `.warps`, `.fraction`, `.limited_by`, `.registers`, `.spill_bytes`
    and `.shared`. `auto` has no code of its own, so ask about `auto.choose(dims)`.
    """
    return fitting.occupancy(as_kernel(kernel), device)


def ptx(kernel: Kernel | str, device: Device | str | None = None) -> str:
    """The text of a kernel's PTX: by default that which the simulator runs, else a GPU's."""
    return disassembly.ptx(as_kernel(kernel), device)


def sass(kernel: Kernel | str, device: Device | str | None = None) -> disassembly.Sass:
    """The machine code that a kernel becomes on `device`. Only the compiler is needed.

    By default that is the book's H100, or the GPU in LADDERKIT_CARD if it can run the kernel.
    `sass("tiled").count("LDS.128")` counts an opcode, `.excerpt("LDS")` shows a few lines, and
    `.main_loop()` narrows either to the loop that does the multiplying.
    """
    return disassembly.sass(as_kernel(kernel), device)


def show(source: Kernel | str | Path, function: listing.Names = None) -> listing.Listing:
    """A kernel's source with its real line numbers: `show("bank_free", "load_tiles")`.

    `source` is a Kernel, a rung's name, or a file (the course's own by name: "hopper.cuh").
    `function` is a function or struct, or a list of them; "__global__" means the kernel itself.
    """
    return listing.show(_source(source), function)


def diff(
    a: Kernel | str | Path, b: Kernel | str | Path, function: listing.Names = None, context: int = 2
) -> listing.Listing:
    """What changes from `a` to `b`: `diff("register_tiled", "bank_free", ["Tiles", "acc_col"])`.

    The arguments are as for `show`. Each change has `context` lines around it. Removed lines carry
    their numbers in `a`, and the rest their numbers in `b`.
    """
    return listing.diff(_source(a), _source(b), function, context)


def benchmark(
    kernels: Iterable[str | Kernel] | str | Kernel = LADDER,
    dims: object = DEFAULT_DIMS,
    warmup: int = 5,
    repeats: int = 20,
    *,
    live: bool = True,
) -> Benchmark:
    """Check each kernel's result, then time it beside cuBLAS, on N(0,1) data.

    For kernels with a task, `dims` is a dict of its sizes, and the data is the task's. Its
    `flops` and `baseline` give TFLOP/s beside a peer. Without those, unless it multiplies an M × K
    by a K × N, speeds are in GB/s, beside a copy that moves as many bytes.
    The names `wmma`, `mma` and `hopper` give two rows, compute-only and end-to-end. Without a GPU,
    or with `live=False`, the result is a recording and says so. Where there is none, it shows
    the kernels' counts and occupancy, and no time.
    """
    chosen: list[Kernel] = []
    for given in _several(kernels):
        kernel = as_kernel(given)
        has_two_entries = isinstance(given, str) and given in RUNGS and RUNGS[given].reads == HALF
        if has_two_entries and not kernel.resolve(dims, timed_device(live)).fallback:
            chosen.append(rung(kernel.name, dtype=HALF))
        chosen.append(kernel)
    return benchmarking.benchmark(chosen, dims, warmup, repeats, live=live)


def profile(
    kernel: str | Kernel, dims: object = profiling.DEFAULT_DIMS, *, live: bool = True
) -> profiling.Profile:
    """A few of ncu's counters and stall reasons, for the kernel's main launch.

    With `live=False`, or without a GPU, ncu or leave to profile, it gives the labelled recording.
    """
    return profiling.profile(as_kernel(kernel), dims, live=live)


def measure(
    label: str,
    function: Callable[[], object],
    kernels: Sequence[str | Kernel] = (),
    dims: object = None,
    *,
    live: bool = True,
) -> recording.Measurement:
    """On a GPU, `function()`; without one, what it gave when the course was recorded.

    The value may be anything that JSON holds; a dict, or a dict of dicts, shows as a table. The
    recording is found by `label`, the code of `kernels`, and `dims`: (M, K, N), or a dict of their
    task's sizes. `live=False` asks for the recording even on a GPU, for when this one cannot run
    the experiment.
    """
    chosen = [as_kernel(kernel) for kernel in _several(kernels)]
    return recording.measure(label, function, chosen, dims, live=live)


def _several(kernels: Iterable[str | Kernel] | str | Kernel) -> list[str | Kernel]:
    if isinstance(kernels, str) or not isinstance(kernels, Iterable):
        return [kernels]
    return list(kernels)


def _source(source: Kernel | str | Path) -> Kernel | Path:
    if isinstance(source, str) and source.endswith((".cu", ".cuh", ".h", ".py")):
        return Path(source)
    return source if isinstance(source, Path) else as_kernel(source)
