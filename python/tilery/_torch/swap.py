"""Putting quantised layers in the places of a model's float ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.nn import Module

import tilery
from tilery._torch.layers import untie, weight_of
from tilery._torch.lut_linear import LutLinear, fit


def stand_in(layer: Module, weights: tilery.LutWeights) -> LutLinear:
    """A layer with these weights, and with the bias, dtype, mode and attributes of `layer`."""
    old: Any = layer
    new = LutLinear(weights, old.bias)
    new._place = torch.empty(0, dtype=old.weight.dtype, device=old.weight.device)
    new._upload()
    vars(new).update({k: v for k, v in vars(layer).items() if not hasattr(new, k)})
    return new.train(layer.training)


def fit_layers(
    layers: Mapping[str, Module],
    bits: int,
    group_size: int,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> dict[str, LutLinear]:
    """A stand-in for each layer. One that has several names is fitted once."""
    fitted: dict[Module, LutLinear] = {}
    for name in progress(list(layers)):
        try:
            if (layer := layers[name]) not in fitted:
                fitted[layer] = stand_in(layer, fit(weight_of(layer), bits, group_size))
        except tilery.Error as error:
            raise tilery.Error(f"{name}: {error}") from None
    return {name: fitted[layer] for name, layer in layers.items()}


def swap(model: Module, layers: Mapping[str, LutLinear]) -> None:
    dtypes = {parameter.dtype for parameter in model.parameters()}
    is_narrow = not dtypes.isdisjoint((torch.float16, torch.bfloat16))
    untie(model, layers)
    for name, layer in layers.items():
        layer._widens_input = is_narrow and layer.weight.dtype == torch.float32
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, layer)
