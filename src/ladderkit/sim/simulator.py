"""The simulator as a backend."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

import ptxsim

from ..compiler import Program, check_shared, compile_simulated
from ..device import SIMULATED, Device
from ..errors import Fault, InputError, KernelFault, LaunchError, NotSimulated, TooLarge
from ..tensor_map import TensorMap
from .source import CudaSource

_ERRORS = {
    ptxsim.ArgumentError: InputError,
    ptxsim.LaunchError: LaunchError,
    ptxsim.NotSimulated: NotSimulated,
    ptxsim.TooLarge: TooLarge,
}


@contextlib.contextmanager
def our_errors() -> Iterator[None]:
    try:
        yield
    except ptxsim.Error as error:
        raise _ERRORS[type(error)](str(error)) from None


def load(program: Program) -> tuple[ptxsim.Module, str]:
    """The program's PTX, and the name of its kernel there."""
    compiled = compile_simulated(program)
    return ptxsim.load(compiled.ptx, CudaSource.of(program)), compiled.symbol


@our_errors()
def static_shared(program: Program) -> int:
    """The bytes of the shared arrays that it declares."""
    module, kernel = load(program)
    return module.static_shared(kernel)


class Simulator:
    name = "sim"
    xp: Any = np

    def __init__(
        self,
        check: bool = True,
        count: bool = False,
        device: Device = SIMULATED,
        max_work: int | None = None,
    ) -> None:
        self.check, self.count, self.device, self._left = check, count, device, max_work
        self.counters: dict[Program, ptxsim.Counters] = defaultdict(ptxsim.Counters)
        self.counts: dict[Program, Any] = {}
        self.whole_tiles = False
        self._named: list[tuple[np.ndarray, str]] = []
        self._modules: dict[Program, tuple[ptxsim.Module, str]] = {}

    def name_array(self, array: np.ndarray, name: str) -> None:
        self._named.append((array, name))

    def _name_of(self, value: Any) -> str | None:
        if isinstance(value, list) and isinstance(value[0], ptxsim.TensorMap):
            value = value[0].matrix
        if not isinstance(value, np.ndarray):
            return None
        return next(
            (name for array, name in reversed(self._named) if np.may_share_memory(array, value)),
            None,
        )

    @our_errors()
    def launch(
        self,
        program: Program,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: tuple[Any, ...],
        shared: int = 0,
    ) -> None:
        module, kernel = self._modules.setdefault(program, load(program))
        check_shared(program, module.static_shared(kernel) + shared, self.device)
        result = module.launch(
            kernel,
            grid,
            block,
            args,
            shared,
            names=[*map(self._name_of, args)],
            check=self.check,
            count=self.count and self.counters[program],
            whole_tiles=self.whole_tiles,
            max_work=ptxsim.MAX_WORK if self._left is None else self._left,
        )
        if result.fault:
            raise KernelFault(Fault(**vars(result.fault)))
        self.first_reads, self.counts[program] = result.first_reads, result.counts
        self.suspicion = result.suspicion and Fault(**vars(result.suspicion))
        if self._left is not None:
            self._left -= result.work

    def tensor_maps(self, form: TensorMap, *matrices: Any) -> Any:
        return [ptxsim.TensorMap(x, (form.rows, form.cols), form.swizzle) for x in matrices]

    def address(self, array: Any) -> int:
        return ptxsim.alignment_offset(array)

    def to_host(self, array: Any) -> Any:
        return np.asarray(array)

    @contextlib.contextmanager
    def on(self, stream: Any) -> Iterator[Any]:
        """Every launch has finished when it returns, so any stream will do."""
        try:
            yield stream
        except MemoryError as error:
            raise LaunchError(f"The matrices do not fit in memory: {error}") from error
