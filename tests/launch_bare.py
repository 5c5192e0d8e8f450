"""For compute-sanitizer: launch the named rungs, or 16 × 16 kernels in files, with no checks."""

import sys

import numpy as np
from products import multiply, normal

import ladderkit as lk

lk.xp.cuda.set_allocator(None)  # The pool's slack would hide an access just past an array.
lk.xp.cuda.set_pinned_memory_allocator(None)
for name in sys.argv[1:]:
    kernel = lk.Kernel(name) if name.endswith(".cu") else lk.rung(name)
    shapes = [(1, 1, 1), (17, 19, 23), (144, 336, 272), (131, 67, 261), (16, 1104, 16)]
    if name in ("matvec", "tf32_split", "auto"):  # Deep enough for its slices
        shapes += [(35, 8260, 3), (3, 8261, 36)]
    for dims in shapes:
        a, b = normal(dims)
        multiply(kernel, a, b)
        if name == "auto":
            multiply(kernel, a, np.asfortranarray(b))
        if "split" in name:  # The audit mends one element; then it gives up.
            a[-1, -1], b[:, -1], b[-1, -1] = 1e-14, 0, 1
            multiply(kernel, a, b)
            a[0, 0] = np.inf
            multiply(kernel, a, b)
lk.xp.cuda.Device().synchronize()
print("launched")
