"""Chapter 17's kernels beside PyTorch's, at 4 × 4,096 tokens × 2,048 channels. It needs PyTorch.

Run `python benchmarks/attention.py [--json]`. A key's ratio is the lower of full and causal.
The aims on an H100: 1.15 in FP16, and 3.5 in FP32 with no larger error.
"""

import itertools
import sys

from ratios import report

import ladderkit as lk

sys.path.insert(0, str(lk.KERNELS / "attention"))  # Ahead of this file, which has the same name


def races():
    import attention
    import torch
    from attention_times import race

    for D, causal in itertools.product((64, 128), (False, True)):
        kind = "causal" if causal else "full"
        entrants = {"PyTorch flash": None, "cuDNN": None, "ours": attention.flash(D, causal)}
        yield f"fp16_{D}", kind, race(entrants, D, causal, torch.float16)
        entrants = {"PyTorch FP32": None, "ours": attention.flash_fp32(D, causal)}
        yield f"fp32_{D}", kind, race(entrants, D, causal, torch.float32)


if __name__ == "__main__":
    report(races, __doc__)
