"""A class as it arrives: files, a folder or a zip, sorted into who handed in what."""

import functools
import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import yaml

from ..compiler.files import MAX_SOURCE_BYTES
from ..compiler.headers import OwnHeaders
from ..errors import InputError
from .archives import Unpacker, is_hidden

ANSWERS = (".cu", ".ipynb")
MISNAMED = (".cpp", ".cc", ".c", ".txt")  # These are answers if they hold a kernel.
HEADERS = (".h", ".cuh", ".hpp", ".hh", ".hxx", ".inc", ".inl")
_READ = (*ANSWERS, *MISNAMED, *HEADERS)

# Each gives a student's name and number, and for a file the name that it was handed in under.
_MOODLE = re.compile(r"(?P<who>.+?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<file>.*)")
_CANVAS = re.compile(r"(?P<who>[^_]+)_(?:(?i:late)_)?(?P<id>\d+)_(?P<upload>\d+)_(?P<file>.+\.\w+)")
_GRADESCOPE = re.compile(r"(?P<who>submission_(?P<id>\d+))(?P<file>)")
_GRADESCOPE_NAMES = "submission_metadata.yml"


@dataclass
class Submission:
    """What one row is about. All paths are real ones, with no link in their folders."""

    shown: str  # Its place, as the teacher would look for it
    student: str
    answers: dict[Path, str] = field(default_factory=dict)  # Each with its `shown`
    folders: list[Path] = field(default_factory=list)  # That are wholly its own
    renamed: dict[str, Path] = field(default_factory=dict)  # Files, by the names they once had
    beside: Path | None = None  # A folder in which only headers are its own
    problem: str = ""

    @classmethod
    def of_file(cls, path: Path, shown: str) -> "Submission":
        path = path.parent.resolve() / path.name
        return cls(shown, path.stem, {path: shown}, beside=path.parent)

    def headers_for(self, answer: Path) -> OwnHeaders:
        if answer.is_symlink() and not self.owns(answer.resolve()):
            raise InputError(f"{answer.name} is a link to a file outside the submission.")
        return OwnHeaders(answer.parent, self.owns, self._renamed_as)

    def _renamed_as(self, header: str) -> Path | None:
        path = self.renamed.get(PureWindowsPath(header).name)
        return path and path.resolve()

    def owns(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        if suffix not in _READ:
            return False
        if path in self.renamed.values() or any(_parts(path, x) for x in self.folders):
            return True
        parts = _parts(path, self.beside) if self.beside else ()
        if suffix not in HEADERS or not parts or any(map(_handed_in, parts)):
            return False
        # A folder beside the answer is another student's, if it has an answer too.
        mine = {folder for answer in self.answers for folder in answer.parents}
        apart = [folder for folder in path.parents if folder not in mine]
        return not apart or not any(map(_is_answer, _files_in(apart[-1])))


def _parts(path: Path, folder: Path) -> tuple[str, ...]:
    """The way from `folder` to `path`. Empty if there is none, or it is hidden, as .git is."""
    parts = path.relative_to(folder).parts if path.is_relative_to(folder) else ()
    return () if any(map(is_hidden, parts)) else parts


def _handed_in(name: str) -> re.Match[str] | None:
    return _MOODLE.fullmatch(name) or _CANVAS.fullmatch(name) or _GRADESCOPE.fullmatch(name)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(child for child in folder.iterdir() if not is_hidden(child.name))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files_in(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        yield from _files_in(entry) if _is_folder(entry) else [entry]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def _holds(path: Path, word: bytes) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return word in file.read(MAX_SOURCE_BYTES).replace(b"\0", b"")  # Also in UTF-16


def _is_answer(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in ANSWERS or (suffix in MISNAMED and _holds(path, b"__global__"))


def _is_host_program(path: Path) -> bool:
    return _holds(path, b"main(") and not _holds(path, b"__global__")


def _without_host_programs(answers: Collection[Path]) -> list[Path]:
    return [answer for answer in answers if not _is_host_program(answer)] or list(answers)


def _is_repository(path: Path) -> bool:
    return (path / ".git").exists() or (path / ".github").exists()


def _has_groups(folder: Path) -> bool:
    """Whether something in it is known to be one student's."""
    return any(
        _handed_in(entry.name)
        or _is_zip(entry)
        or (_is_folder(entry) and (_is_repository(entry) or _has_groups(entry)))
        for entry in _entries(folder)
    )


class Classroom:
    """The `submissions` among `arguments`. Zips are unpacked into `scratch`.

    One folder or zip is the class. Several arguments are its entries, as `class/*` gives them.
    Files share a row only where their names, or a repository, say that they are one student's.
    """

    def __init__(self, arguments: Sequence[str], scratch: Path) -> None:
        self.submissions: list[Submission] = []
        self.passed_over: list[str] = []  # Files that are nobody's answer
        self._unpacker = Unpacker(scratch.resolve(), (*_READ, ".zip", ".yml"))
        self._students: dict[tuple[Path, str, str], Submission] = {}
        self._gradescope_names = functools.cache(_gradescope_names)
        for argument in arguments:
            path, shown = Path(argument), argument.rstrip("/\\") or argument
            path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
            if len(arguments) == 1 and _is_zip(path):
                self._add_entries(self._unpacker.unpack(path.resolve()), shown)
            elif len(arguments) == 1 and path.is_dir() and not _handed_in(path.name):
                self._add_entries(path, shown)
            elif path.name not in ("__MACOSX", _GRADESCOPE_NAMES):
                self._add(path, shown, is_listed=True)
        if not self.submissions:
            raise InputError(f"There is no .cu file or notebook in {', '.join(arguments)}.")
        for submission in self.submissions:
            submission.answers = {
                x: submission.answers[x] for x in _without_host_programs(submission.answers)
            }

    def _add_entries(self, folder: Path, shown: str) -> None:
        for entry in _entries(folder):
            self._add(entry, f"{shown}/{entry.name}")

    def _add(self, path: Path, shown: str, is_listed: bool = False) -> None:
        if student := self._student_of(path, shown):
            self._give(student, path, shown)
        elif _is_folder(path) and _is_repository(path):
            self.submissions.append(student := Submission(shown, path.name))
            self._give(student, path, shown)
        elif _is_folder(path) or _is_zip(path):
            try:
                self._add_folder(self._unpacker.unpack(path) if _is_zip(path) else path, shown)
            except InputError as error:
                self.submissions.append(Submission(shown, path.stem, problem=str(error)))
        elif is_listed or _is_answer(path):
            self.submissions.append(Submission.of_file(path, shown))
        elif path.suffix.lower() not in HEADERS and path.name != _GRADESCOPE_NAMES:
            self.passed_over.append(shown)

    def _add_folder(self, folder: Path, shown: str) -> None:
        """One whose name does not say whether it is a student's, or holds many."""
        files, name = list(_files_in(folder)), Path(shown).name.removesuffix(".zip")
        answers = _without_host_programs([file for file in files if _is_answer(file)])
        if _has_groups(folder) or len({answer.parent for answer in answers}) > 1:
            self._add_entries(folder, shown)
        elif len(answers) > 1:
            for answer in answers:
                place = f"{shown}/{answer.relative_to(folder).as_posix()}"
                self.submissions.append(
                    Submission(place, answer.stem, {answer: place}, beside=folder)
                )
            others = [file for file in files if file.suffix.lower() not in (*ANSWERS, *HEADERS)]
            self.passed_over += [f"{shown}/{x.relative_to(folder).as_posix()}" for x in others]
        elif not files or any(file.suffix.lower() not in HEADERS for file in files):
            self.submissions.append(student := Submission(shown, name))
            self._give(student, folder, shown)

    def _student_of(self, path: Path, shown: str) -> Submission | None:
        """Whose it is, if Canvas, Moodle or Gradescope has named it."""
        if not (found := _handed_in(path.name)) or not os.path.lexists(path):
            return None
        if found.re is _CANVAS and _is_answer(path):
            # Canvas numbers each file anew. So hw_1_2026_ann.cu and hw_1_2026_bo.cu are not its.
            prefix = path.name[: found.start("file")]
            if sum(map(_is_answer, path.parent.glob(f"{glob.escape(prefix)}*"))) > 1:
                return None
        if (key := (path.parent, found["who"], found["id"])) not in self._students:
            name = self._gradescope_names(path.parent).get(found["who"], found["who"])
            self.submissions.append(student := Submission(shown, name))
            if found["file"]:  # The class is one flat folder.
                student.beside, student.renamed = path.parent, dict(_renamed(path.parent, found))
            self._students[key] = student
        return self._students[key]

    def _give(self, student: Submission, path: Path, shown: str) -> None:
        """Everything in `path` is this student's."""
        if _is_folder(path) or _is_zip(path):
            try:
                folder = self._unpacker.unpack(path) if _is_zip(path) else path
                student.folders.append(folder)
                for file in _files_in(folder):
                    self._give(student, file, f"{shown}/{file.relative_to(folder).as_posix()}")
            except InputError as error:
                student.problem = str(error)
        elif _is_answer(path):
            student.answers[path] = shown


def _renamed(folder: Path, like: re.Match[str]) -> Iterator[tuple[str, Path]]:
    """One student's files in a flat class, by the names that they had."""
    for path in sorted(folder.glob(f"{glob.escape(like['who'])}_*")):
        found = _handed_in(path.name)
        if found and (found["who"], found["id"]) == (like["who"], like["id"]):
            yield re.sub(r"(-\d+| \(\d+\))+(?=\.\w+$)", "", found["file"]), path  # A second upload
            yield found["file"], path


def _gradescope_names(folder: Path) -> dict[str, str]:
    if not (path := folder / _GRADESCOPE_NAMES).is_file():
        return {}
    try:  # The base loader gives plain strings, whatever Ruby's tags ask for.
        listed = yaml.load(path.read_bytes(), yaml.BaseLoader)
        return {
            key: "; ".join(person[":name"] for person in entry[":submitters"])
            for key, entry in listed.items()
        }
    except (yaml.YAMLError, AttributeError, LookupError, TypeError):
        return {}  # The rows then have the folders' names.
