"""Which trials to run, where, and what they add up to."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

from ..compiler import compile_program, lacks_instructions
from ..device import H100, Device, simulated
from ..dims import Dims
from ..errors import KINDS, CompileError, Fault, KernelFault, LaunchError, NotSimulated, TooLarge
from ..kernel import Kernel, Product
from ..kernel.product import LEADING, SCALED, UNREAD
from ..ladder.rungs import as_kernel
from ..runtime import backend as backends
from ..runtime.backend import Backend
from ..sim import Simulator
from .causes import clearest, describe, in_context
from .hints import find_hint
from .inspections import hidden_fault, refusal
from .shapes import (
    QUICKLY_SIMULATED,
    aligned_steps,
    default_shapes,
    further_shapes,
    requested_shapes,
    rounded_up,
)
from .trial import Trial, attempt
from .verdict import Verdict

LARGE_SHAPES = [(512, 512, 512), (511, 513, 1025)]  # For rungs on a GPU, where they cost nothing.
_AS_H100 = "Only the simulator has checked it, within an H100's limits."
_READS_C = "It reads C when beta is 0, as BLAS does not: a NaN left in C would reach the result."

_first_faults: dict[tuple[object, ...], Fault | None] = {}


@dataclass(frozen=True)
class Shapes:
    """The shapes to try."""

    shapes: list[Dims]
    further: list[Dims]  # Only if those pass: the plainest failure makes the best report.
    multiples: Dims | None = None  # What they are rounded to. None for shapes that were asked for.

    @classmethod
    def default(cls, kernel: Kernel, multiples: Dims) -> "Shapes":
        return cls(default_shapes(kernel, multiples), further_shapes(kernel, multiples), multiples)


def verify(k: Kernel | str, dims: Any = None, *, live: bool = True) -> Verdict:
    """Check a kernel, or the rung of that name, against float64.

    `dims` is one shape `(M, K, N)` or a list of them; by default, small and awkward ones. For a
    kernel with a task, a shape is a dict of sizes, and the default is the task's cases.
    A kernel of your own runs in the simulator first, and on a GPU only if it passes there.
    `live=False` leaves your card out of it: the verdict is the simulator's, the same everywhere.
    """
    kernel = as_kernel(k)
    plan = Shapes.default(kernel, kernel.multiples)
    if dims is not None:
        plan = Shapes(requested_shapes(kernel, dims), [])
    for each in plan.shapes:
        kernel.check_shape(each)
    backend = backends.current()
    on_gpu = live and backend.name == "gpu"
    verdict = Verdict.of(kernel)
    if live and not kernel.trusted and lacks_instructions(backends.card(), kernel.program):
        on_gpu = False
        verdict.notes.append(f"{backends.card().name} cannot run Hopper's code. {_AS_H100}")

    if not (on_gpu and kernel.trusted):
        try:
            _simulate(kernel, plan, on_gpu, verdict, backends.card() if live else H100)
        except NotSimulated as reason:
            verdict.not_simulated, verdict.decided = str(reason), on_gpu or bool(verdict.faults)
        if verdict.faults:
            is_about_numbers = any(x.inputs in (SCALED, *LEADING) for x in verdict.trials)
            hint = None if is_about_numbers else find_hint(kernel, verdict.faults[0])
            verdict.notes += [hint] if hint else []
            verdict.notes += ["It was not run on the GPU."] if on_gpu else []
    if on_gpu and not verdict.faults:
        if dims is None and kernel.trusted:
            plan = replace(plan, shapes=plan.shapes + rounded_up(LARGE_SHAPES, kernel.multiples))
        _run_on_gpu(kernel, backend, plan, verdict)
    return verdict


def require_sound(kernel: Kernel, dims: Any = None) -> None:
    """Raise KernelFault if the simulator finds a fault in a reader's kernel.

    With `dims`, a kernel that lacks edge guards is sound if that shape does not need them.
    """
    if kernel.trusted:
        return
    if dims is not None:
        dims = kernel.task.sizes(dims)
        kernel.check_shape(dims)
    fault = _first_fault(kernel, kernel.multiples)
    if fault and dims is not None:
        fault = _first_fault(kernel, _shared_multiples(kernel, dims))
    if fault:
        raise KernelFault(fault)


def _first_fault(kernel: Kernel, multiples: Dims) -> Fault | None:
    # `kernel.key` alone would pass over comments and layout, and so over a fault's line.
    task = None if isinstance(kernel.task, Product) else kernel.task
    grid = kernel.own_grid if callable(kernel.own_grid) else repr(kernel.own_grid)
    launch = (kernel.key, kernel.binding, kernel.card, backends.card(), task, grid)
    key = (type(kernel), kernel.program, launch, multiples)
    if key not in _first_faults:
        verdict = Verdict.of(kernel)
        with contextlib.suppress(NotSimulated):  # Then the hardware alone decides.
            _simulate(kernel, Shapes.default(kernel, multiples), True, verdict, backends.card())
        _first_faults[key] = verdict.faults[0] if verdict.faults else None
    return _first_faults[key]


def _shared_multiples(kernel: Kernel, dims: Dims) -> Dims:
    """Multiples that make small shapes as well aligned to the kernel's tiles as `dims` is."""
    if not kernel.task.multiplies:
        return kernel.multiples
    steps = aligned_steps(kernel)
    m, k, n = (
        math.lcm(math.gcd(size, math.lcm(step, 4)), needed)
        for size, step, needed in zip(dims, steps, kernel.multiples, strict=True)
    )
    return m, k, n


def _simulate(
    kernel: Kernel, plan: Shapes, gpu_follows: bool, verdict: Verdict, card: Device
) -> None:
    """Run the shapes in the simulator; ahead of a GPU, small ones in place of the large."""
    if not kernel.trusted and lacks_instructions(card, kernel.program):
        card = H100
    if not kernel.trusted and (fault := refusal(kernel, card)):
        verdict.faults.append(fault)
        return
    may_stand_in = gpu_follows and not plan.multiples
    if gpu_follows and plan.multiples:
        plan = _without_large_cases(kernel, plan)
    large = [each for each in plan.shapes if may_stand_in and math.prod(each) > QUICKLY_SIMULATED]
    try:
        try:
            small = [each for each in plan.shapes if each not in large]
            _run(kernel, Simulator(device=simulated(card)), replace(plan, shapes=small), verdict)
        except TooLarge:
            if not may_stand_in:
                raise
            large = plan.shapes
        for multiples in dict.fromkeys(_shared_multiples(kernel, each) for each in large):
            if not verdict.faults:
                stand_ins = _without_large_cases(kernel, Shapes.default(kernel, multiples))
                _run(kernel, Simulator(), stand_ins, verdict)
    except LaunchError as error:
        if kernel.trusted:
            raise
        verdict.faults.append(Fault("launch", None, str(error)))
    except CompileError as error:
        if not (gpu_follows and backends.has_gpu()):
            raise
        compile_program(kernel.program, backends.current().device.arch)
        raise NotSimulated(f"It compiles for this GPU, but not for sm_80. {error}") from error


def _without_large_cases(kernel: Kernel, plan: Shapes) -> Shapes:
    """A task's large cases are left to the GPU, if it has a small one."""
    small = [each for each in plan.shapes if math.prod(each) <= QUICKLY_SIMULATED]
    return plan if isinstance(kernel.task, Product) or not small else replace(plan, shapes=small)


def _run_on_gpu(kernel: Kernel, gpu: Backend, plan: Shapes, verdict: Verdict) -> None:
    try:
        _run(kernel, gpu, plan, verdict)
    except RuntimeError as error:  # CuPy's driver, runtime and cuBLAS errors
        if "cupy" not in type(error).__module__:
            raise
        raise LaunchError(
            f"The GPU stopped while checking {kernel.label}: {error}. After an illegal access it "
            "cannot be used again until Python is restarted."
        ) from error


def _run(kernel: Kernel, backend: Backend, plan: Shapes, verdict: Verdict) -> None:
    """Try the shapes, and add the trials and their faults to the verdict."""
    is_simulated = backend.name == "sim"
    for dims in plan.shapes if is_simulated else ():
        kernel.task.check_simulated(dims)
    trials: list[Trial] = []
    try:
        for dims in plan.shapes:
            trials.append(attempt(kernel, backend, dims))
            fault = trials[-1].fault
            if fault and (fault.kind == "hang" or not is_simulated):
                break  # Another endless loop would take as long, and a GPU may be harmed.
        for dims, style in _later_trials(kernel, plan):
            if all(trial.ok for trial in trials):
                trial = attempt(kernel, backend, dims, style)
                if style != UNREAD:
                    trials.append(trial)
                elif not trial.ok and _READS_C not in verdict.notes:
                    verdict.notes.append(_READS_C)
    finally:  # What was found stands, even if a later shape cannot be simulated.
        verdict.trials += trials
        verdict.faults += _stops(kernel, trials)

    failed = [trial for trial in trials if trial.mismatch]
    if is_simulated and not (kernel.trusted or verdict.faults):
        verdict.faults += filter(None, [hidden_fault(kernel, plan.shapes, plan.multiples)])
    # Wrong numbers that follow from another fault would only distract from it.
    if failed and not verdict.faults:
        holes = [each for each in failed if each.mismatch and each.mismatch.unwritten.any()]
        verdict.faults.append(describe(kernel, backend, holes or failed))
        verdict.drawn = clearest(holes or failed)


def _later_trials(kernel: Kernel, plan: Shapes) -> list[tuple[Dims, str]]:
    """For a product that has passed on random numbers: other shapes, and other styles."""
    if not isinstance(kernel.task, Product) or not plan.shapes:
        return []
    taken, middle = kernel.types, len(plan.shapes) // 2
    is_wide = kernel.precision in ("fp32", "fp64") and kernel.takes.itemsize >= 4
    is_wide &= all(each.dtype != "u2" and each.dtype != "f2" for each in taken.values())
    styles = ["wide integers" if is_wide else "integers"]
    styles += [SCALED] * ("alpha" in taken or "beta" in taken)
    styles += [name for name in LEADING if name in taken] + [UNREAD] * ("beta" in taken)
    some = plan.shapes[middle : middle + 1] if plan.multiples else plan.shapes
    further = [(dims, "integers") for dims in plan.further]
    return further + [(dims, style) for style in styles for dims in some]


def _stops(kernel: Kernel, trials: list[Trial]) -> list[Fault]:
    """Each kind of fault that stopped a run, at the smallest shape where it did."""
    first: dict[str, Fault] = {}
    for trial in trials:
        if trial.fault:
            first.setdefault(trial.fault.kind, in_context(kernel, trial, trial.fault))
    return [first[kind] for kind in KINDS if kind in first]
