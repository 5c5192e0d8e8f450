"""Bytes, FP8 and doubles on the Tensor Cores, their conversions, and moves of fragments.

Each test runs in the simulator and on a Hopper GPU, and both must give NumPy's bits. One kernel
holds all the forms of a family, so that it is compiled once.
"""

import functools
import itertools
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import ptxsim
from ladderkit.compiler import Program, compile_program
from ladderkit.plan import Buffer, Plan
from ladderkit.runtime.gpu import Gpu

on_both = pytest.mark.parametrize("where", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
DTYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "s32": np.int32,
    "s8": np.int8,
    "u8": np.uint8,
}
BITS = {"s4": 4, "u4": 4, "b1": 1} | {kind: 8 * np.dtype(t).itemsize for kind, t in DTYPES.items()}
GROUP, PLACE = np.divmod(np.arange(32), 4)  # Of each lane, as the PTX manual names them


def simulate(source, threads, arrays, arch="compute_90a", blocks=1):
    module = ptxsim.load(compile_program(Program(source, "k"), arch).ptx, source)
    return module.launch("k", blocks, threads, arrays, check=blocks == 1, count=blocks == 1)


def run(where, source, threads, arrays, arch="compute_90a", blocks=1):
    """Gives the last array back."""
    if where == "sim":
        assert simulate(source, threads, arrays, arch, blocks).fault is None
        return arrays[-1]
    gpu = Gpu()
    if not gpu.device.is_hopper:
        pytest.skip("needs a Hopper GPU")
    named = {f"array {n}": gpu.xp.asarray(array) for n, array in enumerate(arrays)}
    plan = Plan(None, gpu.device)
    plan.launch(Program(source, "k"), (blocks,), (threads,), [*map(Buffer, named)])
    gpu.run(plan, named, {})
    return gpu.to_host(named.popitem()[1])


def assert_same(got, wanted):
    """A failure shows both in full, which is enough to work out a layout."""
    assert np.array_equal(got, wanted), f"got {got.tolist()}\nwanted {wanted.tolist()}"


def numbers(random, kind, *shape):
    """An integer type's whole range. For a float, small integers, whose sums are exact."""
    if kind[0] in "ef":
        return random.integers(-4, 5, shape)
    low = -(2 ** (BITS[kind] - 1)) if kind[0] == "s" else 0
    return random.integers(low, low + 2 ** BITS[kind], shape)


def addend(random, kind, *shape):
    """Half of an int's are so near a limit that the sum may pass it."""
    values = numbers(random, kind, *shape)
    if kind == "s32":
        values[::2] = np.where(values[::2] < 0, -(2**31), 2**31 - 16) + values[::2] % 16
    return values


def accumulated(total, kind, saturates):
    return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(DTYPES[kind])


class Mma(NamedTuple):
    shape: str
    sums: str
    a: str
    b: str
    extra: str = ""

    def __str__(self):
        before, after = ("", self.extra) if self.a == "b1" else (self.extra, "")
        return f"{self.shape}.row.col{before}.{self.sums}.{self.a}.{self.b}.{self.sums}{after}"

    @property
    def sizes(self):
        return tuple(map(int, re.findall(r"\d+", self.shape)))

    def operands(self):
        (m, n, k), random = self.sizes, np.random.default_rng(self.sizes)
        a, b = numbers(random, self.a, m, k), numbers(random, self.b, n, k)
        return a, b, addend(random, self.sums, m, n)

    def registers(self, a, b, c):
        """For each of the three, a row for each register and a column for each lane."""
        a, b = words(a, self.a), words(b, self.b)
        a = [a[GROUP + top, PLACE + at] for at in range(0, a.shape[1], 4) for top in tops(a)]
        b = [b[GROUP, PLACE + at] for at in range(0, b.shape[1], 4)]
        c = words(c, self.sums)
        each = c.shape[1] // 4
        return a, b, [c[GROUP + top, PLACE * each + at] for top in tops(c) for at in range(each)]

    def statement(self, number):
        """A lane's registers are 8 slots for A, 4 for B and 4 for C."""
        a, b, c = map(len, self.registers(*self.operands()))
        word, letter = ("long long", "l") if self.a == "f64" else ("int", "r")
        slots = iter(f"%{n}" for n in itertools.count())
        sums, *factors = ("{" + ",".join(itertools.islice(slots, n)) + "}" for n in (c, a, b))
        outputs = ", ".join(f'"+{letter}"(r[{12 + n}])' for n in range(c))
        inputs = ", ".join(f'"{letter}"(r[{n}])' for n in [*range(a), *range(8, 8 + b)])
        return (
            f"{{ {word} r[16]; for (int i = 0; i < 16; ++i) r[i] = in[{number}][i][threadIdx.x];"
            f'asm volatile("mma.sync.aligned.{self} {sums}, {", ".join(factors)}, {sums};"'
            f" : {outputs} : {inputs});"
            f"for (int i = 0; i < {c}; ++i) out[{number}][i][threadIdx.x] = r[12 + i]; }}"
        )


def tops(matrix):
    return range(0, len(matrix), 8)


def words(matrix, kind):
    """Each row, packed into registers."""
    if kind in DTYPES:
        return matrix.astype(DTYPES[kind]).view("i8" if kind == "f64" else "i4")
    bits = matrix[..., None] >> np.arange(BITS[kind]) & 1
    return np.packbits(bits.reshape(len(matrix), -1), axis=1, bitorder="little").view("i4")


MMAS = [
    *(
        Mma(shape, "s32", a, b, extra)
        for shapes, (s, u) in [
            (("m8n8k16", "m16n8k16", "m16n8k32"), ("s8", "u8")),
            (("m8n8k32", "m16n8k32", "m16n8k64"), ("s4", "u4")),
        ]
        for shape in shapes
        for a, b, extra in [(s, s, ""), (u, s, ""), (s, u, ".satfinite"), (u, u, ".satfinite")]
    ),
    *(Mma(shape, "s32", "b1", "b1", ".and.popc") for shape in ("m8n8k128", "m16n8k256")),
    *(Mma("m16n8k32", "f32", a, b) for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")),
    Mma("m16n8k32", "f16", "e4m3", "e4m3"),
    Mma("m16n8k16", "f32", "e4m3", "e5m2"),
    Mma("m16n8k16", "f16", "e5m2", "e4m3"),
    *(Mma(shape, "f64", "f64", "f64") for shape in ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")),
]
MMA = "\n".join(
    [
        'extern "C" __global__ void k(const long long (*in)[16][32], long long (*out)[4][32]) {',
        *(form.statement(number) for number, form in enumerate(MMAS)),
        "}",
    ]
)


def mma_arrays():
    held = np.zeros((len(MMAS), 16, 32), np.int64)
    for slots, form in zip(held, MMAS, strict=True):
        for first, registers in zip((0, 8, 12), form.registers(*form.operands()), strict=True):
            slots[first : first + len(registers)] = registers
    return [held, np.zeros((len(MMAS), 4, 32), np.int64)]


@functools.cache
def mma_results(where):
    return run(where, MMA, 32, mma_arrays())


@on_both
@pytest.mark.parametrize("form", MMAS, ids=str)
def test_mma(form, where):
    a, b, c = form.operands()
    total = accumulated(a @ b.T + c, form.sums, form.extra == ".satfinite")
    wanted = np.array(form.registers(a, b, total)[2])
    assert_same(mma_results(where)[MMAS.index(form), : len(wanted)], wanted)


def test_each_mma_counts_its_multiply_adds():
    by_line = simulate(MMA, 32, mma_arrays()).counts.by_line
    for line, form in enumerate(MMAS, 2):
        assert (by_line[line].tensor_ops, by_line[line].tensor_fmas) == (1, np.prod(form.sizes))


class Wmma(NamedTuple):
    m: int
    n: int
    k: int
    kind: str
    layouts: str  # Of A, B and C: r for rows, c for columns
    saturates: bool = False

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def sums(self):
        return "f64" if self.kind == "f64" else "s32"

    def operands(self):
        m, n, k, kind = self[:4]
        random = np.random.default_rng([m, n, k])
        a, b = numbers(random, kind, m, k), numbers(random, kind, k, n)
        return a, b, addend(random, self.sums, m, n)

    def laid_out(self, *matrices):
        """A, B and C, each in 1,024 bytes."""
        memory = np.zeros((3, 1024), np.uint8)
        kinds = (self.kind, self.kind, self.sums)
        for slot, matrix, kind, layout in zip(memory, matrices, kinds, self.layouts, strict=True):
            slot.view(DTYPES[kind])[: matrix.size] = matrix.ravel("C" if layout == "r" else "F")
        return memory

    def statement(self, number):
        types = {"s8": "signed char, int", "u8": "unsigned char, int", "f64": "double, double"}
        rows = ", ".join(str(int(layout == "r")) for layout in self.layouts)
        arguments = f"{self.m}, {self.n}, {self.k}, {types[self.kind]}, {rows}"
        return f"product<{arguments}>(memory[{number}], {int(self.saturates)});"


WMMAS = [
    *(Wmma(16, 16, 16, "s8", layouts) for layouts in ("rrr", "rcr", "crc", "ccc")),
    Wmma(16, 16, 16, "u8", "rcr", saturates=True),
    Wmma(16, 16, 16, "s8", "rcr", saturates=True),
    Wmma(32, 8, 16, "s8", "ccr"),
    Wmma(32, 8, 16, "u8", "rcc"),
    Wmma(8, 32, 16, "s8", "rrr"),
    Wmma(8, 32, 16, "u8", "rcc"),
    Wmma(8, 8, 4, "f64", "rcr"),
    Wmma(8, 8, 4, "f64", "crc"),
]
WMMA = """#include <mma.h>
using namespace nvcuda::wmma;
template <bool ROWS> struct Layout { using type = row_major; };
template <> struct Layout<false> { using type = col_major; };

// C += A·B. Then A and B are replaced by the elements that each lane holds.
template <int M, int N, int K, class In, class Sum, bool A_ROWS, bool B_ROWS, bool C_ROWS>
__device__ void product(char (*memory)[1024], bool saturates) {
  In *A = (In*)memory[0], *B = (In*)memory[1];
  Sum* C = (Sum*)memory[2];
  const layout_t layout = C_ROWS ? mem_row_major : mem_col_major;
  fragment<matrix_a, M, N, K, In, typename Layout<A_ROWS>::type> a;
  fragment<matrix_b, M, N, K, In, typename Layout<B_ROWS>::type> b;
  fragment<accumulator, M, N, K, Sum> c;
  load_matrix_sync(a, A, A_ROWS ? K : M);
  load_matrix_sync(b, B, B_ROWS ? N : K);
  load_matrix_sync(c, C, C_ROWS ? N : M, layout);
  if constexpr (sizeof(In) == 1) mma_sync(c, a, b, c, saturates);
  else mma_sync(c, a, b, c);
  store_matrix_sync(C, c, C_ROWS ? N : M, layout);
  __syncthreads();
  for (int i = 0; i < a.num_elements; ++i) A[threadIdx.x * a.num_elements + i] = a.x[i];
  for (int i = 0; i < b.num_elements; ++i) B[threadIdx.x * b.num_elements + i] = b.x[i];
}
extern "C" __global__ void k(char (*memory)[3][1024]) {
"""
WMMA += "\n".join([*(form.statement(number) for number, form in enumerate(WMMAS)), "}"])


@functools.cache
def wmma_results(where):
    return run(where, WMMA, 32, [np.array([form.laid_out(*form.operands()) for form in WMMAS])])


@on_both
@pytest.mark.parametrize("form", WMMAS, ids=str)
def test_wmma(form, where):
    a, b, c = form.operands()
    wanted = form.laid_out(a, b, accumulated(a @ b + c, form.sums, form.saturates))[2]
    got = wmma_results(where)[WMMAS.index(form), 2]
    assert_same(got.view(DTYPES[form.sums]), wanted.view(DTYPES[form.sums]))


@on_both
@pytest.mark.parametrize("form", WMMAS[:4], ids=str)
def test_which_bytes_of_a_fragment_a_lane_holds(form, where):
    a, b, _ = form.operands()
    lines, depths = GROUP[:, None] + np.arange(8) // 4 * 8, PLACE[:, None] * 4 + np.arange(8) % 4
    got = wmma_results(where)[WMMAS.index(form), :2, :256].view(np.int8).reshape(2, 32, 8)
    assert_same(got, np.array([a[lines, depths], b[depths, lines]]))


CASES = 2**16


def halves(word, dtype):
    """The low and the high half, as two rows."""
    return np.ascontiguousarray(word.view(dtype).reshape(len(word), -1)[:, :2].T)


def joined(low, high):
    bits = f"u{low.itemsize}"
    return low.view(bits) | high.view(bits).astype(np.uint32) << 8 * low.itemsize


def narrowed(values, kind, modifiers=""):
    """Rounded to nearest. A NaN has all its bits but the sign."""
    values, largest = values.astype(np.float32), float(ml_dtypes.finfo(DTYPES[kind]).max)
    values = np.where(values <= 0, 0, values) if "relu" in modifiers else values
    values = values.clip(-largest, largest) if "satfinite" in modifiers else values
    bits = values.astype(DTYPES[kind]).view(f"u{BITS[kind] // 8}")
    return np.where(np.isnan(values), 2 ** (BITS[kind] - 1) - 1, bits).astype(bits.dtype)


@functools.cache
def inputs():
    """Three operands of each sort."""
    random = np.random.default_rng(0)
    every = np.arange(CASES, dtype=np.uint16)
    bits = random.integers(0, 2**32, (3, CASES), np.uint32)
    pairs = np.array([joined(every, every[::-1] ^ 0x3A5A), bits[1], bits[2]])
    # Every tie of FP8 is a half. Beside each go the nearest floats, and any floats at all.
    exact = every.view(np.float16).astype(np.float32).view(np.uint32)
    chosen = np.where(every % 64 < 3, exact[every // 64 * 64] + every % 64 - 1, bits[0])
    chosen[3:7] = np.float32([3.4e38, -3.4e38, 65520, 1e-45]).view(np.uint32)
    signed = bits.view(np.int32) >> random.integers(0, 32, bits.shape).astype(np.int32)
    return {
        "halves": pairs,
        "floats": np.array([exact, chosen, bits[2]]),
        "ints": signed.view(np.uint32),
        "counts": np.array([bits[0], bits[1] % 70, bits[2] % 70]),
    }


def conversion(target, source, modifiers):
    """Its PTX on the 32-bit registers a, b and d, the sort of its inputs, and its result."""
    name = f"cvt.rn{modifiers}.{target}x2.{source}"
    result, widen = ("h", "cvt.u32.u16 d, h;") if BITS[target] == 8 else ("d", "")
    operands = {"f32": "a, b", "f16x2": "a"}.get(source, "h")
    text = f"cvt.u16.u32 h, a; {name} {result}, {operands}; {widen}"

    def expect(a, b, c):
        pair = (b.view("f4"), a.view("f4")) if source == "f32" else halves(a, DTYPES[source[:-2]])
        return joined(*(narrowed(value, target, modifiers) for value in pair))

    return name, (text, "floats" if source == "f32" else "halves", expect)


def pack(kind):
    bits = int(kind[1:])
    low = -(2 ** (bits - 1)) if kind[0] == "s" else 0
    name = f"cvt.pack.sat.{kind}.s32" + (".b32" if bits < 16 else "")

    def expect(a, b, c):
        x, y = (n.view("i4").clip(low, low + 2**bits - 1) % 2**bits for n in (a, b))
        return (c.astype(int) * 2**bits + x) % 2 ** (32 - bits) * 2**bits + y

    return name, (f"{name} d, a, b{', c' if bits < 16 else ''};", "ints", expect)


def on_pairs(name, dtype, function, sort="halves"):
    def expect(a, b, c):
        return joined(*function(halves(a, dtype), halves(b, dtype)))

    return name, (f"{name} d, a, b;", sort, expect)


def larger_size(a, b):
    """With the sign of a·b."""
    size = np.fmax(abs(a.astype("f4")), abs(b.astype("f4")))
    kind = "f16" if a.dtype == np.float16 else "bf16"
    return narrowed(np.where(np.signbit(a) != np.signbit(b), -size, size), kind)


def distances(a, b, dtype):
    return abs(a.view(dtype).astype(int) - b.view(dtype)).reshape(len(a), -1)


def lowest(a, count, is_signed):
    count = count.astype(int)
    field = a % 2**count
    return field - (is_signed & (count > 0) & (2 * field >= 2**count)) * 2**count


def bit_mask(start, count):
    return (2 ** count.astype(np.uint64) - 1) << start


def to_tf32(a):
    """The assembler takes one step off a NaN too, so one with a tiny payload becomes a number."""
    size = a & 0x7FFFFFFF
    rounded = np.minimum(size + 0x1000 & 0xFFFFE000, 0x7F7FE000)
    return a & 0x80000000 | np.where(np.isnan(a.view("f4")), (size & 0xFFFFE000) - 0x2000, rounded)


def plain(text, sort, expect):
    return text.split()[0], (text, sort, expect)


SCALARS = dict(
    [
        *(
            conversion(target, source, modifiers)
            for target in ("e4m3", "e5m2")
            for source in ("f32", "f16x2")
            for modifiers in (".satfinite", ".satfinite.relu")
        ),
        *(conversion("f16", pair, relu) for pair in ("e4m3x2", "e5m2x2") for relu in ("", ".relu")),
        *(
            conversion(target, "f32", modifiers)
            for target in ("f16", "bf16")
            for modifiers in (".satfinite", ".relu")
        ),
        plain("cvt.rna.satfinite.tf32.f32 d, b;", "floats", lambda a, b, c: to_tf32(b)),
        *map(pack, ("s16", "u16", "s8", "u8", "s4", "u4", "s2", "u2")),
        on_pairs("max.xorsign.abs.f16x2", np.float16, larger_size),
        on_pairs("max.xorsign.abs.bf16x2", ml_dtypes.bfloat16, larger_size),
        on_pairs("add.s16x2", np.int16, np.add),
        on_pairs("max.u16x2", np.uint16, np.maximum),
        on_pairs("min.s16x2", np.int16, np.minimum),
        on_pairs("max.relu.s16x2", np.int16, lambda a, b: np.maximum(a, b).clip(0)),
        plain(
            "min.relu.s32 d, a, b;",
            "ints",
            lambda a, b, c: np.minimum(a.view("i4"), b.view("i4")).clip(0),
        ),
        plain(
            "vabsdiff4.u32.u32.u32 d, a, b, c;",
            "halves",
            lambda a, b, c: distances(a, b, "u1") @ 256 ** np.arange(4),
        ),
        plain(
            "vabsdiff4.u32.u32.u32.add d, a, b, c;",
            "halves",
            lambda a, b, c: distances(a, b, "u1").sum(axis=1) + c,
        ),
        plain(
            "vabsdiff2.u32.u32.u32.add d, a, b, c;",
            "halves",
            lambda a, b, c: distances(a, b, "u2").sum(axis=1) + c,
        ),
        plain("bmsk.wrap.b32 d, b, c;", "counts", lambda a, b, c: bit_mask(b % 32, c % 32)),
        plain(
            "bmsk.clamp.b32 d, b, c;",
            "counts",
            lambda a, b, c: bit_mask(b.clip(0, 32), c.clip(0, 32)),
        ),
        plain("szext.wrap.s32 d, a, b;", "counts", lambda a, b, c: lowest(a, b % 32, True)),
        plain("szext.clamp.s32 d, a, b;", "counts", lambda a, b, c: lowest(a, b.clip(0, 32), True)),
        plain("szext.wrap.u32 d, a, b;", "counts", lambda a, b, c: lowest(a, b % 32, False)),
        plain("lop3.b32 d, a, b, c, (0xf0 & 0xcc) | 0xaa;", "halves", lambda a, b, c: a & b | c),
    ]
)
# NumPy and the simulator keep a NaN's payload in these types, and a GPU does not.
_NAN_TYPES = {"f16x2": np.float16, "bf16x2": ml_dtypes.bfloat16, "tf32": np.float32}


@functools.cache
def scalar_results(where):
    sorts = list(inputs())
    statements = "\n".join(
        f'asm("{{ .reg .b32 a, b, c, d; .reg .b16 h; mov.b32 a, %1; mov.b32 b, %2; mov.b32 c, %3;'
        f'{text} mov.b32 %0, d; }}" : "=r"(out[{number}][i]) : '
        + ", ".join(f'"r"(in[{sorts.index(sort)}][{n}][i])' for n in range(3))
        + ");"
        for number, (text, sort, _) in enumerate(SCALARS.values())
    )
    source = f"""extern "C" __global__ void k(
        const int (*__restrict__ in)[3][{CASES}], int (*__restrict__ out)[{CASES}]) {{
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      {statements}
    }}"""
    arrays = [np.array(list(inputs().values())), np.zeros((len(SCALARS), CASES), np.uint32)]
    return run(where, source, 256, arrays, blocks=CASES // 256)


@on_both
@pytest.mark.parametrize("name", SCALARS)
def test_an_instruction_on_packed_values(name, where):
    _, sort, expect = SCALARS[name]
    operands, got = inputs()[sort], scalar_results(where)[list(SCALARS).index(name)]
    with np.errstate(all="ignore"):
        wanted = expect(*operands).astype(np.uint32)
        dtype = _NAN_TYPES.get(re.search(r"\.(\w+x2|tf32|[bsu]32)", name)[1])
        differs = got != wanted
        if dtype:
            x, y, bits = got.view(dtype), wanted.view(dtype), f"u{np.dtype(dtype).itemsize}"
            differs = (x.view(bits) != y.view(bits)) & ~(np.isnan(x) & np.isnan(y))
    wrong = np.flatnonzero(differs.reshape(CASES, -1).any(axis=1))
    rows = np.array([*operands, got, wanted]).T[wrong[:: len(wrong) // 24 + 1]]
    shown = "\n".join(" ".join(f"{value:08x}" for value in row) for row in rows)
    assert not len(wrong), f"{len(wrong)} differ. Some of their a, b, c, got and wanted:\n{shown}"


APPROXIMATE = """extern "C" __global__ void k(const float* in, float (*out)[256]) {
  const int t = threadIdx.x;
  asm("tanh.approx.f32 %0, %1;" : "=f"(out[0][t]) : "f"(in[t]));
  asm("{ .reg .b32 x; .reg .b16 a, b; cvt.rn.f16x2.f32 x, %2, %2; ex2.approx.f16x2 x, x;"
      "mov.b32 {a, b}, x; cvt.f32.f16 %0, a; tanh.approx.f16 b, b; cvt.f32.f16 %1, b; }"
      : "=f"(out[1][t]), "=f"(out[2][t]) : "f"(in[t]));
}"""


@on_both
def test_approximate_instructions_are_within_their_stated_error(where):
    x = np.arange(-128, 128, dtype=np.float32) / 16
    got = run(where, APPROXIMATE, 256, [x, np.zeros((3, 256), np.float32)])
    np.testing.assert_allclose(got, [np.tanh(x), 2**x, np.tanh(got[1])], rtol=2**-9, atol=2**-10)


HEADER = """#include <cuda_fp8.h>
extern "C" __global__ void k(const float* in, float (*out)[1024]) {
  const int t = threadIdx.x;
  out[0][t] = float(__nv_fp8_e4m3(in[t]));
  out[1][t] = float(__nv_fp8_e5m2(in[t]));
  out[2][t] = float(__half(__nv_fp8_e4m3(__half(in[t]))));
  out[3][t] = float4(__nv_fp8x4_e5m2(make_float4(1, 2, in[t], 3))).z;
}"""


@pytest.mark.parametrize(
    ("where", "arch"),
    [("sim", "compute_80"), ("sim", "compute_90a"), pytest.param("gpu", "", marks=pytest.mark.gpu)],
)
def test_the_fp8_header_in_software_and_with_instructions(where, arch):
    values = np.arange(0, 2**16, 64, np.uint16).view(np.float16).astype(np.float32)
    got = run(where, HEADER, 1024, [values, np.zeros((4, 1024), np.float32)], arch)
    for row, kind in zip(got, ("e4m3", "e5m2") * 2, strict=True):
        with np.errstate(all="ignore"):
            wanted = narrowed(values, kind, "satfinite").view(DTYPES[kind]).astype(np.float32)
        np.testing.assert_array_equal(row, wanted, err_msg=kind)


STORES = [(pieces, trans) for pieces in (1, 2, 4) for trans in ("", ".trans")]
ROW_OF_LANE = np.arange(32) * 5 % 32


def store_statement(number, pieces, trans):
    registers = ", ".join(f"%{n + 1}" for n in range(pieces))
    return (
        f'asm volatile("stmatrix.sync.aligned.m8n8.x{pieces}{trans}.shared.b16 [%0], '
        f'{{{registers}}};" :: "r"(address(tiles[warp][{number}][lane * 5 % 32])), "r"(r.x), '
        '"r"(r.y), "r"(r.z), "r"(r.w) : "memory");'
    )


STATEMENTS = "\n".join(store_statement(number, *form) for number, form in enumerate(STORES))
PIECES = f"""__device__ unsigned address(void* p) {{ return __cvta_generic_to_shared(p); }}
extern "C" __global__ void k(const uint4* in, uint4 (*out)[7][32]) {{
  __shared__ uint4 tiles[2][6][32][1];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  uint4 r = in[threadIdx.x];
  for (int i = 0; i < 6; ++i) *tiles[warp][i][lane] = make_uint4(0, 0, 0, 0);
{STATEMENTS}
  for (int i = 0; i < 6; ++i) out[warp][i][lane] = *tiles[warp][i][lane];
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(r.x));
  out[warp][6][lane] = r;
}}"""
HELD = np.arange(1, 513, dtype=np.uint16).reshape(2, 32, 4, 2)  # By warp, lane, register and half
TILES = HELD.transpose(0, 2, 1, 3).reshape(2, 4, 8, 8)


@functools.cache
def piece_results(where):
    return run(where, PIECES, 64, [HELD, np.zeros((2, 7, 32, 8), np.uint16)])


@on_both
@pytest.mark.parametrize(("pieces", "trans"), STORES)
def test_stmatrix(pieces, trans, where):
    rows = (TILES.swapaxes(2, 3) if trans else TILES).reshape(2, 32, 8)
    wanted = np.zeros_like(rows)
    wanted[:, ROW_OF_LANE[: 8 * pieces]] = rows[:, : 8 * pieces]
    assert_same(piece_results(where)[:, STORES.index((pieces, trans))], wanted)


@on_both
def test_movmatrix(where):
    assert_same(piece_results(where)[:, 6, :, :2].reshape(2, 8, 8), TILES[:, 0].swapaxes(1, 2))


HINTS = r"""extern "C" __global__ void k(const float* in, float (*out)[32][4]) {
  __shared__ __align__(16) float tile[2][32][4];
  const int t = threadIdx.x;
  const float* mine = in + 4 * t;
  unsigned long long first, ranged;
  float x, y;
  asm volatile("griddepcontrol.wait;");
  asm("createpolicy.fractional.L2::evict_first.L2::evict_unchanged.b64 %0, 0.5;" : "=l"(first));
  asm("createpolicy.range.global.L2::evict_last.b64 %0, [%1], 256, 512;" : "=l"(ranged) : "l"(in));
  asm volatile("prefetch.global.L2::evict_last [%0];" :: "l"(mine));
  asm volatile("applypriority.global.L2::evict_normal [%0], 128;" :: "l"(in));
  asm("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::256B.v2.f32 {%0, %1}, [%2 + 2 * 4], %3;"
      : "=f"(x), "=f"(y) : "l"(mine), "l"(ranged));
  asm volatile("st.global.L1::evict_first.L2::cache_hint.v2.f32 [%0], {%1, %2}, %3;"
               :: "l"(out[0][t]), "f"(x), "f"(y), "l"(first) : "memory");

  const unsigned to = __cvta_generic_to_shared(tile[0][t]);
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
               :: "r"(to), "l"(mine), "l"(first) : "memory");
  asm volatile("cp.async.ca.shared.global.L2::cache_hint.L2::128B [%0 + 512], [%1], 16, 8, %2;"
               :: "r"(to), "l"(mine), "l"(first) : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
  for (int i = 0; i < 8; ++i) out[1 + i / 4][t][i % 4] = tile[i / 4][t][i % 4];

  asm volatile("red.global.add.L2::cache_hint.f32 [%0], %1, %2;"
               :: "l"(out[3][t % 2]), "f"(x), "l"(first) : "memory");
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" :: "l"(out[4][t % 2]), "f"(x), "f"(y));
  *(float4*)out[6][t] = atomicAdd((float4*)out[5][t], *(const float4*)mine);
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(y), "f"(x));
  asm volatile("red.global.add.noftz.v2.f16x2 [%0], {%1, %1};"
               :: "l"(out[7][t % 2]), "r"(pair) : "memory");
  asm volatile("{ .reg .b16 x, y; mov.b32 {x, y}, %1;"
               "red.global.max.noftz.v4.f16 [%0], {x, y, y, x}; }"
               :: "l"(out[8][t % 2]), "r"(pair) : "memory");
  asm volatile("{ .reg .b128 p, q; .reg .b64 low, high; ld.global.b128 p, [%1];"
               "mov.b128 {low, high}, p; mov.b128 q, {high, low}; st.global.b128 [%0], q; }"
               :: "l"(out[9][t]), "l"(mine) : "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}"""
SMALL = np.random.default_rng(1).integers(-9, 10, (32, 4)).astype(np.float32)


def hint_arrays():
    out = np.zeros((10, 32, 4), np.float32)
    out[5] = SMALL[::-1]
    return [SMALL, out]


@functools.cache
def hint_results(where):
    return run(where, HINTS, 32, hint_arrays())


def hinted():
    wanted, by_parity = hint_arrays()[1], SMALL[:, 2:].reshape(16, 2, 2)
    sums, largest = by_parity.sum(axis=0), by_parity.max(axis=0)
    wanted[0, :, :2], wanted[1], wanted[2, :, :2] = SMALL[:, 2:], SMALL, SMALL[:, :2]
    wanted[3, :2, 0], wanted[4, :2, :2] = sums[:, 0], sums
    wanted[5], wanted[6] = SMALL + SMALL[::-1], SMALL[::-1]
    wanted[7].view(np.float16)[:2, :4] = sums[:, [0, 1, 0, 1]]
    wanted[8].view(np.float16)[:2, :4] = largest[:, [0, 1, 1, 0]]
    wanted[9] = SMALL[:, [2, 3, 0, 1]]
    return wanted


HINTED = [
    "ld and st",
    "cp.async",
    "cp.async of a part",
    "red",
    "red.v2",
    "atom.v4",
    "what atom.v4 found",
    "red.v2.f16x2",
    "red.max.v4.f16",
    "b128",
]


@on_both
@pytest.mark.parametrize("row", range(len(HINTED)), ids=HINTED)
def test_accesses_with_hints_and_of_vectors(row, where):
    assert_same(hint_results(where)[row], hinted()[row])


def test_an_atomic_on_a_vector_is_one_request():
    by_line = simulate(HINTS, 32, hint_arrays()).counts.by_line
    counts = by_line[HINTS[: HINTS.index("red.global.add.v2")].count("\n") + 1]
    assert (counts.atomics, counts.global_store_requests, counts.global_store_sectors) == (1, 1, 1)
