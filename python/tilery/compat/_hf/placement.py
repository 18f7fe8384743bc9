"""Reads a checkpoint's quantised layers, and finds the place of each in a model being loaded."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from tilery._core import lut_array_names
from tilery._torch.fused_experts import BIASES, looks_fused, tensors_of
from tilery._torch.layers import as_rows, is_linear, is_table, untie
from tilery._torch.packed_layer import FreshWeight
from tilery._torch.swap import Parts, recipe_of
from tilery.compat._hf.stored_layers import StoredLayers, blaming, read_tensor

# The name of a parameter that a model may have only while it is loaded.
PLACEHOLDER = "_tilery_placeholder"


class Places(NamedTuple):
    """Each maps the model's name for a layer to the checkpoint's."""

    layers: dict[str, str]
    experts: dict[str, str]
    floats: dict[str, str]  # Layers whose weight is stored as floats.

    def size(self) -> int:
        return len(self.layers) + len(self.experts)


def is_kept_in_float32(model: Any, key: str, dtype: torch.dtype) -> bool:
    """Whether `from_pretrained` makes an exception of this tensor, in a model of this dtype."""
    kept = list(model._keep_in_fp32_modules_strict or ())
    if dtype == torch.float16:
        kept += model._keep_in_fp32_modules or ()
    return any(re.search(pattern.replace("*", ".*"), key) for pattern in kept)


def _can_be_stored(layer: torch.nn.Module) -> bool:
    """Not if a tensor of its own has the name of one of our arrays."""
    is_matrix = is_linear(layer) or isinstance(layer, torch.nn.Linear) or is_table(layer)
    return is_matrix and {*layer._parameters, *layer._buffers}.isdisjoint(lut_array_names)


def _find(model: Any, source: StoredLayers, conversions: list[Any]) -> Places:
    modules = dict(model.named_modules(remove_duplicate=False))
    renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
    merges = [entry for entry in conversions if not isinstance(entry, WeightRenaming)]

    def match(own: list[str], stored: Collection[str], tensor: str) -> dict[str, str]:
        keys = {f"{name}.{tensor}": name for name in own}

        def rename(key: str, converters: list[Any]) -> str:
            return rename_source_key(key, renamings, converters, model.base_model_prefix, keys)[0]

        found = {rename(f"{name}.{tensor}", []): name for name in stored}
        if tensor == "down_proj":  # transformers 5.0 renames Mixtral's only as it merges them.
            found |= {rename(f"{name}.0.w2.weight", merges): name for name in stored}
        return {name: found[key] for key, name in keys.items() if key in found}

    matrices = [name for name, layer in modules.items() if _can_be_stored(layer)]
    fused = [name for name, layer in modules.items() if looks_fused(layer)]
    weighted = {key.removesuffix(".weight") for key in source.entries if key.endswith(".weight")}
    return Places(
        match(matrices, source.layers, "weight"),
        match(fused, source.experts, "down_proj"),
        match(list(modules), weighted - source.layers, "weight"),
    )


def _declared_ties(model: Any, places: Places) -> dict[str, str]:
    """For layers that the checkpoint lacks, such as the head in that of a base model."""
    groups = defaultdict(list)
    for target, origin in model.all_tied_weights_keys.items():
        if target.endswith(".weight"):
            groups[origin.removesuffix(".weight")].append(target.removesuffix(".weight"))
    ties: dict[str, str] = {}
    for group in ([origin, *targets] for origin, targets in groups.items()):
        stored = [places.layers[name] for name in group if name in places.layers]
        if stored and places.floats.keys().isdisjoint(group):
            absent = (name for name in group if name not in places.layers)
            ties |= {n: stored[0] for n in absent if _can_be_stored(model.get_submodule(n))}
    return ties


def _read_experts(
    source: StoredLayers, name: str, layer: torch.nn.Module, by_origin: dict[Any, FreshWeight]
) -> Parts:
    with blaming(name):
        recipe = recipe_of(layer)
    parts: Parts = {}
    for parameter, tensor in tensors_of(layer).items():
        for part, like in recipe.split(parameter, tensor).items():
            if parameter not in BIASES:
                stored = source.ties.get(f"{name}.{part}", f"{name}.{part}")
                if (origin := (stored, tuple(like.shape))) not in by_origin:
                    owner, _, its_part = stored.rpartition(".")
                    weights = source.read_experts(owner, its_part, origin[1])
                    by_origin[origin] = FreshWeight.of(weights)
                parts[part] = by_origin[origin]
                continue
            key = f"{name}.{part.replace('_', '.')}"
            parts[part] = read_tensor(source.entries, key).to(like.dtype)
    return parts


def _hollow(model: Any, name: str) -> None:
    """Its floats stop being parameters, so that transformers does not miss them."""
    layer = model.get_submodule(name)
    for key, tensor in (tensors_of(layer) or {"weight": layer.weight}).items():
        is_kept = is_kept_in_float32(model, f"{name}.{key}", tensor.dtype)
        delattr(layer, key)
        setattr(layer, key, tensor.detach().to(torch.float32 if is_kept else tensor.dtype))


def _ignore(model: Any, attribute: str, patterns: list[str]) -> None:
    ignored = getattr(model, attribute)
    kind = set if isinstance(ignored, set) else list  # Which it is depends on the release.
    setattr(model, attribute, kind([*(ignored or ()), *patterns]))


def _keep_a_parameter(model: Any, dtype: torch.dtype) -> None:
    """transformers asks the first for the device. OLMo has none but its matrices."""
    if next(model.parameters(), None) is None:
        empty = torch.empty(0, dtype=dtype, device="meta")
        model.register_parameter(PLACEHOLDER, torch.nn.Parameter(empty, False))
        _ignore(model, "_keys_to_ignore_on_load_missing", [PLACEHOLDER])


def _expect(model: Any, places: Places, endings: Collection[str]) -> None:
    """Keeps transformers from reporting the tensors that were read here."""
    layers, experts = ("|".join(map(re.escape, {*names, *names.values()})) for names in places[:2])
    patterns = [rf"(^|\.)({layers})\.({'|'.join(endings)})$"] if layers else []
    patterns += [rf"(^|\.)({experts})\."] if experts else []
    _ignore(model, "_keys_to_ignore_on_load_unexpected", patterns)


def read_layers(model: Any, source: StoredLayers) -> tuple[dict[str, Parts], bool]:
    """By the model's names. Also returns whether those are the checkpoint's names too."""
    # A checkpoint has its model's own names, but a later transformers may have changed those.
    conversions = get_model_conversion_mapping(model)
    unchanged, renamed = (_find(model, source, rules) for rules in ([], conversions))
    places = max(unchanged, renamed, key=Places.size)
    source.review(model, places.layers, places.experts)
    places.layers.update(_declared_ties(model, places))

    found: dict[str, Parts] = {}
    by_origin: dict[Any, FreshWeight] = {}
    for name, stored in places.layers.items():
        layer = model.get_submodule(name)
        origin = source.ties.get(stored, stored), tuple(as_rows(layer, layer.weight).shape)
        if origin not in by_origin:
            by_origin[origin] = FreshWeight.of(source.read(*origin))
        found[name] = {"weights": by_origin[origin]}
    for name, stored in places.experts.items():
        found[name] = _read_experts(source, stored, model.get_submodule(name), by_origin)

    untie(model, found)
    dtype = model.dtype
    for name in found:
        _hollow(model, name)
    _keep_a_parameter(model, dtype)
    _expect(model, places, source.endings)
    return found, places is unchanged
