"""Importing this teaches `from_pretrained` and `save_pretrained` about quantised layers.

While transformers loads a model, its float layers stay in place, with weights that take no memory,
so that the model's own code for initialising and tying finds what it expects.
They are swapped last.
"""

import copy
import functools
import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import tilery
from tilery._torch.choice import choose_widths
from tilery._torch.lut_embedding import LutEmbedding
from tilery._torch.packed_layer import PackedLayer, fit
from tilery._torch.swap import Parts, fit_layers, fit_parameter, matrix_names, swap
from tilery.compat._hf.imported_layers import ImportedLayers
from tilery.compat._hf.narrowing import narrowed, round_floats
from tilery.compat._hf.placement import PLACEHOLDER, read_layers
from tilery.compat._hf.schemes import scheme_of
from tilery.compat._hf.stored_layers import Entry, StoredLayers, blaming, list_tensors, stored_state

METHOD = "tilery"

_SCALE_BITS = 16

# The `state_dict` that `save_pretrained` was given. transformers does not pass it to a quantiser.
_state_to_save: ContextVar[dict[str, Tensor] | None] = ContextVar("state_to_save", default=None)


@register_quantization_config(METHOD)
class TileryConfig(QuantizationConfigMixin):
    """Has `from_pretrained(name, quantization_config=...)` quantise each layer as it is read.

    Args:
        bits: 1, 2, 3, 4, 5, 6 or 8, for each weight of a linear layer or an expert.
        group_size: How many weights share a scale.
        head: Whether the output layer or the task head gets `bits` too.
        skip: More layers to leave, by their whole name or its last parts.
        embedding_bits: For the embeddings of tokens and a language model's output layer. `None`
            leaves them in float.
        quant_method: What transformers stores in the model's config. Leave it as it is.

    Raises:
        tilery.Error: If a width or `group_size` is invalid.
    """

    def __init__(
        self,
        bits: int = 4,
        group_size: int = 32,
        head: bool = False,
        skip: Collection[str] = (),
        embedding_bits: int | None = 8,
        quant_method: Any = METHOD,
    ) -> None:
        one = torch.zeros(1, 1, device="cpu")
        fit(one, bits, group_size)  # Refused before any download.
        if embedding_bits is not None:
            with blaming("embedding_bits"):
                fit(one, embedding_bits, group_size)
        self.quant_method = quant_method
        self.bits, self.group_size, self.head = bits, group_size, head
        self.skip = [skip] if isinstance(skip, str) else list(skip)
        self.embedding_bits = embedding_bits


class ImportConfig(TileryConfig):
    """Stands for another quantiser's settings until its checkpoint is loaded."""

    def __init__(self, source: dict[str, Any]) -> None:
        super().__init__()
        scheme_of(source)  # Refused before any download.
        self.source = source


def _settings_of(model: Any) -> TileryConfig:
    """For layers that no config chose. Loading goes by the layers, so this only describes them."""
    layers = [layer for layer in model.modules() if isinstance(layer, PackedLayer)]
    tables = [layer.weight for layer in layers if isinstance(layer, LutEmbedding)]
    others = (layer.weight for layer in layers if not isinstance(layer, LutEmbedding))
    settings = next((TileryConfig(w.bits, w.group[1]) for w in others), TileryConfig())
    settings.embedding_bits = tables[0].bits if tables else None
    return settings


class _Quantize(ConversionOps):
    """Takes each weight as transformers reads it, and hands back one that takes no memory."""

    def __init__(self, quantizer: "TileryQuantizer") -> None:
        self.quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *args: Any, **options: Any) -> dict[str, Any]:
        tensors = {key: t[0] if isinstance(t, list) else t for key, t in input_dict.items()}
        return {key: self.quantizer.take(key, tensor) for key, tensor in tensors.items()}


def _is_on_host(device_map: Any) -> bool:
    if isinstance(device_map, dict):
        return all(str(device) == "cpu" for device in device_map.values())
    return device_map is None or not torch.cuda.is_available()


@register_quantizer(METHOD)
class TileryQuantizer(HfQuantizer):
    quantization_config: TileryConfig

    def __init__(self, quantization_config: TileryConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self._reset()

    def _reset(self) -> None:
        """What is kept during one load."""
        self._read: dict[str, Parts] = {}
        self._due: dict[str, tuple[torch.nn.Module, int]] = {}  # To be fitted as they are read.
        self._fitted: dict[tuple[torch.nn.Module, str], Parts] = {}
        self._expected: dict[str, Tensor] = {}  # On the meta device.
        self._has_own_names = False
        self._is_on_host = True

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
        self._expected = model.state_dict()
        config = self.quantization_config
        if not self.pre_quantized:
            self._is_on_host = _is_on_host(options.get("device_map"))
            self._choose_layers(model, entries)
        elif isinstance(config, ImportConfig):
            self._read, _ = read_layers(model, ImportedLayers(entries, scheme_of(config.source)))
        else:
            self._read, self._has_own_names = read_layers(model, StoredLayers(entries))

    def _widths(self, model: Any) -> dict[str, int]:
        config = self.quantization_config
        return choose_widths(
            model,
            config.skip,
            bits=config.bits,
            embedding_bits=config.embedding_bits,
            heads=config.head,
            on_host=self._is_on_host,
        )

    def _choose_layers(self, model: Any, entries: dict[str, Entry]) -> None:
        config = self.quantization_config
        bits = max(config.bits, config.embedding_bits or 0)
        if bits + _SCALE_BITS / config.group_size >= 16:
            raise tilery.Error(
                f"the group size is {config.group_size}, so that {bits}-bit weights with their "
                "scales would be no smaller than float16; the default is 32"
            )
        for name, entry in entries.items():
            if name.endswith((".qweight", ".weight_packed")):
                raise tilery.Error(
                    f"{entry.path}: {name} is quantised already, but the config does not say how; "
                    "load_quantized opens a folder that has those settings in quantize_config.json"
                )
            is_float = entry.dtype in ("F16", "BF16", "F32", "F64")
            if entry.dtype.startswith("F8") or (name.endswith(".weight") and not is_float):
                raise tilery.Error(
                    f"{entry.path}: {name} is {entry.dtype}, so the model is quantised already; "
                    "start from the float model"
                )
        # A tied weight is wanted in float until the ties are made.
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        for name, bits in self._widths(model).items():
            layer = model.get_submodule(name)
            keys = (f"{name}.{matrix}" for matrix in matrix_names(layer))
            self._due |= {key: (layer, bits) for key in keys if key not in tied}
        model._keys_to_ignore_on_load_unexpected = None  # So that every dropped tensor is reported.

    def update_weight_conversions(self, conversions: list[Any], *args: Any) -> list[Any]:
        return [] if self._has_own_names else conversions

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return param_name in self._due

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self)

    def take(self, key: str, weight: Tensor) -> Tensor:
        if key not in self._due or weight.shape != self._expected[key].shape:
            return weight
        (layer, bits), matrix = self._due[key], key.rpartition(".")[2]
        group_size = self.quantization_config.group_size
        try:
            self._fitted[layer, matrix] = fit_parameter(layer, matrix, weight, bits, group_size)
        except tilery.Error:  # transformers would bury it. The last fitting raises it again.
            return weight
        return weight.new_zeros(()).expand(weight.shape)

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        self._require_sound(model)
        config, layers = self.quantization_config, self._read
        if not self.pre_quantized:
            # Chosen again, since only now is it known which weights are really tied.
            widths = {key.rpartition(".")[0]: bits for key, (_, bits) in self._due.items()}
            widths = self._widths(model) | widths
            layers = fit_layers(model, widths, config.group_size, self._fitted)
        device = next((t.device for t in (*model.parameters(), *model.buffers())), None)
        model._parameters.pop(PLACEHOLDER, None)
        swap(model, layers, device or torch.device("cpu"))
        self._own_floats(model)
        if not self.pre_quantized:
            round_floats(model)
        if isinstance(config, ImportConfig):
            model.config.quantization_config = self.quantization_config = _settings_of(model)
            if (text := model.config.get_text_config(decoder=True)) is not model.config:
                vars(text).pop("quantization_config", None)
        self._reset()
        model.is_quantized = False  # It would forbid half() and float(), which do ours no harm.
        return model

    def _own_floats(self, model: Any) -> None:
        """They are views of the file, and would change if it were written over."""
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if name.rpartition(".")[2] == "packed" and name not in self._expected:
                continue
            dtype = tensor.dtype
            if dtype in (torch.float16, torch.bfloat16):  # transformers 5.0 casts none it renames.
                dtype = self._expected.get(name, tensor).dtype
            tensor.data = tensor.data.to(dtype, copy=tensor.is_cpu)

    def _require_sound(self, model: Any) -> None:
        places = set(getattr(model, "hf_device_map", {}).values())
        if len(places) > 1 or "disk" in places:
            raise tilery.Error(
                f"from_pretrained: device_map has {sorted(map(str, places))}, but a model with "
                "quantised layers must be on one device"
            )
        # transformers does not compare shapes for a quantiser.
        for name, tensor in model.state_dict().items():
            if tensor.shape != (wanted := self._expected.get(name, tensor).shape):
                raise tilery.Error(
                    f"size mismatch for {name}: it is {list(tensor.shape)}, "
                    f"but the config says {list(wanted)}"
                )

    def get_state_dict_and_metadata(self, model: Any, *args: Any, **options: Any) -> Any:
        # Conversions to a model's original layout cut and join weights, which codes do not survive.
        model._weight_conversions = []
        given = _state_to_save.get()
        return stored_state(model, narrowed(dict(model.state_dict() if given is None else given)))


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
    settings = _settings_of(model)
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
    is_ours = any(isinstance(layer, PackedLayer) for layer in model.modules())
    if not is_ours:
        return _save_pretrained(model, *args, **options)
    arguments = inspect.signature(_save_pretrained).bind(model, *args, **options).arguments
    before = _state_to_save.set(arguments.get("state_dict"))
    try:
        with lending_quantizer(model):
            return _save_pretrained(model, *args, **options)
    finally:
        _state_to_save.reset(before)


# transformers has no hook for a layer that someone put in a model by hand.
transformers.PreTrainedModel.save_pretrained = _save_with_quantizer  # type: ignore[method-assign,assignment]
