"""The one scanner of CUDA text: enough to find its kernels and skip its host code.

It is no parser, and leaves types to the compiler. Whatever is removed becomes spaces, so every
line keeps its number.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z)
    | \bR"(\w*)\(.*?(?:\)\1"|\Z) | "(?:\\.|[^"\\\n])*" | (?<![0-9a-fA-F])'(?:\\.|[^'\\\n])*'""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:\\\n|[^\n])*)", re.MULTILINE)
_SCOPE = re.compile(r'\s*(?:(?:inline\s+)?namespace\b\s*([\w:]*)|extern\s*"\s*")\s*')
_ATTRIBUTE = re.compile(
    r"\b(?:__launch_bounds__|__align__|alignas|__attribute__|__declspec|__cluster_dims__"
    r"|__maxnreg__|decltype)\s*\(\s*\)"
)
_FUNCTION_HEAD = re.compile(r"\)\s*(?:(?:const|noexcept|try)\s*)*(?:->[^;{}]*)?\Z")
_TEMPLATE = re.compile(r"\btemplate\s*<((?:[^<>]|<[^<>]*>)*)>")
_ACCESS = re.compile(r"\b(?:public|private|protected)\s*:(?!:)")
_CALL = re.compile(r"\s*(\w+)\s*\(")
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_NOT_A_VARIABLE = {"struct", "class", "union", "enum", "typedef", "using", "namespace", "concept"}
_TYPE_WORDS = {"char", "short", "int", "long", "unsigned", "float", "double", "size_t", "const"}
_CUDA_NAMESPACES = {"nvcuda", "wmma", "cooperative_groups", "cg", "cuda", "cub"}
_ON_DEVICE = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}


def blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


@functools.lru_cache(maxsize=256)
def without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda m: blank(m[0]) if m[0][0] == "/" else m[0], text)


def words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def overwrite(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Apply (start, end, replacement) edits that do not overlap."""
    pieces, done = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[done:start], replacement]
        done = end
    return "".join([*pieces, text[done:]])


def outline(code: str) -> str:
    """The code with the inside of every bracket blanked."""
    edits, depth, start = [], 0, 0
    for mark in re.finditer(r"[][(){}]", code):
        opens = mark[0] in "([{"
        depth += 1 if opens else -1
        if opens and depth == 1:
            start = mark.end()
        elif not opens and depth == 0:
            edits.append((start, mark.start(), " " * (mark.start() - start)))
    return overwrite(code, edits)


def split_list(code: str) -> list[str]:
    """The items of a parameter or argument list."""
    flat = re.sub(r"<[^<>]*>", lambda inner: blank(inner[0]), outline(code))
    cuts = [-1, *(comma.start() for comma in re.finditer(",", flat)), len(code)]
    items = (code[before + 1 : after].strip() for before, after in itertools.pairwise(cuts))
    return [item for item in items if item]


@dataclass(frozen=True)
class Directive:
    """One preprocessor line, such as `#define` (the `verb`) `TILE 32` (the `rest`)."""

    start: int
    end: int
    verb: str
    rest: str

    @property
    def header(self) -> str:
        """The file that it includes, if it does."""
        found = re.match(r'["<]([^">]+)[">]', self.rest) if self.verb == "include" else None
        return found[1].replace("\\", "/") if found else ""


def _without_literals(bare: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda m: m[0][0] + blank(m[0][1:-1]) + m[0][-1], bare)


def _directives(bare: str, code: str) -> Iterator[Directive]:
    for line in _DIRECTIVE.finditer(code):
        rest = bare[line.start(2) : line.end()].replace("\\\n", " ").strip()
        yield Directive(line.start(), line.end(), line[1], rest)


def all_directives(bare: str) -> Iterator[Directive]:
    """Of a text without comments. Unlike `Scan.directives`, they take in those under `#if 0`."""
    return _directives(bare, _without_literals(bare))


@dataclass(frozen=True)
class Declaration:
    """A function, type or variable at file scope."""

    start: int
    code: str
    scope: tuple[str, ...]  # The namespaces around it.

    @cached_property
    def head(self) -> str:
        """Its outline, without the template line and attributes."""
        head = outline(self.code)
        for noise in (_TEMPLATE, _ATTRIBUTE):
            head = noise.sub(lambda found: blank(found[0]), head)
        return head

    @cached_property
    def _function(self) -> re.Match[str] | None:
        if "typedef" in words(self.head):
            return None
        # The last name before a bracket, as a macro with arguments may come before it.
        before_value = re.split(r"(?<!:):(?!:)|(?<![-+*/=!<>])=", self.head)[0]
        calls = re.finditer(r"\b(\w+)\s*(?:<[^()]{0,200}>\s*)?(\( *\))", before_value)
        return [None, *calls][-1]

    @property
    def function(self) -> str | None:
        """The function's name, if it is one."""
        return self._function[1] if self._function else None

    @property
    def qualified(self) -> str:
        return "::".join([*filter(None, self.scope), self.function or ""])

    @property
    def parameters(self) -> list[str]:
        start, end = self._function.span(2) if self._function else (0, 1)
        return split_list(self.code[start + 1 : end - 1])

    @property
    def parameter_names(self) -> list[str]:
        """Each parameter's name, or "" where it has none."""
        heads = (
            outline(parameter).split("=")[0] for parameter in self.parameters if parameter != "void"
        )
        found = (re.fullmatch(r"(.*\W)(\w+)[][\s]*", head, re.DOTALL) for head in heads)
        return [match[2] if match and match[2] not in _TYPE_WORDS else "" for match in found]

    @property
    def type_name(self) -> str | None:
        """The struct's name, if it defines one."""
        found = re.match(r"\s*(?:struct|class)\s+(\w+)[^;]*\{", self.head)
        return found[1] if found else None

    @property
    def template(self) -> list[str]:
        found = _TEMPLATE.search(self.code.partition("{")[0])
        return split_list(found[1]) if found else []

    @cached_property
    def members(self) -> list["Declaration"]:
        """What a struct or a class declares, placed as in the file."""
        if self.function or not words(self.head) & {"struct", "class"}:
            return []
        head, brace, body = self.code.partition("{")
        body = _ACCESS.sub(lambda found: blank(found[0]), body)
        offset = self.start + len(head + brace)
        return [replace(item, start=offset + item.start) for item in Scan(body).declarations]

    @cached_property
    def names(self) -> set[str]:
        """The names that it may declare; none for `static_assert`, operators and the like."""
        if re.search(r"\b(?:static_assert|operator|using\s+namespace)\b", self.head):
            return set()
        if self.function:
            return {self.function}
        if "enum" in words(self.head):
            return words(self.code) - _NOT_A_VARIABLE
        if pointer := re.match(r"typedef\b[^{(]*\(\s*\*\s*(\w+)", self.code):  # To a function
            return {pointer[1]}
        without_values = re.sub(r"=[^,;]*", "=", self.head)
        return set(re.findall(r"\b(\w+)\s*(?:[=;,({\[<]|:(?!:))", without_values))


class Scan:
    """The directives and file-scope declarations of one file."""

    def __init__(self, text: str) -> None:
        self.text = text
        bare = without_comments(text)
        code = _without_literals(bare)
        self.directives: list[Directive] = []
        hidden, off_depth, off_start = [], 0, 0
        for line in _directives(bare, code):
            if off_depth:  # Inside `#if 0`, where people park old code.
                off_depth += line.verb.startswith("if") - (line.verb == "endif")
                if off_depth == 0 or (off_depth == 1 and line.verb.startswith("el")):
                    off_depth = 0
                    hidden.append((off_start, line.end))
            elif (line.verb, line.rest) == ("if", "0"):
                off_depth, off_start = 1, line.start
            else:
                self.directives.append(line)
                hidden.append((line.start, line.end))
        self._bare = bare
        self.code = overwrite(code, ((a, b, blank(code[a:b])) for a, b in hidden))
        self._hide_second_openings()

    def _hide_second_openings(self) -> None:
        """Where `#if` and `#else` each open the same bracket, see only the first."""
        groups: list[list[Directive]] = []
        for line in self.directives:
            if line.verb.startswith("if"):
                groups.append([line])
            elif groups and line.verb.startswith("el"):
                groups[-1].append(line)
            elif groups and line.verb == "endif" and len(group := groups.pop()) > 1:
                first, start = self.code[group[0].end : group[1].start], group[1].start
                if sum(map(first.count, "({")) != sum(map(first.count, ")}")):
                    others = blank(self.code[start : line.start])
                    self.code = overwrite(self.code, [(start, line.start, others)])

    def conditions(self, position: int) -> list[Directive]:
        """The `#if` lines around a place in the text."""
        around: list[Directive] = []
        for line in self.directives:
            if line.start < position and line.verb.startswith(("if", "elif")):
                around = [*around[: -1 if line.verb[0] == "e" else None], line]
            elif line.start < position and line.verb == "endif":
                around = around[:-1]
        return around

    @cached_property
    def declarations(self) -> list[Declaration]:
        return list(self._split())

    def _split(self) -> Iterator[Declaration]:
        scopes: list[str] = []
        depth = start = 0
        is_body = False
        # A macro that writes whole definitions is used with no `;` after it.
        definers = {name for name, body in macros([self]).items() if body.endswith(("}", ";"))}
        for mark in re.finditer(r"[{}();]", self.code):
            if depth == 0 and mark[0] == "{":
                head = self.code[start : mark.start()]
                if scope := _SCOPE.fullmatch(head):
                    scopes.append(scope[1] or "")
                    start = mark.end()
                    continue
                is_body = bool(_FUNCTION_HEAD.search(head)) and "typedef" not in words(head)
            elif depth == 0 and mark[0] in ")}":
                scopes, start = scopes[:-1], mark.end()
                continue
            depth += (mark[0] in "({") - (mark[0] in ")}")
            is_whole = mark[0] == ";" or (mark[0] == "}" and is_body)
            if depth == 0 and mark[0] == ")" and definers:
                called = _CALL.match(self.code, start)
                is_whole = called is not None and called[1] in definers
            if depth == 0 and is_whole:
                yield self._declaration(start, mark.end(), scopes)
                start = mark.end()
        if depth:  # A bracket is never closed. The compiler will say where, if it matters.
            rest = self.code[start:]
            closed = rest.partition("{")[0] + "{" + re.sub(r"[][(){}]", " ", rest.partition("{")[2])
            yield Declaration(start, closed[: len(rest) - 1] + "}", tuple(scopes))

    def _declaration(self, start: int, end: int, scopes: list[str]) -> Declaration:
        code = self.code[start:end].lstrip()
        return Declaration(end - len(code), code, tuple(scopes))

    def without(self, dropped: Iterable[Declaration]) -> "Scan":
        """The file with these declarations blanked. Directives inside them stay in force."""
        spans = [(item.start, item.start + len(item.code)) for item in dropped]
        text = overwrite(self.text, ((a, b, blank(self.text[a:b])) for a, b in spans))
        lost = (
            (line.start(), line.end(), self._bare[line.start() : line.end()])
            for line in _DIRECTIVE.finditer(self._bare)
            if line[1] not in ("pragma", "include") and not text[line.start() : line.end()].strip()
        )
        return Scan(overwrite(text, lost))


def declarations(scans: Iterable[Scan]) -> list[Declaration]:
    return [declaration for scan in scans for declaration in scan.declarations]


def macros(scans: Iterable[Scan]) -> dict[str, str]:
    """Each `#define`d name, with the text of all its definitions."""
    found: dict[str, str] = {}
    for line in (line for scan in scans for line in scan.directives if line.verb == "define"):
        if name := _WORD.match(line.rest):
            found[name[0]] = f"{found.get(name[0], '')} {line.rest[name.end() :]}".strip()
    return found


def expand(names: set[str], meanings: Mapping[str, Iterable[str]]) -> set[str]:
    """These names, and all that they lead to."""
    reached, pending = set(names), list(names)
    while pending:
        new = set(meanings.get(pending.pop(), ())) - reached
        reached |= new
        pending += new
    return reached


class Survey:
    """Which declarations of a file and its headers are kernels, and which are for the host."""

    def __init__(self, scans: Iterable[Scan]) -> None:
        scans = list(scans)
        bodies = macros(scans)
        self._macros = {name: words(body) for name, body in bodies.items()}
        self._launching = {name for name, body in bodies.items() if "<<<" in body}
        # What stands before each one's body, seen through macros such as `#define HD __device__`.
        self._marks = {
            declaration: expand(words(declaration.head), self._macros)
            for scan in scans
            for declaration in scan.declarations
        }
        scopes = " ".join(name for declaration in self._marks for name in declaration.scope)
        self._namespaces = words(scopes) | _CUDA_NAMESPACES

    def is_kernel(self, declaration: Declaration) -> bool:
        return "__global__" in self._marks[declaration] and declaration.function is not None

    def _is_host(self, declaration: Declaration) -> bool:
        if opened := re.match(r"using\s+namespace\s+(?:::)?(\w+)", declaration.head):
            return opened[1] not in self._namespaces
        marks = self._marks[declaration]
        if marks & self._launching and not marks & _ON_DEVICE:
            return True
        if marks & {*_ON_DEVICE, "constexpr", "static_assert"} or not marks:
            return False
        if declaration.function or "operator" in marks:
            return True
        return not marks & {*_NOT_A_VARIABLE, "const"} or ("const" in marks and "std" in marks)

    def unneeded(self, entry: str) -> set[Declaration]:
        """What to skip: nothing in a file without host code, else all that `entry` never uses."""
        return self.unreached(entry) if any(map(self._is_host, self._marks)) else set()

    def unreached(self, entry: str) -> set[Declaration]:
        """The host code, and all else that `entry` never uses."""
        host = set(filter(self._is_host, self._marks))
        rest = self._marks.keys() - host
        meanings = {name: set(body) for name, body in self._macros.items()}
        for declaration in rest:
            for name in self._names(declaration) or {""}:
                meanings.setdefault(name, set()).update(words(declaration.code))
        used = expand(words(entry) | {""}, meanings)
        kept = {item for item in rest if not self._names(item) or item.names & used}
        # A helper that only lacks its `__device__` stays, for the compiler to say so.
        calls = re.findall(r"(?<![\w.>:])(\w+)\s*\(", " ".join(item.code for item in kept))
        missing = set(calls) - meanings.keys() - {"min", "max", "abs", "printf"}
        kept |= {declaration for declaration in host if declaration.function in missing}
        return self._marks.keys() - kept

    def _names(self, declaration: Declaration) -> set[str]:
        """None for device functions that a macro writes, since it may call them anything."""
        marks = self._marks[declaration]
        is_written = declaration.function in self._macros and "{" not in declaration.head
        is_devices = "__device__" in marks and "__global__" not in marks
        return set() if is_written and is_devices else declaration.names

    def has_unmarked_functions(self, declaration: Declaration) -> bool:
        """Whether it holds functions that nvcc allows beside device code, and NVRTC does not."""
        marks = self._marks[declaration]
        if declaration.function:
            return "constexpr" in marks and not marks & _ON_DEVICE
        return any(
            member.function not in (None, "static_assert")
            and not expand(words(member.head), self._macros) & _ON_DEVICE
            for member in declaration.members
        )


def pasted_character(text: str, line: int | None = None) -> str | None:
    """A sentence on the characters that only look like C, starting with those of `line`."""
    code = _COMMENT_OR_LITERAL.sub(lambda found: blank(found[0]), text)
    foreign = [
        (code.count("\n", 0, found.start()) + 1, found[0])
        for found in itertools.islice(re.finditer(r"[^\0-\x7f]", code), 1000)
    ]
    named: dict[str, str] = {}
    for number, char in sorted(foreign, key=lambda pair: pair[0] != line):
        # A name may have letters such as Greek ones.
        is_name = char.isalpha() and not unicodedata.normalize("NFKC", char).isascii()
        if number == line or not is_name:
            name = unicodedata.name(char, "unnamed").lower()
            named.setdefault(char, f"Line {number} holds U+{ord(char):04X} ({name}).")
    advice = "Such characters come from a PDF or a chat. Type them again, in plain ASCII."
    return " ".join([*list(named.values())[:6], advice]) if named else None


def statements(text: str, keywords: str) -> list[range]:
    """The lines of each statement that starts with one of `keywords`, such as "for|while"."""
    code, spans = Scan(text).code, []
    for start in re.finditer(rf"\b(?:{keywords})\b", code):
        depth = 0
        for mark in re.compile(r"[(){};]").finditer(code, start.end()):
            depth += (mark[0] in "({") - (mark[0] in ")}")
            if depth <= 0 and mark[0] in ";}":
                first, last = (code.count("\n", 0, at) + 1 for at in (start.start(), mark.end()))
                spans.append(range(first, last + 1))
                break
    return spans
