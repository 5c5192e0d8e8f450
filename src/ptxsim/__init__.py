"""A GPU in NumPy: PTX in; results, faults and counts out. It never gives a time.

module = ptxsim.load(ptx)
result = module.launch("softmax", grid, block, args)
result.fault, result.counts
"""

from .counting.costs import phase_lanes, sectors, wavefronts
from .counting.counters import Counters
from .counting.counts import Counts, LaunchCounts, WarpAccess
from .errors import ArgumentError, Error, Fault, LaunchError, NotSimulated, TooLarge
from .execution.arguments import Argument, Pointers, Scratch, Struct
from .execution.launch import MAX_ARRAY_BYTES, MAX_WORK, alignment_offset
from .instructions.tensor import fragment_layout
from .module import Module, Result, load
from .source import Source
from .tensor_maps import TensorMap, swizzled

__all__ = [
    "MAX_ARRAY_BYTES",
    "MAX_WORK",
    "Argument",
    "ArgumentError",
    "Counters",
    "Counts",
    "Error",
    "Fault",
    "LaunchCounts",
    "LaunchError",
    "Module",
    "NotSimulated",
    "Pointers",
    "Result",
    "Scratch",
    "Source",
    "Struct",
    "TensorMap",
    "TooLarge",
    "WarpAccess",
    "alignment_offset",
    "fragment_layout",
    "load",
    "phase_lanes",
    "sectors",
    "swizzled",
    "wavefronts",
]
