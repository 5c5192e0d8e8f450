"""How far along K a kernel goes in one step of its main loop."""

import contextlib
import functools
import io
from typing import TYPE_CHECKING

import numpy as np

from ..errors import LadderError
from ..sim import Simulator

if TYPE_CHECKING:
    from ..kernel import Kernel

USUAL_STEPS = (8, 16, 32, 64, 128)
_PATIENCE = 100_000  # In the simulator's units of work. The kernel may never end.


def measured_step(kernel: "Kernel", guess: int) -> int | None:
    """The K past which one block first needs more barriers, or more multiplies on padded tiles."""
    simulator = Simulator(check=False, count=True, total_work=_PATIENCE)
    m, k, n = kernel.multiples

    @functools.cache
    def counts(multiples_of_k: int) -> np.ndarray:
        problem = kernel.make_problem((m, multiples_of_k * k, n))
        seen = kernel.start(simulator, problem, problem.arrays(np)).simulated
        assert seen and seen.counts
        total = seen.counts
        return np.array([total.barriers, total.fmas, total.tensor_fmas])

    with contextlib.suppress(LadderError), contextlib.redirect_stdout(io.StringIO()):
        first = counts(1)
        least = guess if (counts(max(1, guess // k)) == first).all() else USUAL_STEPS[0]
        is_stepped = (first > 0) & (counts(max(1, least // k)) == first)
        steps = [least, *(step for step in USUAL_STEPS if step > least)]
        for step in steps if is_stepped.any() else ():
            if (counts(step // k + 1) > first)[is_stepped].any():
                return max(step, k)
    return None
