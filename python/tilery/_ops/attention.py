from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from tilery import _core
from tilery._arrays import forward_only
from tilery._plans import make_plan
from tilery._types import Array, DType, IntegerRows, Integers, Target

Causal: TypeAlias = bool | Literal["top_left"]


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    q_lens: Integers | None = None,
    kv_lens: Integers | None = None,
    page_table: IntegerRows | None = None,
    causal: Causal = False,
    window: Sequence[int] | None = None,
    kv_starts: Integers | None = None,
    mask: Array | None = None,
    softcap: float | None = None,
    scale: float | None = None,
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
        page_table: int32 or int64 [B, max_pages].
        causal: True aligns the diagonal to the bottom right, "top_left" to the top left.
        window: (left, right) keys seen beside the diagonal; -1 for no limit.
        kv_starts: each request's first visible key, for left padding.
        mask: bool, True where visible, broadcast to [B, H, queries, keys].
        softcap: turns a score s into softcap * tanh(s / softcap).
        scale: defaults to 1 / sqrt(D).
        return_lse: also return the natural log of each softmax's total, as float32.

    Padding rows and queries that see no key give zeros, and an lse of -inf.
    """
    return forward_only("attention", _core.run("attention", locals()), q, k, v)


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
    target: Target = "host",
) -> _core.Plan:
    """A plan for one batch. It serves every layer, whatever the layout, scale, cap or mask."""
    return make_plan("attention", locals())
