import html
import re

import pytest

import ladderkit as lk
from ladderkit.errors import InputError, SetupError
from ladderkit.inspection import disassembly
from ladderkit.ladder.names import LADDER, RUNGS, rung
from ladderkit.paths import KERNELS

AWKWARD = """\
#define OPEN {
namespace mine {
// Doubles. A stray } and <script>alert(1)</script>
template <int N>
__device__ float twice(float x) { return printf("}") + 2 * x; }
}
/* two
   lines */
__global__ void __launch_bounds__((2) * 64)
    entry(float* x) {
  if (x) { *x = mine::twice<1>(*x); }
}
"""

needs_nvdisasm = pytest.mark.skipif(not disassembly.find_nvdisasm(), reason="needs nvdisasm")


def numbers(listing):
    return [line.number for line in listing.lines]


@pytest.mark.parametrize("name", LADDER)
def test_every_line_is_the_files_own(name):
    text = (KERNELS / RUNGS[name].file).read_text().splitlines()
    assert [line.text for line in lk.show(name).lines] == text
    entry = lk.show(name, "__global__").lines
    assert entry == lk.show(name, f"sgemm_{name}").lines and entry[-1].text == "}"
    for line in lk.show(name).lines:
        assert html.unescape(re.sub("<[^>]+>", "", line.html)) == text[line.number - 1]


def test_finds_functions_past_comments_strings_and_attributes(tmp_path):
    path = tmp_path / "mine.cu"
    path.write_text(AWKWARD)
    assert numbers(lk.show(path, "twice")) == [3, 4, 5]
    assert numbers(lk.show(str(path), "entry")) == [9, 10, 11, 12]
    assert "<script" not in lk.show(path)._repr_html_()
    with pytest.raises(InputError, match="There are: twice, entry"):
        lk.show(path, "thrice")


def test_finds_structs_and_the_courses_headers():
    assert lk.show("bank_free", "Tiles").lines[0].text.startswith("struct")
    assert lk.show("async_copy.cuh").title == "async_copy.cuh"
    with pytest.raises(InputError, match="no file"):
        lk.show("absent.cu")


def test_diff_holds_just_the_change(tmp_path):
    old, new = tmp_path / "old.cu", tmp_path / "new.cu"
    old.write_text(AWKWARD)
    new.write_text("\n" + AWKWARD.replace("if (x)", "if (!x)"))
    changed = [(line.sign, line.number) for line in lk.diff(old, new, "entry", context=0).lines]
    assert changed == [("-", 11), ("+", 12)]
    assert "no change" in repr(lk.diff(old, new, "twice"))


def test_diff_shows_a_new_function_as_added():
    assert {line.sign for line in lk.diff("tiled", "register_tiled", "load_tiles").lines} == {"+"}


@needs_nvdisasm
def test_sass_counts_the_unrolled_loop():
    code = lk.sass(rung("tiled", TILE_SIZE=16))
    loop = code.main_loop()
    assert loop.count("FFMA") == 16 and loop.count("BAR") == 2 and loop.count("STG") == 0
    assert code.count("STG") == 1
    assert loop.count("LDS") == loop.opcodes["LDS"] + loop.count("LDS.128")
    assert loop.opcodes["LDS"] + 4 * loop.count("LDS.128") == 32
    first = loop.excerpt("FFMA", 3).lines[0]
    assert "sum +=" in rung("tiled").source.splitlines()[first.number - 1]
    with pytest.raises(InputError, match="no HMMA"):
        code.excerpt("HMMA")


def test_sass_without_the_tool_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(disassembly, "find_nvdisasm", lambda: None)
    with pytest.raises(SetupError, match="pip install nvidia-cuda-nvdisasm"):
        lk.sass("naive")


def test_a_folded_listing_keeps_its_lines_behind_a_summary():
    whole = lk.show("naive")
    html = whole.folded("All <of> it")._repr_html_()
    assert html.startswith('<details class="lk-source"><summary>All &lt;of&gt; it</summary>')
    assert whole._repr_html_() in html and "01_naive.cu</summary>" in whole.folded()._repr_html_()


def test_python_functions_are_shown_and_compared_by_name(tmp_path):
    old, new = tmp_path / "old.py", tmp_path / "new.py"
    old.write_text("def f():\n    return 11\n\n\ndef g():\n    return 33\n")
    new.write_text("def f():\n    return 22\n\n\ndef g():\n    return 44\n")
    shown, changed = repr(lk.show(new, "f")), repr(lk.diff(old, new, "f"))
    assert "return 22" in shown and "return 44" not in shown
    assert "return 11" in changed and "return 22" in changed and "return 44" not in changed
