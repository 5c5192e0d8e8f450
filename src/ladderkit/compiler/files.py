"""From a file's bytes to its text."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from ..errors import InputError

MAX_SOURCE_BYTES = 2**20
MAX_NOTEBOOK_BYTES = 2**26  # Its outputs may hold pictures.

# The likeliest first. Code is ASCII, so a wrong choice among them garbles only comments.
_ENCODINGS = [
    "utf_8", "utf_16", "utf_32", "gb18030", "cp932", "cp1252", "latin_1", "utf_16_le", "utf_16_be",
]  # fmt: skip


def read_text(source: str | Path) -> str:
    """The text of a file in any usual encoding, or the text itself, with plain line ends."""
    if isinstance(source, Path):
        name, text = source.name, _decode(_read_bytes(source))
    elif isinstance(source, str):
        name, text = "The source", source
        if len(text) > MAX_SOURCE_BYTES:
            raise InputError(f"The source is over the limit of {MAX_SOURCE_BYTES:,} characters.")
    else:
        raise InputError(f"The source must be CUDA text or a Path, not {type(source).__name__}.")
    if re.search("[\0-\x06\ud800-\udfff]", text):
        raise InputError(f"{name} is binary data, not CUDA source text.")
    text = re.sub("[\ufeff\u200b\x1a]", "", re.sub("\r+\n|\r", "\n", text))
    return re.sub("[\xa0\u2000-\u200a\u202f\u3000]", " ", text)  # Spaces pasted from web pages


def _read_bytes(path: Path) -> bytes:
    limit = MAX_NOTEBOOK_BYTES if path.suffix.lower() == ".ipynb" else MAX_SOURCE_BYTES
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if len(data) > limit:
        raise InputError(f"{path.name} is too large: the limit is {limit:,} bytes.")
    return data


def _decode(data: bytes) -> str:
    """Binary data gives a NUL. The library's own `best()` takes some UTF-8 for Shift-JIS."""
    fits = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False)
    ranks = {min(map(_ENCODINGS.index, fit.could_be_from_charset)): fit for fit in fits}
    return str(ranks[min(ranks)]) if ranks else "\0"
