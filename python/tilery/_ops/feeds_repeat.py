from functools import partial
from typing import cast

from tilery import _core
from tilery._arrays import forward_only, move_as_bytes, needs_bytes
from tilery._plans import make_plan
from tilery._types import ArrayT, DType, Integers, Target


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
    if needs_bytes(feeds):
        run = partial(feeds_repeat, repeats=repeats, output_size=output_size, plan=plan)
        result = move_as_bytes("feeds_repeat", run, feeds, out)
    else:
        result = _core.run("feeds_repeat", locals())
    return cast("ArrayT", forward_only("feeds_repeat", result, feeds))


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
