import random

import pytest
import torch
from torch.testing import assert_close as assert_near

import tilery
from attention_support import assert_close
from tilery.compat import flash_attn


def on_gpu(arguments):
    return {name: x.cuda() if torch.is_tensor(x) else x for name, x in arguments.items()}


def random_call(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    batch, kv_heads = pick.randint(1, 4), pick.randint(1, 3)
    heads = kv_heads * pick.choice([1, 2, 4, 7, 20])
    size = pick.choice([8, 40, 64, 80, 128, 128, 192, 256, 33])
    value_size = pick.choice([size, size, 32])
    dtype = pick.choice([torch.float16, torch.bfloat16, torch.bfloat16, torch.float32])
    q_lens = [pick.choice([0, 1, 1, 3, 16, pick.randint(1, 300)]) for _ in range(batch)]
    kv_lens = [pick.choice([0, pick.randint(1, 200), pick.randint(1, 2500)]) for _ in range(batch)]

    def rows(lens):
        return pick.choice([(sum(lens),), (batch, max(lens))])

    lengths = pick.choice([list, torch.tensor])
    call = {"q_lens": lengths(q_lens), "kv_lens": lengths(kv_lens), "return_lse": True}
    kv_rows = rows(kv_lens)
    if pick.random() < 0.5:
        page = pick.choice([1, 5, 16, 256])
        kv_rows = (batch * (max(kv_lens) // page + 1), page)
        call["page_table"] = torch.randperm(kv_rows[0]).view(batch, -1)
    call |= {
        "q": torch.randn(*rows(q_lens), heads, size, dtype=dtype),
        "k": torch.randn(*kv_rows, kv_heads, size, dtype=dtype),
        "v": torch.randn(*kv_rows, kv_heads, value_size, dtype=dtype).clamp(-4, 4),
        "causal": pick.choice([False, True, "top_left"]),
    }
    options = {
        "window": (pick.randint(-1, 700), pick.randint(-1, 9)),
        "kv_starts": lengths([pick.randint(0, length) for length in kv_lens]),
        "softcap": pick.choice([0.5, 30]),
        "scale": pick.choice([0, -0.05, 0.05]),
        "sinks": torch.randn(heads),
        "alibi_slopes": torch.rand(batch, heads) / 700,
    }
    if lengths is list:
        options["mask"] = torch.rand(batch, 1, max(q_lens), max(kv_lens)) < 0.7
    return call | {name: value for name, value in options.items() if pick.random() < 0.2}


@pytest.mark.parametrize("seed", range(120))
def test_any_call_matches_the_cpu_in_float32(seed):
    call = random_call(seed)
    expected, expected_lse = tilery.attention(**call | {x: call[x].float() for x in "qkv"})
    out, lse = tilery.attention(**on_gpu(call))
    assert_close(out.cpu(), expected)
    assert_near(lse.cpu(), expected_lse, rtol=0, atol=2e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 1024])
def test_the_error_is_at_most_twice_pytorchs(dtype, queries):
    q, k, v = (torch.randn(2, 8, n, 128, device="cuda").to(dtype) for n in (queries, 1024, 1024))
    sdpa = torch.nn.functional.scaled_dot_product_attention
    exact = sdpa(q.double(), k.double(), v.double(), is_causal=queries > 1)
    ours = tilery.attention(*(x.transpose(1, 2) for x in (q, k, v)), causal=True).transpose(1, 2)
    theirs = sdpa(q, k, v, is_causal=queries > 1)
    assert (ours - exact).abs().max() <= 2 * (theirs - exact).abs().max()


def test_a_request_keeps_its_bits_in_any_batch_and_never_reads_past_its_length():
    q_lens, kv_lens = [1, 200, 3], [3000, 500, 1111]
    q = torch.randn(3, 200, 8, 64, device="cuda").bfloat16()
    k, v = torch.randn(2, 3, 3000, 2, 64, device="cuda").bfloat16()
    for request, length in enumerate(kv_lens):
        k[request, length:] = v[request, length:] = torch.nan
    together = tilery.attention(
        q, k, v, q_lens=q_lens, kv_lens=torch.tensor(kv_lens).cuda(), causal=True
    )
    for i, (queries, keys) in enumerate(zip(q_lens, kv_lens, strict=True)):
        alone = tilery.attention(q[i, :queries], k[i, :keys], v[i, :keys], causal=True)
        assert torch.equal(together[i, :queries], alone)
        assert not together[i, queries:].any()


def test_a_graph_replays_with_new_lengths(captured):
    q = torch.randn(300, 8, 128, device="cuda").half()
    k, v = torch.randn(2, 800, 16, 2, 128, device="cuda").half()
    table = torch.randperm(800, device="cuda").view(4, 200)
    q_lens, kv_lens = torch.ones(2, 4, dtype=torch.int32, device="cuda")
    shape = {"q_heads": 8, "kv_heads": 2, "head_dim": 128, "dtype": "float16", "causal": True}
    bounds = {"q_lens": [300] * 4, "kv_lens": [3200] * 4, "max_queries": 300}
    plan = tilery.plan_attention(**shape, **bounds, upper_bounds=True, target="cuda")
    assert tilery.check(plan) == []
    options = {"page_table": table, "causal": True}
    graph, out = captured(
        lambda: tilery.attention(q, k, v, q_lens=q_lens, kv_lens=kv_lens, plan=plan, **options)
    )
    plan = None  # The graph must not need it.
    for queries, keys in [([1] * 4, [3200, 1, 700, 513]), ([297, 1, 0, 2], [400, 2000, 5, 999])]:
        q_lens.copy_(torch.tensor(queries))
        kv_lens.copy_(torch.tensor(keys))
        graph.replay()
        rows = sum(queries)
        expected = tilery.attention(q[:rows], k, v, q_lens=queries, kv_lens=keys, **options)
        assert torch.equal(out[:rows], expected)
        assert not out[rows:].any()


def test_a_call_runs_on_the_current_stream():
    q, k, v = torch.zeros(3, 64, 2, 64, device="cuda").half()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        v.fill_(3)
        out = tilery.attention(q, k, v)
    stream.synchronize()
    assert (out == 3).all()


def test_bad_device_values_are_reported_and_mixed_devices_refused(reported):
    q, k = torch.randn(1, 2, 64).half().cuda(), torch.randn(4, 16, 2, 64).half().cuda()
    bad, good = torch.tensor([[[0, 4]], [[0, 1]]]).cuda()
    assert "page_table[0][1] is 4" in reported(lambda: tilery.attention(q, k, k, page_table=bad))
    long = torch.tensor([33]).cuda()
    assert "kv_lens[0] is 33" in reported(
        lambda: tilery.attention(q, k, k, page_table=good, kv_lens=long)
    )
    with pytest.raises(tilery.Error, match="page_table is on the CPU, but q is on cuda:0"):
        tilery.attention(q, k, k, page_table=good.cpu())
    shape = {"q_lens": [1], "kv_lens": [32], "q_heads": 2, "kv_heads": 2, "head_dim": 64}
    plan = tilery.plan_attention(**shape, dtype="float16")
    with pytest.raises(tilery.Error, match="target 'host', but the tensors are on a GPU"):
        tilery.attention(q, k, k, page_table=good, plan=plan)


def test_an_int8_cache_is_read_but_not_filled():
    codes = torch.randint(-128, 128, (2, 2, 90, 2, 64), dtype=torch.int8)
    call = {"q": torch.randn(2, 1, 4, 64), "k": codes[0], "v": codes[1]}
    call |= {"k_scale": 1 / 64, "v_scale": torch.rand(2, 90, 2) / 32}
    assert_close(tilery.attention(**on_gpu(call)).cpu(), tilery.attention(**call))
    new, caches = torch.randn(2, 1, 2, 64).cuda(), codes.cuda()
    with pytest.raises(tilery.Error, match="int8 cache has no GPU kernel"):
        tilery.append_kv(
            new, new, *caches, cache_lens=[0, 0], k_scale=1, v_scale=1, fixed_scales=True
        )


@pytest.mark.parametrize("interleaved", [True, False])
def test_flash_attn_with_kvcache_matches_the_cpu_inside_a_graph(captured, interleaved):
    angles = torch.rand(64, 16) * 6
    call = {
        "q": torch.randn(2, 3, 4, 64).half(),
        "k": torch.randn(2, 3, 2, 64).half(),
        "v": torch.randn(2, 3, 2, 64).half(),
        "k_cache": torch.randn(8, 16, 2, 64).half(),
        "v_cache": torch.randn(8, 16, 2, 64).half(),
        "rotary_cos": angles.cos().half(),
        "rotary_sin": angles.sin().half(),
        "cache_seqlens": torch.tensor([14, 40], dtype=torch.int32),
        "block_table": torch.randperm(8).int().view(2, 4),
        "rotary_interleaved": interleaved,
        "causal": True,
    }
    there = on_gpu(call)
    graph, out = captured(lambda: flash_attn.flash_attn_with_kvcache(**there))
    graph.replay()
    assert_close(out.cpu(), flash_attn.flash_attn_with_kvcache(**call))
    assert_close(there["k_cache"].cpu(), call["k_cache"])
    assert torch.equal(there["v_cache"].cpu(), call["v_cache"])


@pytest.mark.parametrize("used", [None, [30, 50]])
def test_flash_attn_varlen_matches_the_cpu_inside_a_graph(captured, used):
    q, k, v = torch.randn(3, 200, 4, 64).bfloat16()
    offsets = torch.tensor([0, 130, 200], dtype=torch.int32)
    call = {"q": q, "k": k, "v": v, "cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
    call |= {"max_seqlen_q": 130, "max_seqlen_k": 130, "seqused_k": used and torch.tensor(used)}
    there = on_gpu(call)
    graph, out = captured(lambda: flash_attn.flash_attn_varlen_func(**there))
    graph.replay()
    assert_close(out.cpu(), flash_attn.flash_attn_varlen_func(**call))


def test_merged_halves_equal_the_whole():
    q, k, v = torch.randn(3, 100, 2, 64, device="cuda").half()
    parts = (slice(37), slice(37, 37), slice(37, None))
    out, lse = tilery.merge_attention(
        [tilery.attention(q, k[p], v[p], return_lse=True) for p in parts]
    )
    whole, whole_lse = tilery.attention(q, k, v, return_lse=True)
    assert_close(out.cpu(), whole.cpu())
    assert_near(lse, whole_lse)


def test_it_traces_under_torch_compile():
    q, k, v = torch.randn(3, 2, 50, 2, 64, device="cuda").half()

    def attend(lengths):
        return tilery.attention(q, k, v, kv_lens=lengths, q_lens=[50, 9], causal=True)

    lengths = torch.tensor([50, 20]).cuda()
    assert torch.equal(
        torch.compile(attend, fullgraph=True, backend="aot_eager")(lengths), attend(lengths)
    )
