"""From a .cu file as it was really written, or from CUDA text, to a Program.

NVRTC compiles device code only, and has no standard library. So host code and its headers are
blanked, and `prelude` declares what kernels need of them. Lines keep their numbers.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..errors import CompileError, CompileLimit, InputError
from ..paths import KERNELS
from .documents import cuda_in
from .files import (
    MAX_LIBRARY_BYTES,
    MAX_LIBRARY_HEADERS,
    MAX_SOURCE_BYTES,
    read_text,
    with_plain_breaks,
)
from .headers import Headers
from .libraries import Library, is_within, libraries_of
from .members import without_host_members
from .prelude import ALL_OF_CUB, PRELUDE_NAME, prelude
from .program import Program
from .scan import (
    Declaration,
    Directive,
    Scan,
    Survey,
    blank,
    declarations,
    macros,
    overwrite,
    pasted_character,
    split_list,
    without_comments,
    words,
)
from .targets import compile_simulated

MAX_HEADERS = 100
_FILENAME = r"[^\n;{}]+\.(cu|cuh|h|cpp|txt|md|py|ipynb)"

_DEVICE_HEADER = re.compile(
    r"(?:cuda|cub|nv|cooperative_groups)/.*|(?:mma|cooperative_groups|math_constants|cuComplex"
    r"|cuda_(?:fp\d+|bf16|pipeline\w*|awbarrier\w*))\.h"
)
# Options that some code needs, and nvcc does not
_OPTIONS = {
    "-std=c++20": r">\s*(?:concept|requires)\b|\bconsteval\b|\[[&=]?\]\s*<|\{\s*\.[A-Za-z_]",
    "--device-int128": r"\b__u?int128",
}
_LIBRARY_HEADER = re.compile(r"(?:cute|cutlass)/.*|(?!cub/).*\.cuh")  # For the GPU, and not CUDA's
# Host headers that people also write in quotes. Any other missing header gets a note.
_HOST_HEADER = re.compile(
    r"\w+|(?:cuda|cublas|curand|device_|helper_|std|sys/)\w*\.h"
    r"|(?:assert|float|limits|math|string|time|unistd|windows)\.h"
)


class Source:
    """A file, or CUDA text, with the headers beside it. All are read once."""

    def __init__(self, origin: str | Path, include: object = (), entry: str | None = None) -> None:
        if isinstance(origin, str) and re.fullmatch(_FILENAME, origin):
            origin = Path(origin)
        self._headers = include if isinstance(include, Headers) else Headers(include)
        self._absent: list[str] = []
        self._skipped: list[str] = []  # The host's headers
        self._third_party: set[str] = set()
        self._checked: set[str] = set()  # The #include lines that are left for the compiler
        self._first: list[str] = []  # Those of them that go before all else
        is_file = isinstance(origin, Path)
        # The compiler copies the name into its output, where quotes would break it.
        name = origin.name if isinstance(origin, Path) else "kernel.cu"
        self.filename = re.sub('["\\\\\0-\x1f\ud800-\udfff]', "_", name)
        self._notes: list[str] = []
        text, note = cuda_in(self._mended(read_text(origin), self.filename), self.filename, entry)
        self._notes += filter(None, [note])
        self.text = self._mended(text, self.filename) if note else text  # JSON escapes them.
        if not self.text.strip():
            raise InputError(f"{self.filename if is_file else 'The source'} is empty.")
        self._folder = Path(origin).resolve().parent if is_file else self._headers.home()
        self._scans: dict[str, Scan] = {}
        self._libraries: list[Library] = []
        if not self._headers.is_sealed:
            folders, locate = self._headers.folders, self._headers.locate
            self._libraries = libraries_of(self.text, self._folder, folders, locate)
        self._add(self.filename, self.text, self._folder if is_file else KERNELS)
        self._outlines = [Scan(library.outline) for library in self._libraries]
        self._survey = Survey([*self._scans.values(), *self._outlines])

    def _mended(self, text: str, filename: str) -> str:
        text, note = with_plain_breaks(text, filename)
        self._notes += [note] if note and note not in self._notes else []
        return text

    def _add(self, name: str, text: str, folder: Path) -> None:
        """Take in a file: name its headers in one way on any machine, and blank the host's."""
        if len(self._scans.keys() - self._third_party) > MAX_HEADERS:
            raise InputError(f"{self.filename} includes more than {MAX_HEADERS} headers.")
        if len(self._third_party) > MAX_LIBRARY_HEADERS:
            raise InputError(
                f"{self.filename} includes more than {MAX_LIBRARY_HEADERS:,} headers under -I."
            )
        scan = self._scans[name] = Scan(text)
        edits = []
        for line in scan.directives:
            line = self._headers.named_by(line, lambda: macros(self._scans.values()))
            if line.header:
                edits.append(_rewrite(text, line, self._follow(line, folder)))
        if edits:
            self._scans[name] = Scan(overwrite(text, edits))

    def _follow(self, line: Directive, folder: Path) -> str:
        """Take in the line's header, and give what the compiler gets in place of the line."""
        header, headers = line.header, self._headers
        is_angled, is_hosts = line.rest[0] == "<", _HOST_HEADER.fullmatch(header)
        found = None if is_angled and is_hosts else headers.find(header, folder, self._folder)
        is_devices = _DEVICE_HEADER.fullmatch(header) and header != ALL_OF_CUB
        if found and (in_library := self._in_library(found[1])):
            kept = f"#include <{in_library}>"
        elif found:
            known_as, path = found
            if known_as not in self._scans:
                self._add_header(known_as, path)
            kept = f'#include "{known_as}"'
        elif not is_devices and (is_angled or is_hosts or header == ALL_OF_CUB):
            self._skipped.append(header)
            kept = ""
        elif headers.is_cudas(header) or (is_devices and not headers.is_sealed):
            kept = f"#include <{header}>"
        else:
            self._absent.append(header)
            kept = ""
        self._checked.update([kept] if kept else [])
        if headers.is_sealed and kept.startswith(("#include <cub/", "#include <thrust/")):
            self._first.append(kept)  # They build paths from macros, so none of its may be set yet.
            return ""
        return kept

    def _in_library(self, path: Path) -> str | None:
        """The header's name within a library, if the compiler is to read it from one."""
        for library in self._libraries:
            if is_within(path, library.folder, self._folder):
                return path.relative_to(library.folder).as_posix()
        return None

    def _add_header(self, name: str, path: Path) -> None:
        limit = MAX_SOURCE_BYTES
        if self._headers.is_third_party(path, self._folder):
            self._third_party.add(name)
            limit = MAX_LIBRARY_BYTES
        self._add(name, self._mended(read_text(path, limit), path.name), path.parent)

    def _sealed(self, scans: Mapping[str, str]) -> dict[str, str]:
        return {name: self._headers.sealed(text, self._checked) for name, text in scans.items()}

    def notes(self, params: Iterable[str]) -> list[str]:
        """What was passed over: parts of a document, headers, and `params` that nothing uses."""
        used = words(" ".join(without_comments(scan.text) for scan in self._scans.values()))
        notes = list(self._notes)
        for name in self._absent:
            notes.append(f'"{name}" was not found, and was left out. {self._headers.absent}')
        for name in sorted(set(params) - used - {"NDEBUG"}):
            if any(name in library.text for library in self._libraries):
                continue
            alike = [f" Is {word} meant?" for word in sorted(used) if word.lower() == name.lower()]
            notes.append(f"`{name}` was set, but occurs nowhere in the source.{''.join(alike[:1])}")
        return notes

    def explain(self, error: CompileError, name: str | None) -> CompileError:
        """The compiler's error, with what it could not know."""
        more = [] if isinstance(error, CompileLimit) else self.notes(())
        libraries = [header for header in self._skipped if _LIBRARY_HEADER.fullmatch(header)]
        if libraries and not isinstance(error, CompileLimit):
            more.append(f"<{libraries[0]}> was not found, and was left out. {self._headers.absent}")
        kernel = self.kernel(name)
        for scan in self._scans.values():
            if "has no kernel" in str(error) and kernel in scan.declarations:
                more += [
                    f"It stands under `#{line.verb} {line.rest}`. Set what that needs with -D "
                    "NAME=1 (in Python, params=)."
                    for line in scan.conditions(kernel.start)
                ]
        return type(error)("\n".join([str(error), *more]), error.line)

    def _directives(self, name: str, seen: set[str]) -> Iterator[Directive]:
        """Directives in the order that the compiler meets them."""
        seen.add(name)
        for line in self._scans[name].directives:
            yield line
            if (header := line.header) in self._scans.keys() - seen:
                yield from self._directives(header, seen)

    @property
    def defaults(self) -> dict[str, object]:
        """The `#define NAME 123` values, less any that an `#if` chooses between."""
        values: dict[str, int | None] = {}
        guard = None
        for line in self._directives(self.filename, set()):
            if line.verb == "define" and (name := re.match(r"\w*", line.rest)):
                number = re.fullmatch(r"\s+\(?\s*(0|[1-9]\d{0,18})\s*\)?", line.rest[name.end() :])
                value = int(number[1]) if number else None
                if values.setdefault(name[0], value) != value and guard != name[0]:
                    values[name[0]] = None
            guard = line.rest if line.verb == "ifndef" else None
        return {name: value for name, value in values.items() if value is not None}

    @property
    def lacks_headers(self) -> bool:
        return bool(self._absent)

    def _kernels(self, scans: Iterable[Scan]) -> list[Declaration]:
        return list(filter(self._survey.is_kernel, declarations(scans)))

    @property
    def candidates(self) -> list[Declaration]:
        """The kernels that could be a multiply: the file's own, or else its headers'."""
        main, *others = self._scans.values()
        found = self._kernels([main]) or self._kernels(others)
        return [declaration for declaration in found if _pointers(declaration) >= 3] or found

    def kernel(self, name: str | None) -> Declaration:
        """The kernel of that name; without a name, the only one that could be a multiply."""
        found = self._kernels(self._scans.values())
        if not found:
            self._blame_signature()
            if (pasted := pasted_character(self.text)) and "global" in self.text:
                raise CompileError(f"{self.filename} has no kernel that can be read. {pasted}")
            raise InputError(
                f"{self.filename} has no __global__ function. {' '.join(self._notes)}".strip()
            )
        listed = ", ".join(dict.fromkeys(declaration.qualified for declaration in found))
        if name is None:
            found = self.candidates
        else:
            wanted = name.partition("<")[0].strip().removeprefix("::")
            found = [kernel for kernel in found if wanted in (kernel.qualified, kernel.function)]
        if not found:
            raise InputError(f"{self.filename} has no kernel `{name}`. It has: {listed}.")
        if len({declaration.qualified for declaration in found}) > 1:
            raise InputError(
                f"{self.filename} has several kernels: {listed}. Choose one with --kernel NAME "
                "(in Python, name=)."
            )
        bodies = [declaration for declaration in found if declaration.code.endswith("}")] or found
        if len({"".join(str(declaration.parameters).split()) for declaration in bodies}) > 1:
            raise InputError(
                f"{self.filename} defines {found[0].qualified} more than once, with different "
                "parameters. Rename or remove all but one."
            )
        return bodies[0]

    def _blame_signature(self) -> None:
        """If a kernel is there and cannot be read, as when it lacks a `)`, let the compiler say."""
        main, *_ = self._scans.values()
        if mark := re.search(r"\b__global__\b", main.code):
            headers = self._sealed({name: scan.text for name, scan in self._scans.items()})
            text = headers.pop(self.filename)
            line = main.code.count("\n", 0, mark.start()) + 1
            try:
                compile_simulated(Program(text, "0", self.filename, headers=tuple(headers.items())))
            except CompileError as error:
                if (error.line or 0) >= line:  # An earlier one is about host code.
                    raise
            raise CompileError(
                f"{self.filename}, line {line}: this kernel's signature cannot be read. Is a "
                "bracket missing, or does a macro write it?",
                line,
            )

    def template_arguments(self, name: str | None, params: Mapping[str, object]) -> dict[str, str]:
        """Each template parameter's value: from `name<...>`, else `params`, else its default."""
        kernel = self.kernel(name)
        given = _written_arguments(name)
        declared = [parameter.partition("=") for parameter in kernel.template]
        names = [re.split(r"\W", head.strip())[-1] for head, _, _ in declared]
        values = {key: parts[2].strip() for key, parts in zip(names, declared, strict=True)}
        values |= {key: _spell(key, params[key]) for key in names if key in params}
        values |= dict(zip(names, given, strict=False))
        if not all(values.values()) or (names and len(given) > len(names)):
            raise InputError(
                f"{kernel.qualified} is a template. Give its arguments with --kernel "
                f"'{kernel.qualified}<{', '.join(names)}>' (in Python, name=), as numbers or types."
            )
        return values

    def program(
        self, name: str | None = None, params: Mapping[str, object] | None = None
    ) -> Program:
        """The kernel `name`, with `params` in place of the `#define` lines."""
        if name and not name.isprintable():
            raise InputError(f"{name!r} cannot be the name of a kernel.")
        params, defaults = params or {}, self.defaults
        template = self.template_arguments(name, params)
        entry = self.kernel(name).qualified
        if name and "<" in name and not template:
            entry = name  # Not a template as far as we can see: let the compiler judge.
        elif template:
            # A default may name an earlier parameter, so those at the end are left unsaid.
            said = len(_written_arguments(name))
            said = max([said, *(i + 1 for i, key in enumerate(template) if key in params)])
            entry += f"<{', '.join(list(template.values())[:said])}>"

        changed = {k: _spell(k, v) for k, v in params.items() if defaults.get(k) != v}
        scans = self._device_code(" ".join([entry, *changed.values()]))
        defined = macros(scans.values())
        undefined = {k: v for k, v in sorted(changed.items()) if k not in {*defined, *template}}
        self._refuse_constants(undefined, scans)
        options = [f"-D{key}={value}" for key, value in undefined.items()]
        skipped = [*self._skipped, *self._absent]
        preamble = [prelude(scans, " ".join([entry, *changed.values()]), skipped), *self._first]
        preamble += dict.fromkeys(library.number_types for library in self._libraries)
        if self._headers.is_sealed:  # An option would be in force for those headers.
            options, preamble = [], preamble + [f"#define {k} {v}" for k, v in undefined.items()]
        survey = Survey(scans.values())
        if self._libraries or any(map(survey.has_unmarked_functions, declarations(scans.values()))):
            options.append("-default-device")
        code = " ".join(scan.code for scan in scans.values())
        options += [option for option, sign in _OPTIONS.items() if re.search(sign, code)]

        texts = self._sealed({file: _redefine(scan, changed) for file, scan in scans.items()})
        if declared := "\n".join(filter(None, preamble)):
            texts[PRELUDE_NAME] = declared
            options.append(f"--pre-include={PRELUDE_NAME}")
        text = texts.pop(self.filename)
        headers = tuple(sorted(texts.items()))
        libraries = tuple((str(library.folder), library.digest) for library in self._libraries)
        return Program(text, entry, self.filename, tuple(options), headers, libraries)

    def _device_code(self, entry: str) -> dict[str, Scan]:
        unneeded = self._survey.unneeded(entry)
        scans = {
            file: scan.without(unneeded.intersection(scan.declarations)) if unneeded else scan
            for file, scan in self._scans.items()
        }
        return without_host_members(scans, self._outlines)

    def _refuse_constants(self, params: Mapping[str, str], scans: Mapping[str, Scan]) -> None:
        tested = " ".join(line.rest for scan in scans.values() for line in scan.directives)
        code = " ".join(scan.code for scan in scans.values())
        for key in params.keys() - words(tested):
            if re.search(rf"\bconst(?:expr)?\s[^;(){{}}]{{0,200}}\b{key}\s*=", code):
                raise InputError(
                    f"{key} is a C++ constant in {self.filename}, so it cannot be set from "
                    f"outside. Edit it there, or make it `#define {key} ...`."
                )


@functools.cache
def support(file: str, entry: str, params: tuple[tuple[str, int], ...] = ()) -> Program:
    """A kernel of kernels/support/."""
    return Source(KERNELS / "support" / file).program(entry, dict(params))


def _written_arguments(name: str | None) -> list[str]:
    """The `64` and `8` of `gemm<64, 8>`."""
    return split_list((name or "").partition("<")[2].rpartition(">")[0])


def _pointers(kernel: Declaration) -> int:
    return sum("*" in parameter or "[" in parameter for parameter in kernel.parameters)


def _spell(key: str, value: object) -> str:
    """A parameter's value as CUDA text."""
    text = str(int(value) if isinstance(value, bool) else value)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(key)) or not text.isprintable():
        raise InputError(f"{key!r} = {value!r} cannot be a #define.")
    return text


def _rewrite(text: str, line: Directive, new: str) -> tuple[int, int, str]:
    """An edit that replaces a directive, and leaves alone a comment that runs on from it."""
    old = text[line.start : line.end]
    runs_on = " /*" if old.rfind("/*") > old.rfind("*/") and "//" not in old else ""
    return line.start, line.end, new + blank(old).replace(" ", "") + runs_on


def _redefine(scan: Scan, values: Mapping[str, str]) -> str:
    """Set `#define` lines where they stand: `-D` could not override one that has no `#ifndef`."""
    edits = (
        _rewrite(scan.text, line, f"#define {name} {values[name]}")
        for line in scan.directives
        if line.verb == "define" and (name := re.split(r"\s", line.rest)[0]) in values
    )
    return overwrite(scan.text, edits)
