"""The source of the PTX beside this file. Run it to write that again: it needs only Triton."""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def softmax(x, y, cols):
    start, col = tl.program_id(0) * cols, tl.arange(0, 512)
    row = tl.load(x + start + col, mask=col < cols, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + col, powers / tl.sum(powers, 0), mask=col < cols)


@triton.jit
def matmul(a, b, c, depth):
    side, acc = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    for k in range(0, depth, 32):
        a_tile = tl.load(a + side[:, None] * depth + k + side[None, :])
        b_tile = tl.load(b + (k + side[:, None]) * 32 + side[None, :])
        acc = tl.dot(a_tile, b_tile, acc)
    tl.store(c + side[:, None] * 32 + side[None, :], acc)


for kernel, types in ((softmax, "*fp32 *fp32 i32"), (matmul, "*fp16 *fp16 *fp32 i32")):
    source = triton.compiler.ASTSource(
        kernel, dict(zip(kernel.arg_names, types.split(), strict=True))
    )
    compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))
    ptx = re.sub(r'(\.file\s+\d+ ")[^"]*/', r"\1", compiled.asm["ptx"]).partition("\t.section")[0]
    Path(__file__).with_name(f"{kernel.__name__}.ptx").write_text(ptx)
    print(kernel.__name__, "takes", compiled.metadata.shared, "bytes of dynamic shared memory")
