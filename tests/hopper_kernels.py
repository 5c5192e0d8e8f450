"""Small kernels that use TMA and wgmma, for the simulator's tests and the GPU's."""

from itertools import product
from pathlib import Path

import ladderkit as lk
from ladderkit.paths import KERNELS

DATA = Path(__file__).parent / "data"
BOXES = {"A": lk.TensorMap(), "B": lk.TensorMap()}


def edited(file, edits):
    source = file.read_text(encoding="utf-8")
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def ring(*edits, **options):
    source = edited(DATA / "ring.cu", edits)
    return lk.Kernel(source, 160, (64, 128), 6 * 8192, **{"tensor_maps": BOXES} | options)


def by_hand(*edits):
    return lk.Kernel(edited(DATA / "by_hand.cu", edits), 128, (64, 128))


def one_wgmma(*edits, swizzle=128, layout="rcr", dtype="fp16"):
    box = lk.TensorMap(64, max(swizzle, 16) // 2, swizzle, dtype)
    params = {
        "WIDTH": max(swizzle, 16),
        "A_BY_COLUMNS": int(layout[0] == "c"),
        "B_BY_ROWS": int(layout[1] == "r"),
        "BFLOAT": int(dtype == "bf16"),
    }
    maps = {"A": box, "B": box, "C": lk.TensorMap(64, 64, 0, "fp32")}
    source = edited(DATA / "one_wgmma.cu", edits)
    return lk.Kernel(source, 128, 64, params=params, layout=layout, tensor_maps=maps)


def the_rung(*edits):
    """The rung's own file, as a reader's kernel. One cluster takes all the tiles."""
    source, shared = edited(KERNELS / "10_hopper.cu", edits), lk.rung("hopper").shared
    maps = BOXES | {"C": lk.TensorMap(16, 32, 128, "fp32")}
    return lk.Kernel(source, 384, (128, 256), shared, grid=2, tensor_maps=maps)


def library_barrier():
    return lk.Kernel(DATA / "library_barrier.cu", 256, 128, 8 * 8192 + 1024, tensor_maps=BOXES)


RIGHT = {
    "libcu++": library_barrier,
    "ring": ring,
    "by hand": by_hand,
    "the rung": the_rung,
    "bfloat16": lambda: one_wgmma(dtype="bf16"),
    **{
        f"swizzle {swizzle}, {layout}": lambda s=swizzle, at=layout: one_wgmma(swizzle=s, layout=at)
        for swizzle, layout in product((0, 32, 64, 128), ("rcr", "crr"))
    },
}
