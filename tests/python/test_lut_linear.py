import math
import pickle

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose, assert_array_equal

import tilery

Kind = gguf.GGMLQuantizationType


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture
def weights(rng):
    return tilery.lut_quantize(rng.standard_normal((70, 200), np.float32), bits=4, group_size=32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_scales_multiply_the_tables_and_keep_their_dtype(rng, dtype):
    codes = torch.from_numpy(rng.integers(0, 4, (5, 11), np.uint8))
    tables = torch.from_numpy(rng.integers(-128, 128, (3, 3, 4), np.int8))
    scales = torch.from_numpy(rng.standard_normal((3, 5))).to(dtype).T
    weights = tilery.lut_pack(codes, tables, bits=2, group=(2, 4), scales=scales)
    n, k = torch.arange(5)[:, None], torch.arange(11)
    expected = tables[n // 2, k // 4, codes.long()] * scales.float()[n, k // 4]
    assert torch.equal(weights.dequantize(), expected)
    assert torch.equal(weights.to_arrays()["scales"], scales)
    assert torch.equal(pickle.loads(pickle.dumps(weights)).dequantize(), expected)


@pytest.mark.parametrize("shape", [(200,), (0, 200), (9, 200), (2, 3, 200)])
def test_any_leading_axes_and_a_bias(isa, weights, rng, shape):
    x, bias = rng.standard_normal(shape, np.float32)[::-1].copy(), rng.random(70, np.float32)
    x = x.swapaxes(0, 1) if x.ndim == 3 else x
    assert_allclose(
        tilery.lut_linear(x, weights, bias), x @ weights.dequantize().T + bias, atol=0.5
    )


@pytest.mark.parametrize("bits", [1, 2, 4])
@pytest.mark.parametrize("rows", [3, 20])
def test_zeros_give_the_bias_and_a_nan_spoils_its_own_row_only(isa, rng, bits, rows):
    weights = tilery.lut_quantize(rng.standard_normal((70, 200), np.float32), bits=bits)
    x, bias = rng.standard_normal((rows, 200), np.float32), rng.random(70, np.float32)
    clean = tilery.lut_linear(x, weights, bias)
    for poison in (math.nan, math.inf):
        x[0], x[1, 199] = 0, poison
        out = tilery.lut_linear(x, weights, bias)
        assert_array_equal(out[0], bias)
        assert np.isnan(out[1]).all()
        assert_array_equal(out[2:], clean[2:])


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_tiny_and_huge_values_lose_nothing_more(isa, rng, size):
    weight, x = rng.standard_normal((2, 40, 256), np.float32)
    weights = tilery.lut_quantize(weight * np.float32(size), bits=4, group_size=32)
    assert relative_error(tilery.lut_linear(x / np.float32(size), weights), x @ weight.T) < 0.085


def iq4_nl(weight):
    """The best of 16 scales for each block, under IQ4_NL's levels: the search that it uses."""
    levels = np.float32(gguf.quants.IQ4_NL.kvalues)
    blocks = weight.reshape(-1, 32)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    tries = []
    for reach in [127, *range(-134, -119)]:
        chosen = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, blocks * reach / extreme)]
        tries.append(
            chosen * (chosen * blocks).sum(1, keepdims=True) / (chosen**2).sum(1, keepdims=True)
        )
    best = ((np.array(tries) - blocks) ** 2).sum(2).argmin(0)
    return np.array(tries)[best, np.arange(len(blocks))].reshape(weight.shape)


@pytest.mark.parametrize("layer", ["0.attn.c_proj", "2.attn.c_attn", "5.mlp.c_proj"])
def test_real_weights_lose_less_than_in_q4_0_or_iq4_nl(pretrained, layer):
    with safetensors.safe_open(hf_hub_download(pretrained, "model.safetensors"), "numpy") as file:
        weight = np.ascontiguousarray(file.get_tensor(f"transformer.h.{layer}.weight").T[:256])
    weights = tilery.lut_quantize(weight, bits=4, group_size=32)
    ours = relative_error(weights.dequantize(), weight)
    assert 8 * weights.nbytes / weight.size < 4.55
    assert ours < relative_error(
        gguf.dequantize(gguf.quantize(weight, Kind.Q4_0), Kind.Q4_0), weight
    )
    assert ours < relative_error(iq4_nl(weight), weight)


def test_quantising_gives_the_same_on_any_threads_and_strides(rng):
    weight = rng.standard_normal((300, 1000), np.float32)
    weight[7] = 0
    tilery.set_num_threads(1)
    first = tilery.lut_quantize(weight, bits=2).dequantize()
    tilery.set_num_threads(3)
    for form in (weight, np.asfortranarray(weight), weight.astype(np.float64)):
        assert_array_equal(tilery.lut_quantize(form, bits=2).dequantize(), first)
    assert not first[7].any()


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (1, 1)])
def test_empty_and_constant_matrices(shape):
    weights = tilery.lut_quantize(np.ones(shape, np.float32), bits=4)
    out = tilery.lut_linear(np.ones((2, shape[1]), np.float32), weights)
    assert_allclose(out, np.full((2, shape[0]), shape[1]), rtol=2**-8)


@pytest.mark.parametrize("poison", [math.nan, -math.inf])
def test_the_first_weight_that_is_not_finite_is_named(poison):
    weight = np.ones((600, 700), np.float16)
    weight[41, 333] = weight[41, 600] = weight[500, 0] = poison
    with pytest.raises(tilery.Error, match=rf"^lut_quantize: weight\[41\]\[333\] is {poison}"):
        tilery.lut_quantize(weight, bits=4)


@pytest.mark.parametrize("bits", [3, 5, 6, 8])
def test_each_width_has_its_size_and_beats_plain_rounding(rng, bits):
    weight = rng.standard_normal((64, 1024), np.float32)
    weights = tilery.lut_quantize(weight, bits=bits)
    assert weights.group[1] == 32
    assert 8 * weights.nbytes / weight.size < bits + 0.58
    groups = weight.reshape(-1, 32)
    steps = np.abs(groups).max(1, keepdims=True) / (2 ** (bits - 1) - 1)
    plain = relative_error(np.round(groups / steps) * steps, groups)
    assert relative_error(weights.dequantize(), weight) < plain


@pytest.mark.parametrize("group_size", [32, 128])
@pytest.mark.parametrize("k", [128, 576, 4096])
@pytest.mark.parametrize("large", [[300], [300, -300, 90, 2000]])
def test_a_large_activation_does_not_erase_its_neighbours(isa, rng, group_size, k, large):
    weight, x = rng.standard_normal((48, k), np.float32), rng.standard_normal((3, k), np.float32)
    places = rng.choice(k, len(large), replace=False)
    weight[:, places] = 0
    weights = tilery.lut_quantize(weight, bits=8, group_size=group_size)
    before = tilery.lut_linear(x, weights)
    x[1, places] = large
    after = tilery.lut_linear(x, weights)
    assert relative_error(after[1], x[1] @ weights.dequantize().T) < 0.02
    assert_array_equal(after[::2], before[::2])


def test_the_stored_form_is_as_documented():
    arrays = {
        "codes": np.array([[0b11_10_01_00, 0b01]], np.uint8),
        "tables": np.array([[[-8, -1, 1, 7], [0, 5, 0, 0]]], np.int8),
        "scales": np.array([[0.5, -2]], np.float16),
        "layout": np.array([1, 5, 2, 1, 4]),
    }
    weights = tilery.lut_from_arrays(arrays)
    assert weights.dequantize().tolist() == [[-4, -0.5, 0.5, 3.5, -10]]
    np.testing.assert_equal(weights.to_arrays(), arrays)


def test_format_2_is_as_documented():
    arrays = {
        "codes": np.array([[0b10_001_000, 0b1_101_011_1]], np.uint8),  # 0, 1, 6, 3, 5
        "tables": np.array([[range(8), range(-4, 4)]], np.int8),
        "scales": np.array([[0.5]], np.float16),
        "subscales": np.array([[2, -6]], np.int8),
        "mins": np.array([[0.25]], np.float16),
        "zeros": np.array([[4, 8]], np.uint8),
        "order": np.array([4, 0, 1, 2, 3], np.int32),
        "layout": np.array([2, 5, 3, 1, 4, 0b1111111]),
    }
    weights = tilery.lut_from_arrays(arrays)
    assert weights.dequantize().tolist() == [[0, 5, 2, -5, -1]]
    arrays["codes"][0, 1] &= 127  # The spare bit.
    np.testing.assert_equal(weights.to_arrays(), arrays)
    del arrays["zeros"]
    with pytest.raises(tilery.Error, match="zeros is missing"):
        tilery.lut_from_arrays(arrays)


X = np.ones((2, 200), np.float32)
NAN_BLOCK = np.full((1, 18), 255, np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: tilery.lut_linear(X[:, :8], w), r"x has shape \[2, 8\], but the weights have K"),
        (lambda w: tilery.lut_linear(X.astype(np.int8), w), "x is int8"),
        (lambda w: tilery.lut_linear(X, w, X[0]), r"bias has shape \[200\], but must be \[70\]"),
        (lambda w: tilery.lut_linear(X, w, out=X[:, :70]), "out overlaps another argument"),
        (lambda w: tilery.lut_matmul(X.astype(np.int8), w), "the weights have scales"),
        (
            lambda w: tilery.lut_linear(
                X, w, plan=tilery.plan_lut_linear(m=3, n=70, k=200, bits=4, group=w.group)
            ),
            r"the plan was made for \[M, N, K\] = \[3, 70, 200\]",
        ),
        (lambda w: tilery.lut_quantize(X, bits=7), "bits is 7"),
        (lambda w: tilery.lut_quantize(X, bits=4, group_size=0), "group_size is 0"),
        (lambda w: tilery.lut_from_gguf(NAN_BLOCK, "Q4_0"), "the scale of row 0, columns 0 on, is"),
        (lambda w: tilery.lut_from_gguf(NAN_BLOCK, Kind.IQ2_XS), "the type is IQ2_XS"),
        (lambda w: tilery.lut_from_gguf(NAN_BLOCK, "MXFP4"), "a row has 18 bytes, but a block"),
        (lambda w: tilery.lut_from_arrays(w.to_arrays() | {"layout": [3]}), "are of format 3"),
        (lambda w: tilery.lut_from_arrays(w.to_arrays() | {"scales": X}), "scales has shape"),
        (lambda w: tilery.lut_from_arrays(w.to_arrays() | {"codes": NAN_BLOCK}), "codes has shape"),
    ],
)
def test_bad_calls_are_refused(weights, call, message):
    with pytest.raises(tilery.Error, match=message):
        call(weights)
