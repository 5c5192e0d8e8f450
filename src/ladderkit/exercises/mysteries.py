"""The kernels to diagnose in the chapter on the diagnosis loop. Nothing here gives one away."""

import difflib
import re
from pathlib import Path

from ..benchmarking.transcript import Transcript, transcript
from ..compiler.files import read_text
from ..compiler.scan import without_comments
from ..display import running_shell
from ..errors import InputError
from ..kernel import Kernel
from ..paths import KERNELS
from ..runtime.backend import Backend
from .tasks import TASKS
from .terms import launch_options, spell_launch

_SCRIPT = KERNELS / "support" / "launch.py"
_BOXES = {"A": [64, 64], "B": [64, 64]}
_LAUNCHES: dict[int, dict[str, object]] = {
    **{number: {"block": [32, 32], "tile": [32, 32]} for number in range(7)},
    7: {"block": [16, 16], "tile": [128, 128]},
    8: {"block": [32, 4], "tile": [32, 32], "multiples": [32, 32, 32]},
    9: {"block": [128, 1], "tile": [64, 128], "shared": 49152, "tensor_maps": _BOXES},
    10: {"block": [256, 1], "tile": [128, 128], "multiples": [128, 32, 128]},
    11: {"block": [32, 1], "grid": "cdiv(tokens,32)", "task": "causal_attention"},
}
# Shares of tokens in common: with a mystery, to be its copy, and by how much more than with another
_A_COPY, _PLAINLY = 0.9, 0.06
_MOST_TOKENS = 2000  # Comparing takes their square, and no mystery has as many.


class Mystery(Kernel):
    """A kernel to diagnose, which can hand you a copy of itself to fix."""

    def __init__(self, number: int) -> None:
        launch = _LAUNCHES[number]
        described = launch_options(launch | {"task": TASKS.get(str(launch.get("task")))})
        super().__init__(_path(number), **described, label=f"mystery {number}")
        self.number = number
        self.exercise = _exercise(number)
        options = spell_launch(launch | {"exercise": self.exercise})
        #: Its code as a `%%kernel` cell that makes `mine`
        self.cell = f"%%kernel mine {options}\n{self.source.rstrip()}"

    def edit(self) -> None:
        """Put `cell` into the notebook, below this one. Outside Jupyter, print it."""
        if shell := running_shell():
            shell.set_next_input(self.cell)
        else:
            print(self.cell)

    def run_under(self, tool: str, size: int, *, live: bool = True) -> Transcript:
        """What `TOOL python launch.py NUMBER SIZE` prints, for a product of size × size × size.

        `tool` is "ncu" or "compute-sanitizer", with its options. With `live=False`, or without a
        GPU, that tool or permission to use it, this gives the labelled recording.
        """
        if self.own_task:
            raise InputError(f"{_SCRIPT.name} launches a GEMM, and {self.label} is none.")
        command = f"{tool} python {_SCRIPT.name} {self.number} {size}"
        return transcript(command, _SCRIPT, self, live=live)

    def check_backend(self, backend: Backend) -> None:
        if self.tensor_maps and backend.name == "gpu":
            raise InputError(
                f"{self.label} is never launched on a GPU, where a faulty Hopper kernel can hang "
                "it. Use lk.verify(k, live=False), and fix a copy from k.edit()."
            )


def mystery(number: int) -> Mystery:
    """A kernel that is slow or wrong, for you to find out why. The book works number 0 through.

    `.edit()` gives you a copy in a cell, and `lk.grade("09_mystery_1", mine)` grades your fix.
    `.run_under("compute-sanitizer", size=100)` shows what that tool, or ncu, prints for it.
    """
    if type(number) is not int or number not in _LAUNCHES:
        raise InputError(f"The mysteries are numbered 0 to {max(_LAUNCHES)}, not {number!r}.")
    return Mystery(number)


def _path(number: int) -> Path:
    return KERNELS / "mysteries" / f"mystery_{number}.cu"


def _exercise(number: int) -> str:
    return f"09_mystery_{number}"


def other_mystery(name: str, source: str) -> str | None:
    """The mystery that `source` is plainly a copy of, if the exercise `name` is another one.

    Once fixed, some mysteries are the same program. Only a cell's --exercise tells those apart.
    """
    paths = {_exercise(number): _path(number) for number in _LAUNCHES}
    if name not in paths:
        return None
    mine = _tokens(source)[:_MOST_TOKENS]
    likeness = {
        mystery_name: difflib.SequenceMatcher(None, mine, _tokens(read_text(path)), False).ratio()
        for mystery_name, path in paths.items()
    }
    nearest = max(likeness, key=likeness.__getitem__)
    return nearest if likeness[nearest] > max(_A_COPY, likeness[name] + _PLAINLY) else None


def _tokens(source: str) -> list[str]:
    return re.findall(r"\w+|\S", without_comments(source))
