from typing import Any

import tilery
from tilery._tools.bench import attention as bench
from tilery._tools.bench.workload import Workload
from tilery._tools.files.tensors import Tensors
from tilery._tools.operators._record import Command, FileFlag, Operator, Vendor
from tilery._tools.operators._signatures import passing_on
from tilery._tools.sweep.shapes import Problem, Shapes, span


@passing_on(tilery.attention, but=["return_lse"])
def _run(**arguments: Any) -> Tensors:
    """Writes out and lse."""
    out, lse = tilery.attention(**arguments, return_lse=True)
    return {"out": out, "lse": lse}


def _gpu_workloads() -> list[Workload]:
    from tilery._tools.bench.gpu.attention import generated

    return generated()


def _vendor_form(own: Problem) -> Problem:
    if "window" in own or "kv_starts" in own or own["value_dim"] != own["head_dim"]:
        raise tilery.Error(
            "attention: the vendor rule has no window, kv_starts or value_dim to compare"
        )
    same = {
        key: own[key] for key in ("q_lens", "kv_lens", "q_heads", "kv_heads", "head_dim", "dtype")
    }
    return same | {"mask_type": {False: 0, "top_left": 1, True: 2}[own["causal"]]}


OPERATOR = Operator(
    commands={"attention": Command(_run, tilery.plan_attention)},
    workloads=bench.generated,
    gpu_workloads=_gpu_workloads,
    files=FileFlag(
        "trace",
        "request lengths: CSV or JSONL with a column input_tokens",
        lambda paths, _: [w for path in paths for w in bench.from_trace(path)],
    ),
    vendor=Vendor(
        _vendor_form,
        example={
            "q_heads": 32,
            "kv_heads": 8,
            "mask_type": 2,
            "q_lens": [2048] + [1] * 15,
            "kv_lens": [2048, *range(1024, 8193, 512)],
        },
        shapes=Shapes(
            {
                "batch": span(1, 16),
                "q_heads": span(1, 128),
                "q_seqlen": span(1, 4096),
                "kv_seqlen": span(1, 32768),
                "mask_type": span(0, 2),
            }
        ),
    ),
)
