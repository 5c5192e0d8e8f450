"""The book's files as the course published them, and any work that a reader has done on them."""

import contextlib
import subprocess
from pathlib import Path
from typing import NamedTuple

from . import notebooks


class Page(NamedTuple):
    published: bytes | None  # None if there is only the reader's version.
    readers: bytes | None = None
    base: bytes | None = None  # The published version that the reader began from


def read_book(book: Path) -> dict[str, Page]:
    """Each file that a reader's copy needs, by its name."""
    # In the middle of a pull, the files that had no conflict are already the newer ones.
    base = "MERGE_HEAD" if _exists(book, "MERGE_HEAD") else _last_published(book)
    listings = (
        _git(book, "diff", "--name-only", "--no-renames", "--relative", "-z", base, "--", "."),
        _git(book, "ls-files", "--others", "--exclude-standard", "-z"),
    )
    changed = b"".join(filter(None, listings)).decode(errors="replace").split("\0")
    pages = {}
    for path in sorted(book.rglob("*")):
        name = path.relative_to(book).as_posix()
        hidden = "." if path.suffix == ".svg" else "._"  # The landing page's plot is in _static.
        if path.is_file() and not any(part[0] in hidden for part in name.split("/")):
            pages[name] = _page(book, name, base if name in changed else None)
    return pages


def _page(book: Path, name: str, base: str | None) -> Page:
    """`base` is the commit that the file differs from, if it does."""
    content = (book / name).read_bytes()
    notebook = notebooks.parse(content)
    if base is None:
        is_edited = notebook and not notebooks.is_as_recorded(notebook)
        return Page(None, content) if is_edited and not is_tracked(book) else Page(content)
    published = _git(book, "show", f"{base}:./{name}")
    if not notebook:
        # After a conflict the file is unreadable, but git still has both sides whole.
        sides = (_git(book, "show", f":{stage}:./{name}") for stage in (3, 2))
        content = next((side for side in sides if side and side != published), content)
    same = published and notebooks.work_hash(content) == notebooks.work_hash(published)
    began_from = _git(book, "show", f":1:./{name}") or published  # They differ in a conflict.
    return Page(published, None if same else content, began_from)


def _last_published(book: Path) -> str:
    return (_git(book, "merge-base", "HEAD", "@{upstream}") or b"HEAD").decode().strip()


def clearing_commands(book: Path) -> str:
    """What lets `git pull` through. Git keeps the work too, as a stash or a branch."""
    is_detached = not (_git(book, "branch", "--show-current") or b"").strip()
    if is_detached and _exists(book, "REBASE_HEAD"):
        return "git rebase --abort && make update"  # Which then gives the rest
    is_merging = _exists(book, "MERGE_HEAD")
    commands = ["git merge --abort" if is_merging else "git reset -q -- book"]
    commands.append("git stash -u -- book")
    base = _last_published(book)
    if _git(book, "log", "--oneline", f"{base}..HEAD", "--", "."):
        head = (_git(book, "rev-parse", "--short", "HEAD") or b"").decode().strip()
        commands += [f"git branch -f my-work-{head}", f"git reset --keep {base[:12]}"]
    return " && ".join(commands)


def is_tracked(book: Path) -> bool:
    """Whether git can say which of the book's files are ours."""
    return bool(_git(book, "ls-files"))


def _exists(book: Path, commit: str) -> bool:
    return bool(_git(book, "rev-parse", "-q", "--verify", commit))


def _git(folder: Path, *arguments: str) -> bytes | None:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, check=True
        ).stdout
    return None
