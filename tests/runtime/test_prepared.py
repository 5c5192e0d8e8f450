"""A prepared launch does what the rung's own launches do, and keeps little."""

from types import SimpleNamespace

import numpy as np
import pytest
from products import assert_right, multiply, normal

import ladderkit as lk
from ladderkit.kernel import calling
from ladderkit.runtime import prepared
from ladderkit.sim import Simulator


class Addressed:
    """The simulator behind the little of CuPy that a prepared launch uses: bare addresses."""

    def __init__(self, monkeypatch):
        self.simulator, self.memory, self.allocations = Simulator(device=lk.H100), [], 0
        self.device = self.simulator.device
        stream = SimpleNamespace(ptr=0, synchronize=lambda: None)
        runtime = SimpleNamespace(memsetAsync=lambda at, to, size, _: self.at(at)[:size].fill(to))
        cuda = SimpleNamespace(alloc=self.alloc, get_current_stream=lambda: stream, runtime=runtime)
        self.xp = SimpleNamespace(cuda=cuda, ndarray=self.ndarray)
        monkeypatch.setattr(prepared, "encode_maps", self.maps)

    def place(self, array):
        self.memory.append(array.reshape(-1).view(np.uint8))
        return len(self.memory) << 32

    def at(self, address):
        return self.memory[(address >> 32) - 1][address % 2**32 :]

    def alloc(self, size):
        self.allocations += 1
        return Pointer(self.place(np.full(size, 0xFF, np.uint8)))

    def array(self, address, shape, dtype):
        return self.at(address).view(dtype)[: np.prod(shape)].reshape(shape)

    def ndarray(self, shape, dtype, address):
        return SimpleNamespace(get=lambda: self.array(address, shape, dtype))

    def maps(self, form, *matrices):
        dtype = f"f{form.item_size}"
        arrays = (self.array(address, shape, dtype) for address, *shape in matrices)
        return self.simulator.tensor_maps(form, *arrays)

    def launcher(self, program, grid, block, shared):
        def launch(args):
            args = tuple(self.at(each) if type(each) is int else each for each in args)
            self.simulator.launch(program, grid, block, args, shared)

        return launch


class Pointer(int):
    ptr = property(int)


@pytest.mark.parametrize("spoilt", [False, True])
@pytest.mark.parametrize("name", ["tiled", "wmma", "hopper", "hopper_split", "tf32_split", "auto"])
def test_it_gives_what_the_launches_themselves_give(monkeypatch, name, spoilt):
    gpu, kernel, dims = Addressed(monkeypatch), lk.rung(name), (16, 272, 16)
    a, b = normal(dims)
    a[3, 3] = np.inf if spoilt else 1
    c, expected = np.full((2, 16, 16), np.nan, np.float32)
    run = kernel.run_on(gpu.simulator, a, b, expected, dims)

    launches, outcome = calling.prepare(kernel, gpu, dims, a.dtype, ())
    read = launches.run(*map(gpu.place, (a, b, c)))
    assert np.array_equal(c, expected)
    assert outcome.given(read()) == (run.ran, run.fallback)
    assert gpu.allocations <= 2


def test_a_slice_of_rows_starts_where_an_arrays_would():
    place = prepared.Script(lk.H100).empty((10, 3), np.float16)[4:][1:3]
    assert (place.shape, place.offset) == ((2, 3), 5 * 3 * 2)


@pytest.mark.gpu
def test_many_shapes_keep_a_bounded_number_of_plans_and_no_memory():
    pool, kernel = lk.xp.cuda.MemoryPool(), lk.rung("split")
    A, B, C = (lk.xp.ones(10**5, np.float32) for _ in "ABC")
    with lk.xp.cuda.using_allocator(pool.malloc):
        for M in range(1, calling.MOST_PREPARED + 50):
            kernel(A, B, C, M, 16, 16)
    assert calling.prepare.cache_info().currsize == calling.MOST_PREPARED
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
