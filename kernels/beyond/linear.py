import torch

import ladderkit as lk


class Linear(torch.autograd.Function):
    """`Linear.apply(x, W)` is `x @ W.T`, with its backward pass written out."""

    @staticmethod
    def forward(ctx, x: torch.Tensor, W: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x, W)
        return lk.sgemm(x, W.T)

    @staticmethod
    def backward(ctx, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, W = ctx.saved_tensors
        dx = lk.sgemm(dy, W) if ctx.needs_input_grad[0] else None
        dW = lk.sgemm(dy.T, x) if ctx.needs_input_grad[1] else None
        return dx, dW
