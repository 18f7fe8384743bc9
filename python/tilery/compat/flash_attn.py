"""flash-attn 2's calls, on the CPU or a GPU. See docs/fronts.md for what differs."""

import math
import sys
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

import tilery
from tilery._autograd import follow_writes
from tilery._ops.attention import rotate

__version__ = "2.8.3"  # The release whose arguments these follow.

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

# Much code imports the calls from there.
flash_attn_interface = sys.modules[f"{__name__}.flash_attn_interface"] = sys.modules[__name__]

# vLLM passes these. They tune flash-attn's own kernels, and cannot change the answer.
_HINTS = ("num_splits", "fa_version", "scheduler_metadata", "pack_gqa", "sm_margin")


def _refuse_unsupported(call: str, dropout_p: float, others: dict[str, Any]) -> None:
    if dropout_p:
        raise tilery.Error(f"{call}: dropout_p is {dropout_p}, but must be 0 for inference")
    for name, value in others.items():
        if name not in _HINTS and value is not None:
            raise tilery.Error(f"{call}: {name} is not supported")


def _window(window_size: Any) -> list[int] | None:
    """flash-attn reads any negative side as -1."""
    try:
        return None if window_size is None else [max(side, -1) for side in window_size]
    except TypeError:
        raise tilery.Error(
            f"flash_attn: window_size is {window_size!r}, but must be (left, right)"
        ) from None


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    window_size: Sequence[int] | None,
    softcap: float | None,
    with_lse: bool,
    **options: Any,
) -> Any:
    # flash-attn copies a tensor whose last axis is not dense.
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    window = _window(window_size)
    result = tilery.attention(
        q, k, v, window=window, softcap=softcap or None, return_lse=with_lse, **options
    )
    if not with_lse:
        return result
    out, lse = result
    return out, lse.masked_fill(lse == -math.inf, math.inf).transpose(-1, -2).contiguous()


def _lengths(call: str, name: str, cumulative: Tensor | None) -> Tensor:
    if not isinstance(cumulative, Tensor) or cumulative.ndim != 1 or len(cumulative) == 0:
        raise tilery.Error(f"{call}: {name} must be a tensor of batch + 1 offsets")
    # Reading a GPU's offsets would wait for it.
    if cumulative.is_cpu and not torch.compiler.is_compiling() and cumulative[0] != 0:
        raise tilery.Error(f"{call}: {name} starts at {int(cumulative[0])}, but must start at 0")
    return cumulative.diff()


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **others: Any,
) -> Any:
    """q is [B, S, H, D]. With `return_attn_probs`, returns (out, lse [B, H, S], None)."""
    _refuse_unsupported("flash_attn_func", dropout_p, others)
    options = {"scale": softmax_scale, "causal": causal, "alibi_slopes": alibi_slopes}
    result = _attend(q, k, v, window_size, softcap, return_attn_probs, **options)
    return (*result, None) if return_attn_probs else result


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_k: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    s_aux: Tensor | None = None,
    **others: Any,
) -> Any:
    """q is [tokens, H, D], and an lse [H, tokens]. The keyword-only arguments are vLLM's."""
    call = "flash_attn_varlen_func"
    _refuse_unsupported(call, dropout_p, others)
    if seqused_k is not None and block_table is None and cu_seqlens_k is not None:
        # Requests may leave gaps between them, so each token is taken as a page of its own.
        room = _lengths(call, "cu_seqlens_k", cu_seqlens_k)
        longest = (room.is_cuda and max_seqlen_k) or max(room.tolist(), default=0)
        block_table = cu_seqlens_k[:-1, None] + torch.arange(longest, device=room.device)
        block_table.masked_fill_(block_table >= cu_seqlens_k[1:, None], -1)
        k, v = k[:, None], v[:, None]
    result = _attend(
        q,
        k,
        v,
        window_size,
        softcap,
        return_attn_probs or return_softmax_lse,
        q_lens=_lengths(call, "cu_seqlens_q", cu_seqlens_q),
        kv_lens=_lengths(call, "cu_seqlens_k", cu_seqlens_k) if seqused_k is None else seqused_k,
        page_table=block_table,
        scale=softmax_scale,
        causal=causal,
        alibi_slopes=alibi_slopes,
        sinks=s_aux,
        out=out,
    )
    return (*result, None) if return_attn_probs else result


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] | None = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    **others: Any,
) -> Any:
    """Appends k and v, if given, to the cache in place; then attends to the cache."""
    call = "flash_attn_with_kvcache"
    _refuse_unsupported(call, 0, others)
    for cache in (k_cache, v_cache):
        follow_writes(cache)
    lens: Any = cache_seqlens
    if isinstance(lens, Integral):
        lens = torch.full((len(q),), int(lens), device=q.device)
    for name, value in (("cache_seqlens", lens), ("cache_batch_idx", cache_batch_idx)):
        if not (value is None or isinstance(value, Tensor)):
            raise tilery.Error(f"{call}: {name} is a {type(value).__name__}, but must be a tensor")
    if cache_batch_idx is not None:
        if block_table is not None:
            raise tilery.Error(f"{call}: give cache_batch_idx or block_table, not both")
        block_table = cache_batch_idx[:, None]  # Each row of the cache is one long page.
    elif block_table is None:
        k_cache, v_cache = k_cache[: len(q)], v_cache[: len(q)]
    options = {
        "page_table": block_table,
        "kv_starts": cache_leftpad,
        "scale": softmax_scale,
        "causal": causal,
        "alibi_slopes": alibi_slopes,
    }
    has_rotary = rotary_cos is not None or rotary_sin is not None
    if k is not None or v is not None or has_rotary:
        if k is None or v is None or lens is None:
            reason = "rotary_cos and rotary_sin need" if has_rotary else "appending needs"
            raise tilery.Error(f"{call}: {reason} all of k, v and cache_seqlens")
        # No query is asked, so this only checks: a bad call must leave the cache as it was.
        no_rows = q[:, :0]
        _attend(
            no_rows,
            k_cache,
            v_cache,
            window_size,
            softcap,
            False,
            kv_lens=lens + k.shape[1],
            **options,
        )
        k, v = k.contiguous(), v.contiguous()
        if has_rotary:
            angles = (rotary_cos, rotary_sin, lens)
            ordered = causal or max(_window(window_size) or [-1]) >= 0
            q = rotate(q.contiguous(), *angles, interleaved=rotary_interleaved, advance=ordered)
            k = rotate(k, *angles, interleaved=rotary_interleaved, advance=True)
        tilery.append_kv(k, v, k_cache, v_cache, cache_lens=lens, page_table=block_table)
        lens = lens + k.shape[1]
    return _attend(
        q, k_cache, v_cache, window_size, softcap, return_softmax_lse, kv_lens=lens, **options
    )


def _unpacked(name: str, packed: Tensor, count: int) -> tuple[Tensor, ...]:
    if packed.ndim < 4 or packed.shape[-3] != count:
        raise tilery.Error(
            f"flash_attn: {name} has shape {list(packed.shape)}, but must be [..., {count}, H, D]"
        )
    return packed.unbind(-3)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **options: Any) -> Any:
    q, k, v = _unpacked("qkv", qkv, 3)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    k, v = _unpacked("kv", kv, 2)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **options: Any
) -> Any:
    q, k, v = _unpacked("qkv", qkv, 3)
    lengths = (cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **options)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    k, v = _unpacked("kv", kv, 2)
    return flash_attn_varlen_func(q, k, v, *args, **options)
