"""What a server needs of attention: plans that say it all, shared prefixes, and rotary appends."""

import pickle

import numpy as np
import pytest
import torch

import tilery
from attention_support import DTYPES, assert_close, normal
from tilery import _core

HEADS = {"q_heads": 4, "kv_heads": 2, "head_dim": 16, "dtype": "float32"}
TABLE = [[3, 1, 0, 2], [3, 1, 4, 5], [3, 1, 6, -1]]
BATCH = {"q_lens": [1, 3, 2], "kv_lens": [30, 25, 17], "causal": True}


def paged():
    return normal(6, 4, 16), normal(7, 8, 2, 16, seed=1), normal(7, 8, 2, 16, seed=2)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"window": (5, 0), "kv_starts": [2, 0, 16]},
        {"causal": "top_left"},
        {"invariant": True, "kv_origins": [-3, 1, 0]},
        {"shared_prefix": 16},
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_call_need_not_repeat_what_its_plan_knows(more, compiled):
    def attend(q, k, v, table, plan):
        return tilery.attention(q, k, v, page_table=table, plan=plan)

    if compiled:
        torch.compiler.reset()
        attend = torch.compile(attend, fullgraph=True, backend="aot_eager")
    shorter = BATCH | {"q_lens": [2, 2, 2], "kv_lens": [19, 20, 21]}
    for options in (BATCH | more, shorter | more, shorter | {"causal": False}):
        plan = pickle.loads(pickle.dumps(tilery.plan_attention(**options, **HEADS)))
        expected = tilery.attention(*paged(), page_table=TABLE, **options)
        assert torch.equal(attend(*paged(), torch.tensor(TABLE), plan), expected)


@pytest.mark.parametrize(
    "other",
    [
        {"causal": False},
        {"window": (-1, -1)},
        {"invariant": False},
        {"shared_prefix": 0},
        {"kv_lens": [30, 25, 18]},
        {"kv_origins": [0, 0, 1]},
    ],
)
def test_a_call_that_contradicts_its_plan_is_refused(other):
    plan = tilery.plan_attention(**BATCH, **HEADS, window=(40, 0), invariant=True, shared_prefix=8)
    with pytest.raises(tilery.Error, match=f"the plan was made for {next(iter(other))}"):
        tilery.attention(*paged(), page_table=TABLE, plan=plan, **other)


def test_a_forgotten_page_table_is_named():
    with pytest.raises(tilery.Error, match="if those are pages, give the page_table"):
        tilery.attention(*paged(), plan=tilery.plan_attention(**BATCH, **HEADS))


def test_a_shared_prefix_is_in_the_tiles_once_and_replays():
    batch = {"q_lens": [1] * 32, "kv_lens": [2060] * 32, "shared_prefix": 2048, "causal": True}
    plan = tilery.plan_attention(**batch, **HEADS, target={"name": "host", "cores": 5}).to_dict()
    assert tilery.check(plan) == []
    requests_in_prefix = {tile["begin"][0] for tile in plan["tiles"] if tile["begin"][3] < 2048}
    assert requests_in_prefix == {32}
    assert _core.replay(plan)["ok"]
    plan["tiles"].pop()
    assert [finding.kind for finding in tilery.check(plan)] == ["gap"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared_prefix": 17}, r"page_table\[1\]\[2\] is 4 and .* only their first 16 keys"),
        ({"shared_prefix": 18}, r"shared_prefix is 18, but kv_lens\[2\] is only 17"),
        ({"shared_prefix": -1}, "shared_prefix is -1"),
        ({"shared_prefix": 17, "invariant": True}, "only their first 16 keys"),
        ({"kv_origins": [0, 26, 0]}, r"kv_origins\[1\] is 26"),
        ({"kv_origins": [0]}, "kv_origins has 1"),
    ],
)
def test_options_that_do_not_fit_the_batch_are_refused(options, message):
    with pytest.raises(tilery.Error, match=message):
        tilery.attention(*paged(), page_table=TABLE, **BATCH, **options)


def test_a_shared_prefix_needs_pages_but_not_those_behind_a_window():
    q, k, v = paged()
    with pytest.raises(tilery.Error, match="needs a page_table"):
        tilery.attention(q[None], k[:1], v[:1], shared_prefix=4)
    freed = [[-1, -1, 0, 2], [-1, 1, 4, 5], [3, 1, 6, -1]]
    options = BATCH | {"window": (12, 0)}
    found = tilery.attention(q, k, v, page_table=freed, shared_prefix=16, **options)
    assert_close(found, tilery.attention(q, k, v, page_table=TABLE, **options))


@pytest.mark.parametrize(
    "option", [{"invariant": True}, {"shared_prefix": 8}, {"kv_origins": [0] * 3}]
)
@pytest.mark.parametrize("target", ["H100", "Ascend950PR_9589"])
def test_other_targets_refuse_the_cpus_options_by_name(option, target):
    with pytest.raises(tilery.Error, match=f"{next(iter(option))} is for a CPU"):
        tilery.plan_attention(**BATCH, **HEADS | {"dtype": "float16"}, **option, target=target)


def turned(x, positions, angles, interleaved):
    """By complex multiplication, in float64."""
    pairs = angles.shape[1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(0, pairs), slice(pairs, 2 * pairs))
    )
    x = x.double()
    product = torch.complex(x[..., first], x[..., second]) * angles[positions, None]
    x[..., first], x[..., second] = product.real, product.imag
    return x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("pairs", "wide_tables"), [(20, False), (3, True)])
def test_append_turns_keys_and_queries_by_their_places(dtype, interleaved, pairs, wide_tables):
    phases = normal(32, pairs, seed=3)
    cos, sin = (x.to(torch.float32 if wide_tables else dtype) for x in (phases.cos(), phases.sin()))
    fused = normal(6, 8, 40, dtype=dtype)  # As one projection leaves them.
    q, k, v = fused.split([4, 2, 2], dim=1)
    places, angles = [29, 22, 23, 24, 15, 16], torch.complex(cos.double(), sin.double())
    expected_q, expected_k = (turned(x, places, angles, interleaved) for x in (q, k))
    before = fused[:, 4:].clone()
    options = {
        "cache_lens": [29, 22, 15],
        "new_lens": [1, 3, 2],
        "page_table": TABLE,
        "rotary_cos": cos,
        "rotary_sin": sin,
        "rotary_interleaved": interleaved,
    }
    caches = torch.zeros(2, 7, 8, 2, 40, dtype=dtype)
    tilery.append_kv(k, v, *caches, q=q, **options)
    written = caches[:, [2, 4, 4, 5, 1, 6], [5, 6, 7, 0, 7, 0]]
    assert_close(q, expected_q)
    assert_close(written[0], expected_k)
    assert torch.equal(written[1], v)
    assert torch.equal(fused[:, 4:], before)

    codes, scales = torch.zeros(caches.shape, dtype=torch.int8), torch.zeros(caches.shape[:-1])
    tilery.append_kv(k, v, *codes, k_scale=scales[0], v_scale=scales[1], **options)
    assert ((codes * scales[..., None] - caches).abs() <= 0.5001 * scales[..., None]).all()


def test_queries_that_are_turned_in_place_drop_no_gradient():
    def append(q, k, v):
        table = torch.ones(9, 4)
        caches = torch.zeros(2, 1, 9, 2, 8)
        tilery.append_kv(k, v, *caches, cache_lens=[3], q=q, rotary_cos=table, rotary_sin=table)
        return tilery.attention(q, *caches, kv_lens=[8])

    fused = torch.nn.Linear(8, 64)(normal(5, 8)).view(5, 8, 8)
    expected = append(*fused.detach().clone().split([4, 2, 2], dim=1))
    found = append(*fused.split([4, 2, 2], dim=1))
    assert torch.equal(found, expected)
    with pytest.raises(tilery.Error, match="no backward pass"):
        fused.sum().backward()
    with pytest.raises(tilery.Error, match="a write to a leaf"):
        append(normal(5, 4, 8).requires_grad_(), normal(5, 2, 8), normal(5, 2, 8))


def test_a_compiled_append_turns_the_queries_too():
    def step(q, k, cache, cos):
        tilery.append_kv(k, k, *cache, cache_lens=[2], q=q, rotary_cos=cos, rotary_sin=cos)
        return q + 0

    inputs = [normal(3, 4, 8), normal(3, 2, 8), torch.zeros(2, 1, 5, 2, 8), normal(5, 4)]
    copies = [x.clone() for x in inputs]
    found = torch.compile(step, fullgraph=True, backend="aot_eager")(*inputs)
    assert torch.equal(found, step(*copies))
    assert all(map(torch.equal, inputs, copies))
    assert not torch.equal(found, normal(3, 4, 8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rotary_sin": None}, "both rotary_cos and rotary_sin"),
        ({"rotary_sin": None, "rotary_cos": None}, "q is only there to be turned"),
        ({"cache_lens": [3]}, "rotary_cos has 5 positions, but a request needs 3 from 3 on"),
        ({"rotary_cos": np.ones((5, 5), "f4"), "rotary_sin": np.ones((5, 5), "f4")}, "turns 10"),
        ({"q": np.ones((2, 4, 8), "f4")}, "q has shape"),
        ({"q": "k"}, "overlaps"),
    ],
)
def test_a_bad_rotary_append_is_refused_and_writes_nothing(change, message):
    q, k, table = np.ones((3, 4, 8), "f4"), np.ones((3, 2, 8), "f4"), np.ones((5, 4), "f4")
    caches = np.zeros((2, 1, 9, 2, 8), "f4")
    options = {"cache_lens": [2], "q": q, "rotary_cos": table, "rotary_sin": table} | change
    if isinstance(options["q"], str):
        options["q"] = k
    with pytest.raises(tilery.Error, match=message):
        tilery.append_kv(k, k, *caches, **options)
    assert not caches.any()
    assert (q == 1).all()
