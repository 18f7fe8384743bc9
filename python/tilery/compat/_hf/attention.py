"""The attention function that transformers calls."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from tilery._core import Error
from tilery._ops.attention import attention
from tilery._torch.layers import aligned
from tilery.compat._hf import layers
from tilery.compat._hf.masks import LazyMask, Pattern, pattern_of
from tilery.compat._hf.sentences import attend_as_alone
from tilery.compat._values import can_read

# Keywords that any model may pass on, and that cannot change what attention gives.
_HARMLESS = frozenset(
    {"position_ids", "cache_position", "use_cache", "max_length_q", "max_length_k", "seq_idx"}
    | {"output_hidden_states", "output_router_logits", "return_dict", "num_items_in_batch"}
    | {"deterministic"}
)
# The keys that a sparse attention picked. Eager attention finds them in the mask instead.
_SELECTIONS = ("indices", "block_indices")


def _refuse(problem: str) -> NoReturn:
    raise Error(f'transformers: {problem}; use attn_implementation="eager" for that')


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _ignores(layer: type, keyword: str) -> bool:
    return layers.ignores(layer, keyword)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _means_is_causal(layer: type) -> bool:
    return layers.means_is_causal(layer)


def _check_keywords(module: torch.nn.Module, mask: Tensor | None, keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if value is None or name in _HARMLESS:
            continue
        is_left_out = name in _SELECTIONS and (mask is None or isinstance(mask, LazyMask))
        if is_left_out or not _ignores(type(module), name):
            _refuse(f"{type(module).__name__} passes {name}, which tilery does not support")


def _unmasked(
    module: torch.nn.Module, queries: int, keys: int, is_causal: bool | None, window: int | None
) -> Pattern:
    """For a layer that is given no mask. The diagonal starts at the top left, as in SDPA."""
    if is_causal is None:
        is_causal = getattr(module, "is_causal", False) and _means_is_causal(type(module))
    is_local = window is not None and not _ignores(type(module), "sliding_window")
    band = (window - 1, window - 1) if window and is_local else None
    if is_causal and 1 < queries != keys:
        return Pattern(keys, "top_left", band)
    return Pattern(keys, bool(is_causal), band)


def _attends_across(module: torch.nn.Module) -> bool:
    """Such a layer's mask is about the encoder, and does not say which queries are padding."""
    in_decoder = getattr(module, "is_decoder", False) and not getattr(module, "is_causal", True)
    return bool(in_decoder or getattr(module, "is_cross_attention", False))


def _dense_rows(x: Tensor, batch: int, dtype: torch.dtype) -> Tensor:
    """[B or 1, H, S, D] as [B, S, H, D]."""
    if x.dtype != dtype:
        x = x.to(dtype)
    if x.stride(-1) != 1:
        x = x.contiguous()
    return (x if x.shape[0] == batch else x.expand(batch, -1, -1, -1)).transpose(1, 2)


def _document_of_each(offsets: Tensor, batch: int, tokens: int, device: torch.device) -> Tensor:
    places = torch.arange(batch * tokens, device=device)
    return torch.searchsorted(offsets.to(places), places, right=True).view(batch, tokens)


def _check_offsets(name: str, offsets: Tensor, tokens: int) -> None:
    if can_read(offsets) and (offsets[0] != 0 or offsets[-1] != tokens):
        raise Error(
            f"transformers: {name} runs from {int(offsets[0])} to {int(offsets[-1])}, "
            f"but must run from 0 to the {tokens} tokens that attention sees"
        )


def _attend_apart(
    q: Tensor, k: Tensor, v: Tensor, pattern: Pattern, of_q: Tensor, of_k: Tensor, **terms: Any
) -> Any:
    """For documents that are laid end to end. `of_q` and `of_k` are their offsets."""
    batch, queries = q.shape[:2]
    _check_offsets("cu_seq_lens_q", of_q, batch * (pattern.dropped + queries))
    _check_offsets("cu_seq_lens_k", of_k, batch * k.shape[1])
    if pattern.visible is None and batch == 1 and (pattern.causal or not pattern.dropped):
        terms.update(
            {"q_lens": (of_q - pattern.dropped).clamp(min=0).diff(), "kv_lens": of_k.diff()}
        )
        out = attention(q[0], k[0], v[0], causal=pattern.causal, window=pattern.window, **terms)
        return out[None]
    of_query = _document_of_each(of_q, batch, pattern.dropped + queries, q.device)
    of_key = _document_of_each(of_k, batch, k.shape[1], q.device)
    together = of_query[:, None, pattern.dropped :, None] == of_key[:, None, None, :]
    return attention(q, k, v, mask=together & pattern.as_booleans(queries, q.device), **terms)


def _average_where_blind(out: Tensor, lse: Tensor, value: Tensor) -> Tensor:
    """Eager attention gives the mean of all values to a query that sees no key, such as padding.

    Some models, such as BLT, mix those rows into the others.
    """
    is_blind = lse.isneginf()
    if can_read(is_blind) and not is_blind.any():
        return out
    means = value.mean(2).repeat_interleave(out.shape[2] // value.shape[1], dim=1)
    return torch.where(is_blind[..., None], means[:, None].to(out.dtype), out)


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    output_attentions: bool | None = None,
    invariant: bool = False,
    drafts: int = 0,
    **keywords: Any,
) -> tuple[Tensor, None]:
    """Takes [B, H, S, D] and gives [B, S, H, D]. A mask overrides `is_causal` and the window."""
    if dropout:
        raise Error(f"transformers: dropout is {dropout}, but must be 0; call model.eval()")
    if output_attentions:
        _refuse("output_attentions is True, but tilery never holds the attention weights")
    _check_keywords(module, attention_mask, keywords)

    queries, keys = query.shape[2], key.shape[2]
    if attention_mask is not None:
        pattern = pattern_of(attention_mask, queries, keys)
    else:
        pattern = _unmasked(module, queries, keys, is_causal, sliding_window)

    device = query.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else query.dtype
    batch = max(query.shape[0], key.shape[0])
    q, k, v = (_dense_rows(x, batch, dtype) for x in (query, key, value))
    if pattern.keys < keys:
        k, v = k[:, : pattern.keys], v[:, : pattern.keys]
    sinks = s_aux if sinks is None else sinks
    terms: dict[str, Any] = {"scale": scaling, "softcap": softcap}
    terms["invariant"] = invariant or (q.is_cpu and _attends_across(module))
    terms["sinks"] = None if sinks is None else aligned(sinks)

    if cu_seq_lens_q is not None and cu_seq_lens_q.shape[0] > 2:
        of_k = cu_seq_lens_q if cu_seq_lens_k is None else cu_seq_lens_k
        return _attend_apart(q, k, v, pattern, cu_seq_lens_q, of_k, **terms), None
    terms.update({"causal": pattern.causal, "window": pattern.window, "mask": pattern.visible})
    if q.is_cpu and pattern.causal is True and 0 < drafts < queries:
        terms["drafts"] = drafts
    # In a decode step, the one query sees its own key.
    if pattern.visible is None or (queries == 1 and getattr(module, "is_causal", False)):
        return attend_as_alone(q, k, v, pattern.sentences, **terms), None
    out, lse = attend_as_alone(q, k, v, pattern.sentences, return_lse=True, **terms)
    return _average_where_blind(out, lse, value), None
