import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from tilery import ascend


def packed_low_bits_first(values, bits):
    as_bits = np.unpackbits(values.astype(np.uint8)[..., None], axis=-1, bitorder="little")
    return np.packbits(as_bits[..., :bits].ravel(), bitorder="little")


@pytest.mark.parametrize(("bits", "strip", "width"), [(1, 64, 4), (2, 64, 4), (4, 32, 8)])
def test_the_vendors_operands_convert_both_ways_and_multiply(rng, bits, strip, width):
    n, k, group = 72, 40, (64, 32)
    codes = rng.integers(0, 2**bits, (n, k), np.uint8)
    tables = rng.integers(-(2 ** (width - 1)), 2 ** (width - 1), (2, 2, 2**bits), np.int8)
    strips = np.pad(codes, ((0, -n % strip), (0, -k % 16))).reshape(-1, strip, 48)
    x2 = packed_low_bits_first(strips.transpose(0, 2, 1), bits)
    x2_table = packed_low_bits_first(np.pad(tables, ((0, 0), (0, 0), (0, 16 - 2**bits))), width)
    x2_table = x2_table.view(np.int8).reshape(2, -1)
    assert_array_equal(ascend.pack_codes(codes, bits=bits).ravel(), x2)
    assert_array_equal(ascend.unpack_codes(x2, bits=bits, n=n, k=k), codes)
    assert_array_equal(ascend.pack_tables(tables, bits=bits), x2_table)
    assert_array_equal(ascend.unpack_tables(x2_table, bits=bits), tables)

    x = rng.integers(-128, 128, (5, k), np.int8)
    scale, offset = rng.random(n, np.float32) / 2 ** (2 + width), rng.integers(-50, 50, n)
    sums = x.astype(int) @ tables[np.arange(n)[:, None] // 64, np.arange(k) // 32, codes].T
    scaled = sums.astype(np.float32) * (scale.view(np.uint32) & 0xFFFFE000).view(np.float32)
    operands = (x, x2, x2_table, ascend.pack_scales(scale, offset))
    as_int8 = ascend.lut_matmul(*operands, bits=bits, group=group)
    as_float16 = ascend.lut_matmul(*operands, bits=bits, group=group, out_dtype="float16")
    assert_array_equal(as_int8, (np.rint(scaled).clip(-256, 255) + offset).clip(-128, 127))
    assert_array_equal(as_float16, scaled.astype(np.float16))


def test_scale_words_have_the_vendors_bits():
    words = ascend.pack_scales(np.float32([1 + 2**-11, -2]), np.float32([-1, 300]))
    assert words.tolist() == [1 << 46 | 0x1FF << 37 | 0x3F800000, 1 << 46 | 255 << 37 | 0xC0000000]
    noisy = (words | np.uint64(0xFFFF8000_00001FFF)).view(np.int64)
    assert [part.tolist() for part in ascend.unpack_scales(noisy)] == [[1, -2], [-1, 255]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ascend.pack_codes(np.uint8([[4]]), bits=2), r"codes\[0\]\[0\] is 4"),
        (lambda: ascend.pack_tables(np.int8([[[0, 8]]]), bits=1), "weights from -8 to 7"),
        (lambda: ascend.unpack_codes(np.uint8([0]), bits=4, n=2, k=2), "call for 256"),
        (lambda: ascend.unpack_tables(np.int8([[0] * 9]), bits=2), "9 bytes"),
        (lambda: ascend.unpack_tables(np.int8([[0] * 8]), bits=3), "bits is 3"),
        (lambda: ascend.pack_codes(np.uint8([[0]]), bits=8), "bits is 8"),
        (lambda: ascend.unpack_codes(np.uint8([0]), bits=5, n=2, k=2), "bits is 5"),
        (lambda: ascend.pack_tables(np.int8([[[0] * 8]]), bits=3), "bits is 3"),
        (lambda: ascend.pack_scales(np.float32([np.inf])), "must be finite"),
        (lambda: ascend.unpack_scales(np.uint64([0x3F800000])), "lacks bit 46"),
        (lambda: ascend.unpack_scales(np.uint64([1 << 32]), out_dtype="float16"), "32 to 36"),
    ],
)
def test_bad_operands_are_refused(call, message):
    with pytest.raises(tilery.Error, match=message):
        call()
