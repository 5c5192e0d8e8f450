"""Take the released chapters out of git, so that `make test-released` can run them."""

import io
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "9333355"
FIRST_RELEASE = "046c64e"


def is_at_hand() -> bool:
    """Whether this copy has the releases' commits. An archive or a shallow clone does not."""
    command = ["git", "cat-file", "-e", f"{FIRST_RELEASE}^{{commit}}"]
    return bool(shutil.which("git")) and not (
        subprocess.run(command, cwd=ROOT, capture_output=True).returncode
    )


def extract(folder: str, destination: Path, release: str = RELEASE) -> Path:
    """Write the release's `folder` under `destination`, and give its path."""
    command = ["git", "archive", "--format=zip", release, folder]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    shutil.rmtree(destination / folder, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(destination)
    return destination / folder


if __name__ == "__main__":
    if not is_at_hand():
        sys.exit(
            f"This copy lacks the release, {RELEASE}. In a clone, run `git fetch --unshallow`."
        )
    extract("book", ROOT / "_build/released")
