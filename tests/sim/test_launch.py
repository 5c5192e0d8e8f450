"""The simulator's RawKernel: its arguments, its limits, and what it says when it refuses."""

import contextlib

import numpy as np
import pytest

import ptxsim
from ladderkit.errors import (
    CompileError,
    InputError,
    KernelFault,
    LaunchError,
    NotSimulated,
    TooLarge,
)
from ladderkit.sim import RawKernel
from ptxsim.state import registers

SCALE = RawKernel(
    """extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) y[i] = factor * x[i];
    }""",
    "scale",
)
TWO = np.float32(2)


def kernel(parameters, body, prelude="", **options):
    source = f'{prelude}\nextern "C" __global__ void k({parameters}) {{ {body} }}'
    return RawKernel(source, "k", **options)


def floats(count=100):
    return np.arange(count, dtype=np.float32)


def test_many_batches_and_a_ragged_end():
    x, y = floats(50_000), floats(50_000)
    SCALE((500,), (100,), (x, y, TWO, 49_999), stream=None)
    np.testing.assert_array_equal(y, [*(2 * x[:-1]), x[-1]])


def test_an_array_may_be_passed_twice():
    x = floats()
    SCALE((1,), (128,), (x, x, TWO, np.int32(100)))
    np.testing.assert_array_equal(x, 2 * floats())


def test_three_dimensions():
    out = np.zeros((2, 3, 4, 5, 3, 7), np.int32)
    body = """const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      const int row = (block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y;
      const int i = row * blockDim.x + threadIdx.x;
      out[i] = i;"""
    kernel("int* out", body)((4, 3, 2), (7, 3, 5), (out,))
    np.testing.assert_array_equal(out.ravel(), np.arange(out.size))


def test_python_numbers_structs_null_and_options():
    pair = np.array([(3, 0.5)], [("whole", "i4"), ("part", "f4")])
    out = np.zeros(1)
    kernel(
        "double* out, long long a, double b, bool c, Pair p, int* none",
        "*out = a + b + c + p.whole + p.part + (none ? 0 : EXTRA);",
        "struct Pair { int whole; float part; };",
        options=("-DEXTRA=100",),
    )((1,), (1,), (out, -(2**40), 0.25, True, pair, None))
    assert out[0] == -(2**40) + 104.75


def test_device_variables_last_from_launch_to_launch():
    count, out = (
        kernel("int* out", "*out = ++calls;", "__device__ int calls = 10;"),
        np.zeros(1, "i4"),
    )
    for _ in range(3):
        count((1,), (1,), (out,))
    assert out[0] == 13


def test_a_views_alignment_and_bounds_are_its_own():
    wide = kernel("float4* x", "*x = make_float4(1, 2, 3, 4);")
    memory = floats(12)
    wide((1,), (1,), (memory[4:8],))
    assert memory[3:9].tolist() == [3, 1, 2, 3, 4, 8]
    for view, kind in ((memory[1:], "misaligned"), (memory[4:7], "out-of-bounds")):
        with pytest.raises(KernelFault, match=kind):
            wide((1,), (1,), (view,))


def test_printf(capsys):
    body = (
        r'printf("%d|%5.2f|%s|%llx|%c|%u%%\n", -(int)threadIdx.x, x, "text", 1ULL << 40, 65, -1);'
    )
    kernel("float x", body)((1,), (2,), (TWO,))
    tail = "| 2.00|text|10000000000|A|4294967295%\n"
    assert capsys.readouterr().out == f"0{tail}-1{tail}"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((floats(), floats(), 2.0, 100), "factor is a 4-byte parameter, but was given float 2.0"),
        (
            (floats(), floats(), 2, 100),
            r"factor is a floating-point parameter: pass np.float32\(2\)",
        ),
        ((floats(), floats(), TWO, np.int64(100)), "n is a 4-byte parameter"),
        ((floats(), floats(), TWO, 2**40), "n is a 4-byte parameter"),
        ((floats(), floats(), TWO, floats()), "n is a 4-byte parameter, but was given an array"),
        ((floats(), floats(), TWO), "takes 4 arguments"),
        (([1.0], floats(), TWO, 1), "x must be a NumPy array or a number, not list"),
        ((floats()[::2], floats(), TWO, 1), "x must be a contiguous array"),
        ((floats(), np.frombuffer(bytes(4), "f"), TWO, 1), "writes to y, which is read-only"),
    ],
)
def test_bad_arguments(args, words):
    with pytest.raises(InputError, match=words):
        SCALE((1,), (1,), args)


@pytest.mark.parametrize(
    ("grid", "block", "shared", "error"),
    [
        ((0,), (1,), 0, InputError),
        (1, (1,), 0, InputError),
        ((1,), (1025,), 0, LaunchError),
        ((1, 65_536), (1,), 0, LaunchError),
        ((1,), (1,), 50_000, LaunchError),
        ((2**20,), (32,), 0, TooLarge),
    ],
)
def test_bad_launch_shapes(grid, block, shared, error):
    with pytest.raises(error):
        SCALE(grid, block, (floats(), floats(), TWO, 1), shared_mem=shared)


def test_arrays_past_the_limit_are_refused():
    with pytest.raises(TooLarge, match="64 MiB"):
        SCALE((1,), (1,), (np.empty(2**25, "f"), floats(), TWO, 1))


def test_too_much_work_is_refused_with_a_grid_that_would_do(monkeypatch):
    monkeypatch.setattr(ptxsim, "MAX_WORK", 20_000)
    with pytest.raises(TooLarge, match="blocks, about [0-9,]+ would do"):
        SCALE((10_000,), (1024,), (floats(), floats(), TWO, 1))


def test_source_that_does_not_compile():
    with pytest.raises(CompileError, match="line 2"):
        kernel("", "nonsense;").compile()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('asm volatile("pmevent 1;");', "`pmevent`, which line 2 needs"),
        ('asm volatile("prmt.b32.f4e %0, %0, %0, 1;" : "+r"(*x));', "prmt.b32.f4e"),
        ("*x = clock();", "%clock"),
    ],
)
def test_what_is_unknown_is_not_guessed(body, words):
    with pytest.raises(NotSimulated, match=words):
        kernel("int* x", body)((1,), (1,), (np.zeros(1, "i4"),))


def test_an_interrupt_leaves_everything_usable(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    y, settings = floats(), np.geterr()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(registers.Registers, "write", interrupt)
        SCALE((1,), (100,), (floats(), y, TWO, 100))
    SCALE((1,), (100,), (floats(), y, TWO, 100))
    np.testing.assert_array_equal(y, 2 * floats())
    assert np.geterr() == settings


TYPED = """extern "C" __global__ void typed(float* x, int* i, unsigned* bits, int n) {
  if (x) x[0] = n + i[0] + bits[0];
}"""


@pytest.mark.parametrize(
    ("position", "value", "words"),
    [
        (0, np.ones(2), "x points to float32, but was given an array of float64"),
        (0, np.ones(2, ">f4"), "x is a big-endian array"),
        (0, np.ones(2, np.int32), "array of int32"),
        (1, np.arange(2), "i points to int32, but was given an array of int64"),
        (3, None, "n is a number"),
        (3, np.float32(1), "n is a number"),
        (0, None, None),
        (0, np.ones(2, np.uint32), None),
        (2, np.ones(2, np.float16), None),
    ],
)
def test_an_argument_must_have_its_parameters_type(position, value, words):
    args = [np.ones(2, np.float32), np.ones(2, np.int32), np.ones(2, np.int32), 1]
    args[position] = value
    with pytest.raises(InputError, match=words) if words else contextlib.nullcontext():
        RawKernel(TYPED, "typed")((1,), (1,), args)
