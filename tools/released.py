"""Take the released chapters out of git, so that `make test-released` can run them."""

import io
import itertools
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "9333355"
FIRST_RELEASE = "046c64e"

# The changelog's breaks for chapters: some list kernels' functions by their old names, chapter 7
# builds on the old steps file, and chapters 10 and 11 expect auto's old choices and the old
# fallback. These edits let the rest of each chapter be tested.
EDITS = {
    "04_register_tiling": {"patch_row": "acc_row", "patch_col": "acc_col"},
    "05_bank_conflicts": {"patch_col": "acc_col"},
    "07_warp_tiling": {"KERNELS / ": "KERNELS.parent / '_build/released/kernels' / "},
    "10_playbook": {"assert auto.choose(s": "auto.choose(s"},
    "11_split": {'run.ran == "warp_tiled"': 'run.ran in ("tf32_split", "warp_tiled")'},
    "12_mma": {"find_tile": "rasterize"},
}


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
    book = extract("book", ROOT / "_build/released")
    extract("kernels/steps", book.parent)
    for chapter, edits in EDITS.items():
        path = book / f"academy/{chapter}.ipynb"
        notebook = nbformat.read(path, as_version=4)
        for cell, (old, new) in itertools.product(notebook.cells, edits.items()):
            cell.source = cell.source.replace(old, new)
        nbformat.write(notebook, path)
