import pytest
import torch

import tilery
import tilery.torch_ops
from attention_support import normal
from tilery.compat.flash_attn import flash_attn_func


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=True)


def test_attention_passes_opcheck():
    q, k, v = normal(2, 4, 5, 8).transpose(1, 2), normal(3, 4, 2, 8), normal(3, 4, 2, 6)
    options = {"kv_lens": torch.tensor([7, 3]), "page_table": torch.tensor([[2, 0], [1, 1]])}
    results = torch.library.opcheck(
        torch.ops.tilery.attention, (q, k, v), options | {"causal": True}
    )
    assert set(results.values()) == {"SUCCESS"}


def test_attention_and_its_front_trace_into_one_graph():
    def layer(q, out):
        options = {"kv_lens": [3, 2], "causal": "top_left", "window": (1, -1), "sinks": [0.0, 1.0]}
        o, lse = tilery.attention(q * 2, q, q, return_lse=True, out=out, **options)
        return o + 1, lse, flash_attn_func(q, q, q, causal=True)

    traced = compiled(layer)
    for length in (4, 9):
        q = normal(2, length, 2, 8)
        ours, theirs = torch.empty(2, *q.shape)
        assert all(map(torch.equal, traced(q, ours), layer(q, theirs)))
        assert torch.equal(ours, theirs)


def test_a_compiled_forward_pass_takes_gradients_and_its_backward_pass_says_why_not():
    q = normal(3, 2, 8).requires_grad_()
    out = compiled(lambda q: tilery.attention(q, q, q))(q)
    assert torch.equal(out, tilery.attention(q, q, q))
    with pytest.raises(tilery.Error, match="attention: tilery is for inference only"):
        out.sum().backward()


def test_the_matmuls_pass_opcheck_and_refuse_other_bytes():
    x, codes = normal(2, 3, 40), torch.arange(200, dtype=torch.uint8).view(5, 40) % 4
    scaled = tilery.lut_quantize(normal(5, 40), bits=4)
    exact = tilery.lut_pack(
        codes, torch.tensor([[[-3, 0, 1, 9]]], dtype=torch.int8), bits=2, group=(5, 40)
    )
    ops, packed = torch.ops.tilery, tilery.torch_ops.weights_tensor(scaled)
    rows = (x[0].mul(40).to(torch.int8), tilery.torch_ops.weights_tensor(exact), 5)
    for op, arguments in [
        (ops.lut_linear, (x, packed, 5, normal(5))),
        (ops.lut_matmul, rows),
        (ops.lut_matmul, (*rows, torch.float16, None, normal(5))),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}
    assert torch.equal(ops.lut_linear(x, packed, 5), tilery.lut_linear(x, scaled))
    assert torch.equal(ops.lut_matmul(*rows), tilery.lut_matmul(rows[0], exact))
    for wrong, message in [
        ((packed[:-1], 5), "should have"),
        ((packed[1:], 5), "weights_tensor"),
        ((packed, 6), "n is 6"),
    ]:
        with pytest.raises(tilery.Error, match=message):
            ops.lut_linear(x, *wrong)


def test_the_calls_around_attention_pass_opcheck():
    k, lens, ops = normal(2, 1, 2, 8), torch.tensor([0, 2]), torch.ops.tilery
    floats, scales = (k.new_zeros(2, 4, 2, 8) for _ in "kv"), (k.new_ones(2, 4, 2) for _ in "kv")
    codes = (torch.zeros(2, 4, 2, 8, dtype=torch.int8) for _ in "kv")
    for op, arguments in [
        (ops.append_kv, (k, -k, *floats, lens, None, None, None, None)),
        (ops.append_kv, (k, -k, *codes, lens, None, None, *scales)),
        (ops.merge_attention, ([k, -k], [k[..., 0].clone(), k[..., 1].clone()])),
        (ops.sparse_conv3d_pairs, (torch.ones(1, 4).int(), *([size] * 3 for size in (3, 4, 1, 1)))),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_routing_and_repeat_pass_opcheck():
    ids, x, ops = torch.tensor([[0, 1], [-1, 3], [1, 2]]), normal(3, 8), torch.ops.tilery
    slots, sources, _, _ = ops.dispatch_slots(ids, 4, alignment=2)
    for op, arguments in [
        (ops.dispatch_layout, (ids, 4, 2)),
        (ops.dispatch_layout, (ids, 4, 3, torch.tensor([0, 2, 2, 1]), False, torch.int32)),
        (ops.dispatch_slots, (ids, 4)),
        (ops.dispatch_slots, (ids, 4, 2)),
        (ops.permute, (x, slots, sources)),
        (ops.combine, (normal(8, 8), slots, normal(3, 2))),
        (ops.feeds_repeat, (x, torch.tensor([2, 0, 1]), 5)),
        (ops.feeds_repeat, (x.clone().requires_grad_(), torch.tensor([2, 0, 1]), 5)),
        (
            ops.combine,
            (normal(8, 8).requires_grad_(), slots, normal(3, 2).requires_grad_(), sources),
        ),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}
    assert torch.equal(
        ops.combine(ops.permute(x, slots, sources), slots), x * (ids >= 0).sum(1, True)
    )


@pytest.mark.parametrize("out", [torch.empty(3, 2, 1, 8), torch.empty(2, 1, 8).double()])
def test_a_compiled_call_refuses_the_out_that_the_plain_one_does(out):
    x = normal(2, 1, 8)
    torch.compiler.reset()
    for call in (tilery.attention, torch.compile(tilery.attention, backend="aot_eager")):
        with pytest.raises(tilery.Error, match=r"^attention: out"):
            call(x, x, x, out=out)
