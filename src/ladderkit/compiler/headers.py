"""Where a source's headers are sought, and which of them it may read."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..paths import KERNELS
from .libraries import is_within
from .nvrtc import include_folders
from .scan import Directive

_READING = ("include_next", "include", "import", "embed")  # The directives that open a file
_SPLICE = r"(?:(?:\\|\?\?/)[^\S\n]*\n)*"  # A word may be broken over lines.
_READING_WORD = rf"(?<!\w)(?:{'|'.join(map(_SPLICE.join, _READING))})(?!\w)"


class Headers:
    """Any file that the reader can read: beside the source, in `folders`, or the course's."""

    is_sealed = False
    absent = "If the kernel needs it, name its folder with -I DIR (in Python, include=)."

    def __init__(self, folders: Any = ()) -> None:
        listed = folders if isinstance(folders, list | tuple) else [folders]
        for folder in listed:
            if not isinstance(folder, str | Path) or not os.path.isdir(folder):
                raise InputError(
                    f"Headers cannot be sought in {str(folder)!r}: it is not a folder."
                )
        # A Makefile names the toolkit's folder too, but the compiler has its own.
        own = (
            folder for folder in listed if not os.path.isfile(Path(folder, "cuda_runtime_api.h"))
        )
        self.folders = [Path(folder).resolve() for folder in own]

    def home(self) -> Path:
        """The folder of a source that is no file."""
        return Path.cwd()

    def named_by(self, line: Directive, macros: Callable[[], Mapping[str, str]]) -> Directive:
        """The line, with the header's name in place of a macro that the compiler may not follow."""
        return line

    def find(self, header: str, folder: Path, home: Path) -> tuple[str, Path] | None:
        """A name for the header that is the same on any machine, and its file."""
        for path in self._matches(header, folder, home):
            root = KERNELS if path.is_relative_to(KERNELS) else home
            return Path(os.path.relpath(path, root)).as_posix(), path
        return None

    def locate(self, header: str, folder: Path) -> Path | None:
        return next(iter(self._matches(header, folder)), None)

    def is_third_party(self, path: Path, home: Path) -> bool:
        """Whether it came through -I, and so may be as large as a library's."""
        return not self.is_sealed and any(is_within(path, top, home) for top in self.folders)

    def _matches(self, header: str, *nearest: Path) -> list[Path]:
        places = (top / header for top in (*nearest, *self.folders, KERNELS))
        return [place.resolve() for place in places if os.path.isfile(place)]

    def is_cudas(self, header: str) -> bool:
        return any(os.path.isfile(Path(folder, header)) for folder in include_folders())

    def sealed(self, text: str, checked: Iterable[str]) -> str:
        """The text as the compiler gets it. `checked` are its #include lines that were followed."""
        return text


class OwnHeaders(Headers):
    """Those of somebody else's code: its own, CUDA's, and the course's public ones.

    The compiler is handed them as text, and is left no way to name any other file.

    Args:
        home: The folder of the file or notebook.
        owns: Whether a file, by its real path, is part of the submission.
        renamed_as: Where a file went, if it lost the name that it was handed in under.
    """

    is_sealed = True
    absent = "It is not among the submission's files."

    def __init__(
        self, home: Path, owns: Callable[[Path], bool], renamed_as: Callable[[str], Path | None]
    ) -> None:
        self.folders = [home / "include", home.parent / "include"]  # As a Makefile would add
        self._home, self._owns, self._renamed_as = home, owns, renamed_as
        self._names: dict[Path, str] = {}

    def home(self) -> Path:
        return self._home

    def named_by(self, line: Directive, macros: Callable[[], Mapping[str, str]]) -> Directive:
        if line.verb not in _READING:
            return line
        defined, rest = {} if line.header else dict(macros()), line.rest
        while rest in defined:
            rest = defined.pop(rest)
        if line.verb != "include" or not re.fullmatch(r'"[^"]+"|<[^>]+>', rest):
            raise InputError(
                f"`#{line.verb} {line.rest}` is not followed in a submission, which must name "
                'each header plainly, as in #include "tile.cuh".'
            )
        return Directive(line.start, line.end, line.verb, rest)

    def find(self, header: str, folder: Path, home: Path) -> tuple[str, Path] | None:
        found = [*filter(None, [self._renamed_as(header)]), *self._matches(header, folder, home)]
        for path in found:
            if self._owns(path):  # Under a name that cannot take the place of one of CUDA's
                plain = re.sub(r"[^\w.+ -]", "_", path.name)
                return self._names.setdefault(path, f"own{len(self._names)}/{plain}"), path
            if path.parent in (KERNELS, KERNELS / "support") and path.suffix in (".cu", ".cuh"):
                return path.relative_to(KERNELS).as_posix(), path
        if found and not self.is_cudas(header):
            raise InputError(
                f'It includes "{header}". A submission may read only its own headers, CUDA\'s, and '
                "the course's public ones."
            )
        return None

    def is_cudas(self, header: str) -> bool:
        return bool(re.fullmatch(r"\w+(/\w+)*(\.\w+)?", header)) and super().is_cudas(header)

    def sealed(self, text: str, checked: Iterable[str]) -> str:
        """Every other directive that could open a file is misspelt.

        So nothing rests on our scanner's finding them all, as digraphs and raw strings would have.
        """
        pattern = "|".join([*map(re.escape, checked), f"({_READING_WORD})"])
        return re.sub(pattern, lambda x: x[1].capitalize() if x[1] else x[0], text, flags=re.ASCII)
