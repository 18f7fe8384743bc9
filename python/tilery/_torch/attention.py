from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilery import _core
from tilery._torch.library import as_tensor, deliver, inference_op


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_lens: Tensor | None = None,
    kv_lens: Tensor | None = None,
    page_table: Tensor | None = None,
    causal: bool = False,
    top_left: bool = False,
    window: Sequence[int] | None = None,
    kv_starts: Tensor | None = None,
    mask: Tensor | None = None,
    softcap: float | None = None,
    scale: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    options = {"causal": "top_left" if causal and top_left else causal, "return_lse": True}
    o, lse = _core.run("attention", locals() | options)
    return o, lse


def _fake(q: Tensor, k: Tensor, v: Tensor, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    rows = q.shape[:-1]
    return q.new_empty(*rows, v.shape[-1]), q.new_empty(rows, dtype=torch.float32)


_op = inference_op("attention", _run, _fake)


def traced_attention(
    *, causal: Any, return_lse: bool, plan: object, out: Any, **arguments: Any
) -> Any:
    """Takes tilery.attention's arguments. A plan cannot change the result, so it is left out."""
    for name in ("q_lens", "kv_lens", "page_table", "kv_starts"):
        arguments[name] = as_tensor(arguments[name], torch.int64)
    for name in ("alibi_slopes", "sinks", "k_scale", "v_scale"):
        arguments[name] = as_tensor(arguments[name], torch.float32)
    if causal not in (False, True, "top_left"):
        raise _core.Error(f"attention: causal is {causal!r}, but must be False, True or 'top_left'")
    results = _op(**arguments, causal=bool(causal), top_left=causal == "top_left")
    return deliver("attention", results if return_lse else results[:1], out)
