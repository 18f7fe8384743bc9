"""Importing this teaches `from_pretrained` and `save_pretrained` about `LutLinear` layers.

While transformers loads a model, its float layers stay in place, with weights that take no memory,
so that the model's own code for initialising and tying finds what it expects.
They are swapped last.
"""

import copy
import functools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import ConversionOps, WeightRenaming, rename_source_key
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import tilery
from tilery._core import lut_array_names
from tilery._torch.layers import as_rows, is_linear, layers_to_quantize, untie
from tilery._torch.lut_linear import LutLinear, fit
from tilery._torch.swap import fit_layers, stand_in, swap
from tilery.compat._hf.stored_layers import Entry, list_tensors, read_layer, stored_state

METHOD = "tilery"


@register_quantization_config(METHOD)
class TileryConfig(QuantizationConfigMixin):
    """Has `from_pretrained(name, quantization_config=...)` quantise each layer as it is read.

    Args:
        bits: 1, 2 or 4, for each weight.
        group_size: how many weights share a scale.
        head: whether to quantise the output layer or the task head too.
        skip: more layers to leave, by their whole name or its last parts.
    """

    def __init__(
        self,
        bits: int = 4,
        group_size: int = 128,
        head: bool = False,
        skip: Collection[str] = (),
        quant_method: Any = METHOD,
    ) -> None:
        fit(torch.zeros(1, 1, device="cpu"), bits, group_size)  # Refuses them before any download.
        self.quant_method = quant_method
        self.bits, self.group_size, self.head = bits, group_size, head
        self.skip = [skip] if isinstance(skip, str) else list(skip)


class _Quantize(ConversionOps):
    """Takes each weight as transformers reads it, and hands back one that takes no memory."""

    def __init__(self, quantizer: "TileryQuantizer") -> None:
        self.quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *args: Any, **options: Any) -> dict[str, Any]:
        tensors = {key: t[0] if isinstance(t, list) else t for key, t in input_dict.items()}
        return {key: self.quantizer.take(key, tensor) for key, tensor in tensors.items()}


def _dtype_of(model: Any, name: str) -> torch.dtype:
    """The dtype that `from_pretrained` would give this layer's float weight."""
    dtype: torch.dtype = model.get_submodule(name).weight.dtype
    kept = list(model._keep_in_fp32_modules_strict or ())
    if dtype == torch.float16:
        kept += model._keep_in_fp32_modules or ()
    is_kept = any(re.search(pattern.replace("*", ".*"), f"{name}.weight") for pattern in kept)
    return torch.float32 if is_kept else dtype


def _own_names(model: Any, layers: Collection[str], renamings: list[Any]) -> dict[str, str]:
    """The stored name of each layer that this model has, by the model's name for it."""
    modules = model.named_modules(remove_duplicate=False)
    linear = {
        f"{n}.weight": n for n, m in modules if is_linear(m) or isinstance(m, torch.nn.Linear)
    }
    prefix = model.base_model_prefix
    keys = {rename_source_key(f"{n}.weight", renamings, [], prefix, linear)[0]: n for n in layers}
    return {name: keys[key] for key, name in linear.items() if key in keys}


@register_quantizer(METHOD)
class TileryQuantizer(HfQuantizer):
    quantization_config: TileryConfig

    def __init__(self, quantization_config: TileryConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self._reset()

    def _reset(self) -> None:
        """What is kept during one load."""
        self._layers: dict[str, Any] = {}
        self._weights: dict[torch.nn.Module, tilery.LutWeights] = {}
        self._tied: set[str] = set()
        self._shapes: dict[str, torch.Size] = {}
        self._has_own_names = False

    @property
    def is_trainable(self) -> bool:
        return False

    @property
    def is_compileable(self) -> bool:
        return True

    def is_serializable(self, *args: Any, **options: Any) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        entries = list_tensors(options.get("checkpoint_files") or ())
        self._shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        if self.pre_quantized:
            self._read_layers(model, entries)
        else:
            self._choose_layers(model, entries)

    def _choose_layers(self, model: Any, entries: dict[str, Entry]) -> None:
        for name, entry in entries.items():
            is_float = entry.dtype in ("F16", "BF16", "F32", "F64")
            if entry.dtype.startswith("F8") or (name.endswith(".weight") and not is_float):
                raise tilery.Error(
                    f"{entry.path}: {name} is {entry.dtype}, so the model is quantised already; "
                    "start from the float model"
                )
        config = self.quantization_config
        self._layers = layers_to_quantize(model, config.skip, heads=config.head)
        self._tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        model._keys_to_ignore_on_load_unexpected = None  # So that every dropped tensor is reported.

    def _read_layers(self, model: Any, entries: dict[str, Entry]) -> None:
        parts = (key.rpartition(".") for key in entries)
        stored = {name for name, _, last in parts if last in lut_array_names}
        # A checkpoint has its model's own names, but a later transformers may have changed those.
        conversions = get_model_conversion_mapping(model)
        renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
        unchanged, renamed = (_own_names(model, stored, rules) for rules in ([], renamings))
        self._has_own_names = len(unchanged) >= len(renamed)
        names = unchanged if self._has_own_names else renamed

        untie(model, names)
        dtypes = {name: _dtype_of(model, name) for name in names}
        for name, stored_name in names.items():
            layer = self._layers[name] = model.get_submodule(name)
            if layer not in self._weights:
                shape = tuple(as_rows(layer, layer.weight).shape)
                self._weights[layer] = read_layer(entries, stored_name, shape)
                hollow = layer.weight.detach().to(dtypes[name])
                del layer.weight
                layer.weight = hollow  # No parameter, so that transformers does not miss it.
        read = "|".join(map(re.escape, {*names, *names.values()}))
        ours = rf"(^|\.)({read})\.({'|'.join(lut_array_names)}|weight)$"
        ignored = model._keys_to_ignore_on_load_unexpected
        kind = set if isinstance(ignored, set) else list  # Which it is depends on the release.
        model._keys_to_ignore_on_load_unexpected = kind([*(ignored or ()), ours])

    def update_weight_conversions(self, conversions: list[Any], *args: Any) -> list[Any]:
        return [] if self._has_own_names else conversions

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return not self.pre_quantized and self._is_fitted_at_once(param_name)

    def _is_fitted_at_once(self, key: str) -> bool:
        """A tied weight is wanted in float until the ties are made."""
        name, _, last = key.rpartition(".")
        return last == "weight" and name in self._layers and key not in self._tied

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self)

    def take(self, key: str, weight: Tensor) -> Tensor:
        if not self._is_fitted_at_once(key) or weight.shape != self._shapes[key]:
            return weight
        layer, config = self._layers[key.removesuffix(".weight")], self.quantization_config
        try:
            self._weights[layer] = fit(as_rows(layer, weight), config.bits, config.group_size)
        except tilery.Error:  # transformers would bury it. The last fitting raises it again.
            return weight
        return weight.new_zeros(()).expand(weight.shape)

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        self._require_sound(model)
        # Parameters are views of the file, and would change if it were written over.
        for tensor in (*model.parameters(), *model.buffers()):
            if tensor.is_cpu and 0 not in tensor.stride():
                tensor.data = tensor.data.clone()

        config = self.quantization_config
        rest = {n: layer for n, layer in self._layers.items() if layer not in self._weights}
        layers = fit_layers(rest, config.bits, config.group_size)
        made = {}
        for layer in list(self._weights):  # One at a time, because each is copied.
            hollow: Any = layer
            if hollow.weight.is_meta:
                hollow.weight = hollow.weight.new_empty(0, device=model.device)
            made[layer] = stand_in(layer, self._weights.pop(layer))
        swap(model, layers | {n: made[old] for n, old in self._layers.items() if old in made})
        self._reset()
        model.is_quantized = False  # It would forbid half() and float(), which harm no LutLinear.
        return model

    def _require_sound(self, model: Any) -> None:
        places = set(getattr(model, "hf_device_map", {}).values())
        if len(places) > 1 or "disk" in places:
            raise tilery.Error(
                f"from_pretrained: device_map has {sorted(map(str, places))}, but a model with "
                "LutLinear layers must be on one device"
            )
        # transformers does not compare shapes for a quantiser.
        for name, tensor in model.state_dict().items():
            if tensor.shape != (wanted := self._shapes.get(name, tensor.shape)):
                raise tilery.Error(
                    f"size mismatch for {name}: it is {list(tensor.shape)}, "
                    f"but the config says {list(wanted)}"
                )

    def get_state_dict_and_metadata(self, model: Any, *args: Any, **options: Any) -> Any:
        # Conversions to a model's original layout cut and join weights, which codes do not survive.
        model._weight_conversions = []
        return stored_state(model), {}


@contextmanager
def lending_quantizer(model: Any) -> Iterator[None]:
    """For saving a model whose layers were swapped after it was loaded."""
    quantizer = getattr(model, "hf_quantizer", None)
    if isinstance(quantizer, TileryQuantizer):
        yield
        return
    if quantizer is not None:
        raise tilery.Error(
            f"save_pretrained: the model is quantised by {type(quantizer).__name__} too, but a "
            "checkpoint can name only one quantiser"
        )
    weights = (layer.weight for layer in model.modules() if isinstance(layer, LutLinear))
    settings = next((TileryConfig(w.bits, w.group[1]) for w in weights), TileryConfig())
    shared, model.config = model.config, copy.copy(model.config)  # Float models may have it too.
    model.config.quantization_config, model.hf_quantizer = settings, TileryQuantizer(settings)
    try:
        yield
    finally:
        model.config = shared
        del model.hf_quantizer


_save_pretrained = transformers.PreTrainedModel.save_pretrained


@functools.wraps(_save_pretrained)
def _save_with_quantizer(model: Any, *args: Any, **options: Any) -> Any:
    is_ours = any(isinstance(layer, LutLinear) for layer in model.modules())
    with lending_quantizer(model) if is_ours else nullcontext():
        return _save_pretrained(model, *args, **options)


# transformers has no hook for a layer that someone put in a model by hand.
transformers.PreTrainedModel.save_pretrained = _save_with_quantizer  # type: ignore[method-assign,assignment]
