"""Attention, and the calls around it."""

from typing import Any, Sequence  # noqa: UP035 (see register_op)

import torch
from torch import Tensor

from tilery import _core
from tilery._torch.library import as_floats, as_integers, deliver, register_op


def _attention(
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
    invariant: bool = False,
    kv_origins: Tensor | None = None,
    shared_prefix: int = 0,
) -> tuple[Tensor, Tensor]:
    options = {"causal": "top_left" if causal and top_left else causal, "return_lse": True}
    o, lse = _core.run("attention", locals() | options)
    return o, lse


def _fake_attention(
    q: Tensor, k: Tensor, v: Tensor, *args: Any, **options: Any
) -> tuple[Tensor, Tensor]:
    rows = q.shape[:-1]
    return q.new_empty(*rows, v.shape[-1]), q.new_empty(rows, dtype=torch.float32)


def _append(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    cache_lens: Tensor,
    new_lens: Tensor | None,
    page_table: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    fixed_k_scale: Tensor | None = None,
    fixed_v_scale: Tensor | None = None,
    k_offset: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    rotary_interleaved: bool = True,
    q: Tensor | None = None,
) -> None:
    """A schema says once what is written, so scales that are only read have their own names."""
    arguments = locals()
    if fixed_k_scale is not None or fixed_v_scale is not None:
        if k_scale is not None or v_scale is not None:
            raise _core.Error("append_kv: give scales to write or fixed ones, not both")
        arguments |= {"k_scale": fixed_k_scale, "v_scale": fixed_v_scale, "fixed_scales": True}
    _core.append_kv(arguments)


def _merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    if len(outs) != len(lses):
        raise _core.Error(f"merge_attention: there are {len(outs)} outs, but {len(lses)} lses")
    return _core.merge_attention({"states": list(zip(outs, lses, strict=True))})


def _fake_merge(outs: Sequence[Tensor], lses: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return outs[0].new_empty(outs[0].shape), lses[0].new_empty(lses[0].shape, dtype=torch.float32)


def _rotate(
    x: Tensor,
    rotary_cos: Tensor,
    rotary_sin: Tensor,
    cache_seqlens: Tensor,
    rotary_interleaved: bool,
    advance: bool,
) -> Tensor:
    result: Tensor = _core.rotate(locals())
    return result


_attention_op = register_op("attention", _attention, _fake_attention)
_append_op = register_op(
    "append_kv",
    _append,
    lambda *arguments: None,
    writes=("k_cache", "v_cache", "k_scale", "v_scale", "q"),
)
_merge_op = register_op("merge_attention", _merge, _fake_merge)
record_rotate = register_op("_rotate", _rotate, lambda x, *others: x.new_empty(x.shape))


# What a call may leave to its plan.
_PLANNED_OPTIONS = ("causal", "window", "invariant", "shared_prefix")
_PLANNED_LENGTHS = ("q_lens", "kv_lens", "kv_starts", "kv_origins")


def with_planned(arguments: dict[str, Any]) -> dict[str, Any]:
    """An op takes no plan, so it must be told all that the call left to one."""
    plan = arguments["plan"]
    if not isinstance(plan, _core.Plan):
        raise _core.Error(f"attention: plan is a {type(plan).__name__}, but must be a tilery.Plan")
    problem = plan._problem
    names = _PLANNED_OPTIONS + (() if problem.get("upper_bounds") else _PLANNED_LENGTHS)
    return {
        name: problem.get(name) if value is None and name in names else value
        for name, value in arguments.items()
    }


def record_attention(*, causal: Any, return_lse: bool, out: Any, **arguments: Any) -> Any:
    device = arguments["q"].device
    for name in (
        "q_lens",
        "kv_lens",
        "kv_starts",
        "kv_origins",
    ):  # On the host, they give the best plan.
        arguments[name] = as_integers(arguments[name], "cpu")
    arguments["page_table"] = as_integers(arguments["page_table"], device)
    for name in ("alibi_slopes", "sinks", "k_scale", "v_scale"):
        arguments[name] = as_floats(arguments[name], device)
    if causal not in (None, False, True, "top_left"):
        raise _core.Error(f"attention: causal is {causal!r}, but must be False, True or 'top_left'")
    arguments["invariant"] = arguments["invariant"] or False
    arguments["shared_prefix"] = arguments["shared_prefix"] or 0
    results = _attention_op(**arguments, causal=bool(causal), top_left=causal == "top_left")
    return deliver("attention", results if return_lse else results[:1], out)


def record_append(*, fixed_scales: bool, **arguments: Any) -> None:
    device = arguments["k"].device
    for name in ("cache_lens", "new_lens"):
        arguments[name] = as_integers(arguments[name], "cpu")
    arguments["page_table"] = as_integers(arguments["page_table"], device)
    arguments["k_offset"] = as_floats(arguments["k_offset"], device)
    if fixed_scales:
        for name in ("k_scale", "v_scale"):
            arguments["fixed_" + name], arguments[name] = as_floats(arguments[name], device), None
    _append_op(**arguments)


def record_merge(*, states: Sequence[Sequence[Tensor]], out: Any) -> Any:
    results = _merge_op([state[0] for state in states], [state[1] for state in states])
    return deliver("merge_attention", results, out)
