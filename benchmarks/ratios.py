"""The command line of bits.py and attention.py."""

import argparse
import importlib.util
import json
from collections.abc import Callable, Iterable

import numpy as np

import ladderkit as lk

Race = tuple[str, str, dict[str, dict[str, float]]]  # A key, its case, and a row for each entrant


def report(races: Callable[[], Iterable[Race]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="end with each key's ratio, as JSON")
    as_json = parser.parse_args().json
    if lk.xp is np or not importlib.util.find_spec("torch") or not lk.current_device().has_tf32:
        parser.error("this needs PyTorch, and a GPU from sm_80 on.")

    ratios: dict[str, float] = {}
    for key, case, rows in races():
        lines = [[name, *(f"{x:.3g}" for x in row.values())] for name, row in rows.items()]
        print(lk.Table([f"{key}, {case}", *rows["ours"]], lines), end="\n\n", flush=True)
        ratios[key] = min(rows["ours"]["ratio"], ratios.get(key, np.inf))
    print(f"Measured on {lk.current_device().name}. Each error is against float64.")
    if as_json:
        print(json.dumps(ratios))
