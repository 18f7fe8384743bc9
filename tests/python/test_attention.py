import math
import mmap

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tilery
from attention_support import DTYPES, assert_close, normal


def sdpa(q, k, v, visible, scale=None):
    """PyTorch in float64, on [B, S, H, D]."""
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    sdpa = torch.nn.functional.scaled_dot_product_attention
    return sdpa(q, k, v, visible, scale=scale, enable_gqa=True).transpose(1, 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("q_heads", "kv_heads", "page", "size"), [(28, 4, 1, 56), (40, 8, 3, 80), (64, 4, 16, 112)]
)
@pytest.mark.parametrize("queries", [1, 37])
def test_pages_match_pytorch(isa, dtype, q_heads, kv_heads, page, size, queries):
    pages = -(-150 // page)
    q = normal(1, queries, q_heads, size, dtype=dtype)
    k, v = (normal(pages, page, kv_heads, size, dtype=dtype, seed=seed) for seed in (1, 2))
    table = torch.randperm(pages, generator=torch.Generator().manual_seed(3))[None]
    found = tilery.attention(q, k, v, page_table=table, kv_lens=[149], causal=True)
    keys, values = (x[table].flatten(1, 2)[:, :149] for x in (k, v))
    visible = torch.ones(queries, 149, dtype=torch.bool).tril(149 - queries)
    assert_close(found, sdpa(q, keys, values, visible))


QUERY, KEY = torch.arange(30)[:, None], torch.arange(50)
MASK = normal(2, 1, 30, 50) > -0.5


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({}, None),
        ({"causal": True}, KEY <= QUERY + 20),
        ({"causal": "top_left"}, KEY <= QUERY),
        ({"window": (3, 2)}, (KEY >= QUERY + 17) & (KEY <= QUERY + 22)),
        ({"window": (3, -1), "causal": "top_left"}, (KEY >= QUERY - 3) & (KEY <= QUERY)),
        ({"kv_starts": [0, 11]}, torch.tensor([0, 11]).view(2, 1, 1, 1) <= KEY),
        ({"mask": MASK}, MASK),
        ({"mask": MASK[0, 0, :1]}, MASK[0, 0, :1]),
        ({"scale": 0.05}, None),
    ],
)
def test_masks_match_pytorch_on_transposed_views(options, visible):
    q = normal(2, 6, 30, 24).transpose(1, 2)
    k, v = (normal(2, 2, 50, size, seed=size).transpose(1, 2) for size in (24, 40))
    assert_close(tilery.attention(q, k, v, **options), sdpa(q, k, v, visible, options.get("scale")))


def test_softcap_and_lse_follow_their_definitions(isa):
    q, k, v = (normal(20, 1, 16, seed=seed) for seed in range(3))
    scores = 1.5 * torch.tanh(q[:, 0].double() @ k[:, 0].double().T / 4 / 1.5)
    out, lse = tilery.attention(q, k, v, softcap=1.5, return_lse=True)
    assert_close(out[:, 0], scores.softmax(1) @ v[:, 0].double())
    assert_close(lse[:, 0], scores.logsumexp(1))


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_outside_the_lengths_never_reaches_a_result(isa, queries, dtype):
    k, v = normal(4, 4, 1, 8, dtype=dtype), torch.ones(4, 4, 1, 8, dtype=dtype)
    k[3, 1:] = v[3, 1:] = k[0, 0] = v[0, 0] = math.nan
    q = normal(queries, 1, 8, dtype=dtype)
    out = tilery.attention(q, k, v, page_table=[[0, 1, 2, 3, -9]], kv_lens=[13], kv_starts=[1])
    assert_close(out, torch.ones(out.shape))


def test_rows_that_see_no_key_give_zeros_and_minus_infinity(isa):
    q, k = np.zeros((2, 6, 1, 1), np.float32), np.ones((2, 2, 1, 1), np.float32)
    v = np.array([[7, 7], [1, 3]], np.float32).reshape(k.shape)
    out, lse = tilery.attention(
        q, k, v, q_lens=[6, 5], kv_lens=[0, 2], causal=True, return_lse=True
    )
    assert_array_equal(out[..., 0, 0], [[0] * 6, [0, 0, 0, 1, 2, 0]])
    assert_allclose(lse[..., 0], [[-np.inf] * 6, [-np.inf] * 3 + [0, math.log(2), -np.inf]])


def test_empty_batches_give_empty_results():
    none = np.zeros((0, 2, 8), np.float32)
    assert tilery.attention(none, none, none, q_lens=[], kv_lens=[]).shape == (0, 2, 8)
    assert tilery.attention(none, none, none).shape == (0, 2, 8)


def test_page_offsets_are_64_bit(isa, rng):
    shape = (262145, 16, 8, 128)
    memory = mmap.mmap(-1, 2 * math.prod(shape), flags=mmap.MAP_PRIVATE | 0x4000)  # NORESERVE
    pool = np.frombuffer(memory, np.float16).reshape(shape)
    pool[0] = pool[131072] = pool[262144] = rng.standard_normal(shape[1:])
    for q in (pool[0, :1], pool[0]):
        first, *far = (
            tilery.attention(q, pool, pool, page_table=np.array([[page]], np.int32))
            for page in (0, 131072, 262144)
        )
        assert first.any()
        assert_array_equal(far, [first, first])


@pytest.mark.parametrize("queries", [1, 512])
def test_a_request_keeps_its_bits_among_others_and_on_any_threads(isa, queries):
    q, k, v = normal(queries + 63, 2, 32), normal(4096 + 63 * 9, 1, 32), normal(4663, 1, 32, seed=1)
    tilery.set_num_threads(1)
    alone = tilery.attention(q[:queries], k[:4096], v[:4096], causal=True)
    for threads in (2, 7, 64):
        tilery.set_num_threads(threads)
        lengths = {"q_lens": [queries] + [1] * 63, "kv_lens": [4096] + [9] * 63}
        assert torch.equal(tilery.attention(q, k, v, causal=True, **lengths)[:queries], alone)


def test_a_long_request_is_cut_along_its_keys_and_merged(isa):
    q, k, v = normal(1, 1, 4, 64), normal(1, 20000, 1, 64, seed=1), normal(1, 20000, 1, 64, seed=2)
    tilery.set_num_threads(5)
    problem = {"q_heads": 4, "kv_heads": 1, "head_dim": 64, "dtype": q.dtype}
    plan = tilery.plan_attention(q_lens=[1], kv_lens=[20000], **problem)
    assert len({tile["begin"][3] for tile in plan.to_dict()["tiles"]}) == 5
    assert_close(tilery.attention(q, k, v, plan=plan), sdpa(q, k, v, None))


Q, KV = np.zeros((8, 4, 16), np.float32), np.zeros((5, 4, 2, 16), np.float32)
PROBLEM = {"q_heads": 4, "kv_heads": 2, "head_dim": 16, "dtype": "float32"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q_lens": [2, 3]}, "q has 8 rows, but q_lens adds up to 5"),
        ({"q_lens": [9, -1]}, r"q_lens\[1\] is -1"),
        ({"q_lens": [4.0, 4]}, r"q_lens\[0\] is 4.0, but must be an integer"),
        ({"kv_lens": [9, 1]}, r"kv_lens\[0\] is 9, but must be 0 to 8"),
        ({"kv_lens": [1]}, "page_table has 2 requests, but kv_lens has 1"),
        ({"kv_starts": [0, 6]}, r"kv_starts\[1\] is 6"),
        ({"page_table": [[0, 1], [2, 5]]}, r"page_table\[1\]\[1\] is 5, but the cache holds 5"),
        ({"page_table": [[-1, 1], [2, 3]]}, r"page_table\[0\]\[0\] is -1"),
        ({"q": Q[:, :3]}, "3 query heads and 2 KV heads"),
        ({"q": Q.astype(np.float64)}, "q is float64, but must be float32, float16 or bfloat16"),
        ({"v": KV.astype(np.float16)}, "v is float16, but q is float32"),
        ({"k": KV[..., :8]}, "q has head size 16, but k has 8"),
        ({"causal": "bottom"}, "causal is 'bottom'"),
        ({"window": (-2, 0)}, r"window is \(-2, 0\)"),
        ({"mask": np.ones((3, 8), bool)}, r"mask has shape \[3, 8\]"),
        ({"softcap": -1}, "softcap is -1"),
        ({"scale": math.nan}, "scale is nan"),
        ({"alibi_slopes": [1, 2, 3]}, r"alibi_slopes has shape \[3\], .* to \[2, 4\]"),
        ({"alibi_slopes": "steep"}, "alibi_slopes must be an array, a number or a list"),
        ({"sinks": [0, 0, math.inf, 0]}, "sinks holds inf"),
        ({"k_scale": 1.0}, "k_scale is only for an int8 cache"),
        ({"k": KV.astype(np.int8), "v": KV.astype(np.int8), "k_scale": 1}, "needs v_scale"),
        (
            {"plan": tilery.plan_attention(q_lens=[4, 4], kv_lens=[8, 4], **PROBLEM)},
            r"the plan was made for kv_lens\[1\] = 4, but this call has 5",
        ),
    ],
)
def test_bad_calls_are_refused_before_anything_is_written(change, message):
    out = np.full_like(Q, 7)
    call = {"q": Q, "k": KV, "v": KV, "q_lens": [4, 4], "kv_lens": [8, 5], "out": out}
    with pytest.raises(tilery.Error, match=f"^attention: .*{message}"):
        tilery.attention(**call | {"page_table": [[0, 1], [2, 3]]} | change)
    assert (out == 7).all()
