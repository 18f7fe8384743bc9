"""Putting quantised layers in the places of a model's float ones."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, Module

import tilery
from tilery._torch.fused_experts import BIASES, MATRICES, Recipe, looks_fused, recognise, tensors_of
from tilery._torch.layers import as_rows, untie
from tilery._torch.lut_embedding import LutEmbedding, blank_embedding
from tilery._torch.lut_experts import LutExperts
from tilery._torch.lut_linear import LutLinear
from tilery._torch.packed_layer import FreshWeight, PackedLayer, fit

# What a quantised layer is made of, by the names of its constructor's arguments.
Parts = dict[str, Any]


def recipe_of(layer: Module) -> Recipe:
    if (recipe := recognise(layer)) is None:
        raise tilery.Error(f"this {type(layer).__name__} does not compute what lut_moe does")
    return recipe


def matrix_names(layer: Module) -> tuple[str, ...]:
    """The parameters of a float layer that are quantised."""
    return tuple(MATRICES) if looks_fused(layer) else ("weight",)


@functools.lru_cache
def _packed_size(shape: tuple[int, ...], bits: int, group_size: int) -> int:
    zeros = torch.zeros(shape[-1], dtype=torch.float32, device="cpu")
    return fit(zeros.expand(shape), bits, group_size).nbytes


def _fit_matrix(matrix: Tensor, bits: int, group_size: int) -> FreshWeight:
    if not matrix.is_meta:
        return FreshWeight.of(fit(matrix, bits, group_size))
    shape = tuple(matrix.shape)
    packed = matrix.new_empty(_packed_size(shape, bits, group_size), dtype=torch.uint8)
    return FreshWeight(packed, shape, matrix.dtype, matrix.device)


def fit_parameter(layer: Module, name: str, value: Tensor, bits: int, group_size: int) -> Parts:
    if name == "weight":
        return {"weights": _fit_matrix(as_rows(layer, value), bits, group_size)}
    matrices = recipe_of(layer).split(name, value.detach())
    return {part: _fit_matrix(matrix, bits, group_size) for part, matrix in matrices.items()}


def fit_layers(
    model: Module,
    widths: Mapping[str, int],
    group_size: int,
    fitted: Mapping[tuple[Module, str], Parts],
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> dict[str, Parts]:
    """Fits each parameter that is not `fitted` yet, once however many layers hold it."""
    by_tensor: dict[Any, Parts] = {}
    layers: dict[str, Parts] = {}
    for name in progress(list(widths)):
        layer, layers[name] = model.get_submodule(name), {}
        for matrix in matrix_names(layer):
            value = getattr(layer, matrix)
            # A Conv1D that shares a Linear's weight reads it the other way round.
            key = id(value), as_rows(layer, value).stride(), widths[name]
            try:
                by_tensor[key] = (
                    fitted.get((layer, matrix))
                    or by_tensor.get(key)
                    or fit_parameter(layer, matrix, value, widths[name], group_size)
                )
            except tilery.Error as error:
                raise tilery.Error(f"{name}: {error}") from None
            layers[name] |= by_tensor[key]
    return layers


def _new_embedding(old: Embedding, parts: Parts) -> LutEmbedding:
    """It keeps what a subclass adds: methods, parameters, buffers and submodules."""
    new = blank_embedding(type(old))
    LutEmbedding.__init__(new, parts["weights"], old.padding_idx)
    new._parameters.update({k: v for k, v in old._parameters.items() if k != "weight"})
    new._buffers.update(old._buffers)
    new._non_persistent_buffers_set.update(old._non_persistent_buffers_set)
    new._modules.update(old._modules)
    return new


def _new_experts(old: Module, parts: Parts) -> LutExperts:
    recipe = recipe_of(old)
    for name, tensor in tensors_of(old).items():
        if name in BIASES:
            parts = recipe.split(name, tensor) | parts
    clamp: Parts = {} if recipe.limit is None else {"limit": recipe.limit}
    new = LutExperts(**parts | clamp, activation=recipe.activation)
    new._recipe = recipe
    return new


def _stand_in(layer: Module, parts: Parts, device: torch.device | None) -> Module:
    """A layer of these parts, with the bias, dtype, mode and attributes of `layer`."""
    old: Any = layer
    new: Module
    if looks_fused(layer):
        new = _new_experts(layer, parts)
    elif isinstance(layer, Embedding):
        new = _new_embedding(layer, parts)
    else:
        new = LutLinear(parts["weights"], old.bias)
    like = getattr(layer, matrix_names(layer)[0])
    for part in new.modules():
        if isinstance(part, PackedLayer):
            part._settle(like.dtype, device if like.is_meta and device else like.device)
            part._renew()
    floats = tensors_of(layer)
    extras = {k: v for k, v in vars(layer).items() if not hasattr(new, k) and k not in floats}
    vars(new).update(extras)
    return new.train(layer.training)


def swap(model: Module, layers: Mapping[str, Parts], device: torch.device | None = None) -> None:
    """`device` is for layers whose float weights were never loaded."""
    dtypes = {parameter.dtype for parameter in model.parameters()}
    is_narrow = not dtypes.isdisjoint((torch.float16, torch.bfloat16))
    olds = {name: model.get_submodule(name) for name in layers}
    parts = {old: layers[name] for name, old in olds.items()}
    news = {old: _stand_in(old, parts[old], device) for old in parts}

    holders = defaultdict(list)
    for new in news.values():
        if isinstance(new, LutLinear):
            new._widens_input = is_narrow and new.weight.dtype == torch.float32
        for part in new.modules():
            if isinstance(part, PackedLayer):
                holders[id(part.packed)].append(part)
    for tied in (tied for tied in holders.values() if len(tied) > 1):
        for layer in tied:
            layer._tied = tied

    untie(model, layers)
    for name, old in olds.items():
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, news[old])
