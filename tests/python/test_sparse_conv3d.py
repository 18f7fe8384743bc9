import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tilery
from tilery._tools.bench.sparse_conv3d import simulated_scan


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ((3, 3, 3), {"submanifold": True}),
        ((1, 3, 5), {"submanifold": True, "dilation": (1, 2, 2), "padding": 7}),
        ((3, 3, 3), {"stride": 2, "padding": 1}),
        ((2, 1, 3), {"stride": (2, 1, 3), "padding": (0, 1, 2), "dilation": (1, 1, 2)}),
    ],
)
def test_matches_a_dense_convolution(isa, kernel, options):
    torch.manual_seed(0)
    occupied = torch.rand(2, 7, 9, 11) < 0.15
    indices = occupied.nonzero()[torch.randperm(int(occupied.sum()))]
    features, weight, bias = (
        torch.randn(len(indices), 5),
        torch.randn(19, *kernel, 5),
        torch.randn(19),
    )
    neighbours = tilery.sparse_map(indices.int(), (7, 9, 11), kernel, **options)
    found = tilery.sparse_conv3d(features, weight, neighbours, bias)

    dense_options = dict(options)
    if submanifold := dense_options.pop("submanifold", False):
        dense_options["padding"] = "same"
    grid = torch.zeros(*occupied.shape, 5, dtype=torch.float64)
    grid[tuple(indices.T)] = features.double()
    conv3d = torch.nn.functional.conv3d
    dense = conv3d(
        grid.movedim(-1, 1), weight.double().movedim(-1, 1), bias.double(), **dense_options
    )
    counts = conv3d(occupied[:, None].float(), torch.ones(1, 1, *kernel), **dense_options)[:, 0]
    outputs = indices if submanifold else counts.nonzero()
    assert_array_equal(neighbours.out_indices, outputs)
    assert neighbours.out_shape == dense.shape[2:]
    assert neighbours.num_pairs == counts[tuple(outputs.T)].sum()
    assert_allclose(found, dense.movedim(1, -1)[tuple(outputs.T)], rtol=0, atol=1e-5)


@pytest.mark.parametrize("options", [{"submanifold": True}, {"stride": 2}])
def test_a_scan_gives_identical_rows_on_any_threads(rng, options):
    indices = simulated_scan()
    features = rng.standard_normal((len(indices), 8), np.float32)
    weight = rng.standard_normal((8, 3, 3, 3, 8), np.float32)
    results = set()
    for run in range(20):
        tilery.set_num_threads(1 + run % 7)
        neighbours = tilery.sparse_map(indices, 1000, 3, **options)
        out = tilery.sparse_conv3d(features, weight, neighbours)
        results.add(neighbours.out_indices.tobytes() + out.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("submanifold", [False, True])
def test_no_voxels_give_no_rows(submanifold):
    neighbours = tilery.sparse_map(np.zeros((0, 4), np.int32), 8, 3, submanifold=submanifold)
    weight = np.zeros((32, 3, 3, 3, 16), np.float32)
    assert tilery.sparse_conv3d(np.zeros((0, 16), np.float32), weight, neighbours).shape == (0, 32)
    assert neighbours.out_indices.shape == (0, 4)


def test_zero_weights_give_the_bias(isa):
    neighbours = tilery.sparse_map([[0, 1, 1, 1], [0, 1, 1, 2]], 4, 3)
    weight, bias = np.zeros((2, 3, 3, 3, 1), np.float32), np.array([1, 2], np.float32)
    out = tilery.sparse_conv3d(np.ones((2, 1), np.float32), weight, neighbours, bias)
    assert out.tolist() == [[1, 2]] * 8


def test_the_grids_size_costs_nothing_and_its_edges_do_not_wrap():
    last = 99_999
    indices = [[0, 0, 0, last], [0, 0, 1, 0], [0, last, last, last], [1, 0, 0, 0]]
    assert tilery.sparse_map(indices, 100_000, 3, submanifold=True).num_pairs == 4
    halved = tilery.sparse_map(indices, 100_000, 2, stride=2).out_indices
    assert halved.tolist() == [[0, 0, 0, 0], [0, 0, 0, 49_999], [0] + [49_999] * 3, [1, 0, 0, 0]]


@pytest.mark.parametrize("shape", [[2, 1, 1, 3], [2, 1, 1, 3, 16], [1, 1, 3]])
def test_pair_slots_follow_the_worked_example(isa, shape):
    indices = [[0, 0, 0, 1], [1, 0, 0, 4]]
    keys, pairs = tilery.sparse_conv3d_pairs(indices, (1, 1, 3), shape, (1, 1, 2), (0, 0, 1))
    assert keys.tolist() == [1, -1, 0, -1, 5, -1]
    dead = [-1] * 4
    assert pairs.tolist() == [[0, 0, 0, 1], dead, [0, 0, 0, 0], dead, [1, 0, 0, 2], dead]


@pytest.mark.parametrize("submanifold", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"indices": [[0, 1, 1, 1], [0, 0, 0, 0], [0, 1, 1, 1]]},
            r"indices\[0\] and indices\[2\] are both \[0, 1, 1, 1\]",
        ),
        ({"indices": [[0, 0, 0, 0], [0, 1, -1, 1]]}, r"indices\[1\] is .* h must be 0 to 3"),
        ({"indices": [[0, 4, 0, 0]]}, "d must be 0 to 3"),
        ({"indices": np.zeros((1, 4), np.int64)}, "indices is int64, but must be int32"),
        ({"indices": [[0, 0, 0]]}, r"must be \[1, 4\]"),
        ({"kernel_size": (3, 3)}, "one integer or three"),
        ({"kernel_size": 2001}, "at most 1048576 taps"),
        ({"stride": 0}, r"stride is \[0, 0, 0\]"),
        ({"indices": [[0] * 4, [2**30] * 4], "spatial_shape": 2**31 - 1}, "the limit is 61"),
    ],
)
def test_bad_maps_are_refused(change, message, submanifold):
    call = {"indices": [[0, 1, 1, 1]], "spatial_shape": 4, "kernel_size": 3}
    with pytest.raises(tilery.Error, match=f"^sparse_map: .*{message}"):
        tilery.sparse_map(**call | change, submanifold=submanifold)


def test_a_weight_for_another_kernel_is_refused_naming_both():
    neighbours = tilery.sparse_map([[0, 1, 1, 1]], 4, (1, 3, 3), submanifold=True)
    with pytest.raises(tilery.Error, match=r"\[2, 3, 3, 3, 1\], but must be \[2, 1, 3, 3, 1\]"):
        tilery.sparse_conv3d(torch.ones(1, 1), torch.ones(2, 3, 3, 3, 1), neighbours)


def test_keys_that_would_wrap_are_refused():
    with pytest.raises(tilery.Error, match="int32 keys"):
        tilery.sparse_conv3d_pairs([[31, 0, 0, 0]], 3, [32, 41, 1440, 1440], 1, 1)


@pytest.mark.parametrize("side", [1224, 1324])
def test_a_transposed_voxel_lands_in_the_same_cells_of_any_grid(side):
    grown = tilery.sparse_map([[0, 285, 280, 256]], side, 2, stride=2, transposed=True)
    cells = [[0, d, h, w] for d in (570, 571) for h in (560, 561) for w in (512, 513)]
    assert (grown.out_indices.tolist(), grown.out_shape) == (cells, (2 * side,) * 3)


def test_an_inverse_map_gives_the_bias_to_voxels_that_fed_nothing():
    down = tilery.sparse_map([[0, 1, 1, 1], [0, 3, 3, 3]], 4, 1, stride=2)
    weight, bias = np.ones((2, 1, 1, 1, 1), np.float32), np.array([-1, 2], np.float32)
    out = tilery.sparse_conv3d(np.ones((0, 1), np.float32), weight, down.inverse(), bias, relu=True)
    assert out.tolist() == [[0, 2], [0, 2]]


def test_pooling_keeps_negative_values_and_nan_in_2d(isa):
    neighbours = tilery.sparse_map([[0, 1, 1], [0, 0, 0], [0, 3, 2]], (4, 4), 2, stride=2)
    features = np.array([[-3, np.nan], [-2, 5], [-np.inf, 1]], np.float16)
    assert (neighbours.out_indices.tolist(), neighbours.out_shape) == (
        [[0, 0, 0], [0, 1, 1]],
        (2, 2),
    )
    np.testing.assert_equal(
        tilery.sparse_max_pool(features, neighbours), [[-2, np.nan], [-np.inf, 1]]
    )


POINTS = np.array(
    [
        [3.5, 0, 1, 2],
        [0, 0, 0, 7],
        [np.nan, 0, 0, 0],
        [3, 0.5, 1.5, 4],
        [4, 0, 0, 0],
        [-0.1, 0, 0, 0],
        [1, 1, 1, np.inf],
    ],
    np.float32,
)


@pytest.mark.parametrize(
    ("reduce", "merged"),
    [("mean", [3.25, 0.25, 1.25, 3]), ("sum", [6.5, 0.5, 2.5, 6]), ("first", [3.5, 0, 1, 2])],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_voxelize_merges_points_and_counts_the_dropped(reduce, merged, dtype):
    voxels = tilery.voxelize(POINTS.astype(dtype), 1, (0, 0, 0, 4, 3, 2), reduce=reduce)
    assert voxels.features.tolist() == [merged, [0, 0, 0, 7]]
    assert voxels.indices.tolist() == [[0, 1, 0, 3], [0, 0, 0, 0]]
    assert voxels.point_voxels.tolist() == [0, 1, -1, 0, -1, -1, -1]
    assert (voxels.counts.tolist(), voxels.spatial_shape, voxels.dropped) == ([2, 1], (2, 3, 4), 4)


def test_voxelize_in_a_vast_grid_and_with_no_points(rng):
    points = rng.integers(0, 100_000, (9000, 3)) // 9000 * 9000 + 0.5
    voxels = tilery.voxelize(points, 1, (0, 0, 0, 1e5, 1e5, 1e5))
    np.testing.assert_equal(voxels.indices[voxels.point_voxels][:, :0:-1], points - 0.5)
    assert len(voxels.indices) == len(np.unique(points, axis=0))
    assert tilery.voxelize(POINTS[:0], 1, (0, 0, 0, 1, 1, 1)).features.shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"voxel_size": (1, 0, 1)}, "voxels of size 0 .* along y"),
        ({"bounds": (0, 0, 0, 1, 1, np.nan)}, "along z"),
        ({"bounds": (0, 1)}, "bounds is"),
        ({"reduce": "max"}, "reduce is 'max'"),
        ({"reduce": "none"}, "needs max_points"),
        ({"points": POINTS[:, :2]}, r"points has shape \[7, 2\]"),
    ],
)
def test_bad_voxel_grids_are_refused(change, message):
    with pytest.raises(tilery.Error, match=f"^voxelize: .*{message}"):
        tilery.voxelize(
            **{"points": POINTS, "voxel_size": 1, "bounds": (0, 0, 0, 1, 1, 1)} | change
        )
