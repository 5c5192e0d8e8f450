"""A kernel that fails may be right under another convention, or on fewer shapes. Try those."""

import contextlib
import io
import itertools
import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..compiler import compile_simulated
from ..compiler.scan import Scan
from ..dims import Dims
from ..errors import Fault, KernelFault, LadderError, quote
from ..kernel import Kernel, Product
from ..kernel.elements import UNITS
from ..sim import Simulator
from .inspections import HIDDEN
from .patterns import layout_that_fits
from .shapes import aligned_steps, default_shapes, further_shapes, rounded_up
from .trial import Trial, attempt

Variant = tuple[list[str], Kernel]  # Each condition with its option, and the kernel with them all


def find_hint(kernel: Kernel, fault: Fault) -> str | None:
    """Advice that the simulator has confirmed, or None."""
    if kernel.trusted or fault.kind == "hang" or fault.dims is None or HIDDEN in fault.message:
        return None
    if comma := _comma_index(kernel.source):
        return comma
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(LadderError):
        candidates = []
        for advice, variant in _variants(kernel, fault):
            candidates.append((advice, variant))
            shapes = [fault.dims, *reversed(default_shapes(variant)), *further_shapes(variant)]
            if advice and _passes(variant, shapes):
                return f"It passes {', and '.join(advice)}."
        for advice, variant in candidates if isinstance(kernel.task, Product) else ():
            if limit := _limit(variant, None if advice else fault.dims):
                only = f" That holds only {', and '.join(advice)}." * bool(advice)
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


def _try(kernel: Kernel, dims: Dims) -> Trial:
    trial = attempt(kernel, Simulator(), dims)
    if trial.fault and trial.fault.kind == "hang":
        raise KernelFault(trial.fault)  # Each one takes seconds, which no hint is worth.
    return trial


def _passes(kernel: Kernel, shapes: list[Dims]) -> bool:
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
    dims = fault.dims
    if isinstance(kernel.task, Product):
        m, k, n = aligned_steps(kernel)
        whole = (2 * math.lcm(m, n),) * 3 if kernel.square else (2 * m, k, 3 * n)
        dims = rounded_up([whole], kernel.multiples)[0]
    for advice, variant in _grids(kernel):
        for _ in range(3):  # One option may uncover the need for another.
            trial = _try(variant, dims)
            if trial.ok:
                yield advice, variant
            if not (mended := _mend(variant, trial)):
                break
            advice, variant = [*advice, mended[0]], mended[1]
        if trial.ok:
            break
    if fault.kind in ("out-of-bounds", "unwritten", "race"):
        yield from (each for each in _other_sizes(kernel) if _passes(each[1], [fault.dims]))


def _grids(kernel: Kernel) -> Iterator[Variant]:
    yield [], kernel
    if kernel.own_grid is not None:
        return
    if compile_simulated(kernel.program).uses("%ctaid.y"):
        axis = "x" if kernel.rows_on == "y" else "y"
        yield [_advice(f"blockIdx.{axis} counts rows", "rows_on", axis)], kernel.but(rows_on=axis)
    else:
        grid = "cdiv(M,{})*cdiv(N,{})".format(*kernel.tile)
        yield [_advice("its grid has one dimension", "grid", grid)], kernel.but(own_grid=grid)


def _mend(kernel: Kernel, trial: Trial) -> tuple[str, Kernel] | None:
    """An option that the wrong numbers point to."""
    if not (found := trial.mismatch):
        return None
    if found.needs_zeros or (
        found.read_on and not kernel.zeroed and not np.isfinite(found.c).any()
    ):
        advice = _advice(f"its launcher clears {found.name}", "zeroed", True)
        return advice, kernel.but(zeroed=True)
    if isinstance(kernel.task, Product) and (layout := layout_that_fits(kernel, found)):
        by_columns = [name for name, order in zip("ABC", layout, strict=True) if order == "c"]
        condition = f"it means {' and '.join(by_columns) or 'nothing'} to be column-major"
        return _advice(condition, "layout", layout), kernel.but(task=Product(layout))
    uses = compile_simulated(kernel.program).uses
    precision = "bf16" if uses("bf16", "bf16x2") else "fp16" if uses("f16", "f16x2") else "tf32"
    is_near = trial.error and trial.error.frobenius < 4 * UNITS[precision]
    if is_near and kernel.precision == "fp32":
        advice = _advice(f"it rounds to {precision.upper()} on purpose", "precision", precision)
        return advice, kernel.but(asked_precision=precision)
    return None


def _other_sizes(kernel: Kernel) -> Iterator[Variant]:
    """The kernel with other meanings for its M, K and N, as where A is M × N and B is N × K."""
    binding = kernel.binding
    if not {"M", "K", "N"} <= set(binding.roles):
        return
    for order in list(itertools.permutations("MKN"))[1:]:
        swap = dict(zip("MKN", order, strict=True))
        roles = tuple(swap.get(role, role) for role in binding.roles)
        pairs = zip(binding.parameters, binding.roles, roles, strict=True)
        told = {each.name: new for each, old, new in pairs if new != old}
        flags = " ".join(f"--bind {name}={role}" for name, role in told.items())
        advice = (
            "if its sizes are named otherwise than in C[M,N] = A[M,K] · B[K,N]: "
            f"use {flags} (in Python, bind={told})"
        )
        yield [advice], kernel.but(binding=replace(binding, roles=roles))


def _telling(step: int) -> list[int]:
    """A few multiples of `step`: within one tile and past it, with several remainders."""
    return [5 * step, step, 6 * step] if step < 16 else [step]


def _limit(kernel: Kernel, failed: Dims | None) -> str | None:
    """The multiples that M, K and N must be, if there are such."""
    given = kernel.multiples

    def passes(*shapes: Dims) -> bool:
        return _passes(kernel, rounded_up([*shapes], given))

    m, k, n = steps = aligned_steps(kernel)
    if kernel.square:
        candidates = [(math.lcm(m, n),) * 3]
    elif passes(steps):
        depths = (d for d in range(given[1], k + 1, given[1]) if k % d == 0)
        depth = next((d for d in depths if passes(*((m, K, n) for K in _telling(d)))), k)
        rows = 1 if passes((m + 1, k, n)) else m
        cols = next((d for d in (1, 4) if passes((m, k, n + d), (m, k, n + 2 * d))), n)
        candidates = [(rows, depth, cols), (rows, k, cols), steps]
    else:
        return None
    for found in dict.fromkeys(candidates):
        m, k, n = map(math.lcm, found, given)
        if failed and not (failed[0] % m or failed[1] % k or failed[2] % n):
            continue
        shapes = default_shapes(kernel, (m, k, n)) + further_shapes(kernel, (m, k, n))
        changes = zip("MKN", (m, k, n), given, strict=True)
        rule = ", ".join(f"{name} of {step}" for name, step, old in changes if step != old)
        if rule and _passes(kernel, shapes):
            return (
                f"where {rule.replace(' of', ' is a multiple of', 1)} ({len(shapes)} such shapes "
                f"tried). If it is meant only for those, use --multiples {m},{k},{n} (in Python, "
                f"multiples={(m, k, n)})"
            )
    return None
