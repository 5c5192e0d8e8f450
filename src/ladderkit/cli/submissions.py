"""Find the kernel that a student has handed in. Their notebook is read as text, and never run."""

import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ..compiler.documents import code_cells
from ..compiler.files import read_text
from ..errors import InputError, LadderError
from ..exercises import Exercise
from ..kernel import Kernel
from ..kernel.options import launch_shape
from .magic import kernel_from_cell, parse_magic

_MAGIC = re.compile(r"(\s*)%%kernel\b(.*)\n?")
_GRADE_CALL = re.compile(
    r"""^[^#\n]*?\bgrade\(\s*(?:name\s*=\s*)?r?["'](.+?)["']\s*,\s*(?:kernel\s*=\s*)?(\w*)""", re.M
)


class Cell(NamedTuple):
    number: int  # Among all the notebook's cells, from 1
    magic: re.Match[str]

    @property
    def variable(self) -> str:
        return "".join(self.magic[2].split()[:1])

    def kernel(self, exercise: Exercise) -> Kernel:
        line = re.sub(r"--task[ =]\s*\S+", "", self.magic[2])  # The exercise's takes its place.
        line += " --task the-task" if exercise.task else ""
        body, above = self.magic.string[self.magic.end() :], self.magic[1].count("\n")
        return kernel_from_cell(line, body, above, {"the-task": exercise.own_task})[1]

    def is_launched_as(self, launch: dict[str, object]) -> bool:
        wanted = (launch["block"], launch.get("tile", 16), 0)
        try:
            options = parse_magic(self.magic[2])
            given = (options.block, options.tile or 16, 0)
            return launch_shape(given, {}) == launch_shape(wanted, {})
        except LadderError:
            return False


def submitted(path: Path, exercise: Exercise, notes: list[str]) -> Kernel:
    """The kernel of a notebook or a file. Adds to `notes` any choice that had to be made."""
    text = read_text(path)
    if path.suffix.lower() == ".ipynb":
        sources = code_cells(text, path.name)
        cells = [Cell(n, found) for n, each in sources.items() if (found := _MAGIC.match(each))]
        if cells:
            *others, cell = _candidates(cells, sources, exercise)
            notes.append(f"Cell {cell.number} (`{cell.variable}`) was marked.")
            if others:
                listed = ", ".join(f"{each.number} (`{each.variable}`)" for each in others)
                notes.append(f"Several cells could be meant: also {listed}.")
            return cell.kernel(exercise)
    elif found := _MAGIC.match(text):  # A cell, saved as a file
        return Cell(1, found).kernel(exercise)
    kernel = exercise.launched(path)
    notes += kernel.notes
    return kernel


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem  # Which takes either kind of slash


def _candidates(cells: list[Cell], sources: dict[int, str], exercise: Exercise) -> list[Cell]:
    """The cells that could be meant, with the likeliest last."""
    graded, elsewhere, names = [], [], [exercise.cell]
    for number, source in sources.items():
        for name, variable in _GRADE_CALL.findall(source):
            above = [x for x in cells if x.variable == variable and x.number < number][-1:]
            if _stem(name) == _stem(exercise.name):
                graded += above
                names.append(variable)
            else:
                elsewhere += above
    free = [each for each in cells if each in graded or each not in elsewhere]
    if not free:
        raise InputError(f"Each %%kernel cell is graded as another exercise than {exercise.name}.")
    named = [each for each in free if each.variable in names]
    alike = [each for each in free if each.is_launched_as(exercise.launch)]
    return sorted(named or alike or free, key=lambda each: each in graded)
