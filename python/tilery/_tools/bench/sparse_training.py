"""Training through the spconv front: a layer's gradients, a whole step, and dense()."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery._tools.bench import workload as common
from tilery._tools.bench.backbone import backbone_inputs, libraries, second_backbone, tensor_parts
from tilery._tools.bench.sparse_peers import TorchForm
from tilery._tools.bench.workload import Call, Peer, Setup

Voxels = Callable[[], NDArray[np.int32]]


def trainable_spconv() -> Any:
    """Its CPU build asks for a CUDA stream in the backward pass, and then does not use it."""
    vars(importlib.import_module("spconv.pytorch.ops"))["get_current_stream"] = lambda: 0
    return importlib.import_module("spconv.pytorch")


def set_up_gradients(voxels: Voxels, channels: int) -> Setup:
    torch, ours = libraries()
    features, indices, shape, batch = tensor_parts(torch, voxels(), channels)
    weight = torch.nn.Parameter(torch.randn(channels, 3, 3, 3, channels))
    leaves, grad_out = (features.requires_grad_(), weight), torch.randn_like(features)

    def backward_of(out: Any) -> Call:
        return partial(torch.autograd.grad, out, leaves, grad_out, retain_graph=True)

    def through(spconv: Any) -> Call:
        layer = spconv.SubMConv3d(channels, channels, 3, bias=False)
        layer.weight = weight
        return backward_of(layer(spconv.SparseConvTensor(features, indices, shape, batch)).features)

    form = TorchForm(torch)
    plain = backward_of(
        form.convolve(*leaves, form.submanifold_pairs(indices, shape), len(indices))
    )
    expected = plain()
    neighbours = tilery.sparse_map(indices, shape, 3, submanifold=True)
    plan = tilery.plan_sparse_conv3d_weight_grad(
        neighbours, in_channels=channels, out_channels=channels
    )
    return Setup(
        call=through(ours),
        plan=plan,
        work={"float32": 4.0 * neighbours.num_pairs * channels**2},
        error_of=lambda found: max(map(common.relative_error, found, expected)),
        tolerance=common.float_tolerance("float32", max(len(indices), 27 * channels)),
        peers=[
            Peer("spconv", "spconv", lambda _: through(trainable_spconv())),
            Peer(TorchForm.NAME, "torch", lambda _: plain),
        ],
    )


def set_up_step(voxels: Voxels) -> Setup:
    torch, ours = libraries()
    inputs = backbone_inputs(torch, voxels())
    start = second_backbone(torch, ours).state_dict()

    def step_of(spconv: Any, forward: Callable[[Any, Any], Any]) -> Call:
        model = second_backbone(torch, spconv).train().requires_grad_()
        model.load_state_dict(start)
        optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)  # Steps stay alike.

        def step() -> Any:
            optimizer.zero_grad()
            forward(model, spconv.SparseConvTensor(*inputs)).features.square().mean().backward()
            optimizer.step()
            # Earlier layers' gradients jump wherever rounding moves a value across a ReLU's zero.
            return model[-3].weight.grad

        return step

    def called(model: Any, x: Any) -> Any:
        return model(x)

    plain = step_of(ours, TorchForm(torch).run)
    expected = plain().clone()
    return Setup(
        call=step_of(ours, called),
        plan=None,
        work={"voxels": len(inputs[1])},
        error_of=lambda found: common.relative_error(found, expected),
        # Each of the 12 norms adds up all of its voxels, in an order that differs.
        tolerance=common.float_tolerance("float32", 12 * (27 * 64 + len(inputs[1]))),
        peers=[
            Peer("spconv", "spconv", lambda _: step_of(trainable_spconv(), called)),
            Peer(TorchForm.NAME, "torch", lambda _: plain),
        ],
    )


def set_up_dense(voxels: Voxels) -> Setup:
    """128 channels, at the finest resolution whose grid takes at most 256 MiB."""
    torch, ours = libraries()
    coarse = voxels()
    while math.prod((coarse.max(0) + 1).tolist()) * 128 * 4 > 256 << 20:
        coarse = np.unique(coarse // np.array([1, 2, 2, 2], np.int32), axis=0)
    features, indices, shape, batch = inputs = tensor_parts(torch, coarse, 128)

    def directly() -> Any:
        grid = features.new_zeros(batch, 128, *shape)
        item, d, h, w = indices.long().T
        grid[item, :, d, h, w] = features
        return grid

    def with_spconv(package: Any) -> Any:
        return importlib.import_module("spconv.pytorch").SparseConvTensor(*inputs).dense

    expected = directly()
    return Setup(
        call=ours.SparseConvTensor(*inputs).dense,
        plan=None,
        work={"write": expected.nbytes},
        error_of=lambda found: 0 if torch.equal(found, expected) else math.inf,
        peers=[
            Peer("spconv", "spconv", with_spconv),
            Peer("PyTorch, channels first", "torch", lambda _: directly),
        ],
    )
