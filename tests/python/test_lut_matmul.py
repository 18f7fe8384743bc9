import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilery


def random_weights(rng, n, k, bits, group):
    codes = rng.integers(0, 2**bits, (n, k), np.uint8)
    tables = rng.integers(-128, 128, (-(-n // group[0]), -(-k // group[1]), 2**bits), np.int8)
    dense = tables[np.arange(n)[:, None] // group[0], np.arange(k) // group[1], codes]
    return tilery.lut_pack(codes, tables, bits=bits, group=group), dense


def constant_weights(n, k, weight, group_k=128):
    tables = np.full((1, -(-k // group_k), 2), weight, np.int8)
    return tilery.lut_pack(np.zeros((n, k), np.uint8), tables, bits=1, group=(n, group_k))


@pytest.mark.parametrize("bits", [1, 2, 4])
@pytest.mark.parametrize("group", [(256, 128), (16, 32), (1, 150), (5, 7)])
def test_sums_are_exact_and_identity_gives_the_weights(isa, rng, bits, group):
    weights, dense = random_weights(rng, 90, 150, bits, group)
    assert_array_equal(weights.dequantize(), dense)
    assert_array_equal(tilery.lut_matmul(np.eye(150, dtype=np.int8), weights), dense.T)
    x = rng.integers(-128, 128, (3, 150), np.int8)
    assert_array_equal(tilery.lut_matmul(x, weights), x.astype(int) @ dense.T)


@pytest.mark.parametrize(("k", "x", "expected"), [(4096, 127, 520192), (10944, 1, 10944)])
def test_long_sums_do_not_saturate(isa, k, x, expected):
    assert tilery.lut_matmul(np.full((1, k), x, np.int8), constant_weights(1, k, 1)) == expected


def test_sums_that_could_pass_int32_are_refused():
    with pytest.raises(tilery.Error, match="sums could reach 2147483648"):
        tilery.lut_matmul(np.full((1, 131072), -128, np.int8), constant_weights(1, 131072, -128))
    bias = np.array([2**31 - 128], np.int32)
    with pytest.raises(tilery.Error, match="sums could reach 2147483648"):
        tilery.lut_matmul(np.ones((1, 1), np.int8), constant_weights(1, 1, 1), bias=bias)


def scaled(sums, **options):
    x, weights = np.zeros((1, 1), np.int8), constant_weights(len(sums), 1, 0)
    return tilery.lut_matmul(x, weights, bias=np.array(sums, np.int32), **options)[0].tolist()


def test_int8_rounds_to_even_and_clamps_before_and_after_the_offset(isa):
    assert scaled([1, 3, 5, -3, 999], scale=0.5, out_dtype="int8") == [0, 2, 2, -2, 127]
    assert scaled([300, -300, 10], offset=-200, out_dtype="int8") == [55, -128, -128]
    offsets = np.array([200.0, 999.0, 2.5], np.float32)
    assert scaled([-300, -256, 0], offset=offsets, out_dtype="int8") == [-56, -1, 2]


def test_float_results_round_once_and_float16_saturates(isa, rng):
    assert scaled([70000, -70000, 2049, 2051], out_dtype="float16") == [65504, -65504, 2048, 2052]
    sums = rng.integers(-(2**30), 2**30, 500)
    scale = (2.0 ** rng.uniform(-60, -15, 500)).astype(np.float32)
    product = torch.from_numpy(sums.astype(np.float32) * scale)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert scaled(sums, scale=scale, out_dtype=dtype) == product.to(dtype).tolist()


def test_empty_shapes_work():
    weights = constant_weights(3, 0, 0)
    bias = np.array([1, 2, 3], np.int32)
    assert tilery.lut_matmul(np.zeros((1, 0), np.int8), weights, bias=bias).tolist() == [[1, 2, 3]]
    assert tilery.lut_matmul(np.zeros((0, 0), np.int8), weights).shape == (0, 3)


def test_packing_takes_any_strides_and_little_room(rng):
    codes = rng.integers(0, 4, (1024, 512), np.uint8)
    tables = np.broadcast_to(np.arange(4, dtype=np.int8), (2, 8, 4))
    weights = tilery.lut_pack(codes.T, tables, bits=2, group=(256, 128))
    assert_array_equal(weights.dequantize(), codes.T)
    assert (weights.shape, weights.bits, weights.group) == ((512, 1024), 2, (256, 128))
    assert weights.nbytes < 1.01 * codes.size / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tables": np.zeros((1, 1, 8), np.int8)}, "8 entries, but 2-bit weights need exactly 4"),
        ({"group": (2, 4)}, r"tables has shape \[1, 1, 4\], but must be \[2, 1, 4\]"),
        ({"group": (0, 4)}, "along N is 0"),
        ({"group": 4}, r"group is 4, but must be \(gN, gK\)"),
        ({"bits": 3}, "bits is 3"),
        ({"codes": np.eye(4, dtype=np.uint8)[::-1] * 4}, r"codes\[0\]\[3\] is 4"),
    ],
)
def test_bad_weights_are_refused(change, message):
    call = {"codes": np.zeros((4, 4), np.uint8), "tables": np.zeros((1, 1, 4), np.int8)}
    with pytest.raises(tilery.Error, match=f"^lut_pack: .*{message}"):
        tilery.lut_pack(**call | {"bits": 2, "group": (4, 4)} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((1, 5), np.int8)}, "the weights have K = 4"),
        ({"x": np.zeros((1, 4), np.float32)}, "x is float32, but must be int8"),
        ({"weights": np.zeros((2, 4))}, "must be LutWeights"),
        ({"scale": 0.5}, "an int32 result is the exact sum"),
        ({"scale": np.inf, "out_dtype": "float32"}, r"scale\[0\] is inf"),
        ({"scale": np.ones(3, np.float32), "out_dtype": "int8"}, r"one value or \[2\]"),
        ({"offset": 1, "out_dtype": "float16"}, "int8 only"),
        ({"out_dtype": "int16"}, "out_dtype is int16"),
        ({"out": np.zeros((1, 2), np.float32)}, "out is float32, but out_dtype is int32"),
    ],
)
def test_bad_calls_are_refused(change, message):
    call = {"x": np.zeros((1, 4), np.int8), "weights": constant_weights(2, 4, 1)}
    with pytest.raises(tilery.Error, match=f"^lut_matmul: .*{message}"):
        tilery.lut_matmul(**call | change)
