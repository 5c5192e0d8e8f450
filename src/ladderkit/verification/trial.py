"""One run of a kernel on one problem, between guard bands, judged against float64."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..device import SIMULATED
from ..dims import Dims
from ..errors import Fault, KernelFault
from ..kernel import Kernel, Product, Run
from ..kernel.elements import decode, precision_of
from ..kernel.problem import Problem
from ..ladder.rungs import row_named
from ..runtime import cublas
from ..runtime.backend import Backend
from ..sim import Simulator
from .accuracy import Error, Expected
from .expectations import expectations
from .shapes import depth_guess

GUARD = 4096  # Elements on each side of an array. It keeps the array aligned.


@dataclass(frozen=True)
class Mismatch:
    """A wrong output with all that explains it, on the host."""

    problem: Problem
    name: str
    c: Any
    exact: Any
    wrong: Any
    unwritten: Any
    needs_zeros: bool  # The result is right if it starts as zeros.
    read_on: int | None  # The line that first reads it
    cause: Fault | None = None  # What the simulator saw that would explain it


@dataclass(frozen=True)
class Trial:
    """What happened on one shape."""

    dims: Dims
    where: str  # The card, or "the simulator".
    inputs: str  # "random", or one of Product's styles, which must come out exactly
    ran: str
    fallback: str | None = None
    precision: str = "fp32"
    error: Error | None = None
    cublas: Error | None = None  # cuBLAS SGEMM on the same inputs, by the same rule.
    fault: Fault | None = None  # One that stopped the run, or damaged memory.
    mismatch: Mismatch | None = None

    @property
    def ok(self) -> bool:
        return self.fault is None and self.mismatch is None


def attempt(kernel: Kernel, backend: Backend, dims: Dims, inputs: str = "random") -> Trial:
    """Random inputs must meet the error bound; integers must match exactly."""
    if backend.name == "sim":
        kernel.task.check_simulated(dims)
        steps = (kernel.tile[0], depth_guess(kernel), kernel.tile[1])
        backend.whole_tiles = kernel.task.multiplies and not any(
            x % y for x, y in zip(dims, steps, strict=True)
        )  # type: ignore
    where = SIMULATED.name if backend.name == "sim" else backend.device.name
    problem, trial = kernel.pose(dims, inputs), Trial(dims, where, inputs, kernel.name)
    with backend.on(None), np.errstate(all="ignore"):
        try:
            results, run = _run_guarded(kernel, backend, problem)
            precision = _precision(kernel, run)
            expected = expectations(kernel, problem, precision, backend.xp, inputs != "random")
            errors = {name: expected[name].error(each) for name, each in results.items()}
            worst = max(errors, key=lambda name: (not errors[name].ok, errors[name].worst))
            trial = replace(trial, ran=run.ran, fallback=run.fallback, precision=precision)
            beside = _cublas(kernel, backend, problem, expected[worst])
            trial = replace(trial, error=errors[worst], cublas=beside)
            if errors[worst].ok:
                return trial
            found = _mismatch(kernel, backend, problem, worst, results[worst], expected[worst])
            return replace(trial, mismatch=found)
        except KernelFault as stop:
            return replace(trial, fault=replace(stop.fault, dims=dims))


def _mismatch(
    kernel: Kernel, backend: Backend, problem: Problem, name: str, result: Any, expected: Expected
) -> Mismatch:
    output, wrong = problem.outputs[name], expected.wrong(result)
    read_on = backend.first_reads.get(name) if isinstance(backend, Simulator) else None
    cause = backend.suspicion if isinstance(backend, Simulator) else None
    unwritten, needs_zeros = np.zeros_like(wrong), False
    if name not in problem.inputs and not kernel.zeroed:
        # What is left of the blank was either never written or added to. Starting from 0 tells.
        blank = decode(output.start.flat[:1], output.dtype)[0]
        untouched = np.isnan(result) if np.isnan(blank) else result == blank
        if untouched.any() or not np.isnan(blank):
            zeros = {
                key: each
                if key in problem.inputs
                else replace(each, start=np.zeros_like(each.start))
                for key, each in problem.outputs.items()
            }
            again = _run_guarded(kernel, backend, replace(problem, outputs=zeros))[0][name]
            needs_zeros = not expected.wrong(again).any()
            unwritten = untouched & (again == 0) & (not needs_zeros or bool(not again.any()))
    arrays = map(backend.to_host, (result, expected.exact, wrong, unwritten))
    c, exact, wrong, unwritten = arrays
    return Mismatch(problem, name, c, exact, wrong, unwritten, needs_zeros, read_on, cause)


def _run_guarded(kernel: Kernel, backend: Backend, problem: Problem) -> tuple[dict[str, Any], Run]:
    """Give the outputs, and raise KernelFault if anything else has changed."""
    stored = {name: each.store(backend.xp, GUARD) for name, each in problem.operands.items()}
    before = {name: buffer.copy() for name, (_, buffer) in stored.items()}
    arrays = {name: array for name, (array, _) in stored.items()}
    if isinstance(backend, Simulator):
        for name, array in arrays.items():
            backend.name_array(array, name)

    run = kernel.start(backend, problem, problem.numbers | arrays)

    for name, (array, buffer) in stored.items():
        bits = f"u{buffer.itemsize}"  # So that a stray NaN of another pattern shows too
        changed = buffer.view(bits) != before[name].view(bits)
        inside = changed[GUARD:-GUARD].reshape(array.shape)
        if name in problem.outputs:
            problem.outputs[name].within(inside)[...] = False
        if not changed.any():
            continue
        if not inside.any():
            side = "before" if changed[:GUARD].any() else "after"
            message = f"The kernel wrote to the memory {side} {name}. Is an edge guard missing?"
            raise KernelFault(Fault("out-of-bounds", None, message))
        message = f"The kernel changed its input {name}. Declare it `const` to find where."
        if name in problem.outputs:
            message = f"The kernel wrote to the padding of {name}."
        raise KernelFault(Fault("wrong-result", None, message))
    outputs = problem.outputs.items()
    return {name: decode(each.within(arrays[name]), each.dtype) for name, each in outputs}, run


def _precision(kernel: Kernel, run: Run) -> str:
    """A fallback is held to the bound of the rung that ran, if that is the stricter."""
    if run.fallback is None or kernel.precision == "fp32":
        return kernel.precision
    return row_named(run.ran).default.precision


def _cublas(kernel: Kernel, backend: Backend, problem: Problem, expected: Expected) -> Error | None:
    """SGEMM's error, where it computes the same thing."""
    if backend.name != "gpu" or not isinstance(kernel.task, Product):
        return None
    (output,), numbers = problem.outputs.values(), problem.numbers
    if (numbers["alpha"], numbers["beta"], precision_of(output.dtype)) != (1, 0, "fp32"):
        return None
    A, B = (backend.xp.asarray(problem.inputs[name].values, np.float32) for name in "AB")
    C = backend.xp.full(expected.exact.shape, np.nan, np.float32)
    cublas.gemm(A, B, C, "fp32")
    return expected.error(C)
