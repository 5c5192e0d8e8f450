"""What a reader stored under a chapter's earlier number moves to its present one."""

import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import ladderkit as lk
from ladderkit.paths import PROGRESS
from ladderkit.workspace import Workspace

OLD, NEW, LINKING = "academy/12_hopper.ipynb", "academy/13_hopper.ipynb", "academy/11.ipynb"


def test_an_old_prediction_stays_solved(tmp_path):
    saved = {"format_version": 1, "solved": {"12_wider_tile": "2026-01-01"}}
    (tmp_path / PROGRESS).write_text(json.dumps(saved))
    assert lk.progress(tmp_path).solved["13_wider_tile"] == "2026-01-01"


def write(path, title="# Hopper", guess="guess = None", *notes):
    cells = [new_markdown_cell(title, id="title"), new_code_cell(guess, id="guess")]
    cells += [new_markdown_cell(note, id="note") for note in notes]
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=cells), path)


def sources(path):
    return [cell.source for cell in nbformat.read(path, as_version=4).cells]


@pytest.fixture
def course(tmp_path):
    """A book whose chapter was renamed after the reader copied it, and their copy."""
    book, mine = tmp_path / "book", tmp_path / "mine"
    write(book / OLD)
    write(book / LINKING, "[Next](12_hopper.ipynb)")
    Workspace(book, mine)
    (book / OLD).unlink()
    write(book / NEW, "# Hopper, again")
    write(book / LINKING, "[Next](13_hopper.ipynb)")
    return book, mine


def test_an_untouched_copy_gives_way(course):
    book, mine = course
    assert Workspace(book, mine).edited == []
    assert not (mine / OLD).exists() and sources(mine / NEW) == sources(book / NEW)


def test_it_stays_while_an_edited_chapter_links_to_it(course):
    book, mine = course
    write(mine / LINKING, "[Next](12_hopper.ipynb)", "guess = 1")
    workspace = Workspace(book, mine)
    assert (mine / OLD).exists()
    workspace.update()
    Workspace(book, mine)
    assert not (mine / OLD).exists()


@pytest.mark.parametrize("asked", [[], ["12_hopper"], ["13_hopper"]])
def test_an_edited_copy_is_kept_and_its_answers_move_on_request(course, asked):
    book, mine = course
    write(mine / OLD, guess="guess = 64")
    before = (mine / OLD).read_bytes()
    assert Workspace(book, mine).newer == [OLD] and (mine / OLD).read_bytes() == before
    write(mine / NEW, "# Hopper, again", "guess = None", "A note in the new file")
    assert f"is now {NEW}, with 1 cell of yours" in Workspace(book, mine).update(asked)[0]
    assert sources(mine / NEW) == ["# Hopper, again", "guess = 64", "A note in the new file"]
    assert (mine / "earlier/12_hopper.1.ipynb").read_bytes() == before
    assert not (mine / OLD).exists() and Workspace(book, mine).newer == []
