"""From a mixture of experts' choices to rows in groups, and back."""

from dataclasses import dataclass
from typing import Any

from tilery import _core
from tilery._ops._arrays import move_as_bytes, needs_bytes
from tilery._ops._calls import call, run_unplanned
from tilery._ops._types import Array, ArrayT, IntegerRows, Integers


@dataclass(frozen=True)
class DispatchSlots:
    """Where tokens go among rows grouped by expert or by rank. Each array is int32."""

    slots: Any  # [tokens, top_k], or [tokens, num_ranks]: each entry's row, or -1.
    sources: Any  # [rows]: the inverse, as a flat index into `slots`; -1 for padding.
    offsets: Any  # [groups + 1]: where each group begins.
    counts: Any  # [groups]: its rows, less the padding.

    @property
    def tokens(self) -> Any:
        """[rows]: each row's token; -1 for padding."""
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
    """Gives each chosen expert of each token a row or, with `num_ranks`, each rank that it needs.

    Rows are grouped by expert or rank, and then ascend by token. Each group is padded to a
    multiple of `alignment`. The other arguments are those of `dispatch_layout`.

    On a GPU, `sources` has the most rows that there could be; those past `offsets[-1]` are padding.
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
    """Copies each token's row of [tokens, ...], of any dtype, to its slots. Padding is zeroed."""
    _require_slots("permute", slots)
    result: ArrayT = permute_rows(x, slots.slots, slots.sources, out)
    return result


def combine(
    rows: ArrayT, slots: DispatchSlots, weights: Array | None = None, *, out: ArrayT | None = None
) -> ArrayT:
    """Adds up each token's rows: in float32, in the order of its slots, and rounded once.

    Args:
        rows: [rows, ...] of float32, float16 or bfloat16.
        weights: what each row is multiplied by, in the shape of `slots.slots`.
    """
    _require_slots("combine", slots)
    result: ArrayT = combine_rows(rows, slots.slots, weights, slots.sources, out)
    return result
