"""Gives each sentence of a batch the bits that it has alone.

A mask hides padding from the arithmetic, but not from the planner. That cuts keys into blocks from
a request's first token on, and picks a kernel by how many queries it has. So it is told both.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilery._ops.attention import attention
from tilery.compat._values import can_read

# Unless it is asked to, no kernel that rounds as decode does takes more queries than this.
SHORT = 64


class Sentences(NamedTuple):
    """One number for each row of the batch."""

    origins: Tensor  # The key that is its first token; negative, if the cache has dropped that.
    queries: Tensor | None = None  # How many of its queries are not padding. Default: all.


def in_padding_mask(
    mask: Tensor | None, batch: int, kv_offset: Any, keys: int, q_offset: Any, queries: int
) -> Sentences | None:
    """`mask` is [B, tokens], from the very first token. The offsets count in the same way."""
    if mask is None or mask.ndim != 2 or mask.shape[1] == 0:
        is_whole = isinstance(kv_offset, int) and kv_offset == 0
        return None if is_whole else Sentences(torch.zeros(batch, dtype=torch.int64) - kv_offset)
    is_real = mask.bool()
    origins = (is_real.int().argmax(1) - kv_offset).clamp(max=keys)
    if queries <= SHORT:
        return Sentences(origins)
    places = torch.arange(mask.shape[1]) - q_offset
    return Sentences(origins, (is_real & (places >= 0) & (places < queries)).sum(1))


def in_visible(visible: Tensor, queries: int, keys: int) -> Sentences | None:
    """For a model's own mask, [B, H, queries, keys]. What no query sees is taken for padding."""
    if not visible.is_cpu or visible.ndim != 4 or visible.shape[3] != keys or keys == 0:
        return None
    is_real = visible.any(2).any(1)
    is_square = SHORT < queries == keys
    return Sentences(is_real.int().argmax(1), is_real.sum(1) if is_square else None)


def _attend_with_drafts(
    q: Tensor, k: Tensor, v: Tensor, sentences: Sentences | None, drafts: int, **terms: Any
) -> Any:
    """Causal. What comes before the drafts gets the bits that it would get without them."""
    mask, before = terms["mask"], None
    if sentences is not None:
        queries = None if sentences.queries is None else sentences.queries - drafts
        before = Sentences(sentences.origins.clamp(max=k.shape[1] - drafts), queries)
    first_terms: dict[str, Any] = terms | {"mask": None if mask is None else mask[..., :-drafts]}
    first = attend_as_alone(q[:, :-drafts], k[:, :-drafts], v[:, :-drafts], before, **first_terms)
    last = attend_as_alone(q[:, -drafts:], k, v, sentences, **terms | {"invariant": True})
    if terms.get("return_lse"):
        return torch.cat([first[0], last[0]], 1), torch.cat([first[1], last[1]], 1)
    return torch.cat([first, last], 1)


def attend_as_alone(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sentences: Sentences | None,
    *,
    invariant: bool,
    drafts: int = 0,
    **terms: Any,
) -> Any:
    """tilery.attention. Short sentences are invariant, or padding would change their kernel."""
    if not q.is_cpu:
        return attention(q, k, v, invariant=invariant, **terms)
    batch, queries = q.shape[:2]
    if drafts and queries > SHORT and not invariant:
        return _attend_with_drafts(q, k, v, sentences, drafts, invariant=False, **terms)
    if sentences is not None and sentences.origins.shape[0] != batch:
        sentences = None
    terms["kv_origins"] = None if sentences is None else sentences.origins
    if invariant or queries <= SHORT:
        return attention(q, k, v, invariant=True, **terms)
    if sentences is None or sentences.queries is None:
        return attention(q, k, v, **terms)
    is_short = sentences.queries <= SHORT
    if can_read(is_short) and (is_short.all() or not is_short.any()):
        return attention(q, k, v, invariant=bool(is_short[0]), **terms)

    # Each call passes over the other's rows.
    short = attention(q, k, v, q_lens=is_short * queries, invariant=True, **terms)
    long = attention(q, k, v, q_lens=~is_short * queries, **terms)
    if not terms.get("return_lse"):
        return torch.where(is_short[:, None, None, None], short, long)
    return (
        torch.where(is_short[:, None, None, None], short[0], long[0]),
        torch.where(is_short[:, None, None], short[1], long[1]),
    )
