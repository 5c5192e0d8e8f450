"""Run a launch as often as it takes to judge it. Its results and counts are the first run's."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import replace

from ..checks.early_reads import EarlyReads
from ..errors import Stop
from .launch import LAGGARDS, Launch

_MOST_RERUNS = 4  # Each place remembers three readers, so a rerun may bring more to light.


def run_in_orders(launch: Launch, fresh: Callable[[], Launch]) -> None:
    """Blocks run in step. If they hand data over, the first and then the last is made to lag."""
    if not launch.check:
        launch.run()
        return
    start = launch.snapshot()
    launch.run()
    has_order = launch.laggard is None and launch.shape.blocks > launch.shape.cluster
    has_order &= launch.handed_over or launch.code.reads_signals
    if not (launch.early_reads.first_new or has_order):
        return
    end = launch.snapshot()

    def rerun(laggard: int | None, early_reads: EarlyReads) -> None:
        start.restore()
        again = fresh()
        again.laggard, again.early_reads = laggard, early_reads
        with contextlib.redirect_stdout(io.StringIO()):
            again.run()

    def follow(laggard: int | None, early_reads: EarlyReads) -> None:
        for _ in range(_MOST_RERUNS):
            if early_reads.first_new:
                early_reads.first_new = None
                rerun(laggard, early_reads)
        if early_reads.first_new:
            raise Stop(early_reads.first_new.fault)

    try:
        follow(launch.laggard, launch.early_reads)
        for name, laggard in LAGGARDS.items() if has_order else ():
            try:
                rerun(laggard, early_reads := EarlyReads())
                follow(laggard, early_reads)
                launch.varies |= end.differs()
            except Stop as stop:
                when = f"This shows when blocks are slow to signal, the {name} most of all."
                raise Stop(replace(stop.fault, message=f"{stop.fault.message}\n{when}")) from None
    finally:
        end.restore()
