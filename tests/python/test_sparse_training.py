"""Training through the spconv front, against dense layers in float64."""

import copy
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as dense
from torch.utils.checkpoint import checkpoint

import tilery
import tilery.compat.spconv as spconv
from deep_ep_ranks import on_ranks
from spconv_support import assert_close, random_input
from tilery import _core

pytestmark = pytest.mark.usefixtures("one_thread_and_a_seed")


def cells_of(grid, indices):
    return grid.movedim(1, -1)[indices.long().unbind(1)]


def grid_of(features, indices, shape, background=0.0):
    grid = features.new_full((2, *shape, features.shape[1]), background)
    return grid.index_put(indices.long().unbind(1), features).movedim(-1, 1)


def assert_same_gradients(found, leaves, wanted, wide_leaves, share=1e-5):
    grad_out = torch.randn_like(found)
    assert_close(found, wanted, share)
    ours = torch.autograd.grad(found, leaves, grad_out)
    theirs = torch.autograd.grad(wanted, wide_leaves, grad_out.double())
    for grad, expected in zip(ours, theirs, strict=True):
        assert_close(grad, expected, share)


def widened(leaves):
    return [leaf.detach().double().requires_grad_() for leaf in leaves]


@pytest.mark.parametrize(
    ("dtype", "share"), [(torch.float32, 1e-5), (torch.float16, 2**-10), (torch.bfloat16, 2**-7)]
)
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["SubMConv", "SparseConv", "SparseConvTranspose", "Inverse"])
def test_a_convolutions_gradients_are_a_dense_ones(kind, axes, dtype, share):
    features, indices, shape, _ = random_input([(91,), (15, 21), (7, 9, 11)][axes - 1], 5, 0.3)
    x = spconv.SparseConvTensor(features.to(dtype), indices, shape, 2)
    options = {"stride": 1, "padding": 2, "dilation": 2} if kind == "SubMConv" else {"stride": 2}
    if kind == "Inverse":
        x = getattr(spconv, f"SparseMaxPool{axes}d")(3, 2, indice_key="down")(x)
        layer = getattr(spconv, f"SparseInverseConv{axes}d")(5, 19, 3, "down").to(dtype)
    else:
        layer = getattr(spconv, f"{kind}{axes}d")(5, 19, 3, **options).to(dtype)
    leaves = [x.features.requires_grad_(), layer.weight, layer.bias]
    out = layer(x)

    rows, weight, bias = wide = widened(leaves)
    grid, weight = grid_of(rows, x.indices, x.spatial_shape), weight.movedim(-1, 1)
    if kind in ("SubMConv", "SparseConv"):
        grid = getattr(dense, f"conv{axes}d")(grid, weight, bias, **options)
    else:
        grid = getattr(dense, f"conv_transpose{axes}d")(grid, weight.transpose(0, 1), bias, 2)
    assert_same_gradients(out.features, leaves, cells_of(grid, out.indices), wide, share)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Max", "Avg"])
def test_a_pools_gradient_is_a_dense_ones(kind, axes):
    features, indices, shape, _ = random_input([(91,), (15, 21), (7, 9, 11)][axes - 1], 5, 0.4)
    features = features.round().requires_grad_()  # With many ties.
    out = getattr(spconv, f"Sparse{kind}Pool{axes}d")(3, 2, 1)(
        spconv.SparseConvTensor(features, indices, shape, 2)
    )

    def pooled(rows, background=0.0):
        pool = getattr(dense, f"{kind.lower()}_pool{axes}d")
        return cells_of(pool(grid_of(rows, indices, shape, background), 3, 2, 1), out.indices)

    [rows] = widened([features])
    wanted = pooled(rows, -torch.inf) if kind == "Max" else pooled(rows) / pooled(rows * 0 + 1)
    assert_same_gradients(out.features, [features], wanted, [rows])


@pytest.mark.parametrize(("kind", "reduce"), [("Max", torch.amax), ("Avg", torch.mean)])
def test_a_global_pool_reduces_each_item_and_gives_zeros_for_an_empty_one(kind, reduce):
    features, indices, shape, _ = random_input((20, 30), share=0.5)
    x = spconv.SparseConvTensor(features.requires_grad_(), indices, shape, 3)
    [rows] = widened([features])
    wanted = [reduce(rows[indices[:, 0] == item], 0) for item in (0, 1)] + [rows[0] * 0]
    found = getattr(spconv, f"SparseGlobal{kind}Pool")()(x)
    assert_same_gradients(found, [features], torch.stack(wanted), [rows])


@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize("shape", [(50,), (4, 5, 6), (3, 4, 2, 5)])
def test_dense_keeps_the_last_row_of_a_voxel_and_only_that_has_a_gradient(shape, channels_first):
    features, indices, _, _ = random_input(shape, share=0.3, duplicates=True)
    found = spconv.SparseConvTensor(features.requires_grad_(), indices, shape, 2).dense(
        channels_first
    )
    last = list({tuple(voxel): row for row, voxel in enumerate(indices.tolist())}.values())
    [rows] = widened([features])
    wanted = grid_of(rows[last], indices[last], shape)
    assert found.is_contiguous()
    assert_same_gradients(
        found.movedim(1 if channels_first else -1, 1), [features], wanted, [rows], 0
    )


def small_net():
    torch.manual_seed(1)
    return spconv.SparseSequential(
        spconv.SubMConv3d(4, 24, 3, indice_key="same"),
        nn.ReLU(),
        spconv.SparseConv3d(24, 32, 3, 2, 1, indice_key="down"),
        spconv.SubMConv3d(32, 32, 1),
        spconv.SparseInverseConv3d(32, 24, 3, "down"),
        spconv.SubMConv3d(24, 8, 3, indice_key="same"),
        spconv.SparseAvgPool3d(2, 1),
        spconv.SparseMaxPool3d(3, 2),
    )


def gradients(model, inputs, forward=None):
    features = inputs[0].clone().requires_grad_()

    def whole(features):
        return model(spconv.SparseConvTensor(features, *inputs[1:])).dense()

    out = forward(whole, features) if forward else whole(features)
    model.zero_grad()
    out.backward(out.detach())
    return [out, features.grad, *(parameter.grad for parameter in model.parameters())]


def test_results_and_gradients_have_the_same_bits_on_any_number_of_threads():
    model, inputs = small_net(), random_input((20, 30, 40), share=0.1, duplicates=True)
    runs = []
    for threads in (1, 2, 2, 7):
        torch.set_num_threads(threads)
        tilery.set_num_threads(threads)
        runs.append(gradients(model, inputs))
    assert all(all(map(torch.equal, runs[0], run)) for run in runs)


def selectively():
    if torch.__version__ < "2.5":
        pytest.skip("selective checkpointing needs PyTorch 2.5")
    return torch.utils.checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.mm.default])


@pytest.mark.parametrize(
    ("reentrant", "options"), [(True, {}), (False, {}), (False, {"context_fn": selectively})]
)
def test_checkpointing_changes_no_bit(reentrant, options):
    model, inputs = small_net(), random_input((9, 10, 11), share=0.2)
    found = gradients(
        model, inputs, lambda f, x: checkpoint(f, x, use_reentrant=reentrant, **options)
    )
    assert all(map(torch.equal, found, gradients(model, inputs)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_computes_in_its_dtype_and_gives_float32_gradients(dtype):
    model, inputs = small_net(), random_input((9, 10, 11), share=0.2)
    found = gradients(model, inputs, lambda f, x: torch.autocast("cpu", dtype)(f)(x))
    narrow = gradients(copy.deepcopy(model).to(dtype), (inputs[0].to(dtype), *inputs[1:]))
    assert [x.dtype for x in found] == [dtype] + [torch.float32] * (len(found) - 1)
    assert all(torch.equal(x.float(), y.float()) for x, y in zip(found, narrow, strict=True))

    neighbours, weight = tilery.sparse_map(*inputs[1:3], 3), model[0].weight
    with torch.autocast("cpu", dtype):
        out = tilery.sparse_conv3d(inputs[0].to(dtype), weight, neighbours, model[0].bias)
    assert (out.dtype, torch.autograd.grad(out.sum(), weight)[0].dtype) == (dtype, torch.float32)


def inputs_of_rank(rank):
    torch.manual_seed(rank)
    return random_input((9, 10, 11), share=0.2)


def averages_gradients(buffer):
    wanted = [gradients(small_net(), inputs_of_rank(rank))[2:] for rank in (0, 1)]
    model = nn.parallel.DistributedDataParallel(small_net())
    inputs = inputs_of_rank(buffer.rank)
    for found, first, second in zip(gradients(model, inputs)[2:], *wanted, strict=True):
        assert torch.equal(found, first / 2 + second / 2)
    if buffer.rank == 1:  # A rank with no voxels still has every gradient to send.
        inputs = (inputs[0][:0], inputs[1][:0], *inputs[2:])
    for found, first in zip(gradients(model, inputs)[2:], wanted[0], strict=True):
        assert torch.equal(found, first / 2)


def test_distributed_data_parallel_on_two_ranks():
    on_ranks(2, averages_gradients)


def test_only_the_features_and_the_weight_are_kept_for_the_backward_pass():
    features, *others = random_input((9, 10, 11), share=0.3)
    layer, kept = spconv.SubMConv3d(4, 8, 3), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.data_ptr()), id):
        layer(spconv.SparseConvTensor(features.requires_grad_(), *others))
    assert kept == [features.data_ptr(), layer.weight.data_ptr()]


def test_indices_may_be_scaled_in_place_after_dense():
    features, *others = random_input((4, 5, 6), share=0.3)
    x = spconv.SparseConvTensor(features.requires_grad_(), *others)
    loss = x.dense().square().sum()
    x.indices[:, 1:] *= 2
    assert torch.equal(torch.autograd.grad(loss, features)[0], 2 * features)


def test_a_long_sum_of_one_sign_does_not_drift():
    count = 1 << 20
    neighbours = tilery.sparse_map(np.int32([0, 0, 0, 1]) * np.int32(np.c_[:count]), count, 1)
    tenths = np.full((count, 1), 0.1, np.float32)
    sums = tilery.sparse_conv3d_weight_grad(tenths * 10, tenths, neighbours, return_bias=True)
    for found in (*sums, tilery.feeds_repeat_grad(tenths, [count])):
        assert found.item() == pytest.approx(count / 10, rel=1e-4)  # One by one, it is 1% off.


@pytest.mark.parametrize("target", [{"name": "host", "cores": 7}, "H100"])
@pytest.mark.parametrize("op", ["sparse_conv3d_weight_grad", "feeds_repeat_grad"])
def test_a_gradients_plan_is_checked_and_replayed_and_a_lost_tile_is_found(op, target):
    problem = {"rows": 300, "row_elements": 200, "output_size": 900}
    if op.startswith("sparse"):
        neighbours = tilery.sparse_map(*random_input((20, 30, 40))[1:3], 3)
        problem = {"sparse_map": neighbours, "in_channels": 16, "out_channels": 24}
    plan = getattr(tilery, f"plan_{op}")(**problem, target=target).to_dict()
    assert tilery.check(plan) == []
    assert _core.replay(plan | {"problem": plan["problem"] | problem})["wrong"] == 0
    del plan["tiles"][1]
    assert {finding.kind for finding in tilery.check(plan)} == {"gap"}
    assert _core.replay(plan | {"problem": plan["problem"] | problem})["wrong"] > 0


def test_the_example_learns_and_draws_its_loss(tmp_path, rng, capsys, monkeypatch):
    points = rng.uniform(0, 2, (3000, 4))
    points[:1000, 2] = points[1000:2000, 0] = 0.05
    points.astype("<f4").tofile(tmp_path / "scan.bin")
    example = Path(__file__).resolve().parents[2] / "examples/train_unet.py"
    monkeypatch.setattr(tilery.compat, "install", lambda library: None)
    for name in ("spconv", "spconv.pytorch"):
        monkeypatch.setitem(sys.modules, name, spconv)
    paths = [example, tmp_path / "scan.bin", tmp_path / "loss.png"]
    monkeypatch.setattr(sys, "argv", [*map(str, paths), "--steps=20"])
    runpy.run_path(example, run_name="__main__")
    first, last = (float(line.split()[3][:-1]) for line in capsys.readouterr().out.splitlines()[1:])
    assert last < first / 2
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
