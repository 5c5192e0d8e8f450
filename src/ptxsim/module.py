"""`load` gives a `Module`, and launching one of its kernels gives a `Result`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .counting.counters import Counters
from .counting.counts import LaunchCounts
from .errors import ArgumentError, Fault, Stop
from .execution.arguments import Argument
from .execution.code import Code, load_code
from .execution.launch import MAX_WORK, SMS, Launch, Options
from .execution.orders import run_in_orders
from .ptx.parser import parse
from .source import Source


@dataclass(frozen=True)
class Result:
    """What one launch did. Its outputs are in the arrays that it was given."""

    fault: Fault | None  #: The first, at which the launch stopped.
    counts: LaunchCounts | None  #: None after a fault, or if they were not asked for.
    first_reads: Mapping[str, int | None]  #: By an array's name, the line that first read it.
    suspicion: Fault | None  #: What would explain a wrong result, though it is no fault in itself.
    work: int  #: What running it took, in the units of `max_work`.
    varies: bool = False  #: Whether another order of its blocks gives other results.


class Module:
    """Loaded PTX. As on a GPU, its global variables keep their values between launches."""

    def __init__(self, ptx: str, source: Source) -> None:
        self._ptx, self._source = ptx, source
        self._variables: dict[str, np.ndarray] = {}

    @property
    def kernels(self) -> list[str]:
        """Their names, as the PTX spells them."""
        return [name for name, function in parse(self._ptx).functions.items() if function.is_kernel]

    @property
    def prints(self) -> bool:
        """Whether any of its code calls printf."""
        return "vprintf" in parse(self._ptx).external

    def uses(self, *parts: str, kernel: str | None = None) -> bool:
        """Whether an instruction has one of `parts`, such as "f16", "cp.async" or "%ctaid.y".

        With `kernel`, the other kernels are passed over.
        """
        return any(
            f".{part}." in word
            for name, function in parse(self._ptx).functions.items()
            if kernel in (None, name) or not function.is_kernel
            for word in function.vocabulary
            for part in parts
        )

    def static_shared(self, kernel: str) -> int:
        """The bytes of the shared arrays that the kernel declares."""
        return self._code(kernel).static_shared

    def parameter_sizes(self, kernel: str) -> list[int]:
        """The bytes of each of the kernel's parameters."""
        code = self._code(kernel)
        return [code.variables[address].size or 0 for address in code.params]

    def _code(self, kernel: str) -> Code:
        if not isinstance(kernel, str):
            raise ArgumentError(f"A kernel is named by a string, not by {kernel!r}.")
        return load_code(self._ptx, kernel, self._source)

    def launch(
        self,
        kernel: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Argument],
        shared: int = 0,
        *,
        names: Sequence[str | None] = (),
        check: bool = True,
        count: bool | Counters = True,
        whole_tiles: bool = False,
        max_work: int = MAX_WORK,
        sms: int = SMS,
        find_nan: bool = False,
        laggard: str | None = None,
    ) -> Result:
        """Run a kernel on NumPy arrays, in place.

        Args:
            kernel: One of `kernels`.
            grid: One to three sizes.
            block: The same.
            args: For a pointer, a contiguous array or None. For a number, a NumPy scalar of its
                type, or an int. Or a `TensorMap`, `Scratch`, `Struct` or `Pointers`.
            shared: Bytes of dynamic shared memory.
            names: What messages call each argument, in place of its parameter's name.
            check: Without it, stray accesses are skipped, and only a hang is a fault.
            count: Whether to count. Launches that are given one `Counters` add up.
            whole_tiles: No block is at an edge of the data, so no message blames an edge.
            max_work: Past this it raises `TooLarge`. The default is a minute or two.
            sms: The GPU's SMs, which limit how many blocks can wait for each other.
            find_nan: The result's `suspicion` is the line that made a NaN or an infinity, if one
                reaches global memory. That is slower.
            laggard: Run only the order in which the "first" or the "last" block signals last.
        """
        counters = Counters() if count is True else count or None
        options = Options(check, whole_tiles, max_work, sms, find_nan, laggard)

        def bound(counters: Counters | None = None) -> Launch:
            launch = Launch(self._code(kernel), grid, block, shared, options, counters)
            launch.bind(args, names, self._variables)
            return launch

        launch = bound(counters)
        try:
            run_in_orders(launch, bound)
        except Stop as stop:
            return Result(stop.fault, None, launch.first_reads, launch.suspicion, launch.work)
        counts = counters.totals(launch.shared_bytes) if counters else None
        return Result(
            None, counts, launch.first_reads, launch.suspicion, launch.work, launch.varies
        )


def load(ptx: str, source: str | Source = "") -> Module:
    """PTX from any compiler. `source`, the text that it came from, adds lines and array names."""
    if not isinstance(ptx, str) or not isinstance(source, str | Source):
        raise ArgumentError(
            f"load takes the text of the PTX and of its source, not {type(ptx).__name__} and "
            f"{type(source).__name__}."
        )
    return Module(ptx, Source(source) if isinstance(source, str) else source)
