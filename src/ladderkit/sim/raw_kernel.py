"""CuPy's RawKernel, for the simulator."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..compiler import Program, compile_simulated
from ..device import MAX_STATIC_SHARED
from ..elements import BFLOAT16
from ..errors import InputError, LaunchError
from .simulator import Simulator, static_shared
from .source import CudaSource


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
            option for option in options if not option.lstrip("-").startswith(("arch", "gpu-arch"))
        )
        self._program = Program(code, name, options=portable)
        self._simulator = Simulator()

    def compile(self, log_stream: Any = None) -> None:
        log = compile_simulated(self._program).log
        if log_stream is not None:
            log_stream.write(log)

    @property
    def shared_size_bytes(self) -> int:
        return static_shared(self._program)

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
        stream: object = None,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise InputError(f"args must be a tuple, not {type(args).__name__}.")
        for name, sizes in (("grid", grid), ("block", block)):
            if isinstance(sizes, int):
                raise InputError(f"{name} must be a tuple, such as ({sizes},).")
        if not 0 <= operator.index(shared_mem or 0) <= self.max_dynamic_shared_size_bytes:
            raise LaunchError(
                f"shared_mem is {shared_mem:,}, but must be from 0 to this kernel's "
                f"max_dynamic_shared_size_bytes, which is {self.max_dynamic_shared_size_bytes:,}."
            )
        _check_types(self._program, args)
        self._simulator.launch(self._program, grid, block, tuple(args), int(shared_mem or 0))


def _check_types(program: Program, args: Sequence[object]) -> None:
    """Refuse what CuPy would hand to a kernel as garbage: it passes bytes, whatever their type."""
    types = compile_simulated(program).parameter_types
    names = CudaSource.of(program).parameter_names(program.entry)
    for position, (taken, value) in enumerate(zip(types, args, strict=False)):
        name = "".join(names[position : position + 1]) or f"argument {position + 1}"
        if isinstance(value, np.ndarray) and not value.dtype.isnative:
            raise InputError(
                f"{name} is a big-endian array. Pass {name}.astype(np.{value.dtype.type.__name__})."
            )
        if taken.dtype is None:
            continue
        if taken.is_pointer:
            if isinstance(value, np.ndarray) and not _can_point_to(taken.dtype, value.dtype):
                raise InputError(
                    f"{name} points to {taken.dtype}, but was given an array of {value.dtype}. "
                    f"Convert it with .astype(np.{taken.dtype}), or use .view to pass its bytes."
                )
        elif value is None or (taken.dtype.kind != "f" and isinstance(value, float | np.floating)):
            raise InputError(f"{name} is a number: pass an np.{taken.dtype}, not {value!r}.")


def _can_point_to(taken: np.dtype, given: np.dtype) -> bool:
    """Kernels do move data as bytes, and keep the bits of floats in unsigned integers."""
    taken = np.dtype(np.uint16) if taken == BFLOAT16 else taken
    if given.kind not in "biufc" or taken.itemsize == 1:
        return True
    if given.kind in "fc":
        return taken.kind == "u" or taken == np.finfo(given).dtype
    return taken.itemsize == given.itemsize and (taken.kind != "f" or given.kind == "u")
