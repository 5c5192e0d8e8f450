"""A reader works over several days, and pulls an update in between. None of their work is lost."""

import hashlib
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import released
from ladderkit import LadderError
from ladderkit.paths import BOOK, COPIED
from ladderkit.workspace import Workspace, checkout, merging, servers

NAME = "academy/03.ipynb"
FIRST = {"title": "# Tiles", "guess": "guess = None", "starter": "%%kernel k", "end": "The end"}
SECOND = {**FIRST, "title": "# Better tiles", "starter": "%%kernel k --tile 16"}
MINE = {**FIRST, "guess": "guess = 4", "starter": "%%kernel k solved", "note": "My note"}
MERGED = ["# Better tiles", "guess = 4", SECOND["starter"], merging.YOURS, MINE["starter"]]
MERGED += ["The end", "My note"]


def write(folder, cells, **metadata):
    made = [
        (new_code_cell if name in ("guess", "starter") else new_markdown_cell)(text, id=name)
        for name, text in cells.items()
    ]
    (folder / NAME).parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=made, metadata=metadata), folder / NAME)


def sources(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    return [cell.source for cell in notebook.cells]


def git(folder, *arguments):
    who = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    ]
    return subprocess.run(["git", *who, *arguments], cwd=folder, capture_output=True).returncode


@pytest.fixture
def origin(tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    write(tmp_path / "origin/book", FIRST)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
        assert git(tmp_path / "origin", *arguments) == 0
    return tmp_path / "origin"


@pytest.fixture
def book(origin, tmp_path):
    assert git(tmp_path, "clone", origin, "clone") == 0
    return tmp_path / "clone/book"


@pytest.fixture
def mine(tmp_path):
    return tmp_path / "my course"


@pytest.fixture
def publish(origin):
    def second_edition():
        write(origin / "book", SECOND)
        assert git(origin, "commit", "-am", "Second") == 0

    return second_edition


def test_a_newer_version_is_announced_and_taken_with_the_answers(book, mine, publish):
    Workspace(book, mine)
    write(mine, MINE)
    assert (Workspace(book, mine).edited, Workspace(book, mine).newer) == ([NAME], [])
    publish()
    assert git(book, "pull") == 0
    assert Workspace(book, mine).newer == [NAME] and sources(mine / NAME) == [*MINE.values()]
    with pytest.raises(LadderError, match="no chapter 3. With a newer version: 03"):
        Workspace(book, mine).update(["3"])
    assert "3 cells of yours" in Workspace(book, mine).update(["03"])[0]
    assert sources(mine / NAME) == MERGED and sources(mine / "earlier/03.1.ipynb") == [
        *MINE.values()
    ]
    assert Workspace(book, mine).update() == [] and sources(mine / NAME) == MERGED


def test_a_chapter_that_was_only_opened_is_refreshed(book, mine, publish):
    Workspace(book, mine)
    write(mine, FIRST, language_info={"name": "python", "version": "3.99"})
    publish()
    git(book, "pull")
    assert Workspace(book, mine).edited == [] and sources(mine / NAME) == [*SECOND.values()]


@pytest.mark.parametrize("commit", [False, True])
def test_work_in_the_book_carries_over_and_outlives_it(book, mine, publish, commit):
    write(book, MINE)
    (book / "academy/mine.cu").write_text("// mine")
    assert not commit or git(book, "commit", "-am", "My answers") == 0
    assert Workspace(book, mine).carried == {NAME: NAME, "academy/mine.cu": "academy/mine.cu"}
    assert Workspace(book, mine).carried == {}
    publish()
    for arguments in (["fetch"], ["reset", "--hard", "@{upstream}"], ["clean", "-f"]):
        assert git(book, *arguments) == 0
    assert Workspace(book, mine).newer == [NAME] and sources(mine / NAME) == [*MINE.values()]
    Workspace(book, mine).update()
    assert sources(mine / NAME) == MERGED and (mine / "academy/mine.cu").exists()


def test_work_is_rescued_from_a_stash_that_conflicted(book, mine, publish):
    write(book, MINE)
    publish()
    assert [git(book, *words) for words in (["stash"], ["pull"], ["stash", "pop"])] == [0, 0, 1]
    Workspace(book, mine)
    assert sources(mine / NAME) == [*MINE.values()]


def test_work_in_both_places_keeps_both(book, mine):
    Workspace(book, mine)
    write(mine, MINE)
    write(book, {**FIRST, "guess": "guess = 5"})
    place = Workspace(book, mine).carried[NAME]
    assert "guess = 5" in sources(mine / place) and "guess = 4" in sources(mine / NAME)


def test_without_git_the_stamp_tells_the_readers_work(tmp_path, mine):
    book = tmp_path / "book"
    write(book, MINE, recorded={"code": "another"})
    assert Workspace(book, mine).carried == {NAME: NAME}
    write(book, SECOND)
    assert Workspace(book, mine).newer == [NAME] and sources(mine / NAME) == [*MINE.values()]


def test_a_record_from_a_later_release_is_left_alone(book, mine):
    mine.mkdir()
    (mine / COPIED).write_text('{"format_version": 3}')
    with pytest.raises(LadderError, match="format version 3"):
        Workspace(book, mine)
    assert (mine / COPIED).read_text() == '{"format_version": 3}'


def test_a_copy_that_the_release_made_takes_todays_chapters(tmp_path):
    if not released.is_at_hand():
        pytest.skip("needs the repository's history")
    mine = released.extract("book", tmp_path, released.FIRST_RELEASE)
    name = "academy/03_tiled.ipynb"
    shutil.rmtree(mine / "_static")  # The release did not copy it.
    files = list(mine.rglob("*.*"))
    record = {
        p.relative_to(mine).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest() for p in files
    }
    (mine / COPIED).write_text(json.dumps(record))
    (mine / name).write_bytes((mine / name).read_bytes().replace(b"guess = None", b"guess = 4"))
    book = shutil.copytree(BOOK, tmp_path / "today")  # Out of git, which may see an author's edits.
    workspace = Workspace(book, mine)
    assert workspace.edited == workspace.newer == [name]
    workspace.update()
    assert sources(mine / name) == [
        text.replace("guess = None", "guess = 4") for text in sources(BOOK / name)
    ]


def edit(path, **changes):
    """As an editor does: the metadata stays."""
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        cell.source = changes.get(cell.id, cell.source)
    nbformat.write(notebook, path)


@pytest.mark.parametrize("says", [True, False], ids=["it says", "an earlier release copied it"])
@pytest.mark.parametrize("was_edited", [True, False])
def test_a_stale_tab_that_overwrites_an_update_is_merged_truly(
    book, mine, publish, says, was_edited
):
    Workspace(book, mine)
    if not says:
        write(mine, FIRST)
    if was_edited:
        edit(mine / NAME, guess="guess = 3")
    in_the_tab = (mine / NAME).read_bytes()
    publish()
    git(book, "pull")
    Workspace(book, mine).update()
    (mine / NAME).write_bytes(in_the_tab)
    edit(mine / NAME, guess="guess = 4")
    assert "1 cell of yours" in Workspace(book, mine).update()[0]
    assert sources(mine / NAME) == [*{**SECOND, "guess": "guess = 4"}.values()]


def test_a_copy_anywhere_says_what_it_stems_from(book, mine, publish, tmp_path):
    Workspace(book, mine)
    edit(mine / NAME, guess="guess = 4")
    copy = shutil.copy(mine / NAME, tmp_path / "from my laptop.ipynb")
    (mine / COPIED).unlink()
    publish()
    git(book, "pull")
    assert "1 cell of yours" in Workspace(book, mine).update([str(copy)])[0]
    assert "newest version already" in Workspace(book, mine).update([str(copy)])[0]
    assert len(Workspace(book, mine).update([str(mine / NAME)])) == 1
    assert sources(copy) == sources(mine / NAME) == [*{**SECOND, "guess": "guess = 4"}.values()]
    with pytest.raises(LadderError, match="does not say which chapter"):
        Workspace(book, mine).update([str(book / NAME)])


@pytest.mark.parametrize("was_edited", [True, False])
@pytest.mark.parametrize("server", ["ours", "another"])
def test_an_open_folder_is_replaced_only_with_leave(
    book, mine, publish, tmp_path, monkeypatch, server, was_edited
):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    Workspace(book, mine)
    edit(mine / NAME, **{"guess": "guess = 4"} if was_edited else {})
    publish()
    git(book, "pull")
    before = (mine / NAME).read_bytes()
    running = {"pid": os.getpid(), "root_dir": str(tmp_path if server == "another" else book)}
    (tmp_path / "jpserver-1.json").write_text(json.dumps(running))
    with servers.holding(mine if server == "ours" else book):
        assert Workspace(book, mine).newer == [NAME]
        with pytest.raises(LadderError, match="nothing in it was replaced"):
            Workspace(book, mine).update()
        assert (mine / NAME).read_bytes() == before
        leave = [True]
        Workspace(book, mine, leave.pop).update()
        assert not leave and sources(mine / NAME)[0] == SECOND["title"]
        assert Workspace(book, mine, leave.pop).update() == []


def test_updates_at_once_take_turns(book, mine, publish):
    Workspace(book, mine)
    write(mine, MINE)
    publish()
    git(book, "pull")
    with ThreadPoolExecutor(4) as pool:
        workspaces = list(pool.map(lambda _: Workspace(book, mine), range(4)))
        said = list(pool.map(Workspace.update, workspaces))
    assert sorted(map(len, said)) == [0, 0, 0, 1] and sources(mine / NAME) == MERGED
    assert len(list(mine.glob("earlier/*"))) == 1


def chapter(title, kernel, grade, picture):
    texts = {
        "kernel": (f"%%kernel k --block 1 --tile 1\n{kernel}", None),
        "grade": ("result = lk.grade('x', k)", grade),
        "mark": ("result.mark", grade),
        "picture": ("lk.show('tiled')", picture),
    }
    cells = [new_markdown_cell(title, id="title")]
    for name, (source, said) in texts.items():
        outputs = [new_output("stream", text=said)] if said else []
        cells.append(new_code_cell(source, id=name, outputs=outputs))
    return json.loads(nbformat.writes(new_notebook(cells=cells)))


@pytest.mark.parametrize(
    ("kernel", "said", "knows_outputs", "shown"),
    [
        ("right", "Solved", True, ["Solved", "Solved", "new"]),
        ("right", "race", True, ["", "", "new"]),  # Typed, and not run yet
        ("right", "Solved", False, ["", "", "new"]),
        ("starter", "race", True, ["race, reworded", "race, reworded", "new"]),
    ],
)
def test_the_starters_output_never_stands_under_the_readers_answer(
    kernel, said, knows_outputs, shown
):
    base = merging.Version.of(json.dumps(chapter("Old", "starter", "race", "old")).encode())
    base = base if knows_outputs else merging.Version(base.hash, base.cells)
    new = chapter("New", "starter", "race, reworded", "new")
    merged, _ = merging.merge(chapter("Old", kernel, said, "old"), new, base)
    nbformat.validate(merged)
    outputs = [cell["outputs"] for cell in merged["cells"][2:]]
    assert ["".join(each[0]["text"]) if each else "" for each in outputs] == shown


def shell(folder, commands):
    who = {
        f"GIT_{x}_{y}": "test@example.org"
        for x in ("AUTHOR", "COMMITTER")
        for y in ("NAME", "EMAIL")
    }
    return subprocess.run(commands, shell=True, cwd=folder, env=os.environ | who).returncode


@pytest.mark.parametrize(
    "steps",
    [
        "git fetch",
        "git add . && git fetch",
        "git stash && git pull && git stash pop",
        "git commit -am Mine && git fetch",
        "git commit -am Mine && git pull --no-rebase",
        "git commit -am Mine && git pull --rebase",
    ],
)
def test_the_printed_advice_lets_a_pull_through(book, mine, publish, steps):
    write(book, MINE)
    publish()
    shell(book.parent, steps)
    Workspace(book, mine)
    if (advice := checkout.clearing_commands(book)).endswith(" && make update"):
        assert shell(book.parent, advice.removesuffix(" && make update")) == 0
        Workspace(book, mine)
    assert shell(book.parent, f"{checkout.clearing_commands(book)} && git pull --ff-only") == 0
    assert not Workspace(book, mine).is_book_edited and sources(book / NAME) == [*SECOND.values()]
    Workspace(book, mine).update()
    assert sources(mine / NAME) == MERGED


@pytest.mark.parametrize("renames", ["true", "false"])
def test_work_in_the_first_releases_hopper_chapter_reaches_todays(origin, book, mine, renames):
    if not released.is_at_hand():
        pytest.skip("needs the repository's history")
    old, new = "academy/12_hopper.ipynb", "academy/13_hopper.ipynb"
    first = released.extract("book", mine.parent / "released", released.FIRST_RELEASE)
    shutil.copy(first / old, origin / "book" / old)
    assert shell(origin, "git add . && git commit -m Release") == git(book, "pull") == 0
    (book / old).write_bytes((book / old).read_bytes().replace(b"guess = None", b"guess = 77", 1))
    shutil.copy(BOOK / new, origin / "book" / new)
    assert shell(origin, f"git rm book/{old} && git add . && git commit -m Renamed") == 0
    git(book, "config", "merge.renames", renames)
    assert shell(book, "git stash && git pull && git stash pop") == 1

    Workspace(book, mine).update()
    assert Workspace(book, mine).update() == [] and not (mine / old).exists()
    assert sum("guess = 77" in text for text in sources(mine / new)) == 1
    assert {x for x in sources(BOOK / new) if "guess = None" not in x} <= {*sources(mine / new)}
    assert shell(origin, "git commit --allow-empty -m Later") == 0
    assert shell(book.parent, f"{checkout.clearing_commands(book)} && git pull") == 0
    assert not Workspace(book, mine).is_book_edited
