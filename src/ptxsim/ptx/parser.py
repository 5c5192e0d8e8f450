"""From PTX text to functions, variables and instructions."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import NotSimulated
from .constants import evaluate

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PIECE = re.compile(
    r"""\s*(?: (?P<setting> \.(?:loc|file|version|target|address_size)\b [^\n]* )
             | (?P<debug> \.section\b [^}]* \} )
             | (?P<brace> [{}] )
             | (?P<label> [\w$]+ ) \s*:
             | (?P<function> (?:\.\w+\s+)* \.(?:entry|func)\b [^{;]* [{;] )
             | (?P<statement> [^;]* ); )""",
    re.VERBOSE,
)
_HEADER = re.compile(
    r"\.(?:entry|func)\s*(?:\((.*?)\))?\s*([\w$]+)\s*(?:\((.*?)\))?(.*)", re.DOTALL
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[%\w$]+)\s+)?([\w.:]+)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\((?![-~(\d])[^)]*\)|\[[^\]]*\]|[^,\s][^,]*")
_NUMBER = re.compile(r"-?\d[\w.]*")
_TYPE = re.compile(r"\.(?:pred|(?:[busf]|bf)(\d+)(x2)?)\b")
_SPACE = re.compile(r"\.(reg|param|local|shared|const|global)\b")


class Register(NamedTuple):
    name: str
    size: int  # In bytes; 1 for a predicate.
    negated: bool = False


class Literal(NamedTuple):
    text: str


class Name(NamedTuple):
    """A variable, label or function."""

    name: str


class Address(NamedTuple):
    base: object
    offset: int


@dataclass(eq=False)
class Instruction:
    """`@guard opcode.modifiers operands;` A vector operand is a list."""

    opcode: str
    modifiers: list[str]
    operands: list[Any]
    guard: Register | None = None
    place: tuple[tuple[int, ...], ...] = ()  # (file, line, column), then what it was inlined at
    line: int | None = None  # The innermost of those in the reader's own file.
    callers: tuple[int, ...] = ()  # The rest of those, outwards

    @property
    def spaces(self) -> list[str]:
        """The memory spaces that it names; none if its address is generic. Parameters are local."""
        named = (
            modifier.partition("::")[0].replace("param", "local") for modifier in self.modifiers
        )
        return [space for space in named if space in ("global", "shared", "local", "const")]

    @property
    def is_engine(self) -> bool:
        """Whether TMA or the Tensor Cores carry it out, while its thread goes on."""
        return self.opcode == "wgmma" or "bulk" in self.modifiers

    def __str__(self) -> str:
        return ".".join([self.opcode, *self.modifiers])


@dataclass
class Variable:
    name: str
    space: str
    size: int | None  # None for `extern __shared__`.
    item_size: int
    is_float: bool = False
    initial: list[str] = field(default_factory=list)
    align: int = 1


@dataclass(eq=False)
class Function:
    """`body` holds instructions and, as strings, labels."""

    results: list[Variable]
    params: list[Variable]
    max_threads: list[int]
    cluster: list[int] = field(default_factory=list)
    body: list[Instruction | str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)
    is_kernel: bool = False

    @functools.cached_property
    def vocabulary(self) -> set[str]:
        """Its mnemonics and special registers, with a dot on each side of each part."""
        words = set()
        for instruction in self.body:
            if isinstance(instruction, Instruction):
                words.add(str(instruction).replace("::", "."))
                words.update(
                    operand.name
                    for operand in instruction.operands
                    if isinstance(operand, Register) and "#" not in operand.name
                )
        return {f".{word}." for word in words}


@dataclass
class Parsed:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    external: set[str] = field(default_factory=set)  # Functions that are only declared
    architecture: int = 0  # Such as 90
    is_debug: bool = False
    unreadable: list[str] = field(default_factory=list)  # An error for whoever would run it


@functools.lru_cache(maxsize=16)
def parse(ptx: str) -> Parsed:
    return _Parser().parse(_COMMENT.sub(r"\1", ptx))


def _declare(text: str) -> list[Variable]:
    """The variables of one declaration, such as `.shared .align 4 .b8 tile[1024]`."""
    text, _, initial = text.partition("=")
    space, kind = _SPACE.search(text), _TYPE.search(text)
    if not space or not kind:
        raise NotSimulated(f"The simulator does not know the declaration `{text.strip()}`.")
    item_size = int(kind[1] or 8) // 8 * (2 if kind[2] else 1)
    is_float, values = kind[0].startswith(".f"), re.findall(r"[^{},\s]+", initial)
    align = re.search(r"\.align\s+(\d+)", text)
    names = re.sub(r"\.align\s+\d+|\.\w+", "", text)
    return [
        Variable(
            name,
            space[1],
            None if array == "[]" else item_size * int(n or 1),
            item_size,
            is_float,
            values,
            int(align[1]) if align else item_size,
        )
        for name, array, n in re.findall(r"([%\w$]+<?)(?:\d+>)?\s*(\[(\d*)\])?", names)
    ]


def _sizes(directive: str, text: str) -> list[int]:
    found = re.search(rf"\.(?:{directive})([\d,\s]+)", text)
    return [int(size) for size in found[1].split(",")] if found else []


class _Parser:
    """A name declared in a function gets `#` and the number of its scope, to make it unique."""

    def __init__(self) -> None:
        self.module = Parsed()
        self.function = Function([], [], [])
        self.scopes: list[dict[str, tuple[str, int | None]]] = []  # name: (suffix, register size)
        self.scopes_seen = 0
        self.suffixes: list[str] = []
        self.places: dict[tuple[int, ...], tuple[tuple[int, ...], ...]] = {}
        self.place: tuple[tuple[int, ...], ...] = ()
        self.unresolved: list[tuple[Instruction, str, str | None, list[Any]]] = []

    def parse(self, ptx: str) -> Parsed:
        for piece in _PIECE.finditer(ptx.rstrip()):
            kind = str(piece.lastgroup)
            try:
                if kind != "debug":
                    getattr(self, f"_{kind}")(piece[kind].strip())
            except NotSimulated as reason:
                self.module.unreadable.append(str(reason))
            except (LookupError, ValueError):
                text = piece[kind].strip()[:200]
                self.module.unreadable.append(f"The simulator cannot read the PTX `{text}`.")
        # Only now, because a branch may name a label that comes after it.
        for instruction, operands, guard, scopes in self.unresolved:
            self.scopes = scopes
            instruction.operands = self._operands(operands)
            instruction.guard = self._operand(guard) if guard else None
        return self.module

    def _setting(self, text: str) -> None:
        if text.startswith(".file"):
            self.module.files[int(text.split()[1])] = text.split('"')[1]
        elif target := re.match(r"\.target\s+sm_(\d+)", text):
            self.module.architecture, self.module.is_debug = int(target[1]), "debug" in text
        elif text.startswith(".loc"):
            here, *caller = (
                tuple(map(int, found)) for found in re.findall(r"\s(\d+) (\d+) (\d+)", text)
            )
            if here[1]:  # Line 0 marks code that the compiler moved.
                outer = self.places.get(caller[0], (caller[0],)) if caller else ()
                self.place = self.places[here] = (here, *outer)

    def _function(self, text: str) -> None:
        header = _HEADER.search(text)
        if header and text.endswith("{"):
            results, params = (
                [
                    _declare(declaration)[0]
                    for declaration in (part or "").split(",")
                    if declaration.strip()
                ]
                for part in (header[1], header[3])
            )
            limit, cluster = (
                _sizes(name, header[4]) for name in ("maxntid|reqntid", "reqnctapercluster")
            )
            self.function = Function(results, params, limit, cluster, is_kernel=".entry" in text)
            self.module.functions[header[2]] = self.function
            self.scopes, self.suffixes, self.place = [{}], ["#"], ()
        elif header:
            self.module.external.add(header[2])

    def _brace(self, text: str) -> None:
        if text == "{":
            self.scopes_seen += 1
            self.scopes = [*self.scopes, {}]
            self.suffixes.append(f"#{self.scopes_seen}")
        else:
            self.scopes = self.scopes[:-1]
            self.suffixes.pop()

    def _label(self, name: str) -> None:
        self.scopes[-1][name] = (self.suffixes[-1], None)
        self.function.body.append(name + self.suffixes[-1])

    def _statement(self, text: str) -> None:
        if not text or text.startswith((".pragma", ".callprototype")):
            return
        if text.startswith(".branchtargets"):
            labels = [label + self.suffixes[-1] for label in re.findall(r"[\w$]+", text)[1:]]
            self.function.jump_tables[str(self.function.body.pop())] = labels
        elif text.startswith("."):
            for variable in _declare(text):
                self._add(variable)
        elif found := _INSTRUCTION.match(text):
            opcode, *modifiers = found[2].split(".")
            instruction = Instruction(opcode, modifiers, [], place=self.place)
            self.function.body.append(instruction)
            self.unresolved.append((instruction, found[3], found[1], self.scopes))
        else:
            raise ValueError(text)

    def _add(self, variable: Variable) -> None:
        if not self.scopes or variable.space not in ("reg", "param", "local"):
            self.module.variables[variable.name] = variable
        elif variable.space == "reg":
            self.scopes[-1][variable.name] = (self.suffixes[-1], variable.size)
        else:
            self.scopes[-1][variable.name] = (self.suffixes[-1], None)
            variable.name += self.suffixes[-1]
            self.function.variables.append(variable)

    def _operands(self, text: str) -> list[Any]:
        return [self._operand(operand.strip()) for operand in _OPERAND.findall(text)]

    def _operand(self, text: str) -> Any:
        if text[0] in "-~(0123456789":
            if _NUMBER.fullmatch(text):
                return Literal(text)
            if (value := evaluate(text)) is not None:
                return Literal(str(value))
        if text[0] in "{(":
            return self._operands(text[1:-1])
        if text[0] == "[" and "," in text:  # A tensor map, and a place in its matrix
            return Address(self._operands(text[1:-1]), 0)
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            bytes_on = evaluate(offset) if offset else 0
            if bytes_on is None or not base.strip():
                return Name(text)  # Which is refused, if a thread gets to it
            return Address(self._operand(base.strip()), bytes_on)
        if "|" in text:
            return self._operands(text.replace("|", ","))
        if text[0] in "-0123456789":
            return Literal(text)
        name = text.lstrip("! ")
        numbered = name.rstrip("0123456789") + "<"  # As declared by `.reg .b32 %r<9>`.
        for scope in reversed(self.scopes):
            if found := scope.get(name) or scope.get(numbered):
                suffix, size = found
                return (
                    Register(name + suffix, size, text[0] == "!") if size else Name(name + suffix)
                )
        return Register(name, 4) if name[0] == "%" else Name(name)  # Such as %tid.x
