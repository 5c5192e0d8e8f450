"""`ptxsim` by itself: PTX from Triton, from nvcc and by hand, with nothing of ladderkit."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ptxsim

TRITON = Path(__file__).parents[1] / "data/triton"
RNG = np.random.default_rng(0)
COUNTER = """
.version 8.0
.target sm_80
.address_size 64
.global .u32 calls;
.visible .entry bump(.param .u64 out) {
  .reg .b32 %r<2>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [out];
  atom.global.add.u32 %r1, [calls], 1;
  st.global.u32 [%rd1], %r1;
  ret;
}
.visible .entry peek(.param .u64 out, .param .u64 unused) {
  .reg .b32 %r<2>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [out];
  ld.global.u32 %r1, [calls];
  st.global.u32 [%rd1], %r1;
  ret;
}
"""


def by_triton(name):
    return ptxsim.load((TRITON / f"{name}.ptx").read_text(), (TRITON / "kernels.py").read_text())


def test_it_imports_nothing_of_the_course():
    code = "import sys, ptxsim; sys.exit('ladderkit' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("cols", [1, 333, 512])
def test_tritons_softmax_is_right(cols):
    x, y = RNG.standard_normal((2, 5, cols), np.float32)
    result = by_triton("softmax").launch("softmax", 5, 128, (x, y, cols, None, None), shared=16)
    assert result.fault is None
    assert np.allclose(y, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5, atol=0)
    assert result.counts.global_load_requests == 5 * -(-cols // 32) and result.counts.blocks == 5


def test_tritons_matmul_is_right_on_tensor_cores():
    a, b = (RNG.integers(-3, 4, shape).astype(np.float16) for shape in ((32, 96), (96, 32)))
    c = np.empty((32, 32), np.float32)
    result = by_triton("matmul").launch("matmul", 1, 128, (a, b, c, 96, None, None), shared=4096)
    assert result.fault is None and np.array_equal(c, a @ b)
    assert result.counts.tensor_fmas == 32 * 96 * 32


def test_a_fault_has_the_sources_line_and_names():
    x, y = np.ones((2, 2, 100), np.float32)
    result = by_triton("softmax").launch("softmax", 3, 128, (x, y, 100, None, None), shared=16)
    assert result.fault.kind == "out-of-bounds" and "tl.load(x" in result.fault.code
    assert "reads x[200], but x has only 200 elements" in str(result.fault) and not result.counts


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvccs_ptx_has_a_race_on_its_line(tmp_path):
    source = """__global__ void reverse(float* values) {
      __shared__ float staged[64];
      staged[threadIdx.x] = values[threadIdx.x];
      values[threadIdx.x] = staged[63 - threadIdx.x];
    }"""
    (tmp_path / "k.cu").write_text(source)
    subprocess.run(["nvcc", "-ptx", "-lineinfo", "k.cu"], cwd=tmp_path, check=True)
    module = ptxsim.load((tmp_path / "k.ptx").read_text(), source)
    fault = module.launch(*module.kernels, 1, 64, [np.arange(64, dtype="f4")]).fault
    assert (fault.kind, fault.line) == ("race", 4) and "staged[" in fault.message


def test_a_modules_kernels_share_its_variables_and_modules_do_not():
    first, second, out = ptxsim.load(COUNTER), ptxsim.load(COUNTER), np.zeros(2, np.uint32)
    for module in (first, first, second):
        module.launch("bump", 1, 1, [out])
    first.launch("peek", 1, 1, [out, None])
    assert out[0] == 2
    assert first.uses("atom.global") and not first.uses("atom", "calls", kernel="peek")


@pytest.mark.parametrize(
    ("ptx", "kernel", "more", "error", "words"),
    [
        (COUNTER, "bmp", {}, ptxsim.ArgumentError, "no kernel `bmp`. It has: bump, peek"),
        ("", "bump", {}, ptxsim.ArgumentError, "It has: none"),
        (COUNTER.encode(), "bump", {}, ptxsim.ArgumentError, "not bytes"),
        ("int main() { return 0; }}", "main", {}, ptxsim.NotSimulated, "cannot read"),
        (COUNTER.replace("atom", "tex"), "bump", {}, ptxsim.NotSimulated, "does not know `tex"),
        (COUNTER, "bump", {"shared": 2**20}, ptxsim.LaunchError, "bytes of shared memory"),
        (COUNTER, "bump", {"shared": -1}, ptxsim.ArgumentError, "number of bytes"),
        (COUNTER, "peek", {}, ptxsim.ArgumentError, "takes 2 arguments"),
    ],
)
def test_what_cannot_run_is_an_error(ptx, kernel, more, error, words):
    with pytest.raises(error, match=words):
        ptxsim.load(ptx).launch(kernel, 1, 1, [np.zeros(2, np.uint32)], **more)
