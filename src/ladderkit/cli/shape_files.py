"""A reader's file of shapes: typed by hand, saved from a spreadsheet, or JSON."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from ..compiler.files import read_text
from ..dims import Dims, check_dims
from ..errors import InputError

_LONGEST_LINE = 4000
# What a spreadsheet puts in a cell that it cannot compute, such as #DIV/0! or #N/A
_ERROR_CELL = re.compile(r'#(?:[^\s\d#a-z,;"][^\sa-z,;"]*[!?]|N/?[ABDV]\b|#*(?=[,;\t]))')
_COMMENT = re.compile(rf"(?:^|\s)(?!{_ERROR_CELL.pattern})#.*")
# 512, 1,024, 512.0 or 5.12e+02. Not 1.000, which is a thousand in much of the world.
_WHOLE = re.compile(
    r"(0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:[.,]0{1,2}|\.0{4,})?|\d(\.\d+)?[eE]\+?\d{1,2}"
)


def read_shapes(path: Path) -> list[Dims]:
    """M, K and N from each line of a file; or from a JSON list, which may be under "shapes"."""
    text = read_text(path)
    read = _from_json if text.lstrip().startswith(("[", "{")) else _from_table
    shapes = []
    for place, entry in read(text, path.name):
        try:
            shapes.append(check_dims(entry, smallest=1))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    if not shapes:
        raise InputError(f"{path.name} has no shapes. Give M, K and N on each line.")
    return shapes


def _from_json(text: str, name: str) -> list[tuple[str, object]]:
    try:
        found = json.loads(text, parse_float=lambda x: int(y) if (y := float(x)) % 1 == 0 else y)
        entries = found["shapes"] if isinstance(found, dict) else found
        return [(f"{name}, shape {number}", entry) for number, entry in enumerate(entries, 1)]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{name} is no JSON list of shapes: {error!r}.") from None


def _from_table(text: str, name: str) -> Iterator[tuple[str, object]]:
    header: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{name}, line {number}"
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{place}: It is over the limit of {_LONGEST_LINE:,} characters.")
        names = [cell.upper() for cell in _cells(re.sub(r"^#\s*(?=\w)", "", line))]
        # NumPy writes its header as a comment. A comment that is a sentence is none.
        is_sentence = line.lstrip().startswith("#") and len(names) > 3 and "," not in line
        if all(names.count(size) == 1 for size in "MKN") and not is_sentence:
            header = names
            continue
        cells = _cells(_COMMENT.sub("", line))
        if not any(cells) or line.startswith("sep="):
            continue
        if header and not any(cells[len(header) :]):
            named = dict(zip(header, cells, strict=False))
            cells = [named.get(size, "") for size in "MKN"]
        elif header:
            raise InputError(f"{place}: It has more columns than the header, in {line!r}.")
        elif len(cells) > 3 and not any(map(_ERROR_CELL.match, cells)):
            cells = [cell for cell in cells if re.fullmatch(r"[-+]?\d[\d.,eE+]*", cell)]
            if len(cells) > 3:
                raise InputError(f"{place}: Which numbers are M, K and N? Name them in a header.")
        yield place, [_whole(cell) for cell in cells]


def _cells(line: str) -> list[str]:
    for delimiter in "\t;,":
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells]
        # In `1,024 2,048 512` the commas mark thousands.
        is_spaced = delimiter == "," and re.search(r"\d[\sx×]+\d", line)
        sizes = [cell for cell in cells if _WHOLE.fullmatch(cell)]
        if len(sizes if is_spaced else cells) >= 3:
            return cells
    return re.sub(r"(?i)(?<=[\dMKN])\s*[x×]\s*(?=\d|[MKN](?:\b|x))", " ", line).split()


def _whole(cell: str) -> int | str:
    """The number in a cell, or its text, for the error to quote."""
    if not (found := _WHOLE.fullmatch(cell)):
        return cell
    if found[1]:
        return int(found[1].replace(",", ""))
    return int(float(cell)) if float(cell).is_integer() else cell
