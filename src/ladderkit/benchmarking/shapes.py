"""The shapes that the book times, and files of a reader's own."""

import json
import re
from pathlib import Path

from ..compiler.files import read_text
from ..dims import Dims, check_dims
from ..errors import InputError

ALL_SHAPES: tuple[Dims, ...] = (
    *((size, size, size) for size in (512, 1024, 2048, 4096)),
    (256, 384, 640),
    (511, 513, 1025),
)
_ONE_WAY: tuple[Dims, ...] = (
    *((size, size, size) for size in (512, 1000, 1024, 2048, 4096, 8192)),
    (4095, 4097, 4093),
    (256, 384, 640),
    (511, 513, 1025),
    (8192, 128, 8192),
    (16, 4096, 4096),
    (64, 16384, 64),
    *((1, 4096, 4096), (1, 768, 50_257), (1, 100_000, 256), (2, 1024, 1024)),  # Vectors
    *((4, 3072, 12_288), (8, 4096, 4096), (32, 1024, 8192), (48, 5120, 5120)),  # Thin
    *((128, 4096, 4096), (192, 2000, 6000), (1024, 16, 8192), (1024, 64, 8192)),  # Thin or shallow
    *((96, 65_536, 320), (256, 8192, 1024), (200_000, 4, 4)),  # Deep, or long
    *((3, 4097, 4095), (37, 1001, 9001), (100, 999, 10_001), (1023, 777, 3001)),  # Odd
    *((size, size, size) for size in (128, 256, 1536)),
)
# The shapes that `auto` is judged on: those, and each with M and N swapped.
SUITE: tuple[Dims, ...] = tuple(dict.fromkeys([*_ONE_WAY, *(dims[::-1] for dims in _ONE_WAY)]))


def read_shapes(path: Path) -> list[Dims]:
    """M, K and N from each line of a file; or from a JSON list, which may be under "shapes"."""
    text = read_text(path)
    if text.lstrip().startswith(("[", "{")):
        try:
            found = json.loads(text)
            entries = dict(enumerate(found["shapes"] if isinstance(found, dict) else found, 1))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path.name} is no JSON list of shapes: {error!r}.") from None
        unit = "shape"
    else:
        lines = (re.findall(r'[^\s,;x×"]+', line.partition("#")[0]) for line in text.split("\n"))
        entries = {
            number: [int(word) if word.isdecimal() else word for word in words]
            for number, words in enumerate(lines, 1)
            if words and "".join(words).upper() != "MKN"
        }
        unit = "line"
    shapes = []
    for number, entry in entries.items():
        try:
            shapes.append(check_dims(entry, smallest=1))
        except InputError as error:
            raise InputError(f"{path.name}, {unit} {number}: {error}") from None
    if not shapes:
        raise InputError(f"{path.name} has no shapes. Give M, K and N on each line.")
    return shapes
