"""From a mixture of experts' choices to rows in groups, and back."""

from dataclasses import dataclass
from typing import Any

from tilery import _core
from tilery._ops._arrays import move_as_bytes, needs_bytes
from tilery._ops._calls import call, run_unplanned
from tilery._ops._types import Array, ArrayT, IntegerRows, Integers


@dataclass(frozen=True)
class DispatchSlots:
    """Where tokens go among rows that are grouped by expert or by rank.

    `dispatch_slots` returns it, and `permute` and `combine` take it.

    Attributes:
        slots: int32 `[tokens, top_k]` or `[tokens, num_ranks]`, each entry's row, or -1.
        sources: int32 `[rows]`, each row's entry as a flat index into `slots`, or -1 for padding.
        offsets: int32 `[groups + 1]`, where each group begins.
        counts: int32 `[groups]`, each group's rows, less the padding.
    """

    slots: Any
    sources: Any
    offsets: Any
    counts: Any

    @property
    def tokens(self) -> Any:
        """int32 `[rows]`, each row's token, or -1 for padding."""
        return self.sources // max(self.slots.shape[1], 1)


def dispatch_slots(
    topk_idx: IntegerRows,
    num_experts: int,
    num_ranks: int | None = None,
    *,
    expert_ranks: Integers | None = None,
    alignment: int = 1,
    ignore_invalid: bool = False,
) -> DispatchSlots:
    """Gives a row to each expert that a token chose, or to each rank that it needs.

    Rows are grouped by expert or rank. Within a group they ascend by token.

    Args:
        topk_idx: int32 or int64 `[tokens, top_k]`, each token's experts. -1 means no expert.
        num_experts: How many experts there are.
        num_ranks: Group by this many ranks, and not by expert.
        expert_ranks: `[num_experts]`, each expert's rank, as in `dispatch_layout`.
        alignment: Each group is padded to a multiple of this many rows.
        ignore_invalid: Treat any other id that is out of range as -1.

    Returns:
        The slots. On a GPU, `sources` has the most rows that there could be, and those past
            `offsets[-1]` are padding.

    Raises:
        Error: If an id is out of range, or the experts cannot be shared among the ranks.
    """
    arguments = {
        "topk_idx": topk_idx,
        "num_experts": num_experts,
        "num_ranks": num_ranks,
        "expert_ranks": expert_ranks,
        "alignment": alignment,
        "ignore_invalid": ignore_invalid,
    }
    return DispatchSlots(*call("dispatch_slots", run_unplanned, arguments))


def _require_slots(op: str, slots: object) -> None:
    if not isinstance(slots, DispatchSlots):
        raise _core.Error(
            f"{op}: slots is a {type(slots).__name__}, but must come from dispatch_slots"
        )


def run_permute(op: str, arguments: dict[str, Any]) -> Any:
    if needs_bytes(arguments["x"]):
        return move_as_bytes(op, run_unplanned, arguments, "x")
    return _core.permute(arguments)


def run_combine(op: str, arguments: dict[str, Any]) -> Any:
    sources = arguments["sources"]
    return _core.combine(arguments | {"num_rows": None if sources is None else sources.shape[0]})


def permute_rows(x: Any, slots: Any, sources: Any, out: Any = None) -> Any:
    arguments = {"x": x, "slots": slots, "sources": sources, "out": out}
    return call("permute", run_permute, arguments, (x,))


def combine_rows(rows: Any, slots: Any, weights: Any, sources: Any, out: Any = None) -> Any:
    arguments = {"rows": rows, "slots": slots, "weights": weights, "sources": sources, "out": out}
    return call("combine", run_combine, arguments, (rows, weights))


def combine_grad(grad_out: Any, slots: Any, sources: Any, weights: Any, rows: Any) -> Any:
    """The rows' gradient if there are `weights`, and then the weights' if there are `rows`."""
    arguments = {
        "grad_out": grad_out,
        "slots": slots,
        "sources": sources,
        "weights": weights,
        "rows": rows,
    }
    return call("combine_grad", run_unplanned, arguments, (grad_out, weights, rows))


def permute(x: ArrayT, slots: DispatchSlots, *, out: ArrayT | None = None) -> ArrayT:
    """Copies each token's row to its slots, and zeroes the padding.

    Args:
        x: `[tokens, ...]`, of any dtype. Each row must be dense.
        slots: From `dispatch_slots`.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[rows, ...]`, of the dtype of `x`.

    Raises:
        Error: If `slots` is not from `dispatch_slots`, or is for another number of tokens.
    """
    _require_slots("permute", slots)
    result: ArrayT = permute_rows(x, slots.slots, slots.sources, out)
    return result


def combine(
    rows: ArrayT, slots: DispatchSlots, weights: Array | None = None, *, out: ArrayT | None = None
) -> ArrayT:
    """Adds up each token's rows.

    The sum is taken in float32, in the order of the token's slots, and is rounded once.

    Args:
        rows: `[rows, ...]`, in float32, float16 or bfloat16. Padding is never read.
        slots: From `dispatch_slots`.
        weights: What each row is multiplied by. They have the shape of `slots.slots`, and any of
            those dtypes.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[tokens, ...]`, of the dtype of `rows`.

    Raises:
        Error: If `slots` is not from `dispatch_slots`, or a shape or dtype does not fit it.
    """
    _require_slots("combine", slots)
    result: ArrayT = combine_rows(rows, slots.slots, weights, slots.sources, out)
    return result
