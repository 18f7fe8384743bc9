"""Which of a model's layers to quantise, and to how many bits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import torch
from torch.nn import Embedding, Linear, Module

from tilery._core import Error
from tilery._torch.fused_experts import looks_fused, recognise
from tilery._torch.layers import full_name, is_hooked, is_linear, is_table, pretrained_models

# The parents of these multiply by the weight themselves, and would dequantise it in every call.
_READ_BY_PARENT = re.compile(r"(^|\.)dt_proj$")

# By their parents' class. RWKV divides these weights in place when it is first run.
_WRITTEN_BY_MODEL = {
    "transformers.models.rwkv.modeling_rwkv.RwkvSelfAttention": "output",
    "transformers.models.rwkv.modeling_rwkv.RwkvFeedForward": "value",
}

# A table that is not known to hold tokens is taken to from this many rows on, unless its name says
# otherwise. The others are small, and models read them whole.
_LARGE_TABLE_ROWS = 4096
_NOT_OF_TOKENS = re.compile(r"pos|wpe|quant|codebook", re.IGNORECASE)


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


def _vocabulary_layers(model: Module) -> set[Module]:
    """The embeddings of tokens, and a language model's output layer."""
    found: set[Module] = {
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, Embedding)
        and layer.num_embeddings >= _LARGE_TABLE_ROWS
        and not _NOT_OF_TOKENS.search(name)
    }
    for part in pretrained_models(model).values():
        if isinstance(output := part.get_output_embeddings(), Module):
            found.add(output)
        with suppress(NotImplementedError, AttributeError):  # It takes no tokens.
            if isinstance(table := part.get_input_embeddings(), Embedding):
                found.add(table)
    return found


def _can_swap(name: str, layer: Module) -> bool:
    """Whether a quantised layer would do all that this one does."""
    if is_hooked(layer):
        return False
    if is_linear(layer):
        own = {*layer._parameters, *layer._buffers, *layer._modules}
        return own - {"bias"} == {"weight"} and not _READ_BY_PARENT.search(name)
    return is_table(layer) or recognise(layer) is not None


def _skipped(layers: dict[str, Module], skip: Collection[str]) -> Iterator[Module]:
    for ending in [skip] if isinstance(skip, str) else skip:
        matches = [
            layer
            for name, layer in layers.items()
            if f".{name}".endswith(f".{ending}")
            and (is_linear(layer) or isinstance(layer, Linear | Embedding) or looks_fused(layer))
        ]
        if not matches:
            raise Error(
                f"skip has {ending!r}, but no linear layer, embedding or set of experts has a name "
                "that ends so; fused experts are skipped whole, as 'experts'"
            )
        yield from matches


def _swappable(model: Module, skip: Collection[str], routers: bool) -> set[Module]:
    layers = dict(model.named_modules(remove_duplicate=False))
    left = {model, *_skipped(layers, skip)}
    for name, layer in layers.items():
        left.update(_held_unregistered(layer))
        if written := _WRITTEN_BY_MODEL.get(full_name(type(layer))):
            left.add(layer.get_submodule(written))
        if isinstance(layer, torch.nn.MultiheadAttention):
            left.add(layer.out_proj)  # It never calls this layer.
        if not _can_swap(name, layer) or (not routers and _is_router(model, name)):
            left.add(layer)
    return set(layers.values()) - left


def choose_widths(
    model: Module,
    skip: Collection[str],
    *,
    bits: int,
    embedding_bits: int | None,
    heads: bool,
    routers: bool = False,
    on_host: bool = True,
) -> dict[str, int]:
    """The bits of each layer to quantise, by each of its names. Experts run only `on_host`."""
    swappable = _swappable(model, skip, routers)
    body = swappable if heads else swappable - _head_layers(model)
    widths = {layer: bits for layer in body if is_linear(layer) or (on_host and looks_fused(layer))}

    holders = defaultdict(set)
    for layer in model.modules():
        for parameter in layer.parameters(recurse=False):
            holders[id(parameter)].add(layer)
    vocabulary = _vocabulary_layers(model) if embedding_bits else set()
    for layer in swappable:
        tied = holders[id(layer._parameters.get("weight"))]
        if not tied <= swappable:  # The floats would stay, so that codes could only add to them.
            continue
        if is_table(layer) and any(is_linear(other) and other in body for other in tied):
            widths[layer] = bits
        elif embedding_bits and tied & vocabulary and not any(map(is_linear, tied & body)):
            widths[layer] = embedding_bits
    layers = model.named_modules(remove_duplicate=False)
    return {name: widths[layer] for name, layer in layers if layer in widths}
