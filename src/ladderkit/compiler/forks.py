"""Where a reader's code differs from one GPU to another: `#if __CUDA_ARCH__ >= 900` and the like.

The compiler's own preprocessor decides. It is given the directives alone, once for each target.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import CompileError
from ..paths import KERNELS
from .nvrtc import architectures, compile_program
from .prelude import PRELUDE_NAME
from .program import Program
from .scan import (
    Directive,
    Scan,
    Survey,
    all_directives,
    blank,
    expand,
    macros,
    overwrite,
    without_comments,
    words,
)

_ARCH = re.compile(
    r"\b(?:__CUDA_(?:MINIMUM_)?ARCH\w*|NV_(?:PROVIDES|IS_EXACTLY|HAS_FEATURE)_SM\w*)"
)
_ON_ANY_GPU = re.compile(r"\bdefined\W*__CUDA_ARCH__\b|^__CUDA_ARCH__$")
_PROBE = 'extern "C" __global__ void forks() {{\n{}\n}}'


class Branch(NamedTuple):
    line: int
    has_code: bool  # That the kernel may use
    targets: frozenset[str]  # Those that take it, such as "80" and "90a"


@dataclass(frozen=True)
class Fork:
    """An `#if` and its branches. Without branches, it may go another way on every target."""

    file: str
    line: int
    branches: tuple[Branch, ...] = ()
    is_statement: bool = False  # It is a test in the kernel's C++, such as NV_IF_TARGET.

    def is_alike(self, one: str, other: str) -> bool:
        if not self.branches:
            return one == other
        return all((one in branch.targets) == (other in branch.targets) for branch in self.branches)

    def untried(self, tried: set[str]) -> list[Branch]:
        """The branches with code that only other targets take."""
        taken = (branch for branch in self.branches if branch.has_code and branch.targets)
        return [branch for branch in taken if not branch.targets & tried]


@functools.lru_cache(maxsize=512)
def forks(program: Program) -> tuple[Fork, ...]:
    """The program's own. Those of the course's files, even when pasted, are known to be right."""
    if not _ARCH.search(program.code):
        return ()
    files = {program.filename: program.text, **dict(program.headers)}
    files = {name: _without_known_forks(without_comments(text)) for name, text in files.items()}
    if not any(map(_ARCH.search, files.values())):
        return ()
    scans = {name: Scan(text) for name, text in files.items()}
    unused = Survey(scans.values()).unreached(program.entry)
    used = {name: scan.without(unused & set(scan.declarations)) for name, scan in scans.items()}
    meanings = {name: words(body) for name, body in macros(scans.values()).items()}
    reached = expand(words(" ".join(scan.code for scan in used.values())), meanings)
    tests = {name for name in meanings if _ARCH.search(" ".join(expand({name}, meanings)))}
    taken = _taken(files, program.options)

    found: list[Fork] = []
    for file, text in files.items():
        for group in _groups(text):
            branches = tuple(
                Branch(
                    _line(text, line.start),
                    _has_code(used[file].text[line.end : after.start], reached),
                    frozenset(taken.get((file, line.start), ())),
                )
                for line, after in zip(group, group[1:], strict=False)
            )
            arrive = taken.get((file, group[-1].start), set())
            conditions = " ".join(_ON_ANY_GPU.sub("", line.rest) for line in group[:-1])
            if any(branch.targets not in (arrive, set()) for branch in branches):
                found.append(Fork(file, branches[0].line, branches))
            elif _ARCH.search(conditions):  # It may also test a macro of a header that we left out.
                found.append(Fork(file, branches[0].line))
        found += _statements(file, scans[file].code, used[file].code, tests)
    return tuple(found)


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _statements(file: str, code: str, used: str, tests: set[str]) -> Iterator[Fork]:
    lines = zip(code.split("\n"), used.split("\n"), strict=True)
    for number, (line, used_part) in enumerate(lines, 1):
        if _ARCH.search(line) or words(line) & tests:
            yield Fork(file, number, is_statement=bool(used_part.strip()))


def _groups(text: str) -> Iterator[list[Directive]]:
    """Each `#if`, with its `#elif`, `#else` and `#endif` lines."""
    opened: list[list[Directive]] = []
    for line in all_directives(text):
        if line.verb.startswith("if"):
            opened.append([line])
        elif opened and line.verb.startswith("el"):
            opened[-1].append(line)
        elif opened and line.verb == "endif":
            yield [*opened.pop(), line]


@functools.cache
def _course_text() -> str:
    texts = (path.read_text(encoding="utf-8") for path in sorted(KERNELS.glob("*.cu*")))
    return "".join(without_comments("\n".join(filter(_ARCH.search, texts))).split())


def _without_known_forks(text: str) -> str:
    """Less the course's own, and those that were left empty when host code was skipped."""
    for group in _groups(text):
        if not any(_ARCH.search(line.rest) for line in group):
            continue
        start, end = group[0].start, group[-1].end
        bodies = (text[a.end : b.start] for a, b in zip(group, group[1:], strict=False))
        if not "".join(bodies).strip() or "".join(text[start:end].split()) in _course_text():
            text = overwrite(text, [(start, end, blank(text[start:end]))])
    return text


def _has_code(body: str, reached: set[str]) -> bool:
    scan = Scan(body)
    includes = any(line.header and line.rest[0] == '"' for line in scan.directives)
    return bool(scan.code.strip() or macros([scan]).keys() & reached or includes)


def _taken(files: Mapping[str, str], options: tuple[str, ...]) -> dict[tuple[str, int], set[str]]:
    """By file and position, the targets that get past each `#if`, `#else` and `#endif`."""
    names = list(files)
    headers = tuple((f"{n}.h", _skeleton(names, n, files[name])) for n, name in enumerate(names))
    given = tuple(option for option in options if option.startswith("-D"))
    own = set(re.findall(r"#define (\w+)", "\n".join(dict(headers).values())))
    own -= {re.split(r"\W", option[2:])[0] for option in given}
    first = [names.index(PRELUDE_NAME)] if PRELUDE_NAME in files else []
    lines = []
    for target in sorted({"70", "90a", "100a", "120a", *map(str, architectures())}):
        defined = _macros_of(target)
        lines += [f'asm volatile("// target {target}");']
        lines += [f"#define {name} {value}" for name, value in defined.items()]
        lines += [f'#include "{n}.h"' for n in (*first, 0)]
        lines += [f"#undef {name}" for name in sorted({*own, *defined})]
    probe = Program(_PROBE.format("\n".join(lines)), "forks", options=given, headers=headers)
    try:
        ptx = compile_program(probe).ptx
    except CompileError:  # A condition needs a header of CUDA's, or is a mistake.
        return {}
    taken: dict[tuple[str, int], set[str]] = {}
    for part in ptx.split("// target ")[1:]:
        for file, position in re.findall(r"// past (\d+) (\d+)", part):
            taken.setdefault((names[int(file)], int(position)), set()).add(part.split()[0])
    return taken


def _skeleton(names: list[str], number: int, text: str) -> str:
    """A file's directives, with a mark after each condition."""
    lines = [f"#ifndef __lk_seen{number}", f"#define __lk_seen{number}"]
    for line in all_directives(text):
        renamed = _ARCH.sub(r"__lk\g<0>", line.rest)
        if line.header in names:
            lines.append(f'#include "{names.index(line.header)}.h"')
        elif line.verb in ("define", "undef"):
            lines.append(f"#{line.verb} {renamed}")
        elif line.verb.startswith(("if", "el", "endif")):
            lines += [
                f"#{line.verb} {renamed}",
                f'asm volatile("// past {number} {line.start}");',
            ]
    return "\n".join([*lines, "#endif\n"])


def _macros_of(target: str) -> dict[str, int]:
    """What the compiler defines for it, under the names that `_skeleton` gives them."""
    number = target.removesuffix("a")
    names = ["__CUDA_ARCH__", "__CUDA_ARCH_LIST__", "__CUDA_MINIMUM_ARCH__"]
    if target != number:
        names += ["__CUDA_ARCH_SPECIFIC__", "__CUDA_ARCH_FAMILY_SPECIFIC__"]
    defined = dict.fromkeys(names, 10 * int(number))
    if target != number:
        defined[f"__CUDA_ARCH_FEAT_SM{number}_ALL"] = 1
    return {f"__lk{name}": value for name, value in defined.items()}
