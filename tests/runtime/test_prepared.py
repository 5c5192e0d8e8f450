"""A prepared launch does what the rung's own launches do, and keeps little."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from products import assert_right, multiply, normal

import ladderkit as lk
import ptxsim
from ladderkit.kernel import calling
from ladderkit.kernel.planning import plan_product
from ladderkit.plan import Buffer
from ladderkit.runtime import prepared
from ladderkit.sim import Simulator
from ladderkit.sim.simulator import load


class Addressed:
    """The simulator behind the little of CuPy that a prepared launch uses: bare addresses."""

    def __init__(self, monkeypatch):
        self.simulator, self.memory, self.allocations = Simulator(device=lk.H100), [], 0
        self.device, self.described = self.simulator.device, []
        runtime = SimpleNamespace(memsetAsync=self.memset, getDevice=int, setDevice=int)
        runtime.memcpyAsync, runtime.memcpyDeviceToHost = self.to_host, None
        self.xp = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
        monkeypatch.setattr(prepared, "encode_map", self.describe)

    def place(self, array):
        self.memory.append(array.reshape(-1).view(np.uint8))
        return len(self.memory) << 32

    def at(self, address):
        return self.memory[(address >> 32) - 1][address % 2**32 :]

    def memset(self, address, value, size, stream):
        self.at(address)[:size] = value

    def stream(self, device):
        return SimpleNamespace(ptr=0, synchronize=lambda: None)

    def allocate(self, size, stream):
        self.allocations += 1
        return None, self.place(np.full(size, 0xFF, np.uint8))

    def prepare(self, kernel, dims, orders="CCC"):
        slots, _ = kernel.task.matrix_slots(kernel, dims)
        slots = [
            x._replace(by_columns=order == "F") for x, order in zip(slots, orders, strict=True)
        ]
        plan = plan_product(kernel, self.device, slots)
        ready = prepared.Prepared(self, plan, {slot.name: slot.stored for slot in slots})
        return lambda *arrays: ready.run(self, [*map(self.place, arrays)], {})

    def array(self, address, shape, dtype):
        return self.at(address).view(dtype)[: np.prod(shape)].reshape(shape)

    def to_host(self, target, address, size, kind, stream):
        ctypes.memmove(target, self.at(address).ctypes.data, size)

    def describe(self, form, address, *shape):
        self.described.append((form, self.array(address, shape, f"f{form.item_size}")))
        return bytes([len(self.described) - 1] * 128)

    def unpack(self, address, size):
        data = ctypes.string_at(int(address), size)
        if size >= 128:
            described = (self.described[n] for n in data[::128])
            return [
                ptxsim.TensorMap(x, (form.rows, form.cols), form.swizzle) for form, x in described
            ]
        number = np.frombuffer(data, f"i{size}")[0]
        return self.at(int(number)) if number >= 2**32 else number

    def starter(self, launch):
        program, grid, block, _, shared, _ = launch
        module, kernel = load(program)
        sizes = module.parameter_sizes(kernel)

        def start(stream, table):
            addresses = np.frombuffer(ctypes.string_at(table, 8 * len(sizes)), np.uint64)
            args = tuple(map(self.unpack, addresses, sizes))
            self.simulator.launch(program, grid, block, args, shared)

        return start


@pytest.mark.parametrize("spoilt", [False, True])
@pytest.mark.parametrize("name", ["tiled", "wmma", "hopper", "hopper_split", "tf32_split", "auto"])
def test_it_gives_what_the_launches_themselves_give(monkeypatch, name, spoilt):
    gpu, kernel, dims = Addressed(monkeypatch), lk.rung(name), (16, 272, 16)
    a, b = normal(dims)
    a[3, 3] = np.inf if spoilt else 1
    c, expected = np.full((2, 16, 16), np.nan, np.float32)
    run = kernel.run_on(gpu.simulator, a, b, expected, dims)

    launches = gpu.prepare(kernel, dims)
    launches(0 * b, 0 * b, c.copy())  # It must not remember these.
    again = launches(a, b, c)
    assert np.array_equal(c, expected)
    assert (again.ran, again.fallback) == (run.ran, run.fallback)
    assert gpu.allocations <= 2 * 2


@pytest.mark.parametrize("orders", ["FCC", "CFC", "CCF", "FFF"])
def test_it_takes_matrices_that_lie_by_columns(monkeypatch, orders):
    gpu, dims = Addressed(monkeypatch), (5, 70, 67)
    matrices = (*normal(dims), np.full((5, 67), np.nan, np.float32))
    a, b, c = (np.array(each, order=order) for each, order in zip(matrices, orders, strict=True))
    gpu.prepare(lk.rung("matvec"), dims, orders)(*(each.ravel("K") for each in (a, b, c)))
    assert lk.Reference(a, b).error(c).ok


def test_a_slice_of_rows_starts_where_an_arrays_would():
    place = Buffer("x", (10, 3), np.dtype(np.float16))[4:][1:3]
    assert (place.shape, place.offset) == ((2, 3), 5 * 3 * 2)


@pytest.mark.gpu
def test_many_shapes_keep_a_bounded_number_of_plans_and_no_memory():
    pool, kernel = lk.xp.cuda.MemoryPool(), lk.rung("split")
    A, B, C = (lk.xp.ones(10**5, np.float32) for _ in "ABC")
    with lk.xp.cuda.using_allocator(pool.malloc):
        for M in range(1, calling.MOST_PREPARED + 50):
            kernel(A, B, C, M, 16, 16)
    assert calling.prepare_product.cache_info().currsize == calling.MOST_PREPARED
    assert pool.used_bytes() == 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["split", "tf32_split"])
def test_each_run_keeps_its_own_outcome(name):
    kernel, (a, b) = lk.rung(name), normal((64, 64, 64))
    if reason := kernel.resolve((64, 64, 64)).fallback:
        pytest.skip(reason)
    (c, first), (_, second), (_, third) = (multiply(kernel, x, b) for x in (a, a * np.inf, a))
    assert [bool(run.fallback) for run in (first, second, third)] == [False, True, False]
    assert_right(c, a, b)


@pytest.mark.gpu
def test_threads_may_share_a_kernel_and_a_shape():
    def work(scale):
        with lk.xp.cuda.Stream(non_blocking=True):
            A = lk.xp.full((300, 300), scale, np.float32)
            products = [lk.sgemm(A, A, "hopper_split") for _ in range(50)]
            return all((each == 300 * scale**2).all() for each in products)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))


@pytest.mark.gpu
def test_a_call_may_be_a_threads_first_use_of_the_gpu():
    kernel, (A, B, C) = lk.rung("tiled"), lk.random_operands((8, 8, 8))
    kernel(B, A, C, 8, 8, 8)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kernel, A, B, C, 8, 8, 8).result()
    assert_right(C, A, B)
