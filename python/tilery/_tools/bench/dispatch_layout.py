"""Layouts, with every id checked."""

import importlib.util
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._tools.bench import expert_parallel, routing
from tilery._tools.bench import workload as common
from tilery._tools.bench.workload import Call, Peer, Setup, Workload
from tilery._tools.files.tables import read_routing

Ids = NDArray[np.int64]


def _bincount_and_scatter(ids: Ids, experts: int, ranks: int, torch: Any) -> Call:
    chosen = torch.from_numpy(ids)
    has_gaps = bool((ids < 0).any())

    def call() -> Any:
        # Where there are -1 ids, they go to a spare expert and a spare rank.
        spared = torch.where(chosen < 0, experts, chosen) if has_gaps else chosen
        per_expert = torch.bincount(spared.view(-1), minlength=experts)[:experts]
        flags = torch.zeros(len(ids), ranks + has_gaps, dtype=torch.bool)
        flags = flags.scatter_(1, spared // (experts // ranks), True)[:, :ranks]
        return flags.sum(0, dtype=torch.int32), per_expert, flags

    return call


def _set_up(make_ids: Callable[[], Ids], experts: int, ranks: int) -> Setup:
    ids = make_ids()
    arguments = {"topk_idx": ids, "num_experts": experts, "num_ranks": ranks}
    expected = _core.reference("dispatch_layout", arguments, 1)
    peer = partial(_bincount_and_scatter, ids, experts, ranks)
    return Setup(
        call=partial(tilery.dispatch_layout, ids, experts, ranks),
        plan=tilery.plan_dispatch_layout(
            num_tokens=len(ids), num_topk=ids.shape[1], num_experts=experts, num_ranks=ranks
        ),
        work={"read": ids.nbytes},
        error_of=lambda result: max(map(common.relative_error, result, expected)),
        peers=[Peer("PyTorch bincount and scatter", "torch", peer)],
    )


def generated() -> list[Workload]:
    workloads = [
        Workload(
            "dispatch_layout",
            f"{tokens} x 8 of 256, 32 ranks",
            partial(_set_up, partial(routing.uniform_routing, tokens, 8, 256), 256, 32),
        )
        for tokens in (4096, 65536)
    ]
    for op, set_up in (("permute", routing.set_up_permute), ("combine", routing.set_up_combine)):
        workloads.append(Workload(op, "4096 x 7168 bfloat16, top 8", set_up, in_tour=False))
    if importlib.util.find_spec("torch"):
        name = "dispatch + combine, 2 ranks x 1024 x 7168"
        workloads.append(Workload("deep_ep", name, expert_parallel.set_up, in_tour=False))
    return workloads


def from_routing(path: Path, experts: int | None, ranks: int) -> list[Workload]:
    ids = read_routing(path)
    if experts is None:
        experts = (max(int(ids.max()), 0) // ranks + 1) * ranks
    name = f"{path.stem}: {len(ids)} x {ids.shape[1]} of {experts}, {ranks} ranks"
    uniform = np.random.default_rng(0).integers(0, experts, ids.shape)
    return [
        Workload("dispatch_layout", name, partial(_set_up, lambda: ids, experts, ranks)),
        Workload(
            "dispatch_layout",
            f"{name}, if uniform",
            partial(_set_up, lambda: uniform, experts, ranks),
        ),
    ]
