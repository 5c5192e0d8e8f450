"""The simulator as a backend, and as a stand-in for CuPy's RawKernel."""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..compiler import Program, check_shared, compile_simulated
from ..device import MAX_STATIC_SHARED, SIMULATED, Device
from ..errors import Fault, InputError, LaunchError
from ..tensor_map import TensorMap
from .arguments import check_types
from .code import load_code
from .counters import Counters
from .descriptions import Mapped
from .launch import Launch, alignment_offset


class Simulator:
    """Runs programs on NumPy arrays.

    With `check`, a launch raises its first fault as a `KernelFault`. Without, it skips stray
    accesses and runs on. With `count`, `counters[program]` adds up that program's launches.
    `device` is the card that it stands in for. Whichever that is, it runs the PTX of sm_80, or
    of sm_90a for a kernel that needs Hopper.
    """

    name = "sim"
    xp: Any = np

    def __init__(self, check: bool = True, count: bool = False, device: Device = SIMULATED) -> None:
        self.check, self.count, self._device = check, count, device
        self.counters: dict[Program, Counters] = defaultdict(Counters)
        self.first_reads: dict[str, int | None] = {}  # Of the last launch: each array's line
        self.suspicion: Fault | None = None  # Of the same: what would explain a wrong result
        self.patience: int | None = None  # The work that is left for all launches together
        self._named: list[tuple[np.ndarray, str]] = []
        self._statics: dict[Program, dict[int, np.ndarray]] = defaultdict(dict)

    @property
    def device(self) -> Device:
        return self._device

    def name_array(self, array: np.ndarray, name: str) -> None:
        """Call the array, and views of it, `name` in messages; else it has its parameter's name."""
        self._named.append((array, name))

    def _name_of(self, value: Any) -> str | None:
        if not isinstance(value, np.ndarray):
            return None
        return next(
            (name for array, name in reversed(self._named) if np.may_share_memory(array, value)),
            None,
        )

    def launch(
        self,
        program: Program,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: tuple[Any, ...],
        shared: int = 0,
    ) -> None:
        launch = Launch(
            program, grid, block, shared, self.check, self.counters[program] if self.count else None
        )
        check_shared(program, launch.code.static_shared + launch.shape.dynamic_shared, self.device)
        launch.bind(args, self._name_of, self._statics[program])
        self.first_reads = launch.first_reads
        if self.patience is not None:
            launch.max_work = self.patience
        launch.run()
        self.suspicion = launch.suspicion
        if self.patience is not None:
            self.patience -= launch.work

    def tensor_maps(self, form: TensorMap, *matrices: Any) -> Any:
        return Mapped(form, matrices)

    def address(self, array: Any) -> int:
        return alignment_offset(array)

    def to_host(self, array: Any) -> Any:
        return np.asarray(array)

    @contextlib.contextmanager
    def on(self, stream: Any) -> Iterator[Any]:
        """Every launch has finished when it returns, so any stream will do."""
        try:
            yield stream
        except MemoryError as error:
            raise LaunchError(f"The matrices do not fit in memory: {error}") from error


class RawKernel:
    """`cupy.RawKernel` for NumPy arrays: `RawKernel(code, name)(grid, block, args)`."""

    def __init__(
        self,
        code: str,
        name: str,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: bool = False,
    ) -> None:
        if not isinstance(code, str) or not isinstance(name, str) or isinstance(options, str):
            raise InputError(
                "RawKernel takes CUDA text, the kernel's name, and a tuple of options."
            )
        self.code, self.name, self.options, self.backend = code, name, tuple(options), backend
        self.max_dynamic_shared_size_bytes = MAX_STATIC_SHARED
        self.preferred_shared_memory_carveout = -1
        portable = tuple(
            each for each in options if not each.lstrip("-").startswith(("arch", "gpu-arch"))
        )
        self._program = Program(code, name, options=portable)
        self._simulator = Simulator()

    def compile(self, log_stream: Any = None) -> None:
        log = compile_simulated(self._program).log
        if log_stream is not None:
            log_stream.write(log)

    @property
    def shared_size_bytes(self) -> int:
        return load_code(self._program).static_shared

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Any],
        *,
        shared_mem: int = 0,
        stream: Any = None,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise InputError(f"args must be a tuple, not {type(args).__name__}.")
        if not 0 <= operator.index(shared_mem or 0) <= self.max_dynamic_shared_size_bytes:
            raise LaunchError(
                f"shared_mem is {shared_mem:,}, but must be from 0 to this kernel's "
                f"max_dynamic_shared_size_bytes, which is {self.max_dynamic_shared_size_bytes:,}."
            )
        check_types(self._program, args)
        self._simulator.launch(self._program, grid, block, tuple(args), int(shared_mem or 0))
