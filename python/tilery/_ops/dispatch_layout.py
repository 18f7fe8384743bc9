from typing import Any

from tilery import _core
from tilery._ops._calls import call
from tilery._ops._plans import make_plan
from tilery._ops._types import Array, DType, IntegerRows, Integers, Target


def dispatch_layout(
    topk_idx: IntegerRows,
    num_experts: int,
    num_ranks: int,
    *,
    ignore_invalid: bool = False,
    expert_ranks: Integers | None = None,
    flags_dtype: DType = None,
    plan: _core.Plan | None = None,
    out: tuple[Array, Array, Array] | None = None,
) -> tuple[Any, Any, Any]:
    """How many tokens go to each rank and expert, and which ranks each token needs.

    Args:
        topk_idx: int32 or int64 [tokens, top_k]. -1 means no expert.
        ignore_invalid: treat any other id out of range as -1, instead of raising.
        expert_ranks: [num_experts], each expert's rank. Default: equal, consecutive runs.
        flags_dtype: bool, the default, or int32.

    Returns:
        per_rank: int32 [num_ranks], the tokens that need each rank.
        per_expert: int32 [num_experts], the entries that name each expert.
        is_token_in_rank: [tokens, num_ranks].
    """
    arguments = {
        "topk_idx": topk_idx,
        "num_experts": num_experts,
        "num_ranks": num_ranks,
        "ignore_invalid": ignore_invalid,
        "expert_ranks": expert_ranks,
        "flags_dtype": flags_dtype,
        "plan": plan,
        "out": out,
    }
    layout: tuple[Any, Any, Any] = call("dispatch_layout", _core.run, arguments)
    return layout


def plan_dispatch_layout(
    *,
    num_tokens: int,
    num_topk: int,
    num_experts: int,
    num_ranks: int,
    uneven: bool = False,
    target: Target = "host",
) -> _core.Plan:
    """A plan that gives each core an equal run of tokens. `uneven` goes with `expert_ranks`."""
    return make_plan("dispatch_layout", locals())
