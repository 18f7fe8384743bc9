"""Masks, caches and layouts that are easy to misread."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilery
from attention_support import DTYPES, assert_close, normal, plain_attention

TWO_DECODES = {
    "q": torch.ones(2, 1, 1),
    "k": torch.zeros(4, 1, 1),
    "v": torch.tensor([1.0, 3, 10, 30]).view(4, 1, 1),
    "q_lens": [1, 1],
    "kv_lens": [2, 2],
}
EYE = torch.eye(2, dtype=torch.bool)


@pytest.mark.parametrize(
    "mask", [EYE, EYE[None, None], EYE.expand(2, 1, 2, 2), torch.tensor([True, False] * 2)]
)
def test_a_mask_over_packed_rows_is_refused(mask):
    with pytest.raises(tilery.Error, match=r"does not broadcast to \[2, 1, 1, 2\]"):
        tilery.attention(**TWO_DECODES, mask=mask)


def test_a_mask_over_all_the_requests_pages_is_refused():
    v = torch.tensor([1.0, 3, 10, 30]).view(2, 2, 1, 1)
    paged = {"q_lens": [1, 1], "page_table": [[0], [1]]}
    with pytest.raises(tilery.Error, match="does not broadcast"):
        tilery.attention(torch.zeros(2, 1, 1), v * 0, v, mask=EYE.flatten(), **paged)


def test_a_tiny_scale_is_kept_where_the_caller_flushes_subnormals():
    q = normal(3, 1, 8, dtype=torch.float32)
    expected = tilery.attention(q * 1e8, q * 1e29, q, scale=1e-39)
    torch.set_flush_denormal(True)
    try:
        assert torch.equal(tilery.attention(q * 1e8, q * 1e29, q, scale=1e-39), expected)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("spare", [0, 3])
def test_each_packed_request_reads_its_own_mask(spare):
    mask = torch.nn.functional.pad(EYE.view(2, 1, 1, 2), (0, spare, 0, spare))
    assert tilery.attention(**TWO_DECODES, mask=mask).flatten().tolist() == [1, 30]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("queries", [3, 40])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    "hiding", [{"causal": True}, {"window": (5, 0)}, {"mask": torch.arange(40) < 39}]
)
def test_a_hidden_key_and_value_may_hold_anything(dtype, queries, bad, hiding):
    q = normal(queries, 2, 24, dtype=dtype)
    k, v = normal(2, 40, 1, 24, dtype=dtype, seed=1)
    expected = tilery.attention(q, k, v, **hiding)
    k[-1] = v[-1] = bad
    found = tilery.attention(q, k, v, **hiding)
    assert torch.equal(found[:-1], expected[:-1])
    assert found[-1].isfinite().all() == ("mask" in hiding)


@pytest.mark.parametrize("queries", [1, 20])
def test_pages_behind_a_window_may_be_freed(queries):
    q, pages = normal(1, queries, 2, 8), normal(8, 16, 1, 8)
    options = {"causal": True, "window": (128 - 96 - queries, 0)}
    expected = tilery.attention(q, pages, pages, page_table=[list(range(8))], **options)
    found = tilery.attention(q, pages, pages, page_table=[[-1] * 6 + [6, 7]], **options)
    assert torch.equal(found, expected)
    with pytest.raises(tilery.Error, match=r"page_table\[0\]\[6\] is -1"):
        tilery.attention(q, pages, pages, page_table=[[-1] * 7 + [7]], **options)


def test_packed_rows_past_the_new_lengths_are_not_appended():
    new = torch.arange(1.0, 6).view(5, 1, 1)
    k_cache, v_cache = torch.zeros(2, 2, 3, 1, 1)
    tilery.append_kv(new, new, k_cache, v_cache, cache_lens=[0, 1], new_lens=[2, 1])
    assert k_cache.flatten().tolist() == v_cache.flatten().tolist() == [1, 2, 0, 0, 3, 0]


def int8_cache(tokens, size):
    return torch.zeros(1, tokens, 1, size, dtype=torch.int8), *torch.zeros(2, 1, tokens, 1)


@pytest.mark.parametrize("part", [slice(0, 32), slice(8, 40)])
@pytest.mark.parametrize("one_scale", [False, True])
def test_values_that_lie_in_int8_keys_share_their_scale(part, one_scale):
    q, k = normal(1, 2, 40) / 4, normal(50, 1, 40, seed=1)
    k[..., [0, 39]] *= 4
    cache, k_scale, v_scale = int8_cache(50, 40)
    scales = {"k_scale": k_scale, "v_scale": k_scale if one_scale else v_scale}
    tilery.append_kv(k, k[..., part], cache, cache[..., part], cache_lens=[0], **scales)
    rounded = (cache * k_scale[..., None])[0]
    assert ((rounded - k).abs() <= k_scale[0, ..., None] * 0.5001).all()
    found = tilery.attention(q, cache, cache[..., part], **scales)
    assert_close(found, plain_attention(q, rounded, rounded[..., part])[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_caches_may_be_interleaved_but_not_overlap(dtype):
    k, v = normal(2, 4, 1, 8).round()
    pool = torch.zeros(1, 5, 1, 16, dtype=dtype)
    scales = {"k_scale": 1, "v_scale": 1, "fixed_scales": True} if dtype == torch.int8 else {}
    for k_cache, v_cache in [
        (pool[:, :4, :, :8], pool[:, :4, :, 4:12]),
        (pool[:, :4, :, :8], pool[:, 1:, :, :8]),
    ]:
        with pytest.raises(tilery.Error, match="the same memory"):
            tilery.append_kv(k, v, k_cache, v_cache, cache_lens=[0], **scales)
    assert not pool.any()
    tilery.append_kv(k, v, pool[..., :8], pool[..., 8:], cache_lens=[0], **scales)
    assert torch.equal(pool[0, :4].float(), torch.cat([k, v], 2))


def test_scales_that_overlap_or_disagree_are_refused():
    k = normal(4, 1, 8)
    cache, k_scale, _ = int8_cache(5, 8)
    latent = (k, k[..., :4], cache, cache[..., :4])
    with pytest.raises(tilery.Error, match="so they must be the same"):
        tilery.append_kv(*latent, cache_lens=[0], k_scale=1, v_scale=2, fixed_scales=True)
    apart = (k, 2 * k, cache[:, :4], cache[:, :4].clone())
    with pytest.raises(tilery.Error, match="k_scale and v_scale are the same memory"):
        tilery.append_kv(*apart, cache_lens=[0], k_scale=k_scale[:, :4], v_scale=k_scale[:, 1:])


def test_an_offset_saves_int8_keys_with_two_large_channels(isa):
    q, (k, v) = normal(4, 2, 128), normal(2, 300, 1, 128, seed=1)
    k[..., [3, 77]] += torch.tensor([400, -400])
    expected = plain_attention(q, k, v)[0]

    def error(**options):
        k_cache, k_scale, v_scale = int8_cache(300, 128)
        cache = {"k_scale": k_scale, "v_scale": v_scale}
        v_cache = k_cache.clone()
        tilery.append_kv(k, v, k_cache, v_cache, cache_lens=[0], **cache, **options)
        return (tilery.attention(q, k_cache, v_cache, **cache) - expected).norm() / expected.norm()

    assert error() > 0.5
    assert error(k_offset=k.mean(0)) < 0.02


@pytest.mark.parametrize("stride", [0, -12, 4000, 2**40])
def test_an_axis_of_size_one_may_have_any_stride(stride, rng):
    def odd(array):
        steps = [stride if n == 1 else s for n, s in zip(array.shape, array.strides, strict=True)]
        return np.lib.stride_tricks.as_strided(array.copy(), strides=steps)

    def check(call, *arrays):
        assert_array_equal(call(*map(odd, arrays)), call(*arrays))

    x = rng.standard_normal((1, 5, 1, 1), np.float32)
    column, ids = x[0, :, 0], np.zeros((5, 1), np.int32)
    check(lambda q, mask: tilery.attention(q, q, q, mask=mask), x, x.reshape(1, 1, 5, 1) > 0)
    check(lambda q, out: tilery.attention(q, q, q, out=out), x, x.copy())
    check(lambda rows: tilery.lut_linear(rows, tilery.lut_quantize(rows, bits=4)), column)
    check(lambda rows: tilery.feeds_repeat(rows, [2] * len(rows), 11), column)
    check(lambda rows: tilery.feeds_repeat(rows, [2], 3), column.T)
    check(lambda chosen: tilery.dispatch_layout(chosen, 1, 1)[2], ids)
    check(lambda rows: tilery.combine(rows, tilery.dispatch_slots(ids, 1)), column)
    voxel, weight = np.zeros((1, 4), np.int32), x.reshape(5, 1, 1, 1, 1)
    check(
        lambda at, rows, w: tilery.sparse_conv3d(rows, w, tilery.sparse_map(at, 1, 1)),
        *(voxel, column[:1], weight),
    )
