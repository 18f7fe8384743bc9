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
    """Counts the tokens that go to each rank and expert, and finds the ranks that each needs.

    A rank is a process that holds some of the experts.

    Args:
        topk_idx: int32 or int64 `[tokens, top_k]`, each token's experts. -1 means no expert.
        num_experts: How many experts there are, on all ranks together.
        num_ranks: How many ranks there are.
        ignore_invalid: Treat any other id that is out of range as -1.
        expert_ranks: `[num_experts]`, each expert's rank. By default the ranks hold equal,
            consecutive runs of experts.
        flags_dtype: The dtype of `is_token_in_rank`. It is bool by default, or int32.
        plan: From `plan_dispatch_layout`, for the same problem. By default the call plans for
            itself.
        out: Where to write the three results.

    Returns:
        per_rank: int32 `[num_ranks]`, how many tokens need each rank.
        per_expert: int32 `[num_experts]`, how many entries name each expert.
        is_token_in_rank: `[tokens, num_ranks]`, whether any of the token's experts is there.

    Raises:
        Error: If an id is out of range, or if there is no `expert_ranks` and `num_ranks` does not
            divide `num_experts`.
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
    """Plans `dispatch_layout`. Each core gets an equal run of tokens.

    Args:
        num_tokens: The rows of `topk_idx`.
        num_topk: Its columns.
        num_experts: How many experts there are.
        num_ranks: How many ranks there are.
        uneven: The call will have `expert_ranks`, so the ranks need not divide the experts.
        target: `"host"`, `"cuda"`, a chip's name, an `.ini` or `.json` file, or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("dispatch_layout", locals())
