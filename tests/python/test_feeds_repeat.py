import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import tilery


def test_rows_are_repeated_then_padded(isa):
    out = tilery.feeds_repeat(np.array([[1, 2], [3, 4], [5, 6]], np.float16), [2, 0, 3], 6)
    assert out.tolist() == [[1, 2], [1, 2], [5, 6], [5, 6], [5, 6], [0, 0]]


@given(st.data())
def test_copies_the_bits_of_any_dtype_rank_and_row_stride(data):
    dtype = data.draw(st.sampled_from(["bool", "int8", "float16", "float32", "int64", "float64"]))
    feeds = data.draw(arrays(dtype, array_shapes(max_dims=4, min_side=0, max_side=7)))
    feeds = feeds[:: data.draw(st.sampled_from([1, 2, -1]))]
    repeats = data.draw(arrays(np.int32, len(feeds), elements=st.integers(0, 40)))[::-1]
    padding = np.zeros((data.draw(st.integers(0, 3)), *feeds.shape[1:]), dtype)
    expected = np.concatenate([np.repeat(feeds, repeats, axis=0), padding])
    found = tilery.feeds_repeat(feeds, repeats, len(expected))
    assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())


def test_counts_are_exact_past_what_float32_holds():
    out = tilery.feeds_repeat(np.array([1, 2], np.uint8), [2**24 + 1, 2], 2**24 + 4)
    assert out[2**24 :].tolist() == [1, 2, 2, 0]


@pytest.mark.parametrize(
    ("repeats", "size", "message"),
    [
        ([-1, -1, 2], 0, r"repeats\[0\] is -1"),
        ([2, 3, 0], 4, "repeats add up to 5, but output_size is 4"),
        ([2**63 - 1, 2**63 - 1, 3], 4, "repeats add up to at least 9223372036854775807"),
        ([1, 1], 4, r"repeats has shape \[2\], but must be \[3\]"),
        ([1.5, 1, 1], 4, "only integers"),
    ],
)
def test_bad_repeats_are_refused_with_nothing_written(repeats, size, message):
    out = np.full(size, 7.0)
    with pytest.raises(tilery.Error, match=f"^feeds_repeat: .*{message}"):
        tilery.feeds_repeat(np.ones(3), repeats, size, out=out)
    assert (out == 7).all()


def test_an_output_that_cannot_be_allocated_is_an_error():
    with pytest.raises(tilery.Error, match="cannot allocate"):
        tilery.feeds_repeat(np.ones(1), [1], 2**50)


def test_counts_are_exact_past_32_bits():
    out = tilery.feeds_repeat(np.array([1, 2], np.uint8), [2**32 + 1, 2], 2**32 + 4)
    assert out[2**32 :].tolist() == [1, 2, 2, 0]
    assert out[: 2**32 : 4099].all()


@pytest.mark.parametrize("dtype", ["complex64", "U3", "datetime64[s]", "longdouble", "i2,f8"])
def test_dtypes_that_cpp_lacks_are_copied_as_bytes(dtype):
    feeds = np.arange(6).reshape(3, 2).astype(dtype)[::-1]
    expected = np.concatenate([feeds[[0, 0, 2]], np.zeros((1, 2), dtype)])
    np.testing.assert_array_equal(tilery.feeds_repeat(feeds, [2, 0, 1], 4), expected, strict=True)
    with pytest.raises(tilery.Error, match="more than their bytes"):
        tilery.feeds_repeat(feeds.astype(object), [1, 1, 1], 3)
