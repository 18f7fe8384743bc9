"""The calls that have a backward pass, and what each keeps for it.

A backward pass is made of tilery's own calls. So a second derivative is right or refused too, and
`torch.compile` records it as it does the forward pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from tilery._ops import routing, sparse_conv3d
from tilery._ops._arrays import to_torch
from tilery._ops.feeds_repeat import feeds_repeat, feeds_repeat_grad
from tilery._torch.autograd import refuse_tangents, run_forward_only, wanting_gradients

Values: TypeAlias = dict[str, Any]

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class _Derivative:
    inputs: tuple[str, ...]
    # From the arguments, with the "result", and the inputs that want gradients, to what is kept.
    keep: Callable[[Values, set[str]], Values]
    # From the result's gradient, those inputs and what was kept, to their gradients.
    backward: Callable[..., Values]


def _keeping(*names: str) -> Callable[[Values, set[str]], Values]:
    return lambda given, wanted: {name: given[name] for name in names}


def _keep_for_conv(given: Values, wanted: set[str]) -> Values:
    return {
        "neighbours": given["sparse_map"],
        "weight_shape": given["weight"].shape,
        "features": given["features"] if wanted - {"features"} else None,
        "weight": given["weight"] if "features" in wanted else None,
        "rectified": given["result"] if given["relu"] else None,
    }


def _conv_backward(
    grad: Tensor,
    wanted: set[str],
    neighbours: Any,
    weight_shape: Sequence[int],
    features: Any,
    weight: Any,
    rectified: Tensor | None,
) -> Values:
    if rectified is not None:
        grad = torch.ops.aten.threshold_backward(grad, rectified, 0)
    grad, found = grad.contiguous(), {}
    if "features" in wanted:
        swapped = weight.transpose(0, -1)
        found["features"] = sparse_conv3d.sparse_conv3d(grad, swapped, neighbours.inverse())
    if "bias" in wanted:
        found["weight"], found["bias"] = sparse_conv3d.sparse_conv3d_weight_grad(
            features, grad, neighbours, return_bias=True
        )
    elif "weight" in wanted:
        found["weight"] = sparse_conv3d.sparse_conv3d_weight_grad(features, grad, neighbours)
    if "weight" in wanted:
        found["weight"] = found["weight"].view(weight_shape)
    return found


def _pool_backward(grad: Tensor, wanted: set[str], sparse_map: Any, features: Any = None) -> Values:
    return {"features": sparse_conv3d.pool_grad(grad.contiguous(), sparse_map, features)}


def _keep_for_dense(given: Values, wanted: set[str]) -> Values:
    """Models go on to scale their indices in place."""
    return {"indices": given["indices"].clone(), "channels_first": given["channels_first"]}


def _dense_backward(grad: Tensor, wanted: set[str], indices: Any, channels_first: bool) -> Values:
    return {"features": sparse_conv3d.dense_grad(grad, indices, channels_first)}


def _permute_backward(grad: Tensor, wanted: set[str], slots: Any, sources: Any) -> Values:
    if grad.dtype in _FLOATS:
        return {"x": routing.combine_rows(grad.contiguous(), slots, None, sources)}
    # No kernel adds doubles or complex numbers. A slot of -1 picks the row of zeros.
    return {"x": torch.cat([grad, grad.new_zeros(1, *grad.shape[1:])])[slots].sum(1)}


def _keep_for_combine(given: Values, wanted: set[str]) -> Values:
    return {
        "slots": given["slots"],
        "sources": given["sources"],
        "weights": given.get("weights") if "rows" in wanted else None,
        "rows": given["rows"] if "weights" in wanted else None,
    }


def _combine_backward(
    grad: Tensor, wanted: set[str], slots: Any, sources: Any, weights: Any, rows: Any
) -> Values:
    if weights is None and rows is None:
        return {"rows": routing.permute_rows(grad.contiguous(), slots, sources)}
    found = routing.combine_grad(grad.contiguous(), slots, sources, weights, rows)
    return dict(zip(sorted(wanted), found if len(wanted) == 2 else [found], strict=True))


def _repeat_backward(grad: Tensor, wanted: set[str], repeats: Any) -> Values:
    if grad.is_complex():
        parts = torch.view_as_real(grad.resolve_conj()).contiguous()
        return {"feeds": torch.view_as_complex(feeds_repeat_grad(parts, repeats))}
    return {"feeds": feeds_repeat_grad(grad.contiguous(), repeats)}


def _keep_for_sums(given: Values, wanted: set[str]) -> Values:
    return {"repeats": given["repeats"], "size": given["grad_out"].shape[0]}


def _sums_backward(grad: Tensor, wanted: set[str], repeats: Any, size: int) -> Values:
    return {"grad_out": feeds_repeat(grad.contiguous(), repeats, size)}


_DERIVATIVES = {
    "combine": _Derivative(("rows", "weights"), _keep_for_combine, _combine_backward),
    "dense": _Derivative(("features",), _keep_for_dense, _dense_backward),
    "feeds_repeat": _Derivative(("feeds",), _keeping("repeats"), _repeat_backward),
    "feeds_repeat_grad": _Derivative(("grad_out",), _keep_for_sums, _sums_backward),
    "permute": _Derivative(("x",), _keeping("slots", "sources"), _permute_backward),
    "sparse_avg_pool": _Derivative(("features",), _keeping("sparse_map"), _pool_backward),
    "sparse_conv3d": _Derivative(("features", "weight", "bias"), _keep_for_conv, _conv_backward),
    "sparse_max_pool": _Derivative(
        ("features",), _keeping("sparse_map", "features"), _pool_backward
    ),
}


def _safe_to_keep(value: Any) -> Any:
    """Autograd notices a later write to a tensor, but not one to an array or a list."""
    if isinstance(value, np.ndarray):
        return to_torch(torch, value.copy())
    if isinstance(value, Tensor) and value.is_inference():
        return value.clone()
    return list(value) if isinstance(value, list) else value


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, derivative: _Derivative, run: Callable[[], Tensor], given: Values, *inputs: Any
    ) -> Tensor:
        result = run()
        needs = zip(derivative.inputs, ctx.needs_input_grad[3:], strict=True)
        ctx.derivative, ctx.wanted = derivative, {name for name, needed in needs if needed}
        kept = derivative.keep(given | {"result": result}, ctx.wanted)
        kept = {name: _safe_to_keep(value) for name, value in kept.items()}
        ctx.saved_names = [name for name, value in kept.items() if isinstance(value, Tensor)]
        ctx.save_for_backward(*(kept.pop(name) for name in ctx.saved_names))
        ctx.others = kept
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        found = ctx.derivative.backward(grad, ctx.wanted, **saved, **ctx.others)
        grads = (found[name] if name in ctx.wanted else None for name in ctx.derivative.inputs)
        return None, None, None, *grads


def run_with_autograd(
    op: str,
    run: Callable[[], Any],
    arguments: Values,
    inputs: Sequence[object],
    written: Sequence[object],
) -> Any:
    """run(), after which a backward pass through its results is either right or refused."""
    derivative = _DERIVATIVES.get(op)
    if not (derivative and wanting_gradients([arguments.get(name) for name in derivative.inputs])):
        when = "for a second derivative" if op.endswith("_grad") else "for this call"
        return run_forward_only(op, run, inputs, written, when)
    if written:
        return run_forward_only(op, run, inputs, written, "for a call with out=")
    if not isinstance(arguments[derivative.inputs[0]], Tensor):
        return run()  # The result is an array, which autograd has nothing to do with.
    if op == "combine" and arguments.get("sources") is None:
        return run_forward_only(op, run, inputs, written, "without sources")
    refuse_tangents(op, inputs)
    tensors = (arguments.get(name) for name in derivative.inputs)
    return _Differentiated.apply(derivative, run, arguments, *tensors)
