"""Blocks that hand data over: each way to do it rightly passes, and each slip is a race."""

from dataclasses import replace

import numpy as np
import pytest

import ladderkit as lk
from ladderkit.compiler import Program
from ladderkit.device import SIMULATED
from ladderkit.errors import KernelFault
from ladderkit.sim import Simulator
from ptxsim.checks import hangs
from ptxsim.source import demangle

# One compilation serves every case: `how` names the variant.
SOURCE = r"""
enum { HOW };
__device__ int acquired(const int* flag) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}
// Each block publishes a row, and then copies that of the block `step` further on.
extern "C" __global__ void flags(float* parts, float* out, int* flag, int how, int step) {
  const int b = blockIdx.x, t = threadIdx.x, n = blockDim.x, other = b + step;
  parts[b * n + t] = b + 1;
  if (how == block_fence) __threadfence_block();
  else if (how != no_fence && how != late_fence && how != leader_fences && how != releases)
    __threadfence();
  if (how != no_barrier_before) __syncthreads();
  if (t == 0) {
    if (how == leader_fences) __threadfence();
    if (how == releases)
      asm volatile("st.release.gpu.global.s32 [%0], 1;" ::"l"(flag + b) : "memory");
    else if (how == volatiles) ((volatile int*)flag)[b] = 1;
    else atomicExch(flag + b, 1);
    if (how == late_fence) __threadfence();
  }
  if (other < 0 || other >= gridDim.x) return;
  if (t == 0 || how == all_poll) {
    if (how == releases) while (!acquired(flag + other)) {}
    else if (how == volatiles || how == all_poll) while (!((volatile int*)flag)[other]) {}
    else if (how == looks_once) flag[gridDim.x + b] = atomicAdd(flag + other, 0);
    else while (!atomicAdd(flag + (how == wrong_flag ? b : other), 0)) {}
  }
  if (how != no_barrier_after && how != all_poll) __syncthreads();
  out[b * n + t] = __ldcg(parts + other * n + t);
}
// The block with the last ticket adds up the parts.
extern "C" __global__ void tickets(float* parts, float* out, int* count, int how, int step) {
  __shared__ bool is_last;
  const int b = blockIdx.x, t = threadIdx.x, last = gridDim.x - 1;
  if (t == 0) {
    parts[b] = b + 1;
    if (how != no_fence) __threadfence();
    const int ticket = atomicAdd(count, 1);
    is_last = ticket == (how == first_ticket ? 0 : how == early_ticket ? last - 1 : last);
    if (how == by_number) is_last = b == last && ticket >= 0;
    if (how == waits || how == waits_for_fewer) {
      is_last = b == 1;
      while (is_last && atomicAdd(count, 0) <= last - (how == waits_for_fewer)) {}
    }
  }
  __syncthreads();
  if (is_last && t <= last) atomicAdd(out, __ldcg(parts + t));
  if (is_last && t == 0) *count = 0;
}
// Each block waits for the one before, and the last reads what the first wrote.
extern "C" __global__ void chain(float* parts, float* out, int* flag, int how, int step) {
  const int b = blockIdx.x;
  if (threadIdx.x) return;
  if (b == 0) parts[0] = 7;
  else while (!atomicAdd(flag + b - 1, 0)) {}
  __threadfence();
  atomicExch(flag + b, 1);
  if (b == gridDim.x - 1) out[0] = __ldcg(parts);
}
// Blocks add in turn, as in CUTLASS's serial split-K, and keep a maximum by compare-and-swap.
extern "C" __global__ void turns(float* parts, float* out, int* flag, int how, int step) {
  const int b = blockIdx.x, t = threadIdx.x;
  for (int turn = -1; __syncthreads_and(turn != b);)
    if (t == 0) turn = acquired(flag);
  out[t] = __ldcg(out + t) + 1;
  __syncthreads();
  if (t) return;
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(flag), "r"(b + 1) : "memory");
  int found = flag[1], assumed;
  do assumed = found, found = atomicCAS(flag + 1, assumed, max(assumed, b));
  while (found != assumed);
}
// Threads past the end read the last element, which its owner then changes.
extern "C" __global__ void clamped(volatile float* x, float* out, int* flag, int how, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float value = x[min(i, n - 1)];
  if (i < n) x[i] = value + 3;
  if (how == keeps && i == n + 1) out[0] = value;
  if (how == branches && i == n + 1 && value > 1) flag[0] = 1;
}
"""
HOW = [
    *("plain", "leader_fences", "releases", "volatiles", "all_poll", "waits"),
    *("no_fence", "block_fence", "late_fence", "no_barrier_before", "no_barrier_after"),
    *("looks_once", "wrong_flag", "first_ticket", "early_ticket", "by_number", "waits_for_fewer"),
    *("keeps", "branches"),
]


SMALL = replace(SIMULATED, sms=8)


def run(kernel, how="plain", step=1, blocks=5, threads=64, simulator=None):
    parts, out = np.zeros((2, blocks, threads), np.float32)
    flags = np.zeros(2 * blocks, np.int32)
    program = Program(SOURCE.replace("HOW", ", ".join(HOW)), kernel)
    args = (parts, out, flags, np.int32(HOW.index(how)), np.int32(step))
    (simulator or Simulator()).launch(program, (blocks,), (threads,), args)
    return parts, out, flags


def fault_of(*args, **options):
    with pytest.raises(KernelFault) as raised:
        run(*args, **options)
    return raised.value.fault


@pytest.mark.parametrize("step", [-1, 1])
@pytest.mark.parametrize("how", HOW[:5])
def test_a_flag_orders_two_blocks(how, step):
    out = run("flags", how, step)[1]
    assert out[:, -1].tolist() == ([2, 3, 4, 5, 0] if step == 1 else [0, 1, 2, 3, 4])


@pytest.mark.parametrize("step", [-1, 1])
@pytest.mark.parametrize("how", HOW[6:13])
def test_a_slip_around_a_flag_is_a_race(how, step):
    fault = fault_of("flags", how, step)
    assert fault.kind == "race" and "parts[" in fault.code + fault.message
    assert "no flag or ticket orders the two blocks" in fault.message


@pytest.mark.parametrize("how", ["plain", "waits"])
def test_the_last_block_adds_up_and_resets_the_count(how):
    _, out, count = run("tickets", how)
    assert (out[0, 0], count[0]) == (15, 0)


@pytest.mark.parametrize(
    "how", ["no_fence", "first_ticket", "early_ticket", "by_number", "waits_for_fewer"]
)
def test_any_other_block_races(how):
    assert fault_of("tickets", how).kind == "race"


def test_order_passes_from_block_to_block():
    assert run("chain", blocks=20, threads=32)[1][0, 0] == 7


def test_a_semaphore_and_a_compare_and_swap_loop():
    _, out, flags = run("turns")
    assert (out[0] == 5).all() and flags[:2].tolist() == [5, 4]


def test_a_block_for_each_sm_may_wait_for_a_later_one():
    assert run("flags", blocks=132, threads=256)[1][:, 0].tolist() == [*range(2, 133), 0]


def test_waiting_for_a_block_that_has_no_room_is_a_hang(monkeypatch):
    monkeypatch.setattr(hangs, "PATIENCE_WORK", 2_000)
    fault = fault_of("flags", step=16, blocks=33, threads=1024, simulator=Simulator(device=SMALL))
    assert fault.kind == "hang" and "17 of the 33 blocks cannot start" in fault.message


def test_a_racing_read_that_is_dropped_is_harmless():
    x = run("clamped", step=100)[0].ravel()
    assert x.tolist() == [3] * 100 + [0] * 220


@pytest.mark.parametrize("how", ["keeps", "branches"])
def test_a_racing_read_that_is_used_is_a_race(how):
    fault = fault_of("clamped", how, step=100)
    assert fault.kind == "race" and "x[i] = value + 3" in fault.code


LOOK_BACK = """
__global__ void scan(const int* x, int* y, volatile int* state, int* tickets) {
  const int b = atomicAdd(tickets, 1);
  int before = 0, seen = 0;
  state[b] = 4 * x[b] + (b ? 1 : 2);  // 1 marks its own part, and 2 the sum of all up to it.
  for (int j = b - 1; j >= 0 && seen % 4 != 2; --j) {
    do seen = state[j]; while (!seen);
    before += seen / 4;
  }
  state[b] = 4 * (before + x[b]) + 2;
  y[b] = before + x[b];
}"""


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("while (!seen)", "while (0)"), (" && seen % 4 != 2", "")]
)
def test_the_results_of_every_order_are_checked(old, new):
    task = lk.Task(
        [{"n": 6}], lambda n: {"x": 1 + np.arange(n, dtype="i4")}, lambda x: {"y": x.cumsum()}
    )
    scratch = {"scratch": lambda n: {"state": ((n,), "i4"), "tickets": ((1,), "i4")}}
    kernel = lk.Kernel(
        LOOK_BACK.replace(old, new), 1, grid="n", task=task, zeroed=["state", "tickets"], **scratch
    )
    verdict = lk.verify(kernel, live=False)
    assert verdict.ok == (not old) and ("slow to signal" in str(verdict)) == bool(old)


NANS = """
extern "C" __global__ void test(const float* x, float* y) {
  const float unused = x[0] / x[1];
  const float masked = expf(-1 / x[1]), lowest = -1.0f / 0.0f;
  const float large = expf(x[2]);
  const float gap = x[3] - (x[4] < 0 ? lowest : x[4]);
  y[0] = (x[0] > 5 ? unused : 0) + masked + 1 / large * large + gap;
}"""


@pytest.mark.parametrize(
    ("x", "line", "words"),
    [
        ([0, 0, 1, 1, 1], None, ""),
        ([0, 0, 1, np.nan, 1], None, ""),
        ([6, 0, 1, 1, 1], 3, "infinity here: 6 / 0."),
        ([0, 0, 99, 1, 1], 5, "infinity here: a result too large"),
        ([0, 0, 1, -np.inf, -np.inf], 6, "NaN here: -inf − -inf."),
    ],
)
def test_the_line_that_made_a_nan_is_the_one_whose_value_is_stored(x, line, words):
    args = (np.array(x, np.float32), np.zeros(1, np.float32))
    found = Simulator(find_nan=True).launch(Program(NANS, "test"), (1,), (1,), args).suspicion
    assert (found and found.line) == line
    assert not found or words in found.message


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZZ11linear_geluPK13__nv_bfloat16S1_S1_PS_iiiE2xs", "xs"),
        ("_ZZ4gemmILi64ELi8EEvPKfS1_PfiiiE7tile2xs_0", "tile2xs"),
        ("_ZZN2ns4gemmEPfE1a", "a"),
        ("_ZN2ns5tableE", "table"),
    ],
)
def test_arrays_are_named_as_the_source_does(symbol, name):
    assert demangle(symbol) == name
