"""flash-attn 2's attention calls."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

import tilery
from tilery._ops.attention import rotate
from tilery._torch.autograd import follow_writes
from tilery.compat._values import can_read

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

# vLLM passes these. They tune flash-attn's own kernels, and cannot change the answer.
_HINTS = ("num_splits", "fa_version", "scheduler_metadata", "pack_gqa", "sm_margin")
# It also passes these, which do nothing unless the inputs are float8. Those are refused.
_DESCALES = ("q_descale", "k_descale", "v_descale")
# Features that tilery lacks, with the value that turns each off.
_OFF = {"cp_world_size": 1, "cp_rank": 0, "attention_chunk": 0}


def _refuse_unsupported(call: str, dropout_p: float, others: dict[str, Any]) -> None:
    if dropout_p:
        raise tilery.Error(f"{call}: dropout_p is {dropout_p}, but must be 0 for inference")
    for name, value in others.items():
        if value is None or name in _HINTS or name in _DESCALES:
            continue
        if name not in _OFF:
            raise tilery.Error(f"{call}: {name} is not supported")
        if value != _OFF[name]:
            raise tilery.Error(f"{call}: {name} is {value}, but only {_OFF[name]} is supported")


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
    cap = None if not softcap or (isinstance(softcap, Real) and softcap < 0) else softcap
    result = tilery.attention(q, k, v, window=window, softcap=cap, return_lse=with_lse, **options)
    if not with_lse:
        return result
    out, lse = result
    return out, lse.masked_fill(lse == -math.inf, math.inf).transpose(-1, -2).contiguous()


def _split(name: str, offsets: Tensor | None, packed: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each request's length, and how many rows follow the last. None if none is known to."""
    subject = f"flash_attn_varlen_func: {name}"
    if not isinstance(offsets, Tensor) or offsets.ndim != 1 or offsets.shape[0] == 0:
        raise tilery.Error(f"{subject} must be a tensor of batch + 1 offsets")
    is_packed, rows = packed.ndim == 3, packed.shape[0]
    if can_read(offsets):
        first, last = int(offsets[0]), int(offsets[-1])
        if first != 0:
            raise tilery.Error(f"{subject} starts at {first}, but must start at 0")
        if is_packed and last > rows:
            raise tilery.Error(f"{subject} ends at {last}, but there are only {rows} rows")
        is_packed = is_packed and last < rows
    return offsets.diff(), (rows - offsets[-1:] if is_packed else None)


def _skip_unused(room: Tensor, seqused_k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """kv_lens and kv_starts that make each request's unused keys the next one's left padding.

    Also returns how many the last request leaves.
    """
    subject = "flash_attn_varlen_func: seqused_k"
    if seqused_k.shape != room.shape:
        raise tilery.Error(f"{subject} must hold {room.shape[0]} lengths, one for each request")
    used = seqused_k.to(room.device)
    if can_read(room):
        for request in ((used < 0) | (used > room)).nonzero().flatten().tolist():
            raise tilery.Error(
                f"{subject}[{request}] is {int(used[request])}, but must be 0 to "
                f"{int(room[request])}, the room that cu_seqlens_k gives it"
            )
    gaps = pad(room - used, (1, 0))
    return gaps[:-1] + used, gaps[:-1], gaps[-1:]


def _with_filler(
    requests: dict[str, Any], spare_queries: Tensor | None, spare_keys: Tensor | None
) -> dict[str, Any]:
    """Gives the spare rows to one more request, whose keys are all padding. So it gives zeros."""
    filled, batch = dict(requests), requests["q_lens"].shape[0]
    if spare_keys is not None and filled["kv_starts"] is None:
        filled["kv_starts"] = torch.zeros_like(filled["kv_lens"])
    for name, ndim, last in [
        ("q_lens", 1, spare_queries),
        ("kv_lens", 1, spare_keys),
        ("kv_starts", 1, spare_keys),
        ("page_table", 2, None),
        ("alibi_slopes", 2, None),
    ]:
        if filled[name] is None or (own := torch.as_tensor(filled[name])).ndim != ndim:
            continue
        if own.shape[0] == batch:
            row = own.new_zeros(1, *own.shape[1:]) if last is None else last.to(own)
            filled[name] = torch.cat([own, row])
        elif name != "alibi_slopes" or own.shape[0] != 1:
            raise tilery.Error(
                f"flash_attn_varlen_func: cu_seqlens_q has {batch} requests, "
                f"but {name} has {own.shape[0]}"
            )
    return filled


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
    """Computes attention on a padded batch, with flash-attn's arguments.

    Unlike flash-attn's, it also takes float32 and any head size, and has no gradient.

    Args:
        q: `[B, S, H, D]`, in float32, float16 or bfloat16.
        k: `[B, Sk, Hkv, D]`, of the same dtype.
        v: Laid out as `k`.

    Returns:
        `[B, S, H, D]`. With `return_attn_probs` it is `(out, lse, None)`, where `lse` is float32
            `[B, H, S]`.

    Raises:
        tilery.Error: If `dropout_p` is not 0, an argument is not supported, or shapes disagree.
    """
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
    """Computes attention on packed requests, and is otherwise as `flash_attn_func`.

    The keyword-only arguments are vLLM's. Rows past the last offset give zeros.

    Args:
        q: `[tokens, H, D]`, in float32, float16 or bfloat16.
        k: `[keys, Hkv, D]` or, with `block_table`, `[pages, page_size, Hkv, D]`.
        v: Laid out as `k`.
        cu_seqlens_q: `[B + 1]`, where each request's queries begin.
        cu_seqlens_k: The same for keys.
        max_seqlen_q: Not needed.
        max_seqlen_k: Not needed.
        block_table: `[B, max_pages]`, each request's pages.
        seqused_k: `[B]`, how many keys each request uses.
        s_aux: `[H]`, the `sinks` of `tilery.attention`.

    Returns:
        `[tokens, H, D]`. With `return_softmax_lse` it is `(out, lse)`, and with `return_attn_probs`
            it is `(out, lse, None)`. `lse` is float32 `[H, tokens]`.

    Raises:
        tilery.Error: As `flash_attn_func` does. Also if the offsets do not start at 0, or end past
            the rows.
    """
    _refuse_unsupported("flash_attn_varlen_func", dropout_p, others)
    q_lens, spare_queries = _split("cu_seqlens_q", cu_seqlens_q, q)
    kv_lens, kv_starts, spare_keys = seqused_k, None, None
    has_packed_keys = block_table is None and k.ndim == 3
    if seqused_k is None or has_packed_keys:
        if seqused_k is not None and cu_seqlens_k is None:
            cu_seqlens_k = pad(torch.as_tensor(seqused_k).cumsum(0), (1, 0))
        kv_lens, spare_keys = _split("cu_seqlens_k", cu_seqlens_k, k)
        if seqused_k is not None:
            kv_lens, kv_starts, unused = _skip_unused(kv_lens, torch.as_tensor(seqused_k))
            spare_keys = unused if spare_keys is None else unused + spare_keys
    options: dict[str, Any] = {"q_lens": q_lens, "kv_lens": kv_lens, "kv_starts": kv_starts}
    options.update({"page_table": block_table, "alibi_slopes": alibi_slopes})
    can_grow = q.ndim == 3 and (has_packed_keys or block_table is not None)  # No batch axis.
    if can_grow and (spare_queries is not None or spare_keys is not None):
        options = _with_filler(options, spare_queries, spare_keys)
    options.update({"scale": softmax_scale, "causal": causal, "sinks": s_aux, "out": out})
    with_lse = return_attn_probs or return_softmax_lse
    result = _attend(q, k, v, window_size, softcap, with_lse, **options)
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
    """Appends `k` and `v`, if they are given, to the cache in place. Then attends to the cache.

    It takes flash-attn's arguments, and also float32 and any head size or page size.

    Args:
        q: `[B, S, H, D]`, in float32, float16 or bfloat16.
        k_cache: `[B, capacity, Hkv, D]` or, with `block_table`, `[pages, page_size, Hkv, D]`.
        v_cache: Laid out as `k_cache`.
        k: `[B, new tokens, Hkv, D]`.
        v: Laid out as `k`.
        cache_seqlens: One integer or `[B]`, how many tokens each request holds so far.

    Returns:
        `[B, S, H, D]`. With `return_softmax_lse` it is `(out, lse)`, where `lse` is float32
            `[B, H, S]`.

    Raises:
        tilery.Error: If an argument is not supported, a token would not fit, or two requests would
            append to the same place.
    """
    call = "flash_attn_with_kvcache"
    _refuse_unsupported(call, 0, others)
    for cache in (k_cache, v_cache):
        follow_writes(cache)
    lens: Any = cache_seqlens
    if isinstance(lens, (Integral, torch.SymInt)):
        lens = q.new_full(q.shape[:1], cast(int, lens), dtype=torch.int64)
    for name, value in (("cache_seqlens", lens), ("cache_batch_idx", cache_batch_idx)):
        if not (value is None or isinstance(value, Tensor)):
            raise tilery.Error(f"{call}: {name} is a {type(value).__name__}, but must be a tensor")
    if cache_batch_idx is not None:
        if block_table is not None:
            raise tilery.Error(f"{call}: give cache_batch_idx or block_table, not both")
        block_table = cache_batch_idx[:, None]  # Each row of the cache is one long page.
    elif block_table is None:
        k_cache, v_cache = k_cache[: q.shape[0]], v_cache[: q.shape[0]]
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
    """Calls `flash_attn_func` on the parts of `qkv`, which is `[B, S, 3, H, D]`."""
    q, k, v = _unpacked("qkv", qkv, 3)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    """Calls `flash_attn_func` on `q` and the parts of `kv`, which is `[B, Sk, 2, Hkv, D]`."""
    k, v = _unpacked("kv", kv, 2)
    return flash_attn_func(q, k, v, *args, **options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **options: Any
) -> Any:
    """Calls `flash_attn_varlen_func` on the parts of `qkv`, which is `[tokens, 3, H, D]`."""
    q, k, v = _unpacked("qkv", qkv, 3)
    lengths = (cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **options)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Any:
    """Calls `flash_attn_varlen_func` on `q` and the parts of `kv`, `[keys, 2, Hkv, D]`."""
    k, v = _unpacked("kv", kv, 2)
    return flash_attn_varlen_func(q, k, v, *args, **options)
