from typing import Any

import tilery
from tilery._tools.bench import feeds_repeat as bench
from tilery._tools.bench.workload import Workload
from tilery._tools.files.tensors import Tensors
from tilery._tools.operators._record import Command, Operator, PlanAndInputs, Vendor
from tilery._tools.operators._signatures import passing_on
from tilery._tools.sweep.shapes import Problem, Shapes, span


@passing_on(tilery.feeds_repeat)
def _run(**arguments: Any) -> Tensors:
    """Writes out."""
    return {"out": tilery.feeds_repeat(**arguments)}


@passing_on(tilery.plan_feeds_repeat)
def _plan(*, repeats: Any = None, **arguments: Any) -> PlanAndInputs:
    """A plan that gives each core an equal share of the output, whatever the repeats."""
    inputs = {"repeats": [repeats] if isinstance(repeats, int) else repeats}
    return tilery.plan_feeds_repeat(**arguments), inputs


def _gpu_workloads() -> list[Workload]:
    from tilery._tools.bench.gpu.rows import repeats

    return repeats()


def _vendor_problem(
    rows: int, row_elements: int, output_size: int, dtype: str = "float16"
) -> Problem:
    return {
        "feeds_shape": [rows, row_elements],
        "feeds_dtype": dtype,
        "output_feeds_size": output_size,
    }


OPERATOR = Operator(
    commands={"feeds_repeat": Command(_run, _plan)},
    workloads=bench.generated,
    gpu_workloads=_gpu_workloads,
    vendor=Vendor(
        lambda own: _vendor_problem(
            own["rows"], own["row_elements"], own["output_size"], own["dtype"]
        ),
        example=_vendor_problem(rows=100, row_elements=7168, output_size=4096),
        shapes=Shapes(
            {
                "rows": span(1, 1 << 15),
                "row_elements": span(1, 1 << 17),
                "output_size": span(0, 1 << 20),
            },
            _vendor_problem,
        ),
    ),
)
