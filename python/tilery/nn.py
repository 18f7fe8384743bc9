"""PyTorch modules."""

from collections.abc import Callable, Collection, Iterable

import torch

import tilery
from tilery._torch.layers import is_linear, layers_to_quantize
from tilery._torch.lut_linear import LutLinear
from tilery._torch.swap import fit_layers, swap

__all__ = ["LutLinear", "quantize_linears"]


def quantize_linears(
    model: torch.nn.Module,
    *,
    bits: int,
    group_size: int = 128,
    skip: Collection[str] | None = None,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> list[str]:
    """Swaps a model's `Linear` and `Conv1D` layers for `LutLinear`, and returns their names.

    If any layer is refused, the model is left as it was.

    Args:
        skip: layers to leave, by their whole name or its last parts. Default: a transformers
            model's head, where rounding does the most harm. Experts' routers are left too,
            unless `skip` is empty.
        progress: wraps the list of names, as `tqdm` does.
    """
    if is_linear(model):
        raise tilery.Error("quantize_linears: the model is one layer; use LutLinear.from_float")
    heads = skip is not None
    layers = layers_to_quantize(model, skip or (), heads=heads, routers=heads and not skip)
    swap(model, fit_layers(layers, bits, group_size, progress))
    return list(layers)
