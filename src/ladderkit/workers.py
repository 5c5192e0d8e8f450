"""Worker processes for the compiler and the simulator, kept between requests.

Inside our own process NVRTC could not be stopped or bounded, and it takes over Ctrl-C. The
simulator could use only one core there.
"""

import atexit
import contextlib
import math
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .errors import SetupError

JOBS_VARIABLE = "LADDERKIT_JOBS"
ONE_CORE = dict.fromkeys(
    (JOBS_VARIABLE, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_MOST_JOBS = 8  # Each worker of the simulator keeps about 100 MiB.
_POLL_SECONDS = 0.1  # On Windows, only a wait that ends lets Ctrl-C through.

_busy: set["_Worker"] = set()


class _Worker:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **variables},
            start_new_session=True,  # Ctrl-C is for us, and we stop only the busy workers.
        )

    def ask(self, request: object, seconds: float) -> object:
        replies: queue.SimpleQueue[object] = queue.SimpleQueue()
        data = pickle.dumps(request)
        threading.Thread(target=lambda: replies.put(self._exchange(data)), daemon=True).start()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                return replies.get(timeout=_POLL_SECONDS)
        raise TimeoutError

    def _exchange(self, request: bytes) -> object:
        assert self.process.stdin and self.process.stdout
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            return None

    def close(self) -> None:
        with contextlib.suppress(OSError), self.process:  # Leaving closes its pipes, and waits.
            self.process.kill()


class Pool:
    """Processes that run `command`. Each reads pickled requests, and writes a reply to each."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._command, self._variables = command, variables
        self.idle: list[_Worker] = []
        atexit.register(self.close)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.idle.clear)  # They answer to the parent.

    def ask(
        self, request: object, seconds: float = math.inf, may_stay: Callable[[Any], bool] = bool
    ) -> Any:
        """A worker's reply, or None if it died. After `seconds`, raises TimeoutError."""
        worker, reply = self._take(), None
        try:
            _busy.add(worker)
            reply = worker.ask(request, seconds)
            return reply
        finally:
            _busy.discard(worker)
            if reply and may_stay(reply):
                self.idle.append(worker)
            else:
                worker.close()

    def _take(self) -> _Worker:
        with contextlib.suppress(IndexError):
            while (worker := self.idle.pop()).process.poll() is not None:
                worker.close()
            return worker
        return _Worker(self._command, self._variables)

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close()


def jobs() -> int:
    """How many workers may be busy at once."""
    asked = os.environ.get(JOBS_VARIABLE, "").strip()
    if asked and not (asked.isascii() and asked.isdigit() and int(asked)):
        raise SetupError(f"{JOBS_VARIABLE} must be a whole number of 1 or more, not {asked!r}.")
    return int(asked) if asked else min(_MOST_JOBS, os.cpu_count() or 1)


@contextlib.contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that wait for workers. Ctrl-C reaches only the main one, so it ends those."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    except KeyboardInterrupt:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in [*_busy]:
            worker.process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
