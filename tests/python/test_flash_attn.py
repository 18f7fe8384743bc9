import math
import subprocess
import sys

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


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("layout", ["packed", "gaps", "no offsets", "pages"])
@pytest.mark.parametrize("queries", [5, 8])
def test_rows_of_no_request_are_not_read_and_give_zeros(queries, layout, wrap):
    q, slopes = normal(queries, 4, 16), normal(2, 4).abs()
    second = slice(4, 10) if layout in ("gaps", "pages") else slice(3, 9)
    owned = [(slice(0, 2), slice(0, 3)), (slice(2, 5), second)]
    k, v = torch.full((2, 16, 2, 16), math.nan)
    q[5:] = math.nan
    for seed, (_, keys) in enumerate(owned):
        k[keys], v[keys] = normal(2, keys.stop - keys.start, 2, 16, seed=seed + 1)
    call = {"k": k, "v": v, "seqused_k": int32(3, 6)} | {
        "packed": {"cu_seqlens_k": int32(0, 3, 9), "seqused_k": None},
        "gaps": {"cu_seqlens_k": int32(0, 4, 12)},
        "no offsets": {},
        "pages": {"k": k.view(4, 4, 2, 16), "v": v.view(4, 4, 2, 16)}
        | {"block_table": int32([0, -1], [1, 2])},
    }[layout]
    call |= {"causal": True, "window_size": (3, 0), "alibi_slopes": slopes}
    out = torch.full_like(q, 7)
    _, lse = wrap(flash_attn_varlen_func)(
        q, cu_seqlens_q=int32(0, 2, 5), out=out, return_softmax_lse=True, **call
    )
    for (rows, keys), slope in zip(owned, slopes, strict=True):
        options = {"causal": True, "window": (3, 0), "slopes": slope}
        expected, expected_lse = plain_attention(q[rows], k[keys], v[keys], **options)
        assert_close(out[rows], expected)
        assert_close(lse[:, rows], expected_lse.T)
    assert not out[5:].any()
    assert (lse[:, 5:] == math.inf).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cu_seqlens_q": int32(1, 2, 5)}, "cu_seqlens_q starts at 1, but must start at 0"),
        ({"cu_seqlens_k": int32(0, 2, 9)}, "cu_seqlens_k ends at 9, but there are only 8 rows"),
        ({"cu_seqlens_k": int32(0, 5)}, "cu_seqlens_q has 2 requests, but kv_lens has 1"),
        ({"cu_seqlens_q": int32(0, 6, 5)}, r"q_lens\[1\] is -1"),
        ({"seqused_k": int32(3, 1)}, r"seqused_k\[0\] is 3, but must be 0 to 2"),
        ({"seqused_k": int32(1)}, "seqused_k must hold 2 lengths"),
    ],
)
def test_bad_offsets_are_refused(change, message):
    rows = normal(8, 2, 8)
    call = {"cu_seqlens_q": int32(0, 2, 5), "cu_seqlens_k": int32(0, 2, 5)} | change
    with pytest.raises(tilery.Error, match=message):
        flash_attn_varlen_func(rows, rows, rows, **call)


def test_offsets_that_start_late_are_refused_in_a_graph_too():
    rows, offsets = normal(8, 2, 8), int32(1, 2, 5)
    with pytest.raises(tilery.Error, match="q has 8 rows, but q_lens adds up to 7"):
        compiled(flash_attn_varlen_func)(rows, rows, rows, offsets, offsets)


ONE_LONG_REQUEST = """
import re, torch
from tilery.compat.flash_attn import flash_attn_varlen_func

def peak():  # Not getrusage's, which starts at the parent's.
    return int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1])

room = torch.tensor([8] * 2000 + [130_000])
offsets = torch.cat([room.new_zeros(1), room.cumsum(0)]).int()
q, k = torch.ones(2001, 1, 16), torch.ones(int(room.sum()), 1, 16)
before = peak()
out = flash_attn_varlen_func(q, k, k, torch.arange(2002).int(), offsets, seqused_k=room.int() - 1)
assert torch.allclose(out, q, rtol=1e-3)
print(peak() - before)
"""


def test_memory_follows_the_tokens_when_one_request_is_long():
    kilobytes = int(subprocess.check_output([sys.executable, "-c", ONE_LONG_REQUEST]))
    assert kilobytes < 100_000  # The keys take 9 MB; an entry for each request and key, 1 GB.


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_what_vllm_passes_by_default_changes_nothing(dtype):
    rows, offsets = normal(6, 2, 8).to(dtype), int32(0, 6)
    extras = {"softcap": -1, "cp_world_size": 1, "cp_rank": 0, "cp_tot_seqused_k": None}
    extras |= {f"{name}_descale": torch.full((1, 2), 3.0) for name in "qkv"}
    for function, arguments in [
        (flash_attn_func, [rows[None]] * 3),
        (flash_attn_with_kvcache, [rows[None]] * 3),
        (flash_attn_varlen_func, [rows] * 3 + [offsets] * 2),
    ]:
        assert torch.equal(function(*arguments, **extras), function(*arguments))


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


class Step(torch.nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.options = {
            "rows": {"rotary_cos": normal(12, 4).cos(), "rotary_sin": normal(12, 4).sin()},
            "chosen rows": {"cache_batch_idx": int32(2, 0), "window_size": (3, 0)},
            "pages": {"block_table": int32([1], [2]), "softcap": 2.0},
        }[layout]

    def forward(self, q, k_cache, v_cache, k, v, lens):
        return flash_attn_with_kvcache(
            q, k_cache, v_cache, k, v, cache_seqlens=lens, causal=True, **self.options
        )


def step_arguments(lens):
    q, k, v = (normal(2, 1, 2, 8, seed=seed) for seed in range(3))
    return q, normal(3, 12, 2, 8, seed=3), normal(3, 12, 2, 8, seed=4), k, v, lens


def assert_same_step(recorded, step, lens):
    ours, plain = step_arguments(lens), step_arguments(lens)
    assert torch.equal(recorded(*ours), step(*plain))
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)


@pytest.mark.parametrize("layout", ["rows", "chosen rows", "pages"])
def test_the_cache_call_compiles_and_exports_as_one_graph(layout):
    step = Step(layout)
    exported = torch.export.export(step, step_arguments(int32(1, 2)))
    for recorded in (compiled(step), exported.module(), exported.run_decompositions().module()):
        for lens in (int32(1, 2), int32(7, 0)):
            assert_same_step(recorded, step, lens)


def test_a_growing_int_length_is_not_compiled_anew_in_each_step():
    graphs, step = [], Step("rows")
    recorded = compiled(step, backend=lambda graph, inputs: graphs.append(graph) or graph)
    for length in range(2, 8):
        assert_same_step(recorded, step, length)
    assert len(graphs) <= 2


def test_an_exported_cache_call_takes_any_batch():
    step, batch = Step("rows"), {0: torch.export.Dim("batch")}
    q, k_cache, v_cache, k, v, lens = step_arguments(int32(1, 2))
    example = (q, k_cache[:2], v_cache[:2], k, v, lens)
    exported = torch.export.export(step, example, dynamic_shapes=[batch] * 6).module()
    larger = [torch.cat([x, x + 1]) for x in example]
    assert torch.equal(exported(*[x.clone() for x in larger]), step(*larger))


@pytest.mark.parametrize("layout", ["rows", "chosen rows", "pages"])
@pytest.mark.parametrize("learnt", [0, 3, 4], ids=["q", "k", "v"])
def test_a_backward_pass_through_the_cache_call_is_refused(layout, learnt):
    arguments = step_arguments(int32(1, 2))
    loss = arguments[learnt].requires_grad_().sum() + Step(layout)(*arguments).sum()
    with pytest.raises(tilery.Error, match="no backward pass"):
        loss.backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qv": 2.0}, "qv is not supported"),
        ({"cp_world_size": 2}, "cp_world_size is 2, but only 1 is supported"),
        ({"v": None}, "appending needs all of k, v and cache_seqlens"),
        ({"cache_seqlens": 4}, r"kv_lens\[0\] is 5, but must be 0 to 4"),
        ({"cache_seqlens": np.int64(4)}, r"kv_lens\[0\] is 5, but must be 0 to 4"),
        ({"cache_seqlens": [1]}, "cache_seqlens is a list, but must be a tensor"),
        ({"cache_batch_idx": [0]}, "cache_batch_idx is a list, but must be a tensor"),
        ({"window_size": 3}, r"window_size is 3, but must be \(left, right\)"),
        ({"softcap": math.nan}, "softcap is nan"),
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
