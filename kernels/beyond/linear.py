import torch

import ladderkit as lk


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return lk.sgemm(a, b, out=a.new_empty(a.shape[0], b.shape[1]))


class Linear(torch.autograd.Function):
    """`Linear.apply(x, W)` is `x @ W.T`."""

    @staticmethod
    def forward(ctx, x: torch.Tensor, W: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x, W)
        return product(x, W.T)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, W = ctx.saved_tensors
        dx = product(dy, W) if ctx.needs_input_grad[0] else None
        dW = product(dy.T, x) if ctx.needs_input_grad[1] else None
        return dx, dW
