"""What each rank does for test_deep_ep.py. A failed assertion fails the launch."""

import os
import sys
import time
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.autograd import forward_ad

import tilery
from tilery.compat.deep_ep import Buffer

EXPERTS, HIDDEN, TIMEOUT = 64, 24, 60


def dispatch(buffer, x, ids, weights, **options):
    per_rank, _, per_expert, flags, event = buffer.get_dispatch_layout(ids, EXPERTS)
    event.current_stream_wait()
    return buffer.dispatch(x, None, per_rank, None, flags, per_expert, ids, weights, **options)


def layer_equals_one_process(buffer, all_ids, all_weights):
    """Rank 1 has no tokens. In the second round, the last rank's experts get none."""
    rank, ranks, local = buffer.rank, buffer.group_size, EXPERTS // buffer.group_size
    torch.manual_seed(0)
    all_x, matrices = torch.randn(len(all_ids), HIDDEN), torch.randn(EXPERTS, HIDDEN, HIDDEN)
    owners = (
        torch.tensor([r for r in range(ranks) if r != 1])
        .repeat(len(all_ids))[: len(all_ids)]
        .sort()
        .values
    )
    all_ids = all_ids.masked_fill(torch.rand(all_ids.shape) < 0.1, -1)
    all_ids[5] = -1
    for routing in (all_ids, all_ids.masked_fill(all_ids >= EXPERTS - local, -1)):
        x, ids, weights = (t[owners == rank] for t in (all_x, routing, all_weights))
        got, got_ids, got_weights, counts, handle, _ = dispatch(
            buffer, x, ids, weights, expert_alignment=np.int64(8)
        )

        here = routing // local == rank
        assert torch.equal(got, all_x[here.any(1)])
        assert torch.equal(got_ids, (routing % local).where(here, -1)[here.any(1)])
        assert torch.equal(got_weights, (all_weights * here)[here.any(1)])
        assert counts == (-(-(routing[here] % local).bincount(minlength=local) // 8) * 8).tolist()

        slots = tilery.dispatch_slots(got_ids, local)
        groups = tilery.permute(got, slots).split(slots.counts.tolist())
        rows = torch.cat([group @ matrices[rank * local + e] for e, group in enumerate(groups)])
        out, weights_back, _ = buffer.combine(
            tilery.combine(rows, slots, got_weights), handle, got_weights, (x, 2 * x)
        )
        gates = weights * (ids >= 0)
        torch.testing.assert_close(
            out, torch.einsum("tk,th,tkho->to", gates, x, matrices[ids]) + 3 * x, rtol=0, atol=1e-4
        )
        assert torch.equal(weights_back, gates)

        values, scales = buffer.dispatch((x.to(torch.float8_e4m3fn), x[:, :2]), handle)[0]
        assert torch.equal(values.float(), got.to(torch.float8_e4m3fn).float())
        assert torch.equal(scales, got[:, :2])


def one_ranks_mistake_raises_on_all(buffer):
    bad = buffer.rank == 1
    x, ids, weights = torch.ones(4, 8), torch.zeros(4, 2, dtype=torch.int64), torch.ones(4, 2)
    got, *_, handle, _ = dispatch(buffer, x, ids, weights)
    per_rank, _, per_expert, flags, _ = buffer.get_dispatch_layout(ids, EXPERTS)
    freed = torch.ones(5, 8)[1:]
    freed.untyped_storage().resize_(0)

    def send(x, ids, weights, per_expert=per_expert):
        return buffer.dispatch(x, None, per_rank, None, flags, per_expert, ids, weights)

    def send_a_tangent():
        with forward_ad.dual_level():
            send(forward_ad.make_dual(x, x) if bad else x, ids, weights)

    for call, message in [
        (lambda: send(freed if bad else x, ids, weights), "rank 1: .*no memory"),
        (send_a_tangent, "rank 1: .*forward-mode"),
        (
            lambda: send(x, ids + EXPERTS * bad, weights),
            r"rank 1: .*topk_idx\[0\]\[0\] is 64",
        ),
        (lambda: dispatch(buffer, x[bad:], ids, weights), r"rank 1: x has shape \[3, 8\]"),
        (lambda: dispatch(buffer, None if bad else x, ids, weights), "rank 1: x is a NoneType"),
        (
            lambda: dispatch(buffer, x[:, bad:], ids, weights),
            r"rank 1 has .*\[\*, 7\] on cpu, but rank 0",
        ),
        (lambda: dispatch(buffer, x, ids, None if bad else weights), "rank 1 has dispatch of"),
        (lambda: send(x, None, None, per_expert.repeat(1 + bad)), "rank 1 has dispatch of 128"),
        (lambda: buffer.combine(x if bad else got, handle), r"rank 1: x has shape \[4, 8\]"),
        (
            lambda: buffer.dispatch(x, handle) if bad else buffer.combine(got, handle),
            "rank 1 has dispatch",
        ),
    ]:
        with pytest.raises(tilery.Error, match=message):
            call()
    assert torch.equal(buffer.combine(got, handle)[0], x)
    arrived = buffer.dispatch(x.requires_grad_(), handle)[0]
    with pytest.raises(tilery.Error, match="inference only"):
        buffer.combine(arrived.relu(), handle)[0].sum().backward()
    got_weights = send(x.detach(), ids, weights.requires_grad_())[2]
    for carried in (got_weights, buffer.combine(got, handle, got_weights)[1]):
        with pytest.raises(tilery.Error, match="inference only"):
            carried.sum().backward()


def the_layout_and_its_error_are_local(buffer):
    if buffer.rank == 1:
        ids = torch.tensor([[0, EXPERTS - 1]])
        assert buffer.get_dispatch_layout(ids, EXPERTS)[0].sum() == 2
        with pytest.raises(tilery.Error, match=r"topk_idx\[0\]\[1\] is 64"):
            buffer.get_dispatch_layout(ids + 1, EXPERTS)
    dist.all_reduce(total := torch.ones(1))
    assert total == buffer.group_size


def the_others_fail_when_a_rank_dies(buffer):
    dist.barrier()
    if buffer.rank == 1:
        os._exit(0)
    start = time.monotonic()
    with pytest.raises(RuntimeError):
        dispatch(buffer, torch.ones(1, 8), torch.zeros(1, 1, dtype=torch.int64), None)
    assert time.monotonic() - start < TIMEOUT + 5


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=TIMEOUT))
    buffer = Buffer(dist.group.WORLD, int(1e9), 0)
    for path in sys.argv[1:]:
        table = torch.from_numpy(np.loadtxt(path, delimiter=",", skiprows=1))
        layer_equals_one_process(buffer, table[:, :6].long(), table[:, 6:].float())
    the_layout_and_its_error_are_local(buffer)
    one_ranks_mistake_raises_on_all(buffer)
    the_others_fail_when_a_rank_dies(buffer)
    os.write(1, b"passed\n")
    os._exit(0)  # The group cannot be closed in order any more.
