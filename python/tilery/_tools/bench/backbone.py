"""A SECOND-style encoder through the spconv front, with all of its maps."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery import _core
from tilery._tools.bench import workload as common
from tilery._tools.bench.sparse_peers import TorchForm
from tilery._tools.bench.workload import Call, Peer, Setup


def second_backbone(torch: Any, spconv: Any) -> Any:
    """Twelve convolutions, from 4 channels to 128 at an eighth of the resolution."""
    convolutions = [spconv.SubMConv3d(c, 16, 3, bias=False, indice_key="1") for c in (4, 16)]
    for stage, before, after in [(2, 16, 32), (3, 32, 64), (4, 64, 64)]:
        convolutions += [
            spconv.SparseConv3d(before, after, 3, 2, 1, bias=False, indice_key=f"to {stage}"),
            *(spconv.SubMConv3d(after, after, 3, bias=False, indice_key=f"{stage}") for _ in "ab"),
        ]
    convolutions.append(
        spconv.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False, indice_key="out")
    )
    layers = []
    for convolution in convolutions:
        layers += [convolution, torch.nn.BatchNorm1d(convolution.out_channels), torch.nn.ReLU()]
    return spconv.SparseSequential(*layers).eval().requires_grad_(False)


def libraries() -> list[Any]:
    """PyTorch and the spconv front, which only these workloads need."""
    return [importlib.import_module(name) for name in ("torch", "tilery.compat.spconv")]


def tensor_parts(torch: Any, voxels: NDArray[np.int32], channels: int) -> tuple[Any, ...]:
    """The arguments of a SparseConvTensor, with random features."""
    torch.set_num_threads(_core.num_threads())
    torch.manual_seed(0)
    batch, *shape = (voxels.max(0) + 1).tolist()
    return torch.randn(len(voxels), channels), torch.from_numpy(voxels), shape, batch


def backbone_inputs(torch: Any, voxels: NDArray[np.int32]) -> tuple[Any, ...]:
    features, indices, shape, batch = tensor_parts(torch, voxels, 4)
    return features, indices, [max(shape[0], 41), *shape[1:]], batch


def set_up(voxels: Callable[[], NDArray[np.int32]]) -> Setup:
    torch, ours = libraries()
    inputs = backbone_inputs(torch, voxels())
    model = second_backbone(torch, ours)

    def with_spconv(package: Any) -> Call:
        spconv = importlib.import_module("spconv.pytorch")
        theirs = second_backbone(torch, spconv)
        theirs.load_state_dict(model.state_dict())
        return lambda: theirs(spconv.SparseConvTensor(*inputs))

    plain = partial(TorchForm(torch).run, model, ours.SparseConvTensor(*inputs))
    expected = plain()

    def error_of(result: Any) -> float:
        order = np.lexsort(result.indices.numpy().T[::-1])
        same_voxels = np.array_equal(result.indices[order], expected.indices)
        return (
            common.relative_error(result.features[order], expected.features)
            if same_voxels
            else np.inf
        )

    return Setup(
        call=lambda: model(ours.SparseConvTensor(*inputs)),
        plan=None,
        work={"voxels": len(inputs[1])},
        error_of=error_of,
        tolerance=common.float_tolerance("float32", 12 * 27 * 64),
        peers=[
            Peer("spconv", "spconv", with_spconv),
            Peer(TorchForm.NAME, "torch", lambda _: plain),
        ],
    )
