"""From a file's bytes to its text."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from ..errors import InputError

MAX_SOURCE_BYTES = 2**20
MAX_NOTEBOOK_BYTES = 2**26  # Its outputs may hold pictures.


def read_text(source: str | Path) -> str:
    """The text of a file in any usual encoding, or the text itself, with plain line ends."""
    if isinstance(source, Path):
        name, fits = source.name, from_bytes(_read_bytes(source), threshold=1.0)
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
