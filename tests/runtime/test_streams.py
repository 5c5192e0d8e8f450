"""Whoever owns the arrays owns the call. A held stream makes a missing wait a wrong number."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import naive

import ladderkit as lk
from ladderkit.benchmarking.timing import hold_gpu
from ladderkit.runtime import backend

pytestmark = pytest.mark.gpu
LARGE = 1536  # `auto` needs a workspace here.
HOLD = 0.3  # Seconds


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    """With a pool of its own, to see what the call takes from it."""
    pool = lk.xp.cuda.MemoryPool()
    with lk.xp.cuda.using_allocator(pool.malloc):
        yield pool
    wait()


def operands(size, seed=0):
    """Small integers, and their exact product."""
    a, b = np.random.default_rng(seed).integers(-3, 4, (2, size, size)).astype(np.float32)
    return a, b, a @ b


def tensors(torch, size, seed=0):
    made = [torch.tensor(each, device="cuda") for each in operands(size, seed)]
    wait()
    return made


def arrays(size, seed=0):
    made = [*map(lk.xp.asarray, operands(size, seed))]
    wait()
    return made


def wait():
    lk.xp.cuda.runtime.deviceSynchronize()


def hold(stream):
    with backend.current().on(stream):
        hold_gpu(HOLD)


def side_stream():
    return lk.xp.cuda.Stream(non_blocking=True)


@pytest.mark.parametrize("kind", ["float32", "bfloat16"])
@pytest.mark.parametrize("size", [384, LARGE])
@pytest.mark.parametrize("has_out", [False, True])
def test_pytorchs_graph_replays_on_new_values_and_spoils_nothing(torch, cupy, size, kind, has_out):
    a, b = (each.to(getattr(torch, kind)) for each in tensors(torch, size)[:2])
    out = torch.empty(size, size, device="cuda") if has_out else None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = lk.sgemm(a, b, out=out)
    others = [torch.full((2**power,), 7.0, device="cuda") for power in [*range(8, 24)] * 2]
    *fresh, exact = tensors(torch, size, seed=1)
    a.copy_(fresh[0]), b.copy_(fresh[1])
    graph.replay()
    assert torch.equal(c, exact) and all((each == 7).all() for each in others)
    assert cupy.total_bytes() == 0


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_cupys_graph_owns_its_workspace(cupy, kind):
    (a, b, exact), stream = arrays(LARGE), side_stream()
    a, c = a.astype(kind), lk.xp.empty_like(b)
    wait()
    with stream:
        lk.sgemm(a, b, out=c)
        stream.begin_capture()
        try:
            run = lk.rung("split")(a, b, c, LARGE, LARGE, LARGE)
        finally:
            graph = stream.end_capture()
        others = [lk.xp.full(2**18, 7, np.float32) for _ in range(128)]
        for _ in range(2):
            c.fill(0)
            graph.launch()
            assert (c == exact).all() and all((each == 7).all() for each in others)
    if not lk.rung("split").resolve((LARGE,) * 3).fallback:
        with pytest.raises(lk.LadderError, match="CUDA graph"):
            _ = run.fallback


def test_a_cupy_array_is_refused_in_pytorchs_graph(torch):
    (a, _, _), (_, b, _) = tensors(torch, 64), arrays(64)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        a + 1  # A graph may not be empty.
        with pytest.raises(lk.LadderError, match="from_dlpack"):
            lk.sgemm(a, b)


def test_cupys_chosen_stream_survives_a_call(torch):
    mine, before = side_stream(), lk.xp.cuda.get_current_stream()
    mine.use()
    try:
        for a, b, _ in (tensors(torch, 64), arrays(64)):
            for stream in (None, side_stream(), torch.cuda.Stream()):
                lk.sgemm(a, b, stream=stream)
                assert lk.xp.cuda.get_current_stream() is mine
                wait()
    finally:
        before.use()


@pytest.mark.parametrize("make", ["cuda", "generic", "cupy"])
def test_conversions_go_to_the_given_stream(torch, make):
    makers = {"cuda": torch.cuda.Stream, "generic": lambda: torch.Stream("cuda")}
    stream = side_stream() if make == "cupy" else makers[make]()
    for seed in range(2):  # The first loads the kernels, which waits for the GPU.
        a, b, exact = (
            each.bfloat16() if n < 2 else each for n, each in enumerate(tensors(torch, 256, seed))
        )
        wait()
        hold(torch.cuda.current_stream())
        c = lk.sgemm(a, b, stream=stream)
        wait()
        assert torch.equal(c, exact)


def test_a_result_and_its_gradients_are_in_order_on_a_side_stream(torch):
    side = torch.cuda.Stream()
    for seed in range(2):
        a, b, exact = tensors(torch, 256, seed)
        with torch.cuda.stream(side):
            hold(side)
            assert torch.equal(lk.sgemm(a, b), exact)
            hold(side)
            (da,) = torch.autograd.grad(lk.sgemm(a.requires_grad_(), b).sum(), a)
            assert torch.equal(da, b.sum(1).expand_as(a))


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_cupy_operand_beside_a_tensor_is_waited_for_both_ways(torch, kind):
    for seed in range(2):
        (_, b, exact), (source, _, _) = tensors(torch, 256, seed), arrays(256, seed)
        a, side = lk.xp.zeros(source.shape, kind), torch.cuda.Stream()
        wait()
        with side_stream() as mine, torch.cuda.stream(side):
            hold(mine)
            a[...] = source
            first = lk.sgemm(a, b)
            hold(side)
            second = lk.sgemm(a, b)
            a.fill(0)
        wait()
        assert torch.equal(first, exact) and torch.equal(second, exact)


def test_another_librarys_array_is_waited_for():
    for seed in range(2):
        (source, b, exact), theirs = arrays(256, seed), side_stream()
        a = lk.xp.zeros_like(source)
        wait()
        interface = {**a.__cuda_array_interface__, "stream": theirs.ptr}
        with theirs:
            hold(theirs)
            a[...] = source
        foreign = type("Foreign", (), {"__cuda_array_interface__": interface})()
        assert (lk.sgemm(foreign, b) == exact).all()


@pytest.mark.parametrize("by_pytorch", [False, True])
def test_a_pinned_input_is_read_before_the_call_returns(torch, by_pytorch):
    for seed in range(2):
        a, b, exact = tensors(torch, 256, seed)
        pinned = a.cpu().pin_memory()
        hold(None)
        c = lk.sgemm(pinned, b) if by_pytorch else lk.sgemm(pinned.numpy(), lk.xp.asarray(b))
        pinned.zero_()
        assert torch.equal(torch.from_dlpack(c), exact)


def test_time_call_follows_the_work_to_its_stream(torch):
    """A kernel that spins for 2 ms cannot seem much quicker, however busy the GPU."""
    side, spin = torch.cuda.Stream(), int(2e-3 * lk.current_device().clock_hz)

    def on(stream):
        with backend.current().on(stream):
            hold_gpu(2e-3)

    def pytorchs_own():
        with torch.cuda.stream(side):
            torch.cuda._sleep(spin)

    assert lk.time_call(lambda: on(side), 0, 3).ms > 1
    assert lk.time_call(pytorchs_own, 1, 3, stream=side).ms > 1
    with torch.cuda.stream(side):
        assert lk.time_call(pytorchs_own, 1, 3).ms > 1
    with pytest.raises(lk.LadderError, match="another stream"):
        lk.time_call(lambda: on(torch.cuda.Stream()), 1, 3)
    wait()


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("how", ["result", "out", "kernel"])
def test_a_call_like_an_earlier_one_is_still_checked(torch, library, how):
    def multiply(a, b, c):
        if how == "kernel":
            kernel(a, b, c, 64, 64, 64)
            return c
        return lk.sgemm(a, b, out=c if how == "out" else None)

    kernel, xp = lk.rung("warp_tiled"), torch if library == "torch" else lk.xp
    a, b, exact = tensors(torch, 64) if xp is torch else arrays(64)
    askew = xp.concatenate([a[0, :1], a.flatten()])[1:].reshape(64, 64)
    for left, c in [(a, 0 * a), (a, 0 * a), (askew, 0 * a), (twin := 1 * a, twin)]:
        assert (multiply(left, b, c) == exact).all()
    if xp is torch:
        assert (multiply(torch._neg_view(a), b, c) == -exact).all()
        version = c._version
        assert (multiply(a, b, c) is c) == (c._version > version)
        if how == "result":
            assert multiply(a.requires_grad_(), b, c).requires_grad
        else:
            with pytest.raises(lk.LadderError, match="needs gradients"):
                multiply(a.requires_grad_(), b, c)


def test_streams_and_threads_share_a_plan():
    cases = [(*arrays(LARGE, seed), side_stream()) for seed in range(4)]

    def work(case):
        a, b, exact, stream = case
        products = [lk.sgemm(a, b, stream=stream) for _ in range(12)]
        with stream:
            return all((each == exact).all() for each in products)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, cases))


def test_an_array_of_another_gpu_is_refused():
    a, b, _ = arrays(64)
    cuda = lk.xp.cuda  # The memory is only labelled as another GPU's.
    memory = cuda.UnownedMemory(a.data.ptr, a.nbytes, a, a.device.id + 1)
    elsewhere = lk.xp.ndarray(a.shape, a.dtype, cuda.MemoryPointer(memory, 0))
    with pytest.raises(lk.LadderError, match="^a is on GPU"):
        lk.sgemm(elsewhere, b)
    with pytest.raises(lk.LadderError, match="^C is on GPU"):
        lk.rung("naive")(a, b, elsewhere, 64, 64, 64)


@pytest.mark.parametrize("name", ["hopper", "hopper_split"])
def test_an_address_may_come_back_with_another_shape(torch, name):
    for seed, rows in enumerate([256, 64, 128] * 2):
        a, b, exact = tensors(torch, 256, seed)
        assert torch.equal(lk.sgemm(a[:rows].clone(), b, name), exact[:rows])
        del a, b
        torch.cuda.empty_cache()


def test_all_memory_is_pytorchs_and_none_is_kept(torch, cupy):
    a, b, exact = tensors(torch, LARGE)
    before = torch.cuda.memory_allocated()
    for _ in range(4):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert torch.equal(lk.sgemm(a.double(), b.T.contiguous().T), exact)
    assert (cupy.total_bytes(), torch.cuda.memory_allocated()) == (0, before)


def test_a_kernel_of_another_layout_copies_no_tensor(torch, cupy):
    kernel = naive({"B[k * N + col]": "B[col * K + k]"}, layout="rcr")
    x, W, _ = tensors(torch, 256)
    out, count = torch.empty_like(x), torch.cuda.memory_stats()["allocation.all.allocated"]
    kernel(x, W.T, out, 256, 256, 256)
    assert (cupy.total_bytes(), torch.cuda.memory_stats()["allocation.all.allocated"]) == (0, count)
    assert torch.equal(out, x @ W.T)


@pytest.mark.parametrize("size", [96, LARGE])
@pytest.mark.parametrize(
    "choose",
    [
        lambda a, b, spare: a,
        lambda a, b, spare: b,
        lambda a, b, spare: a.T,
        lambda a, b, spare: spare.view(len(a), -1)[:, ::2],
        lambda a, b, spare: spare[1 : a.numel() + 1].view_as(a),
        lambda a, b, spare: spare[8 * len(a) :][: a.numel()].view_as(a),
        lambda a, b, spare: a.half(),
        lambda a, b, spare: a.double(),
    ],
)
def test_out_may_be_strided_or_lie_over_an_input(torch, size, choose):
    a, b, exact = tensors(torch, size)
    spare = torch.cat([a, a]).flatten()
    a = spare[: a.numel()].view_as(a)
    assert torch.equal(lk.sgemm(a, b, out=choose(a, b, spare)).float(), exact)
