import pytest
import torch

import tilery
from deep_ep_ranks import dispatch, on_ranks

EXPERTS, HIDDEN, MOST, TOP_K = 8, 512, 12, 3


def batch_of(rank):
    """Rank 0 is full, and rank 2 has no tokens. The last expert is never chosen."""
    tokens = [MOST, 7, 0, 5][rank]
    generator = torch.Generator().manual_seed(rank)
    x = torch.randn(tokens, HIDDEN, generator=generator) * torch.logspace(-3, 3, HIDDEN)
    x[:1, :128], x[:1, 128:256] = 0, 448 * 4  # A group of zeros, and one whose scale is exact.
    weights, ids = torch.rand(tokens, EXPERTS - 1, generator=generator).topk(TOP_K)
    ids[1::3, 1], ids[4:5] = -1, -1
    return x.bfloat16(), ids, weights


def each_expert_gets_its_tokens_in_order(buffer):
    ranks, local = buffer.group_size, EXPERTS // buffer.group_size
    x, ids, _ = batch_of(buffer.rank)
    totals = torch.ones(local, dtype=torch.int32)
    rows, counts, handle, event, hook = buffer.low_latency_dispatch(
        x, ids, MOST, EXPERTS, totals, use_fp8=False, async_finish=True
    )
    event.current_stream_wait()
    sources, ranges, *sizes = handle
    assert (hook, sizes, rows.shape) == (
        None,
        [MOST, HIDDEN, EXPERTS],
        (local, ranks * MOST, HIDDEN),
    )
    assert counts.dtype == torch.int32
    assert torch.equal(totals, counts + 1)
    for expert in range(local):
        end = 0
        for rank in range(ranks):
            their_x, their_ids, _ = batch_of(rank)
            tokens = (their_ids == buffer.rank * local + expert).nonzero()[:, 0]
            begin, end = end, end + len(tokens)
            assert divmod(int(ranges[expert, rank]), 2**32) == (begin, len(tokens))
            assert sources[expert, begin:end].tolist() == tokens.tolist()
            assert torch.equal(rows[expert, begin:end], their_x[tokens])
        assert counts[expert] == end
        assert not rows[expert, end:].any()


def float8_has_a_scale_for_each_128_columns(buffer):
    x, ids, _ = batch_of(buffer.rank)

    def send(**options):
        return buffer.low_latency_dispatch(x, ids, MOST, EXPERTS, **options)[:2]

    rows, counts = send(use_fp8=False)
    is_used = torch.arange(rows.shape[1]) < counts[:, None]
    groups = rows[is_used].double().unflatten(1, (-1, 128))
    exact = groups.abs().amax(2).clamp(min=1e-4) / 448
    powers = 2 ** exact.log2().ceil()
    for options, wanted in [
        ({}, exact),
        ({"round_scale": True}, powers),
        ({"round_scale": True, "use_ue8m0": True}, powers),
    ]:
        (values, scales), _ = send(**options)
        assert (values.dtype, values.shape) == (torch.float8_e4m3fn, rows.shape)
        assert scales.mT.is_contiguous()
        if "use_ue8m0" in options:
            assert (scales.dtype, scales.shape[2]) == (torch.int32, HIDDEN // 512)
            scales = 2 ** (scales.flatten().view(torch.uint8).view(*rows.shape[:2], -1) - 127.0)
        torch.testing.assert_close(scales[is_used].double(), wanted, rtol=2e-7, atol=0)
        got = values.float()[is_used].double().unflatten(1, (-1, 128))
        # Half a step: float8 has three bits of fraction, and its smallest step is 2^-9.
        torch.testing.assert_close(got, groups / wanted[..., None], rtol=2**-4, atol=2**-10)


def combine_applies_the_weights(buffer):
    local = EXPERTS // buffer.group_size
    x, ids, weights = batch_of(buffer.rank)
    rows, counts, handle, _, hook = buffer.low_latency_dispatch(
        x, ids, MOST, EXPERTS, use_fp8=False, return_recv_hook=True
    )
    hook()
    rows *= 2 ** (buffer.rank * local + torch.arange(local))[:, None, None]
    rows[torch.arange(rows.shape[1]) >= counts[:, None]] = torch.nan
    arrived, *_, other_handle, _ = dispatch(buffer, x, ids, None)  # One buffer serves both kinds.
    assert torch.equal(buffer.combine(arrived, other_handle)[0], x * (ids >= 0).any(1)[:, None])
    buffer.clean_low_latency_buffer(MOST, HIDDEN, EXPERTS)

    for chosen in (ids.masked_fill(ids == 2, -1), ids):
        gates = weights.masked_fill(chosen < 0, torch.nan)
        got = buffer.low_latency_combine(rows, chosen, gates, handle)[0]
        wanted = x.double() * (gates * 2.0**chosen).nansum(1, keepdim=True)
        assert got.dtype == x.dtype
        torch.testing.assert_close(got.double(), wanted, rtol=2**-8 + 1e-6, atol=0)
    buffer.get_next_low_latency_combine_buffer(handle)[:] = rows
    out = torch.empty_like(x)
    result, _, hook = buffer.low_latency_combine(
        rows * 0, ids, weights, handle, zero_copy=True, return_recv_hook=True, out=out
    )
    hook()
    assert result is out
    assert torch.equal(out, got)


def one_ranks_mistake_raises_on_all(buffer):
    x, ids, weights = batch_of(buffer.rank)
    bad = buffer.rank == 1
    sending = {"x": x, "topk_idx": ids, "num_max_dispatch_tokens_per_rank": MOST}
    sending |= {"num_experts": EXPERTS, "use_fp8": False}
    rows, _, handle, *_ = buffer.low_latency_dispatch(**sending)
    for change, message in [
        ({"num_max_dispatch_tokens_per_rank": 6}, "x has 7 tokens, but"),
        ({"num_max_dispatch_tokens_per_rank": 13}, "has .* at most 13 tokens"),
        ({"num_experts": 9}, "num_experts is 9"),
        ({"topk_idx": ids * 0}, "one expert 21 times"),
        ({"topk_idx": ids + EXPERTS}, r"topk_idx\[0\]\[0\] is"),
        ({"use_fp8": True}, "has .*Float8"),
        ({"use_fp8": True, "x": x[:, :100]}, "100 columns, but use_fp8"),
        ({"use_fp8": True, "use_ue8m0": True}, "needs round_scale"),
        ({"cumulative_local_expert_recv_stats": torch.zeros(3)}, r"stats has shape \[3\]"),
        ({"dispatch_wait_recv_cost_stats": torch.zeros(2)}, "cost_stats is not supported"),
        ({"use_nvfp4": True}, "use_nvfp4 is not supported"),
    ]:
        with pytest.raises(tilery.Error, match=f"rank 1.*{message}"):
            buffer.low_latency_dispatch(**(sending | change if bad else sending))
    returning = {"x": rows, "topk_idx": ids, "topk_weights": weights, "handle": handle}
    for change, message in [
        ({"x": rows[:, 1:]}, "x has shape"),
        ({"handle": None}, "handle must come from"),
        ({"topk_idx": ids.roll(1, 1)}, "must be -1 or what was dispatched"),
        ({"out": x.float()}, "out is torch.float32"),
        ({"zero_copy": True}, "its buffer must be filled"),
        ({"use_logfmt": True}, "use_logfmt is not supported"),
    ]:
        with pytest.raises(tilery.Error, match=f"rank 1.*{message}"):
            buffer.low_latency_combine(**(returning | change if bad else returning))
    assert buffer.low_latency_combine(**returning)[0].shape == x.shape


def a_backward_pass_is_refused(buffer):
    x, ids, weights = batch_of(buffer.rank)
    rows, _, handle, *_ = buffer.low_latency_dispatch(
        x.requires_grad_(), ids, MOST, EXPERTS, use_fp8=False
    )
    results = [rows, buffer.low_latency_dispatch(x, ids, MOST, EXPERTS)[0][1]]
    for out in (None, torch.empty_like(x)):
        gates = weights.requires_grad_()
        results += buffer.low_latency_combine(rows.detach(), ids, gates, handle, out=out)[:1]
    for result in results:
        with pytest.raises(tilery.Error, match=r"low_latency_.*backward"):
            result.sum().backward()


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(
    "check",
    [
        each_expert_gets_its_tokens_in_order,
        float8_has_a_scale_for_each_128_columns,
        combine_applies_the_weights,
    ],
)
def test_results(check, ranks):
    on_ranks(ranks, check)


@pytest.mark.parametrize("check", [one_ranks_mistake_raises_on_all, a_backward_pass_is_refused])
def test_refusals(check):
    on_ranks(2, check)
