"""The cost model: a kernel's time on a shape, as a sum of counts, each times a constant.

benchmarks/fit_costs.py fits the constants on an H100, and writes them to costs.json.
"""

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..device import H100, Device, stood_for
from ..dims import Shape, ceil_div
from ..display import Table, Tabular
from .rung import RungKernel

FITTED_FILE = Path(__file__).with_suffix(".json")
FITTED = json.loads(FITTED_FILE.read_bytes())
MOST_BLOCKS_PER_SM = 8  # More slices than make this many are not considered.
SHORTEST_SLICE = 512  # Of the FP16 splits


def counts(kernel: RungKernel, dims: Shape, slices: int, device: Device) -> dict[str, float]:
    """What a call waits for. It ends when the SM with the most blocks does."""
    (M, K, N), (BM, BN) = dims, kernel.tile
    blocks = ceil_div(kernel.tiles(dims) * slices, device.sms)  # On that SM
    waves = ceil_div(blocks, blocks_per_sm(kernel, device))
    steps = ceil_div(K, slices * kernel.step)  # Of one block's mainloop
    a, b = (4 * min(tile, side) * K / slices for tile, side in ((BM, M), (BN, N)))  # Its bytes
    # A row of B's tile takes whole cache lines, unless the rows follow each other in memory.
    lines = b if N <= BN else 128 * (ceil_div(BN, 32) + (N % 32 > 0)) * K / slices
    matrices = 4 * (M * K + K * N + M * N)
    # L2 starts to miss well before it is full.
    missed = min(1, max(0, (matrices / device.l2_bytes - 0.4) / 0.6))
    return {
        "call": 1,
        # A wave's blocks wait side by side, and take turns at everything else.
        "waves": waves,
        "steps": waves * steps,
        "stores by a thread": waves * BM * BN / kernel.threads,
        "blocks": blocks,
        "FMAs": blocks * BM * BN * steps * kernel.step,
        "bytes loaded": blocks * (a + lines),
        "bytes loaded 4 at a time": blocks * (a * (K % 4 > 0) + b * (N % 4 > 0)),
        "bytes from device memory": missed * matrices,
        "bytes converted": 4 * (M * K + K * N) if kernel.rung.splits_first else 0,
        "second launch": slices > 1,
        "slices": slices if slices > 1 else 0,
        "bytes of partial results": 4 * slices * M * N if slices > 1 else 0,
    }


@functools.cache
def constants(name: str, device: Device) -> dict[str, float]:
    """Microseconds for one of each count. Off the H100, they are scaled by the GPU's peaks."""
    clock = H100.clock_hz / device.clock_hz
    memory = H100.bytes_per_second / device.bytes_per_second
    scales = dict.fromkeys(["bytes from device memory", "bytes converted"], memory)
    scales["FMAs"] = (H100.peak_tflops / H100.sms) / (device.peak_tflops / device.sms)
    shared = (H100.wavefronts_per_second / H100.sms) / (device.wavefronts_per_second / device.sms)
    scales |= dict.fromkeys(["bytes loaded", "bytes loaded 4 at a time"], shared)
    return {term: us * scales.get(term, clock) for term, us in FITTED["us"][name].items()}


def blocks_per_sm(kernel: RungKernel, device: Device) -> int:
    """Its occupancy, without compiling it. For a tile that was not fitted, that is a guess."""
    on_h100: int = FITTED["blocks_per_sm"].get(kernel.tile_label, 256 // kernel.threads)
    by_shared = device.shared_per_sm // max(1, kernel.shared + device.reserved_shared)
    return max(1, min(on_h100, by_shared, device.threads_per_sm // kernel.threads))


def slice_counts(kernel: RungKernel, dims: Shape, device: Device) -> list[int]:
    """The numbers of slices of K that are worth a look."""
    K, tiles = dims[1], kernel.tiles(dims)
    if kernel.rung.splits_first:
        # Shorter sums round less. So that a small GPU is as accurate, it is filled several times.
        places = device.sms * max(1, H100.sms // device.sms)
        return [max(1, min(places // tiles, K // SHORTEST_SLICE))]
    if kernel.slices is None:
        return [1]
    most = min(ceil_div(K, kernel.step), MOST_BLOCKS_PER_SM * device.sms // tiles)
    even = {blocks * device.sms // tiles for blocks in (1, 2, 3, 4)}  # No SM has a block more.
    return [1, *(n for n in sorted(even | {2**power for power in range(9)}) if 1 < n <= most)]


@dataclass(eq=False, repr=False)
class Estimate(Tabular):
    """What the cost model expects of one candidate: `.us` microseconds, the sum of `.counts` times
    `.constants`. It shows as a table of those, and is no measurement."""

    tile: RungKernel
    slices: int
    dims: Shape
    device: Device

    def __post_init__(self) -> None:
        self.counts = counts(self.tile, self.dims, self.slices, self.device)
        self.constants = constants(self.tile.rung.name, self.device)
        self.us = sum(self.counts[term] * us for term, us in self.constants.items())

    @property
    def kernel(self) -> RungKernel:
        """The candidate, ready to run."""
        return self.tile.replace() if self.tile.slices is None else self.tile.split_k(self.slices)

    def _table(self) -> Table:
        rows = [
            (term, f"{self.counts[term]:,.0f}", f"{us:.2g}", f"{self.counts[term] * us:.1f}")
            for term, us in self.constants.items()
            if self.counts[term]
        ]
        caption = f"{self.kernel.label}. Estimated, with constants fitted on {FITTED['card']}"
        if self.device.name != FITTED["card"]:
            caption += f" and scaled by the peaks of {self.device.name}"
        rows.append(("total", "", "", f"{self.us:.1f}"))
        return Table(("", "count", "µs each", "µs"), rows, caption + ".")


def estimates(kernels: Iterable[RungKernel], dims: Shape, device: Device) -> list[Estimate]:
    """Of each kernel with each number of slices, the fastest first."""
    device, dims = stood_for(device), tuple(max(1, size) for size in dims)
    found = [Estimate(k, n, dims, device) for k in kernels for n in slice_counts(k, dims, device)]
    return sorted(found, key=lambda estimate: estimate.us)
