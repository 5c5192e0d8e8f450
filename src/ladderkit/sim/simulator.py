"""The simulator as a backend: it runs a plan on NumPy arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

import ptxsim

from ..compiler import Program, check_shared, compile_simulated
from ..device import SIMULATED, Device
from ..errors import Fault, InputError, KernelFault, LaunchError, NotSimulated, TooLarge
from ..plan import Argument, Arrays, Buffer, Maps, Number, Numbers, Plan, Run
from .source import CudaSource

_GARBAGE = 0xFF  # What scratch memory starts as: NaN, or -1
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
    """Runs the PTX of sm_80, or of sm_90a for a kernel that needs Hopper.

    Args:
        check: A launch raises its first fault as a `KernelFault`. Else it skips stray accesses.
        count: A run's `simulated` has the counts of its main launch.
        device: The GPU whose limits it keeps to.
        total_work: A limit on all its launches together, in ptxsim's units.
    """

    name = "sim"
    xp: ModuleType = np

    def __init__(
        self,
        check: bool = True,
        count: bool = False,
        device: Device = SIMULATED,
        total_work: int | None = None,
    ) -> None:
        self.check, self.count, self.device = check, count, device
        self._work_left = total_work
        self._modules: dict[Program, tuple[ptxsim.Module, str]] = {}

    def run(self, plan: Plan, arrays: Arrays, numbers: Numbers, whole_tiles: bool = False) -> Run:
        flags, result = self.execute(plan, arrays, numbers, whole_tiles)
        return Run(plan, lambda: flags, result)

    def execute(
        self, plan: Plan, arrays: Arrays, numbers: Numbers, whole_tiles: bool
    ) -> tuple[np.ndarray, ptxsim.Result | None]:
        """Gives the plan's flags, and the result of its main launch."""
        memory = dict(arrays)
        for name, buffer in plan.scratch.items():
            memory[name] = np.full(buffer.nbytes, _GARBAGE, np.uint8)

        def value(arg: Argument) -> np.ndarray | np.generic | list[ptxsim.TensorMap]:
            if isinstance(arg, Maps):
                box = (arg.form.rows, arg.form.cols)
                matrices = (_view(memory, x) for x in arg.matrices)
                return [ptxsim.TensorMap(matrix, box, arg.form.swizzle) for matrix in matrices]
            if isinstance(arg, Number):
                return arg.converted(numbers[arg.name])
            return _view(memory, arg) if isinstance(arg, Buffer) else arg

        def name_of(arg: Argument) -> str | None:
            first = arg.matrices[0] if isinstance(arg, Maps) else arg
            return first.name if isinstance(first, Buffer) and first.name in arrays else None

        for buffer in plan.cleared:
            _view(memory, buffer)[...] = 0
        main, counters = None, ptxsim.Counters() if self.count else None
        for program, grid, block, args, shared in plan.launches:
            if 0 not in grid:
                is_main = program == plan.program  # Each slab of a tall matrix is.
                values, names = [*map(value, args)], [*map(name_of, args)]
                own = counters if is_main else None
                result = self.launch(program, grid, block, values, shared, names, own, whole_tiles)
                main = result if is_main else main
        return np.zeros(0) if plan.flags is None else _view(memory, plan.flags), main

    @our_errors()
    def launch(
        self,
        program: Program,
        grid: Sequence[int],
        block: Sequence[int],
        args: Sequence[ptxsim.Argument],
        shared: int = 0,
        names: Sequence[str | None] = (),
        counters: ptxsim.Counters | None = None,
        whole_tiles: bool = False,
    ) -> ptxsim.Result:
        module, kernel = self._modules.setdefault(program, load(program))
        check_shared(program, module.static_shared(kernel) + shared, self.device)
        result = module.launch(
            kernel,
            grid,
            block,
            args,
            shared,
            names=names,
            check=self.check,
            count=counters or False,
            whole_tiles=whole_tiles,
            max_work=ptxsim.MAX_WORK if self._work_left is None else self._work_left,
        )
        if result.fault:
            raise KernelFault(Fault(**vars(result.fault)))
        if self._work_left is not None:
            self._work_left -= result.work
        return result

    def address(self, array: np.ndarray) -> int:
        return ptxsim.alignment_offset(array)

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array)

    @contextlib.contextmanager
    def on(self, stream: object) -> Iterator[object]:
        """Every launch has finished when it returns, so any stream will do."""
        try:
            yield stream
        except MemoryError as error:
            raise LaunchError(f"The matrices do not fit in memory: {error}") from error


def _view(memory: Arrays, buffer: Buffer) -> np.ndarray:
    whole = memory[buffer.name]
    if not buffer.shape:
        return whole
    part = np.asarray(whole).ravel("K").view(np.uint8)[buffer.offset :][: buffer.nbytes]
    return part.view(buffer.dtype).reshape(buffer.shape)
