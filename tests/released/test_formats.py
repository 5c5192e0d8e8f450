"""A file of each format version, as a release wrote it, opens whole."""

import json
import shutil
from pathlib import Path

import pytest

import ladderkit as lk
import released
from ladderkit.benchmarking import recording
from ladderkit.paths import BOOK, COPIED, PROGRESS
from ladderkit.workspace import Workspace

HERE = Path(__file__).parent


def read(name):
    return json.loads((HERE / name).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("name", "label"),
    [("benchmark_format_1", "wmma compute-only"), ("benchmark_format_1_of_a_task", "GB/s")],
)
def test_a_saved_benchmark_of_format_1(name, label):
    loaded, saved = lk.Benchmark.load(HERE / f"{name}.json"), read(f"{name}.json")
    assert saved["format_version"] == 1 and json.loads(loaded.to_json()) == saved
    assert "Recorded on NVIDIA H100" in repr(loaded) and label in repr(loaded)


def test_a_recording_of_format_1(tmp_path, monkeypatch):
    shutil.copy(HERE / "recording_format_1.json", tmp_path)
    monkeypatch.setattr(recording, "RECORDINGS", tmp_path)
    saved = read("recording_format_1.json")
    values, origin = recording.replay("benchmark", tuple(saved["dims"]), saved["values"])
    assert values == saved["values"] and origin.date == saved["origin"]["date"]


def test_progress_of_format_1(tmp_path):
    shutil.copy(HERE / "progress_format_1.json", tmp_path / PROGRESS)
    assert lk.progress(tmp_path).solved == read("progress_format_1.json")["solved"]


def test_a_list_of_copied_chapters_of_format_2(tmp_path):
    """tests/cli/test_workspace.py has format 1."""
    if not released.is_at_hand():
        pytest.skip("needs the repository's history")
    mine, (edited, untouched) = tmp_path / "book", read("copied_format_2.json")["files"]
    for name in (edited, untouched):
        released.extract(f"book/{name}", tmp_path)
    shutil.copy(HERE / "copied_format_2.json", mine / COPIED)
    (mine / edited).write_bytes((mine / edited).read_bytes().replace(b"guess = None", b"guess = 4"))
    book = shutil.copytree(BOOK, tmp_path / "today")  # Out of git, which may see an author's edits.
    workspace = Workspace(book, mine)
    assert workspace.edited == [edited]
    workspace.update()
    assert b"guess = 4" in (mine / edited).read_bytes()
    then, now = (json.loads((top / untouched).read_bytes())["cells"] for top in (mine, book))
    assert then == now
