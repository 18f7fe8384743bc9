"""The derivatives that tilery's operators do not have: asking for one fails, and says why."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilery._core import Error

_LIBRARY = torch.library.Library("tilery", "FRAGMENT")  # type: ignore[no-untyped-call]


def _no_backward(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype, why: str) -> NoReturn:
    raise Error(why)


def _refusal(op: str, when: str) -> str:
    return f"{op}: tilery is for inference only here, and has no backward pass {when}"


# An op, because torch.compile traces a backward pass even if none is ever run.
torch.library.define(
    "tilery::_no_backward",
    "(Tensor gradient, SymInt[] shape, ScalarType dtype, str why) -> Tensor",
    lib=_LIBRARY,
)
torch.library.impl("tilery::_no_backward", "default", _no_backward, lib=_LIBRARY)
torch.library.register_fake(
    "tilery::_no_backward",
    lambda gradient, shape, dtype, why: gradient.new_empty(shape, dtype=dtype),
    lib=_LIBRARY,
)


class _ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, why: str, *inputs: Tensor) -> Tensor:
        ctx.why, ctx.forms = why, [(x.shape, x.dtype) for x in (result, *inputs)]
        ctx.mark_dirty(result)  # So that autograd returns this very tensor.
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, *others = (torch.ops.tilery._no_backward(gradient, *f, ctx.why) for f in ctx.forms)
        return first, None, *others


def tensors_among(values: Sequence[object]) -> list[Tensor]:
    groups = (value if isinstance(value, (tuple, list)) else (value,) for value in values)
    return [value for group in groups for value in group if isinstance(value, Tensor)]


def refuse_tangents(op: str, values: Sequence[object]) -> None:
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]
        for x in tensors_among(values)
    ):
        raise Error(f"{op}: tilery is for inference only in forward-mode autograd")


def refuse_backward(
    op: str, results: Any, inputs: Sequence[object], when: str = "for this call"
) -> Any:
    """Ties new results to the inputs that want gradients."""
    if wanting := wanting_gradients(inputs):
        for result in tensors_among([results]):
            _tie(_refusal(op, when), _whole(result), wanting)
    return results


def run_forward_only(
    op: str,
    run: Callable[[], Any],
    inputs: Sequence[object],
    written: Sequence[object] = (),
    when: str = "for this call",
) -> Any:
    """run(), after which a backward pass through its results, or what it wrote to, fails."""
    refuse_tangents(op, [*inputs, *written])
    wanting, targets = wanting_gradients(inputs), tensors_among(written)
    if wanting and any(_is_parameter(target) for target in targets):
        raise Error(
            f"{op}: autograd cannot record a write to a leaf that requires a gradient, or to a "
            "view of one; write to another tensor, or call this under torch.no_grad()"
        )
    # After the write, autograd would refuse an input that is another part of a written tensor.
    wholes = [_whole(target) for target in targets]
    wanting = [_whole(x) if any(_whole(x) is whole for whole in wholes) else x for x in wanting]
    results = run()
    for target in targets:
        # Whatever the mode, what the graph remembers of an overwritten tensor is no longer true.
        if wanting or _whole(target).grad_fn is not None:
            with torch.inference_mode(False), torch.enable_grad():
                whole = _whole(target)
                _tie(_refusal(op, when), whole, [x for x in wanting if x is not whole])
            follow_writes(target)
    fresh = [x for x in tensors_among([results]) if all(x is not target for target in targets)]
    refuse_backward(op, fresh, wanting, when)
    return results


def follow_writes(tensor: Tensor) -> None:
    """Keeps a view usable once what it views has been tied to a refusal.

    Autograd bars a view from `unbind`, or one made under no_grad, after such a write, because it
    could not give the gradient. There is none to give, and caches are often made in those ways.
    """
    if not tensor.requires_grad or torch.compiler.is_dynamo_compiling():
        return
    if tensor._base is not None and tensor.output_nr == 0:
        torch._C._autograd._set_creation_meta(tensor, torch._C._autograd.CreationMeta.DEFAULT)


def wanting_gradients(inputs: Sequence[object]) -> list[Tensor]:
    return [x for x in tensors_among(inputs) if x.requires_grad] if torch.is_grad_enabled() else []


def _whole(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _is_parameter(tensor: Tensor) -> bool:
    whole = _whole(tensor)
    return whole.is_leaf and tensor.requires_grad


def _tie(why: str, result: Tensor, inputs: list[Tensor]) -> None:
    if result.is_floating_point() or result.is_complex():
        _ForwardOnly.apply(result, why, *inputs)
