"""Which trials to run, where, and what they add up to."""

import collections
import contextlib
import copy
import functools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from ..compiler import (
    compile_program,
    for_card,
    lacks_instructions,
    needs_hopper,
    simulated_arch,
    untried_note,
)
from ..device import H100, Device, simulated
from ..dims import Dims, Shape, Sizes
from ..errors import (
    KINDS,
    CompileError,
    Fault,
    InputError,
    KernelFault,
    LaunchError,
    NotSimulated,
    TooLarge,
)
from ..kernel import Kernel
from ..problems.shapes import QUICKLY_SIMULATED, rounded_up, smallest_first
from ..runtime import backend as backends
from ..runtime.backend import Backend
from ..sim.simulator import Simulator, load
from .causes import clearest, describe, with_remark
from .hints import find_hint
from .inspections import hidden_fault, refusal
from .trial import Trial, attempts
from .verdict import Verdict

LARGE_SHAPES = [(512, 512, 512), (511, 513, 1025)]  # For rungs on a GPU, where they cost nothing.
MOST_REMEMBERED = 64  # A wrong kernel's evidence holds its results.
_AS_H100 = "Only the simulator has checked it, within an H100's limits."


@dataclass(frozen=True)
class Shapes:
    """The shapes to try first: the plainest failure makes the best report."""

    shapes: list[Shape]
    multiples: Dims | None = None  # What they are rounded to. None for shapes that were asked for.


@dataclass
class Evidence:
    """What the trials of some `Shapes` showed, in one place."""

    trials: list[Trial] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    drawn: Trial | None = None
    refusal: NotSimulated | None = None  # What was found stands, though a later shape met this.
    hints: list[str] | None = None  # Sought only if someone is to read them


_remembered: collections.OrderedDict[Hashable, Evidence] = collections.OrderedDict()


def verify(kernel: Kernel, dims: object = None, *, live: bool = True) -> Verdict:
    """See `lk.verify`."""
    backend = backends.current()
    on_gpu, verdict = live and backend.name == "gpu", Verdict(kernel)
    device = backends.card() if live else H100
    if live and not kernel.trusted and _needs_newer(kernel, device):
        verdict.noted.append(f"{device.name} cannot run Hopper's code. {_AS_H100}")
        on_gpu, device = False, H100
    kernel = _as_on(kernel, kernel.card or device)
    asked = None if dims is None else _requested(kernel, dims)
    default = kernel.task.shapes(kernel, kernel.multiples)
    for sizes in asked or default:
        kernel.check_shape(sizes)

    if not (on_gpu and kernel.trusted):
        for evidence in _simulate(kernel, asked, kernel.multiples, on_gpu, device):
            _add(verdict, evidence)
            if evidence.faults:
                verdict.noted.append(functools.partial(_hints, copy.copy(kernel), evidence))
            if evidence.refusal:
                verdict.not_simulated = str(evidence.refusal)
                verdict.decided = on_gpu or bool(verdict.faults)
        if verdict.trials or verdict.not_simulated:
            cards = _cards(kernel, device, on_gpu)
            notes = (untried_note(program, cards) for program in kernel.programs)
            verdict.noted += dict.fromkeys(filter(None, notes))
        if verdict.faults and on_gpu:
            verdict.noted.append("It was not run on the GPU.")
    if on_gpu and not verdict.faults:
        if kernel.trusted:
            default = default + rounded_up(LARGE_SHAPES, kernel.multiples)
        wanted = Shapes(asked) if asked else Shapes(default, kernel.multiples)
        _add(verdict, _run_on_gpu(kernel, backend, wanted))
    return verdict


def require_sound(kernel: Kernel, dims: object = None) -> None:
    """Raise KernelFault if the simulator finds a fault in a reader's kernel.

    With `dims`, a kernel that lacks edge guards is sound if that shape does not need them. Where
    the simulator cannot run it, the hardware alone decides.
    """
    if kernel.trusted:
        return

    def faults(multiples: Dims) -> list[Fault]:
        return _simulate(kernel, None, multiples, True, backends.card())[-1].faults

    sizes = None if dims is None else kernel.task.sizes(dims)
    if sizes is not None:
        kernel.check_shape(sizes)
    found = faults(kernel.multiples)
    if found and sizes is not None:
        found = faults(kernel.task.multiples_like(kernel, sizes))
    if found:
        raise KernelFault(found[0])


def _needs_newer(kernel: Kernel, device: Device) -> bool:
    """Whether it is for TMA or wgmma, which a reader may study on any card."""
    return any(lacks_instructions(device, each) and needs_hopper(each) for each in kernel.programs)


def _cards(kernel: Kernel, device: Device, gpu_follows: bool) -> list[Device]:
    """Whose code to check: the named card's, and any that a GPU is about to run."""
    return [kernel.card, device] if kernel.card and gpu_follows else [kernel.card or device]


def _as_on(kernel: Kernel, card: Device) -> Kernel:
    """The kernel with that GPU's branches, in whichever simulator it then runs."""
    programs = [for_card(program, card) for program in kernel.programs]
    if programs == kernel.programs:
        return kernel
    later = tuple(_as_on(stage, card) for stage in kernel.later)
    return kernel.replace(program=programs[0], later=later)


def _versions(kernel: Kernel, cards: list[Device]) -> list[Kernel]:
    """The kernel as on each of these GPUs, but once where their code is the same."""
    versions = [_as_on(kernel, card) for card in cards]
    return list({tuple(map(simulated_arch, each.programs)): each for each in versions}.values())


def _requested(kernel: Kernel, dims: object) -> list[Shape]:
    """One shape or several, smallest first."""
    try:
        items = [dims] if isinstance(dims, Mapping | Sizes) else list(dims)  # type: ignore[call-overload]
    except TypeError:
        raise InputError(f"dims must be (M, K, N) or a list of such, not {dims!r}.") from None
    are_several = items and all(
        hasattr(item, "__len__") and not isinstance(item, str) for item in items
    )
    return smallest_first([kernel.task.sizes(item) for item in (items if are_several else [items])])


def _add(verdict: Verdict, evidence: Evidence) -> None:
    verdict.trials += evidence.trials
    verdict.faults += evidence.faults
    verdict.noted += [warning for warning in evidence.warnings if warning not in verdict.noted]
    verdict.drawn = evidence.drawn


def _hints(kernel: Kernel, evidence: Evidence) -> list[str]:
    if evidence.hints is None:
        is_about_numbers = any(trial.remark for trial in evidence.trials)
        hint = None if is_about_numbers else find_hint(kernel, evidence.faults[0])
        evidence.hints = [hint] if hint else []
    return evidence.hints


def _simulate(
    kernel: Kernel, asked: list[Shape] | None, multiples: Dims, gpu_follows: bool, device: Device
) -> list[Evidence]:
    """Run the shapes that were asked for, or else the task's. Only the last evidence has faults.

    Ahead of a GPU, small shapes of the same alignment take the place of large ones.
    """
    if not kernel.trusted and _needs_newer(kernel, device):
        device = H100
    if not kernel.trusted and (fault := refusal(kernel, device)):
        return [Evidence(faults=[fault])]
    task, found = kernel.task, list[Evidence]()
    cards = _cards(kernel, device, gpu_follows)

    def run(wanted: Shapes) -> None:
        for version in _versions(kernel, cards):
            if not (found and (found[-1].faults or found[-1].refusal)):
                found.append(_run_once(version, simulated(device), wanted))

    try:
        if asked is None:
            run(Shapes(task.shapes(kernel, multiples, quick=gpu_follows), multiples))
        elif not gpu_follows:
            run(Shapes(asked))
        else:
            large = [sizes for sizes in asked if math.prod(sizes) > QUICKLY_SIMULATED]
            try:
                run(Shapes([sizes for sizes in asked if sizes not in large]))
            except TooLarge:
                large = asked
            for alike in dict.fromkeys(task.multiples_like(kernel, sizes) for sizes in large):
                run(Shapes(task.shapes(kernel, alike, quick=True), alike))
    except LaunchError as error:
        if kernel.trusted:
            raise
        found.append(Evidence(faults=[Fault("launch", None, str(error))]))
    except CompileError as error:
        if not (gpu_follows and backends.has_gpu()):
            raise
        for program in kernel.programs:
            compile_program(program, backends.current().device.arch)
        reason = NotSimulated(f"It compiles for this GPU, but not for the simulator. {error}")
        found.append(Evidence(refusal=reason))
    return found


def _run_once(kernel: Kernel, device: Device, wanted: Shapes) -> Evidence:
    """In the simulator, whose evidence is the same each time for one text, launch and task."""
    for sizes in wanted.shapes:
        kernel.task.check_simulated(sizes)
    # Whoever runs a kernel that prints wants to see that again.
    if any(load(program)[0].prints for program in kernel.programs):
        return _run(kernel, Simulator(device=device), wanted, in_workers=False)
    key = (kernel.identity(wanted.shapes), device, tuple(wanted.shapes), wanted.multiples)
    if key not in _remembered:
        _remembered[key] = _run(kernel, Simulator(device=device), wanted, in_workers=True)
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)
    return _remembered[key]


def _run_on_gpu(kernel: Kernel, gpu: Backend, wanted: Shapes) -> Evidence:
    try:
        return _run(kernel, gpu, wanted, in_workers=False)
    except RuntimeError as error:  # CuPy's driver, runtime and cuBLAS errors
        if "cupy" not in type(error).__module__:
            raise
        raise LaunchError(
            f"The GPU stopped while checking {kernel.label}: {error}. After an illegal access it "
            "cannot be used again until Python is restarted."
        ) from error


def _run(kernel: Kernel, backend: Backend, wanted: Shapes, in_workers: bool) -> Evidence:
    """Try every one of the shapes; and if all pass, the task's later trials until one fails."""
    is_simulated, found = backend.name == "sim", Evidence()
    first = [(sizes, "random") for sizes in wanted.shapes]
    later = kernel.task.later_trials(kernel, wanted.shapes, wanted.multiples) if first else []
    try:
        with contextlib.closing(attempts(kernel, backend, first + later, in_workers)) as trials:
            for done, trial in enumerate(trials, 1):
                if not trial.warning:
                    found.trials.append(trial)
                elif not trial.ok:
                    found.warnings = [trial.warning]
                    continue
                if trial.fault and (trial.fault.kind == "hang" or not is_simulated):
                    break  # Another endless loop would take as long, and a GPU may be harmed.
                if done >= len(first) and not all(kept.ok for kept in found.trials):
                    break
    except NotSimulated as reason:
        found.refusal = reason
    found.faults = _stopping_faults(found.trials)
    if found.faults or found.refusal:
        return found
    if is_simulated and not kernel.trusted:
        shapes = kernel.task.unoptimised_shapes(kernel, wanted.shapes, wanted.multiples)
        found.faults += filter(None, [hidden_fault(kernel, shapes)])
    # Wrong numbers that follow from another fault would only distract from it.
    failed = [trial for trial in found.trials if trial.mismatch]
    if failed and not found.faults:
        holes = [trial for trial in failed if trial.mismatch and trial.mismatch.unwritten.any()]
        found.faults.append(describe(kernel, backend, holes or failed))
        found.drawn = clearest(holes or failed)
    return found


def _stopping_faults(trials: list[Trial]) -> list[Fault]:
    """Each kind of fault that stopped a run, at the smallest shape where it did."""
    first: dict[str, Fault] = {}
    for trial in trials:
        if trial.fault:
            first.setdefault(trial.fault.kind, with_remark(trial, trial.fault))
    return [first[kind] for kind in KINDS if kind in first]
