from typing import Any

from tilery import _core
from tilery._ops._arrays import move_as_bytes, needs_bytes
from tilery._ops._calls import call
from tilery._ops._plans import make_plan
from tilery._ops._types import ArrayT, DType, Integers, Target


def run_repeat(op: str, arguments: dict[str, Any]) -> Any:
    if needs_bytes(arguments["feeds"]):
        return move_as_bytes(op, _core.run, arguments, "feeds")
    return _core.run(op, arguments)


def feeds_repeat(
    feeds: ArrayT,
    repeats: Integers,
    output_size: int,
    *,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Repeats row i of [N, ...] `repeats[i]` times, then pads with zeros to `output_size` rows.

    Repeats are int32 or int64. None may be negative, nor may they add up past `output_size`.
    """
    arguments = {
        "feeds": feeds,
        "repeats": repeats,
        "output_size": output_size,
        "plan": plan,
        "out": out,
    }
    result: ArrayT = call("feeds_repeat", run_repeat, arguments, (feeds,))
    return result


def plan_feeds_repeat(
    *,
    rows: int,
    row_elements: int,
    output_size: int,
    dtype: DType = "float32",
    target: Target = "host",
) -> _core.Plan:
    """A plan that gives each core an equal share of the output, whatever the repeats."""
    return make_plan("feeds_repeat", locals())


def feeds_repeat_grad(
    grad_out: ArrayT,
    repeats: Integers,
    *,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """The gradient of `feeds_repeat`: the sum of each row's copies. Autograd calls it by itself.

    Args:
        grad_out: float16, bfloat16, float32 or float64 [output_size, ...].
        repeats: int32 or int64 [N].

    Returns:
        [N, ...], of the same dtype. The order of adding follows from the repeats alone.

    Raises:
        Error: if a repeat is negative, or they add up past `output_size`.
    """
    arguments = {"grad_out": grad_out, "repeats": repeats, "plan": plan, "out": out}
    result: ArrayT = call("feeds_repeat_grad", _core.run, arguments, (grad_out,))
    return result


def plan_feeds_repeat_grad(
    *,
    rows: int,
    row_elements: int,
    output_size: int,
    dtype: DType = "float32",
    target: Target = "host",
) -> _core.Plan:
    """A plan for `feeds_repeat_grad`, on a CPU or a GPU. The sizes are those of `feeds_repeat`."""
    return make_plan("feeds_repeat_grad", locals())
