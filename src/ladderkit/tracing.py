"""`trace`: what a kernel spends, counted by the simulator, in total and line by line."""

import contextlib
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .compiler import Program, compile_program
from .compiler.scan import without_comments
from .device import SIMULATED
from .dims import Dims
from .display import Table, Tabular
from .errors import InputError, NotSimulated, TooLarge, spell_sizes
from .kernel import Kernel
from .ladder.rungs import as_kernel
from .sim import Simulator
from .sim.code import load_code
from .sim.counters import WarpAccess

DEFAULT_DIMS = (64, 64, 64)
_CODE_WIDTH = 40
_CAVEAT = (
    "Counted by the simulator for the PTX as written; the assembler may later merge or drop "
    "instructions. FMAs are per thread, barriers per block, and all else per warp."
)
_COPY_CAVEAT = "A cp.async store takes more wavefronts on a real card than are counted here."
_COLUMNS = {
    "global requests": "global_requests",
    "sectors": "global_sectors",
    "shared wavefronts": "shared_wavefronts",
    "minimum": "shared_minimum_wavefronts",
    "atomics": "atomics",
    "barriers": "barriers",
    "FMAs": "fmas",
    "Tensor Core ops": "tensor_ops",
    "TMA boxes": "tma_boxes",
}


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What a kernel, or one line of it, spends. A request is one warp's load or store."""

    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_load_minimum_wavefronts: int = 0  #: What the same loads would take with no conflict.
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_store_minimum_wavefronts: int = 0
    atomics: int = 0  #: Per warp. Each is a store too, and a load if its result is used.
    barriers: int = 0  #: Per block: one for each ``__syncthreads()`` that a block passes.
    fmas: int = 0  #: FP32 fused multiply-adds, per thread: M·K·N for the naive kernel.
    scalar_multiplies: int = 0  #: Of floats of any type, outside the Tensor Cores, per thread.
    instructions: int = 0  #: PTX instructions, per warp.
    fma_instructions: int = 0  #: Those of them that are FP32 fused multiply-adds.
    tensor_ops: int = 0  #: Those that are Tensor Core multiplies.
    tensor_fmas: int = 0  #: The multiply-adds in them: 4,096 in a 16×16×16 one.
    tma_boxes: int = 0  #: TMA's loads and stores. Each is also one global request.
    #: Multiply-adds of either kind issued while a copy to shared memory is in flight. They are
    #: put on the line that waits for the copy.
    overlapped_fmas: int = 0
    scattered_sectors: int = 0  #: Global sectors that neighbouring addresses would save.
    shared_excess_wavefronts: int = 0  #: What bank conflicts add, but not to ``cp.async`` stores.
    async_copy_wavefronts: int = 0  #: The store wavefronts that are of ``cp.async``: a lower bound.
    local_requests: int = 0  #: Loads and stores of arrays that are not kept in registers.
    fp64_instructions: int = 0  #: Per warp.

    @property
    def global_requests(self) -> int:
        return self.global_load_requests + self.global_store_requests

    @property
    def global_sectors(self) -> int:
        return self.global_load_sectors + self.global_store_sectors

    @property
    def sectors_per_load(self) -> float:
        """Of global loads: 4 for a warp's 32 neighbouring floats, and 16 for 32 ``float4``."""
        return self.global_load_sectors / (self.global_load_requests or 1)

    @property
    def shared_wavefronts(self) -> int:
        return self.shared_load_wavefronts + self.shared_store_wavefronts

    @property
    def shared_minimum_wavefronts(self) -> int:
        """Of loads and stores together: `shared_wavefronts` if no bank conflicts."""
        return self.shared_load_minimum_wavefronts + self.shared_store_minimum_wavefronts

    @property
    def fma_share(self) -> float:
        """The fraction of instructions that are FP32 fused multiply-adds."""
        return self.fma_instructions / self.instructions if self.instructions else 0.0

    @property
    def overlap_share(self) -> float:
        """The fraction of multiply-adds issued while a copy to shared memory is in flight."""
        return self.overlapped_fmas / (self.fmas + self.tensor_fmas or 1)


@dataclass(frozen=True, kw_only=True, repr=False)
class Trace(Tabular, Counts):
    """A kernel's total `Counts`, and in `by_line` those of each line of its file."""

    label: str
    dims: Dims
    by_line: dict[int, Counts]
    source: str
    shared_bytes: int = 0  #: Of one block, static and dynamic.
    blocks: int = 0  #: In the grid.
    busiest_warp_loads: int = 0  #: The most global load requests that any one warp makes.
    #: A step of the main loop runs from one round of copies to shared memory to the next.
    barriers_per_step: float = 0
    #: How many steps' worth of copies a block waits for, having multiplied nothing since it asked
    #: for them. A double buffer has 1, its first.
    stalled_steps: float = 0
    #: How many steps pass between asking for a copy and waiting for it: one less than the stages.
    steps_ahead: float = 0
    _program: Program = field(compare=False)
    _examples: dict[tuple[int, str, str], WarpAccess] = field(compare=False)

    @property
    def spill_bytes(self) -> int:
        """Of one thread. Spills come after the PTX, so the assembler is asked, for sm_80."""
        return compile_program(self._program, "sm_80").resources.spill_bytes

    def line_of(self, text: str) -> int:
        """The number of the first line that contains `text` and spends something."""
        if not isinstance(text, str):
            raise InputError(
                f"line_of takes a piece of a line's text, not {text!r}. With a line's number, "
                "look in `by_line`."
            )
        for line in self.by_line:
            if text in self._code(line):
                return line
        raise InputError(f"No line of {self.label} that ran contains {text!r}.")

    def access(
        self, line: int | str | None = None, space: str | None = None, kind: str | None = None
    ) -> WarpAccess:
        """The costliest request of one warp on a line: its `offsets`, `width`, `cost` and `lines`.

        `line` is a number or a piece of the line's text; without it, any line will do. `space` may
        narrow it to "global" or "shared", and `kind` to "load" or "store".
        """
        if space not in (None, "global", "shared") or kind not in (None, "load", "store"):
            raise InputError(
                'space is "global" or "shared", and kind is "load" or "store"; '
                f"got {space!r} and {kind!r}."
            )
        line = self.line_of(line) if isinstance(line, str) else line
        alike = [
            key for key in self._examples if space in (None, key[1]) and kind in (None, key[2])
        ]
        matches = [self._examples[key] for key in alike if line in (None, key[0])]
        if not matches:
            what = " ".join(filter(None, [space, kind or "memory access"]))
            lines = ", ".join(map(str, sorted({key[0] for key in alike})))
            raise InputError(
                f"Line {line} has no {what}. These lines have one: {lines}."
                if lines
                else f"{self.label} has no {what}."
            )
        return max(matches, key=lambda each: (each.cost / each.ideal, each.cost))

    def draw(
        self, line: int | str | None = None, space: str | None = None, kind: str | None = None
    ) -> Any:
        """Draw that `access`: lanes to sectors if it is global, lanes to banks if it is shared."""
        from . import pictures  # Matplotlib is slow to load.

        access = self.access(line, space, kind)
        if access.space == "global":
            return pictures.lanes_to_sectors(access.offsets, access.width)
        op = "ld" if access.kind == "load" else "st"
        return pictures.lanes_to_banks(access.offsets, access.width, op)

    def _code(self, line: int) -> str:
        return "".join(self.source.split("\n")[line - 1 : line])

    def _table(self) -> Table:
        columns = {title: name for title, name in _COLUMNS.items() if getattr(self, name)}

        def row(line: object, code: str, counts: Counts) -> list[object]:
            figures = [getattr(counts, name) or "" for name in columns.values()]
            return [line, code, *figures, counts.instructions]

        rows = [
            row(line, _abridge(self._code(line)), counts)
            for line, counts in self.by_line.items()
            if any(getattr(counts, name) for name in columns.values())
        ]
        caveats = [_CAVEAT, *[_COPY_CAVEAT] * bool(self.async_copy_wavefronts)]
        return Table(
            ["line", "code", *columns, "instructions"],
            [*rows, row("", "whole kernel", self)],
            f"{self.label} with {spell_sizes(self.dims)}.\n{' '.join(caveats)}",
        )


def _abridge(code: str) -> str:
    code = re.sub(r"^for \(.*?;.*?;[^)]*\) (?=[^{])", "… ", without_comments(code).strip())
    return code if len(code) <= _CODE_WIDTH else code[: _CODE_WIDTH - 1] + "…"


def trace(kernel: Kernel | str, dims: Any = DEFAULT_DIMS) -> Trace:
    """Count what a `Kernel`, or the rung of that name, spends on one product of shape (M, K, N).

    For a kernel with a task, `dims` is a dict of its sizes, by default its largest case.
    It runs in the simulator, with or without a GPU, and a wrong or racy kernel is counted too.
    Of a rung that makes several launches, only the product itself is counted; of `auto`, the
    kernel that it chooses for the simulator.
    """
    kernel = as_kernel(kernel)
    dims = kernel.task.sizes(dims, DEFAULT_DIMS)
    kernel.task.check_simulated(dims)
    plan = kernel.resolve(dims, SIMULATED)
    if plan.fallback:
        raise NotSimulated(f"{kernel.label} cannot be traced: {plan.fallback}.")
    simulator, problem = Simulator(False, count=True), kernel.pose(dims, "positive")
    kernel.start(simulator, problem, problem.values(np))
    counters = simulator.counters[plan.program]
    by_line, loop, blocks = counters.by_line, counters.loop, math.prod(plan.grid)
    total = sum(by_line.values(), Counter[str]())
    if not loop["steps"]:  # With no loop to speak of, each block is one step.
        loop.update(steps=blocks, barriers=total["barriers"], bytes=loop["stalled bytes"])
    return Trace(
        **total,
        label=plan.kernel.label,
        dims=dims,
        by_line={line: Counts(**counts) for line, counts in by_line.items()},
        source=plan.program.text,
        shared_bytes=load_code(plan.program).static_shared + plan.kernel.shared,
        blocks=blocks,
        busiest_warp_loads=int(max(map(np.max, counters.warp_loads.values()), default=0)),
        barriers_per_step=loop["barriers"] / (loop["steps"] or 1),
        stalled_steps=loop["stalled bytes"] * loop["steps"] / (loop["bytes"] * blocks or 1),
        steps_ahead=loop["fmas in flight"] / (loop["fmas"] or 1),
        _program=plan.program,
        _examples=counters.examples,
    )


def largest_trace(kernel: Kernel) -> Trace:
    """At the largest of its task's cases that the simulator can run."""
    *larger, smallest = sorted(kernel.task.cases, key=math.prod, reverse=True)
    for sizes in larger:
        with contextlib.suppress(TooLarge):
            return trace(kernel, sizes)
    return trace(kernel, smallest)
