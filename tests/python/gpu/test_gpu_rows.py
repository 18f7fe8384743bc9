"""The layout, the slots, permute, combine, the repeat and the DeepEP front."""

import random

import pytest
import torch
import torch.distributed as dist

import tilery
from tilery.compat import deep_ep


@pytest.mark.parametrize("seed", range(30))
def test_routing_equals_the_cpus(seed):
    pick = random.Random(seed)
    ranks = pick.choice([1, 8, 100, 5000])
    experts, tokens = ranks * pick.choice([1, 8]), pick.choice([0, 1, 300, 5000])
    dtype = pick.choice([torch.int32, torch.int64])
    ids = torch.randint(-1, experts, (tokens, pick.choice([1, 8, 11])), dtype=dtype)
    table = pick.choice([None, torch.randint(ranks, (experts,)).tolist()])
    options = {"expert_ranks": table, "flags_dtype": pick.choice([torch.bool, torch.int32])}
    layouts = (tilery.dispatch_layout(x, experts, ranks, **options) for x in (ids, ids.cuda()))
    assert all(torch.equal(a, b.cpu()) for a, b in zip(*layouts, strict=True))

    options = {"alignment": pick.choice([1, 4])}
    if ranks <= 100 and pick.random() < 0.5:
        options |= {"num_ranks": ranks, "expert_ranks": table}
    wanted, slots = (tilery.dispatch_slots(x, experts, **options) for x in (ids, ids.cuda()))
    rows = len(wanted.sources)
    for name in ("slots", "offsets", "counts"):
        assert torch.equal(getattr(slots, name).cpu(), getattr(wanted, name))
    dtype = pick.choice([torch.float32, torch.float16, torch.bfloat16])
    x = torch.randint(-9, 9, (tokens, pick.choice([3, 6, 136, 1100]))).to(dtype)
    grouped = tilery.permute(x.cuda(), slots)
    assert torch.equal(grouped[:rows].cpu(), tilery.permute(x, wanted))
    assert not grouped[rows:].any()
    gates = torch.randint(-3, 4, wanted.slots.shape).half()
    combined = tilery.combine(grouped, slots, gates.cuda())
    assert torch.equal(combined.cpu(), tilery.combine(grouped[:rows].cpu(), wanted, gates))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.complex64])
@pytest.mark.parametrize(("rows", "size"), [(0, 4), (1, 7), (3, 50_001), (900, 64), (300_000, 1)])
def test_the_repeat_equals_the_cpus(dtype, rows, size):
    feeds = torch.randint(200, (rows, size)).to(dtype)
    repeats = torch.randint(9, (rows,)) * (1000 if rows == 1 else 1)
    total = int(repeats.sum()) + 5
    found = tilery.feeds_repeat(feeds.cuda(), repeats.cuda(), total)
    assert torch.equal(found.cpu(), tilery.feeds_repeat(feeds, repeats, total))


def test_the_repeat_is_exact_past_2_to_the_32_rows():
    feeds = torch.tensor([1, 2, 3], dtype=torch.uint8, device="cuda")
    out = tilery.feeds_repeat(feeds, [2**32 + 1, 0, 2], 2**32 + 4)
    assert out[-5:].tolist() == [1, 1, 3, 3, 0]
    assert out[: 2**32].min() == out[: 2**32].max() == 1


def test_a_whole_layer_is_captured_and_replays_with_new_ids(captured):
    ids, x = (
        torch.zeros(500, 4, dtype=torch.int64).cuda(),
        torch.randint(9, (500, 64)).float().cuda(),
    )

    def layer():
        _, per_expert, _ = tilery.dispatch_layout(ids, 16, 4)
        slots = tilery.dispatch_slots(ids, 16)
        gains = tilery.feeds_repeat(torch.arange(16, device="cuda")[:, None], per_expert, 2000)
        return tilery.combine(tilery.permute(x, slots) * gains, slots)

    graph, out = captured(layer)
    ids.random_(-1, 16)
    graph.replay()
    assert torch.equal(out, x * ids.clamp(min=0).sum(1, keepdim=True))


def test_a_bad_value_is_raised_by_the_next_call(reported):
    ids, x = torch.tensor([[0, 9]]).cuda(), torch.ones(2, 4).cuda()
    assert "topk_idx[0][1] is 9" in reported(lambda: tilery.dispatch_layout(ids, 8, 2))
    assert "repeats is 9" in reported(lambda: tilery.feeds_repeat(x, ids[0], 8))
    tilery.feeds_repeat(x, -ids[0], 8)
    torch.cuda.synchronize()
    with pytest.raises(tilery.Error, match=r"repeats\[1\] is -9"):
        tilery.dispatch_layout(ids, 16, 2)


def test_deep_ep_runs_on_nccl(tmp_path, monkeypatch, reported):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group(
        "nccl", store=dist.FileStore(str(tmp_path / "store")), rank=0, world_size=1
    )
    try:
        buffer = deep_ep.Buffer(dist.group.WORLD)
        ids, x = torch.randint(-1, 2, (99, 2)).cuda(), torch.randn(99, 64).bfloat16().cuda()
        per_rank, _, per_expert, flags, _ = buffer.get_dispatch_layout(ids, 2)
        received, local_ids, *_, handle, _ = buffer.dispatch(
            x, None, per_rank, None, flags, per_expert, ids, torch.rand(99, 2).cuda()
        )
        assert torch.equal(received, x[flags[:, 0]])
        assert torch.equal(local_ids, ids[flags[:, 0]])
        assert torch.equal(buffer.combine(received, handle, bias=x)[0], x + x * flags)
        assert "topk_idx" in reported(lambda: buffer.get_dispatch_layout(ids + 2, 2))
    finally:
        dist.destroy_process_group()


def test_gradients_of_rows_equal_the_cpus():
    ids, repeats = torch.randint(-1, 8, (50, 3)), torch.randint(0, 4, (50,))
    given = [torch.randint(-3, 4, shape).float() for shape in [(50, 200), (50, 3)]]

    def gradients(device):
        x, weights = (tensor.to(device).requires_grad_() for tensor in given)
        slots = tilery.dispatch_slots(ids.to(device), 8, alignment=4)
        mixed = tilery.combine(tilery.permute(x, slots), slots, weights)
        loss = tilery.feeds_repeat(mixed, repeats.to(device), 200).square().sum()
        return [grad.cpu() for grad in torch.autograd.grad(loss, [x, weights])]

    assert all(map(torch.equal, gradients("cuda"), gradients("cpu")))
