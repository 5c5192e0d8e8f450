"""Libraries under -I that are written for NVRTC, such as CuTe.

The compiler reads those for itself: they have no host code for us to skip, and our scanner would
misread their templates.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .files import MAX_LIBRARY_BYTES, MAX_LIBRARY_HEADERS, read_bytes

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define\b(?:\\\r?\n|[^\n])*", re.MULTILINE)
_NAMESPACE = re.compile(r"^namespace[ \t]+([\w:]+)", re.MULTILINE)
_FEWEST_HEADERS = 10  # A few headers that mention NVRTC may yet hold host code.
# CUTLASS wraps the bits of each of CUDA's short floats in a struct of its own.
_CUTLASS_NUMBERS = {
    "half_t": "__half",
    "bfloat16_t": "__nv_bfloat16",
    "float_e4m3_t": "__nv_fp8_e4m3",
    "float_e5m2_t": "__nv_fp8_e5m2",
}


@dataclass(frozen=True)
class Library:
    """The part of a folder that a source reads."""

    folder: Path
    text: str  # Of all those headers

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]

    @functools.cached_property
    def outline(self) -> str:
        """Its macros and namespaces, by which the reader's host and device code are told apart."""
        names = dict.fromkeys(_NAMESPACE.findall(self.text))
        scopes = [f"namespace {name} {{ struct __lk_scope; }}" for name in names]
        return "\n".join([*_DEFINE.findall(self.text), *scopes]).replace("\r", "")

    @property
    def number_types(self) -> str:
        """Declarations that tell signature.py's probe which of its types are numbers."""
        if "namespace cutlass" not in self.text:
            return ""
        return "\n".join(
            f"namespace cutlass {{ struct {own}; }} struct {cudas};\n"
            f"template <> struct __lk_number<cutlass::{own}> : __lk_number<{cudas}> {{}};"
            for own, cudas in _CUTLASS_NUMBERS.items()
        )


def libraries_of(
    text: str, home: Path, folders: Sequence[Path], locate: Callable[[str, Path], Path | None]
) -> list[Library]:
    """Those among `folders` that a source in `home` includes. `locate` finds a header's file."""
    read = dict(_included(text, home, locate)) if folders else {}
    found = []
    for folder in folders:
        texts = [read[path] for path in sorted(read) if is_within(path, folder, home)]
        if len(texts) >= _FEWEST_HEADERS and any("__CUDACC_RTC__" in each for each in texts):
            found.append(Library(folder, "\n".join(texts)))
    return found


def is_within(path: Path, folder: Path, home: Path) -> bool:
    """A header beside the source is the reader's own, wherever -I points."""
    return path.is_relative_to(folder) and path.parent != home


def _included(
    text: str, home: Path, locate: Callable[[str, Path], Path | None]
) -> Iterator[tuple[Path, str]]:
    """Every header that the text may lead to, whatever `#if` it stands under."""
    seen: set[Path] = set()
    pending, find = [(text, home)], functools.cache(locate)
    while pending and len(seen) <= MAX_LIBRARY_HEADERS:
        text, folder = pending.pop()
        for header in _INCLUDE.findall(text):
            path = find(header, folder)
            if path and path not in seen and os.access(path, os.R_OK):
                seen.add(path)
                content = read_bytes(path, MAX_LIBRARY_BYTES).decode(errors="replace")
                pending.append((content, path.parent))
                yield path, content
