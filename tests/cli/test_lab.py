import pytest

from ladderkit import LadderError
from ladderkit.workspace import Workspace


@pytest.fixture
def book(tmp_path):
    book = tmp_path / "book"
    for name in ("academy/01.ipynb", "academy/02.ipynb", "_static/a.css", ".hidden/b.ipynb"):
        (book / name).parent.mkdir(parents=True, exist_ok=True)
        (book / name).write_text("first edition")
    return book


def chapters(directory):
    return {path.stem: path.read_text() for path in directory.glob("academy/*.ipynb")}


def test_only_the_chapters_are_copied(book, tmp_path):
    assert Workspace(book, tmp_path / "my course").edited == []
    assert chapters(tmp_path / "my course") == {"01": "first edition", "02": "first edition"}
    assert not any((tmp_path / "my course" / name).exists() for name in ("_static", ".hidden"))


def test_an_update_replaces_only_what_the_reader_left_alone(book, tmp_path):
    mine = tmp_path / "mine"
    Workspace(book, mine)
    (mine / "academy/01.ipynb").write_text("my notes")
    for path in book.glob("academy/*"):
        path.write_text("second edition")
    for _ in range(2):
        assert Workspace(book, mine).edited == ["academy/01.ipynb"]
        assert chapters(mine) == {"01": "my notes", "02": "second edition"}


@pytest.mark.parametrize("record", ["", "[1]", "null", "{}"])
def test_without_a_record_a_different_file_is_the_readers(book, tmp_path, record):
    mine = tmp_path / "mine"
    (mine / "academy").mkdir(parents=True)
    (mine / "academy/01.ipynb").write_text("my notes")
    (mine / ".ladderkit-copied.json").write_text(record)
    Workspace(book, mine)
    assert chapters(mine) == {"01": "my notes", "02": "first edition"}


def test_a_deleted_chapter_comes_back(book, tmp_path):
    Workspace(book, tmp_path / "mine")
    (tmp_path / "mine/academy/01.ipynb").unlink()
    Workspace(book, tmp_path / "mine")
    assert chapters(tmp_path / "mine")["01"] == "first edition"


def test_an_unusable_directory_is_named(book, tmp_path):
    (tmp_path / "a file").write_text("kept")
    with pytest.raises(LadderError, match="Cannot copy the chapters to .*a file"):
        Workspace(book, tmp_path / "a file")
    with pytest.raises(LadderError, match="inside the book"):
        Workspace(book, book / "academy")
