"""The reader's own copy of the chapters. Nothing in it that they changed is ever overwritten."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..paths import COPIED, PACKAGE, RENAMED, write_atomically
from . import checkout, notebooks
from .notebooks import work_hash

FORMAT_VERSION = 2
EARLIER = "earlier"  # The folder for versions that were set aside.
_RELEASED_CELLS = Path(__file__).with_name("released_cells.json")  # Format 1 did not keep these.


class Workspace:
    """`directory`, brought up to date with `book` wherever the reader has changed nothing.

    For each file, COPIED keeps the `hash` and the `cells` of the version that it stems from.
    """

    def __init__(self, book: Path, directory: Path) -> None:
        if directory.resolve().is_relative_to(book.resolve()):
            raise InputError(f"{directory} is inside the book itself. Choose another folder.")
        self.directory = directory
        self.edited: list[str] = []
        self.newer: list[str] = []  # Those of the edited that the course has changed since.
        self.carried: dict[str, str] = {}  # Work found in the book itself, and where it went.
        self._pages, self._files = checkout.read_book(book), _read_record(directory / COPIED)
        # Where neither git nor an install vouches for the book, a file from it may hold notes.
        self._is_certain = book.is_relative_to(PACKAGE) or checkout.is_tracked(book)
        with self._writing():
            for name, page in self._pages.items():
                if page.readers:
                    self._carry_over(name, page.readers, page.published)
                if page.published:
                    self._refresh(name, page.published)
            for old in sorted(self._files.keys() | _released_cells().keys()):
                if old not in self._pages and _now(old) in self._pages:
                    self._retire(old)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            try:
                yield
            finally:  # Also after a failure: the files that were copied are not the reader's.
                record = {"format_version": FORMAT_VERSION, "files": self._files}
                write_atomically(self.directory / COPIED, json.dumps(record, indent=1))
        except OSError as error:
            raise InputError(f"Cannot copy the chapters to {self.directory}: {error}") from error

    def _read(self, name: str) -> bytes | None:
        path = self.directory / name
        return path.read_bytes() if path.exists() else None

    def _write(self, name: str, content: bytes) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.directory / name, content)

    def _set_aside(self, name: str, content: bytes) -> str:
        path = Path(name)
        places = (f"{EARLIER}/{path.stem}.{n}{path.suffix}" for n in itertools.count(1))
        place = next(each for each in places if self._read(each) in (None, content))
        self._write(place, content)
        return place

    def _stems_from(self, name: str, version: bytes) -> bool:
        # Format 1 hashed the whole file.
        hashes = (work_hash(version), hashlib.sha256(version).hexdigest())
        return self._files.get(name, {}).get("hash") in hashes

    def _note_origin(self, name: str, published: bytes) -> None:
        cells = (notebooks.parse(published) or {}).get("cells", [])
        origin = {"hash": work_hash(published), "cells": " ".join(map(notebooks.cell_hash, cells))}
        self._files.setdefault(name, {}).update(origin)

    def _base(self, name: str) -> set[str]:
        released = {_now(old): cells for old, cells in _released_cells().items()}.get(
            _now(name), ""
        )
        return set(self._files.get(name, {}).get("cells", released).split())

    def _refresh(self, name: str, published: bytes) -> None:
        found = self._read(name)
        if found is None or work_hash(found) == work_hash(published):
            if found is None:
                self._write(name, published)
        elif self._stems_from(name, found):
            if not self._is_certain:
                self._set_aside(name, found)
            self._write(name, published)
        else:
            self.edited.append(name)
            if not self._stems_from(name, published):
                self.newer.append(name)
                return
        self._note_origin(name, published)

    def _retire(self, old: str) -> None:
        """Remove a renamed chapter's old file, unless it is the reader's or they link to it."""
        if (found := self._read(old)) is None:
            self._files.pop(old, None)
        elif not self._stems_from(old, found):
            self.edited.append(old)
            self.newer.append(old)
        elif not any(Path(old).name.encode() in (self._read(each) or b"") for each in self.edited):
            if not self._is_certain:
                self._set_aside(old, found)
            self._remove(old)

    def _remove(self, name: str) -> None:
        (self.directory / name).unlink()
        self._files.pop(name, None)

    def _carry_over(self, name: str, work: bytes, published: bytes | None) -> None:
        entry, found = self._files.setdefault(name, {}), self._read(name)
        if entry.get("carried") == work_hash(work) and (found or published):
            return
        is_free = (
            not found
            or self._stems_from(name, found)
            or work_hash(found) in (entry.get("carried"), work_hash(work))
        )
        notebook = notebooks.parse(work)
        if is_free and (notebook or not name.endswith(".ipynb")):
            self._write(name, work)
            self._files[name], self.carried[name] = {}, name
            if published and not self._is_older(name, work, published):
                self._note_origin(name, published)
        else:
            self.carried[name] = self._set_aside(name, work)
        self._files[name]["carried"] = work_hash(work)

    def _is_older(self, name: str, work: bytes, published: bytes) -> bool:
        """Whether the work was done on the first release, and not on what is published now."""
        mine, new = (
            set(map(notebooks.cell_hash, (notebooks.parse(each) or {}).get("cells", [])))
            for each in (work, published)
        )
        return len(mine & self._base(name)) > len(mine & new)

    def update(self, wanted: Sequence[str] = ()) -> list[str]:
        """Take the newer version of these chapters, or of all. Gives a sentence on each."""
        stems = {Path(name).stem for name in self._pages}
        if unknown := [each for each in wanted if Path(_now(each)).stem not in stems]:
            chapters = " ".join(Path(name).stem for name in self.newer) or "none"
            raise InputError(f"There is no chapter {unknown[0]}. With a newer version: {chapters}.")
        chosen = {Path(_now(each)).stem for each in wanted or self.newer}
        with self._writing():
            return [self._take(name) for name in [*self.newer] if Path(_now(name)).stem in chosen]

    def _take(self, name: str) -> str:
        found, published = self._read(name), self._pages[now := _now(name)].published
        assert found is not None and published
        place = self._set_aside(name, found)
        content = published
        if now != name:  # The reader may have begun on the new file too.
            content = self._read(now) or published
            if now in self.edited:
                self._set_aside(now, content)
        mine, new, kept = notebooks.parse(found), notebooks.parse(content), 0
        if mine and new:
            merged, kept = notebooks.merge(mine, new, self._base(name))
            content = (json.dumps(merged, indent=1, ensure_ascii=False) + "\n").encode()
        self._write(now, content)
        if now == name:
            self._note_origin(name, published)
        else:
            self._remove(name)
        self.newer.remove(name)
        cells = f", with {kept} cell{'s' * (kept > 1)} of yours" * bool(kept)
        state = "up to date" if now == name else f"now {now}"
        return f"{name} is {state}{cells}. Your earlier copy is {place}."


def _now(name: str) -> str:
    """What the course calls that file today."""
    stem = Path(name).stem
    return name.replace(stem, RENAMED.get(stem, stem))


def _released_cells() -> dict[str, str]:
    return dict(json.loads(_RELEASED_CELLS.read_bytes()))


def _read_record(path: Path) -> dict[str, dict[str, Any]]:
    try:
        record = dict(json.loads(path.read_bytes()))
        version = record.get("format_version", 1)
        if version == 1:
            return {name: {"hash": value} for name, value in record.items()}
        if version == FORMAT_VERSION:
            return {name: dict(entry) for name, entry in dict(record["files"]).items()}
    except (OSError, ValueError, TypeError, KeyError):
        return {}  # Then every file that differs counts as the reader's.
    raise InputError(
        f"{path} has format version {version}; this ladderkit reads up to {FORMAT_VERSION}."
    )
