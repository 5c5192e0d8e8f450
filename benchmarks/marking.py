"""How long `ladderkit grade` takes over a class, by the clock. Exits with 1 if it misses its aim.

Every submission has its own text and the cache starts empty, so each is compiled afresh.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ladderkit.exercises import Exercise

STUDENTS, AIM_SECONDS, CORES = 60, 180, 2
EXERCISE = Exercise.named("04_outer_product")
# Half the class is right. The rest race, read past an edge, use a wrong index, or do not compile.
MISTAKES = [
    *[("", "")] * 4,
    ("__syncthreads();", ""),
    ("< M", "<= M"),
    ("4 * y + i", "y + i"),
    ("float", "flaot"),
]


def hand_in(folder: Path) -> list[str]:
    source, files = EXERCISE.solution().source, []
    for number, (old, new) in zip(range(STUDENTS), itertools.cycle(MISTAKES)):
        assert old in source
        text = f"{source.replace(old, new)}\n// Student {number}\n"
        files.append(f"{number}.ipynb" if number % 3 else f"{number}.cu")
        if number % 3:
            magic = "%%kernel mine --block 16,16 --tile 64,64\n"
            text = json.dumps({"cells": [{"cell_type": "code", "source": magic + text}]})
        (folder / files[-1]).write_text(text, encoding="utf-8")
    return files


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ladderkit", "grade", EXERCISE.name, f"--jobs={CORES}"]
        command += hand_in(Path(folder))
        environment = {**os.environ, "LADDERKIT_CACHE": f"{folder}/cache"}
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    summary = (done.stdout or done.stderr).splitlines()[-1]
    print(
        f"{STUDENTS} submissions, {CORES} at a time: {seconds:.0f} s (aim {AIM_SECONDS}). {summary}"
    )
    return int(seconds > AIM_SECONDS or done.returncode != 1)


if __name__ == "__main__":
    sys.exit(main())
