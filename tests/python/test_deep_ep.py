import io
import os
import runpy
import time
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch._dynamo  # First imported under the mock below, it would remember that as torch.tensor.
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import tilery
from deep_ep_ranks import EXPERTS, HIDDEN, TIMEOUT, dispatch, on_ranks
from tilery.compat import deep_ep
from tilery.compat.deep_ep import Buffer


def layer_equals_one_process(buffer, table):
    """Rank 1 has no tokens. In the second round, the last rank's experts get none."""
    rank, ranks, local = buffer.rank, buffer.group_size, EXPERTS // buffer.group_size
    all_ids, all_weights = torch.from_numpy(table[:, :6]).long(), torch.tensor(table[:, 6:]).float()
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
        needs = torch.stack([(routing // local == r).any(1) for r in range(ranks)], 1)
        assert handle[0].dtype == torch.int32
        assert handle[0].tolist() == [needs[owners <= r].sum(0).tolist() for r in range(ranks)]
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
        (lambda: dispatch(buffer, x, ids, weights, num_worst_tokens=-bad), "rank 1: num_worst"),
        (lambda: dispatch(buffer, x, ids, weights, num_worst_tokens=99 * bad), "has .*num_worst"),
        (
            lambda: dispatch(buffer, x, ids, weights, num_worst_tokens=7),
            "rank 0: .* 7, but .* arrive",
        ),
        (lambda: buffer.combine(x if bad else got, handle), r"rank 1: x has shape \[4, 8\]"),
        (
            lambda: buffer.dispatch(x, handle) if bad else buffer.combine(got, handle),
            "rank 1 has dispatch",
        ),
    ]:
        with pytest.raises(tilery.Error, match=message):
            call()
    assert torch.equal(buffer.combine(got, handle)[0], x)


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


def results_are_padded_to_the_worst_case(buffer):
    torch.manual_seed(buffer.rank)
    x, (weights, ids) = torch.randn(9, 8), torch.rand(9, EXPERTS).topk(2)
    plain, worst = dispatch(buffer, x, ids, weights), 40 + buffer.rank
    *padded, counts, handle, _ = dispatch(buffer, x, ids, weights, num_worst_tokens=worst)
    assert counts == []
    rows = len(plain[0])
    for got, wanted, filler in zip(padded, plain, (0, -1, 0), strict=False):
        assert len(got) == worst
        assert torch.equal(got[:rows], wanted)
        assert (got[rows:] == filler).all()
    assert torch.equal(buffer.dispatch(x, handle)[0], padded[0])
    padded[0][rows:] = torch.nan
    assert torch.equal(buffer.combine(padded[0], handle)[0], buffer.combine(plain[0], plain[4])[0])


def layers_equal_one_process(buffer, tables):
    for table in tables:
        layer_equals_one_process(buffer, table)


def the_example_agrees_with_one_process(buffer):
    example = Path(__file__).resolve().parents[2] / "examples/expert_parallel.py"
    with mock.patch.object(dist, "init_process_group"), redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(example), run_name="__main__")
    if buffer.rank == 0:
        assert output.getvalue().startswith("2 ranks, 16 experts")
        assert float(output.getvalue().split()[-1]) < 1e-6


def what_is_absent_is_refused_by_name(buffer):
    for owner, name in [(deep_ep, "ElasticBuffer"), (buffer, "low_latency_query_mask_buffer")]:
        assert not hasattr(owner, name)
        with pytest.raises(tilery.Error, match=f"{name} is not supported"):
            getattr(owner, name)
    with pytest.raises(ImportError, match="HybridEPBuffer"):
        from tilery.compat.deep_ep import HybridEPBuffer  # noqa: F401
    with pytest.raises(tilery.Error, match="comm is not supported"):
        Buffer(None, comm=object())
    handle = dispatch(buffer, torch.ones(1, 8), torch.tensor([[0]]), None)[4]
    with pytest.raises(tilery.Error, match=r"handle\[3\] is not supported"):
        handle[3]


def frameworks_find_what_they_look_for(buffer):
    tilery.compat.install("deep_ep")
    from deep_ep import __version__, topk_idx_t
    from deep_ep.utils import EventHandle, EventOverlap

    assert topk_idx_t == torch.int64
    assert int(__version__.split(".")[0]) < 2
    assert Buffer.is_sm90_compiled()
    buffer.get_comm_stream().wait_stream(torch.cpu.current_stream())
    event, hook = EventOverlap(EventHandle()), mock.Mock()
    event.register_hook_after_wait(hook)
    with event:
        hook.assert_not_called()
    assert event.event is not None
    event.current_stream_wait(release_handle=True)
    assert (event.event, hook.call_count) == (None, 1)
    with buffer.capture()(release_handle=True) as event:
        event.event.current_stream_wait()
    assert event.event is None


def test_four_ranks_on_generated_routing(rng):
    table = np.hstack([rng.integers(0, 64, (90, 6)), rng.random((90, 6))])
    on_ranks(4, layer_equals_one_process, table)


@pytest.mark.parametrize("ranks", [2, 4])
def test_on_real_routing(shared, ranks):
    files = sorted((shared / "data/moe").glob("*.csv"))
    on_ranks(
        ranks, layers_equal_one_process, [np.loadtxt(f, delimiter=",", skiprows=1) for f in files]
    )


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(
    "check",
    [
        results_are_padded_to_the_worst_case,
        the_layout_and_its_error_are_local,
        one_ranks_mistake_raises_on_all,
        the_others_fail_when_a_rank_dies,
    ],
)
def test_between_ranks(check, ranks):
    on_ranks(ranks, check)


def test_the_example_agrees_with_one_process():
    on_ranks(2, the_example_agrees_with_one_process)


@pytest.mark.parametrize(
    "check", [what_is_absent_is_refused_by_name, frameworks_find_what_they_look_for]
)
def test_names(check):
    on_ranks(1, check)


@pytest.mark.parametrize(
    ("asked_for", "backends", "place"),
    [
        ("undefined", "cuda:nccl", "cuda"),
        ("cuda:nccl", "cuda:nccl", "cuda"),
        ("nccl", "cuda:nccl", "cuda"),
        ("undefined", "cpu:gloo,cuda:nccl", "cpu"),
    ],
)
def test_the_header_goes_where_the_group_can_carry_it(asked_for, backends, place):
    """On a mock of the group, with fake tensors, which can be on a GPU where there is none."""
    answers = {"rank": 0, "world_size": 1, "backend": asked_for, "backend_config": backends}
    getters = {f"get_{name}": mock.Mock(return_value=value) for name, value in answers.items()}
    send = mock.Mock(side_effect=ConnectionError)
    with (
        mock.patch.multiple(torch.distributed, all_to_all_single=send, **getters),
        mock.patch("torch.tensor", lambda values, device: torch.empty(1, 2, device=device)),
        FakeTensorMode(),
        pytest.raises(ConnectionError),
    ):
        Buffer(None).combine(None, None)
    assert send.call_args.args[1].device.type == place
