"""What does this PTX do? A GPU in NumPy: it runs all threads at once, checks them, and counts.

A good order to read it in:

    simulator, launch          the public classes; arguments and batches
    ptx/                       from PTX text to stretches of straight code, put together by `code`
    execution, threads         which threads run next
    instructions/              the table, which leads to one file for each family
    registers, memory          state, with its bounds and its poison
    races, hangs, reports      the other checks, and the words for all of them
    engines, jobs              the checks of TMA and wgmma, whose words are in `engine_reports`
    race_causes, clues         the evidence for a likely cause
    counters, costs, overlap   sectors, wavefronts and the rest
"""

from ..dims import check_product
from ..errors import NotSimulated, TooLarge
from .costs import sectors, wavefronts
from .simulator import RawKernel, Simulator

__all__ = [
    "NotSimulated",
    "RawKernel",
    "Simulator",
    "TooLarge",
    "check_product",
    "sectors",
    "wavefronts",
]
