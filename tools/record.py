"""Run chapters on a GPU, and store their outputs and measurements.

They run one after another, so that none disturbs another's times. A chapter that fails keeps its
old recording, and does not stop the rest.
"""

import argparse
import datetime
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

import chapters
import outputs
import stamps
from ladderkit import LadderError, benchmark
from ladderkit.benchmarking import recording
from ladderkit.paths import write_atomically
from ladderkit.runtime import backend
from stamps import BENCH, LADDER_PLOT

BENCH_COMMANDS = (("-m", "ladderkit", "bench", "--all"), ("-m", "ladderkit", "bench", "--suite"))


@dataclass(frozen=True)
class Recorder:
    """Records the checkout at `root` on `card`."""

    root: Path
    card: str
    backend: str = "gpu"

    def record(self, names: Sequence[str] = ()) -> list[str]:
        """Record the named chapters, or everything. Returns the names that failed."""
        paths = {path.stem: path for path in chapters.find(self.root)}
        known = [BENCH, *paths]  # The Results page shows the benchmarks, so they come first.
        names = [Path(name).stem for name in names] or known
        if unknown := [name for name in names if name not in known]:
            raise LadderError(f"No chapter is named {unknown[0]}. Choose from: {' '.join(known)}")

        failed = [
            name
            for name in names
            if not _attempt(name, "recorded", self._record, name, paths.get(name))
        ]
        # Only now, and side by side: the simulator would disturb the times of a chapter beside it.
        done = [paths[name] for name in names if name in paths and name not in failed]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            stamped = pool.map(lambda path: _attempt(path.stem, "stamped", self._stamp, path), done)
            return failed + [path.stem for path, ok in zip(done, stamped, strict=True) if not ok]

    def _record(self, name: str, chapter: Path | None) -> None:
        with tempfile.TemporaryDirectory(prefix="ladderkit-record-") as scratch:
            folder = Path(scratch, name)
            folder.mkdir()
            env = os.environ | {"LADDERKIT_BACKEND": self.backend, recording.VARIABLE: str(folder)}
            if chapter is None:
                for command in BENCH_COMMANDS:
                    subprocess.run([sys.executable, *command], env=env, cwd=self.root, check=True)
            else:
                notebook = chapters.run(chapter, env)
                outputs.tidy(notebook, self.root)
                stamps.sign(notebook, self.card, datetime.date.today().isoformat())
                _write(notebook, chapter)

            kept = stamps.measurements(self.root, name)
            shutil.rmtree(kept, ignore_errors=True)
            if any(folder.iterdir()):
                shutil.copytree(folder, kept)

    def _stamp(self, chapter: Path) -> None:
        notebook = nbformat.read(chapter, as_version=4)
        stamps.stamp(notebook, chapter, self.root)
        _write(notebook, chapter)


def _attempt(name: str, outcome: str, step: Callable[..., None], *arguments: object) -> bool:
    start, ok = time.monotonic(), True
    try:
        step(*arguments)
    except Exception as error:  # Such as a dead kernel: the other chapters still run.
        ok, outcome = False, f"FAILED\n{type(error).__name__}: {error}"
    print(f"{name}: {time.monotonic() - start:.0f} s, {outcome}", flush=True)
    return ok


def _write(notebook: NotebookNode, path: Path) -> None:
    write_atomically(path, nbformat.writes(notebook) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"such as 03_tiled or {BENCH}; the default is all")
    names = parser.parse_args().names
    os.environ["LADDERKIT_BACKEND"] = "gpu"
    try:
        if backend.named_card():
            raise LadderError(f"A rehearsal is no recording. Unset {backend.CARD_VARIABLE}.")
        failed = Recorder(stamps.ROOT, backend.current().device.name).record(names)
    except LadderError as error:
        print(error, file=sys.stderr)
        return 2
    if BENCH in (names or [BENCH]) and BENCH not in failed:
        benchmark(live=False).plot().save(stamps.ROOT / LADDER_PLOT)
    if failed:
        print(f"Not recorded: {' '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
