"""Compiled kernels on disk. It only saves time, so no state of it is an error."""

import contextlib
import hashlib
import io
import os
import re
import zipfile
from dataclasses import asdict
from pathlib import Path

import platformdirs

from ..paths import write_atomically
from .program import Compiled

MAX_BYTES = 256 * 2**20
_ENTRY = re.compile(r"[0-9a-f]{32}\.zip")  # The folder may hold the reader's files too.


def _path(key: object) -> Path:
    folder = os.environ.get("LADDERKIT_CACHE") or platformdirs.user_cache_dir("ladderkit")
    return Path(folder, f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.zip")


def load(key: object) -> Compiled | None:
    path = _path(key)
    try:
        with zipfile.ZipFile(path) as saved:  # It checks each member's CRC.
            texts = [saved.read(name).decode() for name in ("symbol", "log", "probe")]
            compiled = Compiled(saved.read("code"), *texts)
    except Exception:  # Damage raises almost anything, down to NotImplementedError.
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return compiled


def save(key: object, compiled: Compiled) -> None:
    path, archive = _path(key), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as saved:
        for name, content in asdict(compiled).items():
            saved.writestr(name, content)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, archive.getvalue())
        _trim(path.parent)


def _trim(folder: Path) -> None:
    """Keep the most recently used entries that fit in MAX_BYTES."""
    with os.scandir(folder) as listing:
        entries = [(each.stat(), each.path) for each in listing if _ENTRY.fullmatch(each.name)]
    total = 0
    for facts, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += facts.st_size
        if total > MAX_BYTES:
            Path(path).unlink(missing_ok=True)
