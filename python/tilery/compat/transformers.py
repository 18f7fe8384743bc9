"""Importing this lets Hugging Face models take `attn_implementation="tilery"`.

It also saves and loads models whose linear layers are quantised.
"""

from typing import Any

import torch
import transformers
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import tilery
from tilery._torch.checkpoint import load_quantized, save_quantized
from tilery._torch.layers import aligned
from tilery._torch.quantizer import TileryConfig

__all__ = ["TileryConfig", "load_quantized", "save_quantized"]

# Keywords that would change the result. Models pass many more, which do not.
_UNSUPPORTED = ("position_bias", "head_mask", "indices", "block_indices")


def _as_visibility(mask: torch.Tensor) -> torch.Tensor:
    """A caller's own mask may be additive: 0 where visible, and vastly negative elsewhere."""
    if not mask.is_floating_point():
        return mask
    visible = mask == 0
    if not (visible | (mask <= -1e4)).all():
        raise tilery.Error(
            "transformers: attention_mask holds biases, but tilery can only show or hide a key; "
            'use attn_implementation="sdpa" for this model'
        )
    return visible


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if dropout:
        raise tilery.Error(f"transformers: dropout is {dropout}, but must be 0; call model.eval()")
    for name in _UNSUPPORTED:
        if options.get(name) is not None:
            raise tilery.Error(
                f"transformers: this model passes {name}, which tilery does not support; "
                'use attn_implementation="sdpa" for it'
            )
    if torch.is_autocast_enabled(query.device.type):  # Which casts SDPA's arguments too.
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if sinks is None:
        sinks = s_aux
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    if attention_mask is not None:
        attention_mask = _as_visibility(attention_mask[..., : key.shape[2]])
    # A mask says everything. Without one, a static cache's empty slots lie to the right.
    causal = is_causal and attention_mask is None and query.shape[2] > 1
    out = tilery.attention(
        query.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        causal="top_left" if causal else False,
        mask=attention_mask,
        softcap=softcap,
        scale=scaling,
        sinks=None if sinks is None else aligned(sinks),
    )
    return out, None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_own_attention(model_type: str) -> bool:
    name = MODEL_MAPPING_NAMES.get(model_type)
    return isinstance(name, str) and not getattr(transformers, name)._can_set_attn_implementation()


def _mask(*args: Any, config: Any = None, **options: Any) -> Any:
    # Such a model would misread this mask, and without a word see the future.
    if config is not None and _has_own_attention(config.model_type):
        raise tilery.Error(
            f"transformers: {config.model_type} has attention code of its own, which tilery cannot "
            'replace; use attn_implementation="eager" for it'
        )
    return sdpa_mask(*args, config=config, **options)


AttentionInterface.register("tilery", _attend)
# Without this, no mask would be made, and padding would be attended to.
AttentionMaskInterface.register("tilery", _mask)
