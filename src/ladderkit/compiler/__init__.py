"""From CUDA text to PTX or a cubin. None of it needs a GPU."""

from .nvrtc import (
    SIMULATED_ARCH,
    architectures,
    compile_program,
    compile_simulated,
    include_folders,
    lacks_instructions,
    needs_hopper,
    target,
    version,
)
from .program import Compiled, Program, Resources, check_shared

__all__ = [
    "SIMULATED_ARCH",
    "Compiled",
    "Program",
    "Resources",
    "architectures",
    "check_shared",
    "compile_program",
    "compile_simulated",
    "include_folders",
    "lacks_instructions",
    "needs_hopper",
    "target",
    "version",
]
