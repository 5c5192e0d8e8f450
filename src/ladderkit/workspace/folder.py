"""The reader's own copy of the chapters. Nothing in it that they changed is ever overwritten."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..paths import COPIED, PACKAGE, RENAMED, write_atomically
from . import checkout, merging, notebooks, servers
from .checkout import Page
from .merging import Version
from .notebooks import work_hash

FORMAT_VERSION = 2
EARLIER = "earlier"  # The folder for versions that were set aside.
_RELEASED_CELLS = Path(__file__).with_name("released_cells.json")  # Format 1 did not keep these.
_BUSY, _PATIENCE = ".ladderkit-busy.lock", 60  # Seconds


class Workspace:
    """`directory`, brought up to date with `book` wherever the reader has changed nothing.

    A notebook says which version it stems from. For a file that does not, COPIED has the versions
    that were handed out. While a server has the folder open, no file is replaced unless `ask`,
    which is called at most once, gives leave.
    """

    def __init__(
        self, book: Path, directory: Path, ask: Callable[[], bool] = lambda: False
    ) -> None:
        if directory.resolve().is_relative_to(book.resolve()):
            raise InputError(f"{directory} is inside the book itself. Choose another folder.")
        self.directory = directory
        self.edited: list[str] = []
        self.newer: list[str] = []  # Those that the course has changed since, and were not replaced
        self.carried: dict[str, str] = {}  # Work found in the book itself, and where it went.
        self._pages = checkout.read_book(book)
        self.is_book_edited = any(page.readers for page in self._pages.values())
        self._files: dict[str, dict[str, Any]] = {}
        # Where neither git nor an install vouches for the book, a file from it may hold notes.
        self._is_certain = book.is_relative_to(PACKAGE) or checkout.is_tracked(book)
        self._is_open = functools.cache(lambda: servers.is_open(directory))
        self._may_replace = functools.cache(lambda: not self._is_open() or ask())
        with self._writing():
            self._survey()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / _BUSY, _PATIENCE):
                self._files = _read_record(self.directory / COPIED)
                try:
                    yield
                finally:  # Also after a failure: the files that were copied are not the reader's.
                    record = {"format_version": FORMAT_VERSION, "files": self._files}
                    write_atomically(self.directory / COPIED, json.dumps(record, indent=1))
        except Timeout:
            raise InputError(f"Another update is at work in {self.directory}.") from None
        except OSError as error:
            raise InputError(f"Cannot copy the chapters to {self.directory}: {error}") from error

    def _survey(self) -> None:
        self.edited, self.newer = [], []
        for name, page in self._pages.items():
            if page.readers:
                self._carry_over(name, page.readers, page)
            if page.published:
                self._refresh(name, page.published)
        for old in sorted(self._files.keys() | _released_cells().keys()):
            if not self._published(old) and self._published(_now(old)):
                self._retire(old)

    def _published(self, name: str) -> bytes | None:
        return self._pages[name].published if name in self._pages else None

    def _read(self, name: str) -> bytes | None:
        path = self.directory / name
        return path.read_bytes() if path.exists() else None

    def _write(self, name: str, content: bytes) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.directory / name, content)

    def _set_aside(self, name: str, content: bytes) -> str:
        path = Path(name)
        places = (f"{EARLIER}/{path.stem}.{n}{path.suffix}" for n in itertools.count(1))
        place = next(candidate for candidate in places if self._read(candidate) in (None, content))
        self._write(place, content)
        return place

    def _handed_out(self, name: str) -> list[Version]:
        """The newest first."""
        entry, released = self._files.get(name, {}), _first_release(name)
        known = [Version.load(saved) for saved in (entry, *entry.get("before", []))]
        return [replace(version, cells=version.cells or released.cells) for version in known]

    def _origin(self, name: str, found: bytes) -> Version:
        said = merging.signature(found)
        return said[1] if said else merging.likeliest(found, self._handed_out(name))

    def _hand_out(self, name: str, content: bytes | None, version: Version) -> None:
        """Write a file that stems from `version`. With None, it is there already."""
        if content is not None:
            self._write(name, merging.signed(content, name, version))
        before = [x for x in self._handed_out(name) if x.hash not in ("", version.hash)]
        entry = asdict(version) | {"before": [*map(asdict, before)]}
        self._files.setdefault(name, {}).update(entry)

    def _refresh(self, name: str, published: bytes) -> None:
        found, version = self._read(name), Version.of(published)
        if found is None:
            self._hand_out(name, published, version)
        elif version.is_exactly(found):
            is_unsigned = version.cells and merging.signature(found) != (name, version)
            self._hand_out(name, found if is_unsigned and not self._is_open() else None, version)
        elif not (origin := self._origin(name, found)).is_exactly(found):
            self.edited.append(name)
            if not origin.is_exactly(published):
                self.newer.append(name)
        elif self._may_replace():
            if not self._is_certain:
                self._set_aside(name, found)
            self._hand_out(name, published, version)
        else:
            self.newer.append(name)

    def _retire(self, old: str) -> None:
        """Remove a renamed chapter's old file, unless it is the reader's or they link to it."""
        if (found := self._read(old)) is None:
            return
        is_linked = any(Path(old).name.encode() in (self._read(x) or b"") for x in self.edited)
        if not self._origin(old, found).is_exactly(found):
            self.edited.append(old)
            self.newer.append(old)
        elif not is_linked and self._may_replace():
            if not self._is_certain:
                self._set_aside(old, found)
            (self.directory / old).unlink()

    def _carry_over(self, name: str, work: bytes, page: Page) -> None:
        entry, found = self._files.setdefault(name, {}), self._read(name)
        if entry.get("carried") == work_hash(work) and (found or self._published(_now(name))):
            return
        is_free = found is None or (
            (
                self._origin(name, found).is_exactly(found)
                or work_hash(found) in (entry.get("carried"), work_hash(work))
            )
            and self._may_replace()
        )
        known = [*map(Version.of, filter(None, [page.base])), _first_release(name)]
        said = merging.signature(work)
        version = said[1] if said else merging.likeliest(work, known)
        if is_free and (notebooks.parse(work) or not name.endswith(".ipynb")):
            self._hand_out(name, work, version)
            self.carried[name] = name
        else:
            self.carried[name] = self._set_aside(name, merging.signed(work, name, version))
        entry["carried"] = work_hash(work)

    def update(self, wanted: Sequence[str] = ()) -> list[str]:
        """Take the newer version of these chapters, or of all. Gives a sentence on each.

        The path of any other copy of a chapter, such as a duplicate, updates that where it is.
        """
        copies = [Path(x).resolve() for x in wanted if x.endswith(".ipynb") and Path(x).is_file()]
        named = [asked for asked in wanted if Path(asked).resolve() not in copies]
        stems = {Path(name).stem for name in self._pages}
        if unknown := [asked for asked in named if Path(_now(asked)).stem not in stems]:
            chapters = " ".join(Path(name).stem for name in self.newer) or "none"
            raise InputError(f"There is no chapter {unknown[0]}. With a newer version: {chapters}.")
        own = {(self.directory / name).resolve() for name in self._files}
        chosen = {Path(_now(str(asked))).stem for asked in (*named, *own.intersection(copies))}
        with self._writing():
            self._survey()  # Another update may have run meanwhile.
            # A renamed chapter goes last, into its new file as that is once up to date.
            taken = [x for x in self.newer if not wanted or Path(_now(x)).stem in chosen]
            others = [copy for copy in copies if copy not in own]
            if (taken or others) and not self._may_replace():
                raise InputError(
                    f"JupyterLab has {self.directory} open, so nothing in it was replaced. Save "
                    "your notebooks, stop JupyterLab and update again; or give leave with --force."
                )
            return [*map(self._take, taken), *map(self._take_copy, others)]

    def _take(self, name: str) -> str:
        found, now = self._read(name) or b"", _now(name)
        content = published = self._published(now) or b""
        if now != name:  # The reader may have begun on the new file too.
            content = self._read(now) or published
            if now in self.edited:
                self._set_aside(now, content)
        version = self._origin(now, content) if now != name else Version.of(published)
        content, said = self._merged(name, found, content, self._origin(name, found))
        self._hand_out(now, content, version)
        if now != name:
            (self.directory / name).unlink()
        self.newer.remove(name)
        return f"{name} is {'up to date' if now == name else f'now {now}'}{said}"

    def _take_copy(self, path: Path) -> str:
        found = path.read_bytes()
        chapter, origin = merging.signature(found) or ("", Version())
        if not (published := self._published(chapter := _now(chapter))):
            raise InputError(f"{path} does not say which chapter of the course it stems from.")
        if origin.is_exactly(published):
            return f"{path} has the newest version already."
        content, said = self._merged(path.name, found, published, origin)
        write_atomically(path, merging.signed(content, chapter, Version.of(published)))
        return f"{path} is up to date{said}"

    def _merged(self, name: str, found: bytes, new: bytes, origin: Version) -> tuple[bytes, str]:
        """`new` with the reader's cells, and the end of a sentence on them."""
        place, kept = self._set_aside(name, found), 0
        if (mine := notebooks.parse(found)) and (ours := notebooks.parse(new)):
            merged, kept = merging.merge(mine, ours, origin)
            new = notebooks.serialized(merged)
        cells = f", with {kept} cell{'s' if kept > 1 else ''} of yours" if kept else ""
        return new, f"{cells}. Your earlier copy is {place}."


def _now(name: str) -> str:
    """What the course calls that file today."""
    path = Path(name)
    return path.with_stem(RENAMED[path.stem]).as_posix() if path.stem in RENAMED else name


@functools.cache
def _released_cells() -> dict[str, str]:
    return dict(json.loads(_RELEASED_CELLS.read_bytes()))


def _first_release(name: str) -> Version:
    cells = {_now(old): cells for old, cells in _released_cells().items()}
    return Version(cells=cells.get(_now(name), ""))


def _read_record(path: Path) -> dict[str, dict[str, object]]:
    try:
        record = dict(json.loads(path.read_bytes()))
        version = record.get("format_version", 1)
        if version == 1:
            return {name: {"hash": value} for name, value in record.items()}
        if version == FORMAT_VERSION:
            return {name: dict(entry) for name, entry in dict(record["files"]).items()}
    except (OSError, ValueError, TypeError, KeyError):
        return {}  # Then every file that differs, and does not say, counts as the reader's.
    raise InputError(
        f"{path} has format version {version}; this ladderkit reads up to {FORMAT_VERSION}."
    )
