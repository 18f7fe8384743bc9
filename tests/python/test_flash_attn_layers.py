"""What model code imports beside flash-attn's calls: padding and rotary embedding."""

import sys
from itertools import pairwise
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad

import tilery.compat
from tilery.compat.flash_attn import bert_padding as padding
from tilery.compat.flash_attn import flash_attn_func, flash_attn_varlen_qkvpacked_func
from tilery.compat.flash_attn.layers import rotary
from tilery.compat.flash_attn.ops.triton.rotary import apply_rotary

both_pairings = pytest.mark.parametrize("interleaved", [False, True])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def tables(positions=20, pairs=5):
    """Not of unit length, as xPos's are not."""
    return torch.randn(2, positions, pairs).unbind()


def turned(x, cos, sin, first=0, interleaved=False):
    """One sequence [S, H, D], as a product of complex numbers in float64."""
    pairs, x = cos.shape[1], x.double()
    a, b = slice(pairs), slice(pairs, 2 * pairs)
    if interleaved:
        a, b = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    turns = torch.complex(cos.double(), sin.double())[first : first + len(x), None]
    product, out = torch.complex(x[..., a], x[..., b]) * turns, x.clone()
    out[..., a], out[..., b] = product.real, product.imag
    return out


def each_turned(x, cos, sin, firsts=(0, 0), interleaved=False):
    rows = zip(x, firsts, strict=True)
    return torch.stack([turned(row, cos, sin, int(first), interleaved) for row, first in rows])


def assert_alike(got, wanted, leaf, tolerance=1e-5):
    """In value, and in the gradient for `leaf`."""
    torch.testing.assert_close(got.double(), wanted.double(), rtol=tolerance, atol=tolerance)
    slope = torch.randn_like(got)
    kept = slope.clone()
    ours, theirs = (torch.autograd.grad(y, leaf, slope.to(y), True)[0] for y in (got, wanted))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    assert torch.equal(slope, kept)


@both_pairings
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("offsets", [3, torch.tensor([13, 0], dtype=torch.int32)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rotation_and_its_gradient(interleaved, inplace, offsets, dtype):
    leaf, (cos, sin) = torch.randn(2, 7, 12, 3).to(dtype).requires_grad_(), tables()
    x = leaf.clone().mT
    got = rotary.apply_rotary_emb(x, cos, sin, interleaved, inplace, offsets)
    assert (got is x, got.dtype) == (inplace, dtype)
    wanted = each_turned(leaf.mT, cos, sin, torch.as_tensor(offsets).expand(2), interleaved)
    assert_alike(got, wanted, leaf, max(1e-5, torch.finfo(dtype).eps))


@both_pairings
@pytest.mark.parametrize("inplace", [False, True])
def test_packed_sequences_each_start_at_their_offset_and_spare_rows_are_kept(interleaved, inplace):
    x, (cos, sin) = torch.randn(12, 3, 10, requires_grad=True), tables()
    bounds, offsets = [1, 4, 4, 10], [2, 99, 14]
    got = rotary.apply_rotary_emb_func(
        x.clone(), cos, sin, interleaved, inplace, torch.tensor(offsets), torch.tensor(bounds), 6
    )
    spans = zip(pairwise(bounds), offsets, strict=True)
    parts = [turned(x[a:b], cos, sin, first, interleaved) for (a, b), first in spans]
    assert_alike(got, torch.cat([x[:1], *parts, x[10:]]), x)


@both_pairings
def test_the_definition_takes_a_table_for_each_sequence(interleaved):
    x, cos, sin = torch.randn(2, 7, 3, 12, requires_grad=True), *torch.randn(2, 2, 7, 5)
    wanted = torch.stack([turned(*row, 0, interleaved) for row in zip(x, cos, sin, strict=True)])
    assert_alike(rotary.apply_rotary_emb_torch(x, cos, sin, interleaved), wanted, x)


@pytest.mark.parametrize("form", ["stacked", "grouped", "kv"])
def test_packed_forms_turn_q_and_k_in_place_and_leave_v(form):
    leaf, for_q, for_k = torch.randn(2, 7, 3, 2, 12, requires_grad=True), tables(), tables()
    x, (q, k, v) = leaf.clone(), leaf.unbind(2)
    if form == "kv":
        rotary.apply_rotary_emb_kv_(x[:, :, 1:], *for_k, True, 4)
    else:
        packed = x if form == "stacked" else x.flatten(2, 3)
        assert rotary.apply_rotary_emb_qkv_(packed, *for_q, *for_k, True, 4, 2) is packed
        q = each_turned(q, *for_q, (4, 4), True)
    assert_alike(x, torch.stack([q, each_turned(k, *for_k, (4, 4), True), v], 2), leaf)


def test_a_leaf_is_turned_in_place_and_gets_its_gradient():
    x, (cos, sin) = torch.randn(2, 7, 3, 12, requires_grad=True), tables()
    wanted = each_turned(x, cos, sin)
    got = rotary.apply_rotary_emb(x, cos, sin, inplace=True)
    assert torch.equal(x, got)
    assert_alike(got, wanted, x)


def test_the_bare_call_turns_back_through_a_view():
    """As ModernBERT's backward pass does."""
    qkv, angles, bounds = torch.randn(9, 3, 2, 8), torch.randn(9, 4), torch.tensor([0, 4, 9])
    before, options = qkv.clone(), {"cu_seqlens": bounds, "max_seqlen": 5, "inplace": True}
    for conjugate in (False, True):
        qk = qkv[:, :2].view(9, -1, 8)
        apply_rotary(qk, angles.cos(), angles.sin(), conjugate=conjugate, **options)
        assert torch.allclose(qkv, before, atol=1e-6) == conjugate


@pytest.mark.parametrize("scale_base", [None, 16])
def test_the_module_makes_its_tables_in_float32_and_can_train_after_inference(scale_base):
    module = rotary.RotaryEmbedding(8, 100, scale_base=scale_base, pos_idx_in_fp32=True).bfloat16()
    with torch.inference_mode():
        module(torch.randn(1, 300, 3, 1, 12))
    assert not module.state_dict()
    positions, evens = torch.arange(300.0).double()[:, None], torch.arange(0, 8, 2).double()
    angles = positions * 100 ** (-evens / 8)
    scale = ((evens / 8 + 0.4) / 1.4) ** ((positions - 150) / 16) if scale_base else 1
    leaf, offsets = torch.randn(2, 7, 3, 2, 12, requires_grad=True), torch.tensor([140, 157])
    q, k, v = leaf.unbind(2)
    q = each_turned(q, angles.cos() * scale, angles.sin() * scale, offsets)
    k = each_turned(k, angles.cos() / scale, angles.sin() / scale, offsets)
    wanted = torch.stack([q, k, v], 2)
    assert_alike(module(leaf.clone(), seqlen_offset=offsets), wanted, leaf, 1e-4)
    q, kv = module(leaf[:, :, 0].clone(), leaf[:, :, 1:].clone(), offsets, 164)
    assert_alike(torch.cat([q[:, :, None], kv], 2), wanted, leaf, 1e-4)


def test_rotation_and_its_gradient_are_one_graph():
    x, module = torch.randn(2, 7, 3, 2, 12, requires_grad=True), rotary.RotaryEmbedding(8)

    def run(x):
        packed = module(x * 2, seqlen_offset=3).flatten(2, 3).flatten(0, 1)
        return rotary.apply_rotary_emb(packed, *angles, cu_seqlens=torch.tensor([0, 5, 14]))

    angles = tables()
    assert_alike(torch.compile(run, fullgraph=True, backend="aot_eager")(x), run(x), x)


def test_derivatives_that_are_not_given_are_refused():
    x, (cos, sin) = torch.randn(2, 7, 3, 12), tables()
    for inplace in (False, True):
        out = rotary.apply_rotary_emb(x.clone(), cos.clone().requires_grad_(), sin, False, inplace)
        with pytest.raises(tilery.Error, match="cos and sin"):
            out.sum().backward()
    with forward_ad.dual_level(), pytest.raises(tilery.Error, match="forward-mode"):
        rotary.apply_rotary_emb(forward_ad.make_dual(x, x), cos, sin)
    q, _ = (x.requires_grad_() * 1).chunk(2, 2)
    with pytest.raises(tilery.Error, match="pass a clone"):
        rotary.apply_rotary_emb(q, cos, sin, inplace=True)


def test_an_encoder_gives_each_padded_sentence_what_it_gives_it_alone():
    qkv, lengths = torch.randn(3, 6, 3, 2, 8), [4, 0, 6]
    mask = (torch.arange(6) < torch.tensor(lengths)[:, None]).flip(1).long()
    rows, indices, bounds, longest, used = padding.unpad_input(qkv, mask)
    assert (bounds.tolist(), longest, used.tolist()) == ([0, 4, 4, 10], 6, lengths)
    assert (indices.dtype, bounds.dtype, used.dtype) == (torch.int64, torch.int32, torch.int32)
    out = padding.pad_input(flash_attn_varlen_qkvpacked_func(rows, bounds, longest), indices, 3, 6)
    assert not out[mask == 0].any()
    torch.testing.assert_close(out[:1, 2:], flash_attn_func(*qkv[:1, 2:].unbind(2)))


def test_unused_rows_and_concatenated_sequences():
    x = torch.arange(8).view(2, 4)
    used, unused = torch.tensor([[[1, 1, 0, 0], [1, 0, 0, 0]], [[0, 0, 1, 0], [0, 0, 0, 0]]])
    got = [torch.as_tensor(y).tolist() for y in padding.unpad_input(x, used.bool(), unused)]
    assert got == [[0, 1, 2, 4], [0, 1, 2, 4], [0, 3, 4], 3, [2, 1]]
    lengths = torch.tensor([[2, 1, 0, 0], [1, 3, 0, 0]])
    got = padding.unpad_input_for_concatenated_sequences(x, lengths)
    kept = [0, 1, 2, 4, 5, 6, 7]
    assert [torch.as_tensor(y).tolist() for y in got] == [kept, kept, [0, 2, 3, 4, 7], 3]


def test_indexing_has_gradients():
    x, rows = torch.randn(5, 2, 3).double().requires_grad_(), torch.tensor([4, 0, 2, 1, 6])
    assert torch.autograd.gradcheck(lambda x: padding.index_put_first_axis(x, rows, 8), x)
    assert torch.autograd.gradcheck(lambda x: padding.index_first_axis_residual(x, rows % 4), x)


X, QKV, COS = torch.ones(2, 7, 3, 12), torch.ones(2, 7, 3, 1, 12), torch.ones(9, 5)
MASK, ROWS = torch.ones(2, 7, dtype=torch.int64), torch.tensor([0, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rotary.apply_rotary_emb(X[0], COS, COS), r"x has shape \[7, 3, 12\]"),
        (lambda: rotary.apply_rotary_emb(X.double(), COS, COS), "x is torch.float64"),
        (lambda: rotary.apply_rotary_emb(X, COS, None), "sin is a NoneType"),
        (lambda: rotary.apply_rotary_emb(X[..., :8], COS, COS), "turns 10 elements"),
        (lambda: apply_rotary(X, COS, COS, 3), "positions 3 to 9, but .* 0 to 8"),
        (lambda: apply_rotary(X, COS, COS, -ROWS), "positions -2 to 6"),
        (lambda: apply_rotary(X, COS, COS, ROWS[:1]), "1 entries, but there are 2"),
        (lambda: apply_rotary(X, COS, COS, 0.5), "seqlen_offsets is a float"),
        (lambda: apply_rotary(X[0], COS, COS, 0, ROWS * 4), "within the 7 rows"),
        (lambda: rotary.apply_rotary_emb_qkv_(X, COS, COS), "num_heads_q is None"),
        (lambda: rotary.apply_rotary_emb_qkv_(X, COS, COS, num_heads_q=2), "num_heads_q is 2"),
        (lambda: rotary.apply_rotary_emb_qkv_(QKV, COS, COS, COS[:3]), "sin has shape"),
        (lambda: rotary.apply_rotary_emb_kv_(QKV, COS, COS), "length, 2, heads"),
        (lambda: rotary.apply_rotary_emb_torch(X, COS, COS), "a row for each token"),
        (lambda: rotary.rotate_half(COS), "odd number"),
        (lambda: rotary.RotaryEmbedding(8)(QKV, seqlen_offset=ROWS), "give max_seqlen"),
        (lambda: rotary.RotaryEmbedding(8, pos_idx_in_fp32=False), "pos_idx_in_fp32"),
        (lambda: padding.index_first_axis(X, ROWS), r"indices\[1\] is 2, but there are 2"),
        (lambda: padding.index_first_axis(X, ROWS.float()), "indices is torch.float32"),
        (lambda: padding.pad_input(COS, ROWS, 2, 7), "9 rows, but indices has 2"),
        (lambda: padding.unpad_input(X, MASK[:, 1:]), r"begins with \[2, 7\]"),
        (lambda: padding.unpad_input_for_concatenated_sequences(X, MASK * 2), "at most 7"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(call, message):
    with pytest.raises(tilery.Error, match=message):
        call()
    assert (QKV == 1).all()


def test_after_install_models_find_these_modules_and_no_others():
    with mock.patch.dict(sys.modules):
        tilery.compat.install("flash_attn")
        import flash_attn.layers.rotary
        import flash_attn.ops.triton.rotary
        from flash_attn.bert_padding import unpad_input

        assert flash_attn.layers.rotary is rotary
        assert unpad_input is padding.unpad_input
        with pytest.raises(ImportError, match="fused_dense"):
            import flash_attn.ops.fused_dense
