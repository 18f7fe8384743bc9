"""The backward pass that tilery's operators do not have."""

from typing import Any, NoReturn

import torch

from tilery._core import Error


def no_backward_error(op: str) -> Error:
    return Error(f"{op}: tilery is for inference only, and has no backward pass")


class _ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, op: str, *inputs: object) -> torch.Tensor:
        ctx.op = op
        ctx.mark_dirty(result)  # So that autograd returns this very tensor.
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise no_backward_error(ctx.op)


def refuse_backward(op: str, results: Any, inputs: tuple[object, ...]) -> Any:
    if isinstance(results, tuple):
        return tuple(refuse_backward(op, result, inputs) for result in results)
    if not torch.is_grad_enabled() or not isinstance(results, torch.Tensor):
        return results
    if results.requires_grad and results.is_leaf:
        return results  # The caller's own parameter, which autograd lets nothing write to.
    return _ForwardOnly.apply(results, op, *inputs)
