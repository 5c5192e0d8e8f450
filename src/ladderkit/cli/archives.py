"""Unpack a class's zip, and the students' zips inside it, within limits."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path, PureWindowsPath

from ..compiler.files import MAX_NOTEBOOK_BYTES
from ..errors import InputError

MAX_FILES = 100_000
MAX_BYTES = 2**31  # Unpacked, of the files that are read
MAX_STUDENT_BYTES = 4 * MAX_NOTEBOOK_BYTES  # The same, for a zip inside a zip
MAX_DEPTH = 2  # A class's zip, and a student's
_UTF8_FLAG = 0x800


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


class Unpacker:
    """The limits hold for all of its zips together."""

    def __init__(self, scratch: Path, wanted: Collection[str]) -> None:
        """Files with the `wanted` suffixes come out whole. The rest, and links, come out empty."""
        self._scratch, self._wanted = scratch, wanted
        self._files = self._bytes = 0
        self._depths: dict[Path, int] = {}

    def unpack(self, path: Path) -> Path:
        """A new folder with what the zip holds."""
        depth = 1 + max(self._depths.get(folder, 0) for folder in path.parents)
        if depth > MAX_DEPTH:
            raise InputError(f"{path.name} is a zip inside a zip inside a zip, and is not opened.")
        if path.is_symlink():
            raise InputError(f"{path.name} is a link to a file outside the submission.")
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._depths[folder] = depth
        try:
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
                # A member is never read past its stated size, so the sizes can be trusted.
                size = sum(member.file_size for member in members if self._is_wanted(member))
                self._spend(path, len(members), size, depth)
                for member in members:
                    _extract(archive, member, folder, self._is_wanted(member))
        except InputError:
            raise
        except Exception as error:  # Damage, a password and each method's codec raise their own.
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{path.name} cannot be unpacked: {reason}.") from error
        return folder

    def _is_wanted(self, member: zipfile.ZipInfo) -> bool:
        is_link = member.external_attr >> 28 == 0o12
        return not is_link and Path(member.filename).suffix.lower() in self._wanted

    def _spend(self, path: Path, files: int, size: int, depth: int) -> None:
        room = min(MAX_BYTES - self._bytes, MAX_STUDENT_BYTES if depth > 1 else MAX_BYTES)
        if self._files + files > MAX_FILES:
            raise InputError(f"{path.name} goes past the limit of {MAX_FILES:,} files.")
        if size > room:
            raise InputError(
                f"{path.name} unpacks to {size / 2**20:,.0f} MiB of code, notebooks and zips; the "
                f"limit is {room / 2**20:,.0f} MiB."
            )
        self._files, self._bytes = self._files + files, self._bytes + size


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, whole: bool) -> None:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8, and does not say so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    place = PureWindowsPath(name)  # Which takes either kind of slash
    if place.anchor or ".." in place.parts:
        raise ValueError(f"{name!r} would land outside its folder")
    if hidden := next((n for n, part in enumerate(place.parts, 1) if is_hidden(part)), 0):
        if place.parts[hidden - 1] in (".git", ".github"):  # They mark a student's repository.
            folder.joinpath(*place.parts[:hidden]).mkdir(parents=True, exist_ok=True)
        return
    target = folder.joinpath(*place.parts)
    if name.endswith(("/", "\\")):
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as out:
        if whole:
            with archive.open(member) as packed:
                shutil.copyfileobj(packed, out)
