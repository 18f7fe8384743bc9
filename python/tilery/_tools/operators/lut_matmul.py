from typing import Any

import tilery
from tilery._ops._types import Array
from tilery._tools.bench import lut_matmul as bench
from tilery._tools.bench import lut_moe
from tilery._tools.bench.workload import Workload
from tilery._tools.files.tensors import Tensors
from tilery._tools.operators._record import Command, FileFlag, Operator, Vendor
from tilery._tools.operators._signatures import passing_on, those_for
from tilery._tools.sweep.shapes import Problem, Shapes, span


def _weights(
    codes: Array,
    tables: Array,
    scales: Array | None = None,
    subscales: Array | None = None,
    mins: Array | None = None,
    zeros: Array | None = None,
    order: Array | None = None,
    layout: Array | None = None,
    group: Any = None,
    bits: Any = None,
) -> tilery.LutWeights:
    arrays = {"codes": codes, "tables": tables} | ({} if scales is None else {"scales": scales})
    given = {"subscales": subscales, "mins": mins, "zeros": zeros, "order": order}
    more = {name: array for name, array in given.items() if array is not None}
    if layout is not None:
        if group is not None or bits is not None:
            raise tilery.Error(
                "run: stored arrays have their own layout; give no --group or --bits"
            )
        return tilery.lut_from_arrays(arrays | more | {"layout": layout})
    if more:
        raise tilery.Error(f"run: the file has {min(more)}, and so must have a layout too")
    if group is None:
        raise tilery.Error("run: the file has no group, and no layout; give --group")
    if bits is None:
        bits = {2: 1, 4: 2}.get(tables.shape[-1] if tables.shape else 0, 4)
    return tilery.lut_pack(**arrays, bits=bits, group=group)


def _multiply(call: Any, arguments: dict[str, Any]) -> Tensors:
    weights = _weights(**those_for(_weights, arguments))
    return {"out": call(weights=weights, **those_for(call, arguments))}


@passing_on(
    tilery.lut_matmul, _weights, but=["weights", "scales", "subscales", "mins", "zeros", "order"]
)
def _run_matmul(**arguments: Any) -> Tensors:
    """Writes out. Codes need a group, unless they are stored arrays, with a layout."""
    return _multiply(tilery.lut_matmul, arguments)


@passing_on(tilery.lut_linear, _weights, but=["weights"])
def _run_linear(**arguments: Any) -> Tensors:
    """Writes out. Codes need a group, unless they are stored arrays, with a layout."""
    return _multiply(tilery.lut_linear, arguments)


def _gpu_workloads() -> list[Workload]:
    from tilery._tools.bench.gpu.lut_matmul import generated

    return generated()


def _vendor_problem(m: int, n: int, k: int, bits: int, group_n: int, group_k: int) -> Problem:
    if max(group_n, group_k) > 0xFFFF:
        raise tilery.Error(
            f"lut_matmul: group is {[group_n, group_k]}, but the vendor's holds at most 65535"
        )
    tables = [-(-n // group_n), 16 * -(-k // group_k)]
    return {
        "x1": {"dtype": "int8", "shape": [m, k]},
        "x2": {"dtype": {1: "uint1", 2: "int2", 4: "int4"}[bits], "shape": [k, n]},
        "x2_table": {"dtype": "int8" if bits == 4 else "int4", "shape": tables},
        "x2_scale": {"dtype": "uint64", "shape": [n]},
        "group_size": group_n << 16 | group_k,
    }


OPERATOR = Operator(
    commands={
        "lut_matmul": Command(_run_matmul, tilery.plan_lut_matmul),
        "lut_linear": Command(_run_linear, tilery.plan_lut_linear),
    },
    workloads=lambda: bench.generated() + lut_moe.generated(),
    gpu_workloads=_gpu_workloads,
    files=FileFlag(
        "weights",
        "a model's weights: .safetensors",
        lambda paths, _: [w for path in paths for w in bench.from_checkpoint(path)],
    ),
    borrowed_files={
        "routing": lambda paths, args: [
            w for path in paths for w in lut_moe.from_routing(path, args.num_experts)
        ]
    },
    vendor=Vendor(
        lambda own: _vendor_problem(own["m"], own["n"], own["k"], own["bits"], *own["group"]),
        example=_vendor_problem(m=3072, n=4096, k=2048, bits=4, group_n=256, group_k=128),
        chip="MC62CM12AA",
        shapes=Shapes(
            {
                "m": span(1, 4096),
                "n": span(8, 16384, 8),
                "k": span(1, 16384),
                "bits": (1, 2, 4),
                "group_n": span(32, 512, 32),
                "group_k": span(32, 256, 32),
            },
            _vendor_problem,
        ),
    ),
)
