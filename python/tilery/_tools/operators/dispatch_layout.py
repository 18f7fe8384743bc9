from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import tilery
from tilery._tools.bench import dispatch_layout as bench
from tilery._tools.bench.workload import Workload
from tilery._tools.cli.options import positive
from tilery._tools.files.tensors import Tensors
from tilery._tools.operators._record import Command, FileFlag, Operator, Vendor
from tilery._tools.operators._signatures import passing_on
from tilery._tools.sweep.shapes import Problem, Shapes, span


@passing_on(tilery.dispatch_layout)
def _run(**arguments: Any) -> Tensors:
    """Writes per_rank, per_expert and is_token_in_rank."""
    per_rank, per_expert, flags = tilery.dispatch_layout(**arguments)
    return {"per_rank": per_rank, "per_expert": per_expert, "is_token_in_rank": flags}


def _add_routing_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--num-experts", type=positive, help="for --routing (default: enough for its ids)")
    add("--num-ranks", type=positive, default=8, help="for --routing (default: 8)")


def _routing_workloads(paths: list[Path], args: Namespace) -> list[Workload]:
    return [w for path in paths for w in bench.from_routing(path, args.num_experts, args.num_ranks)]


def _gpu_workloads() -> list[Workload]:
    from tilery._tools.bench.gpu.rows import routing

    return routing()


def _vendor_problem(
    num_tokens: int, num_topk: int, num_ranks: int, experts_per_rank: int
) -> Problem:
    sizes = {"num_tokens": num_tokens, "num_topk": num_topk, "num_ranks": num_ranks}
    return sizes | {"num_experts": num_ranks * experts_per_rank}


OPERATOR = Operator(
    commands={"dispatch_layout": Command(_run, tilery.plan_dispatch_layout)},
    workloads=bench.generated,
    gpu_workloads=_gpu_workloads,
    files=FileFlag(
        "routing",
        "expert ids: CSV or JSONL with columns e0, e1, ...",
        _routing_workloads,
        add_options=_add_routing_options,
    ),
    vendor=Vendor(
        dict,
        example=_vendor_problem(num_tokens=4096, num_topk=8, num_ranks=32, experts_per_rank=8),
        shapes=Shapes(
            {
                "num_tokens": span(1, 1 << 17),
                "num_topk": span(1, 16),
                "num_ranks": span(1, 96),
                "experts_per_rank": span(1, 4),
            },
            _vendor_problem,
        ),
    ),
)
