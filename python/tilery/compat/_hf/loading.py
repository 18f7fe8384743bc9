"""Refuses a model that tilery cannot serve, when it is loaded or switched to tilery.

transformers asks nothing of an attention function at that time, so three of its methods are
wrapped. They do nothing new for a model with another attention.
"""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch
from transformers import PreTrainedModel

from tilery._core import Error
from tilery.compat._hf import layers
from tilery.compat._hf.attention import attend

NAME = "tilery"
INVARIANT_NAME = "tilery_invariant"

_PLAIN_LAYERS = {"full_attention", "sliding_attention"}

_OWN_CODE = "has attention code of its own, which tilery cannot replace"
_BIASES = "adds biases to its attention scores, but tilery can only show or hide a key"


def _always(module: Any) -> bool:
    return True


def _is_relative(module: Any) -> bool:
    return module.position_embeddings_type in ("relative", "relative_key")


def _has_layout_biases(module: Any) -> bool:
    return bool(
        module.config.has_relative_attention_bias or module.config.has_spatial_attention_bias
    )


# The modules of transformers that can add biases to attention scores, and when they do. Most put
# them in the mask, where nothing but running the model would show them.
_ADDS_BIASES: dict[str, Callable[[Any], bool]] = {
    "BeitRelativePositionBias": _always,
    "DogeAttention": _always,
    "EsmFold2DiffusionAttention": _always,
    "FalconAttention": lambda module: module.config.alibi,
    "GraniteSpeech5EncoderAttention": _always,
    "LayoutLMv3SelfAttention": _has_layout_biases,
    "NemotronAsrStreamingEncoderAttention": _always,
    "ParakeetEncoderAttention": _always,
    "Phi4MultimodalAudioAttention": _always,
    "Sam3DetrDecoder": _always,
    "Sam3LiteTextDetrDecoder": _always,
    "SeamlessM4TConformerSelfAttention": _is_relative,
    "SeamlessM4Tv2ConformerSelfAttention": _is_relative,
    "SwinAttention": _always,
    "Wav2Vec2BertSelfAttention": _is_relative,
    "Wav2Vec2ConformerSelfAttention": _is_relative,
}


def _refusal(model: PreTrainedModel, reason: str) -> Error:
    name = model.config.model_type or type(model).__name__
    return Error(f'transformers: {name} {reason}; use attn_implementation="eager" for it')


def _is_ours(config: Any) -> bool:
    return getattr(config, "_attn_implementation", None) in (NAME, INVARIANT_NAME)


def _parts(
    module: torch.nn.Module, owner: PreTrainedModel, config: Any
) -> Iterator[tuple[torch.nn.Module, PreTrainedModel, Any]]:
    """Each module, with the nearest model around it, and the config that picks its attention."""
    owner = module if isinstance(module, PreTrainedModel) else owner
    if hasattr(getattr(module, "config", None), "_attn_implementation"):
        config = module.config
    yield module, owner, config
    for child in module.children():
        yield from _parts(child, owner, config)


def _obstacle(layer: torch.nn.Module, owner: PreTrainedModel) -> str | None:
    """Why tilery cannot stand in for this layer's eager attention."""
    for base in type(layer).__mro__:
        if base.__name__ in _ADDS_BIASES and base.__module__.startswith("transformers."):
            return _BIASES if _ADDS_BIASES[base.__name__](layer) else None
        if base.__name__ == "MiniMaxM3VLAttention" and layer.indexer is not None:
            return "hands the blocks of keys that it picks to kernels of its own"
        if base.__name__ in ("GroundingDinoModel", "MMGroundingDinoModel"):
            return "makes a boolean mask, which its eager attention adds to the scores as a bias"
    if unknown := layers.options_passed(type(layer)) - set(inspect.signature(attend).parameters):
        return f"passes {min(unknown)} to its attention, which tilery does not support"
    eager = layers.eager_functions(type(layer))
    is_vouched_for = owner._supports_attention_backend or owner._supports_sdpa
    if not is_vouched_for and any(not f.__module__.startswith("transformers.") for f in eager):
        return (
            "has an eager attention function of its own, and does not say with "
            "_supports_attention_backend = True that another may stand in for it"
        )
    return None


def _refuse_lost_documents(model: PreTrainedModel, args: Any, options: dict[str, Any]) -> None:
    offsets = options.get("cu_seq_lens_q")
    if offsets is None or offsets.shape[0] <= 2 or not _is_ours(model.config):
        return
    # Only then does transformers find the documents by itself.
    has_positions = options.get("position_ids") is not None
    is_plain = all(options.get(x) is None for x in ("attention_mask", "cache", "past_key_values"))
    if not (has_positions and is_plain and options.get("use_cache") is False):
        raise Error(
            f"transformers: {type(model).__name__} does not pass cu_seq_lens_q on to its "
            "attention; give position_ids and use_cache=False, and no attention_mask or cache"
        )


def _refuse_documents(model: PreTrainedModel, args: Any, options: dict[str, Any]) -> None:
    offsets = options.get("cu_seq_lens_q")
    if offsets is not None and offsets.shape[0] > 2 and _is_ours(model.config):
        raise Error(
            f"transformers: {type(model).__name__} cannot keep the documents of cu_seq_lens_q "
            "apart, since more than attention looks along its rows; give each a row of its own"
        )


def _announce_drafts(
    model: PreTrainedModel, args: Any, options: dict[str, Any]
) -> tuple[Any, dict[str, Any]] | None:
    """Assisted generation feeds the prompt and its first drafts together.

    It asks for the logits of the drafts and of the token before them, which is how they are known.
    """
    wanted = options.get("logits_to_keep")
    if not isinstance(wanted, int) or wanted <= 1 or not _is_ours(model.config):
        return None
    return args, options | {"drafts": wanted - 1}


def _can_be_told_of_drafts(model: PreTrainedModel) -> bool:
    parameters = inspect.signature(model.forward).parameters
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return "logits_to_keep" in parameters and passes_on and model._supports_attention_backend


def _looks_along_rows(model: PreTrainedModel) -> bool:
    """Whether it mixes a row's tokens outside attention, or counts them from the row's start."""
    text = model.config.get_text_config()
    if model.config is not text:
        return False  # Its language model is asked in turn.
    kinds = getattr(text, "layer_types", None) or ()
    if not {*kinds} <= _PLAIN_LAYERS or getattr(text, "attn_temperature_tuning", False):
        return True
    own = [
        part
        for part, owner, config in _parts(model, model, text)
        if owner is model and config is text
    ]
    attentions = [part for part in own if layers.calls_tilery(type(part))]
    if not any(
        getattr(x, "is_causal", False) or getattr(x, "is_decoder", False) for x in attentions
    ):
        return False
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    return not takes_positions or any(isinstance(part, torch.nn.Conv1d) for part in own)


def _loses_documents(model: PreTrainedModel) -> bool:
    """Whether `cu_seq_lens_q` is dropped on its way to a causal attention over text."""
    text, parts = model.config.get_text_config(), _parts(model, model, model.config)
    kinds: dict[torch.nn.Module, type] = {x: type(x) for x, _, config in parts if config is text}
    droppers = (module for module, kind in kinds.items() if layers.drops_keywords(kind))
    below = (part for module in droppers for part in module.modules())
    return any(getattr(x, "is_causal", False) and layers.calls_tilery(type(x)) for x in below)


def _review(model: PreTrainedModel) -> None:
    """Gives eager attention to the parts that need it. The language model must not be one."""
    parts = [part for part in _parts(model, model, model.config) if _is_ours(part[2])]
    callers = [part for part in parts if layers.calls_tilery(type(part[0]))]
    blocked = [(config, why) for layer, owner, config in parts if (why := _obstacle(layer, owner))]
    served = {id(config) for _, _, config in callers} - {id(config) for config, _ in blocked}
    for config, reason in blocked:
        if not served or config is model.config or config is model.config.get_text_config():
            raise _refusal(model, reason)
    if not served and any(re.search("Attention|Attn", type(part[0]).__name__) for part in parts):
        raise _refusal(model, _OWN_CODE)
    for config, _ in blocked:
        config._attn_implementation_internal = "eager"
    if _can_be_told_of_drafts(model) and _announce_drafts not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_announce_drafts, with_kwargs=True)
    for owner in {owner for _, owner, _ in parts}:
        if {_refuse_documents, _refuse_lost_documents} & {*owner._forward_pre_hooks.values()}:
            continue
        if _looks_along_rows(owner):
            owner.register_forward_pre_hook(_refuse_documents, with_kwargs=True)
        elif _loses_documents(owner):
            owner.register_forward_pre_hook(_refuse_lost_documents, with_kwargs=True)


def _is_being_built_into_another(model: PreTrainedModel) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    builders = (
        frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "__init__"
    )
    return any(isinstance(other, PreTrainedModel) and other is not model for other in builders)


def _picks_layers_by_name(model: PreTrainedModel) -> bool:
    """Such a model has a table of attention classes, in which it would not find tilery."""
    files = (sys.modules.get(base.__module__) for base in type(model).__mro__)
    values = (value for file in files if file for value in vars(file).values())
    tables = (value for value in values if isinstance(value, dict) and NAME not in value)
    return any(isinstance(table.get("eager"), type) for table in tables)


def install() -> None:
    start, finish = PreTrainedModel.__init__, PreTrainedModel.post_init
    switch = PreTrainedModel.set_attn_implementation

    @wraps(start)
    def checked_start(model: PreTrainedModel, *args: Any, **options: Any) -> None:
        start(model, *args, **options)
        if _is_ours(model.config) and _picks_layers_by_name(model):
            raise _refusal(model, _OWN_CODE)

    @wraps(finish)
    def checked_finish(model: PreTrainedModel) -> None:
        if _asks_for_us(model.config) and not _is_being_built_into_another(model):
            _review(model)
        finish(model)  # type: ignore[no-untyped-call]

    @wraps(switch)
    def checked_switch(
        model: PreTrainedModel, attn_implementation: Any, *args: Any, **options: Any
    ) -> None:
        configs = _configs(model.config) + [part[2] for part in _parts(model, model, model.config)]
        before = [config._attn_implementation for config in configs]
        switch(model, attn_implementation, *args, **options)
        if attn_implementation in (NAME, INVARIANT_NAME):
            # transformers skips a class whose source it cannot read, or whose file has no layer.
            for config in configs:
                config._attn_implementation_internal = attn_implementation
        try:
            if _asks_for_us(model.config):
                _review(model)
        except Error:
            for config, name in zip(configs, before, strict=True):
                config._attn_implementation_internal = name
            raise

    PreTrainedModel.__init__ = checked_start  # type: ignore[method-assign,assignment]
    PreTrainedModel.post_init = checked_finish  # type: ignore[method-assign]
    PreTrainedModel.set_attn_implementation = checked_switch  # type: ignore[method-assign,assignment]


def _configs(config: Any) -> list[Any]:
    inner = (getattr(config, name, None) for name in config.sub_configs)
    return [
        config,
        *(each for part in inner if hasattr(part, "sub_configs") for each in _configs(part)),
    ]


def _asks_for_us(config: Any) -> bool:
    return any(map(_is_ours, _configs(config)))
