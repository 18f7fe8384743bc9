"""What a model's float layers compute, and where their weights are."""

import re
import sys
from collections.abc import Collection
from typing import Any

import torch
from torch.nn import Embedding, Linear, Module, Parameter

from tilery._core import Error, lut_array_names
from tilery._torch.fused_experts import BIASES, MATRICES

# Classes of transformers that compute what Linear does, in their own words.
_CONV1D = "transformers.pytorch_utils.Conv1D"
_FALCON_LINEAR = "transformers.models.falcon.modeling_falcon.FalconLinear"

# What a subclass of Linear may define, and still compute the same.
_HARMLESS = re.compile(r"__(?!call__|getattr)\w+__|reset_parameters|extra_repr")


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _is_linear_class(kind: type) -> bool:
    if full_name(kind) in (_CONV1D, _FALCON_LINEAR):
        return True
    if not issubclass(kind, Linear):
        return False
    added = (name for base in kind.__mro__ if base not in Linear.__mro__ for name in vars(base))
    return all(map(_HARMLESS.fullmatch, added))


def is_linear(layer: Module) -> bool:
    """Whether the layer's class multiplies by its weight, adds its bias, and does no more."""
    return _is_linear_class(type(layer))


def is_table(layer: Module) -> bool:
    """Whether it is an embedding that looks its rows up through PyTorch's own `forward`.

    A subclass may do more around that, such as scaling them. `max_norm` writes to the table.
    """
    if not isinstance(layer, Embedding) or "weight" not in {*layer._parameters, *vars(layer)}:
        return False
    added = (vars(base) for base in type(layer).__mro__ if base not in Embedding.__mro__)
    codes = [getattr(own["forward"], "__code__", None) for own in added if "forward" in own]
    calls_ours = all(code and {"super", "forward"} <= {*code.co_names} for code in codes)
    clashes = any(hasattr(layer, name) for name in (*lut_array_names, "packed"))
    return calls_ours and layer.max_norm is None and not clashes


def is_hooked(layer: Module) -> bool:
    hooks = (hooks for name, hooks in vars(layer).items() if name.endswith("_hooks"))
    return any(hooks) or "forward" in vars(layer)


def pretrained_models(model: Module) -> dict[str, Any]:
    """The transformers models among a model and its parts, by the prefix of their layers."""
    if (modeling := sys.modules.get("transformers.modeling_utils")) is None:
        return {}
    parts = model.named_modules(remove_duplicate=False)
    return {
        name and f"{name}.": part
        for name, part in parts
        if isinstance(part, modeling.PreTrainedModel)
    }


def aligned(parameter: torch.Tensor) -> torch.Tensor:
    """One that is mapped from an older safetensors file may start at any byte."""
    if torch.compiler.is_compiling() or parameter.data_ptr() % parameter.element_size() == 0:
        return parameter
    return parameter.clone()


def weight_of(layer: Module) -> torch.Tensor:
    """As [N, K]."""
    weight = getattr(layer, "weight", None)
    if not isinstance(weight, torch.Tensor):
        raise Error(f"LutLinear: a {type(layer).__name__} has no float weight")
    if layer._forward_pre_hooks and not isinstance(weight, Parameter):
        raise Error(
            "LutLinear: a hook computes this layer's weight in each call, so it may be stale; "
            "remove the norm or the pruning first, as torch.nn.utils.remove_weight_norm does"
        )
    return as_rows(layer, weight)


def as_rows(layer: Module, weight: torch.Tensor) -> torch.Tensor:
    """A weight of this layer, as [N, K]."""
    weight = aligned(weight.detach())
    return weight.T if full_name(type(layer)) == _CONV1D else weight


def untie(model: Module, names: Collection[str]) -> None:
    """Has transformers stop tying the weights of these layers to others, or others to them."""
    weights = {f"{name}.{tensor}" for name in names for tensor in ("weight", *MATRICES, *BIASES)}
    for prefix, part in pretrained_models(model).items():
        if not hasattr(part, "all_tied_weights_keys"):
            continue
        for attribute, ties in [
            ("_tied_weights_keys", part.get_expanded_tied_weights_keys()),
            ("all_tied_weights_keys", part.all_tied_weights_keys),
        ]:
            kept = {a: b for a, b in ties.items() if weights.isdisjoint((prefix + a, prefix + b))}
            if kept != ties:
                setattr(part, attribute, kept)
