"""PyTorch's tensors. These run wherever PyTorch is installed, as it is on the GPU runner."""

import subprocess
import sys

import numpy as np
import pytest
from products import assert_right, normal

import ladderkit as lk
from ladderkit.benchmarking.timing import hold_gpu
from ladderkit.runtime.backend import has_gpu

DIMS = (20, 36, 24)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def operands(torch):
    arrays = (*normal(DIMS), np.full(DIMS[::2], np.nan, np.float32))
    return [torch.tensor(each, device="cuda" if has_gpu() else "cpu") for each in arrays]


def test_pytorch_is_never_imported_first():
    code = "import sys, ladderkit; ladderkit.sgemm([[1]], [[2]]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["tiled", "split", "auto"])
def test_a_kernel_writes_a_tensor(operands, name):
    A, B, C = operands
    lk.rung(name)(A, B, C, *DIMS)
    assert_right(C.cpu().numpy(), *normal(DIMS))


def test_views_at_an_offset_and_transposed(torch, operands):
    A, B, C = operands
    wide = torch.cat([C, C], dim=1)
    lk.rung("auto")(torch.cat([A, A])[20:], B.T.contiguous().T, wide[:, 24:], *DIMS)
    assert_right(wide[:, 24:].cpu().numpy(), *normal(DIMS))
    assert wide[:, :24].isnan().all()


def test_sgemm_gives_a_tensor_beside_its_operands_unless_it_has_an_out(torch, operands):
    A, B, C = operands
    own, on_host = lk.xp.asarray(normal(DIMS)[1]), normal(DIMS)[1]
    for a, b in ((A, B), (A, own), (A.cpu(), own), (A, on_host), (A.cpu(), B)):
        c = lk.sgemm(a, b)
        assert (type(c), c.device, c.dtype) == (torch.Tensor, A.device, torch.float32)
        assert_right(c.cpu().numpy(), *normal(DIMS))
    assert lk.sgemm(A.cpu(), B.cpu()).is_cpu and lk.sgemm(A.cpu(), on_host).is_cpu
    for out in (C, C.cpu(), C.double()):
        assert lk.sgemm(A, B, out=out) is out
        assert_right(out.cpu().numpy(), *normal(DIMS))


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float64", "int64", "bool"])
def test_other_types_are_converted(torch, operands, kind):
    A, B = (each.to(getattr(torch, kind)) for each in operands[:2])
    assert_right(lk.sgemm(A, B).cpu().numpy(), A.float().cpu().numpy(), B.float().cpu().numpy())


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: x.requires_grad_(), "needs gradients"),
        (lambda x: x.to_sparse(), "dense tensor"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: x.to("meta"), "device meta"),
    ],
)
def test_what_cannot_be_multiplied_is_named(operands, position, spoil, words):
    operands[position] = spoil(operands[position])
    with pytest.raises(lk.LadderError, match=f"^{'ABC'[position]} .*{words}"):
        lk.rung("naive")(*operands, *DIMS)
    with pytest.raises(lk.LadderError, match=f"^{['a', 'b', 'out'][position]} .*{words}"):
        lk.sgemm(*operands[:2], out=operands[2])


@pytest.mark.parametrize("position", range(3))
def test_only_the_left_operand_of_sgemm_may_have_a_batch(operands, position):
    operands[position] = operands[position][None]
    with pytest.raises(lk.LadderError, match=f"^{'ABC'[position]} .*batch dimension"):
        lk.rung("naive")(*operands, *DIMS)
    with pytest.raises(lk.LadderError, match="^b .*batch" if position == 1 else "^out .*shape"):
        lk.sgemm(*operands[:2], out=operands[2])


def test_a_parameter_may_be_used_where_no_gradient_is_kept(torch, operands):
    A, B, C = operands
    with torch.no_grad():
        lk.sgemm(A, torch.nn.Parameter(B), out=C)
    with torch.inference_mode():
        assert (lk.sgemm(A, B, out=torch.empty_like(C)) == C).all()
    assert_right(C.cpu().numpy(), *normal(DIMS))


def test_autograd_notices_that_a_saved_tensor_was_overwritten(torch, operands):
    A, B, C = operands
    loss = (torch.ones_like(C, requires_grad=True) * C).sum()
    lk.sgemm(A, B, out=C)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.gpu
def test_a_cpu_tensor_is_not_copied_to_the_gpu_unasked(operands):
    with pytest.raises(lk.LadderError, match=r"B is a tensor on the CPU.*B\.cuda\(\)"):
        lk.rung("naive")(operands[0], operands[1].cpu(), operands[2], *DIMS)


@pytest.mark.gpu
def test_dense_tensors_are_not_copied(torch, operands):
    pool, before = lk.xp.cuda.MemoryPool(), torch.cuda.memory_stats()["allocation.all.allocated"]
    with lk.xp.cuda.using_allocator(pool.malloc):
        lk.rung("warp_tiled")(*operands, *DIMS)
        lk.sgemm(*operands[:2], "warp_tiled", out=operands[2])
    assert pool.total_bytes() == 0
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["tiled", "split", "auto"])
@pytest.mark.parametrize("by_sgemm", [False, True])
def test_work_goes_to_pytorchs_current_stream_and_waits_for_nothing(
    torch, operands, name, by_sgemm
):
    (A, B, C), kernel, stream = operands, lk.rung(name), torch.cuda.Stream()
    late = torch.zeros_like(A)

    def multiply():
        return lk.sgemm(late, B, kernel, out=C) if by_sgemm else kernel(late, B, C, *DIMS)

    with torch.cuda.stream(stream):
        multiply()
        torch.cuda.synchronize()
        with lk.runtime.backend.current().on(stream):
            hold_gpu(0.5)
        late.copy_(A)  # On any other stream, the product would come first, and see zeros.
        multiply()
        assert not stream.query()
    torch.cuda.synchronize()
    assert_right(C.cpu().numpy(), *normal(DIMS))
