"""Attention from its definition, in float64, for the tests of its features and fronts."""

import math

import torch
from numpy.testing import assert_allclose

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def assert_close(found, expected):
    # Both weights and results are rounded to the dtype. Their errors shrink with the results, which
    # are small over many keys: a bound for the largest value would let whole blocks go missing.
    largest = expected.double().nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    rounding = min(1.5 * largest, 4) * torch.finfo(found.dtype).eps
    tolerance = rounding + 32 * torch.finfo(torch.float32).eps
    assert_allclose(found.double(), expected.double(), rtol=0, atol=tolerance)


def plain_attention(q, k, v, *, causal=False, window=(-1, -1), cap=0, slopes=None, sinks=None):
    """One request, as [tokens, heads, size]. Returns o and lse."""
    q, k, v = (x.double().transpose(0, 1) for x in (q, k, v))
    k, v = (x.repeat_interleave(len(q) // len(k), 0) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[2])
    if cap:
        scores = cap * torch.tanh(scores / cap)
    ahead = torch.arange(k.shape[1]) - torch.arange(-q.shape[1], 0)[:, None] - k.shape[1]
    if slopes is not None:
        scores -= slopes[:, None, None] * ahead.abs()
    left, right = window[0], 0 if causal else window[1]
    hidden = (ahead < -left) & (left >= 0) | (ahead > right) & (right >= 0)
    scores.masked_fill_(hidden, -math.inf)
    lse = scores.logsumexp(2)
    if sinks is not None:
        lse = lse.logaddexp(sinks.double()[:, None])
    weights = (scores - lse[..., None]).exp().nan_to_num(0)
    return (weights @ v).transpose(0, 1), lse.T
