"""How soon the tile explorer answers. The aims: 2 s for a new tile, 0.3 s for one already seen.

Run `python benchmarks/explorer.py [RUNG ...]` on an idle machine.
"""

import os
import statistics
import sys
import tempfile
import time

import ladderkit as lk
from ladderkit.display import Table

PATCHES = [{"BM": 64, "BN": 64}, {"TM": 4, "TN": 4}, {"BK": 8}, {"BM": 128, "TM": 8}]
WARP_TILES = [{"BM": 64, "BN": 64}, {"WM": 32, "WN": 32}, {"BM": 128}, {"STAGES": 4}]
MOVES = {
    "tiled": [{"TILE_SIZE": size} for size in (8, 12, 16, 24)],
    "register_tiled": PATCHES,
    "bank_free": PATCHES,
    "double_buffer": PATCHES,
    "warp_tiled": [{"BN": 128}, {"TN": 8}, {"BM": 64}, {"STAGES": 2}],
    "wmma": WARP_TILES,
    "split": WARP_TILES,
}


def seconds(action, *args, **keywords):
    start = time.perf_counter()
    action(*args, **keywords)
    return time.perf_counter() - start


def measure(rung):
    start = time.perf_counter()
    explorer = lk.experiments.tiles(rung)
    opening = time.perf_counter() - start
    new, states = [], []
    for move in MOVES[rung]:
        new.append(seconds(explorer.set, **move))
        states.append(explorer.state)
        if "lk-problem" in explorer.html:
            raise lk.LadderError(f"{rung} cannot run at {explorer.state}, so this times nothing.")
    seen = [seconds(explorer.set, **state) for state in states]
    figures = (opening, statistics.median(new), max(new), max(seen))
    return [rung, *(f"{figure:.2f}" for figure in figures)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LADDERKIT_CACHE"]:  # Nothing is compiled yet.
        rows = [measure(rung) for rung in sys.argv[1:] or MOVES]
    headers = ["rung", "opening", "new: median", "new: worst", "seen: worst"]
    print(Table(headers, rows, f"Seconds, with kernels on {lk.current_device().name}."))
