"""Chapter 16's kernels beside cuBLAS. It needs PyTorch, and a Hopper GPU for FP8.

Run `python benchmarks/bits.py [--json]`. The aims on an H100: int8 1.0, fp8 1.0, w4 3.6.
"""

import sys

from ratios import report

import ladderkit as lk

sys.path.insert(0, str(lk.KERNELS / "bits"))  # Ahead of this file, which has the same name


def races():
    import bits
    import bits_times

    yield "int8", "4096³", bits_times.int8({"ours": bits.int8()})
    if lk.current_device().is_hopper:
        yield "fp8", "4096³, FP32 out", bits_times.fp8({"ours": bits.fp8()})
    yield "w4", "14336 × 4096, not in L2", bits_times.w4({"ours": bits.w4()})


if __name__ == "__main__":
    report(races, __doc__)
