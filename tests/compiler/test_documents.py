"""Kernels as people hand them over: pasted, wrapped in other documents, or behind build flags."""

import json

import pytest
from samples import NAIVE, naive

import ladderkit as lk

STRAY = NAIVE.replace("row * K + k", "row * K + k + 1")  # Out of bounds on its line 5
SMALL = (3, 3, 3)


def notebook(cell):
    cells = [("markdown", "A `__global__` function:"), ("code", cell), ("code", "mine")]
    return json.dumps({"cells": [{"cell_type": kind, "source": [text]} for kind, text in cells]})


@pytest.mark.parametrize(
    ("name", "wrap", "line"),
    [
        ("chat.cu", "Here's one:\n\n```cuda\n{}```\nIt's `nvcc`-ready.\n".format, 8),
        ("script.py", 'import cupy\n\nk = cupy.RawKernel(r"""\n{}""", "gemm")\n'.format, 8),
        ("magic.ipynb", lambda code: notebook(f"%%writefile a.cu\n{code}"), 6),
        ("string.ipynb", lambda code: notebook(f'!nvidia-smi\ncode = """\n{code}"""'), 7),
    ],
)
def test_cuda_inside_a_document_is_judged_with_the_documents_lines(tmp_path, name, wrap, line):
    path = tmp_path / name
    path.write_text(wrap(NAIVE))
    assert lk.verify(lk.Kernel(path, (8, 8), 8), SMALL).ok
    path.write_text(wrap(STRAY))
    assert lk.verify(lk.Kernel(path, (8, 8), 8), SMALL).faults[0].line == line


@pytest.mark.parametrize(
    ("old", "new", "point"),
    [
        ("A, const", "A\uff0c const", "U+FF0C"),
        ("float sum", "\ufb02oat sum", "U+FB02"),
        ("sum +=", "s\u200dum +=", "U+200D"),
        ("sum +=", "s\u00adum +=", "U+00AD"),
        ("k < K;", "k <= K \u2013 1;", "U+2013"),
        ("K + k]", "K + k\u3011", "U+3011"),
    ],
)
def test_a_pasted_character_is_named(old, new, point):
    with pytest.raises(lk.LadderError) as caught:
        lk.verify(naive({old: new}), SMALL)
    assert point in str(caught.value)


def test_such_characters_are_harmless_in_comments():
    assert lk.verify(naive({"sum = 0;": "sum = 0;  // \ufb02oat \u2013 \uff0c"}), SMALL).ok


@pytest.mark.parametrize(
    "edits",
    [
        {"__global__": "#ifdef HALF\ntypedef half T;\n#else\ntypedef float T;\n#endif\n__global__",
         "const float*": "const T*"},
        {"  if (row >= M || col >= N) return;":
         "#ifdef FAST\n{\n#else\nif (row < M && col < N) {\n#endif", "= sum;": "= sum; }"},
        {"__global__": '#include "the_graders_host_code.h"\n__global__'},
    ],
    ids=["type", "brace", "absent header"],
)  # fmt: skip
def test_directives_are_read_as_the_compiler_reads_them(edits):
    kernel = naive(edits)
    assert lk.verify(kernel, SMALL).ok and kernel.precision == "fp32"


def test_a_kernel_behind_a_build_flag_is_told_the_flag():
    source = f"#ifdef WITH_GEMM\n{NAIVE}#endif\n"
    with pytest.raises(lk.LadderError, match="#ifdef WITH_GEMM.* -D "):
        lk.verify(lk.Kernel(source, (8, 8), 8), SMALL)
    assert lk.verify(lk.Kernel(source, (8, 8), 8, params={"WITH_GEMM": 1}), SMALL).ok


def test_a_define_that_the_file_never_uses_is_noted():
    assert "TILLE" in lk.verify(naive(params={"TILLE": 8}), SMALL).notes[0]


def test_headers_are_found_in_the_folders_given(tmp_path):
    (tmp_path / "zero.cuh").write_text("#define ZERO 0.0f\n")
    edits = {"__global__": '#include "zero.cuh"\n__global__', "sum = 0": "sum = ZERO"}
    assert lk.verify(naive(edits, include=[tmp_path]), SMALL).ok
    with pytest.raises(lk.LadderError, match="zero.cuh"):
        lk.verify(naive(edits), SMALL)
