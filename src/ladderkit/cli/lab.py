"""Open the course in JupyterLab."""

import contextlib
import importlib.util
import os
import secrets
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError, SetupError
from ..paths import BOOK, COURSE, IN_CHECKOUT, ROOT
from ..workspace import Workspace, checkout, servers

FIRST_CHAPTER = "academy/01_learning_path.ipynb"
# Our kernel, extension and default settings. The reader's own settings still come first.
JUPYTER = Path(__file__).with_name("jupyter")


def open_course(directory: Path | None = None, *, in_place: bool = False) -> int:
    """Serve the chapters on localhost until the reader stops it, and return the exit status.

    They are first copied to `directory`. `in_place` opens a checkout's own, for its authors.
    """
    if importlib.util.find_spec("jupyterlab") is None:
        raise SetupError("JupyterLab is not installed. Run `python -m pip install jupyterlab`.")
    if in_place:
        if directory or not IN_CHECKOUT:
            raise InputError("--in-place opens a checkout's own chapters, and takes no folder.")
        return _serve(ROOT, f"{BOOK.name}/{FIRST_CHAPTER}")
    workspace = open_workspace(directory)
    notice = ""
    if workspace.newer:
        print(_update_notice(workspace, directory))
        # JupyterLab cuts a notification at 140 characters.
        more = f" and {len(workspace.newer) - 1} more" if len(workspace.newer) > 1 else ""
        notice = (
            f"There is a newer version of {Path(workspace.newer[0]).stem}{more}. The terminal says "
            "how to take it and keep your answers."
        )
    with servers.holding(workspace.directory):
        return _serve(workspace.directory, FIRST_CHAPTER, notice)


def ask_leave() -> bool:
    """Whether the reader lets an update go ahead under a running JupyterLab."""
    question = (
        "JupyterLab has your copy open. Save each notebook now, and reload it afterwards "
        "(File > Reload Notebook from Disk).\nGo ahead? [y/N] "
    )
    with contextlib.suppress(EOFError):
        return sys.stdin.isatty() and input(question).strip().lower() in ("y", "yes")
    return False


def open_workspace(directory: Path | None, ask: Callable[[], bool] = lambda: False) -> Workspace:
    """Make or refresh the reader's copy, and say what became of their work."""
    workspace = Workspace(BOOK, (directory or COURSE).expanduser().resolve(), ask)
    print(f"Your copy of the chapters is in {workspace.directory}.")
    for name, place in workspace.carried.items():
        print(f"Your work in book/{name} is now in {workspace.directory / place}.")
    if workspace.is_book_edited and checkout.is_tracked(BOOK):
        commands = checkout.clearing_commands(BOOK)
        print(f"To let `git pull` through, and lose nothing, run `{commands}` in {BOOK.parent}.")
    if workspace.edited:
        print(f"Kept as you left them (delete one to get it anew): {', '.join(workspace.edited)}")
    return workspace


def _update_notice(workspace: Workspace, directory: Path | None) -> str:
    command = "make update" if IN_CHECKOUT else "ladderkit update"
    if directory:
        command = f"ladderkit update --in {shlex.quote(str(workspace.directory))}"
    names = ", ".join(Path(name).stem for name in workspace.newer)
    return (
        f"There is a newer version of {names}. To take it and keep your answers, stop JupyterLab "
        f"and run `{command}`."
    )


def _serve(root: Path, chapter: str, notice: str = "") -> int:
    for search in ("JUPYTER_PATH", "JUPYTER_CONFIG_PATH"):
        os.environ[search] = os.pathsep.join(filter(None, [str(JUPYTER), os.environ.get(search)]))
    from jupyterlab.labapp import LabApp

    token = secrets.token_hex(24)
    server = LabApp.initialize_server(
        argv=[
            "--ServerApp.ip=127.0.0.1",
            f"--IdentityProvider.token={token}",
            f"--ServerApp.root_dir={root}",
            f"--LabApp.default_url=/lab/tree/{chapter}",
            "--ServerApp.allow_root=True",  # Rented GPUs and containers often have no other user.
            "--ServerApp.log_level=WARN",
            "--LabApp.log_level=WARN",
        ]
    )
    server.web_app.settings.setdefault("page_config_data", {})["ladderkitNotice"] = notice
    directions = (
        f"The course is at\n\n    {server.connection_url}lab/tree/{chapter}?token={token}\n\n"
        f"From another machine, first run `ssh -L {server.port}:127.0.0.1:{server.port} HOST`.\n"
        "Press Ctrl-C twice to stop."
    )
    server.io_loop.add_callback(print, directions, flush=True)  # Once it is listening.
    server.start()
    return 0
