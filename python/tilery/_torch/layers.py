"""Finding a model's linear layers, and putting others in their place."""

import sys

import torch

from tilery._core import Error

# What a LutLinear adds to a state_dict.
ARRAYS = ("codes", "tables", "scales", "layout")


def _is_conv1d(layer: torch.nn.Module) -> bool:
    utils = sys.modules.get("transformers.pytorch_utils")
    return utils is not None and type(layer) is utils.Conv1D


def is_linear(layer: torch.nn.Module) -> bool:
    """Not a subclass, which may compute something else, or have its weight read by its parent."""
    return type(layer) is torch.nn.Linear or _is_conv1d(layer)


def output_layers(model: torch.nn.Module) -> list[str]:
    """The names of a transformers model's head, if it has a linear one."""
    head = getattr(model, "get_output_embeddings", lambda: None)()
    layers = model.named_modules(remove_duplicate=False)
    return [name for name, layer in layers if is_linear(layer) and layer is head]


def aligned(parameter: torch.Tensor) -> torch.Tensor:
    """One that is mapped from an older safetensors file may start at any byte."""
    if torch.compiler.is_compiling() or parameter.data_ptr() % parameter.element_size() == 0:
        return parameter
    return parameter.clone()


def weight_of(layer: torch.nn.Module) -> torch.Tensor:
    """As [N, K]."""
    weight = getattr(layer, "weight", None)
    if not isinstance(weight, torch.Tensor):
        raise Error(f"LutLinear: a {type(layer).__name__} has no float weight")
    weight = aligned(weight.detach())
    return weight.T if _is_conv1d(layer) else weight


def swap(model: torch.nn.Module, name: str, layer: torch.nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(model.get_submodule(parent), child, layer)
