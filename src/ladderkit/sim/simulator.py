"""The simulator as a backend: it runs a plan on NumPy arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np

import ptxsim

from ..compiler import Program, check_shared, compile_simulated, for_card
from ..device import SIMULATED, Device, stood_for
from ..errors import Fault, InputError, KernelFault, LaunchError, NotSimulated, TooLarge
from ..plan import Argument, Arrays, Buffer, Maps, Number, Numbers, Plan, Run, Slices, Struct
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
    """Runs the PTX of sm_80, unless a kernel needs another or has other code for its GPU.

    Args:
        check: A launch raises its first fault as a `KernelFault`. Else it skips stray accesses.
        count: A run's `simulated` has the counts of its main launch.
        device: The GPU whose limits it keeps to, and whose branches it takes.
        total_work: A limit on all its launches together, in ptxsim's units.
        find_nan: A run's `suspicion` is the line that made a NaN or an infinity.
        laggard: The results are those of the order in which the "first" or "last" block lags.
    """

    name = "sim"
    xp: ModuleType = np

    def __init__(
        self,
        check: bool = True,
        count: bool = False,
        device: Device = SIMULATED,
        total_work: int | None = None,
        find_nan: bool = False,
        laggard: str | None = None,
    ) -> None:
        self.check, self.count, self.device = check, count, device
        self._work_left, self._find_nan = total_work, find_nan
        self.laggard = laggard
        self._modules: dict[Program, tuple[ptxsim.Module, str]] = {}

    def run(self, plan: Plan, arrays: Arrays, numbers: Numbers, whole_tiles: bool = False) -> Run:
        flags, result = self.execute(plan, arrays, numbers, whole_tiles)
        return Run(plan, lambda: flags, result)

    def execute(
        self, plan: Plan, arrays: Arrays, numbers: Numbers, whole_tiles: bool
    ) -> tuple[np.ndarray, ptxsim.Result | None]:
        """Gives the plan's flags, and the result of its main launch."""
        memory = _Memory(plan, arrays, numbers)
        for buffer in plan.cleared:
            memory.view(buffer)[...] = 0
        results = []
        main, counters = None, ptxsim.Counters() if self.count else None
        for program, grid, block, args, shared, _ in plan.launches:
            if 0 in grid:
                continue
            is_main = program == plan.program  # Each slab of a tall matrix is.
            values, names = [*map(memory.value, args)], [*map(memory.name_of, args)]
            own = counters if is_main else None
            try:
                result = self.launch(program, grid, block, values, shared, names, own, whole_tiles)
            except KernelFault as stop:
                if is_main:
                    raise
                message = f"{stop.fault.message}\nThat is in the launch of {program.entry}."
                raise KernelFault(replace(stop.fault, message=message)) from None
            results.append(result)
            main = result if is_main else main
        main = main and replace(main, varies=any(result.varies for result in results))
        return np.zeros(0) if plan.flags is None else memory.view(plan.flags), main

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
        if not program.card:
            program = for_card(program, stood_for(self.device))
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
            sms=self.device.sms,
            find_nan=self._find_nan,
            laggard=self.laggard,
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
    def on(self, stream: object) -> Iterator[None]:
        """Every launch has finished when it returns, so any stream will do."""
        try:
            yield
        except MemoryError as error:
            raise LaunchError(f"The matrices do not fit in memory: {error}") from error


class _Memory:
    """The caller's arrays and the plan's scratch, as the arguments of ptxsim."""

    def __init__(self, plan: Plan, arrays: Arrays, numbers: Numbers) -> None:
        self._arrays, self._numbers = dict(arrays), numbers
        self._named = {*arrays, *plan.watched}
        for name, buffer in plan.scratch.items():
            self._arrays[name] = np.full(buffer.nbytes, _GARBAGE, np.uint8)
        self._watched = {
            name: ptxsim.Scratch(self.view(plan.scratch[name])) for name in plan.watched
        }

    def view(self, buffer: Buffer) -> np.ndarray:
        whole = self._arrays[buffer.name]
        if not buffer.shape:
            return whole
        part = np.asarray(whole).ravel("K").view(np.uint8)[buffer.offset :][: buffer.nbytes]
        return part.view(buffer.dtype).reshape(buffer.shape)

    def value(self, arg: Argument) -> ptxsim.Argument:
        if isinstance(arg, Maps):
            form, arrays = arg.form, map(self.view, arg.matrices)
            seen = [array.reshape(form.seen_shape(array.shape)) for array in arrays]
            return [ptxsim.TensorMap(array, form.box(array.ndim), form.swizzle) for array in seen]
        if isinstance(arg, Slices):
            whole = self.view(arg.array)
            return ptxsim.Pointers(list(whole.reshape(len(whole), -1)))
        if isinstance(arg, Struct):
            fields = {name: (offset, self.value(field)) for name, offset, field in arg.fields}
            return ptxsim.Struct(arg.size, fields)
        if isinstance(arg, Number):
            return arg.converted(self._numbers[arg.name])
        if isinstance(arg, Buffer):
            return self._watched.get(arg.name) or self.view(arg)
        return arg

    def name_of(self, arg: Argument) -> str | None:
        first = arg.matrices[0] if isinstance(arg, Maps) else arg
        first = first.array if isinstance(first, Slices) else first
        return first.name if isinstance(first, Buffer) and first.name in self._named else None
