"""A layer's gradients across ranks, beside the whole layer in float64 in one process."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import tilery
from deep_ep_ranks import EXPERTS, HIDDEN, dispatch, on_ranks

TOKENS, TOP_K = 13, 4


class Layer(torch.nn.Module):
    """Each rank holds all the experts, and uses its own. With no buffer, it uses them all."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.router = torch.nn.Parameter(torch.randn(HIDDEN, TOP_K) / 5)
        self.experts = torch.nn.Parameter(torch.randn(EXPERTS, HIDDEN, HIDDEN) / 5)
        self.shared = torch.nn.Linear(HIDDEN, HIDDEN)

    def forward(self, x, ids, buffer=None, **options):
        gates, bias = (x @ self.router).to(x.dtype).sigmoid(), self.shared(x)
        if buffer is None:
            gates = gates * (ids >= 0)
            return self.run(x, ids, gates, 0) + 3 * bias + gates.square().sum(1, keepdim=True)
        rows, local_ids, local_gates, _, handle, _ = dispatch(buffer, x, ids, gates, **options)
        rows = self.run(rows, local_ids, local_gates, buffer.rank * EXPERTS // buffer.group_size)
        out, squares, _ = buffer.combine(rows, handle, local_gates.square(), (bias, 2 * bias))
        return out.add_(squares.sum(1, keepdim=True))

    def run(self, x, ids, gates, first):
        each = torch.einsum("th,tkho->tko", x, self.experts[first + ids]).tanh()
        return (each * gates[..., None].to(each.dtype)).sum(1)


def batch_of(rank, experts=EXPERTS):
    """Rank 1 of four has no tokens. Some choices are -1, as are all of one token's."""
    tokens = 0 if (rank, dist.get_world_size()) == (1, 4) else TOKENS + rank
    generator = torch.Generator().manual_seed(rank)
    x, target = torch.randn(2, tokens, HIDDEN, generator=generator)
    ids = torch.randint(-8, experts, (tokens, TOP_K), generator=generator).clamp(min=-1)
    ids[5:6] = -1
    return x, ids, target


def gradients(layer, run, x, ids, target):
    layer.zero_grad()
    x = x.clone().requires_grad_()
    (run(x, ids) * target).sum().backward()
    return [x.grad, *(parameter.grad for parameter in layer.parameters())]


def summed(results):
    for total in results[1:]:
        dist.all_reduce(total)
    return results


def assert_right(got, buffer, experts=EXPERTS, tolerance=1e-5):
    """`got` has this rank's gradient for x, and all ranks' sum for each parameter."""
    batches = [batch_of(rank, experts) for rank in range(buffer.group_size)]
    x, ids, target = map(torch.cat, zip(*batches, strict=True))
    layer = Layer().double()
    wanted = gradients(layer, layer, x.double(), ids, target)
    scales = [float(gradient.abs().max()) for gradient in wanted]
    wanted[0] = wanted[0].split([len(batch[0]) for batch in batches])[buffer.rank]
    for ours, theirs, scale in zip(got, wanted, scales, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance * scale)


def same_bits(these, those):
    return all(torch.equal(a, b) for a, b in zip(these, those, strict=True))


def they_are_right(buffer):
    """With half the experts in use, the later ranks receive nothing."""
    layer = Layer()
    for experts, worst in [(EXPERTS, 0), (EXPERTS // 2, 0), (EXPERTS, 70)]:
        run = partial(layer, buffer=buffer, num_worst_tokens=worst)
        got = gradients(layer, run, *batch_of(buffer.rank, experts))
        assert_right(summed(got), buffer, experts)


def they_have_the_same_bits_again_on_more_threads_and_when_checkpointed(buffer):
    layer, batch = Layer(), batch_of(buffer.rank)
    run = partial(layer, buffer=buffer)
    first = gradients(layer, run, *batch)
    tilery.set_num_threads(3)
    assert same_bits(gradients(layer, run, *batch), first)
    for reentrant in (False, True):
        rerun = partial(checkpoint, run, use_reentrant=reentrant)
        assert same_bits(gradients(layer, rerun, *batch), first)


def checkpointing_works_when_the_ranks_save_different_tensors(buffer):
    def run(x, ids):
        rows, *_, handle, _ = dispatch(buffer, x, ids, None)
        return buffer.combine(rows.sin() if buffer.rank else rows, handle)[0]

    nothing, batch = torch.nn.Identity(), batch_of(buffer.rank)
    rerun = partial(checkpoint, run, use_reentrant=False)
    assert same_bits(gradients(nothing, rerun, *batch), gradients(nothing, run, *batch))


def they_work_under_autocast(buffer):
    layer = Layer()
    run = torch.autocast("cpu", torch.bfloat16)(partial(layer, buffer=buffer))
    got = gradients(layer, run, *batch_of(buffer.rank))
    assert {gradient.dtype for gradient in got} == {torch.float32}
    assert_right(summed(got), buffer, tolerance=0.03)


def they_work_in_distributed_data_parallel(buffer):
    for find_unused in (False, True):
        layer = DistributedDataParallel(Layer(), find_unused_parameters=find_unused)
        for _ in range(2):  # The second step has other buckets.
            x, *means = gradients(layer, partial(layer, buffer=buffer), *batch_of(buffer.rank))
            assert_right([x, *(mean * buffer.group_size for mean in means)], buffer)


def they_have_gradients_of_their_own(buffer):
    x, ids, _ = batch_of(buffer.rank)
    copies = buffer.get_dispatch_layout(ids, EXPERTS)[3].sum(1, keepdim=True)
    handle = dispatch(buffer, x, ids, None)[4]
    rows = buffer.dispatch(x.requires_grad_(), handle)[0]
    (slope,) = torch.autograd.grad(buffer.combine(rows**3, handle)[0].sum(), x, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], 6 * x * copies)


def a_framework_may_write_its_own(buffer):
    """As Megatron-LM does, returning the handle from an autograd function."""

    class Dispatch(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weights):
            rows, _, weights, _, ctx.handle, _ = dispatch(buffer, x, ids, weights)
            return rows, weights, ctx.handle

        @staticmethod
        def backward(ctx, rows, weights, handle):
            return buffer.combine(rows, ctx.handle, weights)[:2]

    x, ids, _ = batch_of(buffer.rank)
    inputs = x.requires_grad_(), torch.rand(ids.shape, requires_grad=True)
    theirs, ours = (
        torch.autograd.grad((rows[:, :TOP_K] * weights**2).sum(), inputs)
        for rows, weights in (
            Dispatch.apply(*inputs)[:2],
            dispatch(buffer, x, ids, inputs[1])[:3:2],
        )
    )
    assert same_bits(theirs, ours)


def only_what_needs_one_gets_one(buffer):
    x, ids, target = batch_of(buffer.rank)
    weights = torch.ones(ids.shape, requires_grad=True)
    rows, _, arrived, _, handle, _ = dispatch(buffer, x, ids, weights)
    assert (rows.requires_grad, arrived.requires_grad) == (False, True)
    buffer.combine(rows, handle, arrived)[1].sum().backward()
    assert torch.equal(weights.grad, (ids >= 0).float())
    out = buffer.combine(rows, handle, bias=x.requires_grad_(buffer.rank == 0))[0]
    if buffer.rank == 0:  # A bias's gradient needs no other rank.
        out.backward(target)
        assert torch.equal(x.grad, target)
    with torch.no_grad():
        assert not dispatch(buffer, x, ids, weights)[2].requires_grad


def a_backward_pass_that_cannot_work_raises_on_all_ranks(buffer):
    x, ids, _ = batch_of(buffer.rank)
    rows, *_, handle, _ = dispatch(buffer, x, ids, None)
    wanting, odd = x.clone().requires_grad_(), buffer.rank == 1
    weights = torch.ones(ids.shape, requires_grad=not odd)
    twice = [buffer.dispatch(wanting, handle)[0] for _ in range(2)]
    for result, message in [
        (
            dispatch(buffer, wanting if odd else x, ids, None)[0],
            "x requires .* 1, but not on rank 0",
        ),
        (dispatch(buffer, wanting, ids, weights)[0], "topk_weights requires .* not on rank 1"),
        (buffer.combine(rows.requires_grad_(not odd), handle)[0], "combine: x requires"),
        (buffer.dispatch(wanting.double(), handle)[0], "x is torch.float64, but only"),
        (twice[odd], "rank 1 has dispatch's backward pass of call"),
    ]:
        with pytest.raises(tilery.Error, match=message):
            result.sum().backward()
    late = buffer.dispatch(wanting, handle)[0]
    with pytest.raises(tilery.Error, match="backward pass"):
        buffer.dispatch(x, handle) if odd else late.sum().backward()
    they_are_right(buffer)


@pytest.mark.parametrize("ranks", [2, 4])
def test_gradients_are_those_of_one_process(ranks):
    on_ranks(ranks, they_are_right)


@pytest.mark.parametrize(
    "check",
    [
        they_have_the_same_bits_again_on_more_threads_and_when_checkpointed,
        checkpointing_works_when_the_ranks_save_different_tensors,
        they_work_under_autocast,
        they_work_in_distributed_data_parallel,
        they_have_gradients_of_their_own,
        a_framework_may_write_its_own,
        only_what_needs_one_gets_one,
        a_backward_pass_that_cannot_work_raises_on_all_ranks,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)
