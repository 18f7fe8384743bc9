import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery


def as_lists(outputs):
    return [output.tolist() for output in outputs]


def test_minus_one_means_no_expert(isa):
    outputs = tilery.dispatch_layout([[0, 1], [-1, 3], [-1, -1], [1, 2]], 4, 2)
    assert as_lists(outputs) == [[2, 2], [1, 2, 1, 1], [[1, 0], [0, 1], [0, 0], [1, 1]]]
    assert [output.dtype for output in outputs] == [np.int32, np.int32, bool]


def test_no_tokens_give_zero_counts():
    assert as_lists(tilery.dispatch_layout(np.zeros((0, 6), int), 4, 2)) == [[0, 0], [0] * 4, []]


@pytest.mark.parametrize(("experts", "ranks"), [(256, 32), (6, 3), (3000, 1000)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_matches_numpy(isa, rng, experts, ranks, dtype):
    ids = rng.integers(0, experts, (5000, 8), dtype)
    flags = np.zeros((5000, ranks), bool)
    np.put_along_axis(flags, ids // (experts // ranks), True, axis=1)
    per_rank, per_expert, found = tilery.dispatch_layout(ids, experts, ranks)
    assert_array_equal(found, flags)
    assert_array_equal(per_rank, flags.sum(0))
    assert_array_equal(per_expert, np.bincount(ids.ravel(), minlength=experts))


@pytest.mark.parametrize("bad", [4, -2, 2**32, -(2**63), 2**63 - 1])
def test_other_ids_out_of_range_are_refused_or_ignored(isa, bad):
    with pytest.raises(tilery.Error, match=rf"topk_idx\[0\]\[1\] is {bad}, but there are 4"):
        tilery.dispatch_layout([[3, bad]], 4, 2)
    outputs = tilery.dispatch_layout([[3, bad]], 4, 2, ignore_invalid=True)
    assert as_lists(outputs) == [[0, 1], [0, 0, 0, 1], [[0, 1]]]


def test_experts_must_divide_among_the_ranks():
    with pytest.raises(tilery.Error, match="8, but must be a multiple of num_ranks, which is 3"):
        tilery.dispatch_layout([[0]], 8, 3)
