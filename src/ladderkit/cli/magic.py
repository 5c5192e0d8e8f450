"""`%%kernel`: type CUDA into a notebook cell, and get a `Kernel`."""

import argparse
import keyword
import shlex
from collections.abc import Mapping
from typing import Any

from ..compiler.scan import without_comments
from ..display import notify, running_shell
from ..errors import CompileError, InputError, LadderError
from ..kernel import Kernel, Task
from ..kernel.blank import WHAT_TO_DO, Blank
from .options import Parser, add_kernel_options, check_launch, load_kernel


def parse_magic(line: str) -> argparse.Namespace:
    """The options after `%%kernel`."""
    parser = Parser(prog="%%kernel", add_help=False)
    parser.add_argument("variable")
    parser.add_argument("--task")
    add_kernel_options(parser, required=True)
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"%%kernel {line}: {error}.") from error
    return parser.parse_args(words)


def kernel_from_cell(
    line: str, cell: str, above: int = 0, variables: Mapping[str, Any] | None = None
) -> tuple[str, Kernel]:
    """The variable's name and the kernel, from the text after `%%kernel` and the cell's body.

    `above` counts the blank lines over the magic, so that lines have the numbers beside them.
    `variables` are the notebook's, among which `--task` names one.
    """
    options = parse_magic(line)
    name = options.variable
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot be the name of a Python variable.")
    check_launch(options)
    task = (variables or {}).get(options.task)
    if options.task and not isinstance(task, Task):
        raise InputError(
            f"The notebook has no lk.Task called {options.task}. Has the cell that makes it run?"
        )
    if options.task == name:
        raise InputError(f"The kernel would replace the task {name}. Give it another name.")
    if not without_comments(cell).strip():
        return name, Blank(name)
    return name, load_kernel("\n" * (above + 1) + cell, options, name, task)


def _with_a_body(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic that has nothing at all below it."""
    is_bare = len(lines) == 1 and lines[0].split()[:1] == ["%%kernel"]
    return [*lines, "\n"] if is_bare else lines


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell, self._above = shell, 0

    def before_cell(self, info: Any) -> None:
        """IPython drops a cell's leading blank lines before a magic sees it."""
        text = info.raw_cell or ""
        self._above = text.removesuffix(text.lstrip()).count("\n")

    def kernel(self, line: str, cell: str) -> None:
        """%%kernel NAME --block X[,Y] --tile ROWS[,COLS] [--shared BYTES] [-D NAME=VALUE]

        Compiles the cell's CUDA to a Kernel called NAME. It takes the options of `ladderkit check`,
        and `--task NAME` for an lk.Task of the notebook.
        """
        variables = self._shell.user_ns
        # If this cell fails, the next must not judge the kernel that it made last time.
        for word in line.split():
            if isinstance(old := variables.get(word), Kernel) and word in (
                old.name,
                line.split()[0],
            ):
                del variables[word]
        try:
            name, made = kernel_from_cell(line, cell, self._above, variables)
            if isinstance(made, Blank):
                notify(WHAT_TO_DO)
            else:
                _ = made.binding  # This compiles it.
        except CompileError as error:
            text = str(error).replace("kernel.cu", "this cell", 1)
            raise type(error)(text, error.line) from None
        variables[name] = made


def register(shell: Any = None) -> None:
    """Add the magic if IPython is running, and show our errors without a Python traceback."""
    shell = shell or running_shell()
    if shell is None:
        return

    def without_traceback(error: Any) -> list[str]:
        return [f"{type(error).__name__}: {error}"]

    magic = _Magic(shell)
    shell.events.register("pre_run_cell", magic.before_cell)
    shell.input_transformers_cleanup.append(_with_a_body)
    shell.register_magic_function(magic.kernel, "cell", "kernel")
    LadderError._render_traceback_ = without_traceback  # type: ignore[attr-defined]
