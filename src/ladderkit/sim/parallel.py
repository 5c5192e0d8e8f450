"""The simulator in worker processes, so that several runs can use several cores."""

import os
import pickle
import sys

import numpy as np

import ptxsim

from .. import workers
from ..errors import LadderError
from ..paths import PACKAGE
from ..plan import Arrays, Numbers, Plan
from .simulator import Simulator

_POOL = workers.Pool(
    [
        sys.executable,
        "-I",
        "-c",
        f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()",
        str(PACKAGE.parent),
        *filter(None, sys.path),
    ],
    workers.ONE_CORE,
)


class WorkerSimulator(Simulator):
    """Each run is made in a worker process. The calling thread only waits."""

    def execute(
        self, plan: Plan, arrays: Arrays, numbers: Numbers, whole_tiles: bool
    ) -> tuple[np.ndarray, ptxsim.Result | None]:
        request = (os.getcwd(), self.device, plan, arrays, numbers, whole_tiles)
        reply = _POOL.ask(request)
        if reply is None:
            raise LadderError("A process of the simulator has died. Is the machine out of memory?")
        error, outcome, changed = reply
        if error:
            raise error
        for name, array in changed.items():
            arrays[name][...] = array
        return outcome


def serve() -> None:
    """Until its parent goes, and reading fails."""
    while True:
        folder, device, plan, arrays, numbers, whole_tiles = pickle.load(sys.stdin.buffer)
        os.chdir(folder)  # The compiler may look there for headers.
        error, outcome = None, None
        try:
            outcome = Simulator(device=device).execute(plan, arrays, numbers, whole_tiles)
        except LadderError as caught:
            error = caught
        os.chdir(os.path.dirname(sys.executable))  # Windows cannot delete a folder that is in use.
        pickle.dump((error, outcome, arrays), sys.stdout.buffer)
        sys.stdout.buffer.flush()
