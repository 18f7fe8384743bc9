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
    """Repeats row `i` of `feeds` `repeats[i]` times, and then pads with rows of zeros.

    Args:
        feeds: `[N, ...]`, of any dtype but Python objects. Each row must be dense.
        repeats: int32 or int64 `[N]`.
        output_size: How many rows the result has.
        plan: From `plan_feeds_repeat`, for the same problem. By default the call plans for itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[output_size, ...]`, of the dtype of `feeds`.

    Raises:
        Error: If a repeat is negative, or they add up past `output_size`.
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
    """Plans `feeds_repeat`. Each core gets an equal share of the output, whatever the repeats.

    Args:
        rows: N, the rows of `feeds`.
        row_elements: The elements of one row.
        output_size: The rows of the result.
        dtype: That of `feeds`. Plan complex numbers, float8 and text as their bytes, in uint8.
        target: `"host"`, `"cuda"`, a chip's name, an `.ini` or `.json` file, or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("feeds_repeat", locals())


def feeds_repeat_grad(
    grad_out: ArrayT,
    repeats: Integers,
    *,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Computes the gradient of `feeds_repeat`, which is the sum of each row's copies.

    Autograd calls it by itself. The order of adding follows from the repeats alone.

    Args:
        grad_out: `[output_size, ...]`, in float16, bfloat16, float32 or float64.
        repeats: int32 or int64 `[N]`.
        plan: From `plan_feeds_repeat_grad`, for the same problem. By default the call plans for
            itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[N, ...]`, of the dtype of `grad_out`.

    Raises:
        Error: If a repeat is negative, or they add up past `output_size`.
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
    """Plans `feeds_repeat_grad`, whatever the repeats.

    Args:
        rows: N, the rows of `feeds`.
        row_elements: The elements of one row.
        output_size: The rows of `grad_out`.
        dtype: float16, bfloat16, float32 or float64.
        target: A CPU or a GPU, as `"host"`, `"cuda"`, a name, a `.json` file or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("feeds_repeat_grad", locals())
