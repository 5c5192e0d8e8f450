"""A reader's kernel that takes tensor maps."""

import numpy as np
import pytest
from cuda.bindings import driver
from hopper_kernels import BOXES, DATA, by_hand, one_wgmma, ring
from products import multiply, normal

import ladderkit as lk
from ladderkit.cli import main
from ladderkit.cli.magic import kernel_from_cell
from ladderkit.compiler import lacks_instructions
from ladderkit.errors import InputError
from ladderkit.runtime import prepared

LAUNCH = ["--block", "160", "--tile", "64,128", "--shared", "49152"]
MAPS = ["--tensor-map", "A=64,64", "--tensor-map", "B=64x64,128,fp16"]


def test_a_call_multiplies(no_gpu):
    a, b = (np.round(2 * m) for m in normal((5, 72, 24)))
    c = np.empty((5, 24), np.float32)
    ring()(a, b, c, 5, 72, 24)
    np.testing.assert_array_equal(c, a @ b)


def test_rows_must_be_whole_pieces():
    assert ring().multiples == (1, 8, 8) and ring(multiples=(2, 3, 16)).multiples == (2, 24, 16)
    assert one_wgmma(layout="rcr").multiples == (1, 8, 4)
    assert one_wgmma(layout="crr").multiples == (8, 1, 8)
    with pytest.raises(InputError, match=r"multiples of \(1, 8, 8\)"):
        lk.verify(ring(), (8, 7, 8))


def test_the_command_and_the_cell_take_the_option(capsys):
    assert main(["check", str(DATA / "ring.cu"), *LAUNCH, *MAPS, "--dims", "8", "8", "8"]) == 0
    assert kernel_from_cell(" ".join(["k", *LAUNCH, *MAPS]), ring().source)[1].tensor_maps == BOXES
    assert main(["check", str(DATA / "ring.cu"), *LAUNCH]) == 2
    assert "--tensor-map A=64,64" in "".join(capsys.readouterr())
    assert main(["check", str(DATA / "ring.cu"), *LAUNCH, "--tensor-map", "A=64,32"]) == 2
    assert "64 bytes, and must have 128" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: lk.TensorMap(0, 64), "from 1 to 256"),
        (lambda: lk.TensorMap(64.0, 64), "an int"),
        (lambda: lk.TensorMap(8, 4, 0), "8 bytes, and must have a multiple of 16"),
        (lambda: lk.TensorMap(swizzle=16), "128, 64 or 32"),
        (lambda: lk.TensorMap(dtype=np.float16), '"fp16", "bf16" or "fp32"'),
        (lambda: ring(tensor_maps={"A": (64, 64)}), "must be an lk.TensorMap"),
        (lambda: ring(tensor_maps=BOXES | {"X": lk.TensorMap()}), "no parameter `X`"),
        (lambda: ring(tensor_maps=BOXES | {"C": lk.TensorMap()}), "`C` cannot be a tensor map"),
    ],
)
def test_a_mistake_is_named(make, words):
    with pytest.raises(InputError, match=words):
        make()


def test_a_task_may_have_one():
    source = """#include "hopper.cuh"
    __global__ void first_box(const __grid_constant__ TensorMap x, float* y) {
      __shared__ alignas(128) float box[4][8];
      __shared__ Barrier landed;
      if (threadIdx.x == 0) {
        landed.init(1);
        landed.arrive_expecting(sizeof box);
        fetch_box((Box&)box, x, -1, 0, landed);
      }
      __syncthreads();
      landed.wait(0);
      y[threadIdx.x] = box[threadIdx.x / 8][threadIdx.x % 8];
    }"""
    task = lk.Task(
        cases=[{"cols": 4}],
        inputs=lambda rng, cols: {"x": rng.standard_normal((2, cols), "f4")},
        outputs=lambda x, cols: {"y": np.pad(x, ((1, 1), (0, 8 - cols)))},  # Zeros past each edge
    )
    kernel = lk.Kernel(
        source, 32, grid=1, task=task, tensor_maps={"x": lk.TensorMap(4, 8, 0, "fp32")}
    )
    assert lk.verify(kernel, live=False).ok
    with pytest.raises(InputError, match=r"multiple of 4 elements long.*\(2, 3\)"):
        lk.verify(kernel, {"cols": 3}, live=False)


def test_on_an_older_card_only_the_simulator_checks_it(no_gpu, monkeypatch):
    monkeypatch.setenv("LADDERKIT_CARD", "T4")
    verdict = lk.verify(ring(), (8, 8, 8))
    assert verdict.ok and "T4 cannot run Hopper's code" in str(verdict)
    assert "not counted" in repr(lk.review(ring()))
    (fault,) = lk.verify(ring(card="T4"), (8, 8, 8)).faults
    assert fault.kind == "launch" and "needs a Hopper GPU" in fault.message


def test_blackwell_keeps_tma_but_not_wgmma():
    copy_only = """
    __global__ void k(const float* A, const float* B, float* C, int M, int K, int N) {
      asm volatile("cp.async.bulk.commit_group;");
    }"""
    program = lk.Kernel(copy_only).program
    assert lacks_instructions(lk.card("A100"), program)
    assert not lacks_instructions(lk.card("RTX 5090"), program)
    assert lacks_instructions(lk.card("RTX 5090"), ring().program)


@pytest.mark.parametrize(
    ("form", "kind", "pitch", "box", "swizzle"),
    [
        (lk.TensorMap(), "FLOAT16", 48, [64, 64], "128B"),
        (lk.TensorMap(8, 16, 32, "bf16"), "BFLOAT16", 48, [16, 8], "32B"),
        (lk.TensorMap(2, 4, 0, "fp32"), "FLOAT32", 96, [4, 2], "NONE"),
    ],
)
def test_what_the_driver_is_asked_for(monkeypatch, form, kind, pitch, box, swizzle):
    asked = []

    def encode(*args):
        asked.extend([*map(int, x)] if isinstance(x, list) else getattr(x, "name", x) for x in args)
        return driver.CUresult.CUDA_SUCCESS, driver.CUtensorMap()

    monkeypatch.setattr(driver, "cuTensorMapEncodeTiled", encode)
    assert len(prepared.encode_map.__wrapped__(form, 4096, 5, 24)) == 128
    assert asked[:7] == [f"CU_TENSOR_MAP_DATA_TYPE_{kind}", 2, 4096, [24, 5], [pitch], box, [1, 1]]
    assert asked[8] == f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"


@pytest.mark.gpu
def test_a_card_that_would_trap_is_spared():
    if lk.current_device().is_hopper:
        pytest.skip("this card runs it")
    with pytest.raises(lk.LadderError, match="needs a Hopper GPU"):
        multiply(by_hand(), *normal((8, 8, 8)))


BOX_OF_ANY_RANK = r"""#include "hopper.cuh"
__global__ void corner(MAP x, unsigned char* y, int bytes) {
  __shared__ alignas(128) unsigned char box[256];
  __shared__ Barrier landed;
  if (threadIdx.x == 0) {
    landed.init(1);
    landed.arrive_expecting(bytes);
    asm volatile("cp.async.bulk.tensor.RANKd.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {CORNER}], [%2];"
                 :: "r"((unsigned)__cvta_generic_to_shared(box)), "l"(ADDRESS),
                    "r"((unsigned)__cvta_generic_to_shared(&landed)), "r"(0), "r"(1) : "memory");
  }
  __syncthreads();
  landed.wait(0);
  for (int i = threadIdx.x; i < bytes; i += 32) y[i] = box[i];
}"""


@pytest.mark.parametrize(
    ("shape", "rows", "box", "by_pointer"),
    [
        ((40,), 1, (16,), False),
        ((3, 4, 32), 2, (1, 2, 16), True),
        ((3, 2, 4, 3, 32), (2, 1, 3, 2), (2, 1, 3, 2, 16), False),
    ],
)
def test_a_map_of_bytes_in_any_rank_by_value_or_by_pointer(shape, rows, box, by_pointer):
    words = {
        "MAP": "const TensorMap*" if by_pointer else "const __grid_constant__ TensorMap",
        "ADDRESS": "x" if by_pointer else "&x",
        "RANK": str(len(shape)),
        "CORNER": ", ".join(["%3", *["%4"] * (len(shape) - 1)]),
    }
    source = BOX_OF_ANY_RANK
    for word, text in words.items():
        source = source.replace(word, text)
    taken = (*(slice(1, 1 + side) for side in box[:-1]), slice(16))
    task = lk.Task(
        cases=[{"bytes": int(np.prod(box))}],
        inputs=lambda rng: {"x": rng.integers(0, 256, shape, np.uint8)},
        outputs=lambda x: {"y": x[taken].ravel()},
    )
    maps = {"x": lk.TensorMap(rows, 16, 0, "uint8")}
    verdict = lk.verify(lk.Kernel(source, 32, grid=1, task=task, tensor_maps=maps))
    assert verdict.ok, verdict


def test_first_dimensions_are_joined_to_suit_the_kernels_copies():
    form = ring().types["A"].tensor_map
    assert form.seen_shape((2, 3, 5, 64)) == (30, 64)
    assert lk.TensorMap((1, 64), 64).seen_shape((2, 3, 5, 64)) == (6, 5, 64)


def test_a_box_of_more_dimensions_on_the_command_line():
    line = " ".join(["k", *LAUNCH, "--tensor-map A=1x64x64,128 --tensor-map B=64,64"])
    form = kernel_from_cell(line, ring().source)[1].tensor_maps["A"]
    assert form == lk.TensorMap((1, 64), 64) and form.box(4) == (1, 1, 64, 64)
    with pytest.raises(InputError, match="more dimensions"):
        lk.TensorMap((2, 64), 64).check((64, 64))
