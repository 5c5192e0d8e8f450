"""Fit the constants of `auto`'s cost model, and write them to ladderkit/ladder/costs.json.

Run `python benchmarks/fit_costs.py times.json` on an idle H100, after a change to a kernel that
`auto` chooses or to its tiles. It times the candidates on random shapes, which takes about two
minutes, and keeps the times in that file. If the file is there already, it needs no GPU and only
fits, as after a change to the counts.
"""

import argparse
import datetime
import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import ladderkit as lk
from ladderkit.benchmarking.timing import hold_gpu
from ladderkit.dims import Dims, ceil_div
from ladderkit.ladder import auto, costs
from ladderkit.paths import write_atomically

SEED = 1  # Results shows another draw.
SHAPES = 1200
MOST_ELEMENTS, MOST_FMAS = 2**29, 2**38
WITHIN = 1.5  # Of the best estimate. A candidate that is expected to be slower is not timed.
BATCH = 24  # Calls queued at once: the driver's queue is not endless.
# An A100 has no `hopper_split` to choose, and a T4 no emulation. Their contests are held here too.
CONTESTS = [
    {kernel.tile_label: kernel for kernel in auto.candidates(lk.card(name))}
    for name in ("H100", "A100", "T4")
]
KERNELS = {label: kernel for contest in CONTESTS for label, kernel in contest.items()}

Time = tuple[Dims, str, int, float]  # A shape, a tile's label, its slices, and microseconds


def shapes() -> Iterator[Dims]:
    """Three draws in turn: ordinary sizes, a far wider range, and a thin C under a large matrix."""
    rng = np.random.default_rng(SEED)
    ranges = [[(8, 8192)] * 3] * 2 + [[(1, 2**17)] * 3, [(1, 64), (256, 2**16), (64, 2**15)]]
    count = 0
    while count < SHAPES:
        multiple = int(rng.choice([1, 1, 8]))
        sizes = [round(np.exp(rng.uniform(*np.log(ends)))) for ends in ranges[count % len(ranges)]]
        sizes = [ceil_div(n, multiple) * multiple if n > 8 else n for n in sizes]
        M, K, N = sizes[:: rng.choice([1, -1])]
        if max(M * K, K * N, M * N) <= MOST_ELEMENTS and M * K * N <= MOST_FMAS:
            count += 1
            yield M, K, N


def time_all(calls: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """The microseconds of each. As `lk.time_call`, but with one wait for many, and one sample."""
    cuda = lk.xp.cuda
    events = [(cuda.Event(), cuda.Event()) for _ in range(len(calls) + 1)]
    seconds = 2e-5 * (repeats + 1) * len(calls)
    for call in calls:
        call()
    while True:
        hold_gpu(seconds)
        for call, (start, end) in zip([lambda: None, *calls], events, strict=True):
            call()
            start.record()
            for _ in range(repeats):
                call()
            end.record()
        was_queued_ahead = not events[0][0].done
        events[-1][1].synchronize()
        if was_queued_ahead or seconds > 0.05:
            nothing, *times = (1000 * cuda.get_elapsed_time(*pair) for pair in events)
            return [(time - nothing / 2) / repeats for time in times]
        seconds *= 2


def measure() -> list[Time]:
    memory = [lk.xp.random.standard_normal(MOST_ELEMENTS, dtype=np.float32) for _ in "ABC"]
    times = []
    for dims in shapes():
        ranked, near = costs.estimates(KERNELS.values(), dims, lk.H100), []
        for contest in CONTESTS:
            rivals = [each for each in ranked if each.tile.tile_label in contest]
            near += [
                each for each in rivals if each.us <= WITHIN * rivals[0].us and each not in near
            ]
        for first in range(0, len(near), BATCH):
            batch = near[first : first + BATCH]
            calls = [partial(each.kernel, *memory, *dims) for each in batch]
            found = time_all(calls, repeats=int(np.clip(80 / ranked[0].us, 1, 8)))
            times += [
                (dims, each.tile.tile_label, each.slices, us)
                for each, us in zip(batch, found, strict=True)
            ]
    return times


def least_squares(counts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """With no negative constant: while there is one, the lowest is set to zero."""
    norms = np.linalg.norm(counts, axis=0)
    used = norms > 0
    while True:
        found = np.zeros(len(norms))
        found[used] = np.linalg.lstsq(counts[:, used] / norms[used], times)[0]
        if found.min() >= 0:
            return np.divide(found, norms, where=used, out=found)
        used[found.argmin()] = False


def fit(times: list[Time]) -> dict[str, dict[str, float]]:
    """Each kernel's constants, by relative error. The nearer to winning, the more weight."""
    best: dict[Dims, np.ndarray] = defaultdict(lambda: np.full(len(CONTESTS), np.inf))
    entered = {label: np.array([label in contest for contest in CONTESTS]) for label in KERNELS}
    for dims, label, _, us in times:
        np.minimum(best[dims], us, where=entered[label], out=best[dims])
    rows = defaultdict(list)
    for dims, label, slices, us in times:
        counts = costs.counts(KERNELS[label], dims, slices, lk.H100)
        weight = np.linalg.norm(best[dims][entered[label]] / us)
        rows[KERNELS[label].name].append(np.array([*counts.values(), us]) * weight / us)
    fitted = {}
    for name, weighted in rows.items():
        matrix = np.array(weighted)
        found = zip(counts, least_squares(matrix[:, :-1], matrix[:, -1]), strict=True)
        fitted[name] = {term: float(f"{us:.3g}") for term, us in found if us}
    return fitted


def report(times: list[Time]) -> None:
    costs.constants.cache_clear()
    of_shape = defaultdict(list)
    for dims, label, slices, us in times:
        if label in CONTESTS[0]:
            of_shape[dims].append((costs.Estimate(KERNELS[label], slices, dims, lk.H100).us, us))
    errors = [abs(min(pairs)[0] / min(pairs)[1] - 1) for pairs in of_shape.values()]
    losses = [min(pairs)[1] / min(us for _, us in pairs) - 1 for pairs in of_shape.values()]
    print(f"{len(times):,} times on {len(of_shape):,} shapes. The estimate for the model's choice")
    print(f"is off by a median of {statistics.median(errors):.0%}. That choice is slower than the")
    print(f"best one timed by {statistics.mean(losses):.1%}, and by {max(losses):.0%} at worst.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path)
    path = parser.parse_args().times
    if not path.exists() and lk.current_device().name != lk.H100.name:
        parser.error(f"{path} is not there, and the times must come from an {lk.H100.name}.")
    blocks = {label: lk.occupancy(kernel, lk.H100).blocks for label, kernel in KERNELS.items()}
    costs.FITTED["blocks_per_sm"] = blocks
    if not path.exists():
        write_atomically(path, json.dumps({"date": str(datetime.date.today()), "times": measure()}))
    saved = json.loads(path.read_bytes())
    times = [
        (tuple(dims), label, *rest) for dims, label, *rest in saved["times"] if label in blocks
    ]
    costs.FITTED.update(card=lk.H100.name, date=saved["date"], us=fit(times))
    write_atomically(costs.FITTED_FILE, json.dumps(costs.FITTED, indent=2) + "\n")
    report(times)


if __name__ == "__main__":
    main()
