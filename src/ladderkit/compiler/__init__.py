"""From CUDA text to PTX or a cubin. None of it needs a GPU."""

from .nvrtc import SIMULATED_ARCH, architectures, compile_program, include_folders, target, version
from .program import Compiled, Program, Resources, check_shared
from .targets import (
    compile_simulated,
    for_card,
    lacks_instructions,
    needs_hopper,
    simulated_arch,
    unmet_need,
    untried_note,
)

__all__ = [
    "SIMULATED_ARCH",
    "Compiled",
    "Program",
    "Resources",
    "architectures",
    "check_shared",
    "compile_program",
    "compile_simulated",
    "for_card",
    "include_folders",
    "lacks_instructions",
    "needs_hopper",
    "simulated_arch",
    "target",
    "unmet_need",
    "untried_note",
    "version",
]
