from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from tilery import _core
from tilery._ops._calls import call, run_unplanned
from tilery._ops._plans import make_plan
from tilery._ops._types import Array, DType, Floats, IntegerRows, Integers, Target

Causal: TypeAlias = bool | Literal["top_left"]


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    q_lens: Integers | None = None,
    kv_lens: Integers | None = None,
    page_table: IntegerRows | None = None,
    causal: Causal | None = None,
    window: Sequence[int] | None = None,
    kv_starts: Integers | None = None,
    mask: Array | None = None,
    softcap: float | None = None,
    scale: float | None = None,
    alibi_slopes: Floats | None = None,
    sinks: Floats | None = None,
    k_scale: Floats | None = None,
    v_scale: Floats | None = None,
    invariant: bool | None = None,
    kv_origins: Integers | None = None,
    shared_prefix: int | None = None,
    return_lse: bool = False,
    plan: _core.Plan | None = None,
    out: Array | tuple[Array, Array] | None = None,
) -> Any:
    """softmax(scale * q k^T) v for each request and head. Returns o, or (o, lse).

    Args:
        q: packed [tokens, H, D] or padded [B, S, H, D]; float32, float16 or bfloat16.
        k, v: the same with Hkv heads or, with `page_table`, [pages, page_size, Hkv, D].
            Any strides will do if the last axis is dense. v's last axis may differ from k's.
        q_lens, kv_lens: each request's length, not cumulative. Default: all there is.
            CUDA tensors are read by the kernels, and never waited for.
        page_table: int32 or int64 [B, max_pages].
        causal: True aligns the diagonal to the bottom right, "top_left" to the top left.
            Default: False.
        window: (left, right) keys seen beside the diagonal; -1 for no limit.
        kv_starts: each request's first visible key, for left padding.
        mask: bool, True where visible, broadcast to [B, H, queries, keys].
        softcap: turns a score s into softcap * tanh(s / softcap).
        scale: defaults to 1 / sqrt(D).
        alibi_slopes: [H] or [B, H]. A score loses its slope for each step off the diagonal.
        sinks: [H]. The score of one more key, whose value is zero.
        k_scale, v_scale: for int8 k and v, which stand for k * k_scale and v * v_scale.
            float32, broadcast to k's shape less the last axis.
        invariant: give each token the bits that it has when it is decoded alone, however many
            queries its request has. Up to 16 queries have them anyway.
        kv_origins: the key that is each request's first token, where `kv_starts` does not say:
            if `mask` hides the padding, or (negative) if the cache has dropped the first keys.
        shared_prefix: all requests have their first keys, this many, in the same pages.
            They are then read once.
        return_lse: also return the natural log of each softmax's total, as float32.
        plan: from `plan_attention`. It supplies the lengths and options that are left out.

    Padding rows and queries that see no key give zeros, and an lse of -inf (or their sink).
    """
    # Spelt out, because locals() takes twice as long, and torch.compile cannot always trace it.
    arguments: dict[str, Any] = {
        "q": q,
        "k": k,
        "v": v,
        "q_lens": q_lens,
        "kv_lens": kv_lens,
        "page_table": page_table,
        "causal": causal,
        "window": window,
        "kv_starts": kv_starts,
        "mask": mask,
        "softcap": softcap,
        "scale": scale,
        "alibi_slopes": alibi_slopes,
        "sinks": sinks,
        "k_scale": k_scale,
        "v_scale": v_scale,
        "invariant": invariant,
        "kv_origins": kv_origins,
        "shared_prefix": shared_prefix,
        "return_lse": return_lse,
        "plan": plan,
        "out": out,
    }
    inputs = (q, k, v, softcap, scale, alibi_slopes, sinks, k_scale, v_scale)
    return call("attention", _core.run, arguments, inputs)


def plan_attention(
    *,
    q_lens: Integers,
    kv_lens: Integers,
    q_heads: int,
    kv_heads: int,
    head_dim: int,
    dtype: DType = "bfloat16",
    causal: Causal = False,
    window: Sequence[int] | None = None,
    kv_starts: Integers | None = None,
    value_dim: int | None = None,
    upper_bounds: bool = False,
    max_queries: int | None = None,
    cache_dtype: DType | None = None,
    invariant: bool = False,
    kv_origins: Integers | None = None,
    shared_prefix: int = 0,
    target: Target = "host",
) -> _core.Plan:
    """A plan for one batch. It serves every layer, whatever the layout, scale, cap or mask.

    `cache_dtype` is that of k and v: `dtype`, or "int8". Without it, the plan serves either.

    With `upper_bounds`, a GPU's plan serves every batch whose lengths are at most these, and add up
    to at most `max_queries` queries. The kernels read the true lengths, so a graph can replay it.
    """
    return make_plan("attention", locals())


def append_kv(
    k: Array,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    *,
    cache_lens: Integers,
    new_lens: Integers | None = None,
    page_table: IntegerRows | None = None,
    k_scale: Floats | None = None,
    v_scale: Floats | None = None,
    fixed_scales: bool = False,
    k_offset: Floats | None = None,
    rotary_cos: Array | None = None,
    rotary_sin: Array | None = None,
    rotary_interleaved: bool = True,
    q: Array | None = None,
) -> None:
    """Writes each request's new keys and values into its cache, after those that it has.

    Args:
        k, v: packed [tokens, Hkv, D] or padded [B, S, Hkv, D].
        k_cache, v_cache: [B, capacity, Hkv, D] or, with `page_table`, [pages, page_size, Hkv, D];
            of k's dtype, or int8.
        cache_lens: how many tokens each request holds so far.
        new_lens: how many it gains. Default: all there is.
        k_scale, v_scale: for an int8 cache; float32, with its shape less the last axis.
            Each new row writes its own: its largest magnitude over 127.
        fixed_scales: only read the scales, which may then be broadcast. Larger values are clipped.
        k_offset: for an int8 cache; float32 [D] or [Hkv, D], taken off each key before rounding.
        rotary_cos, rotary_sin: [positions, pairs], of k's dtype or float32. Each new key is turned
            by its place in the cache. Elements past the pairs stay as they are.
        rotary_interleaved: a pair is two neighbours, as in flash-attn. Llama and most models in
            transformers need False, where the two lie `pairs` apart.
        q: the new tokens' queries, laid out as k. They are turned likewise, in place.
    """
    arguments = {
        "k": k,
        "v": v,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "cache_lens": cache_lens,
        "new_lens": new_lens,
        "page_table": page_table,
        "k_scale": k_scale,
        "v_scale": v_scale,
        "fixed_scales": fixed_scales,
        "k_offset": k_offset,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "rotary_interleaved": rotary_interleaved,
        "q": q,
    }
    read, written = (k, v, q, k_offset, rotary_cos, rotary_sin), (k_cache, v_cache, q)
    if fixed_scales:
        call("append_kv", run_unplanned, arguments, (*read, k_scale, v_scale), written)
    else:
        call("append_kv", run_unplanned, arguments, read, (*written, k_scale, v_scale))


def merge_attention(
    states: Sequence[tuple[Array, Array]], *, out: Array | tuple[Array, Array] | None = None
) -> tuple[Any, Any]:
    """Combines the (o, lse) of the same queries over separate keys into that over all of them.

    A row whose lse is infinite, of either sign, has seen no key and counts for nothing.
    """
    pairs = states if isinstance(states, (tuple, list)) else ()
    inputs = [part for pair in pairs if isinstance(pair, (tuple, list)) for part in pair]
    merged: tuple[Any, Any] = call(
        "merge_attention", run_unplanned, {"states": states, "out": out}, inputs
    )
    return merged


def _run_rotate(op: str, arguments: dict[str, Any]) -> Any:
    return _core.rotate(arguments)


def rotate(
    x: Array, cos: Any, sin: Any, positions: Array, *, interleaved: bool, advance: bool
) -> Any:
    """flash_attn_with_kvcache's rotary embedding of x [B, S, H, D], at each request's position.

    With `advance`, each of a request's rows is one position further on than the last.
    """
    arguments = {
        "x": x,
        "rotary_cos": cos,
        "rotary_sin": sin,
        "cache_seqlens": positions,
        "rotary_interleaved": interleaved,
        "advance": advance,
    }
    return call("flash_attn_with_kvcache", _run_rotate, arguments, (x, cos, sin))
