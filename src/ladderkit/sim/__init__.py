"""The simulator, `ptxsim`, as a backend: it compiles for it, and gives its errors as ours."""

import ptxsim

from .raw_kernel import RawKernel
from .simulator import Simulator, our_errors, static_shared

sectors, wavefronts = our_errors()(ptxsim.sectors), our_errors()(ptxsim.wavefronts)

__all__ = ["RawKernel", "Simulator", "sectors", "static_shared", "wavefronts"]
