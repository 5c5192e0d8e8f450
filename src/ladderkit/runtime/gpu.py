"""The real GPU, through CuPy."""

import contextlib
import ctypes
import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..compiler import Program, check_shared, compile_program, lacks_instructions, target
from ..device import MAX_STATIC_SHARED, Device, read_device
from ..errors import InputError, LaunchError, SetupError
from ..tensor_map import TensorMap

_CHANGING_FOLDER = threading.Lock()


@functools.cache
def describe(number: int) -> Device:
    """One of this machine's GPUs, as its driver describes it."""
    import cupy

    return read_device(cupy.cuda.Device(number))


def rehearsal(card: Device | None, real: Device) -> Device:
    """What `real` acts as when it is asked to be `card`. Its name then says both."""
    if card is None or card.name == real.name:
        return real
    lacking = {
        "instructions": card.capability > real.capability or card.is_hopper > real.is_hopper,
        "shared memory": card.shared_per_block > real.shared_per_block,
        "Tensor Cores": card.has_tensor_cores > real.has_tensor_cores,
    }
    for what in filter(lacking.get, lacking):
        raise SetupError(
            f"{real.name} cannot rehearse {card.name}, for it lacks that card's {what}. Unset "
            "LADDERKIT_CARD, or set LADDERKIT_BACKEND=sim to have that card in the simulator."
        )
    if target(card) != card.arch:
        raise SetupError(
            f"LADDERKIT_CARD names {card.name}, and this compiler has no {card.arch}. Use CUDA 12."
        )
    return replace(card, name=f"{card.name} (rehearsed on {real.name})")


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


@functools.lru_cache(maxsize=256)
def encode_maps(form: TensorMap, *matrices: tuple[int, ...]) -> Any:
    """One argument that describes matrices to TMA, given each one's address, rows and columns."""
    encoded = b"".join(_encode_map(form, *each) for each in matrices)
    return np.frombuffer(encoded, np.dtype((np.void, len(encoded))))


def _encode_map(form: TensorMap, address: int, rows: int, cols: int) -> bytes:
    from cuda.bindings import driver

    kind = {"fp16": "FLOAT16", "bf16": "BFLOAT16", "fp32": "FLOAT32"}[form.dtype]
    swizzle = f"{form.swizzle}B" if form.swizzle else "NONE"
    status, description = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        2,
        address,
        [driver.cuuint64_t(cols), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(form.item_size * cols)],
        [driver.cuuint32_t(form.cols), driver.cuuint32_t(form.rows)],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise LaunchError(f"TMA cannot describe a {rows} × {cols} matrix: {status.name}.")
    return ctypes.string_at(description.getPtr(), 128)


class _ForeignStream(NamedTuple):
    """CUDA's stream protocol, which PyTorch's own streams have only lately."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class Gpu:
    """Launches programs on CuPy's current device, which rehearses `card` if one is given."""

    name = "gpu"

    def __init__(self, card: Device | None = None) -> None:
        import cupy

        self.xp, self._card = cupy, card
        self._cubins = tempfile.TemporaryDirectory(prefix="ladderkit-")
        _ = self.device  # A card that cannot be rehearsed is an error at once.

    @property
    def device(self) -> Device:
        return self._acts_as(self.xp.cuda.runtime.getDevice())

    @functools.cache  # noqa: B019 (the one Gpu lives as long as the process)
    def _acts_as(self, card: int) -> Device:
        return rehearsal(self._card, describe(card))

    @functools.lru_cache(maxsize=512)  # noqa: B019
    def load(self, program: Program, card: int, shared: int = 0) -> Any:
        """The program as a `cupy.RawKernel` that may use `shared` dynamic bytes."""
        device, real = self._acts_as(card), describe(card)
        if lacks_instructions(device, program):  # It would trap, and take the context with it.
            raise LaunchError(f"{program.entry} needs a Hopper GPU, and this is {device.name}.")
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

    def launch(
        self,
        program: Program,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: tuple[Any, ...],
        shared: int = 0,
    ) -> None:
        self.launcher(program, grid, block, shared)(args)

    def launcher(
        self, program: Program, grid: tuple[int, ...], block: tuple[int, ...], shared: int
    ) -> Callable[[tuple[Any, ...]], None]:
        """The same launch, loaded and waiting for its arguments."""
        kernel = self.load(program, self.xp.cuda.runtime.getDevice(), shared)

        def launch(args: tuple[Any, ...]) -> None:
            try:
                kernel(grid, block, args, shared_mem=shared)
            except self.xp.cuda.driver.CUDADriverError as error:
                raise LaunchError(
                    f"The GPU refused {program.entry} with blocks of {block} threads: {error}. At "
                    f"{kernel.num_regs} registers a thread, its limit is "
                    f"{kernel.max_threads_per_block} threads a block."
                ) from error

        return launch

    def tensor_maps(self, form: TensorMap, *matrices: Any) -> Any:
        return encode_maps(form, *((each.data.ptr, *each.shape) for each in matrices))

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Any) -> Any:
        return self.xp.asnumpy(array)

    @contextlib.contextmanager
    def on(self, stream: Any) -> Iterator[Any]:
        """Make `stream` current, and give the stream that work will go to."""
        if hasattr(stream, "cuda_stream"):
            stream = self.xp.cuda.Stream.from_external(_ForeignStream(stream.cuda_stream))
        elif stream is not None and not hasattr(stream, "launch_host_func"):
            raise InputError(
                f"stream must be a cupy.cuda.Stream, or PyTorch's, not {type(stream).__name__}."
            )
        try:
            with stream or contextlib.nullcontext():
                yield self.xp.cuda.get_current_stream()
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise LaunchError(f"The matrices do not fit in the GPU's memory: {error}") from error
