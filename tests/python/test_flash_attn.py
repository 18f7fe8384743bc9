import math

import numpy as np
import pytest
import torch

import tilery
from attention_support import assert_close, normal, plain_attention
from tilery.compat import flash_attn
from tilery.compat.flash_attn import (
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_positional_arguments_and_the_lse_are_flash_attns():
    q, k, v = normal(2, 7, 4, 16), normal(2, 5, 2, 16, seed=1), normal(2, 5, 2, 16, seed=2)
    slopes = normal(2, 4).abs()
    out, lse, _ = flash_attn_func(q, k, v, 0.0, None, True, (2, -1), 5.0, slopes, True, True)
    assert lse.shape == (2, 4, 7)
    assert (lse[..., :2] == math.inf).all()
    for b in range(2):
        options = {"causal": True, "window": (2, -1), "cap": 5, "slopes": slopes[b]}
        expected, expected_lse = plain_attention(q[b], k[b], v[b], **options)
        assert_close(out[b], expected)
        assert_close(lse[b, :, 2:], expected_lse.T[:, 2:])


def test_varlen_packed_with_gaps_and_as_vllm_calls_it():
    q, k, v = normal(5, 4, 16), normal(12, 2, 16, seed=1), normal(12, 2, 16, seed=2)

    def expected(first, second):
        parts = [(q[:2], k[first], v[first]), (q[2:], k[second], v[second])]
        return torch.cat([plain_attention(*part, causal=True)[0] for part in parts])

    cu_q, cu_k = int32(0, 2, 5), int32(0, 4, 12)
    out = flash_attn_varlen_func(q, k, v, cu_q, cu_k, 3, 8, causal=True)
    assert_close(out, expected(slice(0, 4), slice(4, 12)))

    used = {"seqused_k": int32(3, 6), "causal": True}
    wanted = expected(slice(0, 3), slice(4, 10))
    assert_close(flash_attn_varlen_func(q, k, v, cu_q, cu_k, 3, 8, **used), wanted)

    out = torch.empty_like(q)
    result, lse = flash_attn_varlen_func(
        q=q,
        k=k.view(3, 4, 2, 16),
        v=v.view(3, 4, 2, 16),
        out=out,
        cu_seqlens_q=cu_q,
        max_seqlen_q=3,
        max_seqlen_k=6,
        block_table=int32([0, 0], [1, 2]),
        window_size=None,
        fa_version=2,
        q_descale=None,
        return_softmax_lse=True,
        **used,
    )
    assert (result is out, lse.shape) == (True, (4, 5))
    assert_close(out, wanted)


def turned(x, cos, sin, interleaved):
    pairs = cos.shape[1]
    first = torch.arange(pairs) * 2 if interleaved else torch.arange(pairs)
    second = first + (1 if interleaved else pairs)
    z = torch.complex(x[..., first], x[..., second]) * torch.complex(cos, sin)[:, None]
    x = x.clone()
    x[..., first], x[..., second] = z.real, z.imag
    return x


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_the_cache_call_rotates_appends_and_attends(isa, interleaved, causal):
    q, k, v = normal(2, 3, 4, 48), normal(2, 3, 2, 48, seed=1), normal(2, 3, 2, 48, seed=2)
    cache = normal(2, 3, 12, 2, 48, seed=3)
    wanted = cache.clone()
    cos, sin = normal(12, 19).cos(), normal(12, 19).sin()
    lens, rows, pads = int32(4, 9), int32(2, 0), int32(0, 5)
    out = flash_attn_with_kvcache(
        q, *cache, k, v, cos, sin, lens, rows, pads, causal=causal, rotary_interleaved=interleaved
    )
    for b, (held, row, pad) in enumerate(zip(lens, rows, pads, strict=True)):
        new = torch.arange(held, held + 3)
        wanted[0, row, new] = turned(k[b], cos[new], sin[new], interleaved)
        wanted[1, row, new] = v[b]
        at = new if causal else new[:1]
        query = turned(q[b], cos[at], sin[at], interleaved)
        assert_close(
            out[b], plain_attention(query, *wanted[:, row, pad : held + 3], causal=causal)[0]
        )
    assert_close(cache, wanted)
    assert lens.tolist() == [4, 9]


def test_decoding_into_pages_token_by_token_equals_one_causal_call():
    q, k, v = (normal(2, 6, 2, 8, seed=seed) for seed in range(3))
    cache, table = torch.full((2, 4, 3, 2, 8), math.nan), int32([3, 0], [1, 2])
    steps = [
        flash_attn_with_kvcache(
            q[:, [i]], *cache, k[:, [i]], v[:, [i]], cache_seqlens=i, block_table=table
        )
        for i in range(6)
    ]
    assert_close(torch.cat(steps, 1), flash_attn_func(q, k, v, causal=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k_descale": 2.0}, "k_descale is not supported"),
        ({"v": None}, "appending needs all of k, v and cache_seqlens"),
        ({"cache_seqlens": 4}, r"kv_lens\[0\] is 5, but must be 0 to 4"),
        ({"cache_seqlens": np.int64(4)}, r"kv_lens\[0\] is 5, but must be 0 to 4"),
        ({"cache_seqlens": [1]}, "cache_seqlens is a list, but must be a tensor"),
        ({"cache_batch_idx": [0]}, "cache_batch_idx is a list, but must be a tensor"),
        ({"window_size": 3}, r"window_size is 3, but must be \(left, right\)"),
        ({"softcap": -1.0}, "softcap is -1"),
        ({"q": normal(1, 1, 3, 8)}, "3 query heads and 2 KV heads"),
        ({"rotary_cos": normal(1, 4), "rotary_sin": normal(1, 4)}, "rotary_cos has 1 positions"),
    ],
)
def test_a_bad_cache_call_leaves_the_cache_alone(change, message):
    new, cache = normal(1, 1, 2, 8), torch.zeros(2, 1, 4, 2, 8)
    call = {"q": new, "k": new, "v": new, "cache_seqlens": 1} | change
    with pytest.raises(tilery.Error, match=message):
        flash_attn_with_kvcache(k_cache=cache[0], v_cache=cache[1], **call)
    assert not cache.any()


def test_dropout_is_refused_by_name():
    with pytest.raises(tilery.Error, match=r"dropout_p is 0\.1"):
        flash_attn_func(*[normal(1, 1, 1, 8)] * 3, 0.1)


def test_the_packed_calls_equal_the_plain_one():
    qkv, offsets = normal(2, 5, 3, 4, 8), torch.tensor([0, 5, 10])
    q, kv, options = qkv[:, :, 0], qkv[:, :, 1:], (0.0, 0.3, True)
    flat_qkv, flat_q, flat_kv = (x.flatten(0, 1) for x in (qkv, q, kv))
    expected = flash_attn_func(*qkv.unbind(2), *options)
    for out in (
        flash_attn.flash_attn_qkvpacked_func(qkv, *options),
        flash_attn.flash_attn_kvpacked_func(q, kv, *options),
        flash_attn.flash_attn_varlen_qkvpacked_func(flat_qkv, offsets, 5, *options),
        flash_attn.flash_attn_varlen_kvpacked_func(
            flat_q, flat_kv, offsets, offsets, 5, 5, *options
        ),
    ):
        assert torch.equal(out.view_as(expected), expected)
    with pytest.raises(tilery.Error, match=r"must be \[..., 3, H, D\]"):
        flash_attn.flash_attn_qkvpacked_func(kv)
