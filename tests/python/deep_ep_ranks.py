"""Starts gloo ranks for the DeepEP tests. A failed assertion on any rank fails the test."""

import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist

import tilery
from tilery.compat.deep_ep import Buffer

EXPERTS, HIDDEN, TIMEOUT = 64, 24, 60

# Importing PyTorch takes far longer than any test, so ranks are forked from a process that has.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "torch._dynamo", "tilery.compat.deep_ep"])


def dispatch(buffer, x, ids, weights, **options):
    per_rank, _, per_expert, flags, event = buffer.get_dispatch_layout(ids, EXPERTS)
    event.current_stream_wait()
    return buffer.dispatch(x, None, per_rank, None, flags, per_expert, ids, weights, **options)


def _rank(rank, ranks, folder, check, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    tilery.set_num_threads(1)
    try:
        store, timeout = dist.FileStore(str(folder / "store")), timedelta(seconds=TIMEOUT)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
        store.set(f"ready {rank}", "")  # No rank may leave while another is still connecting.
        store.wait([f"ready {other}" for other in range(ranks)])
        check(Buffer(dist.group.WORLD, int(1e9), 0, low_latency_mode=True), *arguments)
    except BaseException:  # pytest's failures are not Exceptions.
        (folder / f"{rank}.txt").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)
    os._exit(0)  # Once a rank has died, the group cannot be closed in order.


def on_ranks(ranks, check, *arguments):
    """Runs check(buffer, *arguments) in each of `ranks` new processes."""
    with tempfile.TemporaryDirectory() as name:
        processes = [
            _FORKS.Process(target=_rank, args=(rank, ranks, Path(name), check, arguments))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            if not wait([process.sentinel], 2 * TIMEOUT):
                process.kill()
            process.join()
        failures = "\n".join(path.read_text() for path in sorted(Path(name).glob("*.txt")))
    assert [process.exitcode for process in processes] == [0] * ranks, failures
