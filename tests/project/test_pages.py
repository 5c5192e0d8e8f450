"""The pages are plain Markdown, which JupyterLab and GitHub read too; and the set-ups are light."""

import json
import re
import shutil

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.compiler import Program, compile_program
from ladderkit.exercises import Exercise
from ladderkit.paths import BOOK, ROOT

PAGES = [path for path in BOOK.glob("**/*.md") if path.name != "api.md"]
PAGES += BOOK.glob("*/*.ipynb")


def prose(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    cells = (cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown")
    return "\n".join("".join(cell["source"]) for cell in cells)


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.stem)
def test_a_page_has_no_myst_and_links_only_within_a_readers_copy(path):
    text = prose(path)
    assert re.findall(r"^:::.*|^```\{.*|\{[a-z:]+\}`.*", text, re.M) == []
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (path.parent / link).resolve().is_relative_to(BOOK)] == []
    assert "papers.md)" not in text or path.suffix == ".md"  # A citation names its entry.


def test_the_papers_page_and_the_bibtex_agree_on_whole_names():
    page = prose(BOOK / "reference/papers.md")
    entries = re.sub(r"[{}\\]", "", (BOOK / "references.bib").read_text(encoding="utf-8"))
    works = re.findall(r"author = (.*),\n  title = (.*),\n", entries)
    assert len(works) == page.count("\n### ") > 0
    for authors, title in works:
        names = [" ".join(reversed(name.split(", "))) for name in authors.split(" and ")]
        assert f"*{title}*" in page and all(name in page for name in names)
        assert all(" " in name for name in names) or names == ["DeepSeek-AI"]  # A company


def test_the_dev_container_and_binder_ask_for_no_gpu_library():
    container = json.loads((ROOT / ".devcontainer/devcontainer.json").read_bytes())
    binder = (ROOT / "binder/requirements.txt").read_text(encoding="utf-8")
    assert '".[dev]"' in container["postCreateCommand"] and binder.endswith("\n-e .\n")
    folder = re.search(r'pwd\)/(.*)"', (ROOT / "binder/start").read_text(encoding="utf-8"))[1]
    assert (ROOT / folder / "kernels/python3/kernel.json").is_file()


def test_the_teachers_terms_tell_a_tiled_kernel_from_a_naive_one(tmp_path):
    (terms,) = re.findall(r"```json\n(.*?)```", prose(BOOK / "reference/teachers.md"), re.S)
    (tmp_path / "hw1.json").write_text(terms, encoding="utf-8")
    kernels = (Exercise.named(name).solution() for name in ("03_stage_tiles", "02_flat_block"))
    assert [lk.grade(tmp_path / "hw1.json", each).mark for each in kernels] == [100, 75]


def test_the_cpp_pages_examples_compile():
    examples = re.findall(r"```cpp\n(.*?)```", prose(BOOK / "reference/cpp.md"), re.S)
    assert b".entry" in compile_program(Program("\n".join(examples), "pick")).code


def test_the_worked_split_k_passes(monkeypatch):
    page = prose(BOOK / "reference/kernel-options.md")
    (code,) = (each for each in re.findall(r"```python\n(.*?)```", page, re.S) if ".then(" in each)
    monkeypatch.chdir(ROOT / "tests/data")
    names = {"lk": lk}
    exec(code, names)
    assert lk.verify(names["k"]).ok


def test_the_ptxsim_pages_examples_run(tmp_path, monkeypatch, capsys):
    first, second = re.findall(r"```python\n(.*?)```", prose(BOOK / "reference/ptxsim.md"), re.S)
    names = {}
    exec(first, names)
    shutil.copy(ROOT / "tests/data/triton/softmax.ptx", tmp_path)
    shutil.copy(ROOT / "tests/data/triton/kernels.py", tmp_path / "softmax.py")
    monkeypatch.chdir(tmp_path)
    x, y = np.ones((2, 3, 50), np.float32)
    exec(second, names | {"x": x, "y": y, "rows": 3, "cols": 50})
    assert np.allclose(y, 1 / 50) and "global_load_sectors" in capsys.readouterr().out


@pytest.mark.parametrize("path", sorted(BOOK.glob("*/*.ipynb")), ids=lambda path: path.stem)
def test_a_chapter_uses_only_public_names_of_lk(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert set(re.findall(r"(?:from|import) (?:ladderkit|ptxsim).*", code)) <= {
        "import ladderkit as lk"
    }
    public = {*lk.__all__, "xp", "RawKernel", "pictures", "experiments"}
    assert set(re.findall(r"\blk\.(\w+)", code)) <= public
