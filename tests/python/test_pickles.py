import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilery

VOXELS = np.argwhere(np.random.default_rng(0).random((2, 9, 9, 9)) < 0.4).astype(np.int32)[::-1]
FLAT = VOXELS[VOXELS[:, 1] == 0][:, [0, 2, 3]]
MAP = tilery.sparse_map(VOXELS, 9, 3, stride=2)
PRODUCT = {"m": 40, "n": 256, "k": 256, "bits": 4, "group": (256, 32)}
PROBLEMS = {
    "attention": {"q_lens": [70, 1], "kv_lens": [70, 9000], "q_heads": 4, "kv_heads": 2}
    | {"head_dim": 32, "value_dim": 16, "causal": "top_left", "window": (9, 0)},
    "lut_matmul": PRODUCT,
    "lut_linear": PRODUCT,
    "sparse_conv3d": {"sparse_map": MAP, "in_channels": 64, "out_channels": 64},
    "sparse_conv3d_weight_grad": {"sparse_map": MAP, "in_channels": 64, "out_channels": 64},
    "feeds_repeat_grad": {"rows": 100, "row_elements": 200, "output_size": 400},
    "sparse_conv3d_pairs": {"num_voxels": 9000, "kernel_size": 3},
    "dispatch_layout": {"num_tokens": 5000, "num_topk": 8, "num_experts": 16, "num_ranks": 4},
    "feeds_repeat": {"rows": 100, "row_elements": 200, "output_size": 400},
}
UNPLANNED = [("lut_linear", "Ascend910B1"), ("sparse_conv3d_pairs", "H100")]
UNPLANNED += [(op, "Ascend910B1") for op in PROBLEMS if op.endswith("_grad")]


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    ("op", "target"),
    [
        (op, target)
        for op in PROBLEMS
        for target in ("host", "H100", "Ascend910B1")
        if (op, target) not in UNPLANNED
    ],
)
def test_a_plan_is_the_same_whatever_the_thread_count_is_by_then(op, target):
    tilery.set_num_threads(5)
    plan = getattr(tilery, f"plan_{op}")(**PROBLEMS[op], target=target)
    tilery.set_num_threads(1)
    assert again(plan).to_dict() == copy.deepcopy(plan).to_dict() == plan.to_dict()


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize(
    ("indices", "options"),
    [
        (VOXELS, {"submanifold": True}),
        (torch.from_numpy(VOXELS.copy()), {"stride": (1, 2, 3), "padding": 1, "dilation": 2}),
        (VOXELS, {"stride": 2, "transposed": True, "output_padding": 1}),
        (np.concatenate([VOXELS, VOXELS[::3]]), {"submanifold": True, "allow_duplicates": True}),
        (FLAT, {"stride": 2}),
        (VOXELS[:0], {}),
    ],
)
def test_a_map_and_its_plan_convolve_as_before(indices, options, inverted, rng):
    axes = indices.shape[1] - 1
    pairs = tilery.sparse_map(indices, [9] * axes, 3, **options)
    pairs = pairs.inverse() if inverted else pairs
    plan = tilery.plan_sparse_conv3d(pairs, in_channels=2, out_channels=3)
    features = rng.standard_normal((len(pairs.inverse().out_indices), 2), np.float32)
    weight = rng.standard_normal((3, *[3] * axes, 2), np.float32)

    copied = again(pairs)
    assert type(copied.out_indices) is type(indices)
    assert copied.out_shape == pairs.out_shape
    assert_array_equal(copied.out_indices, pairs.out_indices)
    assert_array_equal(
        tilery.sparse_conv3d(features, weight, copied, plan=again(plan)),
        tilery.sparse_conv3d(features, weight, pairs),
    )


def test_a_damaged_plan_is_refused():
    state = tilery.plan_sparse_conv3d(**PROBLEMS["sparse_conv3d"]).to_dict()
    state["tiles"][-1]["end"][0] += 1
    with pytest.raises(tilery.Error, match="sparse_conv3d: tile"):
        tilery.Plan.__new__(tilery.Plan).__setstate__(state)


def test_a_finding_keeps_its_kind_and_message():
    [finding] = tilery.check({"op": "custom", "target": "host", "extent": [4], "tiles": []})
    assert (again(finding).kind, again(finding).message) == ("gap", finding.message)
