"""From a file's bytes to its text."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from ..errors import InputError

MAX_SOURCE_BYTES = 2**20
MAX_NOTEBOOK_BYTES = 2**26  # Its outputs may hold pictures.
MAX_LIBRARY_BYTES = 2**24  # Of one header under -I, which may be generated
MAX_LIBRARY_HEADERS = 2000

# What word processors end a line with. To a compiler they are spaces, or mistakes.
_ODD_BREAKS = {
    "\v": "vertical tab",
    "\f": "form feed",
    "\x85": "next-line character",
    "\u2028": "line separator",
    "\u2029": "paragraph separator",
}
_ODD_BREAK = re.compile(f"[{''.join(_ODD_BREAKS)}]")


def read_text(source: str | Path, limit: int = MAX_SOURCE_BYTES) -> str:
    """The text of a file in any usual encoding, or the text itself, with plain line ends."""
    if isinstance(source, Path):
        limit = MAX_NOTEBOOK_BYTES if source.suffix.lower() == ".ipynb" else limit
        name, fits = source.name, from_bytes(read_bytes(source, limit), threshold=1.0)
        # By itself, best() garbles one short UTF-8 file in fifty.
        match = next((fit for fit in fits if "utf_8" in fit.could_be_from_charset), fits.best())
        text = "\0" if match is None else str(match)
    elif isinstance(source, str):
        name, text = "The source", source
        if len(text) > MAX_SOURCE_BYTES:
            raise InputError(f"The source is over the limit of {MAX_SOURCE_BYTES:,} characters.")
    else:
        raise InputError(f"The source must be CUDA text or a Path, not {type(source).__name__}.")
    if re.search("[\0-\x06\ud800-\udfff]", text):
        raise InputError(f"{name} is binary data, not CUDA source text.")
    text = re.sub("[\ufeff\u200b\x1a]", "", re.sub("\r+\n|\r", "\n", text))
    text = re.sub("[\xa0\u2000-\u200a\u202f\u3000]", " ", text)  # Spaces pasted from web pages
    # In Shift-JIS and Big5 a character may end in a backslash's byte, which would join two lines.
    return re.sub(r"(?m)(?<=[^\0-\x7f])\\$", "", text)


def with_plain_breaks(text: str, filename: str) -> tuple[str, str | None]:
    """The text, repaired if most of its lines end in a word processor's way; and a note on that."""
    odd = _ODD_BREAK.findall(text)
    if len(odd) > text.strip().count("\n"):
        return _ODD_BREAK.sub("\n", text), (
            f"{filename} has a {_ODD_BREAKS[odd[0]]} in place of a line break, as a word processor "
            "leaves. Each was read as a line break here, but nvcc will not do so: replace them."
        )
    # A comment or a directive runs on past one.
    for number, line in enumerate(text.split("\n") if odd else [], 1):
        _, *after = _ODD_BREAK.split(line.partition("//")[2] or line.partition("#")[2], 1)
        if "".join(after).strip():
            name = _ODD_BREAKS[line[-len(after[0]) - 1]]
            return text, (
                f"Line {number} of {filename} has a {name}, which may look like a line break. To "
                "the compiler it is none, so the comment or directive before it runs on."
            )
    return text, None


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if len(data) > limit:
        raise InputError(f"{path.name} is too large: the limit is {limit:,} bytes.")
    return data
