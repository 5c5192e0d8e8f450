"""Find the kernels in a file that a student has handed in. A notebook is read, and never run."""

import contextlib
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ..compiler.documents import KernelCell, code_cells, kernel_cell, variable_in
from ..compiler.files import read_text
from ..compiler.headers import Headers
from ..compiler.scan import Scan
from ..compiler.source import Source
from ..errors import InputError, LadderError
from ..exercises import Exercise
from ..kernel import Kernel
from ..kernel.options import launch_shape
from .magic import MISSPELT_MAGIC, kernel_from_cell, parse_magic

# The exercise's name, and the variable, if the kernel is a plain one
_GRADE_CALL = re.compile(
    r"""^[^#\n]*?\bgrade\(\s*(?:name\s*=\s*)?(?:\w*Path\()?r?["'](.+?)["']\)?\s*,"""
    r"""\s*(?:kernel\s*=\s*)?(?:(\w+)\s*,?\s*\))?""",
    re.M,
)
# What a browser or a file manager adds to the name of a second copy
_COPY_MARK = re.compile(r"(?: ?\(\d+\)|(?: -)? copy(?: \d+)?)+$", re.I)


class Call(NamedTuple):
    """One of lk.grade."""

    number: int
    variable: str
    is_ours: bool  # It names the exercise that is being marked.


class Cell(NamedTuple):
    """A cell that makes a kernel. Without `parts`, it cannot be read."""

    number: int  # Among all the notebook's cells, from 1
    variable: str
    parts: KernelCell | None

    @property
    def exercise(self) -> str:
        found = self.parts and re.search(r"--exercise[ =]\s*(\S+)", self.parts.line)
        return found[1] if found else ""

    def kernel(self, exercise: Exercise, headers: Headers | None) -> Kernel:
        if not self.parts:
            raise InputError(
                f"Cell {self.number} makes `{self.variable}`, but is no %%kernel cell that can be "
                "read. Its Python is never run."
            )
        above, line, body = self.parts
        line = re.sub(r"--task[ =]\s*\S+", "", line)  # The exercise's takes its place.
        line += " --task the-task" if exercise.task else ""
        return kernel_from_cell(line, body, above, {"the-task": exercise.own_task}, headers)[1]

    def is_launched_as(self, launch: dict[str, object]) -> bool:
        wanted = (launch["block"], launch.get("tile", 16), 0)
        try:
            options = parse_magic(self.parts.line if self.parts else "")
            given = (options.block, options.tile or 16, 0)
            return launch_shape(given, {}) == launch_shape(wanted, {})
        except LadderError:
            return False


def submitted(
    path: Path,
    exercise: Exercise,
    notes: list[str],
    headers: Headers | None = None,
    name: str | None = None,
) -> Kernel:
    """The kernel of a notebook or a file. Adds to `notes` any choice that had to be made."""
    text = read_text(path)
    if _is_notebook(path):
        if cell := _cell_meant(code_cells(text, path.name), exercise, notes):
            return cell.kernel(exercise, headers)
    elif parts := kernel_cell(text):  # A cell, saved as a file
        return Cell(1, "", parts).kernel(exercise, headers)
    return exercise.launched(path, include=headers or (), name=name)


def kernel_names(path: Path, headers: Headers) -> list[str]:
    """The kernels of a .cu file that could be meant. A cell says for itself which it means."""
    if _is_notebook(path) or kernel_cell(read_text(path)):
        return []
    return list(dict.fromkeys(kernel.qualified for kernel in Source(path, headers).candidates))


def calls_grade(path: Path, exercise: Exercise) -> bool:
    """Whether it is a notebook that passes a kernel to lk.grade for this exercise."""
    with contextlib.suppress(InputError):
        sources = code_cells(read_text(path), path.name) if _is_notebook(path) else {}
        return any(call.is_ours for call in _calls(sources, exercise))
    return False


def _is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def _cell_meant(sources: dict[int, str], exercise: Exercise, notes: list[str]) -> Cell | None:
    """None if the notebook has no %%kernel line at all, and no call of lk.grade."""
    cells = [cell for number, source in sources.items() for cell in _cells(number, source)]
    magics = [cell for cell in cells if cell.parts or MISSPELT_MAGIC.search(sources[cell.number])]
    if not (magics or _calls(sources, exercise)):
        return None
    graded, elsewhere = _graded_cells(cells, sources, exercise)
    free = [cell for cell in magics if cell in graded or cell not in elsewhere]
    if graded:
        names = {cell.variable for cell in graded}
        meant = [cell for cell in free if cell.variable in names and cell not in graded] + graded
    elif free:
        named = [cell for cell in free if cell.variable == exercise.cell]
        alike = [cell for cell in free if not cell.parts or cell.is_launched_as(exercise.launch)]
        meant = named or alike or free
    else:
        raise InputError(f"Each %%kernel cell is graded as another exercise than {exercise.name}.")
    *others, cell = dict.fromkeys(meant)
    notes += [f"Cell {cell.number} (`{cell.variable}`) was marked."] if cell.parts else []
    if others:
        listed = ", ".join(f"{cell.number} (`{cell.variable}`)" for cell in others)
        notes.append(f"Several cells could be meant: also {listed}.")
    return cell


def _cells(number: int, source: str) -> list[Cell]:
    """One for each variable that the cell may give a kernel."""
    if parts := kernel_cell(source):
        return [Cell(number, variable_in(parts.line), parts)]
    if misspelt := MISSPELT_MAGIC.search(source):
        return [Cell(number, variable_in(misspelt[1]), None)]
    return [Cell(number, name, None) for name in re.findall(r"(?m)^(\w+) *=(?!=)", source)]


def _calls(sources: dict[int, str], exercise: Exercise) -> list[Call]:
    found = [
        (number, _stem(name), variable)
        for number, source in sources.items()
        for name, variable in _GRADE_CALL.findall(source)
    ]
    own, stems = _stem(exercise.name), {stem for _, stem, _ in found}
    # A second download may also be hw1-1.json, which beside hw1.json is another exercise.
    ours = stems & {own} or {x for x in stems if re.fullmatch(rf"{re.escape(own)}[- ]\d", x)}
    return [Call(number, variable, stem in ours) for number, stem, variable in found]


def _graded_cells(
    cells: list[Cell], sources: dict[int, str], exercise: Exercise
) -> tuple[list[Cell], list[Cell]]:
    """The cells that the notebook gives as answers to this exercise, and those to others."""
    declared = [cell for cell in cells if cell.exercise == exercise.name]
    elsewhere = [cell for cell in cells if cell.exercise not in ("", exercise.name)]
    graded = []
    for call in _calls(sources, exercise):
        same = [cell for cell in cells if cell.variable == call.variable]
        made = [cell for cell in same if cell.number <= call.number][-1:] or same[:1]
        if call.variable and not made:  # The cell right over the call may have been renamed.
            made = [cell for cell in cells if cell.number == call.number - 1 and cell.parts]
        since = range(made[0].number + 1, call.number) if made else ()
        if call.is_ours and (bare := [n for n in since if _is_bare_cuda(sources.get(n, ""))]):
            made = [Cell(bare[-1], call.variable, None)]
        if not call.is_ours:
            elsewhere += made
        elif not (made or declared):
            raise InputError(
                f"Cell {call.number} grades a kernel that no %%kernel cell makes. The notebook's "
                "Python is never run."
            )
        else:  # Mysteries share one variable, so their order in the notebook proves little.
            graded += [cell for cell in made if cell in declared or not declared]
    return graded or declared, elsewhere


def _is_bare_cuda(source: str) -> bool:
    """Whether it is a kernel that has lost its %%kernel line."""
    is_quoted = '"""' in source or "'''" in source
    return "__global__" in Scan(source).code and not (is_quoted or kernel_cell(source))


def _stem(name: str) -> str:
    return _COPY_MARK.sub("", PureWindowsPath(name).stem).lower()  # It takes either kind of slash.
