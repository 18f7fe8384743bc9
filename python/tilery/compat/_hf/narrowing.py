"""Keeps what stays in float from making a quantised model's folder larger than float16.

The quantiser rounds those tensors, and saving then narrows only what it can without loss. So a
model gives the same bits before it is saved and after.
"""

from typing import Any

import torch
from torch import Tensor

from tilery._torch.packed_layer import PackedLayer
from tilery.compat._hf.placement import is_kept_in_float32

# Vectors and small matrices hold norms, biases and frequencies, where rounding saves the least and
# may cost the most.
_LARGE_ELEMENTS = 4096

_NARROW = (torch.float16, torch.bfloat16)


def _is_wide(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() > 2


def _is_large(tensor: Tensor) -> bool:
    return tensor.ndim > 1 and tensor.numel() >= _LARGE_ELEMENTS


def _round(tensor: Tensor) -> bool:
    """To whichever 16-bit type is nearer. Returns False, and leaves it, if it overflows both."""
    errors = {
        dtype: float((tensor.to(dtype) - tensor).nan_to_num(0, torch.inf, torch.inf).abs().sum())
        for dtype in _NARROW
    }
    nearest = min(errors, key=errors.__getitem__)
    if errors[nearest] == torch.inf:
        return False
    tensor.data.copy_(tensor.to(nearest))
    return True


def _floats_of(model: Any) -> dict[str, Tensor]:
    """Of the state dict, with a tied tensor once."""
    state = model.state_dict(keep_vars=True).items()
    return dict({id(t): (name, t) for name, t in state if t.is_floating_point()}.values())


def packed_weights(model: Any) -> list[Any]:
    """The weights of the quantised layers, with tied ones once."""
    layers = (layer for layer in model.modules() if isinstance(layer, PackedLayer))
    return list({id(layer.packed): layer.weight for layer in layers}.values())


def count_floats(model: Any) -> int:
    return sum(tensor.numel() for tensor in _floats_of(model).values())


@torch.no_grad()
def round_floats(model: Any) -> None:
    """Rounds the large tensors, and as many of the others as it takes to get below float16."""
    floats = _floats_of(model)
    excess = sum(w.nbytes - 2 * w.size().numel() for w in packed_weights(model))
    excess += sum(tensor.nbytes - 2 * tensor.numel() for tensor in floats.values())
    for name in sorted(floats, key=lambda n: (_is_large(floats[n]), floats[n].numel()))[::-1]:
        tensor = floats[name]
        is_due = _is_wide(tensor) and (excess >= 0 or _is_large(tensor))
        if is_due and not is_kept_in_float32(model, name, torch.float16) and _round(tensor):
            excess -= tensor.nbytes - 2 * tensor.numel()


def narrowed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """With each float tensor in 16 bits, if those hold it exactly. Tied ones stay tied."""
    found: dict[Any, Tensor] = {}

    def narrow(tensor: Tensor) -> Tensor:
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if key not in found:
            copies = (tensor.to(dtype) for dtype in _NARROW)
            exact = (copy for copy in copies if torch.equal(copy.to(tensor.dtype), tensor))
            found[key] = next(exact, tensor)
        return found[key]

    return {name: narrow(t) if _is_wide(t) else t for name, t in state.items()}
