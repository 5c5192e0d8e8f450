"""`%%kernel`: type CUDA into a notebook cell, and get a `Kernel`."""

import argparse
import keyword
import re
import shlex
from collections.abc import Mapping
from typing import Any

from ..compiler.documents import kernel_cell, variable_in
from ..compiler.headers import Headers
from ..compiler.scan import Scan, without_comments
from ..display import notify, running_shell
from ..errors import CompileError, InputError, LadderError
from ..kernel import Kernel
from ..kernel.blank import Blank
from ..problems import Task
from .options import Parser, add_kernel_options, check_launch, load_kernel

# Such as `%kernel mine --block 32`, `%%kernal mine --block 32`, or such a line made a comment
MISSPELT_MAGIC = re.compile(r"^[ \t#/]*%[% ]*k\w+((?=.*--(?:block|tile|grid))[ \t].*)", re.M | re.I)


def parse_magic(line: str) -> argparse.Namespace:
    """The options after `%%kernel`."""
    parser = Parser(prog="%%kernel", add_help=False)
    parser.add_argument("variable")
    parser.add_argument("--task")
    parser.add_argument("--exercise")
    add_kernel_options(parser, required=True)
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"%%kernel {line}: {error}.") from error
    return parser.parse_args(words)


def kernel_from_cell(
    line: str,
    cell: str,
    above: str | None = None,
    variables: Mapping[str, Any] | None = None,
    headers: Headers | None = None,
) -> tuple[str, Kernel]:
    """The variable's name and the kernel, from the text after `%%kernel` and the cell's body.

    `above` is the text over the magic. With it, lines have the numbers that stand beside them.
    `variables` are the notebook's, among which `--task` names one. `headers` replaces `-I`.
    """
    options = parse_magic(line)
    name, above = options.variable, above or ""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot be the name of a Python variable.")
    if code := re.search(r"\S.*", Scan(above).code):
        raise InputError(
            f"Only comments and lines such as #define may stand above %%kernel, and `{code[0]}` "
            "does. Move CUDA below that line, and Python to a cell of its own."
        )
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
    options.include = headers or options.include
    kernel = load_kernel(f"{above}\n{cell}", options, name, task)
    kernel.exercise = options.exercise
    return name, kernel


def _magic_first(lines: list[str]) -> list[str]:
    """IPython sees a magic only on the first line. Its body becomes the whole cell, as typed."""
    parts = kernel_cell("".join(lines))
    return [f"%%kernel {parts.line}\n", *lines] if parts else lines


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._made: dict[str, str] = {}  # The variable of each cell, by the cell's id

    def kernel(self, line: str, cell: str) -> None:
        """%%kernel NAME --block X[,Y] --tile ROWS[,COLS] [--shared BYTES] [-D NAME=VALUE]

        Compiles the cell's CUDA to a Kernel called NAME. It takes the options of `ladderkit check`,
        `--task NAME` for an lk.Task of the notebook, and `--exercise NAME` if it answers only that.
        """
        variables = self._shell.user_ns
        above, _, body = kernel_cell(cell) or ("", line, cell)
        try:
            name, made = kernel_from_cell(line, body, above, variables)
            if isinstance(made, Blank):
                notify(made.reason)
            else:
                _ = made.binding  # This compiles it.
        except CompileError as error:
            text = str(error).replace("kernel.cu", "this cell", 1)
            raise type(error)(text, error.line) from None
        variables[name] = made

    def after_cell(self, result: Any) -> None:
        """If a kernel's cell has failed, the next must not judge what it made last time."""
        if result is None:
            return
        text, cell_id = result.info.raw_cell or "", getattr(result.info, "cell_id", None)
        parts, misspelt = kernel_cell(text), MISSPELT_MAGIC.search(text)
        line = parts.line if parts else misspelt[1] if misspelt else ""
        if result.success:
            self._made.update({cell_id: variable_in(line) if parts else ""} if cell_id else {})
            return
        error = result.error_before_exec or result.error_in_exec
        if isinstance(error, KeyboardInterrupt):
            cause = "It was interrupted."
        elif parts:
            cause = str(error).replace("this cell", "That cell", 1)
        else:
            cause = "It does not start with exactly %%kernel, so it was run as Python."
        variables = self._shell.user_ns
        for name in {variable_in(line), self._made.get(cell_id or "", "")} - {""}:
            if name not in variables or isinstance(variables[name], Kernel):
                advice = f"The cell that makes `{name}` failed. Fix it, and run it again."
                variables[name] = Blank(name, f"{advice}\n{cause}")


def register(shell: Any = None) -> None:
    """Add the magic if IPython is running, and show our errors without a Python traceback."""
    shell = shell or running_shell()
    if shell is None:
        return
    if any(
        getattr(transformer, "__module__", "") == __name__
        for transformer in shell.input_transformers_cleanup
    ):
        return  # Importing the package and loading it as an extension both come here.

    def without_traceback(error: object) -> list[str]:
        return [f"{type(error).__name__}: {error}"]

    magic = _Magic(shell)
    shell.events.register("post_run_cell", magic.after_cell)
    shell.input_transformers_cleanup.insert(0, _magic_first)
    shell.register_magic_function(magic.kernel, "cell", "kernel")
    LadderError._render_traceback_ = without_traceback  # type: ignore[attr-defined]
