"""Time work on the GPU: its own part, or the whole of a Python loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from ..compiler.source import support
from ..errors import InputError, SetupError
from ..plan import Plan
from ..runtime import backend as backends
from ..runtime import tensors
from ..runtime.gpu import Gpu
from ..runtime.streams import as_cupy_stream

SAMPLE_MS = 0.2  # Shorter calls are timed several at once, so that the events' own cost is small.
MAX_CALLS = 20
WAKE_SECONDS = 0.01  # An idle GPU lowers its clock.
_NO_CLOCK = "Timing needs a GPU: the simulator counts, and never reports a time."


@dataclass(frozen=True)
class Timing:
    ms: float  # The median time of one call.
    spread: float  # The interquartile range, as a fraction of the median.


def hold_gpu(seconds: float) -> None:
    """Queue a kernel that does nothing for about this long."""
    gpu = backends.current()
    plan = Plan(None, gpu.device)  # type: ignore[arg-type]  # No one asks which kernel ran.
    plan.launch(support("spin.cu", "spin"), (1,), (1,), [np.int64(seconds * gpu.device.clock_hz)])
    gpu.run(plan, {}, {})


def check_counts(warmup: int, repeats: int) -> None:
    for name, count, least in (("warmup", warmup, 0), ("repeats", repeats, 1)):
        if not isinstance(count, int | np.integer) or count < least:
            raise InputError(f"{name} must be a whole number, at least {least}; got {count!r}.")


def time_loop(call: Callable[[], object], seconds: float = 0.01) -> float:
    """The milliseconds of one call by the host's clock, in a loop that runs for about this long."""
    if not backends.has_gpu():
        raise SetupError(_NO_CLOCK)
    wait = backends.current().xp.cuda.runtime.deviceSynchronize

    def loop(calls: int) -> float:
        wait()
        began = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - began) / calls

    call()
    return 1000 * loop(1 + int(seconds / loop(5)))


def time_call(
    call: Callable[[], object], warmup: int = 5, repeats: int = 20, *, stream: object = None
) -> Timing:
    """Time `call` with CUDA events. Each sample is queued ahead, so Python's cost is left out.

    It times CuPy's and PyTorch's current streams, and the one that `call` gives a `Kernel` or
    `lk.sgemm`. If it sends other work to a stream of its own, pass that as `stream`.
    """
    if not backends.has_gpu():
        raise SetupError(_NO_CLOCK)
    if not callable(call):
        raise InputError(f"time_call takes a function, such as `lambda: f(x)`, not {call!r}.")
    check_counts(warmup, repeats)
    events = _Events(stream)

    def sample(calls: int, head_start: float) -> tuple[float, float]:
        """The GPU's milliseconds and the host's seconds, for each of `calls` calls."""
        events.start_after(head_start)
        began = time.perf_counter()
        for _ in range(calls):
            call()
        host = time.perf_counter() - began
        return events.stop_and_wait() / calls, host / calls

    hold_gpu(WAKE_SECONDS)
    for _ in range(warmup):
        call()
    estimate, host = sample(1, 1e-3)
    calls = int(np.clip(SAMPLE_MS / max(estimate, 1e-3), 1, MAX_CALLS))
    head_start = min(2 * calls * host + 2e-4, 0.05)
    samples = [sample(calls, head_start)[0] for _ in range(repeats)]
    events.check_streams()
    low, median, high = np.percentile(samples, [25, 50, 75])
    return Timing(float(median), float((high - low) / median))


class _Events:
    """Two CUDA events around the work on every stream that is known to be in use."""

    def __init__(self, stream: object) -> None:
        self._gpu = cast(Gpu, backends.current())
        cuda = self._gpu.xp.cuda
        self._start, self._end = cuda.Event(), cuda.Event()
        known = [stream, tensors.current_stream(), cuda.get_current_stream()]
        self._known = [as_cupy_stream(each) for each in known if each is not None]

    def start_after(self, seconds: float) -> None:
        """The GPU is held that long, while the host queues the work."""
        distinct = {stream.ptr: stream for stream in [self._gpu.last_stream, *self._known]}
        # The default stream comes last, since it waits for others.
        self._streams = main, *others = sorted(distinct.values(), key=lambda each: not each.ptr)
        with self._gpu.on(main):
            hold_gpu(seconds)
        self._start.record(main)
        for other in others:
            other.wait_event(self._start)

    def stop_and_wait(self) -> float:
        """The milliseconds since the start."""
        main, *others = self._streams
        for other in others:
            main.wait_event(other.record())
        self._end.record(main)
        self._end.synchronize()
        return float(self._gpu.xp.cuda.get_elapsed_time(self._start, self._end))

    def check_streams(self) -> None:
        if all(stream.ptr != self._gpu.last_stream.ptr for stream in self._streams):
            raise InputError("Each call goes to another stream. Make one, outside the function.")
