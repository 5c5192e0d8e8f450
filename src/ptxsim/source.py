"""What PTX has dropped, and a fault's message wants: lines, and the names of arrays."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """The text that the PTX was compiled from, in any language.

    A caller that can parse it may override the methods, for fuller messages.

    Args:
        text: The file's text.
        filename: Which of the PTX's files it is. By default, the first.
    """

    text: str = ""
    filename: str = ""

    def line(self, number: int | None) -> str:
        return "".join(self.text.split("\n")[number - 1 : number]) if number else ""

    def parameter_names(self, kernel: str) -> list[str]:
        """By default, the last word of each item in the brackets that follow the kernel's name."""
        brackets = re.search(rf"\b{re.escape(demangle(kernel))}\s*\(([^()]*)\)", self.text)
        items = re.sub(r"[:=\[][^,]*", "", brackets[1]).split(",") if brackets else []
        return ["".join(re.findall(r"\w+", item)[-1:]) for item in items]

    def array_shape(self, name: str, size: int) -> tuple[int, ...] | None:
        """The declared dimensions of a shared or constant array of `size` bytes, if known."""
        return None

    def statements(self, keywords: str) -> list[range]:
        """The lines of each statement that starts with one of `keywords`, such as "for|while"."""
        return []

    def mentions(self, text: str) -> bool:
        """Whether the code has this text, such as `__syncwarp`."""
        return text in self.text


def demangle(symbol: str) -> str:
    """`tile`, from the `_ZZ5sgemmE4tile` of an array declared in the function sgemm."""
    if function := re.match(r"_Z(\d+)(\w+)", symbol):
        return function[2][: int(function[1])]
    if symbol.startswith("_Z"):
        # An E ends the function's part, whose digits may look like the length of a name.
        before = "E" if symbol.startswith("_ZZ") else r"\D"
        for found in re.finditer(rf"(?<={before})(?=(\d+)([A-Za-z_]\w*))", symbol):
            length, rest = int(found[1]), found[2]
            if length <= len(rest) and re.fullmatch(r"E?|_\d+|__\d+_", rest[length:]):
                return rest[:length]
    return symbol
