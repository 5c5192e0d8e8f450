"""Which architecture the simulator's PTX is compiled for, and what a program needs of a GPU.

It is sm_80 wherever that will do, so that counts agree between machines.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..cards import CARDS
from ..device import H100, Device
from ..errors import CompileError, CompileLimit
from .forks import Fork, forks
from .nvrtc import SIMULATED_ARCH, compile_program, target
from .program import Compiled, Program

HOPPER_ARCH = "compute_90a"
_ADA, _HOPPER = (8, 9), (9, 0)
_ONLY_HOPPER = ("wgmma", "setmaxnreg")
# TMA and wgmma, and what serves them
_ENGINES = (
    *_ONLY_HOPPER,
    "cp.async.bulk",
    "cp.reduce.async.bulk",
    "expect_tx",
    "mbarrier.try_wait",
    "fence.proxy",
    "elect.sync",
    "barrier.cluster",
)
_SINCE = {
    **dict.fromkeys(_ENGINES, _HOPPER),
    **dict.fromkeys(("stmatrix", "griddepcontrol", "mapa", "shared.cluster"), _HOPPER),
    **dict.fromkeys(("add.v2.f32", "add.v4.f32", "v2.f32.add", "v4.f32.add"), _HOPPER),
    **dict.fromkeys(("e4m3", "e5m2", "e4m3x2", "e5m2x2"), _ADA),
}
_NEWER = re.compile("|".join(part.replace(".", r"\W+") for part in _SINCE))
# Where a target lacks an instruction, <cuda/ptx> calls a function that does not exist.
_ABSENT_WRAPPER = re.compile(r"__cuda_ptx_(\w+?)_is_(?:not|only)_supported")
_MOST_NAMED = 4  # Untried branches in one note


class Need(NamedTuple):
    """What some code asks of a GPU, and a sentence that says so."""

    since: tuple[int, int]
    reason: str
    only_hopper: bool = False

    def is_met_by(self, device: Device) -> bool:
        return device.is_hopper or (device.capability >= self.since and not self.only_hopper)


def compile_simulated(program: Program) -> Compiled:
    """The PTX that the simulator runs."""
    return compile_program(replace(program, card=None), simulated_arch(program))


@functools.lru_cache(maxsize=512)
def simulated_arch(program: Program) -> str:
    """A target that takes the branches of the program's card, and has its instructions."""
    card, program = program.card or H100, replace(program, card=None)
    first = _first_choice(program, card)
    need = _need(program, first)
    if need is None:
        return first
    if need.is_met_by(card) and varies_by_card(program):
        return _ptx_target(card)
    return "compute_89" if need.since == _ADA else HOPPER_ARCH


def varies_by_card(program: Program) -> bool:
    """Whether code that is neither the course's nor CUDA's may differ by architecture."""
    return bool(program.libraries or forks(replace(program, card=None)))


def for_card(program: Program, card: Device) -> Program:
    """The program, to be simulated with the branches that this GPU takes."""
    return replace(program, card=card) if varies_by_card(program) else program


def unmet_need(device: Device, program: Program) -> str | None:
    """Why the GPU cannot run its code, if that is meant for another architecture."""
    if device.is_hopper:
        return None
    program = replace(program, card=None)
    need = _need(program, _first_choice(program, device))
    return None if need is None or need.is_met_by(device) else need.reason


def lacks_instructions(device: Device, program: Program) -> bool:
    """As `unmet_need`, but with no compilation for a text that shows no sign of one."""
    may = _NEWER.search(program.code) or "<cuda/" in program.code or varies_by_card(program)
    return bool(may and unmet_need(device, program))


def needs_hopper(program: Program) -> bool:
    """Whether it uses TMA, wgmma or the like, and has no code for older GPUs."""
    if not lacks_instructions(CARDS["A100"], program):
        return False
    code = _hopper_code(replace(program, card=None))
    return code is not None and code.uses(*_ENGINES, "mbarrier", anywhere=True)


def _ptx_target(device: Device) -> str:
    return target(device).replace("sm_", "compute_")


def _number(arch: str) -> str:
    return arch.partition("_")[2]


def _first_choice(program: Program, card: Device) -> str:
    if not varies_by_card(program):
        return SIMULATED_ARCH
    own, usual = _number(target(card)), _number(SIMULATED_ARCH)
    is_alike = not program.libraries and all(fork.is_alike(own, usual) for fork in forks(program))
    return SIMULATED_ARCH if is_alike else _ptx_target(card)


@functools.lru_cache(maxsize=512)
def _need(program: Program, arch: str) -> Need | None:
    """What its code for `arch` asks beyond sm_80's instructions."""
    if arch == HOPPER_ARCH:
        return None
    name, is_later = f"sm_{_number(arch)}", int(_number(arch)) > 90
    try:
        code = compile_program(program, arch)
    except CompileLimit:
        raise
    except CompileError as error:
        return Need(_HOPPER, f"It does not compile for {name}. {error}", is_later)
    if need := _behind_traps(program, code, name):
        return need
    if wrapper := _ABSENT_WRAPPER.search(code.ptx):
        newer = _hopper_code(program)
        only_hopper = newer is not None and newer.uses(*_ONLY_HOPPER, anywhere=True)
        return _instruction(wrapper[1], _HOPPER, only_hopper)
    for part, since in _SINCE.items() if _NEWER.search(code.ptx) else ():
        if code.uses(part, anywhere=True):
            return _instruction(part, since, part in _ONLY_HOPPER)
    return None


def _instruction(name: str, since: tuple[int, int], only_hopper: bool) -> Need:
    if since == _ADA:
        return Need(since, f"It needs sm_89 or later, such as an L4, for its FP8 (`{name}`).")
    later = "" if only_hopper else " or a later one"
    return Need(since, f"It needs a Hopper GPU{later}, for `{name}`.", only_hopper)


def _hopper_code(program: Program) -> Compiled | None:
    try:
        return compile_program(program, HOPPER_ARCH)
    except CompileLimit:
        raise
    except CompileError:
        return None


def _behind_traps(program: Program, code: Compiled, name: str) -> Need | None:
    """Where a trap stands in for code that Hopper has, as in hopper.cuh."""
    has_forks = varies_by_card(program)
    if not (has_forks or _NEWER.search(program.code)) or not code.uses("trap", anywhere=True):
        return None
    newer, for_hopper = _hopper_code(program), Need(_HOPPER, "It needs a Hopper GPU.", True)
    if newer is None:
        return None if has_forks else for_hopper
    gains_engines = newer.uses(*_ENGINES, anywhere=True) and not code.uses(*_ENGINES, anywhere=True)
    if newer.uses("trap", anywhere=True):  # The reader has one for every GPU.
        return for_hopper if gains_engines and not has_forks else None
    if has_forks and not gains_engines:
        return Need(_HOPPER, f"Its code for {name} holds a trap, where Hopper's has none.", True)
    return for_hopper


def untried_note(program: Program, cards: Iterable[Device]) -> str | None:
    """Which of the reader's branches none of these GPUs takes, if any."""
    program = replace(program, card=None)
    if not forks(program):
        return None
    tried = {_number(target(card)) for card in cards}
    found = [(fork, fork.untried(tried)) for fork in forks(program)]
    found = [(fork, branches) for fork, branches in found if branches or fork.is_statement]
    if not found:
        return None
    places = [_place(program, fork, [each.line for each in branches]) for fork, branches in found]
    if len(places) > _MOST_NAMED:
        places[_MOST_NAMED:] = [f"{len(places) - _MOST_NAMED} more"]
    targets = {each for _, branches in found for branch in branches for each in branch.targets}
    names = [name for name in ("H100", "A100", *CARDS) if _number(target(CARDS[name])) in targets]
    note = (
        f"Only the code for {' and '.join(f'sm_{each}' for each in sorted(tried))} was checked. "
        f"A branch for other GPUs went untried: {'; '.join(places)}."
    )
    if names:
        return f'{note} To check it, use --card "{names[0]}" (in Python, card=).'
    return note if targets else f"{note} Name another GPU with --card (in Python, card=)."


def _place(program: Program, fork: Fork, lines: list[int]) -> str:
    place = " and ".join(f"line {line}" for line in lines or [fork.line])
    if lines and fork.line not in lines:
        place += f", after the #if on line {fork.line}"
    return place if fork.file == program.filename else f"in {Path(fork.file).name}, {place}"
