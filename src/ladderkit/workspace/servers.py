"""Whether a Jupyter server has a folder open, and so may hold work that is not saved."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

_OPEN = ".ladderkit-open.lock"


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Mark the folder as open, in a way that any user's or container's update can see."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(Timeout):  # Another server has it open too.
            held.enter_context(FileLock(folder / _OPEN, timeout=1))
        yield


def is_open(folder: Path) -> bool:
    """By `ladderkit lab`, or by any other server of this user's that can reach it."""
    from jupyter_server.serverapp import list_running_servers

    try:
        with FileLock(folder / _OPEN, timeout=0):
            pass
    except Timeout:
        return True
    roots = [
        Path(server["root_dir"]).resolve()
        for server in list_running_servers()
        if "root_dir" in server
    ]
    folder = folder.resolve()
    return any(folder.is_relative_to(root) or root.is_relative_to(folder) for root in roots)
