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
    """Computes `softmax(scale * q k^T) v` for each request and head.

    There are B requests, H query heads and Hkv key heads, each of size D. Any strides will do if
    the last axis is dense. Padding rows, and queries that see no key, give zeros.

    Args:
        q: Packed `[tokens, H, D]` or padded `[B, S, H, D]`, in float32, float16 or bfloat16.
        k: Packed or padded, with Hkv heads. With `page_table` it is `[pages, page_size, Hkv, D]`.
            It has the dtype of `q`, or int8. On a CPU, a float32 `q` also takes float16 or
            bfloat16.
        v: Laid out as `k`, and of its dtype. Its last axis may differ.
        q_lens: `[B]`, each request's number of queries, not cumulative. By default, all there are.
        kv_lens: The same for keys. Lengths in a CUDA tensor are read only by the kernels.
        page_table: int32 or int64 `[B, max_pages]`, each request's pages.
        causal: Hides the keys after the diagonal. `True` aligns the diagonal to the bottom right,
            and `"top_left"` to the top left. The default is `False`.
        window: `(left, right)`, how many keys are seen beside the diagonal. -1 is no limit.
        kv_starts: `[B]`, each request's first visible key, for left padding.
        mask: bool, broadcast to `[B, H, queries, keys]`. It is true where a key is visible.
        softcap: Turns a score `s` into `softcap * tanh(s / softcap)`.
        scale: Multiplies each score. The default is `1 / sqrt(D)`.
        alibi_slopes: `[H]` or `[B, H]`. A score loses its slope for each step off the diagonal.
        sinks: `[H]`, the score of one more key, whose value is zero.
        k_scale: What an int8 `k` is multiplied by. It is float32, broadcast to the shape of `k`
            less the last axis.
        v_scale: The same for `v`.
        invariant: Gives each token the bits that it has when it is decoded alone. A request of up
            to 16 queries has those anyway. CPU only.
        kv_origins: `[B]`, the key that is each request's first token. It changes only the rounding.
            Give it if `mask` hides the padding, or, as a negative number, if the cache has dropped
            its first keys. CPU only.
        shared_prefix: How many first keys all requests have in the same pages. Those are then read
            once. CPU only.
        return_lse: Also return `lse`, the natural logarithm of each softmax's total.
        plan: From `plan_attention`. It supplies the lengths and options that are left out.
        out: Where to write `o`, or `(o, lse)`. It may not overlap an input.

    Returns:
        `o`, or `(o, lse)`. `o` has the dtype and shape of `q`, with the last axis of `v`. `lse` is
            float32, with the shape of `q` less the last axis. For a query that sees no key it is
            `-inf`, or the sink.

    Raises:
        Error: If shapes or dtypes disagree, a length or a page id is out of range, or the plan is
            for another problem.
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
    """Plans `attention` for one batch.

    The plan serves every layer, whatever the layout, scale, cap or mask.

    Args:
        q_lens: `[B]`, each request's number of queries.
        kv_lens: `[B]`, each request's number of keys.
        q_heads: H, the heads of `q`.
        kv_heads: Hkv, the heads of `k` and `v`. It must divide `q_heads`.
        head_dim: D, the last axis of `q` and `k`.
        dtype: That of `q`, which is float32, float16 or bfloat16.
        causal: As in `attention`.
        window: As in `attention`.
        kv_starts: As in `attention`.
        value_dim: The last axis of `v`, if it is not `head_dim`.
        upper_bounds: For a GPU. The plan serves every batch whose lengths are at most these. The
            kernels read the true lengths, so a CUDA graph can replay the call.
        max_queries: With `upper_bounds`, the most queries that a batch has in all.
        cache_dtype: That of `k` and `v`, such as `"int8"`. Without it, the plan serves a cache of
            `dtype` or of int8.
        invariant: As in `attention`.
        kv_origins: As in `attention`.
        shared_prefix: As in `attention`.
        target: `"host"`, `"cuda"`, a chip's name, an `.ini` or `.json` file, or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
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
        k: Packed `[tokens, Hkv, D]` or padded `[B, S, Hkv, D]`, in float32, float16 or bfloat16.
        v: Laid out as `k`, and of its dtype.
        k_cache: `[B, capacity, Hkv, D]` or, with `page_table`, `[pages, page_size, Hkv, D]`. It has
            the dtype of `k` or, on a CPU, int8.
        v_cache: The same for `v`.
        cache_lens: `[B]`, how many tokens each request holds so far.
        new_lens: `[B]`, how many it gains. By default, all there are.
        page_table: int32 or int64 `[B, max_pages]`, each request's pages.
        k_scale: For an int8 cache. It is float32, with the cache's shape less the last axis. Each
            new row writes its own scale, which is its largest magnitude over 127.
        v_scale: The same for `v_cache`.
        fixed_scales: Only read the scales, which may then be broadcast. Larger values are clipped.
        k_offset: For an int8 cache. float32 `[D]` or `[Hkv, D]`, taken off each key before
            rounding.
        rotary_cos: `[positions, pairs]`, of the dtype of `k` or float32. Each new key is turned by
            its place in the cache. Elements past the pairs stay as they are. CPU only.
        rotary_sin: The sines that go with `rotary_cos`.
        rotary_interleaved: A pair is two neighbours, as in flash-attn. Llama and most models in
            transformers need `False`, where the two lie `pairs` apart.
        q: The new tokens' queries, laid out as `k`. They are turned too, in place.

    Raises:
        Error: If shapes or dtypes disagree, a token would not fit, or two requests would write the
            same place. On a CPU, nothing is then written.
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
    """Combines attention over separate sets of keys into attention over all of them.

    A row whose `lse` is infinite, of either sign, has seen no key and counts for nothing.

    Args:
        states: An `(o, lse)` for each set of keys, as `attention` returns it for the same queries.
            `o` is `[..., D]`, in float32, float16 or bfloat16. `lse` is float32 `[...]`.
        out: Where to write `o`, or `(o, lse)`.

    Returns:
        `(o, lse)`, with the shapes and dtypes of one state.

    Raises:
        Error: If there is no state, the states differ in shape or dtype, or a GPU is given more
            than 64.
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
