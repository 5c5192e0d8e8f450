"""One kernel for each family of instructions, with what NumPy or Python says it should give.

A family is a table from CUDA expressions of `a`, `b` and `c` to functions of the same values.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import products

from ladderkit.compiler import Program

THREADS = 256
C_TYPES = {"i4": "int", "u4": "unsigned", "i8": "long long", "u8": "unsigned long long"}
C_TYPES |= {"f2": "__half", "f4": "float", "f8": "double"}


@dataclass(frozen=True, eq=False)
class Family:
    takes: str
    gives: str
    table: dict
    inputs: np.ndarray
    prelude: str = ""
    tolerance: float = 0  # Relative, and as much again absolute.

    def run(self, backend):
        lines = (f"out[{n * THREADS} + t] = ({text});" for n, text in enumerate(self.table))
        takes, gives, body = C_TYPES[self.takes], C_TYPES[self.gives], "\n".join(lines)
        source = f"""{self.prelude}
            extern "C" __global__ void family(const {takes}* in, {gives}* out) {{
              const int t = threadIdx.x, lane = t % 32;
              const {takes} a = in[t], b = in[{THREADS} + t], c = in[{2 * THREADS} + t];
              {body}
            }}"""
        out = backend.xp.zeros((len(self.table), THREADS), self.gives)
        args = (backend.xp.asarray(self.inputs.astype(self.takes)), out)
        products.launch(backend, Program(source, "family"), THREADS, args)
        return dict(zip(self.table, backend.to_host(out), strict=True))

    def expected(self, text):
        with np.errstate(all="ignore"):
            return np.asarray(self.table[text](*self.inputs.astype(self.takes))).astype(self.gives)

    def differences(self, got, wanted):
        """The first few (a, b, c, got, wanted) that disagree."""
        same = got == wanted
        if got.dtype.kind == "f":
            same &= np.signbit(got) == np.signbit(wanted)
            same |= np.isnan(got) & np.isnan(wanted)
        if self.tolerance:
            same |= np.isclose(got, wanted, self.tolerance, self.tolerance)
        return [(*self.inputs[:, t], got[t], wanted[t]) for t in np.flatnonzero(~same)[:3]]


def whole(function):
    """A function of Python's unbounded integers, whose result wraps round."""
    return lambda *columns: np.array(
        [int(function(*map(int, row))) % 2**64 for row in zip(*columns, strict=True)], np.uint64
    )


def integers(dtype, seed):
    limits, random = np.iinfo(dtype), np.random.default_rng(seed)
    values = random.integers(limits.min, limits.max, (3, THREADS), dtype, endpoint=True)
    values[:, 128:] >>= random.integers(0, limits.bits, (3, THREADS - 128)).astype(dtype)
    edges = np.array([0, 1, limits.min, limits.max], dtype)
    values[0, :16], values[1, :16] = edges.repeat(4), np.tile(edges, 4)
    return values


def reals(seed, spread, edges=()):
    random = np.random.default_rng(seed)
    values = random.normal(size=(3, THREADS)) * 2.0 ** random.integers(
        -spread, spread + 1, (3, THREADS)
    )
    pairs = len(edges) ** 2
    values[0, :pairs], values[1, :pairs] = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    return values


def ptx(instruction, result, *operands):
    """An expression that runs one instruction on 32-bit registers."""
    slots = ", ".join(f"%{n}" for n in range(len(operands) + 1))
    inputs = ", ".join(f'"r"({each})' for each in operands)
    text = instruction if "%0" in instruction else f"{instruction} {slots};"
    return f'[&] {{ {result} r; asm("{text}" : "=r"(r) : {inputs}); return r; }}()'


def quotient(a, b):
    return int(Fraction(a, b))


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def permute(a, b, selector):
    data = (b << 32 | a).to_bytes(8, "little")
    return sum(data[selector >> 4 * n & 7] << 8 * n for n in range(4))


def rounded(function, dtype, mode):
    """A function of exact fractions, rounded once: to nearest, zero, up or down."""

    def one(*operands):
        exact = function(*(Fraction(each.item()) for each in operands))
        guess = dtype(float(exact))
        near = [np.nextafter(guess, dtype(-np.inf)), guess, np.nextafter(guess, dtype(np.inf))]
        down = max(each for each in near if Fraction(float(each)) <= exact)
        up = min(each for each in near if Fraction(float(each)) >= exact)
        nearest = min(
            (down, up),
            key=lambda x: (abs(Fraction(float(x)) - exact), int(x.view(f"u{x.itemsize}")) % 2),
        )
        return {"rn": nearest, "rz": down if exact > 0 else up, "ru": up, "rd": down}[mode]

    return lambda *columns: [one(*row) for row in zip(*columns, strict=True)]


MODES = ("rn", "rz", "ru", "rd")
TO_WHOLE = dict(zip(MODES, (np.rint, np.trunc, np.ceil, np.floor), strict=True))
EDGES = (0.0, -0.0, 1.0, -2.5, 0.5, 1e-40, 3e38, np.inf, -np.inf, np.nan)
EXACT = {
    "add_{}(a, b)": lambda a, b, c: a + b,
    "sub_{}(a, b)": lambda a, b, c: a - b,
    "mul_{}(a, b)": lambda a, b, c: a * b,
    "div_{}(a, b)": lambda a, b, c: a / b,
    "rcp_{}(a)": lambda a, b, c: 1 / a,
}


def directed(prefix, fma, dtype):
    table = {f"__{prefix}{text}": function for text, function in EXACT.items()}
    table[fma + "_{}(a, b, c)"] = lambda a, b, c: a * b + c
    return {text.format(m): rounded(f, dtype, m) for text, f in table.items() for m in MODES}


def halfway_products():
    """a·b + c lies a hair from halfway between two floats, where rounding twice goes wrong."""
    values = reals(5, 12)
    values[:, :2] = [[1 + 2**-23] * 2, [2**-24 - 2**-47, -(2**-24) + 2**-47], [1 + 2**-23] * 2]
    return values


def bfloat(a):
    bits = a.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def lanes(function):
    """A function of one warp's values of `a`, and the lane."""
    return lambda a, b, c: [
        function(warp, lane) for warp in a.reshape(-1, 32) for lane in range(32)
    ]


def bits_of(flags):
    return sum(int(flag) << lane for lane, flag in enumerate(flags))


def math_table(suffix):
    table = {
        "sin{}(a)": np.sin, "cos{}(a)": np.cos, "tan{}(a)": np.tan, "atan{}(a)": np.arctan,
        "exp{}(a)": np.exp, "exp2{}(a)": np.exp2, "expm1{}(a)": np.expm1, "tanh{}(a)": np.tanh,
        "sinh{}(a)": np.sinh, "cbrt{}(a)": np.cbrt, "erf{}(a)": np.vectorize(math.erf),
        "log{}(fabs(a))": lambda a: np.log(abs(a)), "log2{}(fabs(a))": lambda a: np.log2(abs(a)),
        "log1p{}(fabs(a))": lambda a: np.log1p(abs(a)), "rsqrt{}(fabs(a))":
            lambda a: abs(a) ** -0.5,
        "sin{}(a * (1LL << 40))": lambda a: np.sin(a * 2**40),  # The slow path, with its table.
        "lgamma{}(fabs(a))": np.vectorize(lambda a: math.lgamma(abs(a))),
    }  # fmt: skip
    return {
        text.format(suffix): lambda a, b, c, f=f: f(a.astype(float)) for text, f in table.items()
    } | {
        f"pow{suffix}(fabs(a), b)": lambda a, b, c: abs(a.astype(float)) ** b,
        f"atan2{suffix}(a, b)": lambda a, b, c: np.arctan2(a, b),
        f"hypot{suffix}(a, b)": lambda a, b, c: np.hypot(a, b),
        f"fmod{suffix}(a, b)": lambda a, b, c: np.fmod(a, b),
    }


CONTROL = """
__constant__ int PRIMES[5] = {2, 3, 5, 7, 11};
__device__ int SQUARES[4] = {0, 1, 4, 9};
__device__ int* SECOND = &SQUARES[1];
struct Mixed { char small; long long large; short middle[3]; };
__noinline__ __device__ Mixed mix(int a) { return {(char)(a & 63), 3LL * a, {1, (short)a, 3}}; }
__noinline__ __device__ int twice(int a) { return a + a; }
__noinline__ __device__ int negative(int a) { return -a; }
__noinline__ __device__ int peek(const int* p) { return *p; }
__noinline__ __device__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ int collatz(int n) {
  int steps = 0;
  while (true) {
    if (n == 1) break;
    ++steps;
    if (n & 1) { n = 3 * n + 1; continue; }
    n /= 2;
  }
  return steps;
}
__device__ int from_local(int a, int which) {
  int table[9];
  for (int i = 0; i < 9; ++i) table[(i + which) % 9] = a ^ i;
  return table[0];
}
__device__ int anywhere(int a, const int* global) {
  __shared__ int shared[256];
  int local = ~a;
  shared[threadIdx.x] = a ^ 5;
  return peek(threadIdx.x % 3 == 0 ? global : threadIdx.x % 3 == 1 ? &shared[threadIdx.x] : &local);
}
__device__ int jump(unsigned index) {
  int r;
  asm("{ T: .branchtargets A, B, C; brx.idx %1, T;"
      "A: mov.b32 %0, 10; bra Z; B: mov.b32 %0, 20; bra Z; C: mov.b32 %0, 30; Z: }"
      : "=r"(r) : "r"(index));
  return r;
}
template <class T, class Update> __device__ T together(T start, Update update) {
  __shared__ T cell;
  if (threadIdx.x == 0) cell = start;
  __syncthreads();
  update(&cell);
  __syncthreads();
  return cell;
}
"""


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def everyone(function):
    return lambda a, b, c: np.full(THREADS, function(a))


FULL = "0xffffffffu"
FAMILIES = {
    "signed": Family("i4", "i8", inputs=integers("i4", 0), table={
        "(long long)a * b + c": whole(lambda a, b, c: a * b + c),
        "__mulhi(a, b)": whole(lambda a, b, c: a * b >> 32),
        "__mul24(a, b)": whole(lambda a, b, c: signed(signed(a, 24) * signed(b, 24), 32)),
        "a / (b & ~3 | 2)": whole(lambda a, b, c: quotient(a, b & ~3 | 2)),
        "a % (b & ~3 | 2)": whole(lambda a, b, c: a - quotient(a, b & ~3 | 2) * (b & ~3 | 2)),
        "a / 7 + b % 10": whole(lambda a, b, c: quotient(a, 7) + b - 10 * quotient(b, 10)),
        "a >> (b & 31)": whole(lambda a, b, c: a >> (b & 31)),
        "min(a, max(b, c))": whole(lambda a, b, c: min(a, max(b, c))),
        "abs(a | 1)": whole(lambda a, b, c: abs(a | 1)),
        "(signed char)a + (unsigned short)b": whole(lambda a, b, c: signed(a, 8) + b % 2**16),
        "((const signed char*)in)[4 * t + 3]": whole(lambda a, b, c: a >> 24),
        "__ldcg((const short*)in + 2 * t)": whole(lambda a, b, c: signed(a, 16)),
        "((const volatile int*)in)[t]": lambda a, b, c: a,
        "a < b && b <= c ? a : c": lambda a, b, c: np.where((a < b) & (b <= c), a, c),
        "__sad(a, b, 3)": whole(lambda a, b, c: (abs(a - b) + 3) % 2**32),
        "__dp4a(a, b, 1)": whole(lambda a, b, c: 1 + sum(
            signed(a >> n, 8) * signed(b >> n, 8) for n in (0, 8, 16, 24))),
        "__dp2a_hi(a, b, 1)": whole(lambda a, b, c: 1 + sum(
            signed(a >> 2 * n, 16) * signed(b >> 16 + n, 8) for n in (0, 8))),
        ptx("add.sat.s32", "int", "a", "b"):
            whole(lambda a, b, c: max(-2**31, min(a + b, 2**31 - 1))),
        ptx("cvt.sat.s8.s32", "int", "a"): lambda a, b, c: a.clip(-128, 127),
        ptx("bfe.s32", "int", "a", "b & 15", "(c & 15) + 1"):
            whole(lambda a, b, c: signed(a >> (b & 15), (c & 15) + 1)),
        ptx("shr.s32", "int", "a", "b & 63"): whole(lambda a, b, c: a >> (b & 63)),
        ptx("bfind.s32", "int", "a"): whole(lambda a, b, c: max(a, ~a).bit_length() - 1),
        ptx("set.lt.s32.s32", "int", "a", "b"): whole(lambda a, b, c: -(a < b)),
        ptx("slct.s32.s32", "int", "a", "b", "c"): lambda a, b, c: np.where(c >= 0, a, b),
        ptx("{ .reg .pred p; setp.lt.s32 p, %1, 0; mov.b32 %0, 7; @!p mov.b32 %0, 9; }",
            "int", "a"): lambda a, b, c: np.where(a < 0, 7, 9),
    }),
    "bits": Family("u4", "u4", inputs=integers("u4", 1), table={
        "a * b - c": whole(lambda a, b, c: a * b - c),
        "a / (b | 1)": whole(lambda a, b, c: a // (b | 1)),
        "__umulhi(a, b)": whole(lambda a, b, c: a * b >> 32),
        "__umul24(a, b)": whole(lambda a, b, c: a % 2**24 * (b % 2**24)),
        "a & ~b | b ^ c": whole(lambda a, b, c: a & ~b | b ^ c),
        "__popc(a)": whole(lambda a, b, c: a.bit_count()),
        "__vadd4(a, b)": lambda a, b, c: (a.view("u1") + b.view("u1")).view("u4"),
        "__clz(a)": whole(lambda a, b, c: 32 - a.bit_length()),
        "__ffs(a)": whole(lambda a, b, c: (a & -a).bit_length()),
        "__fns(a, 0, 2)": whole(lambda a, b, c: ((a & a - 1) & -(a & a - 1)).bit_length() - 1),
        "__brev(a)": whole(lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
        "__byte_perm(a, b, c & 0x7777)": whole(permute),
        "__funnelshift_l(a, b, c)": whole(lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
        "__funnelshift_rc(a, b, c & 63)": whole(lambda a, b, c: (b << 32 | a) >> min(c & 63, 32)),
        ptx("shl.b32", "unsigned", "a", "b & 63"): whole(lambda a, b, c: a << (b & 63)),
        ptx("bfe.u32", "unsigned", "a", "b & 63", "c & 63"):
            whole(lambda a, b, c: (a >> (b & 63)) % 2 ** (c & 63)),
        ptx("bfi.b32", "unsigned", "a", "b", "c & 31", "8"):
            whole(lambda a, b, c: b & ~(255 << c % 32) | a % 256 << c % 32),
        ptx("lop3.b32 %0, %1, %2, %3, 0xCA;", "unsigned", "a", "b", "c"):
            whole(lambda a, b, c: a & b | ~a & c),
        ptx("{ .reg .b32 x; add.cc.u32 x, %1, %2; addc.u32 %0, %3, 0; }",
            "unsigned", "a", "b", "c"): whole(lambda a, b, c: c + (a + b >> 32)),
        ptx("{ .reg .b32 x; sub.cc.u32 x, %1, %2; subc.u32 %0, %3, 0; }",
            "unsigned", "a", "b", "c"): whole(lambda a, b, c: c - (a < b)),
        ptx("{ .reg .b32 x; mad.lo.cc.u32 x, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0; }",
            "unsigned", "a", "b", "c"): whole(lambda a, b, c: a * b + c >> 32),
    }),
    "long": Family("i8", "i8", inputs=integers("i8", 2), table={
        "(unsigned long long)a * b + c": whole(lambda a, b, c: a * b + c),
        "a / (b & ~3 | 2)": whole(lambda a, b, c: quotient(a, b & ~3 | 2)),
        "(unsigned long long)a % (b | 1)": whole(lambda a, b, c: a % 2**64 % ((b | 1) % 2**64)),
        "__mul64hi(a, b)": whole(lambda a, b, c: a * b >> 64),
        "__umul64hi(a, b)": whole(lambda a, b, c: a % 2**64 * (b % 2**64) >> 64),
        "a >> (b & 63)": whole(lambda a, b, c: a >> (b & 63)),
        "(unsigned long long)a << (b & 63)": whole(lambda a, b, c: a << (b & 63)),
        "__clzll(a)": whole(lambda a, b, c: 64 - (a % 2**64).bit_length()),
        "__popcll(a)": whole(lambda a, b, c: (a % 2**64).bit_count()),
        "__brevll(a)": whole(lambda a, b, c: int(f"{a % 2**64:064b}"[::-1], 2)),
    }),
    "from integers": Family("i8", "f8", inputs=integers("i8", 3), table={
        **{f"__ll2float_{m}(a)": rounded(lambda a, b, c: a, np.float32, m) for m in MODES},
        **{f"__ll2double_{m}(a)": rounded(lambda a, b, c: a, np.float64, m) for m in MODES},
        **{f"__uint2float_{m}(a)": rounded(lambda a, b, c: a % 2**32, np.float32, m)
           for m in MODES},
    }),
    "to integers": Family("f4", "i8", inputs=reals(4, 35, (0.5, 1.5, 2.5, -0.5, 3e9, -3e9)), table={
        **{f"__float2int_{m}(a)": lambda a, b, c, f=f: f(a.astype(float)).clip(-2**31, 2**31 - 1)
           for m, f in TO_WHOLE.items()},
        "__float2uint_rz(a)": lambda a, b, c: a.astype(float).clip(0, 2**32 - 1),
        "__double2ll_rn(a)": lambda a, b, c: np.rint(a),
    }),
    "float edges": Family("f4", "f4", inputs=reals(6, 60, EDGES), table={
        "a + b": lambda a, b, c: a + b,
        "a * b": lambda a, b, c: a * b,
        "a / b": lambda a, b, c: a / b,
        "fmaf(a, b, 0.0f)": lambda a, b, c: a.astype(float) * b + 0.0,
        "sqrtf(a)": lambda a, b, c: np.sqrt(a),
        "-fabsf(a)": lambda a, b, c: -abs(a),
        "fabsf(fminf(a, b))": lambda a, b, c: abs(np.fmin(a, b)),
        "fabsf(fmaxf(a, b))": lambda a, b, c: abs(np.fmax(a, b)),
        "copysignf(a, c)": lambda a, b, c: np.copysign(a, c),
        "fabsf(__saturatef(a))": lambda a, b, c: abs(np.nan_to_num(a).clip(0, 1)),
        "floorf(a)": lambda a, b, c: np.floor(a),
        "rintf(a)": lambda a, b, c: np.rint(a),
        "(a < b) + 2 * (a != b) + 4 * !(a >= c)":
            lambda a, b, c: (a < b) + 2 * (a != b) + 4 * ~(a >= c),
        "isnan(a) + 2 * isinf(b)": lambda a, b, c: np.isnan(a) + 2 * np.isinf(b),
    }),
    "float rounding": Family("f4", "f4", directed("f", "__fmaf", np.float32), halfway_products()),
    "double rounding": Family("f8", "f8", inputs=reals(7, 20), table={
        **directed("d", "__fma", np.float64),
        **{f"__double2float_{m}(a)": rounded(lambda a, b, c: a, np.float32, m) for m in MODES},
        "sqrt(fabs(a))": lambda a, b, c: np.sqrt(abs(a)),
    }),
    "float math": Family("f4", "f4", inputs=reals(8, 1), tolerance=2e-5, table={
        **math_table("f"),
        "__expf(a)": lambda a, b, c: np.exp(a),
        "__sinf(a)": lambda a, b, c: np.sin(a),
        "__logf(fabsf(a))": lambda a, b, c: np.log(abs(a)),
        "__fdividef(a, b)": lambda a, b, c: a / b,
    }),
    "double math": Family("f8", "f8", math_table(""), reals(9, 1), tolerance=1e-13),
    "half": Family("f4", "f4", inputs=reals(10, 3), prelude="""
        #include <cuda_fp16.h>
        #include <cuda_bf16.h>
        #define H __float2half
        #define PAIR __floats2half2_rn""", table={
        **{f"__float2half_{m}(a)": rounded(lambda a, b, c: a, np.float16, m) for m in MODES},
        "H(a * 65536)": lambda a, b, c: np.float16(a * 65536),
        "H(a / 65536)": lambda a, b, c: np.float16(a / 65536),
        "__hadd(H(a), H(b))": lambda a, b, c: np.float16(a) + np.float16(b),
        "__hfma(H(a), H(b), H(c))":
            lambda *abc: rounded(lambda a, b, c: a * b + c, np.float16, "rn")(*np.float16(abc)),
        "__hmax(H(a), __hneg(H(b)))": lambda a, b, c: np.float16(np.maximum(a, -b)),
        "__hlt(H(a), H(b))": lambda a, b, c: np.float16(a) < np.float16(b),
        "__half2int_rz(H(a))": lambda a, b, c: np.float16(a).astype(int),
        "__high2float(__hmul2(PAIR(a, b), PAIR(b, c)))":
            lambda a, b, c: np.float16(b) * np.float16(c),
        "__low2float(__habs2(PAIR(a, b)))": lambda a, b, c: abs(np.float16(a)),
        "__high2float(__hgt2(PAIR(a, b), PAIR(b, c)))":
            lambda a, b, c: np.float16(b) > np.float16(c),
        "__float2bfloat16(a)": lambda a, b, c: bfloat(a),
        "__high2float(__floats2bfloat162_rn(a, b))": lambda a, b, c: bfloat(b),
        "__hmul(__float2bfloat16(a), __float2bfloat16(b))":
            lambda a, b, c: bfloat(bfloat(a) * bfloat(b)),
    }),
    "warps": Family("u4", "u4", inputs=integers("u4", 11), table={
        f"__shfl_sync({FULL}, a, 5)": lanes(lambda a, lane: a[5]),
        f"__shfl_sync({FULL}, a, lane + 3, 8)":
            lanes(lambda a, lane: a[lane & 24 | (lane + 3) % 8]),
        f"__shfl_up_sync({FULL}, a, 3, 16)": lanes(lambda a, lane: a[lane - 3 * (lane % 16 >= 3)]),
        f"__shfl_down_sync({FULL}, a, 4)": lanes(lambda a, lane: a[lane + 4 * (lane < 28)]),
        f"__shfl_xor_sync({FULL}, a, 9)": lanes(lambda a, lane: a[lane ^ 9]),
        "lane < 8 ? __shfl_xor_sync(0xff, a, 1) : 0":
            lanes(lambda a, lane: a[lane ^ 1] * (lane < 8)),
        f"__ballot_sync({FULL}, a & 1)": lanes(lambda a, lane: bits_of(a & 1)),
        "__ballot_sync(0xffffu << (lane & 16), a & 1)":
            lanes(lambda a, lane: bits_of(a & 1) & 0xFFFF << (lane & 16)),
        f"__any_sync({FULL}, a < 9)": lanes(lambda a, lane: (a < 9).any()),
        f"__all_sync({FULL}, a > 9)": lanes(lambda a, lane: (a > 9).all()),
        f"__match_any_sync({FULL}, a % 3)": lanes(lambda a, lane: bits_of(a % 3 == a[lane] % 3)),
        f"__reduce_add_sync({FULL}, a)": lanes(lambda a, lane: a.sum()),
        f"__reduce_min_sync({FULL}, a)": lanes(lambda a, lane: a.min()),
        "__activemask() >> lane & 1": lanes(lambda a, lane: 1),
        "__syncthreads_count(a & 1)": everyone(lambda a: (a & 1).sum()),
        "__syncthreads_or(a == 1) != 0": everyone(lambda a: (a == 1).any()),
        "__syncthreads_and(a != 1) != 0": everyone(lambda a: (a != 1).all()),
    }),
    "control": Family("i4", "i4", inputs=integers("i4", 12) >> 4, prelude=CONTROL, table={
        "PRIMES[t % 5] + SECOND[t % 3]":
            lambda a, b, c: [(2, 3, 5, 7, 11)[t % 5] + (t % 3 + 1) ** 2 for t in range(THREADS)],
        "mix(a).small + mix(b).large + mix(c).middle[1]":
            whole(lambda a, b, c: a % 64 + 3 * b + signed(c, 16)),
        "(a & 1 ? twice : negative)(b)": lambda a, b, c: np.where(a & 1, 2 * b, -b),
        "collatz((a & 63) + 1)": whole(lambda a, b, c: collatz(a % 64 + 1)),
        "from_local(a, b & 7)": lambda a, b, c: a ^ -(b & 7) % 9,
        "anywhere(a, &in[t])": lambda a, b, c: np.choose(np.arange(THREADS) % 3, [a, a ^ 5, ~a]),
        "jump(t % 3)": lambda a, b, c: np.arange(THREADS) % 3 * 10 + 10,
        "fibonacci(t % 8)": lambda a, b, c: np.tile([0, 1, 1, 2, 3, 5, 8, 13], THREADS // 8),
        "together(1, [=](int* p) { atomicAdd(p, a >> 8); })":
            everyone(lambda a: 1 + (a >> 8).sum()),
        "together(0, [=](int* p) { atomicMin(p, a); })": everyone(np.min),
        "together(0, [=](int* p) { atomicXor(p, a); })": everyone(np.bitwise_xor.reduce),
        "together(0u, [=](unsigned* p) { atomicInc(p, 99); })": everyone(lambda a: THREADS % 100),
        "together(0.0f, [=](float* p) { atomicAdd(p, a & 7); })": everyone(lambda a: (a & 7).sum()),
        "together(0, [=](int* p) { for (int x = 0; atomicCAS(p, x, x + 2) != x;) x += 2; })":
            everyone(lambda a: 2 * THREADS),
    }),
}  # fmt: skip
