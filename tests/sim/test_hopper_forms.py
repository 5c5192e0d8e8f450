"""Each form of wgmma and of bulk copy gives NumPy's bits, in the simulator and on a Hopper GPU."""

import functools
from pathlib import Path
from typing import NamedTuple

import gpu_launch
import ml_dtypes
import numpy as np
import pytest

import ladderkit as lk
import ptxsim
from ladderkit.compiler import Program, compile_program

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
    "b64": np.uint64,
}


class Wgmma(NamedTuple):
    types: str  # Of the sums, of A and of B
    a_from: str
    b_transposed: bool = False
    saturates: bool = False
    sign: int = 1

    @property
    def name(self):
        return "_".join(map(str, self)).replace(".", "_").replace("-", "minus")

    @property
    def source(self):
        sums, a, _ = self.types.split(".")
        size = np.dtype(TYPES[a]).itemsize
        form = [f"m64n16k{32 // size}", *(["satfinite"] if self.saturates else []), self.types]
        numbers = [] if sums == "s32" else [self.sign, 1]
        if size == 2:
            numbers += [0] if self.a_from == "SHARED" else []
            numbers.append(int(self.b_transposed))
        rest = "".join(f", {number}" for number in numbers)
        words, step = 4 if sums == "f16" else 8, 128 if self.b_transposed else 2
        return f'WGMMA({self.name}, "{".".join(form)}", {words}, A_{self.a_from}, "{rest}", {step})'


WGMMAS = [
    Wgmma("f32.f16.f16", "REGISTERS"),
    Wgmma("f32.bf16.bf16", "REGISTERS", b_transposed=True, sign=-1),
    Wgmma("f16.f16.f16", "SHARED"),
    Wgmma("f16.f16.f16", "REGISTERS", b_transposed=True),
    Wgmma("f32.tf32.tf32", "SHARED", sign=-1),
    Wgmma("f32.tf32.tf32", "REGISTERS"),
    Wgmma("f32.e4m3.e4m3", "SHARED"),
    Wgmma("f32.e4m3.e5m2", "REGISTERS", sign=-1),
    Wgmma("f16.e5m2.e4m3", "SHARED"),
    Wgmma("s32.s8.s8", "SHARED"),
    Wgmma("s32.s8.u8", "REGISTERS"),
    Wgmma("s32.u8.u8", "SHARED", saturates=True),
    Wgmma("s32.u8.s8", "REGISTERS", saturates=True),
]


@functools.cache
def compiled(arch):
    text = (Path(__file__).parents[1] / "data/hopper_forms.cu").read_text(encoding="utf-8")
    text += "\n".join(form.source for form in WGMMAS)
    return compile_program(Program(text, "exchange"), arch).code


def simulate(kernel, grid, block, args):
    fault = ptxsim.load(compiled("compute_90a").decode()).launch(kernel, grid, block, args).fault
    assert fault is None, fault


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def launch(request, tmp_path):
    if request.param == "simulator":
        return simulate
    if not lk.current_device().is_hopper:
        pytest.skip("needs a Hopper GPU")
    (tmp_path / "forms.cubin").write_bytes(compiled("sm_90a"))
    return functools.partial(gpu_launch.launch, tmp_path / "forms.cubin")


def assert_same_bits(found, expected):
    wrong = np.argwhere(found.view(f"u{found.itemsize}") != expected.view(f"u{found.itemsize}"))
    places = map(tuple, wrong[:64].tolist())
    shown = [f"{place}: {found[place]} for {expected[place]}" for place in places]
    assert not len(wrong), f"{len(wrong)} of {found.size} differ:\n" + "\n".join(shown)


def factor(rng, kind):
    """64 rows of 128 bytes, and their values."""
    dtype = np.dtype(TYPES[kind])
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-3, 3)
    values = rng.integers(low, high + 1, (64, 128 // dtype.itemsize))
    array = values.astype(dtype)
    if kind == "tf32":  # Bits that are cut off, and that rounding would not lose
        array.view(np.uint32)[values != 0] |= 0x1FFF
    return array, values


@pytest.mark.parametrize("form", WGMMAS, ids=lambda form: form.name)
def test_a_wgmma(launch, form):
    rng, (sums, *kinds) = np.random.default_rng(0), form.types.split(".")
    (a, left), (b, right) = (factor(rng, kind) for kind in kinds)
    right = right[:, :16] if form.b_transposed else right[:16].T
    c = rng.integers(-99, 99, (64, 16))
    if sums == "s32":  # Two rows that overflow
        c[:2] = [[2**31 - 9], [9 - 2**31]]
    if form.types == "f16.f16.f16":  # Rows that are rounded at each step
        c[:8] += 5000
    expected = c.astype(TYPES[sums])
    c = expected.copy()
    for columns, rows in zip(np.hsplit(left, 4), np.vsplit(right, 4), strict=True):
        total = expected.astype(np.int64) + form.sign * columns @ rows
        expected = (total.clip(-(2**31), 2**31 - 1) if form.saturates else total).astype(c.dtype)
    launch(form.name, 1, 128, (a, b, c))
    assert_same_bits(c, expected)


# name: (kernel, type, the array's shape, box, swizzle, where it is loaded, and where stored)
BOXES = {
    "1-D": ("1", "f32", (50,), (32,), 0, (24,), (8,)),
    "2-D, of bytes": ("2", "u8", (20, 208), (16, 128), 128, (-3, 96), (9, 112)),
    "2-D, of 8 bytes": ("2", "b64", (9, 10), (8, 4), 32, (2, 8), (3, 2)),
    "3-D": ("3", "f16", (3, 10, 72), (2, 8, 64), 128, (1, 4, 16), (2, 3, 0)),
    "3-D, of bytes": ("3", "s8", (3, 7, 80), (3, 5, 64), 64, (-1, 3, -16), (0, 0, 32)),
    "4-D": ("4", "bf16", (2, 5, 3, 24), (1, 4, 2, 16), 32, (1, 2, 2, 8), (0, 3, 1, 16)),
    "5-D": ("5", "s32", (3, 2, 4, 3, 8), (2, 2, 3, 2, 4), 0, (1, 0, 2, -1, 4), (0, 1, 2, 1, 0)),
    "a map in global memory": ("global", "f32", (9, 12), (8, 8), 0, (3, 8), (0, 4)),
    "adding floats": ("add", "f32", (9, 40), (8, 32), 128, (0, 4), (3, 16)),
    "adding halves": ("add", "f16", (9, 40), (8, 16), 0, (0, 8), (3, 32)),
    "adding bfloat16": ("add", "bf16", (9, 40), (8, 16), 0, (0, 8), (3, 32)),
    "the least of integers": ("min", "s32", (9, 40), (8, 16), 64, (0, 8), (3, 32)),
}


@pytest.mark.parametrize("name", BOXES)
def test_a_box_is_loaded_and_stored(launch, name):
    kernel, kind, shape, box, swizzle, loaded_at, stored_at = BOXES[name]
    source, target = np.random.default_rng(0).integers(-100, 100, (2, *shape)).astype(TYPES[kind])
    source, target = source.copy(), target.copy()
    margins = [(side, side) for side in box]

    def window(corner):
        return tuple(slice(at + side, at + 2 * side) for at, side in zip(corner, box, strict=True))

    contents, padded = np.pad(source, margins)[window(loaded_at)], np.pad(target, margins)
    combine = {"add": np.add, "min": np.minimum}.get(kernel, lambda old, new: new)
    padded[window(stored_at)] = combine(padded[window(stored_at)], contents)

    corners, shown = np.zeros((2, 5), np.int32), np.ones(contents.size, source.dtype)
    corners[:, : len(box)] = loaded_at[::-1], stored_at[::-1]
    maps = [ptxsim.TensorMap(array, box, swizzle) for array in (source, target)]
    spare = np.zeros(128, np.uint8)
    launch(f"boxes_{kernel}", 1, 32, (*maps, shown, corners, spare, np.int32(shown.nbytes)))
    places = ptxsim.swizzled(np.arange(0, shown.nbytes, shown.itemsize), swizzle) // shown.itemsize
    assert_same_bits(shown[places].reshape(box), contents)
    assert_same_bits(target, padded[tuple(slice(side, -side) for side in box)])


@pytest.mark.parametrize(
    ("kernel", "kind", "combine"),
    [
        ("copy", "u8", lambda old, new: new),
        ("add_f32", "f32", np.add),
        ("add_bf16", "bf16", np.add),
        ("max_s32", "s32", np.maximum),
        ("xor_b64", "b64", np.bitwise_xor),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_run_of_bytes_is_loaded_and_stored(launch, kernel, kind, combine):
    rng, shape = np.random.default_rng(0), (20, 16 // np.dtype(TYPES[kind]).itemsize)
    source, target = (rng.integers(-250, 250, shape).astype(TYPES[kind]) for _ in range(2))
    expected = target.copy()
    expected[2:15] = combine(target[2:15], source[1:14])
    launch(f"run_{kernel}", 1, 32, (source, target, np.int32(13 * 16)))
    assert_same_bits(target, expected)


def test_a_run_is_multicast_and_passed_from_block_to_block(launch):
    source, target = 10 * np.arange(64, dtype=np.int32), np.zeros((2, 64), np.int32)
    launch("exchange", 2, 64, (source, target))
    assert_same_bits(target, np.stack([source + 1, source]))


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "words"),
    [
        ((4, 4, 4), (4, 4), 0, "a size for each"),
        ((1, 1, 1, 1, 1, 4), (1, 1, 1, 1, 1, 4), 0, "1 to 5 dimensions"),
        ((4, 4), (0, 4), 0, "from 1 to 256"),
        ((4, 4), (4, 3), 0, "got 12 bytes"),
        ((4, 4), (4, 4), 64, "as wide as its swizzle"),
        ((4, 4), (4, 4), 16, "not 16"),
    ],
)
def test_a_map_that_tma_cannot_have_is_refused(shape, box, swizzle, words):
    with pytest.raises(ptxsim.ArgumentError, match=words):
        ptxsim.TensorMap(np.zeros(shape, np.float32), box, swizzle)
