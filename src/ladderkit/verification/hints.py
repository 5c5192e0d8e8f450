"""A kernel that fails may be right under another convention, or on fewer shapes. Try those."""

import contextlib
import functools
import io
import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..compiler import compile_simulated
from ..compiler.scan import Scan
from ..dims import Shape
from ..elements import UNITS, precision_of
from ..errors import Fault, KernelFault, LadderError, quote
from ..kernel import Kernel
from ..problems.rounding import roundings
from ..problems.shapes import fitted
from ..sim import Simulator
from .inspections import HIDDEN
from .trial import Trial, attempt

Variant = tuple[list[str], Kernel]  # Each condition with its option, and the kernel with them all
_LARGEST_SIDE = 256  # Of a tile that is looked for
_PATIENCE = 100_000  # In the simulator's units of work


def find_hint(kernel: Kernel, fault: Fault) -> str | None:
    """Advice that the simulator has confirmed, or None."""
    if kernel.trusted or fault.kind == "hang" or fault.dims is None or HIDDEN in fault.message:
        return None
    if comma := _comma_index(kernel.source):
        return comma
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(LadderError):
        if fault.kind != "unwritten" and (small := _small_tile(kernel, fault)):
            return small
        candidates = []
        for advice, variant in _variants(kernel, fault):
            candidates.append((advice, variant))
            task, multiples = variant.task, variant.multiples
            shapes = task.shapes(variant, multiples)
            further = [sizes for sizes, _ in task.later_trials(variant, shapes, multiples)]
            shapes = [fault.dims, *reversed(shapes), *further]
            if advice and _passes(variant, list(dict.fromkeys(shapes))):
                return f"It passes {', and '.join(advice)}."
        for advice, variant in candidates:
            failed = None if advice else fault.dims
            if limit := variant.task.limit(variant, failed, functools.partial(_passes, variant)):
                only = f" That holds only {', and '.join(advice)}." if advice else ""
                return f"It passes {limit}.{only}"
    return None


def _comma_index(source: str) -> str | None:
    code = Scan(source).code
    index = r"(?:[^][(){}<>;=]|\([^][(){};]*\))*"  # A comma inside parentheses is a call's.
    if found := re.search(rf"\b(?!auto\b)\w+\[{index},{index}\]", code):
        line = code.count("\n", 0, found.start()) + 1
        return (
            f"{quote(source, line)}\nIn C, the comma in `{found[0]}` drops what stands before it. "
            "A matrix is one flat array: write [row * columns + column]."
        )
    return None


def _small_tile(kernel: Kernel, fault: Fault) -> str | None:
    """Too small a tile makes too many blocks. They stray, or come round to another's part of C."""
    if not (tile := _written_by_one_block(kernel)):
        return None
    if tile == kernel.tile or tile[0] < kernel.tile[0] or tile[1] < kernel.tile[1]:
        return None
    seen = "One block writes {} × {} elements of C, so the tile of {} × {} is too small"
    seen = seen.format(*tile, *kernel.tile)
    option = "use --tile {},{} (in Python, tile={})".format(*tile, tile)
    variant = kernel.replace(tile=tile)
    if _passes(variant, [fault.dims or (), *variant.task.shapes(variant, variant.multiples)]):
        return f"{seen}. It passes with the larger: {option}."
    return f"{seen}, and blocks overlap: {option}." if fault.kind == "race" else None


def _written_by_one_block(kernel: Kernel) -> tuple[int, int] | None:
    """The corner of a large C that the first block fills, if that is all that it writes."""
    if kernel.own_grid is not None or kernel.later or not kernel.task.whole_tile_shape(kernel):
        return None
    alone, side = kernel.replace(own_grid=1), _LARGEST_SIDE + 1
    problem = alone.make_problem(fitted(kernel, (side, 1, side)), "positive").from_zeros()
    arrays = problem.arrays(np)
    with contextlib.suppress(LadderError):
        alone.start(Simulator(check=False, total_work=_PATIENCE), problem, arrays)
        ((name, result),) = problem.results(arrays).items()
        written = result != problem.outputs[name].values
        rows, cols = int(written.any(1).sum()), int(written.any(0).sum())
        if 0 < max(rows, cols) < side and written[:rows, :cols].all():
            return rows, cols
    return None


def _try(kernel: Kernel, dims: Shape) -> Trial:
    trial = attempt(kernel, Simulator(), dims)
    if trial.fault and trial.fault.kind == "hang":
        raise KernelFault(trial.fault)  # Each one takes seconds, which no hint is worth.
    return trial


def _passes(kernel: Kernel, shapes: list[Shape]) -> bool:
    return all(_try(kernel, dims).ok for dims in shapes)


def _advice(condition: str, option: str, value: str | bool) -> str:
    flag = f"--{option.replace('_', '-')}" + (
        "" if value is True else f" {shlex.quote(str(value))}"
    )
    spelled = "True" if value is True else f'"{value}"'
    return f"if {condition}: use {flag} (in Python, {option}={spelled})"


def _variants(kernel: Kernel, fault: Fault) -> Iterator[Variant]:
    """Those that are right on one shape of whole tiles, if not yet on all."""
    assert fault.dims is not None
    dims = kernel.task.whole_tile_shape(kernel) or fault.dims
    for advice, variant in _grids(kernel):
        for _ in range(3):  # One option may uncover the need for another.
            trial = _try(variant, dims)
            if trial.ok:
                yield advice, variant
            if not (fixed := _fix(variant, trial)):
                break
            advice, variant = [*advice, fixed[0]], fixed[1]
        if trial.ok:
            break
    if fault.kind in ("out-of-bounds", "unwritten", "race"):
        yield from (
            variant for variant in _other_sizes(kernel) if _passes(variant[1], [fault.dims])
        )


def _grids(kernel: Kernel) -> Iterator[Variant]:
    yield [], kernel
    if kernel.own_grid is not None or kernel.later:
        return
    if compile_simulated(kernel.program).uses("%ctaid.y"):
        axis = "x" if kernel.rows_on == "y" else "y"
        yield (
            [_advice(f"blockIdx.{axis} counts rows", "rows_on", axis)],
            kernel.replace(rows_on=axis),
        )
    else:
        grid = "cdiv(M,{})*cdiv(N,{})".format(*kernel.tile)
        yield [_advice("its grid has one dimension", "grid", grid)], kernel.replace(own_grid=grid)


def _fix(kernel: Kernel, trial: Trial) -> tuple[str, Kernel] | None:
    """An option that the wrong numbers point to."""
    if not (found := trial.mismatch):
        return None
    if not kernel.zeroed and (
        found.needs_zeros or (found.read_on and not np.isfinite(found.c).any())
    ):
        advice = _advice(f"its launcher clears {found.name}", "zeroed", True)
        return advice, kernel.replace(zeroed=True)
    if task := kernel.task.other_layout(found):
        layout = task.layout
        by_columns = [name for name, order in zip("ABC", layout, strict=True) if order == "c"]
        condition = f"it means {' and '.join(by_columns) or 'nothing'} to be column-major"
        return _advice(condition, "layout", layout), kernel.replace(task=task)
    if kernel.asked_precision or kernel.precision == "integer" or not trial.error:
        return None
    others = (output for name, output in found.problem.outputs.items() if name != found.name)
    explained = {precision_of(output.dtype) for output in others}  # By storing another output
    for precision in roundings(kernel):
        if precision not in explained and trial.error.frobenius < 4 * UNITS[precision]:
            advice = _advice(f"it rounds to {precision.upper()} on purpose", "precision", precision)
            return advice, kernel.replace(asked_precision=precision)
    return None


def _other_sizes(kernel: Kernel) -> Iterator[Variant]:
    """The kernel with other meanings for its M, K and N, as where A is M × N and B is N × K."""
    binding = kernel.binding
    if kernel.later or not {"M", "K", "N"} <= set(binding.roles):
        return
    for order in list(itertools.permutations("MKN"))[1:]:
        swap = dict(zip("MKN", order, strict=True))
        roles = tuple(swap.get(role, role) for role in binding.roles)
        pairs = zip(binding.parameters, binding.roles, roles, strict=True)
        overrides = {parameter.name: new for parameter, old, new in pairs if new != old}
        flags = " ".join(f"--bind {name}={role}" for name, role in overrides.items())
        advice = (
            "if its sizes are named otherwise than in C[M,N] = A[M,K] · B[K,N]: "
            f"use {flags} (in Python, bind={overrides})"
        )
        yield [advice], kernel.replace(binding=replace(binding, roles=roles))
