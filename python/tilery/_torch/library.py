"""What all the ops share."""

from collections.abc import Callable
from typing import Any

import torch

from tilery._autograd import no_backward_error
from tilery._core import Error


# An op of its own, because torch.compile traces a backward pass even if none is ever run.
@torch.library.custom_op("tilery::_no_backward", mutates_args=())
def _no_backward(gradient: torch.Tensor, like: torch.Tensor, op: str) -> torch.Tensor:
    raise no_backward_error(op)


_no_backward.register_fake(lambda gradient, like, op: torch.empty_like(like))


def inference_op(name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Registers `run`, whose annotations give the schema. `fake` gives empty results."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*(x if getattr(x, "requires_grad", False) else None for x in inputs))

    def backward(ctx: Any, gradient: torch.Tensor, *others: torch.Tensor) -> tuple[Any, ...]:
        inputs = ctx.saved_tensors
        return tuple(None if x is None else _no_backward(gradient, x, name) for x in inputs)

    op = torch.library.custom_op(f"tilery::{name}", run, mutates_args=())
    op.register_fake(fake)
    op.register_autograd(backward, setup_context=remember)
    return op


def as_tensor(values: Any, dtype: torch.dtype) -> torch.Tensor | None:
    """For the arguments that tilery's calls also take as lists."""
    if values is None or isinstance(values, torch.Tensor):
        return values
    return torch.tensor(values, dtype=dtype)


def deliver(op: str, results: tuple[torch.Tensor, ...], out: Any) -> Any:
    """Results as tilery's calls return them: alone or as a tuple, and in `out` if given."""
    given = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    given += (None,) * (len(results) - len(given))
    for result, to in zip(results, given, strict=True):
        # copy_ would broadcast and convert.
        if to is not None and (to.shape != result.shape or to.dtype != result.dtype):
            raise Error(
                f"{op}: out is {to.dtype} {list(to.shape)}, "
                f"but must be {result.dtype} {list(result.shape)}"
            )
    results = tuple(r if to is None else to.copy_(r) for r, to in zip(results, given, strict=True))
    return results[0] if len(results) == 1 else results
