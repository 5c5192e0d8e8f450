import itertools
import shutil
import subprocess
from pathlib import Path

import pytest

import ladderkit as lk
from ladderkit import compiler
from ladderkit.cards import CARDS
from ladderkit.device import H100
from ladderkit.inspection.occupancy import Occupancy
from ladderkit.ladder.names import LADDER, rung
from ladderkit.runtime import backend

CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp card;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  card.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
  card.regsPerBlock = card.regsPerMultiprocessor = 65536;
  card.warpSize = card.numSms = 32;
  card.sharedMemPerBlock = 49152;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  int threads;
  while (scanf("%d %d %d %zu %zu %zu %d %d %zu %d", &card.computeMajor, &card.computeMinor,
               &card.maxThreadsPerMultiprocessor, &card.sharedMemPerMultiprocessor,
               &card.sharedMemPerBlockOptin, &card.reservedSharedMemPerBlock, &threads,
               &kernel.numRegs, &kernel.maxDynamicSharedSizeBytes,
               &kernel.numBlockBarriers) == 10) {
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads,
                                                kernel.maxDynamicSharedSizeBytes)) return 1;
    printf("%d\\n", result.activeBlocksPerMultiprocessor);
  }
}
"""


def test_agrees_with_nvidias_own_calculator(tmp_path):
    folders = [f for f in compiler.include_folders() if Path(f, "cuda_occupancy.h").exists()]
    if not (folders and shutil.which("g++")):
        pytest.skip("needs g++ and cuda_occupancy.h")
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["g++", f"-I{folders[0]}", "main.cpp"], cwd=tmp_path, check=True)
    cases = [
        Occupancy("case", device, threads, registers, 0, shared, barriers)
        for device, threads, registers, shared, barriers in itertools.product(
            {each.capability: each for each in CARDS.values()}.values(),
            (1, 32, 33, 96, 160, 256, 384, 800, 1024),
            (8, 32, 33, 41, 72, 128, 129, 168, 255),
            (0, 1, 6272, 6273, 21_761, 49_152, 65_536, 115_712, 115_713, 232_448, 232_449),
            (1, 3, 16),
        )
    ]
    lines = []
    for case in cases:
        card = case.device
        numbers = (
            *card.capability, card.threads_per_sm, card.shared_per_sm, card.shared_per_block,
            card.reserved_shared, case.threads, case.registers, case.shared, case.barriers,
        )  # fmt: skip
        lines.append(" ".join(map(str, numbers)))
    done = subprocess.run(
        [tmp_path / "a.out"], input="\n".join(lines), capture_output=True, text=True, check=True
    )
    assert [case.blocks for case in cases] == list(map(int, done.stdout.split()))


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "blocks", "limit"),
    [
        (256, 128, 0, 2, "registers"),
        (256, 129, 0, 1, "registers"),
        (1024, 72, 0, 0, "registers"),
        (256, 24, 0, 8, "threads"),
        (32, 24, 0, 32, "block slots"),
        (128, 32, 100_000, 2, "shared memory"),
    ],
)
def test_names_the_limit(threads, registers, shared, blocks, limit):
    fit = Occupancy("case", H100, threads, registers, 0, shared)
    assert (fit.blocks, fit.limited_by) == (blocks, limit)
    assert fit.fraction == blocks * threads / 2048


def test_reads_a_compiled_kernel_and_names_the_card():
    fit = lk.occupancy(rung("tiled", TILE_SIZE=16), H100)
    assert (fit.threads, fit.shared, fit.spill_bytes, fit.barriers) == (256, 2048, 0, 1)
    assert H100.name in repr(fit) and H100.name in fit._repr_html_()


TILES = [
    *((name, {}) for name in LADDER),
    *(("tiled", {"TILE_SIZE": size}) for size in (1, 4, 8, 12, 16, 20, 24, 28)),
    *(("register_tiled", {"BM": 64, "BN": 64, "TM": t, "TN": t}) for t in (2, 4, 8)),
    *(("double_buffer", {"BM": 64, "BN": 64, "STAGES": stages}) for stages in (1, 3, 5)),
    *(("wmma", {"BM": 64, "BN": 64, "WM": 32, "WN": 32, "STAGES": s}) for s in (2, 4, 6)),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "params"), TILES, ids=str)
def test_agrees_with_the_driver(name, params):
    gpu = backend.current()
    kernel = rung(name, **params).for_card()
    obstacle = getattr(kernel, "obstacle", None)
    if obstacle and (found := obstacle(gpu.device, (256, 256, 256))):
        pytest.skip(found[0])
    loaded = gpu.load(kernel.program, gpu.xp.cuda.runtime.getDevice(), kernel.shared)
    ask = gpu.xp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    fit = lk.occupancy(kernel)
    assert fit.registers == loaded.num_regs
    assert fit.blocks == ask(loaded.kernel.ptr, kernel.threads, kernel.shared)
