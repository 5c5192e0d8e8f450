"""The real GPU, through CuPy."""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..compiler import (
    Program,
    check_shared,
    compile_program,
    lacks_instructions,
    target,
    unmet_need,
)
from ..device import MAX_STATIC_SHARED, Device, read_device
from ..elements import Array
from ..errors import LaunchError, SetupError
from ..plan import Arrays, Launch, Numbers, Plan, Run
from .prepared import Prepared
from .streams import Stream, as_cupy_stream, is_capturing

_CHANGING_FOLDER = threading.Lock()


@functools.cache
def describe(number: int) -> Device:
    """One of this machine's GPUs, as its driver describes it."""
    import cupy

    return read_device(cupy.cuda.Device(number))


def rehearsal(rehearsed: Device | None, real: Device) -> Device:
    """What `real` acts as when it is asked to be `rehearsed`. Its name then says both."""
    if rehearsed is None or rehearsed.name == real.name:
        return real
    lacking = {
        "instructions": rehearsed.capability > real.capability
        or rehearsed.is_hopper > real.is_hopper,
        "shared memory": rehearsed.shared_per_block > real.shared_per_block,
        "Tensor Cores": rehearsed.has_tensor_cores > real.has_tensor_cores,
    }
    for what in filter(lacking.get, lacking):
        raise SetupError(
            f"{real.name} cannot rehearse {rehearsed.name}, for it lacks that GPU's {what}. Unset "
            "LADDERKIT_CARD, or set LADDERKIT_BACKEND=sim to have that GPU in the simulator."
        )
    if target(rehearsed) != rehearsed.arch:
        raise SetupError(
            f"LADDERKIT_CARD names {rehearsed.name}, and this compiler has no {rehearsed.arch}. "
            "Use CUDA 12."
        )
    return replace(rehearsed, name=f"{rehearsed.name} (rehearsed on {real.name})")


@contextlib.contextmanager
def in_ascii(path: str) -> Iterator[str]:
    """A way to name a file whose folder has other letters, which Windows' driver cannot open."""
    if path.isascii():
        yield path
        return
    with _CHANGING_FOLDER, contextlib.ExitStack() as undo:
        undo.callback(os.chdir, os.getcwd())
        os.chdir(os.path.dirname(path))
        yield os.path.basename(path)


class _OnStream:
    """A class, since a generator would add a tenth to the time of a small product."""

    def __init__(self, cuda: Any, stream: Stream | None) -> None:
        self._cuda, self._stream = cuda, stream

    def __enter__(self) -> None:
        if self._stream:  # CuPy's own `with` would forget a stream that was chosen by use().
            self._before = self._cuda.get_current_stream()
            self._stream.use()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._stream:
            self._before.use()
        if error and isinstance(error, self._cuda.memory.OutOfMemoryError):
            raise LaunchError(f"The matrices do not fit in the GPU's memory: {error}") from error


def _refusal(launch: Launch, kernel: Any, error: object) -> LaunchError:
    return LaunchError(
        f"The GPU refused {launch.program.entry} with a grid of {launch.grid} and blocks of "
        f"{launch.block} threads: {error}. At {kernel.num_regs} registers a thread, its limit is "
        f"{kernel.max_threads_per_block} threads a block. A grid's y and z stop at 65,535."
    )


def _overlapping_starter(
    launch: Launch, kernel: Any, shape: tuple[int, ...]
) -> Callable[[int, int], None]:
    """A programmatic dependent launch, which CuPy does not offer."""
    from cuda.bindings import driver

    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    config, function = driver.CUlaunchConfig(), driver.CUfunction(kernel.kernel.ptr)
    config.gridDimX, config.gridDimY, config.gridDimZ = shape[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes = shape[3:]
    config.attrs, config.numAttrs = [early], 1

    def start(stream: int, arguments: int) -> None:
        config.hStream = stream
        (status,) = driver.cuLaunchKernelEx(config, function, arguments, 0)
        if status != driver.CUresult.CUDA_SUCCESS:
            raise _refusal(launch, kernel, status.name)

    return start


class Gpu:
    """Launches programs on CuPy's current device, which rehearses `rehearsed` if one is given."""

    name = "gpu"

    def __init__(self, rehearsed: Device | None = None) -> None:
        import cupy

        self.xp, self._rehearsed = cupy, rehearsed
        self.last_stream: Stream = None  # Of the latest launch, for whoever times it
        self._cubins = tempfile.TemporaryDirectory(prefix="ladderkit-")
        _ = self.device  # A GPU that cannot be rehearsed is an error at once.

    @property
    def device(self) -> Device:
        return self._acts_as(self.xp.cuda.runtime.getDevice())

    @functools.cache  # noqa: B019 (the one Gpu lives as long as the process)
    def _acts_as(self, number: int) -> Device:
        return rehearsal(self._rehearsed, describe(number))

    @functools.lru_cache(maxsize=512)  # noqa: B019
    def load(self, program: Program, number: int, shared: int = 0) -> Any:
        """The program as a `cupy.RawKernel` that may use `shared` dynamic bytes."""
        device, real = self._acts_as(number), describe(number)
        if lacks_instructions(device, program):  # It would trap, and take the context with it.
            reason = unmet_need(device, program)
            raise LaunchError(f"{device.name} cannot run {program.entry}. {reason}")
        compiled = compile_program(program, device.arch)
        needed = compiled.resources.static_shared + shared
        check_shared(program, needed, device)
        is_foreign = device.arch != real.arch
        if is_foreign:  # Its cubin would not load here, but the driver can assemble its PTX.
            compiled = compile_program(program, device.arch.replace("sm_", "compute_"))
        # RawModule loads only from a file, and remembers it by its path.
        handle, path = tempfile.mkstemp(".ptx" if is_foreign else ".cubin", dir=self._cubins.name)
        with open(handle, "wb") as file:
            file.write(compiled.code)
        with in_ascii(path) as name:
            kernel = self.xp.RawModule(path=name).get_function(compiled.symbol)
            kernel.compile()
        if needed > MAX_STATIC_SHARED:
            kernel.max_dynamic_shared_size_bytes = shared
        return kernel

    def run(self, plan: Plan, arrays: Arrays, numbers: Numbers, whole_tiles: bool = False) -> Run:
        addresses = [self.address(array) for array in arrays.values()]
        return Prepared(self, plan, arrays).run(self, addresses, numbers)

    def stream(self, device: int) -> Stream:
        return self.xp.cuda.get_current_stream()

    def allocate(self, size: int, stream: Stream) -> tuple[object, int]:
        """A graph owns what it allocates. CuPy's pool would hand it on between replays."""
        cuda = self.xp.cuda
        memory = cuda.malloc_async(size) if is_capturing(stream) else cuda.alloc(size)
        return memory, memory.ptr

    def starter(self, launch: Launch) -> Callable[[int, int], None]:
        """The launch, as a function of a stream and the address of its packed arguments.

        Calling the RawKernel would pack them afresh, which takes longer than the launch.
        """
        program, grid, block, _, shared, overlaps = launch
        kernel = self.load(program, self.xp.cuda.runtime.getDevice(), shared)
        driver, shape = self.xp.cuda.driver, (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], shared)
        queue = functools.partial(driver.launchKernel, kernel.kernel.ptr, *shape)
        if overlaps and self.device.capability >= (9, 0):
            return _overlapping_starter(launch, kernel, shape)

        def start(stream: int, arguments: int) -> None:
            try:
                queue(stream, arguments, 0)
            except driver.CUDADriverError as error:
                raise _refusal(launch, kernel, error) from error

        return start

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Array) -> Array:
        return self.xp.asnumpy(array)

    def on(self, stream: object) -> _OnStream:
        return _OnStream(self.xp.cuda, None if stream is None else as_cupy_stream(stream))
