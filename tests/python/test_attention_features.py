import math
from pathlib import Path

import numpy as np
import pytest
import torch

import tilery
from attention_support import DTYPES, assert_close, normal, plain_attention


@pytest.mark.parametrize("queries", [1, 2, 70])
def test_alibi_sinks_and_a_cap_follow_their_definitions(isa, queries):
    q, k, v = normal(queries, 6, 24), normal(60, 2, 24, seed=1), normal(60, 2, 24, seed=2)
    slopes, sinks = 0.5 ** torch.arange(1, 7), torch.tensor([0, 3, -2, -math.inf, 1, 1])
    options = {"alibi_slopes": slopes.tolist(), "sinks": sinks.bfloat16(), "softcap": 2.0}
    found = tilery.attention(q, k, v, window=(40, 3), return_lse=True, **options)
    expected = plain_attention(q, k, v, window=(40, 3), cap=2, slopes=slopes, sinks=sinks)
    for ours, plain in zip(found, expected, strict=True):
        assert_close(ours, plain)


@pytest.mark.parametrize("queries", [1, 9])
def test_latent_attention_reads_its_values_from_the_keys(queries):
    q, k = (normal(*shape, dtype=torch.bfloat16) for shape in [(queries, 16, 576), (90, 1, 576)])
    q = q.flip(0) / 4
    found = tilery.attention(q, k, k[..., :512], causal=True)
    assert_close(found, plain_attention(q, k, k[..., :512], causal=True)[0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("queries", "keys"), [(1, 9000), (200, 200), (40, 2500)])
@pytest.mark.parametrize("int8", [False, True])
def test_errors_are_at_most_twice_pytorchs(isa, dtype, queries, keys, int8):
    q = normal(queries, 8, 128, dtype=dtype)
    q[..., 5] *= 12  # Real models have such channels.
    k, v = (normal(keys, 2, 128, dtype=dtype, seed=seed) for seed in (1, 2))
    cache = {"k": k, "v": v}
    if int8:
        codes = torch.empty(2, 1, *k.shape, dtype=torch.int8)
        scales = torch.empty(codes.shape[:-1])
        cache = {"k_scale": scales[0], "v_scale": scales[1]}
        tilery.append_kv(k, v, *codes, cache_lens=[0], **cache)
        cache |= {"k": codes[0], "v": codes[1]}
        k, v = (codes.double() * scales[..., None])[:, 0]
    exact = plain_attention(q, k, v, causal=True)[0]
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *(x.to(dtype).transpose(0, 1)[None] for x in (q, k, v)),
        torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries),
        enable_gqa=True,
    )[0].transpose(0, 1)
    ours = tilery.attention(q, **cache, causal=True)
    for norm in (2, math.inf):
        assert (ours - exact).norm(norm) <= 2 * (theirs - exact).norm(norm)


@pytest.mark.parametrize("queries", [1, 50])
def test_blocks_that_the_mask_hides_are_never_read(isa, queries):
    q, k, v = normal(queries, 4, 16), normal(640, 2, 16, seed=1), normal(640, 2, 16, seed=2)
    shown = (torch.arange(640) // 128) % 2 == 1
    k[~shown] = v[~shown] = math.nan
    found = tilery.attention(q, k, v, mask=shown)
    assert_close(found, plain_attention(q, k[shown], v[shown])[0])


@pytest.mark.parametrize(("l1", "l2"), [(32, 512), (32, 1024), (48, 1280), (48, 2048), (64, 2048)])
def test_a_long_request_needs_under_64_mb(l1, l2):
    request = {"q_lens": [512], "kv_lens": [131072], "causal": True}
    heads = {"q_heads": 32, "kv_heads": 8, "head_dim": 128}
    for cores in range(1, 193):
        target = {"name": "host", "cores": cores, "l1_bytes": l1 << 10, "l2_bytes": l2 << 10}
        assert tilery.plan_attention(**request, **heads, target=target).workspace_bytes < 64e6


def test_append_crosses_pages_and_touches_nothing_else():
    pool = torch.zeros(5, 2, 4, 2, 8)  # K and V side by side in each page.
    k, v = normal(7, 2, 8), normal(7, 2, 8, seed=1)
    table = [[3, 0, 9], [9, 4, 1], [9, 9, 9]]
    lengths = {"cache_lens": [3, 5, 12], "new_lens": [2, 5, 0]}
    tilery.append_kv(k, v, pool[:, 0], pool[:, 1], page_table=table, **lengths)
    expected = torch.zeros_like(pool)
    pages, slots = [3, 0, 4, 4, 4, 1, 1], [3, 0, 1, 2, 3, 0, 1]
    expected[pages, 0, slots], expected[pages, 1, slots] = k, v
    assert torch.equal(pool, expected)


def test_fixed_scales_clip_and_a_row_that_is_not_finite_stays_so(isa):
    k = np.array([[[0.26, -90, 0]], [[0, 0, 0]], [[1, math.nan, 2]]], np.float32)
    codes, scales = np.zeros((2, 1, 3, 1, 3), np.int8), np.ones((2, 1, 3, 1), np.float32)
    fixed = {"k_scale": 0.1, "v_scale": [1.0], "fixed_scales": True}
    tilery.append_kv(k[:1], k[:1], *codes, cache_lens=[0], **fixed)
    assert codes[:, 0, 0, 0].tolist() == [[3, -127, 0], [0, -90, 0]]

    own = {"k_scale": scales[0], "v_scale": scales[1]}
    tilery.append_kv(k, k, *codes, cache_lens=[0], **own)
    q = np.ones((1, 1, 3), np.float16)
    assert np.isfinite(tilery.attention(q, *codes, kv_lens=[2], **own)).all()
    assert np.isnan(tilery.attention(q, *codes, **own)).all()


ROWS, CODES = np.ones((2, 3, 1, 8), np.float32), np.zeros((4, 4, 1, 8), np.int8)
INT8 = {"k_cache": CODES, "v_cache": CODES.copy()}
SHARED = np.zeros(CODES.shape, np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cache_lens": [0, 6]}, "request 1 holds 6 tokens and gains 3, but has room for 8"),
        ({"cache_lens": [0]}, "cache_lens has 1 requests, but k has 2"),
        ({"new_lens": [1, 4]}, r"new_lens\[1\] is 4"),
        ({"page_table": [[0, 1], [2, 4]]}, r"page_table\[1\]\[1\] is 4"),
        ({"page_table": [[0, 1], [0, 3]]}, "requests 0 and 1 would both write token 2 of page 0"),
        ({"k": ROWS[..., :4]}, "their heads and sizes must be the same"),
        ({"k": ROWS.astype(np.float16)}, "k_cache is float32, but must be float16 or int8"),
        ({"v_cache": np.broadcast_to(np.float32(0), CODES.shape)}, "v_cache is read-only"),
        (INT8, "the cache is int8, so it needs k_scale"),
        (INT8 | {"k_scale": np.ones(1, np.float32)}, "or pass fixed_scales"),
        ({"v": ROWS.copy(), "k_cache": SHARED, "v_cache": SHARED}, "are the same memory"),
        (INT8 | {"k_scale": 1, "v_scale": 0, "fixed_scales": True}, "v_scale holds 0"),
    ],
)
def test_a_bad_append_writes_nothing(change, message):
    k_cache, v_cache = np.zeros((2, *CODES.shape), np.float32)
    call = {"k": ROWS, "v": ROWS, "k_cache": k_cache, "v_cache": v_cache, "cache_lens": [0, 2]}
    call |= {"page_table": [[0, 1], [2, 3]]} | change
    with pytest.raises(tilery.Error, match=f"^append_kv: .*{message}"):
        tilery.append_kv(**call)
    assert not call["k_cache"].any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_merged_shards_equal_the_whole_with_the_sinks_in_any_one(dtype):
    q, k, v = (normal(n, 2, 40, dtype=dtype, seed=n) for n in (5, 90, 91))
    sinks = normal(2)
    states = [
        tilery.attention(q, k[a:b], v[a:b], sinks=sinks if a == b else None, return_lse=True)
        for a, b in [(0, 0), (0, 31), (31, 90)]
    ]
    expected = plain_attention(q, k, v[:90], sinks=sinks)
    for ours, plain in zip(tilery.merge_attention(states), expected, strict=True):
        assert_close(ours, plain)


@pytest.mark.parametrize("empty_lse", [-math.inf, math.inf])
def test_merging_an_empty_state_changes_nothing(empty_lse):
    o, lse = normal(3, 2, 8), normal(3, 2)
    empty = (torch.full_like(o, math.nan), torch.full_like(lse, empty_lse))
    out = (torch.empty_like(o), torch.empty_like(lse))
    assert tilery.merge_attention([empty, (o, lse)], out=out)[0] is out[0]
    assert all(map(torch.equal, out, (o, lse)))
    o, lse = tilery.merge_attention([empty, empty])
    assert not o.any()
    assert (lse == -math.inf).all()


O, LSE = np.zeros((3, 8), np.float32), np.zeros(3, np.float32)  # noqa: E741


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([], "states is empty"),
        ([O, LSE], r"states\[0\] is .*, but must be a pair \(o, lse\)"),
        ([(O, LSE), (O[:2], LSE)], r"o has shape \[2, 8\], but must be \[3, 8\]"),
        ([(O, LSE.astype(np.float16))], "lse is float16, but must be float32"),
    ],
)
def test_states_that_do_not_match_are_refused(states, message):
    with pytest.raises(tilery.Error, match=f"(?s)^merge_attention: .*{message}"):
        tilery.merge_attention(states)


def test_the_sharded_example_agrees_with_one_process(launch):
    example = Path(__file__).resolve().parents[2] / "examples/sharded_attention.py"
    output = launch(2, example)
    assert output.startswith("2 ranks, 16384 keys")
    assert float(output.split()[-1]) < 1e-6
