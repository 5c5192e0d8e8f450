"""What the simulator's messages need from CUDA source, by the compiler's scanner."""

import math
import re
from dataclasses import dataclass

import ptxsim

from ..compiler import Program
from ..compiler.scan import Scan, statements, without_comments


@dataclass(frozen=True)
class CudaSource(ptxsim.Source):
    entry: str = ""

    @classmethod
    def of(cls, program: Program) -> "CudaSource":
        return cls(program.text, program.filename, program.entry)

    def parameter_names(self, kernel: str) -> list[str]:
        name = self.entry.partition("<")[0].rpartition("::")[2]
        found = [item for item in Scan(self.text).declarations if item.function == name]
        return found[-1].parameter_names if found else []

    def array_shape(self, name: str, size: int) -> tuple[int, ...] | None:
        code = without_comments(self.text)
        spaces = "__(?:shared|constant|device)__"
        pattern = rf"{spaces}[^;{{]*?\b{re.escape(name)}\s*((?:\[[^\]]+\]\s*)+)"
        declarations = set(re.findall(pattern, code))
        if len(declarations) != 1:
            return None
        shape = tuple(
            _evaluate(side, code) for side in re.findall(r"\[(.*?)\]", declarations.pop())
        )
        return shape if min(shape) > 0 and size / math.prod(shape) in (1, 2, 4, 8, 16) else None

    def statements(self, keywords: str) -> list[range]:
        return statements(self.text, keywords)

    def mentions(self, text: str) -> bool:
        return text in without_comments(self.text)


def _evaluate(expression: str, code: str, depth: int = 0) -> int:
    """A sum of products of numbers and named constants, or 0 if it is anything else."""

    def value(word: str) -> int:
        if word.isdigit():
            return int(word)
        found = re.search(
            rf"#\s*define\s+{word}[ \t]+(.*)|\bconst[^;()]*\b{word}\s*=([^,;]*)", code
        )
        return _evaluate(found[1] or found[2], code, depth + 1) if found and depth < 4 else 0

    expression = re.sub(r"^\((.*)\)$", r"\1", re.sub(r"\s", "", expression))
    if not re.fullmatch(r"\w+([+*]\w+)*", expression):
        return 0
    terms = [math.prod(map(value, term.split("*"))) for term in expression.split("+")]
    return sum(terms) if all(terms) or "0" in expression.split("+") else 0
