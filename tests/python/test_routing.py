import dataclasses
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilery

IDS = [[0, 1], [-1, 3], [-1, -1], [1, 2]]


def test_groups_are_padded_to_the_alignment_with_zeros():
    ids = np.repeat([3, 2, 1, 0], [7, 3, 2, 1])[:, None]
    slots = tilery.dispatch_slots(ids, 4, alignment=4)
    assert (slots.offsets.tolist(), slots.counts.tolist()) == ([0, 4, 8, 12, 20], [1, 2, 3, 7])
    rows = tilery.permute(np.arange(1.0, 14), slots, out=np.full(20, np.nan))
    assert rows.tolist() == [13, 0, 0, 0, 11, 12, 0, 0, 8, 9, 10, 0, 1, 2, 3, 4, 5, 6, 7, 0]
    assert_array_equal(slots.tokens, rows - 1)


def test_by_rank_a_token_travels_once_wherever_the_experts_are():
    assert tilery.dispatch_slots(IDS, 4, 2).slots.tolist() == [[0, -1], [-1, 2], [-1, -1], [1, 3]]
    placed = {"expert_ranks": [2, 0, 0, 0]}
    assert tilery.dispatch_slots(IDS, 4, 3, **placed).tokens.tolist() == [0, 1, 3, 0]
    per_rank, _, flags = tilery.dispatch_layout(IDS, 4, 3, flags_dtype="int32", **placed)
    assert (per_rank.tolist(), flags.dtype) == ([3, 0, 1], np.int32)
    assert flags.tolist() == [[1, 0, 1], [1, 0, 0], [0, 0, 0], [1, 0, 0]]


def test_combine_adds_in_float32_in_order_and_reads_no_other_row(isa):
    slots = tilery.dispatch_slots([[2, 0, 1, -1], [-1] * 4], 3, alignment=2)
    rows = torch.tensor([1, math.nan, 1, math.nan, 256, math.nan]).bfloat16()
    assert tilery.combine(rows, slots).tolist() == [258, 0]  # In bfloat16, each 1 would be lost.
    weights = torch.tensor([[2**16, 1, -(2**24), math.nan]] * 2)
    assert tilery.combine(rows, slots, weights).tolist() == [0, 0]  # 2^24 + 1 rounds to 2^24.


@pytest.mark.parametrize("dtype", [torch.complex128, torch.float8_e4m3fn, torch.bool])
def test_rows_of_any_dtype_and_rank_move_bit_for_bit(dtype):
    x = torch.arange(8).view(4, *[1] * 8, 2).to(dtype)
    slots = tilery.dispatch_slots(IDS, 4)
    for found in (
        tilery.permute(x, slots),
        tilery.permute(x, slots, out=x.new_empty(5, *x.shape[1:])),
    ):
        assert (found.dtype, found.tolist()) == (dtype, [x[t].tolist() for t in slots.tokens])


def test_no_tokens_give_empty_results():
    slots = tilery.dispatch_slots(np.zeros((0, 6), np.int32), 4, alignment=8)
    assert tilery.combine(tilery.permute(np.ones((0, 5), np.float32), slots), slots).shape == (0, 5)


SLOTS, X = tilery.dispatch_slots(IDS, 4), np.ones((4, 3), np.float32)
ROWS = np.ones((5, 3), np.float32)


def changed(name, at, value):
    array = getattr(SLOTS, name).copy()
    array[at] = value
    return dataclasses.replace(SLOTS, **{name: array})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tilery.dispatch_slots([[4]], 4), r"dispatch_slots: topk_idx\[0\]\[0\] is 4"),
        (lambda: tilery.dispatch_slots(IDS, 4, 3), "must be a multiple of num_ranks"),
        (lambda: tilery.dispatch_slots(IDS, 4, alignment=0), "alignment is 0"),
        (lambda: tilery.dispatch_slots(IDS, 4, alignment=2**30), "rows, with their padding"),
        (
            lambda: tilery.dispatch_layout(IDS, 4, 2, expert_ranks=[0, 1, 2, 0]),
            r"expert_ranks\[2\] is 2",
        ),
        (
            lambda: tilery.dispatch_layout(IDS, 4, 2, expert_ranks=[0]),
            r"expert_ranks has shape \[1\]",
        ),
        (lambda: tilery.dispatch_layout(IDS, 4, 2, flags_dtype="int8"), "must be bool or int32"),
        (lambda: tilery.permute(X[:3], SLOTS), "x has 3 rows, but slots is for 4 tokens"),
        (lambda: tilery.permute(X, SLOTS.slots), "must come from dispatch_slots"),
        (lambda: tilery.permute(X, changed("slots", (2, 0), 1)), "slots names 1 rows more"),
        (lambda: tilery.permute(X, changed("sources", 0, 99)), r"sources\[0\] is 99"),
        (lambda: tilery.combine(ROWS, changed("slots", (2, 1), 5)), r"slots\[2\]\[1\] is 5"),
        (lambda: tilery.combine(np.ones((6, 3), np.float32), SLOTS), "6 rows, but slots has 5"),
        (lambda: tilery.combine(ROWS, SLOTS, X), r"weights has shape \[4, 3\]"),
        (lambda: tilery.combine(ROWS, SLOTS, out=ROWS[:4]), "out overlaps"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(tilery.Error, match=message):
        call()
