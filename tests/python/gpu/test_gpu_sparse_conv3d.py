import copy
import random

import pytest
import torch

import tilery
from tilery.compat import spconv


def voxels(*grid):
    indices = (torch.rand(2, *grid) < 0.15).nonzero().int()
    return indices[torch.randperm(len(indices))]


@pytest.mark.parametrize("seed", range(50))
def test_maps_convolutions_and_pools_equal_the_cpus(seed):
    pick = random.Random(seed)
    grid = pick.choice([(9, 14, 20), (40, 50)])
    submanifold = pick.random() < 0.4
    kernel = [pick.choice([1, 3, 5] if submanifold else [1, 2, 3]) for _ in grid]
    geometry = {"dilation": [pick.randint(1, 2) for _ in grid], "submanifold": submanifold}
    if not submanifold:
        geometry |= {"stride": [pick.randint(1, 3) for _ in grid], "padding": pick.randint(0, 1)}
        geometry["transposed"] = pick.random() < 0.3
    indices = voxels(*grid)[: pick.choice([0, 1, None, None, None])]
    shape = [pick.choice([size, 100_000]) for size in grid]
    maps = [tilery.sparse_map(x, shape, kernel, **geometry) for x in (indices, indices.cuda())]
    inputs = len(indices)
    if pick.random() < 0.3:
        inputs, maps = len(maps[0].out_indices), [one.inverse() for one in maps]
    assert torch.equal(maps[1].out_indices.cpu(), maps[0].out_indices)
    assert (maps[1].num_pairs, maps[1].out_shape) == (maps[0].num_pairs, maps[0].out_shape)

    # Small whole numbers, whose sums are exact in any order.
    before, after = pick.choice([0, 3, 16, 72]), pick.choice([5, 16, 32, 130])
    dtype = pick.choice([torch.float32, torch.float16, torch.bfloat16])
    shapes = [(inputs, before), (after, *kernel, before), (after,)]
    x, weight, bias = (torch.randint(-2, 3, shape).to(dtype) for shape in shapes)
    relu = pick.random() < 0.5
    found = tilery.sparse_conv3d(x.cuda(), weight.cuda(), maps[1], bias.cuda(), relu=relu)
    assert torch.equal(found.cpu(), tilery.sparse_conv3d(x, weight, maps[0], bias, relu=relu))
    pooled = tilery.sparse_max_pool(x.cuda(), maps[1])
    assert torch.equal(pooled.cpu(), tilery.sparse_max_pool(x, maps[0]))


def test_a_convolution_is_captured(captured):
    indices = voxels(9, 9, 9).cuda()
    neighbours = tilery.sparse_map(indices, 9, 3, submanifold=True)
    x, weight = torch.randn(len(indices), 4).cuda(), torch.randn(8, 3, 3, 3, 4).cuda()
    graph, out = captured(lambda: tilery.sparse_conv3d(x, weight, neighbours))
    x.normal_()
    graph.replay()
    assert torch.equal(out, tilery.sparse_conv3d(x, weight, neighbours))


def test_refusals_name_the_row_or_the_device():
    indices = torch.tensor([[0, 1, 2, 3], [0, 0, 0, 0], [0, 1, 2, 3]], dtype=torch.int32).cuda()
    with pytest.raises(tilery.Error, match=r"indices\[0\] and indices\[2\]"):
        tilery.sparse_map(indices, 9, 3, stride=2)
    with pytest.raises(tilery.Error, match="features is on the CPU, but the map is on cuda:0"):
        tilery.sparse_max_pool(torch.ones(2, 4), tilery.sparse_map(indices[:2], 9, 3))
    with pytest.raises(tilery.Error, match="no GPU kernel"):
        tilery.sparse_conv3d_pairs(indices, 3, (9, 9, 9), 1, 1)


def test_an_spconv_u_net_matches_the_cpu():
    model = spconv.SparseSequential(
        spconv.SubMConv3d(4, 16, 3, indice_key="same"),
        torch.nn.BatchNorm1d(16),
        torch.nn.ReLU(),
        spconv.SparseConv3d(16, 32, 3, 2, 1, indice_key="down"),
        spconv.SubMConv3d(32, 32, 1),
        spconv.SparseInverseConv3d(32, 8, 3, indice_key="down"),
        spconv.SparseMaxPool3d(2, 2),
    ).eval()
    indices = voxels(12, 20, 20)
    features = torch.randn(len(indices), 4)
    with torch.no_grad():
        expected = model(spconv.SparseConvTensor(features, indices, (12, 20, 20), 2))
        x = spconv.SparseConvTensor(features.cuda(), indices.cuda(), (12, 20, 20), 2)
        found = copy.deepcopy(model).cuda()(x)
    torch.testing.assert_close(found.dense().cpu(), expected.dense())


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_gradients_on_duplicate_voxels_match_the_cpus_and_repeat_to_the_bit(axes):
    def layer(name, *arguments, **options):
        return getattr(spconv, f"{name}{axes}d")(*arguments, **options)

    model = spconv.SparseSequential(
        layer("SubMConv", 4, 70, 3),
        layer("SparseConv", 70, 72, 3, 2, 1, indice_key="down"),
        layer("SparseInverseConv", 72, 8, 3, "down"),
        spconv.pool.SparseAvgPool(axes, 2, 1),
        layer("SparseMaxPool", 2),
    )
    grid = [round(9000 ** (1 / axes))] * axes
    indices = voxels(*grid)
    indices = torch.cat([indices, indices[::7], indices[::21]])
    features = torch.randn(len(indices), 4)

    def gradients(device):
        there, x = copy.deepcopy(model).to(device), features.to(device).requires_grad_()
        loss = there(spconv.SparseConvTensor(x, indices.to(device), grid, 2)).dense().square().sum()
        return [grad.cpu() for grad in torch.autograd.grad(loss, [x, *there.parameters()])]

    found = gradients("cuda")
    assert all(map(torch.equal, found, gradients("cuda")))
    for grad, expected in zip(found, gradients("cpu"), strict=True):
        torch.testing.assert_close(grad, expected, rtol=0, atol=1e-4 * expected.abs().max())
