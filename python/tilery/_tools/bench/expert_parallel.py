"""dispatch and combine between two gloo ranks on loopback, each in a process of its own."""

import importlib
import multiprocessing
import os
import tempfile
import weakref
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import tilery
from tilery._tools.bench.workload import Peer, Setup

RANKS, TOKENS, HIDDEN, EXPERTS, TOP_K = 2, 1024, 7168, 256, 8


def _serve(rank: int, store: str, commands: Connection) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch, dist, deep_ep = map(
        importlib.import_module, ("torch", "torch.distributed", "tilery.compat.deep_ep")
    )
    torch.set_num_threads(1)
    tilery.set_num_threads(1)
    dist.init_process_group("gloo", Path(store).as_uri(), rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    x = torch.randn(TOKENS, HIDDEN).bfloat16()
    weights, ids = torch.rand(TOKENS, EXPERTS).topk(TOP_K)
    buffer = deep_ep.Buffer(dist.group.WORLD)
    per_rank, _, per_expert, flags, _ = buffer.get_dispatch_layout(ids, EXPERTS)

    def front() -> Any:
        rows, *_, handle, _ = buffer.dispatch(
            x, None, per_rank, None, flags, per_expert, ids, weights
        )
        return buffer.combine(rows, handle)[0]

    slots = tilery.dispatch_slots(ids, EXPERTS, RANKS)
    their_counts = torch.empty_like(slots.counts)
    dist.all_to_all_single(their_counts, slots.counts)
    sent, received = slots.counts.tolist(), their_counts.tolist()
    staged, arrived, out = (
        x.new_zeros(rows, HIDDEN) for rows in (sum(sent), sum(received), TOKENS)
    )

    def bare() -> Any:
        dist.all_to_all_single(arrived, tilery.permute(x, slots, out=staged), received, sent)
        dist.all_to_all_single(staged, arrived, sent, received)
        return tilery.combine(staged, slots, out=out)

    result = None
    while command := commands.recv():
        if command == "error":  # Each token comes back once from each rank that it went to.
            commands.send(float((result - x * flags.sum(1, keepdim=True)).abs().max()))
        else:
            result = {"front": front, "bare": bare}[command]()
            commands.send(None)
    dist.destroy_process_group()


class _Ranks:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._folder = tempfile.TemporaryDirectory()
        self._pipes = []
        for rank in range(RANKS):
            ours, theirs = context.Pipe()
            arguments = (rank, f"{self._folder.name}/store", theirs)
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            weakref.finalize(self, process.kill)

    def ask(self, command: str) -> list[Any]:
        for pipe in self._pipes:
            pipe.send(command)
        return [pipe.recv() for pipe in self._pipes]


def set_up() -> Setup:
    ranks = _Ranks()
    bare = partial(ranks.ask, "bare")
    return Setup(
        call=partial(ranks.ask, "front"),
        plan=None,
        work={"tokens": RANKS * TOKENS},
        error_of=lambda _: max(ranks.ask("error")),
        peers=[Peer("bare all-to-alls and local passes", "torch", lambda _: bare)],
    )
