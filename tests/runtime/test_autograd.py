"""`lk.sgemm` as one of PyTorch's operators. Small integers make every product exact."""

import copy
import gc
import importlib

import pytest
from samples import naive, softmax

import ladderkit as lk
from ladderkit.runtime.backend import has_gpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
DEVICE = "cuda" if has_gpu() else "cpu"


def integers(*shape, grad=False):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=generator).float().to(DEVICE).requires_grad_(grad)


def with_gradients(function, *inputs):
    y = function(*inputs)
    return [y, *torch.autograd.grad((y * integers(*y.shape)).sum(), inputs)]


def assert_equal(ours, theirs):
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    assert all(map(torch.equal, ours, theirs))


@pytest.mark.parametrize("leading", [(), (5,), (2, 3), (2, 1, 3), (0,), (2, 0)], ids=str)
def test_it_is_a_linear_layer(leading):
    x, W = integers(*leading, 6, grad=True), integers(7, 6, grad=True)
    theirs = with_gradients(torch.nn.functional.linear, x, W)
    assert_equal(with_gradients(lambda x, W: lk.sgemm(x, W.T), x, W), theirs)
    with torch.no_grad():
        out = torch.empty_like(theirs[0])
        twice = [lk.sgemm(x, W.T) for _ in range(2)]  # The second takes the short way.
        assert_equal([*twice, lk.sgemm(x, W.T, out=out), out], [theirs[0]] * 4)


def test_leading_dimensions_need_not_be_dense():
    x, W = integers(3, 2, 6).transpose(0, 1), integers(6, 4)
    assert_equal([lk.sgemm(x, W) for _ in range(2)], [x @ W] * 2)


def test_gradients_have_gradients():
    def second(product):
        x, W = integers(3, 4, grad=True), integers(4, 5, grad=True)
        (dx,) = torch.autograd.grad(product(x, W).square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.sum(), (x, W))

    assert_equal(second(lk.sgemm), second(torch.mm))


def test_a_readers_kernel_lasts_until_the_backward_pass():
    x, W = integers(3, 4, grad=True), integers(4, 5)
    y = lk.sgemm(x, W, copy.deepcopy(naive()))
    gc.collect()
    assert_equal(torch.autograd.grad(y.sum(), x), [W.sum(1).expand(3, 4)])


def test_under_autocast_it_stays_in_float32():
    x, W = integers(4, 4, grad=True), integers(4, 4, grad=True)
    with torch.autocast(DEVICE, torch.bfloat16):
        hidden = x @ W
        y = lk.sgemm(hidden, W.T)
    assert (hidden.dtype, y.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(y, hidden.float() @ W.T)
    assert_equal(torch.autograd.grad(y.sum(), hidden), [W.sum(0).expand(4, 4).bfloat16()])


def test_a_tangent_is_not_dropped():
    a, forward = integers(4, 4), torch.autograd.forward_ad
    with forward.dual_level():
        for out in (None, torch.empty_like(a)):
            with pytest.raises(lk.LadderError, match="^b has a forward-mode tangent"):
                lk.sgemm(a, forward.make_dual(a, a), out=out)


def test_a_negated_view_is_read_rightly_and_never_written():
    a = integers(1, 1) + 5
    negated = torch.complex(a, a).conj().imag
    assert lk.sgemm(negated, a).item() == -(a.item() ** 2)
    with pytest.raises(lk.LadderError, match="^out is a negated view"):
        lk.sgemm(a, a, out=negated)


@pytest.mark.parametrize("leading", [(4,), (2, 4)], ids=str)
def test_a_broadcast_out_is_refused(leading):
    out = integers(1, 4).expand(*leading, 4)
    with pytest.raises(lk.LadderError, match="^out is broadcast"):
        lk.sgemm(integers(*leading, 4), integers(4, 4), out=out)


@pytest.mark.parametrize("own", [False, True])
def test_it_compiles_to_one_graph(own):
    kernel = naive() if own else "auto"
    compiled = torch.compile(
        lambda x, W: lk.sgemm(x, W.T, kernel).relu(), fullgraph=True, backend="aot_eager"
    )
    for rows in (3, 5):  # The second makes the size dynamic.
        x, W = integers(2, rows, 6, grad=True), integers(7, 6, grad=True)
        theirs = with_gradients(lambda x, W: (x @ W.T).relu(), x, W)
        assert_equal(with_gradients(compiled, x, W), theirs)


def test_out_and_the_chapters_function_compile_too(monkeypatch):
    monkeypatch.syspath_prepend(lk.KERNELS / "beyond")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    linear = importlib.import_module("linear").Linear.apply
    x, W = integers(3, 6, grad=True), integers(7, 6, grad=True)
    theirs = with_gradients(lambda x, W: x @ W.T, x, W)
    assert_equal(
        with_gradients(torch.compile(lambda *x: linear(*x), backend="eager"), x, W), theirs
    )
    out = torch.empty_like(theirs[0])
    with torch.no_grad():
        torch.compile(lambda: lk.sgemm(x, W.T, out=out), fullgraph=True, backend="eager")()
    assert torch.equal(out, theirs[0])


def test_a_kernels_call_breaks_the_graph_and_is_right():
    kernel = softmax()

    def model(x):
        y = torch.empty_like(x)
        kernel(x=x + 1, y=y, rows=5, cols=9)
        return 2 * y

    x = integers(5, 9)
    torch.testing.assert_close(torch.compile(model, backend="eager")(x), 2 * x.softmax(1))


@pytest.mark.filterwarnings("ignore:Converting a tensor to a Python")
def test_a_trace_holds_the_product_or_is_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    a, b = integers(4, 4), integers(4, 4) + 1
    tracers = [lambda f: make_fx(f)(a, b)]
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has dropped it.
        tracers.append(lambda f: torch.jit.trace(f, (a, b)))
    for trace in tracers:
        assert torch.equal(trace(lambda a, b: lk.sgemm(a, b))(b, a), b @ a)
        with pytest.raises(lk.LadderError, match="^A is traced"):
            trace(lambda a, b: lk.rung("naive")(a, b, torch.empty_like(a), 4, 4, 4))
    assert torch.equal(torch.vmap(lambda x: lk.sgemm(x, b))(a), a @ b)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_it_trains_under_inductor(mode, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.compile_threads", 1)
    compiled = torch.compile(lambda x, W: lk.sgemm(x, W.T).relu(), fullgraph=True, mode=mode)
    for step in range(4):
        x, W = integers(1536, 1024, grad=True), (integers(1280, 1024) + step).requires_grad_()
        theirs = with_gradients(lambda x, W: (x @ W.T).relu(), x, W)
        assert_equal(with_gradients(compiled, x, W), theirs)
