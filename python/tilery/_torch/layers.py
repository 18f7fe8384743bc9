"""Which of a model's layers are linear, and which of those to quantise."""

import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.nn import Linear, Module, Parameter

from tilery._core import Error

# Classes of transformers that compute what Linear does, in their own words.
_CONV1D = "transformers.pytorch_utils.Conv1D"
_FALCON_LINEAR = "transformers.models.falcon.modeling_falcon.FalconLinear"

# What a subclass of Linear may define, and still compute the same.
_HARMLESS = re.compile(r"__(?!call__|getattr)\w+__|reset_parameters|extra_repr")

# The parents of these multiply by the weight themselves, and would dequantise it in every call.
_READ_BY_PARENT = re.compile(r"(^|\.)dt_proj$")

# By their parents' class. RWKV divides these weights in place when it is first run.
_WRITTEN_BY_MODEL = {
    "transformers.models.rwkv.modeling_rwkv.RwkvSelfAttention": "output",
    "transformers.models.rwkv.modeling_rwkv.RwkvFeedForward": "value",
}


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _is_linear_class(kind: type) -> bool:
    if _full_name(kind) in (_CONV1D, _FALCON_LINEAR):
        return True
    if not issubclass(kind, Linear):
        return False
    added = (name for base in kind.__mro__ if base not in Linear.__mro__ for name in vars(base))
    return all(map(_HARMLESS.fullmatch, added))


def is_linear(layer: Module) -> bool:
    """Whether the layer's class multiplies by its weight, adds its bias, and does no more."""
    return _is_linear_class(type(layer))


def _is_bare(layer: Module) -> bool:
    """Whether a swap would lose nothing: no hook, wrapper, or state beside weight and bias."""
    hooked = any(hooks for name, hooks in vars(layer).items() if name.endswith("_hooks"))
    own = {*layer._parameters, *layer._buffers, *layer._modules}
    return not hooked and "forward" not in vars(layer) and own - {"bias"} == {"weight"}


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


def _head_layers(model: Module) -> set[Module]:
    """A transformers model's output layer, and whatever else it adds to its base model."""
    found: set[Module] = set()
    for whole in pretrained_models(model).values():
        found.add(whole.get_output_embeddings())
        parts = [part for part in pretrained_models(whole).values() if part is not whole]
        if whole.base_model is not whole:
            body = {layer for part in (whole.base_model, *parts) for layer in part.modules()}
            found |= set(whole.modules()) - body
        elif parts:
            found.update(whole.children())
    return found


def _is_router(model: Module, name: str) -> bool:
    """Whether the layer picks experts, so that a small error in it would make a large one."""
    parent = model
    for step in name.split("."):
        beside_experts = any("expert" in sibling for sibling in parent._modules)
        if "router" in step or (beside_experts and re.search(r"(^|_)gat(e|ing)$", step)):
            return True
        parent = parent.get_submodule(step)
    return False


def _held_unregistered(parent: Module) -> Iterator[Module]:
    """Those in its plain lists, tuples and dicts. It would go on calling them after a swap."""
    for name, value in vars(parent).items():
        if name != "_modules" and isinstance(value, (list, tuple, dict)):
            items = value.values() if isinstance(value, dict) else value
            yield from (item for item in items if isinstance(item, Module))


def layers_to_quantize(
    model: Module, skip: Collection[str], *, heads: bool, routers: bool = False
) -> dict[str, Module]:
    """By name; a layer that has several names is listed under each, or under none."""
    layers = dict(model.named_modules(remove_duplicate=False))
    left = set() if heads else _head_layers(model)
    for ending in [skip] if isinstance(skip, str) else skip:
        matches = [
            layer
            for name, layer in layers.items()
            if f".{name}".endswith(f".{ending}") and (is_linear(layer) or isinstance(layer, Linear))
        ]
        if not matches:
            raise Error(f"quantize_linears: skip has {ending!r}, but no linear layer does")
        left.update(matches)
    for name, layer in layers.items():
        left.update(_held_unregistered(layer))
        if written := _WRITTEN_BY_MODEL.get(_full_name(type(layer))):
            left.add(layer.get_submodule(written))
        if isinstance(layer, torch.nn.MultiheadAttention):
            left.add(layer.out_proj)  # It never calls this layer.
        can_swap = is_linear(layer) and _is_bare(layer) and not _READ_BY_PARENT.search(name)
        if not can_swap or (not routers and _is_router(model, name)):
            left.add(layer)
    return {name: layer for name, layer in layers.items() if layer not in left}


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
    return weight.T if _full_name(type(layer)) == _CONV1D else weight


def untie(model: Module, names: Collection[str]) -> None:
    """Has transformers stop tying the weights of these layers to others, or others to them."""
    weights = {f"{name}.weight" for name in names}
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
